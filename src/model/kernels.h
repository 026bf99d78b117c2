// The one matrix kernel that the forward and backward passes are made of.
#ifndef LOOPCAST_MODEL_KERNELS_H
#define LOOPCAST_MODEL_KERNELS_H

#include <stdbool.h>
#include <stddef.h>

// out (rows x columns) = start + left (rows x depth) * right (depth x columns), for any sizes.
// `left` has two strides, so it may be read transposed.
typedef struct lc_product {
  int rows;
  int columns;
  int depth;
  float *out;
  ptrdiff_t out_stride;
  const float *left;
  ptrdiff_t left_stride;
  ptrdiff_t left_depth_stride;
  const float *right;
  ptrdiff_t right_stride;
  const float *bias;  // The start of every row; NULL to start from what `out` holds.
  bool relu;
} lc_product;

typedef void (*lc_multiply)(const lc_product *product);

void lc_multiply_plain(const lc_product *product);

// NULL unless this build and this CPU have it.
lc_multiply lc_find_avx2_multiply(void);

#if defined(__x86_64__)
void lc_multiply_avx2(const lc_product *product);
#endif

#endif
