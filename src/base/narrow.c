#include "base/narrow.h"

#include <fenv.h>
#include <math.h>

enum { kDoubleBias = 1023, kDoubleFraction = 52 };

static double power_of_two(int exponent) {
  return lc_double_of_bits((uint64_t)(exponent + kDoubleBias) << kDoubleFraction);
}

static int bias_of(lc_narrow_format format) {
  return (1 << (format.exponent_bits - 1)) - 1;
}

static uint32_t all_ones(lc_narrow_format format) {
  return (1U << (format.exponent_bits + format.fraction_bits)) - 1;
}

// The least pattern that is not finite.
static uint32_t first_special(lc_narrow_format format) {
  const int cleared = format.has_infinity ? format.fraction_bits : 0;
  return all_ones(format) >> cleared << cleared;
}

double lc_narrow_decode(lc_narrow_format format, uint32_t bits) {
  const uint32_t size = bits & all_ones(format);
  const double sign = bits & (all_ones(format) + 1) ? -1 : 1;
  if (size >= first_special(format)) {
    return format.has_infinity && size == first_special(format) ? sign * INFINITY : NAN;
  }
  const int exponent = (int)(size >> format.fraction_bits);
  const uint32_t unit = 1U << format.fraction_bits;
  const uint32_t steps = (size & (unit - 1)) + (exponent ? unit : 0);
  return sign * steps * power_of_two(exponent + !exponent - bias_of(format) - format.fraction_bits);
}

double lc_narrow_largest(lc_narrow_format format) {
  return lc_narrow_decode(format, first_special(format) - 1);
}

static uint32_t overflow(lc_narrow_format format, double value) {
  const int mode = fegetround();
  const bool stays_finite = mode == FE_TOWARDZERO || mode == (value > 0 ? FE_DOWNWARD : FE_UPWARD);
  return first_special(format) - (stays_finite && isfinite(value));
}

uint32_t lc_narrow_encode(lc_narrow_format format, double value) {
  if (isnan(value)) {
    return all_ones(format);
  }
  const uint32_t sign = signbit(value) ? all_ones(format) + 1 : 0;
  const int bias = bias_of(format);
  const int own = (int)(lc_bits_of_double(fabs(value)) >> kDoubleFraction) - kDoubleBias;
  if (own > bias + 1) {
    return sign | overflow(format, value);
  }
  const int exponent = own > 1 - bias ? own : 1 - bias;
  // Adding 2^52 leaves no room for a fraction, so the hardware rounds it away.
  const double shift = copysign(0x1p52, value);
  const volatile double shifted = value * power_of_two(format.fraction_bits - exponent) + shift;
  const uint32_t steps = (uint32_t)fabs(shifted - shift);
  const uint32_t size = ((uint32_t)(exponent + bias - 1) << format.fraction_bits) + steps;
  return sign | (size < first_special(format) ? size : overflow(format, value));
}
