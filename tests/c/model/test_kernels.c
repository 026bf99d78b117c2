#include "base/random.h"
#include "check.h"
#include "model/kernels.h"

static float *random_floats(lc_random *random, int count) {
  float *values = calloc(count + !count, sizeof *values);  // Tight, so that ASan sees an overrun.
  for (int i = 0; i < count; i++) {
    values[i] = (float)(2 * lc_random_uniform(random) - 1);
  }
  return values;
}

static double expected_element(const lc_product *product, float start, int row, int column) {
  double sum = product->bias ? product->bias[column] : start;
  for (int k = 0; k < product->depth; k++) {
    sum += (double)product->left[row * product->left_stride + k * product->left_depth_stride] *
           product->right[k * product->right_stride + column];
  }
  return product->relu ? fmax(sum, 0) : sum;
}

static void check_product(lc_multiply multiply, int rows, int columns, int depth, int variant) {
  const int stride = columns + 3;
  lc_random random = {variant};
  lc_random twin = random;
  float *out = random_floats(&random, rows * stride);
  float *before = random_floats(&twin, rows * stride);
  float *left = random_floats(&random, rows * depth);
  float *right = random_floats(&random, depth * columns);
  float *bias = random_floats(&random, columns);
  const bool is_transposed = variant & 1;
  const lc_product product = {rows,
                              columns,
                              depth,
                              out,
                              stride,
                              left,
                              is_transposed ? 1 : depth,
                              is_transposed ? rows : 1,
                              right,
                              columns,
                              variant & 2 ? bias : NULL,
                              variant & 4};
  multiply(&product);
  for (int i = 0; i < rows * stride; i++) {
    const bool is_inside = i % stride < columns;
    CHECK_NEAR(
        out[i],
        is_inside ? expected_element(&product, before[i], i / stride, i % stride) : before[i],
        1e-5);
  }
  free(out);
  free(before);
  free(left);
  free(right);
  free(bias);
}

static void matches_the_definition_around_every_tile_edge(lc_multiply multiply) {
  const int widths[] = {1, 7, 8, 9, 15, 16, 17, 31, 32, 33, 50, 64};
  for (int rows = 0; rows <= 13; rows++) {
    for (size_t i = 0; i < sizeof widths / sizeof *widths; i++) {
      for (int variant = 0; variant < 8; variant++) {
        check_product(multiply, rows, widths[i], (rows + 3 * variant) % 19, variant);
      }
    }
  }
}

int main(void) {
  matches_the_definition_around_every_tile_edge(lc_multiply_plain);
  if (lc_find_avx2_multiply()) {
    matches_the_definition_around_every_tile_edge(lc_find_avx2_multiply());
  }
}
