// Carries a plan out: whole while that is affordable, and then by a sample of its blocks.
#include <stdlib.h>

#include "base/numbers.h"
#include "base/random.h"
#include "ptx/memory.h"

enum {
  kMostDeferred = 64,   // Each may nest a block on the stack, and holds copies of buffers.
  kMostCornerAxes = 5,  // The innermost of a tensor, whose corners are sampled first.
};

typedef struct run {
  lc_ptx_run_state shared;
  const lc_plan *plan;
  const lc_ptx_tensor *tensors;
  lc_ptx_version *firsts;  // Of each buffer.
  lc_ptx_version **latest;
  lc_ptx_launch deferred[kMostDeferred + 1];  // And the present launch after them.
  int deferred_count;
} run;

static bool has_bit(uint64_t parameters, int position) {
  return parameters >> lc_min(position, 63) & 1;
}

// Gives each buffer that it may write a new version.
static bool open_versions(run *state, lc_ptx_launch *launch) {
  const lc_launch *planned = launch->planned;
  for (int i = 0; i < planned->argument_count; i++) {
    const int buffer = planned->arguments[i].buffer;
    if (buffer != LC_SCALAR && has_bit(launch->kernel->stored, i) &&
        launch->versions[buffer]->launch != launch) {
      lc_ptx_version *version =
          lc_ptx_version_create(launch, state->latest[buffer], state->deferred_count > 0);
      if (!version) {
        return lc_ptx_end_run(launch, LC_PTX_UNJUDGED, "the interpreter ran out of memory");
      }
      launch->versions[buffer] = state->latest[buffer] = version;
    }
  }
  launch->is_parallel = !state->deferred_count && !launch->kernel->has_atomics;
  for (int i = 0; i < planned->argument_count; i++) {
    const int buffer = planned->arguments[i].buffer;
    launch->is_parallel &= buffer == LC_SCALAR || !has_bit(launch->kernel->loaded, i) ||
                           launch->versions[buffer]->launch != launch;
  }
  return true;
}

// It has written in place, and nothing is deferred, so every buffer's first version is final again.
static void retire(run *state, lc_ptx_launch *launch) {
  for (int i = 0; i < state->plan->buffer_count; i++) {
    const lc_ptx_version *version = launch->versions[i];
    const lc_ptx_tensor *tensor = i < state->plan->tensor_count ? &state->tensors[i] : NULL;
    if (version && version->launch == launch && tensor && tensor->states) {
      for (uint64_t at = 0, element = 0; at < version->bytes; at += tensor->element_bytes) {
        uint8_t *known = &tensor->states[element++];
        *known = version->owners[at >> version->shift] ? LC_PTX_WRITTEN : *known;
      }
    }
    state->latest[i] = &state->firsts[i];
  }
  lc_ptx_launch_release(launch);
}

static bool start_launch(run *state, lc_ptx_launch *launch) {
  const lc_ptx_options *options = state->shared.options;
  const lc_ptx_report *report = state->shared.report;
  if (!lc_ptx_launch_init(launch, state->latest) || !open_versions(state, launch)) {
    return false;
  }
  if (!state->deferred_count) {
    const double before = report->work;
    if (!lc_ptx_run_block(launch, 0)) {
      return false;
    }
    const double rest = (report->work - before) * (double)launch->blocks_left;
    if (!launch->blocks_left || report->work + rest <= options->whole_work) {
      const bool has_run = lc_ptx_run_all_blocks(launch);
      retire(state, launch);
      return has_run;
    }
  }
  if (state->deferred_count == kMostDeferred) {
    return lc_ptx_end_run(launch, LC_PTX_UNJUDGED, "too many launches are too large to run whole");
  }
  state->deferred_count++;
  launch->is_parallel = false;
  return lc_ptx_map_blocks(launch, options->sample_work);
}

static bool is_affordable(const run *state, double limit) {
  return state->shared.report->work < limit;
}

// Runs the blocks that give a tensor's corners, where tiles are cut short along every axis.
static bool sample_corners(run *state, int number, double limit) {
  const lc_ptx_tensor *tensor = &state->tensors[number];
  lc_ptx_version *version = state->latest[number];
  const int axes = (int)lc_min(tensor->rank, kMostCornerAxes);
  // NOLINTNEXTLINE(*NullDereference): the tensors are among the buffers.
  if (!version->launch || !version->launch->is_mapped || !version->bytes) {
    return true;
  }
  for (int corner = (1 << axes) - 1; corner >= 0 && is_affordable(state, limit); corner--) {
    int64_t offset = 0;
    int64_t stride = tensor->element_bytes;
    for (int axis = 0; axis < axes; axis++) {
      const int64_t extent = tensor->shape[tensor->rank - 1 - axis];
      offset += (corner >> axis & 1) * (extent - 1) * stride;
      stride *= extent;
    }
    if (!lc_ptx_settle(version, offset, tensor->element_bytes)) {
      return false;
    }
  }
  return true;
}

// The others run as far as these need them.
static bool writes_a_tensor(const run *state, const lc_ptx_launch *launch) {
  for (int i = 0; i < state->plan->tensor_count; i++) {
    if (launch->versions[i] && launch->versions[i]->launch == launch) {
      return true;
    }
  }
  return false;
}

static int64_t draw_block(const lc_ptx_launch *launch, lc_random *random) {
  int64_t number = lc_random_below(random, (int)launch->block_count);
  while (launch->is_done[number]) {
    number = (number + 1) % launch->block_count;
  }
  return number;
}

