#include "base/numbers.h"
#include "nest/passes.h"

// TVM's UnrollLoop gives up on deeper stacks of unrolled loops.
enum { kMaxUnrollDepth = 8 };

typedef struct body_size {
  double statements;
  int unrolled_depth;
  bool has_rolled_loop;
} body_size;

// A bound that falls between whole vectors holds for all lanes or for none.
static bool parts_lanes(lc_arena *arena, lc_index negative, const lc_node *loop) {
  return lc_index_uses(negative, loop) &&
         lc_index_uses(lc_index_quotient(arena, negative, lc_max(loop->loop.extent, 1)), loop);
}

// Takes `visit` for a value, and the one after it for a condition.
static bool branches_on(lc_arena *arena, lc_expr *expr, const lc_node *loop, int visit,
                        bool in_condition) {
  if (expr->visit >= visit + in_condition) {
    return false;
  }
  expr->visit = visit + in_condition;
  if (in_condition && expr->op == LC_OP_TEST && parts_lanes(arena, expr->index, loop)) {
    return true;
  }
  for (int i = 0; in_condition && expr->access && i < expr->access->buffer->rank; i++) {
    if (lc_index_uses(expr->access->indices[i], loop)) {
      return true;
    }
  }
  const bool is_branch = expr->op == LC_OP_BRANCH || expr->op == LC_OP_WHEN;
  for (int i = 0; i < expr->count; i++) {
    if (branches_on(arena, expr->operands[i], loop, visit, in_condition || (is_branch && i == 0))) {
      return true;
    }
  }
  return false;
}

static bool lanes_diverge(lc_arena *arena, const lc_node *node, const lc_node *loop, int visit) {
  for (const lc_node *child = node->first_child; child; child = child->next) {
    if (lanes_diverge(arena, child, loop, visit)) {
      return true;
    }
  }
  if (node->is_loop) {
    return false;
  }
  for (const lc_guard *guard = node->block.guards; guard; guard = guard->next) {
    if (parts_lanes(arena, guard->index, loop)) {
      return true;
    }
  }
  return branches_on(arena, node->block.statement, loop, visit, false);
}

// TVM writes a statement out once for each virtual thread, before it unrolls.
static double copies_of(const lc_node *node) {
  double copies = 1;
  for (const lc_node *loop = node->parent; loop; loop = loop->parent) {
    if (loop->loop.kind == LC_LOOP_VIRTUAL_THREAD && lc_block_follows(&node->block, loop)) {
      copies *= (double)loop->loop.extent;
    }
  }
  return copies;
}

static body_size apply_marks(lc_nest *nest, lc_node *node) {
  body_size size = {.statements = node->is_loop ? 0 : copies_of(node)};
  for (lc_node *child = node->first_child; child; child = child->next) {
    const body_size part = apply_marks(nest, child);
    size.statements += part.statements;
    size.unrolled_depth = (int)lc_max(size.unrolled_depth, part.unrolled_depth);
    size.has_rolled_loop |= part.has_rolled_loop;
  }
  if (!node->is_loop || !node->parent) {
    return size;
  }
  lc_loop *loop = &node->loop;
  // TVM emits a scalar loop where the lanes would take different branches.
  nest->visits += 2;
  if (loop->kind == LC_LOOP_VECTOR && lanes_diverge(&nest->arena, node, node, nest->visits - 1)) {
    loop->kind = LC_LOOP_SERIAL;
  }
  if (loop->kind == LC_LOOP_SERIAL && !size.has_rolled_loop &&
      size.unrolled_depth <= kMaxUnrollDepth &&
      size.statements * (double)loop->extent <= (double)loop->unroll_limit) {
    loop->kind = LC_LOOP_UNROLLED;
  }
  if (loop->kind == LC_LOOP_UNROLLED) {
    size.statements *= (double)loop->extent;
    size.unrolled_depth++;
  }
  size.has_rolled_loop |= loop->kind == LC_LOOP_SERIAL || loop->kind == LC_LOOP_PARALLEL;
  return size;
}

void lc_apply_marks(lc_nest *nest) {
  apply_marks(nest, &nest->root);
}
