// Profiles a model through the instrument of Relax's virtual machine, which is told of every call.
#include "explain/profile.h"

#include <stdlib.h>

#include "base/race.h"
#include "tvm/ffi.h"

// The virtual machine owns it.
typedef struct instrument {
  lc_profile *profile;
  TVMFFIAny wait;  // A function that waits for the GPU, or None.
  double start;
} instrument;

typedef struct machines {
  const TVMFFIAny *invoke;  // The plain one's, and the watched one's.
  const instrument *watch;
} machines;

static lc_status call(const TVMFFIAny *function, TVMFFIAny *arguments, int count) {
  TVMFFIAny ignored = {0};
  const int failed = TVMFFIFunctionCall(function->v_obj, arguments, count, &ignored);
  lc_ffi_release(&ignored);
  return failed ? LC_FOREIGN : LC_OK;
}

static lc_status wait_for_device(const instrument *watch) {
  return lc_ffi_is_object(&watch->wait) ? call(&watch->wait, NULL, 0) : LC_OK;
}

// (function, its name, whether the call is yet to come, its result, its arguments...) -> None
static int on_call(void *self, const TVMFFIAny *args, int32_t count, TVMFFIAny *result) {
  (void)result;
  instrument *watch = self;
  if (count < 3 || lc_ffi_as_number(&args[2]) != 0) {
    watch->start = lc_now();
    return 0;
  }
  if (wait_for_device(watch) != LC_OK) {
    return -1;
  }
  lc_profile_record(watch->profile, lc_ffi_as_text(&args[1]), lc_now() - watch->start);
  return 0;
}

static void destroy(void *self) {
  instrument *watch = self;
  lc_profile_destroy(watch->profile);
  lc_ffi_release(&watch->wait);
  free(watch);
}

static lc_status run_model(void *context, bool is_watched, double *seconds, lc_error *error) {
  (void)error;
  const machines *both = context;
  TVMFFIAny name = lc_ffi_text("main");
  const double start = lc_now();
  LC_TRY(call(&both->invoke[is_watched], &name, 1));
  LC_TRY(wait_for_device(both->watch));
  *seconds = lc_now() - start;
  return LC_OK;
}

// NULL if there is no memory.
static instrument *create(lc_ffi_list_view rows, const TVMFFIAny *wait) {
  lc_profiled_site *sites = calloc(rows.count + 1, sizeof *sites);
  instrument *made = sites ? calloc(1, sizeof *made) : NULL;
  for (int i = 0; made && i < rows.count; i++) {
    const lc_ffi_list_view row = lc_ffi_as_list(&rows.items[i]);
    sites[i] = row.count == 4 ? (lc_profiled_site){lc_ffi_as_text(&row.items[0]),
                                                   (int)lc_ffi_as_number(&row.items[1]),
                                                   lc_ffi_as_number(&row.items[2]),
                                                   lc_ffi_as_text(&row.items[3])}
                              : (lc_profiled_site){"", 0, 0, ""};
  }
  if (made) {
    made->profile = lc_profile_create(sites, rows.count);
  }
  free(sites);
  if (!made || !made->profile) {
    free(made);
    return NULL;
  }
  if (wait->type_index == kTVMFFIFunction) {
    TVMFFIObjectIncRef(wait->v_obj);
    made->wait = *wait;
  }
  return made;
}

// (one machine's invoke_stateful, another's, that one's set_instrument, a function that waits for
//  the device or None, [(symbol, step, calls, within)], seconds to spend, the sites' seconds out,
//  their calls out) -> (a run's seconds, the CPU's clock)
LC_EXPORT(profile_model, 8) {
  for (int i = 0; i < 3; i++) {
    if (args[i].type_index != kTVMFFIFunction) {
      return LC_FAIL(error, LC_INVALID, "argument %d of profile_model is no function", i);
    }
  }
  const lc_ffi_list_view rows = lc_ffi_as_list(&args[4]);
  double *site_seconds = NULL;
  LC_TRY(lc_ffi_as_doubles(&args[6], rows.count, &site_seconds, error));
  double *site_calls = NULL;
  LC_TRY(lc_ffi_as_doubles(&args[7], rows.count, &site_calls, error));
  instrument *watch = create(rows, &args[3]);
  if (!watch) {
    return LC_OUT_OF_MEMORY(error);
  }
  TVMFFIObjectHandle handle = NULL;
  if (TVMFFIFunctionCreate(watch, on_call, destroy, &handle) != 0) {
    destroy(watch);
    return LC_FOREIGN;
  }
  TVMFFIAny closure = lc_ffi_object(handle);
  lc_run_times whole = {0};
  lc_status status = call(&args[2], &closure, 1);
  if (status == LC_OK) {
    status =
        lc_profile_measure(watch->profile, run_model, &(machines){args, watch},
                           lc_ffi_as_number(&args[5]), site_seconds, site_calls, &whole, error);
  }
  lc_ffi_release(&closure);
  LC_TRY(status);
  TVMFFIAny items[] = {lc_ffi_float(whole.seconds), lc_ffi_float(whole.clock_hz)};
  return lc_ffi_make_list(items, LC_COUNT_OF(items), result, error);
}
