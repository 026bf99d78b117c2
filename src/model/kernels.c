#include "model/kernels.h"

static void multiply(const lc_product *product) {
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

static void add_weighted(float *restrict sum, const float *restrict value,
                         const float *restrict weights) {
  for (int head = 0, i = 0; head < LC_HEADS; head++) {
    for (int lane = 0; lane < LC_HEAD_WIDTH; lane++, i++) {
      sum[i] += weights[head] * value[i];
    }
  }
}

static void dot_heads(float *restrict dots, const float *a, const float *b) {
  for (int head = 0, i = 0; head < LC_HEADS; head++) {
    dots[head] = 0;
    for (int lane = 0; lane < LC_HEAD_WIDTH; lane++, i++) {
      dots[head] += a[i] * b[i];
    }
  }
}

const lc_kernels lc_plain_kernels = {multiply, add_weighted, dot_heads};

const lc_kernels *lc_find_avx2_kernels(void) {
#if defined(__x86_64__) && !defined(LC_PLAIN_KERNELS)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return &lc_avx2_kernels;
  }
#endif
  return NULL;
}
