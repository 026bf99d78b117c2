// A cost is the difference between a probe's time at some number of turns and at twice that, so the
// launch and the probe's own start drop out. All take turns, and each time's best round counts.
#include "bundle/gpu_probes.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"
#include "bundle/bundle.h"
#include "cuda/timer.h"

// Keep the first two in step with probes.cu.
enum { kSteps = 16, kLargestBlock = 1024, kUsualBlock = 256, kVectorBytes = 16, kSectorBytes = 32 };
enum { kRounds = 3, kCallsInARound = 32 };

typedef struct probe {
  double *cost;
  const char *kernel;
  double threads;  // Of a block.
  double turns;
  double units;        // That a turn does.
  double blocks;       // 0 for as many as there are turns.
  double vectors;      // That `sectors` goes round: a power of two.
  double shortest[2];  // Of `turns`, and of twice as many.
} probe;

typedef struct bench {
  const lc_cuda_driver *cuda;
  void *module;
  uint64_t memory;
  // Of the launch that is being timed:
  const probe *probe;
  void *function;
  int turns;
} bench;

static lc_status load_probes(bench *state, const lc_cuda_compiler *nvrtc, const char *arch,
                             lc_error *error) {
  char path[LC_PATH_BYTES];
  snprintf(path, sizeof path, "built/probes-%s-%d.%d.cubin", arch, nvrtc->major, nvrtc->minor);
  lc_text source;
  lc_cuda_code code = {0};
  lc_status status = lc_read_file(LC_GPU_PROBES_PATH, &source, error);
  status = status == LC_OK ? lc_cuda_compile(nvrtc, source.data, arch, &code, error) : status;
  status =
      status == LC_OK ? lc_write_file(path, code.cubin.data, code.cubin.length, error) : status;
  lc_cuda_code_release(&code);
  free(source.data);
  return status == LC_OK ? LC_CUDA(state->cuda, load_module, &state->module, path) : status;
}

static lc_status enqueue(void *context, lc_error *error) {
  bench *state = context;
  const probe *own = state->probe;
  int mask = (int)own->vectors - 1;
  void *parameters[] = {&state->memory, &state->turns, &mask};
  return LC_CUDA(state->cuda, launch, state->function,
                 own->blocks > 0 ? (unsigned)own->blocks : (unsigned)state->turns, 1, 1,
                 (unsigned)own->threads, 1, 1, 0, state->cuda->stream, parameters, NULL);
}

static lc_status sample(bench *state, probe *own, lc_error *error) {
  state->probe = own;
  LC_TRY(LC_CUDA(state->cuda, get_function, &state->function, state->module, own->kernel));
  for (int doubled = 0; doubled < 2; doubled++) {
    state->turns = (int)own->turns << doubled;
    lc_cuda_timer timer = {state->cuda, enqueue, state, 0, NULL};
    double seconds = 0;
    const lc_status status = lc_cuda_time(&timer, kCallsInARound, &seconds, error);
    lc_cuda_timer_release(&timer);
    LC_TRY(status);
    double *best = &own->shortest[doubled];
    *best = *best > 0 ? lc_fmin(*best, seconds) : seconds;
  }
  return LC_OK;
}

// A probe with no units is timed whole. A cost that makes no sense stays unmeasured.
static double cost_of(const probe *own) {
  const double cost = own->units > 0
                          ? (own->shortest[1] - own->shortest[0]) / (own->turns * own->units)
                          : own->shortest[0];
  return lc_is_credible_cost(cost) ? cost : 0;
}

static double vectors_in(double bytes) {
  return exp2(ceil(log2(lc_fmax(bytes / kVectorBytes, kLargestBlock))));
}

static lc_status run_probes(bench *state, lc_gpu *gpu, double far_vectors, lc_error *error) {
  lc_gpu_costs *costs = &gpu->costs;
  const double warp = gpu->warp_size;
  const double warp_steps = kSteps * (kLargestBlock / warp);
  // A grid that is resident all at once.
  const double grid = gpu->sms * floor(gpu->threads_per_sm / kUsualBlock);
  const double sectors = grid * kUsualBlock * kVectorBytes / kSectorBytes;
  const double far_turns = ceil(far_vectors / (grid * kUsualBlock));
  const double near_vectors = vectors_in(gpu->l2_bytes / 8);
  // The turns add some microseconds. One block has an SM to itself.
  probe probes[] = {
      {&costs->multiply_add, "multiply_adds", kLargestBlock, 64, warp_steps, .blocks = 1},
      {&costs->division, "divisions", kLargestBlock, 16, warp_steps, .blocks = 1},
      {&costs->shared_pass, "shared_passes", kLargestBlock, 32, warp_steps, .blocks = 1},
      {&costs->dependent_sum, "dependent_sums", warp, 256, kSteps, .blocks = 1},
      {&costs->shared_wait, "shared_waits", warp, 64, kSteps, .blocks = 1},
      {&costs->global_wait, "global_waits", warp, 16, kSteps, .blocks = 1},
      {&costs->barrier, "barriers", kUsualBlock, 32, kSteps, .blocks = 1},
      {&costs->l2_sector, "sectors", kUsualBlock, 8, sectors / gpu->sms, grid,
       .vectors = near_vectors},
      {&costs->memory_sector, "sectors", kUsualBlock, far_turns, sectors, grid,
       .vectors = far_vectors},
      {&costs->block_start, "nothing", warp, 64 * gpu->sms, .units = 1 / gpu->sms},
      {&costs->launch, "nothing", warp, 1, .blocks = 1}};
  const probe *end = probes + sizeof probes / sizeof *probes;
  for (int round = 0; round < kRounds; round++) {
    for (probe *each = probes; each < end; each++) {
      LC_TRY(sample(state, each, error));
    }
  }
  for (const probe *each = probes; each < end; each++) {
    *each->cost = cost_of(each);
  }
  return LC_OK;
}

lc_status lc_gpu_calibrate(const lc_cuda_driver *cuda, const lc_cuda_compiler *nvrtc,
                           lc_named_gpu *found, lc_error *error) {
  bench state = {.cuda = cuda};
  const double vectors = vectors_in(4 * found->gpu.l2_bytes);
  const size_t bytes = (size_t)vectors * kVectorBytes;
  LC_TRY(load_probes(&state, nvrtc, found->arch, error));
  lc_status status = LC_CUDA(cuda, allocate, &state.memory, bytes);
  if (status == LC_OK) {
    status = LC_CUDA(cuda, fill, state.memory, 0, bytes);
    status = status == LC_OK ? run_probes(&state, &found->gpu, vectors, error) : status;
    cuda->release(state.memory);
  }
  cuda->unload_module(state.module);
  return status;
}
