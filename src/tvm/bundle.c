// What writing a bundle takes. src/bundle/read.c is the other end.
#include <inttypes.h>

#include "base/random.h"
#include "tvm/gpu_library.h"

// (bytes) -> their hash, in hexadecimal
LC_EXPORT(hash_bytes, 1) {
  const TVMFFIByteArray bytes = lc_ffi_as_bytes(&args[0]);
  lc_text digits = {0};
  lc_text_add(&digits, "%016" PRIx64, lc_hash_bytes(bytes.data, bytes.size));
  return lc_ffi_give_text(&digits, result, error);
}

static void write_plan(const lc_plan *plan, lc_text *text) {
  lc_text_add(text, "buffers %d", plan->buffer_count);
  for (int i = 0; i < plan->buffer_count; i++) {
    lc_text_add(text, " %" PRId64, plan->buffer_bytes[i]);
  }
  lc_text_add(text, " launches %d", plan->launch_count);
  for (const lc_launch *each = plan->launches; each < plan->launches + plan->launch_count; each++) {
    lc_text_add(text, "\n  %s", each->kernel);
    for (int i = 0; i < 6; i++) {
      lc_text_add(text, " %" PRId64, (i < 3 ? each->grid : each->block)[i % 3]);
    }
    lc_text_add(text, " %" PRId64 " arguments %d", each->shared_bytes, each->argument_count);
    for (int i = 0; i < each->argument_count; i++) {
      const lc_kernel_argument *argument = &each->arguments[i];
      lc_text_add(text, "  %d %d %" PRId64, argument->buffer, argument->bytes,
                  (int64_t)argument->value);
    }
  }
}

// (path of a CUDA library that TVM has loaded, a function that calls it, the arguments) -> the plan
// of that call, as a batch holds it, with a line for each launch
LC_EXPORT(plan_text, 3) {
  lc_gpu_library *library = NULL;
  LC_TRY(lc_gpu_library_open(lc_ffi_as_text(&args[0]), &library, error));
  const lc_ffi_list_view arguments = lc_ffi_as_list(&args[2]);
  const DLTensor **tensors = LC_NEW(&library->arena, const DLTensor *, arguments.count + 1);
  LC_TRY(tensors ? LC_OK : LC_OUT_OF_MEMORY(error));
  lc_plan plan;
  LC_TRY(lc_record_plan(&args[1], arguments, &library->arena, &plan, tensors, error));
  lc_text text = {0};
  write_plan(&plan, &text);
  return lc_ffi_give_text(&text, result, error);
}
