// The causes on a GPU.
#include <math.h>

#include "explain/account.h"
#include "features/gpu/analysis.h"
#include "nest/dump.h"

// With under this share of an SM's warps, waiting is put down to there being too few of them.
static const double kLowOccupancy = 0.25;
// Sound kernels take up to about this many times the nominal time of their arithmetic.
static const double kSoundArithmetic = 2;

// A term's group, and what its work is a count of.
static const struct {
  lc_cause_group group;
  const char *unit;
} kTerms[LC_GPU_TERM_COUNT] = {
    [LC_GPU_ARITHMETIC] = {LC_GROUP_COMPUTE, "arithmetic instructions, over all warps"},
    [LC_GPU_SPECIAL_FUNCTIONS] = {LC_GROUP_COMPUTE, "divisions, roots or exponentials"},
    [LC_GPU_INDEX_ARITHMETIC] = {LC_GROUP_OVERHEAD, "instructions compute indices"},
    [LC_GPU_GUARDS] = {LC_GROUP_OVERHEAD, "conditions are tested"},
    [LC_GPU_LOOP_STEPS] = {LC_GROUP_OVERHEAD, "loop steps"},
    [LC_GPU_MEMORY_INSTRUCTIONS] = {LC_GROUP_MEMORY, "loads and stores are issued"},
    [LC_GPU_CODE_FETCH] = {LC_GROUP_OVERHEAD, "instructions are in a loop too long for the cache"},
    [LC_GPU_TENSOR_CORE] = {LC_GROUP_COMPUTE, "multiply-adds on tensor cores"},
    [LC_GPU_SHARED_LOADS] = {LC_GROUP_MEMORY, "loads from shared memory"},
    [LC_GPU_SHARED_STORES] = {LC_GROUP_MEMORY, "stores to shared memory"},
    [LC_GPU_BANK_CONFLICTS] = {LC_GROUP_MEMORY, "further passes over shared memory"},
    [LC_GPU_GLOBAL_LINES] = {LC_GROUP_MEMORY, "cache lines are requested"},
    [LC_GPU_GLOBAL_SECTORS] = {LC_GROUP_MEMORY, "sectors of 32 bytes are requested"},
    [LC_GPU_SPILLS] = {LC_GROUP_MEMORY, "accesses to local memory"},
    [LC_GPU_UNMARKED_ARRAYS] = {LC_GROUP_MEMORY,
                                "accesses to an array that needs unrolling to be in registers"},
    [LC_GPU_L2_SPILLS] = {LC_GROUP_MEMORY, "sectors of local memory go to L2"},
    [LC_GPU_MEMORY_SPILLS] = {LC_GROUP_MEMORY, "sectors of local memory go to device memory"},
    [LC_GPU_L2_LOADS] = {LC_GROUP_MEMORY, "sectors come from L2"},
    [LC_GPU_L2_STORES] = {LC_GROUP_MEMORY, "sectors are written to L2"},
    [LC_GPU_MEMORY_LOADS] = {LC_GROUP_MEMORY, "sectors come from device memory"},
    [LC_GPU_MEMORY_STORES] = {LC_GROUP_MEMORY, "sectors are written to device memory"},
    [LC_GPU_BLOCK_STARTS] = {LC_GROUP_OVERHEAD, "thread blocks are started"},
    [LC_GPU_SERIAL_ISSUE] = {LC_GROUP_COMPUTE, "instructions lie on one warp's path"},
    [LC_GPU_DEPENDENCIES] = {LC_GROUP_COMPUTE, "steps of a sum wait for the one before"},
    [LC_GPU_SHARED_WAITS] = {LC_GROUP_MEMORY, "waits for shared memory on one warp's path"},
    [LC_GPU_GLOBAL_WAITS] = {LC_GROUP_MEMORY, "waits for global memory on one warp's path"},
    [LC_GPU_BARRIERS] = {LC_GROUP_OVERHEAD, "barriers on one warp's path"},
    [LC_GPU_WAVES] = {LC_GROUP_OVERHEAD, "waves of thread blocks"},
    [LC_GPU_COLD_CODE] = {LC_GROUP_OVERHEAD, "instructions are fetched for the first time"},
    [LC_GPU_LAUNCHES] = {LC_GROUP_OVERHEAD, "kernel launches"},
    [LC_GPU_PRODUCT_GAPS] = {LC_GROUP_COMPUTE,
                             "more multiply-adds would fit between those that single warps issue"},
    [LC_GPU_ASYNC_COPIES] = {LC_GROUP_MEMORY, "lines are copied to shared memory asynchronously"},
    [LC_GPU_SERIAL_PRODUCTS] = {LC_GROUP_COMPUTE,
                                "cycles of one warp's path are on its tensor core"},
    [LC_GPU_PIPELINE_WAITS] = {LC_GROUP_MEMORY, "cycles of one warp's path are waits for copies"},
};

