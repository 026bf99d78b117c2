#include "check/values.h"

#include <float.h>
#include <math.h>

#include "base/narrow.h"
#include "base/numbers.h"
#include "base/random.h"

enum {
  kTiedLevels = 4,
  kNeighbours = 1 << 20,  // Elements that share a typical size,
  kSizeSample = 1 << 12,  // which is the median of at most this many of them.
  kMostShrinking = 16,
  kEndElements = 32,
};

bool lc_value_type_named(const char *name, lc_value_type *type) {
  static const struct {
    const char *name;
    lc_value_type type;
  } kTypes[] = {
      {"bool", {LC_VALUE_BOOL, 1}},       {"int8", {LC_VALUE_SIGNED, 1}},
      {"int16", {LC_VALUE_SIGNED, 2}},    {"int32", {LC_VALUE_SIGNED, 4}},
      {"int64", {LC_VALUE_SIGNED, 8}},    {"uint8", {LC_VALUE_UNSIGNED, 1}},
      {"uint16", {LC_VALUE_UNSIGNED, 2}}, {"uint32", {LC_VALUE_UNSIGNED, 4}},
      {"uint64", {LC_VALUE_UNSIGNED, 8}}, {"float16", {LC_VALUE_FLOAT, 2}},
      {"float32", {LC_VALUE_FLOAT, 4}},   {"float64", {LC_VALUE_FLOAT, 8}},
      {"bfloat16", {LC_VALUE_BFLOAT, 2}},
  };
  for (size_t i = 0; i < sizeof kTypes / sizeof *kTypes; i++) {
    if (strcmp(name, kTypes[i].name) == 0) {
      *type = kTypes[i].type;
      return true;
    }
  }
  return false;
}

static uint64_t draw_float(lc_value_type type, lc_value_style style, uint64_t random) {
  const double uniform = (double)(int64_t)(random >> 11) * 0x1p-53;
  double value = style.is_signed ? 2 * uniform - 1 : 0.9 * uniform + 0.1;
  value = style.is_tied ? ceil(kTiedLevels * value) / kTiedLevels : value;
  if (type.bytes == 2) {
    return lc_narrow_encode(type.kind == LC_VALUE_FLOAT ? LC_FORMAT_FLOAT16 : LC_FORMAT_BFLOAT16,
                            value);
  }
  return type.bytes == 4 ? lc_bits_of_float((float)value) : lc_bits_of_double(value);
}

static uint64_t draw_integer(lc_value_type type, lc_value_style style, uint64_t random) {
  const bool has_sign = type.kind == LC_VALUE_SIGNED;
  const int64_t largest = type.bytes >= 4 ? INT32_MAX : (1 << (8 * type.bytes - has_sign)) - 1;
  const int64_t highest = lc_min(style.index_bound ? style.index_bound - 1 : UINT8_MAX, largest);
  const int64_t lowest = style.index_bound             ? lc_min(1, highest)
                         : style.is_signed && has_sign ? INT8_MIN
                                                       : 0;
  const int64_t value = lowest + (int64_t)((random >> 32) * (uint64_t)(highest - lowest + 1) >> 32);
  return value || style.index_bound ? (uint64_t)value : 1;  // Any of them may be a divisor.
}

void lc_draw_values(lc_value_type type, lc_value_style style, int64_t count, void *values) {
  const uint64_t stream = lc_hash_mix(style.seed, 1);
  for (int64_t i = 0; i < count; i++) {
    const uint64_t random = lc_hash_mix(stream, (uint64_t)i);
    const uint64_t bits = type.kind == LC_VALUE_BOOL    ? random >> 63
                          : type.kind >= LC_VALUE_FLOAT ? draw_float(type, style, random)
                                                        : draw_integer(type, style, random);
    if (type.bytes == 4) {
      ((uint32_t *)values)[i] = (uint32_t)bits;
    } else {
      memcpy((char *)values + i * type.bytes, &bits, type.bytes);
    }
  }
}

static double float_at(lc_value_type type, const void *values, int64_t i) {
  if (type.bytes == 2) {
    const uint32_t bits = ((const uint16_t *)values)[i];
    return type.kind == LC_VALUE_FLOAT ? lc_float_of_half(bits) : lc_float_of_bits(bits << 16);
  }
  return type.bytes == 4 ? ((const float *)values)[i] : ((const double *)values)[i];
}

// It reorders the values.
static double median(double *values, int count) {
  const int middle = (count - 1) / 2;
  for (int low = 0, high = count - 1; low < high;) {
    const double pivot = values[middle];
    int up = low;
    int down = high;
    while (up <= down) {
      for (; up < high && values[up] < pivot; up++) {
      }
      for (; down > low && values[down] > pivot; down--) {
      }
      if (up <= down) {
        const double moved = values[up];
        values[up++] = values[down];
        values[down--] = moved;
      }
    }
    low = down < middle ? up : low;
    high = middle < up ? down : high;
  }
  return count ? values[middle] : 0;
}

