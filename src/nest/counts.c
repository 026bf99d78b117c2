#include "nest/counts.h"

#include <math.h>

#include "base/numbers.h"
#include "nest/executions.h"

double lc_matrix_operations(const lc_expr *product) {
  // Tiles of m x k, k x n and m x n: the product of their sizes is (m n k)^2.
  double sizes = 1;
  for (int i = 0; i < product->count; i++) {
    const lc_access *access = product->operands[i]->access;
    sizes *= access ? lc_access_elements(access) : 1;
  }
  return 2 * sqrt(sizes);
}

// Counts one access. Gives how many times it happens.
static double count_access(const lc_expr *expr, lc_counts *counts) {
  const lc_access *access = expr->access;
  const lc_buffer *buffer = access->buffer;
  const lc_tally executions = lc_count_executions(access->block, access->guards);
  double *bytes = access->is_store ? counts->stored_bytes : counts->loaded_bytes;
  bytes[buffer->dtype] +=
      executions.count * lc_access_elements(access) * lc_dtypes[buffer->dtype].bytes;
  counts->exact &= executions.exact;
  for (int i = 0; i < buffer->rank; i++) {
    const int64_t extent = buffer->shape[i];
    // An unknown index into a dimension of one element has been folded to zero.
    const bool may_be_folded = extent == 1 && expr->count > access->is_store;
    if (may_be_folded || !lc_index_is_known(access->indices[i])) {
      counts->index_bound = counts->index_bound ? lc_min(counts->index_bound, extent) : extent;
    }
  }
  return executions.count;
}

static double reduction_length(const lc_node *node) {
  double length = 1;
  LC_FOR_ENCLOSING(loop, node) {
    if (node->block.accumulates && !(node->block.store->loops & lc_loop_bit(loop))) {
      length *= (double)loop->loop.extent;
    }
  }
  return length;
}

static void count_block(const lc_node *node, lc_arena *arena, lc_counts *counts) {
  const lc_block *block = &node->block;
  double *executions = LC_NEW(arena, double, block->exprs.count);
  for (int i = 0; executions && i < block->exprs.count; i++) {
    const lc_expr *expr = block->exprs.items[i];
    executions[i] = expr->access ? count_access(expr, counts) : block->executions;
    // On one side of a branch, an operation runs only as often as what it loads.
    for (int j = 0; expr->op != LC_OP_BRANCH && !expr->access && j < expr->count; j++) {
      executions[i] = lc_fmin(executions[i], executions[expr->operands[j]->position]);
    }
    const double each =
        expr->op == LC_OP_MATRIX ? lc_matrix_operations(expr) : lc_ops[expr->op].is_arithmetic;
    counts->operations[lc_expr_working_dtype(expr)] +=
        expr->is_index_like ? 0 : each * executions[i];
    counts->exact &= expr->op != LC_OP_CALL;
  }
  counts->longest_reduction = lc_fmax(counts->longest_reduction, reduction_length(node));
}

lc_counts lc_nest_count(const lc_nest *nest) {
  lc_counts counts = {.longest_reduction = 1, .exact = !nest->estimated};
  lc_arena arena = {0};
  for (int b = 0; b < nest->blocks.count; b++) {
    count_block(nest->blocks.items[b], &arena, &counts);
  }
  counts.exact &= !arena.failed;
  lc_arena_release(&arena);
  return counts;
}