typedef struct view {
  lc_account *account;
  const lc_gpu_analysis *analysis;
  const lc_node *node;
  const lc_gpu_block *block;
} view;

// The access that adds most to the term, or NULL.
static const lc_access *find_culprit(const view *state, int term) {
  const lc_access *culprit = NULL;
  double most = 0;
  for (int i = state->node->first_access; i < state->node->access_end; i++) {
    const lc_access *access = state->analysis->nest->accesses.items[i];
    const lc_gpu_access *own = &state->analysis->accesses[i];
    const bool is_store = term == LC_GPU_L2_STORES || term == LC_GPU_MEMORY_STORES;
    const double units = term == LC_GPU_BANK_CONFLICTS
                             ? own->request.passes - own->request.least_passes
                         : term == LC_GPU_GLOBAL_LINES ? own->request.lines
                                                       : own->request.sectors;
    if ((term < LC_GPU_L2_LOADS || access->is_store == is_store) && own->count * units > most) {
      culprit = access;
      most = own->count * units;
    }
  }
  return culprit;
}

static const char *say_request(const view *state, int term) {
  lc_account *account = state->account;
  const lc_access *access = find_culprit(state, term);
  if (!access) {
    return NULL;
  }
  const lc_gpu_request *request = &state->analysis->accesses[access->id].request;
  const char *subject = lc_say_access(account, access);
  if (term == LC_GPU_BANK_CONFLICTS) {
    const bool is_plain =
        access->tile && !access->buffer->is_swizzled && !access->buffer->row_factor;
    return lc_say(account, "%s with %.3g-way bank conflicts%s", subject,
                  request->passes / request->least_passes,
                  is_plain ? ", as its rows are neither swizzled nor padded" : "");
  }
  const double least = ceil(request->words * sizeof(float) / LC_SECTOR_BYTES);
  if (request->sectors >= 2 * least) {
    return lc_say(account, "%s uncoalesced: a warp touches %.3g sectors where %g would do", subject,
                  request->sectors, least);
  }
  const double times = state->analysis->accesses[access->id].count * request->sectors *
                       lc_gpu_warps(state->block) * LC_SECTOR_BYTES /
                       lc_buffer_bytes(access->buffer);
  return times < 1.5 ? lc_say(account, "%s once", subject)
                     : lc_say(account, "%s %s times over in global memory", subject,
                              lc_say_count(account, times));
}

// The order of the thread blocks decides what those of one wave share.
static const char *say_wave_reuse(const view *state, const char *request) {
  lc_account *account = state->account;
  const lc_gpu_kernel *kernel = state->block->kernel;
  if (!request || !kernel->is_pooled || kernel->waves < 2) {
    return request;
  }
  return lc_say(account, "%s; in this order of blocks a wave touches %s, and L2 holds %s", request,
                lc_say_bytes(account, kernel->wave_bytes),
                lc_say_bytes(account, state->analysis->device->l2_bytes));
}

static const char *say_waves(const view *state) {
  const lc_gpu_kernel *kernel = state->block->kernel;
  const double wave = kernel->resident * state->analysis->device->sms;
  return lc_say(state->account, "%g blocks run at a time, and the last wave is %.0f%% full", wave,
                100 * (kernel->grid / wave - (kernel->waves - 1)));
}

static const char *say_overlap(const view *state) {
  const lc_gpu_kernel *kernel = state->block->kernel;
  const int stages = state->block->pipeline->loop.ahead + 1;
  return lc_say(state->account,
                "With %d stages a copy has %.0f cycles to arrive, and takes about %.0f; the first "
                "step always waits",
                stages, lc_gpu_steps_ahead(state->block) * kernel->step_cycles,
                kernel->copy_cycles);
}

static const char *say_unhidden(const view *state) {
  const lc_access *store = state->node->block.store;
  if (!state->block->kernel->is_pooled || !store || store->buffer->scope != LC_SCOPE_SHARED) {
    return NULL;
  }
  return state->block->pipeline
             ? "This copy cannot be asynchronous, as it is no plain move of 4 to 16 aligned bytes"
             : "No pipeline overlaps this copy with the arithmetic";
}

