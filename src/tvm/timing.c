// The timing loop over compiled TVM functions.
#include <dlfcn.h>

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
} kernel_set;

static double read_gauge(void *context) {
  const kernel_set *set = context;
  set->board[kBoardHeartbeat] += 1;
  return lc_read_gauge(set->launch);
}

static lc_status run_kernel(void *context, int kernel, int64_t calls, double *seconds) {
  const kernel_set *set = context;
  TVMFFIObject *function = set->functions.items[kernel].v_obj;
  const lc_ffi_list_view arguments = lc_ffi_as_list(&set->arguments.items[kernel]);
  set->board[kBoardKernel] = kernel;
  set->board[kBoardHeartbeat] += 1;
  const double start = lc_now();
  for (int64_t call = 0; call < calls; call++) {
    TVMFFIAny ignored = {0};
    if (TVMFFIFunctionCall(function, (TVMFFIAny *)arguments.items, arguments.count, &ignored)) {
      return LC_FOREIGN;
    }
  }
  *seconds = lc_now() - start;
  return LC_OK;
}

// (functions, their argument lists, reference, rounds, slot seconds, contender seconds,
//  loser seconds, patience seconds, best gauge, board, samples out, seconds out) -> best gauge
LC_EXPORT(race, 12) {
  kernel_set set = {lc_ffi_as_list(&args[0]), lc_ffi_as_list(&args[1]), NULL, NULL};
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
    if (i >= set.arguments.count || set.functions.items[i].type_index != kTVMFFIFunction) {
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
