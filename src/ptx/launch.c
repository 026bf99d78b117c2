// Runs the blocks of one launch.
#include <stdlib.h>

#include "base/numbers.h"
#include "ptx/memory.h"

enum {
  kMostGridDepth = 65535,
  kMostBlockDepth = 64,
  kMostBlocks = 1 << 30,
  // More than this must be asked for. TVM does so only if the dynamic part alone is as large.
  kPlainSharedBytes = 48 << 10,
  kParallelWork = 200000,  // Less is not worth starting threads for.
};

bool lc_ptx_end_run(lc_ptx_launch *launch, lc_ptx_verdict verdict, const char *reason) {
  lc_ptx_report *report = launch->run->report;
  if (report->verdict == LC_PTX_RAN) {
    report->verdict = verdict;
    lc_error_format(&report->reason, "in %s, %s", launch->planned->kernel, reason);
  }
  return false;
}

static bool run_out_of_memory(lc_ptx_launch *launch) {
  return lc_ptx_end_run(launch, LC_PTX_UNJUDGED, "the interpreter ran out of memory");
}

// Why a GPU would refuse it, or NULL.
static const char *refusal(const lc_ptx_launch *launch) {
  const lc_launch *planned = launch->planned;
  const lc_ptx_kernel *kernel = launch->kernel;
  double threads = 1;
  for (int axis = 0; axis < 3; axis++) {
    threads *= (double)planned->block[axis];
    if (planned->grid[axis] < 1 || planned->grid[axis] > (axis ? kMostGridDepth : INT32_MAX)) {
      return "the grid's size is out of range";
    }
    if (planned->block[axis] < 1 || planned->block[2] > kMostBlockDepth ||
        threads > (double)lc_min(kernel->most_threads, LC_PTX_MOST_THREADS)) {
      return "a block's number of threads is out of range";
    }
  }
  const int64_t dynamic = planned->shared_bytes;
  const int64_t room = launch->run->options->shared_bytes;
  if (dynamic < 0 ||
      dynamic > (dynamic < kPlainSharedBytes ? lc_min(room, kPlainSharedBytes) : room) -
                    kernel->static_bytes) {
    return "a block needs more shared memory than it can have";
  }
  bool fits = planned->argument_count == kernel->parameters.count;
  for (int i = 0; fits && i < planned->argument_count; i++) {
    const lc_kernel_argument *argument = &planned->arguments[i];
    fits = argument->bytes == ((const lc_ptx_parameter *)kernel->parameters.items[i])->bytes &&
           argument->buffer >= LC_SCALAR && argument->buffer < launch->run->buffer_count;
  }
  return fits ? NULL : "the arguments do not fit the parameters";
}

static void pass_arguments(lc_ptx_launch *launch, lc_ptx_version *const *versions) {
  const lc_ptx_kernel *kernel = launch->kernel;
  memcpy(launch->constants, kernel->constants, kernel->constant_count * sizeof(lc_ptx_slot));
  for (int i = 0; i < launch->planned->argument_count; i++) {
    const lc_kernel_argument *argument = &launch->planned->arguments[i];
    uint64_t value = argument->value;
    if (argument->buffer != LC_SCALAR) {
      value += lc_ptx_buffer_address(argument->buffer);
      launch->versions[argument->buffer] = versions[argument->buffer];
    }
    lc_ptx_slot *slot =
        &launch->constants[((const lc_ptx_parameter *)kernel->parameters.items[i])->slot];
    LC_PTX_EACH_LANE(lane) {
      slot[0].lanes[lane] = (uint32_t)value;
      slot[1].lanes[lane] = (uint32_t)(value >> 32);
    }
  }
}

bool lc_ptx_launch_init(lc_ptx_launch *launch, lc_ptx_version *const *versions) {
  const char *why = refusal(launch);
  if (why) {
    return lc_ptx_end_run(launch, LC_PTX_FAULT, why);
  }
  const int64_t *grid = launch->planned->grid;
  launch->blocks_left = launch->block_count = grid[0] * grid[1] * grid[2];
  if (launch->block_count > kMostBlocks) {
    return lc_ptx_end_run(launch, LC_PTX_UNJUDGED, "there are more than a billion blocks");
  }
  launch->run->report->blocks += launch->block_count;
  launch->constants =
      aligned_alloc(sizeof(lc_ptx_slot), launch->kernel->constant_count * sizeof(lc_ptx_slot));
  launch->versions = calloc(launch->run->buffer_count + 1, sizeof(lc_ptx_version *));
  launch->is_done = calloc(launch->block_count, sizeof *launch->is_done);
  if (!launch->constants || !launch->versions || !launch->is_done) {
    return run_out_of_memory(launch);
  }
  pass_arguments(launch, versions);
  return true;
}

