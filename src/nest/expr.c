// Builds expressions. Arithmetic on loop variables folds into indices, which have no integer type,
// and comparisons of indices into tests; only work on data stays an operation.
#include "nest/expr.h"

#include "base/numbers.h"

static lc_expr *create(lc_nest *nest, lc_op op, lc_dtype dtype, int count,
                       lc_expr *const *operands) {
  if (lc_nest_is_stuck(nest)) {
    return NULL;
  }
  if (++nest->expr_count > LC_MAX_EXPRS) {
    return lc_nest_refuse(nest, "it has more than a million expressions");
  }
  lc_expr *expr = lc_arena_take(&nest->arena, 1, sizeof *expr + count * sizeof(lc_expr *));
  if (!expr) {
    return NULL;
  }
  expr->op = op;
  expr->dtype = dtype;
  expr->count = count;
  expr->operands = (lc_expr **)(expr + 1);
  for (int i = 0; i < count; i++) {
    expr->operands[i] = operands[i];
    expr->height = (int)lc_max(expr->height, operands[i]->height + 1);
  }
  return expr->height > LC_MAX_HEIGHT ? lc_nest_refuse(nest, "an expression is over 1000 deep")
                                      : expr;
}

static lc_expr *with_index(lc_expr *expr, lc_index index) {
  if (expr) {
    expr->index = index;
  }
  return expr;
}

static lc_expr *with_constant(lc_expr *expr, double constant) {
  if (expr) {
    expr->constant = constant;
  }
  return expr;
}

lc_expr *lc_expr_index(lc_nest *nest, lc_index index) {
  return with_index(create(nest, LC_OP_INDEX, LC_INT64, 0, NULL), index);
}

lc_expr *lc_expr_integer(lc_nest *nest, int64_t value) {
  if (value > LC_INDEX_LIMIT || value < -LC_INDEX_LIMIT) {
    return lc_expr_constant(nest, LC_INT64, (double)value);
  }
  return lc_expr_index(nest, lc_index_constant(value));
}

lc_expr *lc_expr_constant(lc_nest *nest, lc_dtype dtype, double value) {
  return with_constant(create(nest, LC_OP_CONSTANT, dtype, 0, NULL), value);
}

lc_expr *lc_expr_scalar(lc_nest *nest, lc_dtype dtype, int number) {
  return with_constant(create(nest, LC_OP_SCALAR, dtype, 0, NULL), number);
}

lc_expr *lc_expr_test(lc_nest *nest, lc_index index) {
  return with_index(create(nest, LC_OP_TEST, LC_BOOL, 0, NULL), index);
}

static bool is_partitioned(lc_index index) {
  for (int i = 0; i < index.count; i++) {
    if (!index.terms[i].loop || !index.terms[i].loop->loop.is_partitioned) {
      return false;
    }
  }
  return true;
}

lc_expr *lc_expr_is_negative(lc_nest *nest, lc_index index) {
  index = lc_index_rejoin(&nest->arena, index);
  const lc_interval range = lc_index_range(index);
  if (range.high < 0 || range.low >= 0) {
    return lc_expr_integer(nest, range.high < 0);
  }
  if (is_partitioned(index)) {
    nest->estimated = true;
    return lc_expr_integer(nest, range.low + range.high < 0);
  }
  return lc_expr_test(nest, index);
}

lc_expr *lc_expr_product_of_tiles(lc_nest *nest, const char *callee, lc_expr *const *tiles) {
  lc_dtype narrowest = LC_OTHER;  // The factors' type, whatever the order of the operands.
  for (int i = 0; i < 3 && !lc_nest_is_stuck(nest); i++) {
    narrowest = tiles[i]->dtype < narrowest ? tiles[i]->dtype : narrowest;
  }
  return lc_expr_apply(nest, LC_OP_MATRIX, narrowest, callee, 3, tiles);
}

// a - b + offset < 0
static lc_expr *test(lc_nest *nest, lc_index a, lc_index b, int64_t offset) {
  lc_index difference = lc_index_add(&nest->arena, a, -1, b);
  difference.constant += offset;
  return lc_expr_is_negative(nest, difference);
}

