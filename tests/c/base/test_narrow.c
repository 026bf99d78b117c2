// Narrow floats, over every pattern.
#include "base/narrow.h"
#include "check.h"

static void test_a_format_rounds_to_the_nearest_and_ties_to_even(lc_narrow_format format) {
  const uint32_t sign = 1U << (format.exponent_bits + format.fraction_bits);
  for (uint32_t bits = 0; lc_narrow_decode(format, bits) < lc_narrow_largest(format); bits++) {
    const double value = lc_narrow_decode(format, bits);
    const double middle = (value + lc_narrow_decode(format, bits + 1)) / 2;
    CHECK(lc_narrow_encode(format, value) == bits);
    CHECK(lc_narrow_encode(format, -value) == (bits | sign));
    CHECK(lc_narrow_encode(format, nextafter(middle, 0)) == bits);
    CHECK(lc_narrow_encode(format, middle) == bits + bits % 2);
    CHECK(lc_narrow_encode(format, nextafter(middle, INFINITY)) == bits + 1);
  }
  CHECK(isnan(lc_narrow_decode(format, lc_narrow_encode(format, NAN))));
  CHECK(!isfinite(lc_narrow_decode(format, lc_narrow_encode(format, 1e300))));
}

static void test_the_quick_forms_for_float16_agree(void) {
  for (uint32_t bits = 0; bits < 1 << 16; bits++) {
    const double value = lc_narrow_decode(LC_FORMAT_FLOAT16, bits);
    CHECK(isnan(value) ? isnan(lc_float_of_half(bits)) : lc_float_of_half(bits) == value);
  }
  // Each float that is halfway between two float16s has its low twelve bits clear.
  for (uint32_t high = 0; high < 1 << 20; high++) {
    for (uint32_t low = 0; low < 2; low++) {
      const float value = lc_float_of_bits(high << 12 | low);
      CHECK(lc_nearest_half(value) == lc_narrow_encode(LC_FORMAT_FLOAT16, value));
    }
  }
}

int main(void) {
  CHECK_EQUAL(lc_narrow_largest(LC_FORMAT_FLOAT16), 65504);
  CHECK_EQUAL(lc_narrow_largest(LC_FORMAT_E4M3), 448);
  CHECK_EQUAL(lc_narrow_decode(LC_FORMAT_BFLOAT16, 0xbfc0), -1.5);
  test_a_format_rounds_to_the_nearest_and_ties_to_even(LC_FORMAT_FLOAT16);
  test_a_format_rounds_to_the_nearest_and_ties_to_even(LC_FORMAT_BFLOAT16);
  test_a_format_rounds_to_the_nearest_and_ties_to_even(LC_FORMAT_E4M3);
  test_a_format_rounds_to_the_nearest_and_ties_to_even(LC_FORMAT_E5M2);
  test_the_quick_forms_for_float16_agree();
}
