#include <string.h>

#include "base/random.h"
#include "check.h"
#include "pieces/pieces.h"

enum { kHeads = 3, kMost = 23 };

static char raised[512];

static void note(const char *kind, const char *message) {
  snprintf(raised, sizeof raised, "%s: %s", kind, message);
}

static double cost_of(const lc_piece_axis *axis, const int64_t *counts, int64_t *covered) {
  double cost = 0;
  *covered = 0;
  for (int level = 0; level < axis->count; level++) {
    cost += (double)counts[level] * axis->costs[level];
    *covered += counts[level] * axis->sizes[level];
  }
  return cost;
}

static void test_a_cover_is_the_cheapest_and_pads_only_its_last_piece(void) {
  lc_random random = {1};
  for (int round = 0; round < 200; round++) {
    lc_piece_axis axis = {.count = 4, .sizes = {1, 4, 12, 48}};
    for (int level = 0; level < axis.count; level++) {
      axis.costs[level] = (level ? axis.costs[level - 1] : 0) +
                          (double)axis.sizes[level] * (0.01 + lc_random_uniform(&random));
    }
    double least[130] = {0};
    for (int extent = 0; extent < 130; extent++) {
      for (int level = 0; extent && level < axis.count; level++) {
        const int64_t rest = extent - axis.sizes[level];
        const double cost = axis.costs[level] + (rest > 0 ? least[rest] : 0);
        least[extent] = level ? fmin(least[extent], cost) : cost;
      }
      int64_t counts[LC_PIECE_SIZES];
      int64_t covered = 0;
      lc_cover(&axis, extent, counts);
      CHECK_NEAR(cost_of(&axis, counts, &covered), least[extent], 1e-9);
      int last = 0;
      while (last < axis.count - 1 && !counts[last]) {
        last++;
      }
      CHECK(covered >= extent && covered - extent < axis.sizes[last]);
    }
  }
}

// c[h][i][j] = sum over k of a[h][i][k] * b[h][k][j], for whatever sizes it is given.
static int multiply(void *self, const lc_packed_value *arguments, int32_t count,
                    lc_packed_value *result) {
  (void)self;
  (void)result;
  CHECK(count == 3);
  const lc_dl_tensor *a = lc_tensor_in(&arguments[0]);
  const lc_dl_tensor *b = lc_tensor_in(&arguments[1]);
  const lc_dl_tensor *c = lc_tensor_in(&arguments[2]);
  const int64_t rows = a->shape[1];
  const int64_t depth = a->shape[2];
  const int64_t columns = b->shape[2];
  for (int64_t at = 0; at < kHeads * rows * columns; at++) {
    const int64_t row = at / columns;
    const int64_t start =
        a->strides ? row / rows * a->strides[0] + row % rows * a->strides[1] : row * depth;
    int32_t sum = 0;
    for (int64_t k = 0; k < depth; k++) {
      sum += ((const int32_t *)a->data)[start + k] *
             ((const int32_t *)b->data)[(row / rows * depth + k) * columns + at % columns];
    }
    ((int32_t *)c->data)[at] = sum;
  }
  return 0;
}

static int launch_in_turn(lc_parallel_task *task, void *data, int count) {
  (void)count;
  const lc_task_group group = {NULL, 2};
  return task(1, &group, data) || task(0, &group, data);
}

static void *allocate(int device_type, int device, uint64_t bytes, int code, int bits) {
  CHECK(device_type == LC_DL_CPU && device == 0 && code == LC_DL_INT && bits == 8);
  return malloc(bytes);
}

static int release(int device_type, int device, void *memory) {
  CHECK(device_type == LC_DL_CPU && device == 0);
  free(memory);
  return 0;
}

