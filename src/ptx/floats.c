// Arithmetic on floats, conversions and comparisons, for every type and rounding.
//
// A narrower float is computed as a double and rounded again, which gives the same result for one
// basic operation. An approximate instruction is computed exactly, but for tanh, which is coarse
// enough on a GPU to fail a check.
#include <fenv.h>
#include <float.h>
#include <math.h>

#include "base/narrow.h"
#include "ptx/machine.h"

// tanh.approx.f32 may be off by 2^-11 of its result.
static const uint32_t kTanhBits = ~0U << 12;

static lc_narrow_format format_of(lc_ptx_type type) {
  return type.kind == LC_PTX_FLOAT    ? LC_FORMAT_FLOAT16
         : type.kind == LC_PTX_BFLOAT ? LC_FORMAT_BFLOAT16
         : type.kind == LC_PTX_TF32   ? LC_FORMAT_TF32
         : type.kind == LC_PTX_E4M3   ? LC_FORMAT_E4M3
                                      : LC_FORMAT_E5M2;
}

double lc_ptx_decode_float(lc_ptx_type type, uint64_t bits) {
  if (type.bits >= 32) {
    return type.bits == 64 ? lc_double_of_bits(bits) : lc_float_of_bits((uint32_t)bits);
  }
  return type.kind == LC_PTX_FLOAT ? lc_float_of_half((uint32_t)bits)
                                   : lc_narrow_decode(format_of(type), (uint32_t)bits);
}

uint64_t lc_ptx_encode_float(lc_ptx_type type, double value) {
  if (type.kind == LC_PTX_FLOAT && type.bits >= 32) {
    return type.bits == 64 ? lc_bits_of_double(value) : lc_bits_of_float((float)value);
  }
  return (uint64_t)lc_narrow_encode(format_of(type), value) << (type.kind == LC_PTX_TF32 ? 13 : 0);
}

static int rounding_of(const lc_ptx_instruction *in) {
  return LC_PTX_HAS(in, rz) || LC_PTX_HAS(in, rzi)   ? FE_TOWARDZERO
         : LC_PTX_HAS(in, rm) || LC_PTX_HAS(in, rmi) ? FE_DOWNWARD
         : LC_PTX_HAS(in, rp) || LC_PTX_HAS(in, rpi) ? FE_UPWARD
                                                     : FE_TONEAREST;
}

static double least_normal(lc_ptx_type type) {
  return type.bits == 64                                ? DBL_MIN
         : type.bits == 16 && type.kind == LC_PTX_FLOAT ? 0x1p-14
                                                        : FLT_MIN;
}

static double flushed(const lc_ptx_instruction *in, lc_ptx_type type, double value) {
  // In a conversion it applies to float32 alone.
  const bool flushes = LC_PTX_HAS(in, ftz) && (in->operation != LC_PTX_CVT || type.bits == 32);
  return flushes && fabs(value) < least_normal(type) ? copysign(0, value) : value;
}

static double source_of(const lc_ptx_instruction *in, lc_ptx_type type, uint64_t bits) {
  return flushed(in, type, lc_ptx_decode_float(type, bits));
}

static uint64_t result_of(const lc_ptx_instruction *in, double value) {
  const lc_ptx_type type = in->types[0];
  if (LC_PTX_HAS(in, sat)) {
    value = value > 0 ? fmin(value, 1) : 0;
  }
  if (LC_PTX_HAS(in, relu) && value < 0) {
    value = 0;
  }
  if (LC_PTX_HAS(in, satfinite) && fabs(value) > lc_narrow_largest(format_of(type))) {
    value = copysign(lc_narrow_largest(format_of(type)), value);
  }
  return lc_ptx_encode_float(type, flushed(in, type, value));
}

static double extreme(const lc_ptx_instruction *in, double a, double b) {
  if (isnan(a) || isnan(b)) {
    return LC_PTX_HAS(in, NaN) ? NAN : isnan(a) ? b : a;
  }
  const bool is_less = a < b || (a == b && signbit(a));
  return is_less == (in->operation == LC_PTX_MIN) ? a : b;
}

static double hyperbolic_tangent(lc_ptx_type type, double a) {
  return type.bits == 32 ? lc_float_of_bits(lc_bits_of_float((float)tanh(a)) & kTanhBits) : tanh(a);
}

