// Timing a TVM function on a GPU, past the overhead of its launches. An RPC server can load this.
#include <dlpack/dlpack.h>
#include <tvm/ffi/extra/c_env_api.h>

#include "cuda/timer.h"
#include "tvm/ffi.h"

typedef struct call {
  TVMFFIObject *function;
  const TVMFFIAny *arguments;
  int count;
} call;

static lc_status enqueue(void *context, lc_error *error) {
  (void)error;
  const call *made = context;
  TVMFFIAny ignored = {0};
  const int failed =
      TVMFFIFunctionCall(made->function, (TVMFFIAny *)made->arguments, made->count, &ignored);
  lc_ffi_release(&ignored);
  return failed ? LC_FOREIGN : LC_OK;
}

// TVM launches on the stream that the thread has set. The default one cannot be captured.
static lc_status time_on_stream(const lc_cuda_driver *cuda, call *timed, int64_t calls,
                                double *seconds, lc_error *error) {
  TVMFFIStreamHandle earlier = NULL;
  LC_TRY(TVMFFIEnvSetStream(kDLCUDA, 0, cuda->stream, &earlier) ? LC_FOREIGN : LC_OK);
  lc_cuda_timer timer = {cuda, enqueue, timed, 0, NULL};
  const lc_status status = lc_cuda_time(&timer, calls, seconds, error);
  lc_cuda_timer_release(&timer);
  return TVMFFIEnvSetStream(kDLCUDA, 0, earlier, NULL) ? LC_FOREIGN : status;
}

static lc_status time_on_gpu(const TVMFFIAny *args, int count, TVMFFIAny *result, lc_error *error) {
  if (count < 2 || args[0].type_index != kTVMFFIModule) {
    return LC_FAIL(error, LC_INVALID, "time_on_gpu takes a module and a number of calls");
  }
  TVMFFIAny query[] = {args[0], lc_ffi_text("main"), {.type_index = kTVMFFIBool}};
  TVMFFIAny function = {0};
  LC_TRY(lc_ffi_call("ffi.ModuleGetFunction", query, LC_COUNT_OF(query), &function, error));
  LC_TRY(lc_ffi_is_object(&function) ? LC_OK : LC_FAIL(error, LC_INVALID, "it has no main"));
  lc_cuda_driver cuda;
  double seconds = 0;
  lc_status status = lc_cuda_driver_open(&cuda, error);
  if (status == LC_OK) {
    call timed = {function.v_obj, args + 2, count - 2};
    status = time_on_stream(&cuda, &timed, args[1].v_int64, &seconds, error);
  }
  lc_ffi_release(&function);
  lc_cuda_driver_close(&cuda);
  *result = lc_ffi_float(seconds);
  return status;
}

// (module, calls, its main's arguments...) -> the seconds of a call. RPC carries no lists.
__attribute__((visibility("default"))) int __tvm_ffi_time_on_gpu(void *self, const TVMFFIAny *args,
                                                                 int32_t count, TVMFFIAny *result) {
  (void)self;
  lc_error error = {{0}};
  return lc_ffi_raise(time_on_gpu(args, count, result, &error), &error);
}
