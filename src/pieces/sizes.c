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

int64_t lc_size_of(const lc_packed_value *value, int dimension) {
  const lc_dl_tensor *tensor = lc_tensor_in(value);
  return tensor && dimension < tensor->rank ? tensor->shape[dimension] : -1;
}

int lc_require_parameter(const lc_packed_value *parameter, int64_t size, const char *message,
                         lc_raise_function *raise) {
  if (parameter->type_index == LC_INTEGER && parameter->integer == size) {
    return 0;
  }
  raise("ValueError", message);
  return -1;
}

int lc_require_sizes(const lc_size_range *ranges, int range_count, const lc_packed_value *arguments,
                     int32_t count, lc_raise_function *raise) {
  for (const lc_size_range *range = ranges; range < ranges + range_count; range++) {
    const int64_t size =
        range->argument < count ? lc_size_of(&arguments[range->argument], range->dimension) : -1;
    if (size >= 0 && (size < range->low || size > range->high)) {
      char message[512];
      snprintf(message, sizeof message, "%s, and is %" PRId64 ".", range->rule, size);
      raise("ValueError", message);
      return -1;
    }
  }
  return 0;
}
