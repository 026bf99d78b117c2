#include <math.h>
#include <string.h>

#include "features/gpu/analysis.h"

#define LC_TERM_CYCLES(name, text, cycles, pipe) cycles,
#define LC_TERM_PIPE(name, text, cycles, pipe) LC_GPU_PIPE_##pipe,
#define LC_PIPE_TEXT(name) (#name "_pipe"),

static const double nominal_cycles[] = {LC_GPU_TERMS(LC_TERM_CYCLES)};
static const int pipes[] = {LC_GPU_TERMS(LC_TERM_PIPE)};
static const char *const block_names[] = {LC_GPU_TERMS(LC_TERM_TEXT) LC_GPU_PIPES(LC_PIPE_TEXT)
                                              LC_GPU_BLOCK_FEATURES(LC_COLUMN_TEXT)};
static const char *const loop_names[] = {LC_GPU_LOOP_FEATURES(LC_COLUMN_TEXT)};
static const char *const buffer_names[] = {LC_GPU_BUFFER_FEATURES(LC_COLUMN_TEXT)};

// A launch is the driver's work, and takes no less on a slow GPU.
static const double kLaunchClockHz = 1.4e9;

// The seconds that one nominal cycle of work takes in the pipe. A throughput is that of the busiest
// SM.
static double cycle_seconds(const lc_gpu *device, const lc_gpu_kernel *kernel, int pipe) {
  const double cycle = kernel->blocks_on_sm / kernel->grid / device->clock_hz;
  switch (pipe) {
    case LC_GPU_PIPE_issue:
      return cycle * device->warp_size / device->fp32_lanes;
    case LC_GPU_PIPE_tensor:
      return cycle / lc_fmax(device->tensor_lanes, device->fp32_lanes);
    case LC_GPU_PIPE_memory:
      return LC_SECTOR_BYTES / device->memory_bytes_per_second;
    case LC_GPU_PIPE_latency:
      return 1 / device->clock_hz;
    case LC_GPU_PIPE_none:
      return 1 / kLaunchClockHz;
    default:
      return cycle;
  }
}

// A measured cost over the nominal one of the term that it is a unit of; or 1.
static double against_nominal(const lc_gpu *device, double measured, int term) {
  static const lc_gpu_kernel kOneBlock = {.grid = 1, .blocks_on_sm = 1};
  const double nominal = nominal_cycles[term] * cycle_seconds(device, &kOneBlock, pipes[term]);
  return measured > 0 ? measured / nominal : 1;
}

// A throughput that has no probe of its own follows the one of its pipe.
static double calibration_of(const lc_gpu *device, int term) {
  const lc_gpu_costs *costs = &device->costs;
  const double own[LC_GPU_TERM_COUNT] = {[LC_GPU_SPECIAL_FUNCTIONS] = costs->division,
                                         [LC_GPU_DEPENDENCIES] = costs->dependent_sum,
                                         [LC_GPU_SHARED_WAITS] = costs->shared_wait,
                                         [LC_GPU_GLOBAL_WAITS] = costs->global_wait,
                                         [LC_GPU_BARRIERS] = costs->barrier};
  if (own[term] > 0) {
    return against_nominal(device, own[term], term);
  }
  switch (pipes[term]) {
    case LC_GPU_PIPE_issue:
      return against_nominal(device, costs->multiply_add, LC_GPU_ARITHMETIC);
    case LC_GPU_PIPE_load_store:
      return against_nominal(device, costs->shared_pass, LC_GPU_SHARED_LOADS);
    case LC_GPU_PIPE_l2:
      return against_nominal(device, costs->l2_sector, LC_GPU_L2_LOADS);
    case LC_GPU_PIPE_memory:
      return against_nominal(device, costs->memory_sector, LC_GPU_MEMORY_LOADS);
    case LC_GPU_PIPE_dispatch:
      return against_nominal(device, costs->block_start, LC_GPU_BLOCK_STARTS);
    case LC_GPU_PIPE_none:
      return against_nominal(device, costs->launch, LC_GPU_LAUNCHES);
    default:
      return 1;
  }
}

