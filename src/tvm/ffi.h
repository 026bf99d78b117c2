// Small conveniences over tvm-ffi's C ABI. Everything named "view" is borrowed.
#ifndef LOOPCAST_TVM_FFI_H
#define LOOPCAST_TVM_FFI_H

#include <stdbool.h>
#include <stddef.h>
#include <tvm/ffi/c_api.h>

#include "base/error.h"
#include "base/text.h"
#include "loopcast/nest.h"

// Exports the function that follows to Python as `name`, and turns its status into an exception.
// It takes exactly `count` arguments.
#define LC_EXPORT(name, count)                                                                    \
  static lc_status name##_body(const TVMFFIAny *args, TVMFFIAny *result, lc_error *error);        \
  __attribute__((visibility("default"))) int __tvm_ffi_##name(void *self, const TVMFFIAny *args,  \
                                                              int32_t given, TVMFFIAny *result) { \
    (void)self;                                                                                   \
    lc_error error = {{0}};                                                                       \
    return lc_ffi_raise(given == (count)                                                          \
                            ? name##_body(args, result, &error)                                   \
                            : LC_FAIL(&error, LC_INVALID, #name " takes " #count " arguments"),   \
                        &error);                                                                  \
  }                                                                                               \
  static lc_status name##_body(__attribute__((unused)) const TVMFFIAny *args,                     \
                               __attribute__((unused)) TVMFFIAny *result,                         \
                               __attribute__((unused)) lc_error *error)

typedef struct lc_ffi_list_view {
  const TVMFFIAny *items;
  int count;
} lc_ffi_list_view;

// 0 for LC_OK; otherwise raises the error in tvm-ffi and gives -1.
int lc_ffi_raise(lc_status status, const lc_error *error);

static inline bool lc_ffi_is_object(const TVMFFIAny *value) {
  return value->type_index >= kTVMFFIStaticObjectBegin;
}

static inline TVMFFIAny lc_ffi_object(TVMFFIObject *object) {
  return (TVMFFIAny){.type_index = object->type_index, .v_obj = object};
}

static inline TVMFFIAny lc_ffi_int(int64_t value) {
  return (TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = value};
}

static inline TVMFFIAny lc_ffi_float(double value) {
  return (TVMFFIAny){.type_index = kTVMFFIFloat, .v_float64 = value};
}

static inline TVMFFIAny lc_ffi_pointer(void *pointer) {
  return (TVMFFIAny){.type_index = kTVMFFIOpaquePtr, .v_ptr = pointer};
}

static inline TVMFFIAny lc_ffi_text(const char *text) {
  return (TVMFFIAny){.type_index = kTVMFFIRawStr, .v_c_str = text};
}

// Drops the reference that `value` holds, if any, and leaves None.
void lc_ffi_release(TVMFFIAny *value);

void lc_ffi_release_all(TVMFFIAny *values, int count);

// Each gives an empty or zero value if `value` is of another type.
lc_ffi_list_view lc_ffi_as_list(const TVMFFIAny *value);
const char *lc_ffi_as_text(const TVMFFIAny *value);       // Short text lives inside `value` itself.
TVMFFIByteArray lc_ffi_as_bytes(const TVMFFIAny *value);  // The same.
double lc_ffi_as_number(const TVMFFIAny *value);

// The data of a contiguous float64 tensor of `count` elements.
LC_CHECKED lc_status lc_ffi_as_doubles(const TVMFFIAny *value, int64_t count, double **data,
                                       lc_error *error);

// Calls a registered function. The caller releases `result`.
LC_CHECKED lc_status lc_ffi_call(const char *name, TVMFFIAny *args, int count, TVMFFIAny *result,
                                 lc_error *error);

// Makes an Array of `items` and releases them, also on failure.
LC_CHECKED lc_status lc_ffi_make_list(TVMFFIAny *items, int count, TVMFFIAny *result,
                                      lc_error *error);

// The same for a Map, from keys and values in turn.
LC_CHECKED lc_status lc_ffi_make_map(TVMFFIAny *pairs, int count, TVMFFIAny *result,
                                     lc_error *error);

LC_CHECKED lc_status lc_ffi_make_text(const char *text, TVMFFIAny *result);

// The same, and frees the text.
LC_CHECKED lc_status lc_ffi_give_text(lc_text *text, TVMFFIAny *result, lc_error *error);

// The bytes of lc_nest_pack.
LC_CHECKED lc_status lc_ffi_make_packed(lc_nest *nest, TVMFFIAny *result, lc_error *error);

// A new matrix. `*data` gets its zeroed elements, for the caller to fill in.
LC_CHECKED lc_status lc_ffi_make_matrix(DLDataType dtype, int64_t rows, int64_t columns,
                                        void **data, TVMFFIAny *result, lc_error *error);

#define LC_FFI_FLOAT32 ((DLDataType){kDLFloat, 32, 1})
#define LC_FFI_FLOAT64 ((DLDataType){kDLFloat, 64, 1})
#define LC_FFI_INT32 ((DLDataType){kDLInt, 32, 1})
#define LC_COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

#endif
