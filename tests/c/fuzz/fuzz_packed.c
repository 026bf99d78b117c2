// Packed nests, as a file of measurements holds them.
#include "fuzz.h"
#include "programs.h"

// Tiles of 3 and 5 leave quotients, remainders and guards in the copies.
char *make_seed(size_t *size) {
  lc_nest *nest = make_gpu_matmul(60, (int64_t[]){1, 5, 3, 1, 2, 3, 1, 2, 5, 2}, 4, 64);
  char *bytes = NULL;
  CHECK_OK(lc_nest_pack(nest, &bytes, size, NULL));
  lc_nest_destroy(nest);
  return bytes;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  lc_nest *nest = lc_nest_create();
  if (lc_nest_unpack(nest, (const char *)data, size, NULL) == LC_OK) {
    check_nest(nest);
  }
  lc_nest_destroy(nest);
  return 0;
}
