// Copies statements, with their variables, buffers or loads replaced.
#include "nest/expr.h"
#include "schedule/schedule.h"

lc_expr *lc_element(lc_schedule *schedule, lc_buffer *buffer, lc_index *indices, lc_expr *value) {
  lc_nest *nest = schedule->nest;
  lc_access *access = lc_nest_is_stuck(nest) ? NULL : LC_NEW(schedule->arena, lc_access, 1);
  if (!access) {
    return NULL;
  }
  nest->estimated |= nest->frame && nest->frame->data_condition;
  access->buffer = buffer;
  access->is_store = value != NULL;
  access->indices = indices;
  access->guards = nest->frame ? nest->frame->guards : NULL;
  return lc_expr_of_access(nest, access, value != NULL, &value);
}

static lc_index rewrite_index(lc_schedule *schedule, const lc_rewrite *rewrite, lc_index index) {
  return lc_index_replace(schedule->arena, index, rewrite->axes, rewrite->axis_count);
}

static lc_expr *inline_value(lc_schedule *schedule, const lc_stage *producer,
                             const lc_index *indices) {
  const lc_access *store = producer->store->access;
  lc_replacement axes[LC_MAX_AXES];
  lc_rewrite inner = {.axes = axes};
  for (int i = 0; i < store->buffer->rank; i++) {
    // An index that is no plain axis occurs only in a reverse inline, and needs no replacement.
    if (lc_stage_axis(producer, store->indices[i]) >= 0) {
      axes[inner.axis_count++] = (lc_replacement){store->indices[i].terms[0].loop, indices[i]};
    }
  }
  return lc_rewrite_expr(schedule, &inner, producer->store->operands[0]);
}

static lc_expr *convert(lc_schedule *schedule, lc_expr *value, lc_dtype from, lc_dtype to) {
  return from == to ? value : lc_expr_apply(schedule->nest, LC_OP_CAST, to, NULL, 1, &value);
}

static lc_expr *rewrite_access(lc_schedule *schedule, const lc_rewrite *rewrite,
                               const lc_expr *expr) {
  const lc_access *access = expr->access;
  lc_expr *value = access->is_store ? lc_rewrite_expr(schedule, rewrite, expr->operands[0]) : NULL;
  lc_index *indices = LC_NEW(schedule->arena, lc_index, access->buffer->rank);
  if (!indices) {
    return NULL;
  }
  for (int i = 0; i < access->buffer->rank; i++) {
    indices[i] = rewrite_index(schedule, rewrite, access->indices[i]);
  }
  if (rewrite->inlined && lc_same_buffer(access, rewrite->inlined->store->access)) {
    return inline_value(schedule, rewrite->inlined, indices);
  }
  lc_buffer *buffer = lc_buffer_of(schedule, access);
  if (!rewrite->to || buffer != rewrite->from) {
    lc_expr *element = lc_element(schedule, buffer, indices, value);
    if (element) {
      element->access->tile = access->tile;
    }
    return element;
  }
  const lc_dtype dtype = rewrite->to->dtype;
  indices = rewrite->place ? rewrite->place : indices;
  if (access->is_store) {
    return lc_element(schedule, rewrite->to, indices,
                      convert(schedule, value, buffer->dtype, dtype));
  }
  return convert(schedule, lc_element(schedule, rewrite->to, indices, NULL), dtype, buffer->dtype);
}

// An arm of a branch loads only where it is taken.
static lc_expr *rewrite_arm(lc_schedule *schedule, const lc_rewrite *rewrite, const lc_expr *arm,
                            lc_expr *condition, bool is_else) {
  lc_nest *nest = schedule->nest;
  if (!arm->count && !arm->access) {
    return lc_rewrite_expr(schedule, rewrite, arm);
  }
  lc_nest_open_condition(
      nest, is_else ? lc_expr_apply(nest, LC_OP_NOT, LC_BOOL, NULL, 1, &condition) : condition);
  lc_expr *value = lc_rewrite_expr(schedule, rewrite, arm);
  lc_nest_close_condition(nest);
  return value;
}

static lc_expr *rewrite_operation(lc_schedule *schedule, const lc_rewrite *rewrite,
                                  const lc_expr *expr) {
  lc_expr **operands = LC_NEW(schedule->arena, lc_expr *, expr->count);
  for (int i = 0; operands && i < expr->count; i++) {
    operands[i] = expr->op == LC_OP_BRANCH && i > 0
                      ? rewrite_arm(schedule, rewrite, expr->operands[i], operands[0], i == 2)
                      : lc_rewrite_expr(schedule, rewrite, expr->operands[i]);
  }
  return lc_expr_apply(schedule->nest, expr->op, expr->dtype, expr->callee, expr->count, operands);
}

lc_expr *lc_rewrite_expr(lc_schedule *schedule, const lc_rewrite *rewrite, const lc_expr *expr) {
  lc_nest *nest = schedule->nest;
  if (lc_nest_is_stuck(nest)) {
    return NULL;
  }
  switch (expr->op) {
    case LC_OP_INDEX:
      return lc_expr_index(nest, rewrite_index(schedule, rewrite, expr->index));
    case LC_OP_TEST:
      return (rewrite->is_final ? lc_expr_is_negative : lc_expr_test)(
          nest, rewrite_index(schedule, rewrite, expr->index));
    case LC_OP_CONSTANT:
      return lc_expr_constant(nest, expr->dtype, expr->constant);
    case LC_OP_SCALAR:
      return lc_expr_scalar(nest, expr->dtype, (int)expr->constant);
    case LC_OP_LOAD:
    case LC_OP_STORE:
      return rewrite_access(schedule, rewrite, expr);
    default:
      return rewrite_operation(schedule, rewrite, expr);
  }
}

static void list_loads(lc_arena *arena, lc_stage *stage, const lc_expr *expr) {
  if (expr->access && !lc_same_buffer(expr->access, stage->store->access)) {
    lc_list_push(&stage->loads, arena, expr->access);
  }
  for (int i = 0; i < expr->count; i++) {
    list_loads(arena, stage, expr->operands[i]);
  }
}

void lc_stage_set_store(lc_arena *arena, lc_stage *stage, lc_expr *store) {
  if (store) {
    stage->store = store;
    stage->loads = (lc_list){0};
    list_loads(arena, stage, store);
  }
}

void lc_rewrite_stage(lc_schedule *schedule, lc_stage *stage, const lc_rewrite *rewrite) {
  lc_stage_set_store(schedule->arena, stage, lc_rewrite_expr(schedule, rewrite, stage->store));
}