void lc_gpu_count_seconds(lc_gpu_analysis *analysis) {
  for (int k = 0; k < analysis->kernel_count; k++) {
    memset(analysis->kernels[k].pipe_seconds, 0, sizeof analysis->kernels[k].pipe_seconds);
  }
  for (int b = 0; b < analysis->nest->blocks.count; b++) {
    lc_gpu_block *block = &analysis->blocks[b];
    for (int term = 0; term < LC_GPU_TERM_COUNT; term++) {
      block->work[term] = lc_fmin(block->work[term], LC_HUGE);
      block->seconds[term] = block->work[term] * nominal_cycles[term] *
                             cycle_seconds(analysis->device, block->kernel, pipes[term]);
      if (pipes[term] != LC_GPU_PIPE_none) {
        block->kernel->pipe_seconds[pipes[term]] += block->seconds[term];
      }
    }
  }
  for (int k = 0; k < analysis->kernel_count; k++) {
    lc_gpu_kernel *kernel = &analysis->kernels[k];
    double squares = 0;
    for (int pipe = 0; pipe < LC_GPU_PIPE_COUNT; pipe++) {
      squares += kernel->pipe_seconds[pipe] * kernel->pipe_seconds[pipe];
    }
    kernel->seconds = lc_fmax(sqrt(squares), 1 / analysis->device->clock_hz);
  }
}

lc_gpu_analysis lc_gpu_analyse(const lc_nest *nest, const lc_gpu *device, lc_arena *arena) {
  lc_gpu_analysis analysis = {.arena = arena,
                              .nest = nest,
                              .device = device,
                              .kernels = LC_NEW(arena, lc_gpu_kernel, nest->blocks.count),
                              .blocks = LC_NEW(arena, lc_gpu_block, nest->blocks.count),
                              .loops = LC_NEW(arena, lc_gpu_loop, nest->loops.count),
                              .accesses = LC_NEW(arena, lc_gpu_access, nest->accesses.count),
                              .in_local_memory = LC_NEW(arena, bool, nest->buffers.count)};
  void (*const steps[])(lc_gpu_analysis *) = {
      lc_gpu_find_kernels,    lc_gpu_find_unrolling,      lc_gpu_count_instructions,
      lc_gpu_count_resources, lc_gpu_count_traffic,       lc_gpu_count_waits,
      lc_gpu_count_seconds,   lc_gpu_count_pipeline_waits};
  for (size_t i = 0; i < sizeof steps / sizeof *steps && !arena->failed; i++) {
    steps[i](&analysis);
  }
  return analysis;
}

int lc_gpu_booked_term(const lc_gpu_kernel *kernel, int term) {
  const bool is_pooled = kernel->is_pooled && term < LC_GPU_PRODUCT_GAPS;
  for (int pool = LC_GPU_POOLED_ISSUE; is_pooled && pool < LC_GPU_TERM_COUNT; pool++) {
    if (pipes[pool] == pipes[term]) {
      return pool;
    }
  }
  return term;
}

void lc_gpu_book_seconds(const lc_gpu_block *block, double *seconds) {
  memset(seconds, 0, sizeof block->seconds);
  for (int term = 0; term < LC_GPU_TERM_COUNT; term++) {
    seconds[lc_gpu_booked_term(block->kernel, term)] += block->seconds[term];
  }
}

static void describe(const lc_nest *nest, const lc_device *device, lc_graph *graph,
                     lc_arena *arena) {
  const lc_gpu_analysis analysis = lc_gpu_analyse(nest, &device->gpu, arena);
  if (arena->failed) {
    return;
  }
  lc_gpu_encode_nodes(&analysis, graph);
  for (int term = 0; term < LC_GPU_TERM_COUNT; term++) {
    graph->calibration[term] = (float)calibration_of(&device->gpu, term);
  }
  for (int b = 0; b < nest->blocks.count; b++) {
    const lc_gpu_block *block = &analysis.blocks[b];
    graph->groups[b] = (int32_t)(block->kernel - analysis.kernels);
    double seconds[LC_GPU_TERM_COUNT];
    lc_gpu_book_seconds(block, seconds);
    for (int term = 0; term < LC_GPU_TERM_COUNT; term++) {
      const double cycles = lc_fmin(seconds[term] * device->gpu.clock_hz, LC_HUGE);
      graph->work[b * LC_GPU_TERM_COUNT + term] =
          (float)(term < LC_GPU_POOLED_ISSUE ? block->work[term] : cycles);
      graph->nominal_seconds[b * LC_GPU_TERM_COUNT + term] = (float)lc_fmin(seconds[term], LC_HUGE);
    }
  }
}

const lc_vocabulary lc_gpu_vocabulary = {
    LC_GPU_TERM_COUNT,
    pipes,
    {LC_COLUMNS_OF(lc_gpu_block_row), LC_COLUMNS_OF(lc_gpu_loop_row),
     LC_COLUMNS_OF(lc_gpu_buffer_row)},
    {block_names, loop_names, buffer_names},
    describe};
