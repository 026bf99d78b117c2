#include "pieces/pieces.h"

#include "tvm/ffi.h"

_Static_assert(sizeof(lc_dl_tensor) == sizeof(DLTensor), "DLPack's layout");
_Static_assert(sizeof(lc_packed_value) == sizeof(TVMFFIAny), "tvm-ffi's layout");
_Static_assert((int)LC_DL_TENSOR_POINTER == (int)kTVMFFIDLTensorPtr, "tvm-ffi's numbers");
_Static_assert((int)LC_TENSOR_OBJECT == (int)kTVMFFITensor, "tvm-ffi's numbers");

// (the pieces' sizes, their costs, extent) -> how many of each cover it
LC_EXPORT(cover, 3) {
  const lc_ffi_list_view sizes = lc_ffi_as_list(&args[0]);
  const lc_ffi_list_view costs = lc_ffi_as_list(&args[1]);
  lc_piece_axis axis = {.count = sizes.count};
  if (sizes.count < 1 || sizes.count > LC_PIECE_SIZES || costs.count != sizes.count) {
    return LC_FAIL(error, LC_INVALID, "an axis has one to four sizes, each with its cost");
  }
  for (int i = 0; i < axis.count; i++) {
    axis.sizes[i] = (int64_t)lc_ffi_as_number(&sizes.items[i]);
    axis.costs[i] = lc_ffi_as_number(&costs.items[i]);
    if (axis.sizes[i] < 1) {
      return LC_FAIL(error, LC_INVALID, "a piece cannot be empty");
    }
  }
  int64_t counts[LC_PIECE_SIZES];
  TVMFFIAny items[LC_PIECE_SIZES];
  lc_cover(&axis, (int64_t)lc_ffi_as_number(&args[2]), counts);
  for (int i = 0; i < axis.count; i++) {
    items[i] = lc_ffi_int(counts[i]);
  }
  return lc_ffi_make_list(items, axis.count, result, error);
}