static lc_task_launcher *const kLauncher = launch_in_turn;
static lc_workspace_allocator *const kAllocator = allocate;
static lc_workspace_releaser *const kReleaser = release;
static lc_packed_function *const kPrograms[] = {multiply, multiply, multiply, multiply};
static const lc_pieces kProduct = {
    3,
    {{2, {1, 4}, {1, 2}, false}, {1, {700}, {1}, false}, {2, {3, 6}, {3, 5}, true}},
    3,
    {{0, false, true, 3, {0, 1, 3}},
     {1, false, false, 3, {0, 3, 2}},
     {2, true, false, 3, {0, 1, 2}}},
    kPrograms,
    &kLauncher,
    note,
    &kAllocator,
    &kReleaser};

typedef struct tensor {
  int64_t shape[3];
  lc_dl_tensor described;
  size_t bytes;
} tensor;

// Of exactly its size, so that the sanitizer sees any access past its end.
static lc_packed_value make(tensor *own, int64_t rows, int64_t columns, lc_random *random) {
  *own = (tensor){{kHeads, rows, columns}, .bytes = kHeads * rows * columns * sizeof(int32_t)};
  int32_t *values = malloc(own->bytes + !own->bytes);
  CHECK(values != NULL);
  for (size_t i = 0; i < own->bytes / sizeof *values; i++) {
    values[i] = (int32_t)lc_random_below(random, 19) - 9;
  }
  own->described =
      (lc_dl_tensor){values, 1, .rank = 3, .bits = 32, .lanes = 1, .shape = own->shape};
  return (lc_packed_value){LC_DL_TENSOR_POINTER, 0, {&own->described}};
}

static void test_pieces_of_a_product_add_up_to_the_whole(void) {
  lc_random random = {2};
  for (int round = 0; round < 100; round++) {
    const int64_t rows = (int64_t)lc_random_below(&random, kMost);
    const int64_t depth = (int64_t)lc_random_below(&random, kMost);
    const int64_t columns = (int64_t)lc_random_below(&random, kMost) + (round % 10 ? 0 : 700);
    tensor own[4];
    lc_packed_value arguments[] = {make(&own[0], rows, depth, &random),
                                   make(&own[1], depth, columns, &random),
                                   make(&own[2], rows, columns, &random)};
    CHECK(lc_run_pieces(&kProduct, arguments, 3) == 0);
    arguments[2] = make(&own[3], rows, columns, &random);
    multiply(NULL, arguments, 3, NULL);
    CHECK(!memcmp(own[2].described.data, own[3].described.data, own[2].bytes));
    own[1].shape[1]++;
    CHECK(lc_run_pieces(&kProduct, arguments, 3) == -1 && strstr(raised, "must be equal"));
    for (int i = 0; i < 4; i++) {
      free(own[i].described.data);
    }
  }
}

static void test_a_size_outside_its_range_is_named(void) {
  lc_random random = {3};
  tensor own;
  const lc_packed_value argument = make(&own, 9, 2, &random);
  const lc_size_range ranges[] = {{0, 2, 1, 2, "columns in 1..2"}, {0, 1, 1, 8, "rows in 1..8"}};
  CHECK(lc_require_sizes(ranges, 1, &argument, 1, note) == 0);
  CHECK(lc_require_sizes(ranges, 2, &argument, 1, note) == -1);
  CHECK(!strcmp(raised, "ValueError: rows in 1..8, and is 9."));
  free(own.described.data);
}

static void test_a_parameter_must_hold_its_size(void) {
  lc_random random = {3};
  tensor own;
  const lc_packed_value argument = make(&own, 9, 2, &random);
  const lc_packed_value zero = {LC_INTEGER, 0, {NULL}};
  CHECK(lc_size_of(&argument, 1) == 9 && lc_size_of(&zero, 0) == -1);
  CHECK(lc_require_parameter(&zero, 0, "no", note) == 0);
  CHECK(lc_require_parameter(&argument, 0, "no", note) == -1);
  CHECK(lc_require_parameter(&zero, 9, "rows", note) == -1 && !strcmp(raised, "ValueError: rows"));
  free(own.described.data);
}

int main(void) {
  test_a_parameter_must_hold_its_size();
  test_a_cover_is_the_cheapest_and_pads_only_its_last_piece();
  test_pieces_of_a_product_add_up_to_the_whole();
  test_a_size_outside_its_range_is_named();
  return 0;
}
