// The timing loop over compiled TVM functions.
#include <dlfcn.h>
#include <string.h>

#include "base/race.h"
#include "tvm/ffi.h"

// The board is memory shared with the supervising process, which reads from it which kernel
// crashed or hangs. The probes follow these entries. Keep in step with measure/jobs.py.
enum { kBoardHeartbeat, kBoardKernel, kBoardProbes };

typedef struct kernel_set {
  lc_ffi_list_view functions;
  lc_ffi_list_view arguments;
  volatile double *board;
  lc_parallel_launch launch;
  // For each kernel, the positions of its constants. In a model, all other layers run between two
  // calls, and leave none of those in a cache. So each call reads the next stretch of this pool.
  lc_ffi_list_view constants;
  char *pool;
  size_t pool_bytes;
  size_t next;
} kernel_set;

enum { kMostArguments = 64, kAlignment = 64 };

static const DLTensor *tensor_of(const TVMFFIAny *value) {
  return (const DLTensor *)(value->v_obj + 1);
}

static size_t bytes_of(const DLTensor *tensor) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int i = 0; i < tensor->ndim; i++) {
    bytes *= tensor->shape[i];
  }
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

// One that fills half of the pool leaves the caches by itself.
static void take_cold(kernel_set *set, lc_ffi_list_view positions, lc_ffi_list_view given,
                      TVMFFIAny *arguments, DLTensor *tensors) {
  for (int i = 0; i < positions.count && i < kMostArguments; i++) {
    const int place = (int)lc_ffi_as_number(&positions.items[i]);
    if (place < 0 || place >= given.count || given.items[place].type_index != kTVMFFITensor) {
      continue;
    }
    tensors[i] = *tensor_of(&given.items[place]);
    const size_t bytes = bytes_of(&tensors[i]);
    if (2 * bytes <= set->pool_bytes) {
      set->next = set->next + bytes <= set->pool_bytes ? set->next : 0;
      tensors[i].data = set->pool + set->next;
      set->next += bytes;
      arguments[place] = (TVMFFIAny){.type_index = kTVMFFIDLTensorPtr, .v_ptr = &tensors[i]};
    }
  }
}

static double read_gauge(void *context) {
  const kernel_set *set = context;
  set->board[kBoardHeartbeat] += 1;
  return lc_read_gauge(set->launch);
}

static lc_status run_kernel(void *context, int kernel, int64_t calls, double *seconds) {
  kernel_set *set = context;
  TVMFFIObject *function = set->functions.items[kernel].v_obj;
  const lc_ffi_list_view arguments = lc_ffi_as_list(&set->arguments.items[kernel]);
  const lc_ffi_list_view constants = lc_ffi_as_list(&set->constants.items[kernel]);
  const bool is_cold = set->pool && constants.count && arguments.count <= kMostArguments;
  TVMFFIAny own[kMostArguments];
  DLTensor tensors[kMostArguments];
  if (is_cold) {
    memcpy(own, arguments.items, arguments.count * sizeof *own);
  }
  set->board[kBoardKernel] = kernel;
  set->board[kBoardHeartbeat] += 1;
  const double start = lc_now();
  for (int64_t call = 0; call < calls; call++) {
    TVMFFIAny ignored = {0};
    if (is_cold) {
      take_cold(set, constants, arguments, own, tensors);
    }
    if (TVMFFIFunctionCall(function, is_cold ? own : (TVMFFIAny *)arguments.items, arguments.count,
                           &ignored)) {
      return LC_FOREIGN;
    }
  }
  *seconds = lc_now() - start;
  return LC_OK;
}

// (functions, their argument lists, reference, rounds, slot seconds, contender seconds,
//  loser seconds, patience seconds, best gauge, board, samples out, seconds out,
//  the positions of each one's constants, a tensor to read those from or None) -> best gauge
LC_EXPORT(race, 14) {
  kernel_set set = {.functions = lc_ffi_as_list(&args[0]),
                    .arguments = lc_ffi_as_list(&args[1]),
                    .constants = lc_ffi_as_list(&args[12])};
  if (args[13].type_index == kTVMFFITensor) {
    const DLTensor *pool = tensor_of(&args[13]);
    const size_t skipped = -(uintptr_t)pool->data % kAlignment;
    set.pool = (char *)pool->data + skipped;
    set.pool_bytes = bytes_of(pool) - 2 * (size_t)kAlignment;
  }
  *(void **)&set.launch = dlsym(dlopen(NULL, RTLD_LAZY), "TVMBackendParallelLaunch");
  if (!set.launch) {
    return LC_FAIL(error, LC_INVALID, "TVM's runtime is not loaded");
  }
  lc_race race = {
      .run = run_kernel,
      .gauge = read_gauge,
      .context = &set,
      .kernel_count = set.functions.count,
      .reference = (int)lc_ffi_as_number(&args[2]),
      .rounds = (int)lc_ffi_as_number(&args[3]),
      .slot_seconds = lc_ffi_as_number(&args[4]),
      .contender_seconds = lc_ffi_as_number(&args[5]),
      .loser_seconds = lc_ffi_as_number(&args[6]),
      .patience_seconds = lc_ffi_as_number(&args[7]),
      .best_gauge = lc_ffi_as_number(&args[8]),
  };
  for (int i = 0; i < race.kernel_count; i++) {
    if (i >= set.arguments.count || i >= set.constants.count ||
        set.functions.items[i].type_index != kTVMFFIFunction) {
      return LC_FAIL(error, LC_INVALID, "kernel %d is not a function with arguments", i);
    }
  }
  double *board = NULL;
  double *samples = NULL;
  double *seconds = NULL;
  LC_TRY(lc_ffi_as_doubles(&args[9], kBoardProbes + race.kernel_count, &board, error));
  LC_TRY(lc_ffi_as_doubles(&args[10], (int64_t)race.kernel_count * race.rounds, &samples, error));
  LC_TRY(lc_ffi_as_doubles(&args[11], race.kernel_count, &seconds, error));
  set.board = board;
  LC_TRY(lc_race_time(&race, board + kBoardProbes, samples, seconds, error));
  *result = lc_ffi_float(race.best_gauge);
  return LC_OK;
}
