// Asynchronous copies into shared memory, and how much of their latency a pipeline's stages hide.
// It does not matter what the pipeline computes.
//
// The public logs have no pipelined or tensor-core kernel, so the learned factors say nothing of
// one. Its time goes under the `pooled_` terms, which keep their nominal costs until such kernels
// are trained on or adapted to. The latencies are round figures, and were not measured.
#include "features/gpu/analysis.h"

// From the start of a copy to its first byte's arrival from a busy L2. A miss about doubles that.
static const double kCopyCycles = 400;

// TVM fills with zeros only for floats.
static bool is_load_or_zero(const lc_expr *value) {
  if (value->op != LC_OP_BRANCH) {
    return value->op == LC_OP_LOAD && !value->count && lc_is_global(value->access->buffer);
  }
  const lc_expr *otherwise = value->operands[2];
  return otherwise->op == LC_OP_CONSTANT && otherwise->constant == 0 &&
         lc_dtypes[value->dtype].is_float && is_load_or_zero(value->operands[1]);
}

bool lc_gpu_can_copy_asynchronously(const lc_expr *statement, int width) {
  if (statement->op != LC_OP_STORE || statement->access->buffer->scope != LC_SCOPE_SHARED) {
    return false;
  }
  const int bytes = width * lc_dtypes[statement->access->buffer->dtype].bytes;
  return bytes >= 4 && is_load_or_zero(statement->operands[0]);
}

// The copies into shared memory of one kernel.
typedef struct copies {
  lc_gpu_block *slowest;  // An asynchronous one, if there is any.
  double l2_seconds;
  double memory_seconds;
} copies;

static void add_copy(copies *all, lc_gpu_block *block) {
  const lc_gpu_block *slowest = all->slowest;
  if (!slowest || (block->is_async_copy == slowest->is_async_copy
                       ? lc_gpu_misses(block) > lc_gpu_misses(slowest)
                       : block->is_async_copy)) {
    all->slowest = block;
  }
  all->l2_seconds += block->seconds[LC_GPU_L2_LOADS];
  all->memory_seconds += block->seconds[LC_GPU_MEMORY_LOADS];
}

// A step's copies fly together, and the last byte comes as late as the bandwidth makes it. The
// first step waits for that in full. In a pipeline, a later one's copies have had the steps in
// between, as long as the rest of the kernel's work makes those. Without one, only other blocks
// fill the time, and the loads' own latency is counted in waits.c.
static void count_kernel(const copies *all, double clock_hz) {
  lc_gpu_block *slowest = all->slowest;
  lc_gpu_kernel *kernel = slowest->kernel;
  const double passes = kernel->launches * kernel->waves;
  const double steps = lc_fmax(kernel->stage_steps, 1);
  const double per_step = clock_hz / lc_fmax(passes * steps, 1);
  kernel->copy_cycles = per_step * lc_fmax(all->l2_seconds, all->memory_seconds);
  kernel->step_cycles = per_step * kernel->seconds;
  double exposed = kernel->copy_cycles / kernel->resident;
  if (slowest->is_async_copy) {
    kernel->copy_cycles += kCopyCycles * (1 + lc_gpu_misses(slowest));
    exposed = lc_fmax(kernel->copy_cycles / lc_gpu_steps_ahead(slowest) - kernel->step_cycles, 0);
  }
  slowest->work[LC_GPU_PIPELINE_WAITS] = passes * (kernel->copy_cycles + (steps - 1) * exposed);
}

void lc_gpu_count_pipeline_waits(lc_gpu_analysis *analysis) {
  const int count = analysis->nest->blocks.count;
  copies all = {0};
  bool has_changed = false;
  for (int b = 0; b < count; b++) {
    lc_gpu_block *block = &analysis->blocks[b];
    const lc_access *store = ((const lc_node *)analysis->nest->blocks.items[b])->block.store;
    if (block->kernel->is_pooled && store && store->buffer->scope == LC_SCOPE_SHARED) {
      add_copy(&all, block);
    }
    if (all.slowest && (b + 1 == count || block[1].kernel != block->kernel)) {
      count_kernel(&all, analysis->device->clock_hz);
      all = (copies){0};
      has_changed = true;
    }
  }
  if (has_changed) {
    lc_gpu_count_seconds(analysis);
  }
}