// Of the sizes that are finite and not 0, or of the positive values alone.
static double median_size(lc_value_type type, const void *expected, int64_t first, int64_t end,
                          bool is_of_positives) {
  double sizes[kSizeSample] = {0};
  int64_t seen = 0;
  for (int64_t i = first; i < end; i++) {
    const double value = float_at(type, expected, i);
    const double size = is_of_positives ? value : fabs(value);
    if (size > 0 && isfinite(size)) {  // Each has the same chance to stay in the sample.
      const uint64_t drawn = (lc_hash_mix(0, (uint64_t)i) >> 32) * (uint64_t)(seen + 1) >> 32;
      const uint64_t place = seen < kSizeSample ? (uint64_t)seen : drawn;
      if (place < kSizeSample) {
        sizes[place] = size;
      }
      seen++;
    }
  }
  return is_of_positives && 4 * seen < end - first ? 0
                                                   : median(sizes, (int)lc_min(seen, kSizeSample));
}

// A median, because a few huge values, such as a mask's, must not excuse all the others. What a
// ReLU makes 0 says nothing of the sums' size, and neither does what a SiLU or a GELU only shrinks.
// So the positive values count alone, if they are many, but for no more than a bounded factor.
static double typical_size(lc_value_type type, const void *expected, int64_t first, int64_t end) {
  const double of_all = median_size(type, expected, first, end, false);
  const double of_positives = median_size(type, expected, first, end, true);
  return lc_fmax(of_all, lc_fmin(of_positives, kMostShrinking * of_all));
}

// Below this, a type's steps stop shrinking.
static double least_normal(lc_value_type type) {
  return type.bytes == 8                                  ? DBL_MIN
         : type.bytes == 2 && type.kind == LC_VALUE_FLOAT ? 0x1p-14
                                                          : FLT_MIN;
}

// A float that is quantized has up to 256 steps. If it errs by a share e, it tips over to the next
// step about once in 1 / (256 e) times. In a short tensor even one would be too many by that rule,
// so the first counts for next to nothing.
static double tipping_error(lc_value_type type, const uint8_t *actual, const uint8_t *expected,
                            int64_t count) {
  const int sign = type.kind == LC_VALUE_SIGNED ? 0x80 : 0;
  int64_t tipped = 0;
  for (int64_t i = 0; i < count; i++) {
    const int64_t steps = lc_abs((actual[i] ^ sign) - (expected[i] ^ sign));
    if (steps > 1) {
      return INFINITY;
    }
    tipped += steps;
  }
  return lc_fmax((double)(tipped - 1) / (double)count / 256, DBL_MIN);
}

double lc_relative_error(lc_value_type type, const void *actual, const void *expected,
                         int64_t count, double least) {
  if (!count || memcmp(actual, expected, count * type.bytes) == 0) {
    return 0;
  }
  if (type.bytes == 1 && type.kind != LC_VALUE_BOOL) {
    return tipping_error(type, actual, expected, count);
  }
  double worst = type.kind >= LC_VALUE_FLOAT ? 0 : INFINITY;
  for (int64_t first = 0; first < count && isfinite(worst); first += kNeighbours) {
    const int64_t end = lc_min(first + kNeighbours, count);
    const double typical =
        lc_fmax(typical_size(type, expected, first, end), lc_fmax(least, least_normal(type)));
    for (int64_t i = first; i < end; i++) {
      const double got = float_at(type, actual, i);
      const double wanted = float_at(type, expected, i);
      if (got != wanted && !(isnan(got) && isnan(wanted))) {
        const double error = fabs(got - wanted) / (fabs(wanted) + typical);
        worst = isnan(error) ? INFINITY : lc_fmax(worst, error);
      }
    }
  }
  return worst;
}

void lc_choose_elements(const uint8_t *classes, uint8_t class, int64_t count, double wanted,
                        uint64_t seed, uint8_t *chosen) {
  int64_t members = 0;
  for (int64_t i = 0; i < count; i++) {
    members += classes[i] == class;
  }
  const uint64_t stream = lc_hash_mix(seed, class);
  const double bound = 0x1p53 * wanted / (double)lc_max(members, 1);
  for (int64_t i = 0, seen = 0; seen < members; i++) {
    if (classes[i] == class) {
      const bool is_at_end = seen < kEndElements || members - seen <= kEndElements;
      chosen[i] |= is_at_end || (double)(int64_t)(lc_hash_mix(stream, (uint64_t)i) >> 11) < bound;
      seen++;
    }
  }
}
