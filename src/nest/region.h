// The elements that one access touches while some loops run, in closed form: a sum of arithmetic
// progressions. This is the fast path of footprints, and what the work terms use.
#ifndef LOOPCAST_NEST_REGION_H
#define LOOPCAST_NEST_REGION_H

#include "nest/form.h"

enum { LC_MAX_REGION_RANK = LC_MAX_DEPTH + LC_MAX_RANK };

typedef struct lc_progression {
  int64_t stride;
  int64_t count;
} lc_progression;

typedef struct lc_region {
  int rank;
  bool is_exact;     // The progressions give just the elements touched, and no more.
  bool is_distinct;  // No element arises twice, so that the counts multiply.
  int64_t span;      // From the lowest element to the highest.
  lc_progression sides[LC_MAX_REGION_RANK];  // By rising stride, merged where they overlap.
} lc_region;

// The region of `position`, a flattened index of `access` in `shape`, as the `varying` loops run.
// A quotient or remainder counts as a progression over all its values, which may be too many.
void lc_region_init(lc_region *region, const lc_access *access, lc_index position,
                    const int64_t *shape, lc_loop_set varying);

// In the stored buffer.
static inline void lc_region_init_stored(lc_region *region, const lc_access *access,
                                         lc_loop_set varying) {
  lc_region_init(region, access, access->address, access->buffer->stored_shape, varying);
}

// An upper bound, which is reached when the region is exact and distinct.
double lc_region_elements(const lc_region *region);

#endif
