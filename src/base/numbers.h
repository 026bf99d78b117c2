#ifndef LOOPCAST_BASE_NUMBERS_H
#define LOOPCAST_BASE_NUMBERS_H

#include <stdbool.h>
#include <stdint.h>

static inline int64_t lc_min(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static inline int64_t lc_max(int64_t a, int64_t b) {
  return a > b ? a : b;
}

static inline int64_t lc_abs(int64_t a) {
  return a < 0 ? -a : a;
}

// Unlike fmin and fmax these have no rule for NaN, and so compile to one instruction.
static inline double lc_fmin(double a, double b) {
  return a < b ? a : b;
}

static inline double lc_fmax(double a, double b) {
  return a > b ? a : b;
}

static inline bool lc_is_power_of_two(double count) {
  const uint64_t whole = (uint64_t)lc_fmin(count, 1e9);
  return whole && !(whole & (whole - 1));
}

// For a positive divisor.
static inline int64_t lc_floor_div(int64_t a, int64_t divisor) {
  return a / divisor - (a % divisor < 0);
}

static inline int64_t lc_ceil_div(int64_t a, int64_t divisor) {
  return -lc_floor_div(-a, divisor);
}

static inline int64_t lc_floor_mod(int64_t a, int64_t divisor) {
  return a - lc_floor_div(a, divisor) * divisor;
}

static inline int64_t lc_gcd(int64_t a, int64_t b) {
  while (b != 0) {
    const int64_t rest = a % b;
    a = b;
    b = rest;
  }
  return lc_abs(a);
}

#endif