static lc_expr *fold_division(lc_nest *nest, lc_op op, lc_index a, int64_t b) {
  const bool is_shift = b >= 0 && b < 60;
  const bool truncates = op == LC_OP_DIV || op == LC_OP_MOD;
  if (op == LC_OP_SHIFT_LEFT && is_shift) {
    return lc_expr_index(nest, lc_index_add(&nest->arena, lc_index_constant(0), 1LL << b, a));
  }
  if (op == LC_OP_SHIFT_RIGHT && is_shift) {
    return lc_expr_index(nest, lc_index_quotient(&nest->arena, a, 1LL << b));
  }
  if (b <= 0 || (truncates && lc_index_range(a).low < 0)) {
    return NULL;
  }
  if (op == LC_OP_BIT_AND && (b & (b + 1)) == 0) {
    return lc_expr_index(nest, lc_index_remainder(&nest->arena, a, b + 1));
  }
  if (op == LC_OP_DIV || op == LC_OP_FLOOR_DIV) {
    return lc_expr_index(nest, lc_index_quotient(&nest->arena, a, b));
  }
  if (op == LC_OP_MOD || op == LC_OP_FLOOR_MOD) {
    return lc_expr_index(nest, lc_index_remainder(&nest->arena, a, b));
  }
  return NULL;
}

static lc_expr *fold_indices(lc_nest *nest, lc_op op, lc_expr *left, lc_expr *right) {
  lc_arena *arena = &nest->arena;
  const lc_index a = left->index;
  const lc_index b = right->index;
  switch (op) {
    case LC_OP_ADD:
    case LC_OP_SUB:
      return lc_expr_index(nest, lc_index_add(arena, a, op == LC_OP_ADD ? 1 : -1, b));
    case LC_OP_MUL:
      if (a.count && b.count) {
        return NULL;
      }
      return lc_expr_index(nest, lc_index_add(arena, lc_index_constant(0),
                                              a.count ? b.constant : a.constant, a.count ? a : b));
    case LC_OP_LT:
    case LC_OP_LE:
      return test(nest, a, b, op == LC_OP_LT ? 0 : -1);
    case LC_OP_EQ:
      return lc_expr_binary(nest, LC_OP_AND, LC_BOOL, test(nest, a, b, -1), test(nest, b, a, -1));
    case LC_OP_NE:
      return lc_expr_binary(nest, LC_OP_OR, LC_BOOL, test(nest, a, b, 0), test(nest, b, a, 0));
    case LC_OP_MIN:
    case LC_OP_MAX: {
      const lc_interval gap = lc_index_range(lc_index_add(arena, a, -1, b));
      if (gap.low < 0 && gap.high > 0) {
        return NULL;
      }
      return (gap.high <= 0) == (op == LC_OP_MIN) ? left : right;
    }
    default:
      return b.count ? NULL : fold_division(nest, op, a, b.constant);
  }
}

static lc_expr *negate(lc_nest *nest, lc_expr *condition) {
  if (lc_expr_is_integer(condition)) {
    return lc_expr_integer(nest, !condition->index.constant);
  }
  if (condition->op == LC_OP_TEST) {
    return test(nest, lc_index_constant(0), condition->index, -1);
  }
  return NULL;
}

static bool is_wide_integer(lc_dtype dtype) {
  return dtype >= LC_INT32 && dtype <= LC_UINT64;
}

// A simpler expression with the same value as the operation, or NULL.
static lc_expr *fold(lc_nest *nest, lc_op op, lc_dtype dtype, lc_expr *const *operands) {
  switch (op) {
    case LC_OP_CAST:
      return (operands[0]->op == LC_OP_INDEX || operands[0]->is_index_like) &&
                     is_wide_integer(dtype)
                 ? operands[0]
                 : NULL;
    case LC_OP_NOT:
      return negate(nest, operands[0]);
    case LC_OP_AND:
    case LC_OP_OR:
      for (int i = 0; i < 2; i++) {
        if (lc_expr_is_integer(operands[i])) {
          const bool decides = (operands[i]->index.constant != 0) == (op == LC_OP_OR);
          return operands[decides ? i : 1 - i];
        }
      }
      return NULL;
    case LC_OP_SELECT:
    case LC_OP_BRANCH:
      return lc_expr_is_integer(operands[0]) ? operands[operands[0]->index.constant ? 1 : 2] : NULL;
    default:
      if (lc_ops[op].operands == 2 && operands[0]->op == LC_OP_INDEX &&
          operands[1]->op == LC_OP_INDEX) {
        return fold_indices(nest, op, operands[0], operands[1]);
      }
      return NULL;
  }
}

// Arithmetic on loops alone has no integer type either.
static void mark_index_like(lc_expr *expr) {
  expr->is_index_like = expr->count > 0 && is_wide_integer(expr->dtype);
  for (int i = 0; i < expr->count; i++) {
    expr->is_index_like &= expr->operands[i]->op <= LC_OP_TEST || expr->operands[i]->is_index_like;
  }
  expr->dtype = expr->is_index_like ? LC_INT64 : expr->dtype;
}

