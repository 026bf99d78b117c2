// Floats of fewer than 32 bits. C11 has no type for them.
#ifndef LOOPCAST_BASE_NARROW_H
#define LOOPCAST_BASE_NARROW_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct lc_narrow_format {
  int exponent_bits;
  int fraction_bits;
  bool has_infinity;  // If not, only the largest pattern is special, and is NaN.
} lc_narrow_format;

#define LC_FORMAT_FLOAT16 ((lc_narrow_format){5, 10, true})
#define LC_FORMAT_BFLOAT16 ((lc_narrow_format){8, 7, true})
#define LC_FORMAT_TF32 ((lc_narrow_format){8, 10, true})
#define LC_FORMAT_E4M3 ((lc_narrow_format){4, 3, false})
#define LC_FORMAT_E5M2 ((lc_narrow_format){5, 2, true})

static inline float lc_float_of_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline uint32_t lc_bits_of_float(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline double lc_double_of_bits(uint64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline uint64_t lc_bits_of_double(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

// lc_narrow_decode for float16, in a form that compilers vectorize.
static inline float lc_float_of_half(uint32_t bits) {
  const uint32_t size = bits & 0x7fff;
  const uint32_t normal = (size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000);
  const uint32_t tiny = lc_bits_of_float((float)(int32_t)size * 0x1p-24F);
  const uint32_t is_tiny = -(uint32_t)(size < 0x400);
  return lc_float_of_bits((tiny & is_tiny) | (normal & ~is_tiny) | (bits & 0x8000) << 16);
}

// lc_narrow_encode for float16 in the same way, to the nearest.
static inline uint32_t lc_nearest_half(float value) {
  const uint32_t bits = lc_bits_of_float(value);
  const int32_t size = (int32_t)(bits & 0x7fffffff);
  // Beside a half, a float's last place is a subnormal float16's, so the hardware rounds it.
  const uint32_t tiny = lc_bits_of_float(lc_float_of_bits(size) + 0.5F) - lc_bits_of_float(0.5F);
  const uint32_t normal = ((uint32_t)size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
  const uint32_t is_tiny = -(uint32_t)(size < 0x38800000);
  const uint32_t finite = (tiny & is_tiny) | ((normal < 0x7c00 ? normal : 0x7c00) & ~is_tiny);
  const uint32_t is_nan = -(uint32_t)(size > 0x7f800000);
  return ((finite | (bits >> 16 & 0x8000)) & ~is_nan) | (0x7fff & is_nan);
}

double lc_narrow_decode(lc_narrow_format format, uint32_t bits);
// Rounds as the floating-point environment says.
uint32_t lc_narrow_encode(lc_narrow_format format, double value);
double lc_narrow_largest(lc_narrow_format format);

#endif