// The narrowest of the block's accesses to memory, if a vector would be wider.
static const char *say_width(const view *state) {
  const lc_access *narrowest = NULL;
  double least = LC_WIDEST_ACCESS;
  for (int i = state->node->first_access; i < state->node->access_end; i++) {
    const lc_access *access = state->analysis->nest->accesses.items[i];
    const lc_gpu_access *own = &state->analysis->accesses[i];
    const double bytes = own->request.width * lc_dtypes[access->buffer->dtype].bytes;
    if (!lc_is_private(access->buffer) && !access->tile && bytes < least) {
      narrowest = access;
      least = bytes;
    }
  }
  return narrowest ? lc_say(state->account, "%s %g bytes at a time, where a vector has %d",
                            lc_say_access(state->account, narrowest), least, LC_WIDEST_ACCESS)
                   : NULL;
}

static const char *say_exchange(const view *state) {
  const lc_block *block = &state->node->block;
  const double threads =
      block->accumulates ? lc_iterations(state->node, state->block->threads & ~block->store->loops)
                         : 1;
  return threads < 2 ? NULL
                     : lc_say(state->account,
                              "%g threads share each result, and pass their parts %s", threads,
                              threads > state->analysis->device->warp_size
                                  ? "between warps through shared memory"
                                  : "by shuffles");
}

static const char *say_reason(const view *state, int term) {
  const lc_gpu_kernel *kernel = state->block->kernel;
  switch (term) {
    case LC_GPU_BANK_CONFLICTS:
    case LC_GPU_GLOBAL_LINES:
    case LC_GPU_GLOBAL_SECTORS:
    case LC_GPU_L2_LOADS:
    case LC_GPU_L2_STORES:
    case LC_GPU_MEMORY_STORES:
      return say_request(state, term);
    case LC_GPU_MEMORY_LOADS:
      return say_wave_reuse(state, say_request(state, term));
    case LC_GPU_WAVES:
      return kernel->waves > 1 ? say_waves(state) : NULL;
    case LC_GPU_MEMORY_INSTRUCTIONS:
      return say_width(state);
    case LC_GPU_BARRIERS:
      return say_exchange(state);
    case LC_GPU_PRODUCT_GAPS:
      return "mma.sync cannot keep this GPU's tensor cores busy, as wgmma can";
    case LC_GPU_PIPELINE_WAITS:
      return state->block->is_async_copy ? say_overlap(state) : say_unhidden(state);
    case LC_GPU_GLOBAL_WAITS:
      return say_unhidden(state);
    case LC_GPU_SPILLS:
    case LC_GPU_L2_SPILLS:
    case LC_GPU_MEMORY_SPILLS:
      return lc_say(state->account, "%s of each thread's values spill out of its registers",
                    lc_say_bytes(state->account, kernel->local_bytes));
    default:
      return NULL;
  }
}

static const char *say_occupancy(const view *state) {
  const lc_gpu *device = state->analysis->device;
  const lc_gpu_kernel *kernel = state->block->kernel;
  if (!state->block->grid && !state->block->threads) {
    return "No loop is bound to threads, so a single thread does all the work";
  }
  const char *limit =
      kernel->resident >= kernel->blocks_on_sm                 ? "the grid has no more"
      : kernel->resident >= floor(kernel->blocks_by_shared)    ? "shared memory holds no more"
      : kernel->resident >= floor(kernel->blocks_by_registers) ? "registers hold no more"
                                                               : "it takes no more blocks";
  return lc_say(
      state->account,
      "%s%g thread%s a block, in warps of %g, and %.0f block%s for %g SMs: an SM runs %g of "
      "its %g warps, as %s",
      kernel->threads < device->warp_size ? "Only " : "", kernel->threads,
      kernel->threads == 1 ? "" : "s", device->warp_size, kernel->grid,
      kernel->grid == 1 ? "" : "s", device->sms, kernel->resident * kernel->warps,
      device->threads_per_sm / device->warp_size, limit);
}

