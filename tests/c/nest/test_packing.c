#include "check.h"
#include "programs.h"

// Tiles of 3 and 5 leave quotients, remainders and guards in the copies.
static lc_nest *example(void) {
  return make_gpu_matmul(60, (int64_t[]){1, 5, 3, 1, 2, 3, 1, 2, 5, 2}, 4, 64);
}

// It is refused, or it can be analysed on any device.
static bool survives(lc_nest *nest, const char *bytes, size_t size) {
  if (lc_nest_unpack(nest, bytes, size, NULL) != LC_OK || lc_nest_finish(nest, NULL) != LC_OK) {
    return false;
  }
  const lc_device devices[] = {test_device(2), {.kind = LC_GPU, .gpu = lc_gpu_table[0].gpu}};
  for (int i = 0; i < 2; i++) {
    lc_graph *graph = NULL;
    CHECK_OK(lc_graph_create(nest, &devices[i], &graph, NULL));
    check_finite(graph);
  }
  return true;
}

int main(void) {
  lc_nest *original = example();
  lc_nest *copy = lc_nest_create();
  char *bytes = NULL;
  size_t size = 0;
  CHECK_OK(lc_nest_pack(original, &bytes, &size, NULL));
  CHECK_OK(lc_nest_finish(original, NULL));
  CHECK(lc_nest_pack(original, &bytes, &size, NULL) == LC_INVALID);
  CHECK(survives(copy, bytes, size) && lc_nest_fingerprint(copy) == lc_nest_fingerprint(original));
  for (size_t cut = 0; cut < size; cut++) {
    CHECK(!survives(copy, bytes, cut));
  }
  bytes[0] += 2;  // The version.
  CHECK(!survives(copy, bytes, size));
  free(bytes);
  lc_nest_destroy(original);
  lc_nest_destroy(copy);
}
