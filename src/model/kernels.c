#include "model/kernels.h"

void lc_multiply_plain(const lc_product *product) {
  for (int row = 0; row < product->rows; row++) {
    float *restrict out = product->out + row * product->out_stride;
    for (int column = 0; product->bias && column < product->columns; column++) {
      out[column] = product->bias[column];
    }
    for (int k = 0; k < product->depth; k++) {
      const float left = product->left[row * product->left_stride + k * product->left_depth_stride];
      const float *restrict right = product->right + k * product->right_stride;
      for (int column = 0; column < product->columns; column++) {
        out[column] += left * right[column];
      }
    }
    for (int column = 0; product->relu && column < product->columns; column++) {
      out[column] = out[column] > 0 ? out[column] : 0;
    }
  }
}

lc_multiply lc_find_avx2_multiply(void) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return lc_multiply_avx2;
  }
#endif
  return NULL;
}
