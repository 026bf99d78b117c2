// A kernel's contraction: a sum of products of two tensors, as in a matrix product or a
// convolution. It is recognized by how its axes index its three operands, and never by a name.
#ifndef LOOPCAST_TENSORIZE_CONTRACTION_H
#define LOOPCAST_TENSORIZE_CONTRACTION_H

#include "schedule/schedule.h"

// The two factors, in the order in which they are written, and the result.
enum { LC_RESULT = 2, LC_OPERAND_COUNT, LC_MAX_CONTRACTION_RANK = 16 };

// What an axis indexes beside the result: one factor, both or neither. Or else it is summed over.
typedef enum lc_axis_class {
  LC_OF_FIRST,
  LC_OF_SECOND,
  LC_OF_BOTH,
  LC_SUMMED,
  LC_OF_NEITHER,
  LC_AXIS_CLASS_COUNT
} lc_axis_class;

typedef struct lc_contraction_axis {
  const char *name;
  // How it derives from the stage's axes. An axis that some index divides, as a grouped
  // convolution's channel is, becomes two: its quotient and its remainder.
  lc_new_axis origin;
  int64_t strides[LC_OPERAND_COUNT];  // In elements; 0 if there is none.
} lc_contraction_axis;

// A set of axes, called a group, is a bit mask over `axes`. Axes of one iteration are left out.
typedef struct lc_contraction {
  int stage;
  int rank;
  lc_contraction_axis axes[LC_MAX_CONTRACTION_RANK];
  uint64_t classes[LC_AXIS_CLASS_COUNT];
  // For each operand, the axes that appear in its indices, and those in its last index.
  uint64_t indexing[LC_OPERAND_COUNT];
  uint64_t in_last_dimension[LC_OPERAND_COUNT];
  uint64_t windows;  // Summed axes that share an index of a factor with one that is not summed.
  lc_dtype dtypes[LC_OPERAND_COUNT];
  int constant;  // The factor that can be packed when the kernel is compiled, or -1.
  // Some axis of the stage has become two, or has moved.
  bool is_rearranged;
  // The summed axis that was the first is now the last, as a convolution's channels may be.
  bool has_channels_last;
  // A stage that `bounds_pairs` makes its int8 factor, and its last axis is summed and even.
  bool has_bounded_pairs;
  bool starts_at_zero;
  bool is_spelled_plainly;  // As `sum + cast(a) * cast(b)`, which TVM matches to the letter.
} lc_contraction;

// Finds the contraction with the most work. Gives NULL, or else the reason why there is none.
// `scratch` is emptied, and names go in the kernel's arena.
const char *lc_find_contraction(const lc_kernel *kernel, lc_nest *scratch,
                                lc_contraction *contraction);

// The same contraction with `has_channels_last`. False unless the summed axes are the last, there
// are several, and the first of them is the only one that is no window over a factor.
bool lc_move_channels_last(const lc_contraction *contraction, lc_contraction *moved);

// Whether two blocks have the same name. A trace finds blocks by name, so it could not tell them
// apart.
bool lc_has_twin_names(const lc_kernel *kernel);

// The product of the extents of the group's axes.
double lc_group_extent(const lc_contraction *contraction, uint64_t group);
// Whether the axes, fused in their order, run through the operand one element at a time.
bool lc_group_is_contiguous(const lc_contraction *contraction, uint64_t group, int operand);
// Whether one of the group's axes has stride 1 in the operand.
bool lc_group_has_unit_stride(const lc_contraction *contraction, uint64_t group, int operand);

static inline int lc_last_axis(uint64_t group) {
  return 63 - __builtin_clzll(group | 1);
}

#endif
