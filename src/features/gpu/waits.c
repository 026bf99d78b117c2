// What one warp waits for on its way through a kernel, in each wave; and the cost of starting.
#include <math.h>

#include "features/gpu/analysis.h"

// Loads that go out before the first of them is waited for.
static const double kLoadsInFlight = 12;
// nvcc unrolls a loop that it keeps by about so much, which lets that many loads overlap.
static const double kPartialUnroll = 2;
// A miss in L2 about doubles the wait.
static const double kMissPenalty = 1;

// The passes over the banks that take as long as one round of loads.
static const double kPassesPerRound = 25;

// After a barrier all warps load their first fragments at once, and have nothing to multiply until
// those are there. The later ones arrive while they multiply.
static double first_fragment_rounds(const lc_gpu_analysis *analysis, const lc_node *node) {
  const lc_gpu_block *block = &analysis->blocks[node->id];
  const lc_node *home = node->block.store->buffer->home;
  const double fragments = lc_iterations(node, block->own & lc_loops_from(home->depth + 1));
  double passes = 0;
  for (int i = node->first_access; i < node->access_end; i++) {
    const lc_access *access = analysis->nest->accesses.items[i];
    passes += access->is_store ? 0 : analysis->accesses[i].request.passes;
  }
  return passes > 0 ? 1 + fragments * passes * block->kernel->warps / kPassesPerRound : 0;
}

static double rounds_of_loads(const lc_gpu_analysis *analysis, const lc_node *node,
                              bool is_global) {
  const lc_gpu_block *block = &analysis->blocks[node->id];
  double loads = 0;
  double passes = 0;
  for (int i = node->first_access; i < node->access_end; i++) {
    const lc_access *access = analysis->nest->accesses.items[i];
    const lc_gpu_access *own = &analysis->accesses[i];
    if (!access->is_store && own->in_body > 0 && !lc_is_private(access->buffer) &&
        lc_is_global(access->buffer) == is_global) {
      loads += own->count;
      passes = lc_fmax(passes, own->count / own->in_body);
    }
  }
  // No load crosses a barrier.
  double steps = 1;
  bool is_loaded_ahead = false;
  LC_FOR_ENCLOSING(loop, node) {
    steps *= analysis->loops[loop->id].is_stage ? (double)loop->loop.extent : 1;
    is_loaded_ahead |= block->pipeline && loop->loop.ahead && !loop->loop.is_asynchronous;
  }
  if (block->is_async_copy || is_loaded_ahead || (block->kernel->has_warpgroups && !is_global)) {
    return 0;
  }
  if (block->kernel->is_pooled && !is_global && node->block.store && node->block.store->tile) {
    return steps * first_fragment_rounds(analysis, node);
  }
  const double least = block->hot && !analysis->loops[block->hot->id].is_stage
                           ? lc_fmax(passes / kPartialUnroll, steps)
                           : steps;
  return loads > 0 ? lc_fmin(least, loads) + loads / kLoadsInFlight : 0;
}

static double count_chains(const lc_node *node, lc_gpu_block *block) {
  if (!node->block.accumulates) {
    return 0;
  }
  const lc_loop_set reduction = block->own & ~node->block.store->loops;
  block->chains = lc_fmax(lc_iterations(node, block->body & ~reduction), 1);
  return reduction ? lc_iterations(node, block->own) / block->chains : 0;
}

static double count_barriers(const lc_node *node, const lc_gpu_block *block) {
  const lc_access *store = node->block.store;
  if (!store) {
    return 0;
  }
  if (node->block.accumulates && (block->threads & ~store->loops)) {
    // Partial sums meet by shuffles within a warp, and through shared memory between warps.
    const double threads = lc_iterations(node, block->threads & ~store->loops);
    const double steps = 4 * lc_scaled(threads - 1) + (threads > LC_BANKS ? 3 : 0);
    return steps * lc_iterations(node, block->own & store->loops);
  }
  if (store->buffer->scope != LC_SCOPE_SHARED) {
    return 0;
  }
  // There is a barrier before the tiles are filled and one after, or only one in a pipeline. A
  // stage usually has two fills, so each is charged half of them. Waiting for asynchronous copies
  // brings the second barrier back.
  const bool is_pipelined =
      block->kernel->stage && block->kernel->stage->loop.ahead && !block->pipeline;
  return lc_iterations(node, lc_gpu_refills(block, store->buffer)) * (is_pipelined ? 0.5 : 1);
}

static void count_block(lc_gpu_analysis *analysis, const lc_node *node, bool starts_kernel) {
  lc_gpu_block *block = &analysis->blocks[node->id];
  lc_gpu_kernel *kernel = block->kernel;
  double *work = block->work;
  const double waves = node->block.executions > 0 ? kernel->launches * kernel->waves : 0;
  work[LC_GPU_SERIAL_ISSUE] = waves * block->instructions;
  work[LC_GPU_DEPENDENCIES] = waves * count_chains(node, block);
  work[LC_GPU_SHARED_WAITS] = waves * rounds_of_loads(analysis, node, false);
  work[LC_GPU_GLOBAL_WAITS] =
      waves * rounds_of_loads(analysis, node, true) * (1 + kMissPenalty * lc_gpu_misses(block));
  work[LC_GPU_BARRIERS] = waves * count_barriers(node, block);
  // A pipeline's first and last steps are written out.
  work[LC_GPU_COLD_CODE] = block->code * (1 + (block->pipeline ? block->pipeline->loop.ahead : 0));
  if (work[LC_GPU_TENSOR_CORE] > 0) {
    const lc_gpu *device = analysis->device;
    const double products =
        (work[LC_GPU_TENSOR_CORE] + work[LC_GPU_PRODUCT_GAPS]) / lc_gpu_warps(block);
    work[LC_GPU_SERIAL_PRODUCTS] =
        waves * products * LC_SCHEDULERS / lc_fmax(device->tensor_lanes, device->fp32_lanes);
  }
  if (starts_kernel) {
    work[LC_GPU_WAVES] = kernel->launches * kernel->waves;
    work[LC_GPU_BLOCK_STARTS] = kernel->launches * kernel->grid;
    work[LC_GPU_LAUNCHES] = lc_fmax(kernel->launches, 1);
  }
  const lc_access *store = node->block.store;
  for (int i = node->first_access; store && i < node->access_end; i++) {
    const lc_access *access = analysis->nest->accesses.items[i];
    if (store->buffer->scope == LC_SCOPE_SHARED && lc_is_global(access->buffer)) {
      kernel->stage_fetches += analysis->accesses[i].count / lc_fmax(kernel->stage_steps, 1);
    }
  }
}

void lc_gpu_count_waits(lc_gpu_analysis *analysis) {
  const lc_list *blocks = &analysis->nest->blocks;
  // What belongs to a whole kernel goes to its busiest block.
  int *busiest = LC_NEW(analysis->arena, int, analysis->kernel_count);
  for (int b = blocks->count - 1; busiest && b >= 0; b--) {
    const lc_gpu_block *block = &analysis->blocks[b];
    int *best = &busiest[block->kernel - analysis->kernels];
    if (analysis->blocks[*best].kernel != block->kernel ||
        block->work[LC_GPU_ARITHMETIC] > analysis->blocks[*best].work[LC_GPU_ARITHMETIC]) {
      *best = b;
    }
  }
  for (int b = 0; busiest && b < blocks->count; b++) {
    count_block(analysis, blocks->items[b],
                busiest[analysis->blocks[b].kernel - analysis->kernels] == b);
  }
}
