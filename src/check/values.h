// The values that kernels are checked on, and how their results are compared. They are the same on
// every machine, so a check that runs elsewhere needs only the seeds. docs/checking.md has the
// rules.
#ifndef LOOPCAST_CHECK_VALUES_H
#define LOOPCAST_CHECK_VALUES_H

#include <stdbool.h>
#include <stdint.h>

#include "loopcast/status.h"

typedef enum lc_value_kind {
  LC_VALUE_BOOL,
  LC_VALUE_SIGNED,
  LC_VALUE_UNSIGNED,
  LC_VALUE_FLOAT,
  LC_VALUE_BFLOAT,
} lc_value_kind;

typedef struct lc_value_type {
  lc_value_kind kind;
  int bytes;
} lc_value_type;

// By NumPy's name. False for a type of less than a byte, and for 8-bit floats.
bool lc_value_type_named(const char *name, lc_value_type *type);

typedef struct lc_value_style {
  uint64_t seed;
  int64_t
      index_bound;  // Integers that may be indices stay below it; 0 means that none is an index.
  bool is_signed;
  bool is_tied;  // Floats take only a few values.
} lc_value_style;

// Element i depends only on the style and on i.
void lc_draw_values(lc_value_type type, lc_value_style style, int64_t count, void *values);

// The largest error of an element, against its size plus its neighbours' typical size, since sums
// cancel to near zero. Integers, infinities and NaN must match, or else it is infinite. `least` is
// a floor for that typical size, or 0 for the type's least normal number.
//
// Bytes may have been rounded from floats. If they differ by 1 at most, it is the error of those
// floats that would tip so many. That is above 0, so a kernel with no floats is still held exactly.
double lc_relative_error(lc_value_type type, const void *actual, const void *expected,
                         int64_t count, double least);

// Sets `chosen` to 1 for about `wanted` of the elements that have this class, drawn evenly, and for
// the first and last few of them.
void lc_choose_elements(const uint8_t *classes, uint8_t class, int64_t count, double wanted,
                        uint64_t seed, uint8_t *chosen);

#endif