void lc_ptx_launch_release(lc_ptx_launch *launch) {
  for (int i = 0; launch->versions && i < launch->run->buffer_count; i++) {
    if (launch->versions[i] && launch->versions[i]->launch == launch) {
      lc_ptx_version_destroy(launch->versions[i]);
    }
  }
  for (int i = 0; i < LC_MAX_THREADS; i++) {
    lc_ptx_block_destroy(launch->blocks[i]);
  }
  free(launch->constants);
  free(launch->versions);
  free(launch->is_done);
  *launch = (lc_ptx_launch){0};
}

static lc_ptx_block *block_for(lc_ptx_launch *launch, int thread) {
  if (!launch->blocks[thread]) {
    launch->blocks[thread] = lc_ptx_block_create(launch);
  }
  lc_ptx_block *block = launch->blocks[thread];
  if (block) {
    const double left = launch->run->options->most_work - launch->run->report->work;
    block->most_work = (int64_t)lc_fmin(left, 1e18);
    block->bank_report = NULL;
  }
  return block;
}

static bool run_code(lc_ptx_launch *launch, const lc_ptx_instruction *code, int64_t number) {
  lc_ptx_report *report = launch->run->report;
  lc_ptx_block *block = block_for(launch, 0);
  if (!block) {
    return run_out_of_memory(launch);
  }
  block->bank_report = number == 0 && launch->run->options->counts_banks ? report : NULL;
  lc_ptx_block_run(block, code, (uint32_t)number);
  report->work += (double)block->work;
  if (block->verdict != LC_PTX_RAN) {
    return lc_ptx_end_run(launch, block->verdict, block->reason.message);
  }
  return report->work <= launch->run->options->most_work ||
         lc_ptx_end_run(launch, LC_PTX_UNJUDGED, "it takes too long to interpret");
}

bool lc_ptx_run_block(lc_ptx_launch *launch, int64_t number) {
  if (launch->is_done[number]) {
    return true;
  }
  launch->is_done[number] = true;
  launch->blocks_left--;
  launch->run->report->blocks_run++;
  return run_code(launch, launch->kernel->code, number);
}

typedef struct crew {
  lc_ptx_launch *launch;
  int64_t work[LC_MAX_THREADS];
} crew;

static lc_status run_beside_others(void *context, int number, int thread, lc_error *error) {
  crew *state = context;
  lc_ptx_launch *launch = state->launch;
  if (launch->is_done[number]) {
    return LC_OK;
  }
  lc_ptx_block *block = block_for(launch, thread);
  if (!block) {
    return LC_OUT_OF_MEMORY(error);
  }
  lc_ptx_block_run(block, launch->kernel->code, number);
  launch->is_done[number] = true;
  state->work[thread] += block->work;
  return block->verdict == LC_PTX_RAN ? LC_OK : LC_INVALID;
}

static bool run_in_parallel(lc_ptx_launch *launch) {
  crew state = {.launch = launch};
  const lc_status status = lc_parallel_for((int)launch->block_count, launch->run->options->threads,
                                           run_beside_others, &state, NULL);
  for (int i = 0; i < LC_MAX_THREADS; i++) {
    const lc_ptx_block *block = launch->blocks[i];
    launch->run->report->work += (double)state.work[i];
    if (block && block->verdict != LC_PTX_RAN) {
      return lc_ptx_end_run(launch, block->verdict, block->reason.message);
    }
  }
  launch->run->report->blocks_run += launch->blocks_left;
  launch->blocks_left = 0;
  return status == LC_OK || run_out_of_memory(launch);
}

bool lc_ptx_run_all_blocks(lc_ptx_launch *launch) {
  const lc_ptx_block *last = launch->blocks[0];
  if (launch->is_parallel && last &&
      (double)last->work * (double)launch->blocks_left > kParallelWork) {
    return run_in_parallel(launch);
  }
  bool goes_on = true;
  for (int64_t number = 0; goes_on && launch->blocks_left; number++) {
    goes_on = lc_ptx_run_block(launch, number);
  }
  return goes_on;
}

bool lc_ptx_map_blocks(lc_ptx_launch *launch, double most_work) {
  const lc_ptx_instruction *footprint = launch->kernel->footprint;
  const double before = launch->run->report->work;
  for (int64_t number = 0; footprint && number < launch->block_count; number++) {
    if (!run_code(launch, footprint, number)) {
      return false;
    }
    if (number == 0 &&
        (launch->run->report->work - before) * (double)launch->block_count > most_work) {
      return true;
    }
  }
  launch->is_mapped = footprint != NULL;
  return true;
}
