#include "runtime/programs/values_file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { kMostRank = 36 };

// A tensor's bytes follow, padded to LC_RUN_ALIGNMENT.
typedef struct value_record {
  int64_t type_index;
  int64_t type_code;
  int64_t bits;
  int64_t rank_or_number;
  int64_t shape[kMostRank];
} value_record;

_Static_assert(sizeof(value_record) % LC_RUN_ALIGNMENT == 0, "a tensor's bytes are aligned");

bool lc_map_values(const char *path, lc_values_file *file) {
  *file = (lc_values_file){0};
  const int descriptor = open(path, O_RDWR);
  if (descriptor < 0) {
    return false;
  }
  const size_t bytes = (size_t)lseek(descriptor, 0, SEEK_END);
  char *start = bytes ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0) : NULL;
  close(descriptor);
  // Pages that are not touched cost nothing.
  const size_t most = bytes / sizeof(value_record) + 1;
  file->values = calloc(most, sizeof(lc_packed_value) + sizeof(lc_dl_tensor));
  if (start == MAP_FAILED || !file->values) {
    return false;
  }
  lc_dl_tensor *tensors = (lc_dl_tensor *)(file->values + most);
  for (size_t at = 0; at + sizeof(value_record) <= bytes; file->count++) {
    const value_record *record = (const value_record *)(start + at);
    lc_packed_value *value = &file->values[file->count];
    at += sizeof *record;
    value->type_index = (int32_t)record->type_index;
    value->integer = record->rank_or_number;
    if (record->type_index == LC_DL_TENSOR_POINTER) {
      lc_dl_tensor *tensor = value->pointer = &tensors[file->count];
      *tensor = (lc_dl_tensor){.data = start + at,
                               .device_type = LC_DL_CPU,
                               .rank = (int32_t)record->rank_or_number,
                               .type_code = (uint8_t)record->type_code,
                               .bits = (uint8_t)record->bits,
                               .lanes = 1,
                               .shape = record->shape};
      at += lc_aligned_bytes(lc_tensor_bytes(tensor));
    }
  }
  return true;
}

bool lc_write_tensor(FILE *file, const lc_dl_tensor *tensor) {
  static const char kPadding[LC_RUN_ALIGNMENT];
  value_record record = {LC_DL_TENSOR_POINTER, tensor->type_code, tensor->bits, tensor->rank, {0}};
  for (int i = 0; i < tensor->rank && i < kMostRank; i++) {
    record.shape[i] = tensor->shape[i];
  }
  const size_t bytes = lc_tensor_bytes(tensor);
  const size_t padding = lc_aligned_bytes(bytes) - bytes;
  return tensor->rank <= kMostRank && fwrite(&record, sizeof record, 1, file) &&
         (!bytes || fwrite((const char *)tensor->data + tensor->byte_offset, bytes, 1, file)) &&
         (!padding || fwrite(kPadding, padding, 1, file));
}
