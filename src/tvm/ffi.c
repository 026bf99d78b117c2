#include "tvm/ffi.h"

#include <stdlib.h>
#include <string.h>

// What follows an object's header: an Array's cell, a String's bytes, a Tensor's DLTensor.
static const void *payload(const TVMFFIAny *value) {
  return value->v_obj + 1;
}

int lc_ffi_raise(lc_status status, const lc_error *error) {
  static const char *const kinds[] = {
      [LC_INVALID] = "ValueError", [LC_NO_MEMORY] = "MemoryError", [LC_IO] = "ValueError"};
  if (status == LC_OK) {
    return 0;
  }
  if (status != LC_FOREIGN) {
    TVMFFIErrorSetRaisedFromCStr(kinds[status], error->message);
  }
  return -1;
}

void lc_ffi_release(TVMFFIAny *value) {
  if (lc_ffi_is_object(value)) {
    TVMFFIObjectDecRef(value->v_obj);
  }
  *value = (TVMFFIAny){0};
}

void lc_ffi_release_all(TVMFFIAny *values, int count) {
  for (int i = 0; i < count; i++) {
    lc_ffi_release(&values[i]);
  }
}

lc_ffi_list_view lc_ffi_as_list(const TVMFFIAny *value) {
  if (value->type_index != kTVMFFIArray && value->type_index != kTVMFFIList) {
    return (lc_ffi_list_view){0};
  }
  const TVMFFISeqCell *cell = payload(value);
  return (lc_ffi_list_view){cell->data, (int)cell->size};
}

const char *lc_ffi_as_text(const TVMFFIAny *value) {
  switch (value->type_index) {
    case kTVMFFIRawStr:
      return value->v_c_str;
    case kTVMFFISmallStr:
      return value->v_bytes;
    case kTVMFFIStr:
      return ((const TVMFFIByteArray *)payload(value))->data;
    default:
      return "";
  }
}

TVMFFIByteArray lc_ffi_as_bytes(const TVMFFIAny *value) {
  switch (value->type_index) {
    case kTVMFFIByteArrayPtr:
      return *(const TVMFFIByteArray *)value->v_ptr;
    case kTVMFFISmallBytes:
      return (TVMFFIByteArray){value->v_bytes, value->small_str_len};
    case kTVMFFIBytes:
      return *(const TVMFFIByteArray *)payload(value);
    default:
      return (TVMFFIByteArray){"", 0};
  }
}

double lc_ffi_as_number(const TVMFFIAny *value) {
  switch (value->type_index) {
    case kTVMFFIInt:
    case kTVMFFIBool:
      return (double)value->v_int64;
    case kTVMFFIFloat:
      return value->v_float64;
    default:
      return 0;
  }
}

lc_status lc_ffi_as_doubles(const TVMFFIAny *value, int64_t count, double **data, lc_error *error) {
  const DLTensor *tensor = value->type_index == kTVMFFITensor ? payload(value) : NULL;
  if (!tensor || tensor->ndim != 1 || tensor->shape[0] != count || tensor->dtype.code != kDLFloat ||
      tensor->dtype.bits != 64 || (count > 1 && tensor->strides && tensor->strides[0] != 1)) {
    return LC_FAIL(error, LC_INVALID, "expected a contiguous array of %lld float64",
                   (long long)count);
  }
  *data = (double *)((char *)tensor->data + tensor->byte_offset);
  return LC_OK;
}

lc_status lc_ffi_call(const char *name, TVMFFIAny *args, int count, TVMFFIAny *result,
                      lc_error *error) {
  const TVMFFIByteArray key = {name, strlen(name)};
  TVMFFIObjectHandle function = NULL;
  if (TVMFFIFunctionGetGlobal(&key, &function) != 0) {
    return LC_FOREIGN;
  }
  if (!function) {
    return LC_FAIL(error, LC_INVALID, "this TVM has no function %s", name);
  }
  *result = (TVMFFIAny){0};
  const int failed = TVMFFIFunctionCall(function, args, count, result);
  TVMFFIObjectDecRef(function);
  return failed ? LC_FOREIGN : LC_OK;
}

lc_status lc_ffi_make_list(TVMFFIAny *items, int count, TVMFFIAny *result, lc_error *error) {
  const lc_status status = lc_ffi_call("ffi.Array", items, count, result, error);
  lc_ffi_release_all(items, count);
  return status;
}

lc_status lc_ffi_make_map(TVMFFIAny *pairs, int count, TVMFFIAny *result, lc_error *error) {
  const lc_status status = lc_ffi_call("ffi.Map", pairs, count, result, error);
  lc_ffi_release_all(pairs, count);
  return status;
}

lc_status lc_ffi_make_text(const char *text, TVMFFIAny *result) {
  const TVMFFIByteArray bytes = {text, strlen(text)};
  return TVMFFIStringFromByteArray(&bytes, result) == 0 ? LC_OK : LC_FOREIGN;
}

lc_status lc_ffi_give_text(lc_text *text, TVMFFIAny *result, lc_error *error) {
  const lc_status status =
      text->failed ? LC_OUT_OF_MEMORY(error) : lc_ffi_make_text(text->data, result);
  free(text->data);
  return status;
}

lc_status lc_ffi_make_packed(lc_nest *nest, TVMFFIAny *result, lc_error *error) {
  char *bytes = NULL;
  size_t size = 0;
  LC_TRY(lc_nest_pack(nest, &bytes, &size, error));
  const int failed = TVMFFIBytesFromByteArray(&(TVMFFIByteArray){bytes, size}, result);
  free(bytes);
  return failed ? LC_FOREIGN : LC_OK;
}

typedef struct matrix {
  DLManagedTensor managed;
  int64_t shape[2];
  int64_t strides[2];
  double elements[];
} matrix;

static void free_matrix(DLManagedTensor *managed) {
  free(managed);
}

lc_status lc_ffi_make_matrix(DLDataType dtype, int64_t rows, int64_t columns, void **data,
                             TVMFFIAny *result, lc_error *error) {
  matrix *made = calloc(1, sizeof *made + rows * columns * dtype.bits / 8);
  if (!made) {
    return LC_OUT_OF_MEMORY(error);
  }
  *made = (matrix){.managed = {.dl_tensor = {.data = made->elements,
                                             .device = {kDLCPU, 0},
                                             .ndim = 2,
                                             .dtype = dtype,
                                             .shape = made->shape,
                                             .strides = made->strides},
                               .deleter = free_matrix},
                   .shape = {rows, columns},
                   .strides = {columns, 1}};
  TVMFFIObjectHandle tensor = NULL;
  if (TVMFFITensorFromDLPack(&made->managed, 0, 0, &tensor) != 0) {
    free(made);
    return LC_FOREIGN;
  }
  *data = made->elements;
  *result = lc_ffi_object(tensor);
  return LC_OK;
}
