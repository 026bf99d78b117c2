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

static void count_access(const lc_expr *expr, lc_counts *counts) {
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

lc_counts lc_nest_count(const lc_nest *nest) {
  lc_counts counts = {.longest_reduction = 1, .exact = !nest->estimated};
  for (int b = 0; b < nest->blocks.count; b++) {
    const lc_node *node = nest->blocks.items[b];
    for (int i = 0; i < node->block.exprs.count; i++) {
      const lc_expr *expr = node->block.exprs.items[i];
      const double operations =
          expr->op == LC_OP_MATRIX ? lc_matrix_operations(expr) : lc_ops[expr->op].is_arithmetic;
      counts.operations[lc_expr_working_dtype(expr)] += operations * node->block.executions;
      counts.exact &= expr->op != LC_OP_CALL;
      if (expr->access) {
        count_access(expr, &counts);
      }
    }
    counts.longest_reduction = lc_fmax(counts.longest_reduction, reduction_length(node));
  }
  return counts;
}