static bool sample(run *state) {
  const double limit = state->shared.report->work + state->shared.options->sample_work;
  lc_random random = {state->shared.options->seed};
  for (int round = 0, drawn = 1; drawn; round++) {
    drawn = 0;
    for (int i = state->deferred_count - 1; i >= 0; i--) {
      lc_ptx_launch *launch = &state->deferred[i];
      if (launch->blocks_left && writes_a_tensor(state, launch) &&
          (round < 2 || is_affordable(state, limit))) {
        // The last and the first block run, whatever they cost.
        const int64_t edge = round ? 0 : launch->block_count - 1;
        if (!lc_ptx_run_block(launch, round < 2 ? edge : draw_block(launch, &random))) {
          return false;
        }
        drawn++;
      }
    }
    for (int i = 0; round == 0 && i < state->plan->tensor_count; i++) {
      if (!sample_corners(state, i, limit)) {
        return false;
      }
    }
  }
  return true;
}

// Brings what is known of a tensor that deferred launches write into its own memory.
static void gather(const lc_ptx_tensor *tensor, const lc_ptx_version *version) {
  const int size = tensor->element_bytes;
  const int step = (int)lc_min(size, 1LL << version->shift);
  for (uint64_t at = 0; version->launch && at < version->bytes; at += step) {
    const uint8_t *from = NULL;
    uint8_t *to = (uint8_t *)tensor->data + at;
    const int known = lc_ptx_state_of(version, at, &from);
    if (known == LC_PTX_WRITTEN && from != to) {
      memcpy(to, from, step);
    }
    uint8_t *noted = tensor->states ? &tensor->states[at / size] : NULL;
    if (noted && known != LC_PTX_UNTOUCHED && *noted != LC_PTX_NOT_RUN) {
      *noted = (uint8_t)known;
    }
  }
}

static lc_status open_buffers(run *state, lc_error *error) {
  const lc_plan *plan = state->plan;
  state->firsts = calloc(plan->buffer_count + 1, sizeof *state->firsts);
  state->latest = calloc(plan->buffer_count + 1, sizeof(lc_ptx_version *));
  if (!state->firsts || !state->latest) {
    return LC_OUT_OF_MEMORY(error);
  }
  for (int i = 0; i < plan->buffer_count; i++) {
    const uint64_t bytes = plan->buffer_bytes[i];
    if (bytes >> (LC_PTX_WINDOW_BITS - 1)) {
      return LC_FAIL(error, LC_INVALID, "the size of buffer %d is out of range", i);
    }
    const lc_ptx_tensor *tensor = i < plan->tensor_count ? &state->tensors[i] : NULL;
    uint8_t *data = tensor ? tensor->data : malloc(bytes + 1);
    if (!tensor && !data) {
      return LC_OUT_OF_MEMORY(error);
    }
    state->firsts[i] = (lc_ptx_version){.data = data, .bytes = bytes};
    state->latest[i] = &state->firsts[i];
    if (!tensor) {
      lc_ptx_poison(data, bytes);
    } else if (tensor->states) {
      memset(tensor->states, LC_PTX_UNTOUCHED, bytes / tensor->element_bytes);
    }
  }
  return LC_OK;
}

static lc_status run_plan(run *state, lc_ptx_module *const *modules, int module_count,
                          lc_error *error) {
  LC_TRY(open_buffers(state, error));
  for (int i = 0; i < state->plan->launch_count; i++) {
    lc_ptx_launch *launch = &state->deferred[state->deferred_count];
    *launch = (lc_ptx_launch){.run = &state->shared, .planned = &state->plan->launches[i]};
    lc_error why = {"no module has the kernel"};
    lc_status status = LC_INVALID;
    for (int j = module_count - 1; j >= 0; j--) {
      if (lc_ptx_has_kernel(modules[j], launch->planned->kernel)) {
        status = lc_ptx_find_kernel(modules[j], launch->planned->kernel, &launch->kernel, &why);
      }
    }
    if (status != LC_OK) {
      lc_ptx_end_run(launch, LC_PTX_UNJUDGED, why.message);
    }
    if (status != LC_OK || !start_launch(state, launch)) {
      return LC_OK;
    }
  }
  const bool has_run = sample(state);
  for (int i = 0; has_run && i < state->plan->tensor_count; i++) {
    gather(&state->tensors[i], state->latest[i]);
  }
  return LC_OK;
}

lc_status lc_ptx_run(lc_ptx_module *const *modules, int module_count, const lc_plan *plan,
                     const lc_ptx_tensor *tensors, const lc_ptx_options *options,
                     lc_ptx_report *report, lc_error *error) {
  *report = (lc_ptx_report){.verdict = LC_PTX_RAN};
  run *state = calloc(1, sizeof *state);
  if (!state) {
    return LC_OUT_OF_MEMORY(error);
  }
  state->shared = (lc_ptx_run_state){options, report, plan->buffer_count};
  state->plan = plan;
  state->tensors = tensors;
  const lc_status status = run_plan(state, modules, module_count, error);
  for (int i = kMostDeferred; i >= 0; i--) {  // A later launch looks at an earlier one's versions.
    lc_ptx_launch_release(&state->deferred[i]);
  }
  for (int i = plan->tensor_count; state->firsts && i < plan->buffer_count; i++) {
    free(state->firsts[i].data);
  }
  free(state->firsts);
  free(state->latest);
  free(state);
  return status;
}