static double compute(const lc_ptx_instruction *in, double a, double b, double c) {
  switch (in->operation) {
    case LC_PTX_ADD:
      return a + b;
    case LC_PTX_SUB:
      return a - b;
    case LC_PTX_MUL:
      return a * b;
    case LC_PTX_MAD:  // A product of narrow floats is exact.
      return in->types[0].bits == 64   ? fma(a, b, c)
             : in->types[0].bits == 32 ? fmaf((float)a, (float)b, (float)c)
                                       : a * b + c;
    case LC_PTX_DIV:
      return a / b;
    case LC_PTX_ABS:
      return fabs(a);
    case LC_PTX_NEG:
      return -a;
    case LC_PTX_MIN:
    case LC_PTX_MAX:
      return extreme(in, a, b);
    case LC_PTX_RCP:
      return 1 / a;
    case LC_PTX_SQRT:
      return sqrt(a);
    case LC_PTX_RSQRT:
      return 1 / sqrt(a);
    case LC_PTX_SIN:
      return sin(a);
    case LC_PTX_COS:
      return cos(a);
    case LC_PTX_LG2:
      return log2(a);
    case LC_PTX_EX2:
      return exp2(a);
    case LC_PTX_TANH:
      return hyperbolic_tangent(in->types[0], a);
    default:
      return copysign(b, a);
  }
}

static bool passes_test(const lc_ptx_instruction *in, double a) {
  const bool is_subnormal = a != 0 && fabs(a) < least_normal(in->types[0]);
  return LC_PTX_HAS(in, finite)       ? isfinite(a)
         : LC_PTX_HAS(in, infinite)   ? isinf(a)
         : LC_PTX_HAS(in, number)     ? !isnan(a)
         : LC_PTX_HAS(in, notanumber) ? isnan(a)
         : LC_PTX_HAS(in, normal)     ? isfinite(a) && !is_subnormal
                                      : is_subnormal;
}

// Sources are read from registers and results are written to them in between the two changes of
// rounding, so the compiler cannot move the arithmetic out.
static void with_rounding(lc_ptx_handler body, lc_ptx_warp *warp, const lc_ptx_instruction *in,
                          uint32_t mask) {
  const int rounding = rounding_of(in);
  if (rounding != FE_TONEAREST) {
    fesetround(rounding);
  }
  body(warp, in, mask);
  if (rounding != FE_TONEAREST) {
    fesetround(FE_TONEAREST);
  }
}

static LC_PTX_HANDLER(compute_lanes) {
  const lc_ptx_type type = in->types[0];
  LC_PTX_EACH_ACTIVE(lane, mask) {
    uint64_t result = 0;
    for (int at = 0; at < type.bits * type.count; at += type.bits) {
      double sources[3] = {0};
      for (int i = 1; i < in->operand_count; i++) {
        sources[i - 1] = source_of(in, type, lc_ptx_get(warp, &in->operands[i], lane) >> at % 64);
      }
      result |= in->operation == LC_PTX_TESTP
                    ? passes_test(in, sources[0])
                    : result_of(in, compute(in, sources[0], sources[1], sources[2])) << at % 64;
    }
    lc_ptx_put(warp, in->operands, lane, result);
  }
}

LC_PTX_HANDLER(lc_ptx_float) {
  with_rounding(compute_lanes, warp, in, mask);
}

static uint64_t largest_of(lc_ptx_type type) {
  return UINT64_MAX >> (64 - type.bits + (type.kind == LC_PTX_SIGNED)) % 64;
}

static uint64_t least_of(lc_ptx_type type) {
  return type.kind == LC_PTX_SIGNED ? ~largest_of(type) : 0;
}

// It saturates. NaN gives 0, or the least signed value where either type has 64 bits.
static uint64_t integer_of(lc_ptx_type to, lc_ptx_type from, double whole) {
  if (isnan(whole)) {
    return to.bits == 64 || from.bits == 64 ? (largest_of(to) >> (to.kind == LC_PTX_UNSIGNED)) + 1
                                            : 0;
  }
  if (whole >= (double)largest_of(to)) {
    return largest_of(to);
  }
  if (whole <= (double)(int64_t)least_of(to)) {
    return least_of(to);
  }
  return whole < 0 ? (uint64_t)(int64_t)whole : (uint64_t)whole;
}

static uint64_t convert_integer(const lc_ptx_instruction *in, uint64_t value) {
  const lc_ptx_type to = in->types[0];
  const bool is_negative = in->types[1].kind == LC_PTX_SIGNED && value >> 63;
  if (to.kind == LC_PTX_FLOAT && to.bits == 32) {  // Through a double it would round twice.
    return result_of(in, is_negative ? (float)(int64_t)value : (float)value);
  }
  if (to.kind & LC_PTX_REAL) {
    return result_of(in, is_negative ? (double)(int64_t)value : (double)value);
  }
  if (LC_PTX_HAS(in, sat) && is_negative) {
    return (int64_t)value < (int64_t)least_of(to) ? least_of(to) : value;
  }
  return LC_PTX_HAS(in, sat) && value > largest_of(to) ? largest_of(to) : value;
}

