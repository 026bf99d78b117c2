#include "features/common.h"

double lc_iterations(const lc_node *node, lc_loop_set loops) {
  double iterations = 1;
  LC_FOR_ENCLOSING(loop, node) {
    if (loops & lc_loop_bit(loop)) {
      iterations = lc_fmin(iterations * (double)loop->loop.extent, LC_HUGE);
    }
  }
  return iterations;
}

lc_op_mix lc_op_mix_of(const lc_block *block) {
  lc_op_mix mix = {.element_bytes = 1};
  for (int i = 0; i < block->exprs.count; i++) {
    const lc_expr *expr = block->exprs.items[i];
    if (expr->op < LC_OP_LOAD) {
      continue;
    }
    const lc_dtype dtype = lc_expr_working_dtype(expr);
    const bool is_half = lc_dtypes[dtype].is_float && lc_dtypes[dtype].bytes < 4;
    mix.accesses += expr->access != NULL;
    mix.operations += expr->access == NULL && dtype != LC_BOOL;
    mix.has_branch |= expr->op == LC_OP_BRANCH || expr->op == LC_OP_WHEN;
    mix.has_min_max |= expr->op == LC_OP_MIN || expr->op == LC_OP_MAX;
    mix.has_half |= is_half;
    mix.makes_half |= is_half && expr->op != LC_OP_LOAD;
    mix.has_float |= lc_dtypes[dtype].is_float;
    if (dtype != LC_OTHER) {  // CPUs widen narrow floats to compute with them.
      mix.element_bytes = (int)lc_max(mix.element_bytes, is_half ? 4 : lc_dtypes[dtype].bytes);
    }
  }
  return mix;
}

void lc_find_variation(const lc_node *node, const bool *in_registers, lc_loop_set *varies) {
  for (int i = 0; i < node->block.exprs.count; i++) {
    const lc_expr *expr = node->block.exprs.items[i];
    varies[i] = 0;
    if (expr->op == LC_OP_INDEX || expr->op == LC_OP_TEST) {
      varies[i] = lc_index_loops(expr->index);
    } else if (expr->access) {
      // A buffer is filled anew in each iteration of the loop that it lives in.
      const lc_buffer *buffer = expr->access->buffer;
      const bool is_memory = !in_registers || !in_registers[buffer->id];
      varies[i] = expr->access->loops | (is_memory ? ~lc_loops_from(buffer->home->depth + 1) : 0);
    } else if (expr->op == LC_OP_CALL) {
      varies[i] = ~lc_loops_from(node->depth);
    }
    const bool keeps_a_sum = expr->access && expr->access->is_store && node->block.accumulates;
    for (int j = 0; j < expr->count && !keeps_a_sum; j++) {
      varies[i] |= varies[expr->operands[j]->position];
    }
  }
}

double lc_count_units(const lc_region *region, int element_bytes, double unit, int *first_apart,
                      double *run_bytes) {
  int64_t run = element_bytes;
  int side = 0;
  for (; side < region->rank; side++) {
    const int64_t step = region->sides[side].stride * element_bytes;
    if ((double)(step - run) >= unit || region->span > LC_INDEX_LIMIT >> 4) {
      break;
    }
    run += step * (region->sides[side].count - 1);
  }
  // Tiles are laid end to end, so a run is taken to be aligned to the largest power of two in its
  // length.
  const double alignment = lc_fmin((double)(run & -run), unit);
  double units = ((double)run - alignment) / unit + 1;
  *first_apart = side;
  *run_bytes = (double)run;
  for (; side < region->rank; side++) {
    units *= (double)region->sides[side].count;
  }
  return lc_fmin(units, (double)(region->span + 1) * element_bytes / unit + 1);
}

bool lc_buffer_is_written(const lc_buffer *buffer) {
  bool is_written = false;
  for (int i = 0; i < buffer->accesses.count; i++) {
    is_written |= ((const lc_access *)buffer->accesses.items[i])->is_store;
  }
  return is_written;
}
