// Asynchronous copies into shared memory, and how much of their latency a pipeline's stages hide.
// It does not matter what the pipeline computes.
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

// The first step waits for its copies in full. A later one's have had the steps in between, as long
// as the rest of the kernel's work makes those. A step's copies fly together, and the last byte
// comes as late as the bandwidth makes it.
static void count_kernel(lc_gpu_kernel *kernel, lc_gpu_block *slowest, double clock_hz) {
  const double passes = kernel->launches * kernel->waves;
  const double steps = lc_fmax(kernel->stage_steps, 1);
  const double per_step = clock_hz / lc_fmax(passes * steps, 1);
  const double *pipes = kernel->pipe_seconds;
  kernel->copy_cycles = kCopyCycles * (1 + lc_gpu_misses(slowest)) +
                        per_step * lc_fmax(pipes[LC_GPU_PIPE_l2], pipes[LC_GPU_PIPE_memory]);
  kernel->step_cycles = per_step * kernel->seconds;
  const double exposed =
      lc_fmax(kernel->copy_cycles / lc_gpu_steps_ahead(slowest) - kernel->step_cycles, 0);
  slowest->work[LC_GPU_PIPELINE_WAITS] = passes * (kernel->copy_cycles + (steps - 1) * exposed);
}

void lc_gpu_count_pipeline_waits(lc_gpu_analysis *analysis) {
  const int count = analysis->nest->blocks.count;
  lc_gpu_block *slowest = NULL;
  bool has_changed = false;
  for (int b = 0; b < count; b++) {
    lc_gpu_block *block = &analysis->blocks[b];
    if (block->is_async_copy && (!slowest || lc_gpu_misses(block) > lc_gpu_misses(slowest))) {
      slowest = block;
    }
    if (slowest && (b + 1 == count || block[1].kernel != block->kernel)) {
      count_kernel(block->kernel, slowest, analysis->device->clock_hz);
      slowest = NULL;
      has_changed = true;
    }
  }
  if (has_changed) {
    lc_gpu_count_seconds(analysis);
  }
}
