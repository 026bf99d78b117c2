// What the analyses of both kinds of device work with.
#ifndef LOOPCAST_FEATURES_COMMON_H
#define LOOPCAST_FEATURES_COMMON_H

#include <string.h>

#include "base/numbers.h"
#include "nest/region.h"

// Far above any real count, and low enough that sums and squares stay finite.
#define LC_HUGE 1e30

// The kinds of operation in one execution of a block.
typedef struct lc_op_mix {
  int operations;
  int accesses;
  int element_bytes;  // Of the widest type that it computes in.
  bool has_branch;
  bool has_min_max;
  bool has_half;
  bool makes_half;  // It does more than load such floats and widen them.
  bool has_float;
} lc_op_mix;

lc_op_mix lc_op_mix_of(const lc_block *block);

// For each of the block's expressions, the loops that change it. `in_registers`, by buffer, marks
// those whose elements the compiler takes for plain values; it may be NULL.
void lc_find_variation(const lc_node *node, const bool *in_registers, lc_loop_set *varies);

// Units of `unit` bytes that the region touches. `first_apart` gets the first side whose steps
// leave whole units untouched, and `run_bytes` the length of what the sides before it cover.
double lc_count_units(const lc_region *region, int element_bytes, double unit, int *first_apart,
                      double *run_bytes);

bool lc_buffer_is_written(const lc_buffer *buffer);

static inline double lc_buffer_bytes(const lc_buffer *buffer) {
  return (double)buffer->stored_elements * lc_dtypes[buffer->dtype].bytes;
}

// It takes the multiplication before it into one instruction.
static inline bool lc_is_fused_add(const lc_expr *sum) {
  return (sum->op == LC_OP_ADD || sum->op == LC_OP_SUB) && lc_dtypes[sum->dtype].is_float &&
         (sum->operands[0]->op == LC_OP_MUL || sum->operands[1]->op == LC_OP_MUL);
}

// Whether it is an access that steps over elements along the vector loop, which may be NULL.
static inline bool lc_lanes_lie_apart(const lc_expr *expr, const lc_node *vector) {
  return expr->access && vector &&
         (double)lc_index_scale_of(expr->access->address, vector) >
             lc_access_elements(expr->access);
}

// The product of the extents of those loops around `node` that are in `loops`.
double lc_iterations(const lc_node *node, lc_loop_set loops);

// From 0 to 1 as `size` passes `capacity`. Real caches have no sharp edge, and a soft one also
// forgives a size that is somewhat off.
static inline double lc_overflow(double size, double capacity) {
  const double ratio = size < 1e6 * capacity ? size / capacity : 1e6;
  const double sharpened = ratio * ratio * ratio * ratio;
  return sharpened / (1 + sharpened);
}

// log2(1 + value) / 4 within 0.002, in plain arithmetic: libm's last bit differs between machines.
static inline float lc_scaled(double value) {
  const float number = (float)(1 + lc_fmin(lc_fmax(value, 0), 1e12));
  uint32_t bits = 0;
  memcpy(&bits, &number, sizeof bits);
  const float fraction = (float)(bits & 0x7fffff) * 0x1p-23F;
  const float exponent = (float)((int)(bits >> 23) - 127);
  return 0.25F * (exponent + fraction + 0.346F * fraction * (1 - fraction));
}

// The same, but level beyond `limit`: for sizes that stop mattering, where unseen large programs
// would otherwise take the network outside what it was trained on.
static inline float lc_capped(double value, double limit) {
  return lc_scaled(lc_fmin(value, limit));
}

#endif
