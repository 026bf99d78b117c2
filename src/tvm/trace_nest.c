// Applies a finished trace in C, for importing logs too long for TVM to replay.
#include "tvm/space.h"

static lc_status apply(const TVMFFIAny *args, lc_kernel *kernel, lc_nest *nest, TVMFFIAny *result,
                       lc_error *error) {
  lc_trace trace = {0};
  lc_sketch sketch = {.kernel = kernel};
  LC_TRY(lc_read_kernel(args[0], kernel, &trace.obstacle, error));
  LC_TRY(lc_read_sketch(lc_ffi_as_list(&args[1]), (lc_ffi_list_view){0}, (lc_gpu_limits){0},
                        &sketch, &trace, error));
  if (sketch.knob_count) {
    return LC_FAIL(error, LC_INVALID, "the trace has decisions to take");
  }
  lc_application application = {.nest = nest};
  LC_TRY(lc_sketch_apply(&sketch, &application, error));
  if (nest->arena.failed) {
    return LC_OUT_OF_MEMORY(error);
  }
  return application.verdict == LC_VALID ? lc_ffi_make_packed(nest, result, error) : LC_OK;
}

// (workload, instructions in TVM's JSON form, none of which samples) -> packed nest, or None if
// only TVM can tell what they make
LC_EXPORT(pack_traced, 2) {
  lc_kernel kernel = {.nest = lc_nest_create()};
  lc_nest *nest = lc_nest_create();
  const lc_status status =
      kernel.nest && nest ? apply(args, &kernel, nest, result, error) : LC_OUT_OF_MEMORY(error);
  lc_nest_destroy(nest);
  lc_nest_destroy(kernel.nest);
  return status;
}
