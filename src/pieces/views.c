#include "pieces/pieces.h"

int lc_run_on_views(lc_packed_function *kernel, const lc_view *views, int view_count,
                    const lc_packed_value *arguments, int32_t count) {
  lc_packed_value own[LC_PIECE_OPERANDS];
  lc_dl_tensor parts[LC_PIECE_OPERANDS];
  for (int i = 0; i < count; i++) {
    own[i] = arguments[i];
  }
  for (int i = 0; i < view_count; i++) {
    const lc_view *view = &views[i];
    parts[i] = *lc_tensor_in(&arguments[view->argument]);
    parts[i].data = (char *)parts[i].data + view->first_element * ((parts[i].bits + 7) / 8);
    parts[i].shape = view->shape;
    parts[i].strides = view->strides;
    own[view->argument] = (lc_packed_value){LC_DL_TENSOR_POINTER, 0, {&parts[i]}};
  }
  lc_packed_value result = {0};
  return kernel(0, own, count, &result);
}
