// Calls a CUDA library's functions on the PTX interpreter.
#include <stdlib.h>

#include "cuda/image.h"
#include "ptx/ptx.h"
#include "tvm/gpu_library.h"

typedef struct interpreted_library {
  lc_ptx_module **modules;
  int count;
} interpreted_library;

// (path of a library that TVM has loaded) -> a handle, which lasts as long as the process
LC_EXPORT(open_interpreted, 1) {
  lc_gpu_library *library = NULL;
  LC_TRY(lc_gpu_library_open(lc_ffi_as_text(&args[0]), &library, error));
  interpreted_library *made = LC_NEW(&library->arena, interpreted_library, 1);
  lc_ptx_module **modules = LC_NEW(&library->arena, lc_ptx_module *, library->codes.count + 1);
  LC_TRY(made && modules ? LC_OK : LC_OUT_OF_MEMORY(error));
  made->modules = modules;
  for (int i = 0; i < library->codes.count; i++) {
    const lc_device_code *code = library->codes.items[i];
    size_t length = 0;
    const char *text = lc_cuda_find_ptx(code->bytes, code->size, &length);
    if (text) {
      LC_TRY(lc_ptx_module_create(text, length, &modules[made->count++], error));
    }
  }
  *result = lc_ffi_pointer(made);
  return LC_OK;
}

static lc_status give_report(const lc_ptx_report *report, TVMFFIAny *result, lc_error *error) {
  static const char *const kVerdicts[] = {"ran", "fault", "unjudged"};
  TVMFFIAny pairs[] = {
      lc_ffi_text("verdict"),
      lc_ffi_text(kVerdicts[report->verdict]),
      lc_ffi_text("reason"),
      lc_ffi_text(report->reason.message),
      lc_ffi_text("blocks"),
      lc_ffi_int(report->blocks),
      lc_ffi_text("blocks_run"),
      lc_ffi_int(report->blocks_run),
      lc_ffi_text("work"),
      lc_ffi_float(report->work),
      lc_ffi_text("matrix_requests"),
      lc_ffi_int(report->matrix_banks.requests),
      lc_ffi_text("matrix_passes"),
      lc_ffi_int(report->matrix_banks.passes),
      lc_ffi_text("other_requests"),
      lc_ffi_int(report->other_banks.requests),
      lc_ffi_text("other_passes"),
      lc_ffi_int(report->other_banks.passes),
  };
  return lc_ffi_make_map(pairs, LC_COUNT_OF(pairs), result, error);
}

static lc_status interpret(const TVMFFIAny *args, lc_arena *arena, TVMFFIAny *result,
                           lc_error *error) {
  const interpreted_library *library = args[0].v_ptr;
  const lc_ffi_list_view arguments = lc_ffi_as_list(&args[2]);
  const lc_ffi_list_view states = lc_ffi_as_list(&args[3]);
  const DLTensor **given = LC_NEW(arena, const DLTensor *, arguments.count + 1);
  lc_ptx_tensor *tensors = LC_NEW(arena, lc_ptx_tensor, arguments.count + 1);
  LC_TRY(arena->failed ? LC_OUT_OF_MEMORY(error) : LC_OK);
  lc_plan plan;
  LC_TRY(lc_record_plan(&args[1], arguments, arena, &plan, given, error));
  for (int i = 0; i < plan.tensor_count; i++) {
    const DLTensor *each = given[i];
    tensors[i] = (lc_ptx_tensor){(char *)each->data + each->byte_offset,
                                 (each->dtype.bits * each->dtype.lanes + 7) / 8,
                                 each->dtype.bits < 8 ? 0 : each->ndim, each->shape,
                                 states.count == plan.tensor_count ? states.items[i].v_ptr : NULL};
  }
  const lc_ptx_options options = {
      .whole_work = lc_ffi_as_number(&args[4]),
      .sample_work = lc_ffi_as_number(&args[5]),
      .most_work = lc_ffi_as_number(&args[6]),
      .shared_bytes = args[7].v_int64,
      .threads = (int)args[8].v_int64,
      .counts_banks = args[9].v_int64,
  };
  LC_TRY(states.count && states.count != plan.tensor_count
             ? LC_FAIL(error, LC_INVALID, "each tensor needs its states")
             : LC_OK);
  lc_ptx_report report;
  LC_TRY(lc_ptx_run(library->modules, library->count, &plan, tensors, &options, &report, error));
  return give_report(&report, result, error);
}

// (handle, function, its arguments, the address of each tensor's states or none, whole work, sample
//  work, most work, shared bytes, threads, whether to count banks) -> {lc_ptx_report's field:
//  value}
LC_EXPORT(interpret, 10) {
  lc_arena arena = {0};
  const lc_status status = interpret(args, &arena, result, error);
  lc_arena_release(&arena);
  return status;
}