lc_expr *lc_expr_apply(lc_nest *nest, lc_op op, lc_dtype dtype, const char *callee, int count,
                       lc_expr *const *operands) {
  if (lc_nest_is_stuck(nest)) {
    return NULL;
  }
  if (op <= LC_OP_STORE || op >= LC_OP_COUNT || count < 0 ||
      (lc_ops[op].operands >= 0 && lc_ops[op].operands != count)) {
    return lc_nest_refuse(nest, "an operation has the wrong number of operands");
  }
  lc_expr *expr = fold(nest, op, dtype, operands);
  if (!expr) {
    expr = create(nest, op, dtype, count, operands);
    if (expr) {
      mark_index_like(expr);
    }
    if (expr && callee) {
      expr->callee = lc_arena_copy_text(&nest->arena, callee);
    }
  }
  return expr;
}

lc_expr *lc_expr_binary(lc_nest *nest, lc_op op, lc_dtype dtype, lc_expr *left, lc_expr *right) {
  lc_expr *operands[] = {left, right};
  return lc_expr_apply(nest, op, dtype, NULL, 2, operands);
}

// An index that differs wherever the expression can, so that its values bound the expression's.
static lc_index dependence(lc_nest *nest, lc_expr *expr) {
  if (expr->op == LC_OP_INDEX || expr->op == LC_OP_TEST || expr->has_dependence) {
    return expr->index;
  }
  expr->has_dependence = true;
  if (expr->access) {
    const lc_buffer *buffer = expr->access->buffer;
    expr->index = lc_flatten(&nest->arena, expr->access->indices, buffer->shape, buffer->rank);
    return expr->index;
  }
  int first = 0;
  if (lc_ops[expr->op].commutes) {  // The result must not depend on their order.
    const lc_index left = dependence(nest, expr->operands[0]);
    const lc_index right = dependence(nest, expr->operands[1]);
    first = left.count && right.count && left.terms[0].key > right.terms[0].key;
  }
  for (int i = 0; i < expr->count; i++) {
    const lc_index part = dependence(nest, expr->operands[i ^ first]);
    const lc_interval range = lc_index_range(part);
    if (part.count) {
      expr->index = lc_index_add(&nest->arena, part, range.high - range.low + 1, expr->index);
    }
  }
  return expr->index;
}

lc_expr *lc_expr_of_access(lc_nest *nest, lc_access *access, int count, lc_expr *const *operands) {
  const lc_op op = access->is_store ? LC_OP_STORE : LC_OP_LOAD;
  lc_expr *expr = create(nest, op, access->buffer->dtype, count, operands);
  if (expr) {
    expr->access = access;
  }
  return expr;
}

static lc_expr *make_access(lc_nest *nest, lc_buffer *buffer, lc_expr *const *indices,
                            const int64_t *tile, lc_expr *value) {
  if (lc_nest_is_stuck(nest)) {
    return NULL;
  }
  lc_access *access = LC_NEW(&nest->arena, lc_access, 1);
  lc_index *places = LC_NEW(&nest->arena, lc_index, buffer->rank);
  int64_t *sides = tile ? LC_NEW(&nest->arena, int64_t, buffer->rank) : NULL;
  if (nest->arena.failed) {
    return NULL;
  }
  lc_expr *operands[LC_MAX_RANK + 1] = {value};
  int count = value != NULL;
  for (int i = 0; i < buffer->rank; i++) {
    places[i] = indices[i]->index;
    if (indices[i]->op != LC_OP_INDEX) {
      places[i] = lc_index_unknown(&nest->arena, dependence(nest, indices[i]), buffer->shape[i]);
      const bool only_widens =
          indices[i]->op == LC_OP_CAST && is_wide_integer(indices[i]->operands[0]->dtype);
      operands[count++] = only_widens ? indices[i]->operands[0] : indices[i];
    }
    if (sides) {
      sides[i] = lc_max(lc_min(tile[i], buffer->shape[i]), 1);
    }
  }
  nest->estimated |= nest->frame && nest->frame->data_condition;
  *access = (lc_access){.buffer = buffer,
                        .is_store = value != NULL,
                        .indices = places,
                        .tile = sides,
                        .guards = nest->frame ? nest->frame->guards : NULL};
  return lc_expr_of_access(nest, access, count, operands);
}

lc_expr *lc_expr_load(lc_nest *nest, lc_buffer *buffer, lc_expr *const *indices,
                      const int64_t *tile) {
  return make_access(nest, buffer, indices, tile, NULL);
}

lc_expr *lc_expr_store(lc_nest *nest, lc_buffer *buffer, lc_expr *const *indices,
                       const int64_t *tile, lc_expr *value) {
  return make_access(nest, buffer, indices, tile, value);
}
