// Drawing and comparing values. An array is given by its address, as NumPy's DLPack has no
// bfloat16.
#include "check/values.h"

#include "tvm/ffi.h"

static lc_status read_type(const TVMFFIAny *name, lc_value_type *type, lc_error *error) {
  return lc_value_type_named(lc_ffi_as_text(name), type)
             ? LC_OK
             : LC_FAIL(error, LC_INVALID, "no values of the type %s", lc_ffi_as_text(name));
}

// (dtype, address, count, seed, index bound, signed, tied)
LC_EXPORT(draw_values, 7) {
  lc_value_type type;
  LC_TRY(read_type(&args[0], &type, error));
  const lc_value_style style = {args[3].v_uint64, args[4].v_int64, args[5].v_int64,
                                args[6].v_int64};
  lc_draw_values(type, style, args[2].v_int64, args[1].v_ptr);
  return LC_OK;
}

// (dtype, actual's address, expected's address, count, least) -> error
LC_EXPORT(relative_error, 5) {
  lc_value_type type;
  LC_TRY(read_type(&args[0], &type, error));
  *result = lc_ffi_float(lc_relative_error(type, args[1].v_ptr, args[2].v_ptr, args[3].v_int64,
                                           lc_ffi_as_number(&args[4])));
  return LC_OK;
}

// (classes' address, class, count, wanted, seed, chosen's address)
LC_EXPORT(choose_elements, 6) {
  lc_choose_elements(args[0].v_ptr, (uint8_t)args[1].v_int64, args[2].v_int64,
                     lc_ffi_as_number(&args[3]), args[4].v_uint64, args[5].v_ptr);
  return LC_OK;
}