static uint64_t convert(const lc_ptx_instruction *in, uint64_t bits) {
  const lc_ptx_type from = in->types[1];
  if (from.kind & LC_PTX_INTEGER) {
    return convert_integer(in, lc_ptx_as(from, bits));
  }
  double value = source_of(in, from, bits);
  if (LC_PTX_HAS(in, rni) || LC_PTX_HAS(in, rzi) || LC_PTX_HAS(in, rmi) || LC_PTX_HAS(in, rpi)) {
    value = nearbyint(value);
  }
  if (LC_PTX_HAS(in, rna)) {  // Ties go away from zero.
    value *= 1 + 0x1p-40;
  }
  return in->types[0].kind & LC_PTX_INTEGER ? integer_of(in->types[0], from, value)
                                            : result_of(in, value);
}

static LC_PTX_HANDLER(convert_lanes) {
  const lc_ptx_type to = in->types[0];
  LC_PTX_EACH_ACTIVE(lane, mask) {
    // Of two sources, the first gives the upper half.
    const uint64_t last = lc_ptx_get(warp, &in->operands[in->operand_count - 1], lane);
    uint64_t result = convert(in, last);
    if (to.count == 2) {
      const uint64_t upper = in->operand_count == 3 ? lc_ptx_get(warp, &in->operands[1], lane)
                                                    : last >> in->types[1].bits;
      result |= convert(in, upper) << (to.bits == 8 ? 8 : 16);
    }
    lc_ptx_put(warp, in->operands, lane, lc_ptx_as(to, result));
  }
}

LC_PTX_HANDLER(lc_ptx_convert) {
  with_rounding(convert_lanes, warp, in, mask);
}

static int outcome_of(const lc_ptx_instruction *in, lc_ptx_type type, uint64_t a, uint64_t b) {
  if (type.kind & LC_PTX_REAL) {
    const double x = source_of(in, type, a);
    const double y = source_of(in, type, b);
    return x < y ? LC_PTX_LESS : x == y ? LC_PTX_EQUAL : x > y ? LC_PTX_GREATER : LC_PTX_UNORDERED;
  }
  const uint64_t flip = (uint64_t)(type.kind == LC_PTX_SIGNED) << 63;
  const uint64_t x = lc_ptx_as(type, a) ^ flip;
  const uint64_t y = lc_ptx_as(type, b) ^ flip;
  return x < y ? LC_PTX_LESS : x == y ? LC_PTX_EQUAL : LC_PTX_GREATER;
}

static bool combined(const lc_ptx_instruction *in, bool holds, bool other) {
  return LC_PTX_HAS(in, and)   ? holds && other
         : LC_PTX_HAS(in, or)  ? holds || other
         : LC_PTX_HAS(in, xor) ? holds != other
                               : holds;
}

// What `set` gives for true, in a field of so many bits.
static uint64_t truth_of(lc_ptx_type type, int bits) {
  return type.kind & LC_PTX_REAL ? lc_ptx_encode_float(type, 1) : UINT64_MAX >> (64 - bits);
}

LC_PTX_HANDLER(lc_ptx_compare) {
  const lc_ptx_type type = in->types[in->type_count - 1];
  const lc_ptx_operand *sources = &in->operands[in->writes];
  LC_PTX_EACH_ACTIVE(lane, mask) {
    const uint64_t a = lc_ptx_get(warp, &sources[0], lane);
    const uint64_t b = lc_ptx_get(warp, &sources[1], lane);
    const bool other = (lc_ptx_get(warp, &sources[2], lane) & 1) != sources[2].is_negated;
    const bool first = in->comparison & outcome_of(in, type, a, b);
    // A second result is that of the upper halves, or else the opposite of the first.
    const bool second =
        type.count == 2 ? (in->comparison & outcome_of(in, type, a >> 16, b >> 16)) != 0 : !first;
    const bool results[] = {combined(in, first, other), combined(in, second, other)};
    if (in->operation == LC_PTX_SET) {
      const int bits = in->types[0].bits * in->types[0].count / type.count;
      const uint64_t truth = truth_of(in->types[0], bits);
      lc_ptx_put(warp, in->operands, lane,
                 results[0] * truth | (type.count == 2 ? results[1] * truth << bits : 0));
    }
    for (int i = 0; in->operation == LC_PTX_SETP && i < in->writes; i++) {
      lc_ptx_put(warp, &in->operands[i], lane, results[i > 0]);
    }
  }
}
