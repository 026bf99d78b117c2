// A kernel's sum of products, known by how its axes index its three operands.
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
  // Of the stage's own axes. One that an index divides, as a grouped convolution's does, is two.
  lc_new_axis origin;
  int64_t strides[LC_OPERAND_COUNT];  // In elements; 0 if there is none.
} lc_contraction_axis;

// Sets of axes are bits. Axes of one iteration are left out.
typedef struct lc_contraction {
  int stage;
  int rank;
  lc_contraction_axis axes[LC_MAX_CONTRACTION_RANK];
  uint64_t classes[LC_AXIS_CLASS_COUNT];
  uint64_t indexing[LC_OPERAND_COUNT];
  uint64_t in_last_dimension[LC_OPERAND_COUNT];
  lc_dtype dtypes[LC_OPERAND_COUNT];
  int constant;  // The factor that can be packed when the kernel is compiled, or -1.
  bool is_split;
  bool starts_at_zero;
  bool is_spelled_plainly;  // As `sum + cast(a) * cast(b)`, which TVM matches to the letter.
} lc_contraction;

// Finds the one with the most work. Gives why there is none, or NULL. `scratch` is emptied, and
// names go in the kernel's arena.
const char *lc_find_contraction(const lc_kernel *kernel, lc_nest *scratch,
                                lc_contraction *contraction);

// A trace could not tell such blocks apart.
bool lc_has_twin_names(const lc_kernel *kernel);

// The product of their extents.
double lc_group_extent(const lc_contraction *contraction, uint64_t group);
// Whether the axes, fused in their order, run through the operand one element at a time.
bool lc_group_is_contiguous(const lc_contraction *contraction, uint64_t group, int operand);
// Whether one of them steps by one element.
bool lc_group_has_unit_stride(const lc_contraction *contraction, uint64_t group, int operand);

static inline int lc_last_axis(uint64_t group) {
  return 63 - __builtin_clzll(group | 1);
}

#endif
