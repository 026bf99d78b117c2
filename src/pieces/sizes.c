#include <inttypes.h>
#include <stdio.h>

#include "pieces/pieces.h"

const lc_dl_tensor *lc_tensor_in(const lc_packed_value *value) {
  enum { kObjectHeaderBytes = 24 };
  if (value->type_index == LC_TENSOR_OBJECT) {
    return (const lc_dl_tensor *)((const char *)value->pointer + kObjectHeaderBytes);
  }
  return value->type_index == LC_DL_TENSOR_POINTER ? value->pointer : NULL;
}

int lc_require_sizes(const lc_size_range *ranges, int range_count, const lc_packed_value *arguments,
                     int32_t count, lc_raise_function *raise) {
  for (const lc_size_range *range = ranges; range < ranges + range_count; range++) {
    const lc_dl_tensor *tensor =
        range->argument < count ? lc_tensor_in(&arguments[range->argument]) : NULL;
    const int64_t size =
        tensor && range->dimension < tensor->rank ? tensor->shape[range->dimension] : range->low;
    if (size < range->low || size > range->high) {
      char message[512];
      snprintf(message, sizeof message, "%s, and is %" PRId64 ".", range->rule, size);
      raise("ValueError", message);
      return -1;
    }
  }
  return 0;
}
