// The size of each loop's code, and whether it is still a loop after TVM and LLVM.
#include <math.h>

#include "base/numbers.h"
#include "features/analysis.h"

// LLVM at -O3 fully unrolls a loop that comes to no more instructions than this.
static const double kFullUnrollThreshold = 300;
// Increment, compare and branch.
static const double kLoopInstructions = 3;
// Far above any real count, and low enough that sums and squares stay finite.
static const double kHuge = 1e30;

double lc_native_lanes(const lc_device *device, const lc_op_mix *mix) {
  return lc_fmax(floor(device->vector_bytes / mix->element_bytes), 1);
}

double lc_iterations(const lc_node *node, lc_loop_set loops) {
  double iterations = 1;
  LC_FOR_ENCLOSING(loop, node) {
    if (loops & lc_loop_bit(loop)) {
      iterations = lc_fmin(iterations * (double)loop->loop.extent, kHuge);
    }
  }
  return iterations;
}

static lc_op_mix mix_of(const lc_block *block) {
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
    mix.has_float |= lc_dtypes[dtype].is_float;
    if (dtype != LC_OTHER) {  // CPUs widen narrow floats to compute with them.
      mix.element_bytes = (int)lc_max(mix.element_bytes, is_half ? 4 : lc_dtypes[dtype].bytes);
    }
  }
  return mix;
}

// Gives the node's instructions.
static double measure(lc_analysis *analysis, const lc_node *node, lc_loop_analysis *parent) {
  if (!node->is_loop) {
    const lc_op_mix mix = mix_of(&node->block);
    analysis->blocks[node->id].mix = mix;
    parent->blocks++;
    return mix.operations + mix.accesses + 4 * mix.has_branch;
  }
  lc_loop_analysis *own = lc_analysis_of(analysis, node);
  double body = 0;
  for (const lc_node *child = node->first_child; child; child = child->next) {
    body += measure(analysis, child, own);
  }
  const lc_loop_kind kind = node->loop.kind;
  const double extent = (double)node->loop.extent;
  const bool is_small = kind == LC_LOOP_SERIAL && extent * body <= kFullUnrollThreshold;
  own->is_straight = node->parent && !own->has_inner_loop &&
                     (kind == LC_LOOP_VECTOR || kind == LC_LOOP_UNROLLED || is_small);
  if (kind == LC_LOOP_VECTOR && node->parent->loop.kind != LC_LOOP_VECTOR) {
    own->code = body * ceil(extent * sizeof(float) / analysis->device->vector_bytes);
  } else {
    own->code = own->is_straight ? lc_fmin(body * extent, kHuge) : body + kLoopInstructions;
  }
  if (parent) {
    parent->blocks += own->blocks;
    parent->has_inner_loop |= !own->is_straight;
  }
  return own->code;
}

void lc_analyse_code_size(lc_analysis *analysis) {
  measure(analysis, &analysis->nest->root, NULL);
  for (int b = 0; b < analysis->nest->blocks.count; b++) {
    const lc_node *node = analysis->nest->blocks.items[b];
    lc_block_analysis *block = &analysis->blocks[b];
    block->hot = node->parent;
    while (lc_analysis_of(analysis, block->hot)->is_straight) {
      block->body |= lc_loop_bit(block->hot);
      block->hot = block->hot->parent;
    }
  }
}