// Adds the cause `low_occupancy`, and takes its seconds out of the terms': out of the throughputs
// for idle SMs and lanes, out of the waits that more warps would have hidden, and out of the starts
// of thread blocks.
static void add_low_occupancy(const view *state, double *seconds) {
  const lc_gpu *device = state->analysis->device;
  const lc_gpu_kernel *kernel = state->block->kernel;
  const int *pipes = lc_gpu_vocabulary.pipes;
  const double slots = kernel->warps * device->warp_size;
  const double sm_factor = device->sms * kernel->blocks_on_sm / kernel->grid;
  const double occupancy = kernel->resident * slots / device->threads_per_sm;
  double total = 0;
  for (int term = 0; term < LC_GPU_TERM_COUNT; term++) {
    total += pipes[term] <= LC_GPU_PIPE_l2 ? seconds[term] : 0;
  }
  const double needed = seconds[LC_GPU_ARITHMETIC] + seconds[LC_GPU_TENSOR_CORE];
  const double share = lc_idle_share(total, needed, sm_factor * slots / kernel->threads);
  double idle = 0;
  for (int term = 0; term < LC_GPU_TERM_COUNT; term++) {
    // A pipeline is meant to do with few warps, so its waits keep their own names.
    const bool waits =
        pipes[term] == LC_GPU_PIPE_latency && term != LC_GPU_COLD_CODE && !state->block->pipeline;
    const double part = seconds[term] * (pipes[term] <= LC_GPU_PIPE_l2 ? share
                                         : term == LC_GPU_BLOCK_STARTS ? 1 - kernel->threads / slots
                                         : waits ? lc_fmax(1 - occupancy / kLowOccupancy, 0)
                                                 : 0);
    seconds[term] -= part;
    idle += part;
  }
  lc_add_cause(state->account, state->node, "low_occupancy", LC_GROUP_COMPUTE, idle,
               say_occupancy(state));
}

// Arithmetic on values in local memory waits for them, which the model books as slow arithmetic.
static void charge_spills(const view *state, double *seconds) {
  const size_t first = (size_t)state->node->id * LC_GPU_TERM_COUNT;
  const double sound =
      kSoundArithmetic * state->account->nominal_seconds[first + LC_GPU_ARITHMETIC];
  if (state->block->kernel->local_bytes > 0 && seconds[LC_GPU_ARITHMETIC] > sound) {
    seconds[LC_GPU_SPILLS] += seconds[LC_GPU_ARITHMETIC] - sound;
    seconds[LC_GPU_ARITHMETIC] = sound;
  }
}

// Gives each pooled term's time back to the terms that went into it.
static void unpool(const view *state, double *seconds) {
  const lc_gpu_block *block = state->block;
  double nominal[LC_GPU_TERM_COUNT];
  lc_gpu_book_seconds(block, nominal);
  for (int term = 0; term < LC_GPU_TERM_COUNT; term++) {
    const int pool = lc_gpu_booked_term(block->kernel, term);
    if (pool != term && nominal[pool] > 0) {
      seconds[term] = seconds[pool] * block->seconds[term] / nominal[pool];
    } else if (term >= LC_GPU_POOLED_ISSUE) {
      seconds[term] = 0;
    }
  }
}

static void add_block(const view *state) {
  lc_account *account = state->account;
  double *seconds = account->seconds + (size_t)state->node->id * LC_GPU_TERM_COUNT;
  if (state->block->kernel->is_pooled) {
    unpool(state, seconds);
  } else {
    charge_spills(state, seconds);
  }
  add_low_occupancy(state, seconds);
  for (int term = 0; term < LC_GPU_TERM_COUNT; term++) {
    if (seconds[term] > 0) {
      const char *reason = say_reason(state, term);
      lc_add_cause(account, state->node, lc_term_name(LC_GPU, term), kTerms[term].group,
                   seconds[term],
                   lc_say_cause(account, reason, state->block->work[term], kTerms[term].unit));
    }
  }
}

void lc_find_gpu_memory_roof(lc_roofline *roofline, const lc_gpu *device) {
  roofline->bytes_per_second = device->memory_bytes_per_second;
  roofline->level = "memory";
}

void lc_account_for_gpu(lc_account *account, const lc_gpu *device, lc_arena *scratch) {
  const lc_gpu_analysis analysis = lc_gpu_analyse(account->nest, device, scratch);
  if (scratch->failed) {
    return;
  }
  const lc_counts counts = lc_nest_count(account->nest);
  double lanes = counts.operations[LC_FLOAT64] > 0 ? device->fp64_lanes : device->fp32_lanes;
  const bool is_on_bytes = counts.operations[LC_INT8] + counts.operations[LC_UINT8] > 0;
  const double tensor_lanes = device->tensor_lanes * (is_on_bytes ? 2 : 1);
  for (int b = 0; b < account->nest->blocks.count; b++) {
    add_block(&(view){account, &analysis, account->nest->blocks.items[b], &analysis.blocks[b]});
    lanes = analysis.blocks[b].work[LC_GPU_TENSOR_CORE] > 0 ? lc_fmax(tensor_lanes, lanes) : lanes;
  }
  account->roofline.operations_per_second = 2 * lanes * device->sms * device->clock_hz;
  lc_find_gpu_memory_roof(&account->roofline, device);
}
