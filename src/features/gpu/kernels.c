#include <math.h>

#include "features/gpu/analysis.h"

// The outermost thread binding. Code outside any runs as a kernel of one thread.
static const lc_node *kernel_root(const lc_node *node) {
  const lc_node *top = node;
  const lc_node *binding = NULL;
  LC_FOR_ENCLOSING(loop, node) {
    top = loop;
    binding = lc_is_thread_binding(loop->loop.kind) ? loop : binding;
  }
  return binding ? binding : top;
}

static void sort_loops(const lc_node *node, lc_gpu_block *block) {
  lc_gpu_kernel *kernel = block->kernel;
  double sides[3] = {1, 1, 1};
  LC_FOR_ENCLOSING(loop, node) {
    const lc_loop_kind kind = loop->loop.kind;
    const lc_loop_set bit = lc_loop_bit(loop) & ~node->block.idle;
    if (!bit || loop->depth < kernel->root->depth) {
      continue;
    }
    if (lc_is_thread(kind)) {
      double *side = &sides[kind - LC_LOOP_THREAD_X];
      *side = lc_fmin(*side * (double)loop->loop.extent, INT32_MAX);
    }
    *(lc_is_grid_block(kind) ? &block->grid
      : lc_is_thread(kind)   ? &block->threads
                             : &block->own) |= bit;
    block->virtual_threads |= kind == LC_LOOP_VIRTUAL_THREAD ? bit : 0;
    block->lanes |= kind == LC_LOOP_VECTOR ? bit : 0;
  }
  kernel->grid = lc_fmax(kernel->grid, lc_iterations(node, block->grid));
  for (int i = 0; i < 3; i++) {
    kernel->sides[i] = lc_fmax(kernel->sides[i], sides[i]);
  }
}

// A warp runs if any of its lanes gets past the guards.
static double active_share(const lc_node *node, const lc_gpu_block *block) {
  const double iterations = lc_iterations(node, ~node->block.idle);
  const double share = lc_fmin(node->block.executions / lc_fmax(iterations, 1), 1);
  lc_loop_set guarded = 0;
  for (const lc_guard *guard = node->block.guards; guard; guard = guard->next) {
    guarded |= lc_index_loops(guard->index);
  }
  if (!(guarded & block->threads)) {
    return share;
  }
  const double cases = lc_iterations(node, (guarded | block->threads) & ~block->lanes);
  const double warps = lc_fmax(cases * block->kernel->warps / block->kernel->threads, 1);
  return lc_fmin(ceil(share * warps - 1e-6) / warps, 1);
}

static void find_stage(lc_gpu_analysis *analysis, const lc_node *node, lc_gpu_block *block) {
  const lc_access *store = node->block.store;
  if (!store || store->buffer->scope != LC_SCOPE_SHARED) {
    return;
  }
  const lc_loop_set refills = lc_gpu_refills(block, store->buffer);
  const double steps = lc_iterations(node, refills);
  LC_FOR_ENCLOSING(loop, node) {
    if (refills & lc_loop_bit(loop)) {
      analysis->loops[loop->id].is_stage = true;
      if (steps > block->kernel->stage_steps) {
        block->kernel->stage = loop;
        block->kernel->stage_steps = steps;
      }
    }
  }
}

static void find_pipeline(const lc_node *node, lc_gpu_block *block) {
  LC_FOR_ENCLOSING(loop, node) {
    block->pipeline = loop->loop.is_asynchronous ? loop : block->pipeline;
  }
  block->kernel->is_pooled |= block->pipeline != NULL;
  for (int i = 0; i < node->block.exprs.count; i++) {
    const lc_expr *expr = node->block.exprs.items[i];
    block->kernel->is_pooled |= expr->op == LC_OP_MATRIX;
    for (int j = 0; expr->op == LC_OP_MATRIX && j < expr->count; j++) {
      const lc_access *operand = expr->operands[j]->access;
      block->kernel->has_warpgroups |= operand && operand->buffer->scope == LC_SCOPE_SHARED;
    }
  }
}

void lc_gpu_find_kernels(lc_gpu_analysis *analysis) {
  const lc_list *blocks = &analysis->nest->blocks;
  lc_gpu_kernel *kernel = NULL;
  for (int b = 0; b < blocks->count; b++) {
    const lc_node *node = blocks->items[b];
    const lc_node *root = kernel_root(node);
    if (!kernel || kernel->root != root) {
      kernel = &analysis->kernels[analysis->kernel_count++];
      *kernel = (lc_gpu_kernel){.root = root,
                                .launches = lc_iterations(root, ~(lc_loop_set)0),
                                .grid = 1,
                                .sides = {1, 1, 1}};
    }
    lc_gpu_block *block = &analysis->blocks[b];
    block->kernel = kernel;
    block->mix = lc_op_mix_of(&node->block);
    block->varies = LC_NEW(analysis->arena, lc_loop_set, node->block.exprs.count);
    if (!block->varies) {
      return;
    }
    lc_find_variation(node, NULL, block->varies);
    sort_loops(node, block);
    find_stage(analysis, node, block);
    find_pipeline(node, block);
    kernel->threads = kernel->sides[0] * kernel->sides[1] * kernel->sides[2];
    kernel->warps = ceil(kernel->threads / analysis->device->warp_size);
  }
  for (int b = 0; b < blocks->count; b++) {
    analysis->blocks[b].active_share = active_share(blocks->items[b], &analysis->blocks[b]);
  }
}
