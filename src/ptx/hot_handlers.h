// The commonest instructions, as loops over all lanes that a compiler vectorizes. hot.c and
// hot_avx2.c each include this once, and are built for different instruction sets.
#ifndef LOOPCAST_PTX_HOT_HANDLERS_H
#define LOOPCAST_PTX_HOT_HANDLERS_H

#include <math.h>

#include "base/narrow.h"
#include "ptx/machine.h"

static inline void commit(uint32_t *to, const uint32_t *values, uint32_t mask) {
  if (mask == LC_PTX_ALL_LANES) {
    memcpy(to, values, sizeof(lc_ptx_slot));
    return;
  }
  LC_PTX_EACH_LANE(lane) {
    const uint32_t chosen = -(mask >> lane & 1);
    to[lane] = (values[lane] & chosen) | (to[lane] & ~chosen);
  }
}

// The expression sees the sources' low halves as a, b and c, and as floats x, y and z.
#define NARROW(name, expression)                                        \
  static LC_PTX_HANDLER(name) {                                         \
    const uint32_t *as = lc_ptx_lanes(warp, &in->operands[1]);          \
    const uint32_t *bs = lc_ptx_lanes(warp, &in->operands[2]);          \
    const uint32_t *cs = lc_ptx_lanes(warp, &in->operands[3]);          \
    __attribute__((unused)) const uint32_t comparison = in->comparison; \
    uint32_t results[LC_PTX_LANES];                                     \
    LC_PTX_EACH_LANE(lane) {                                            \
      __attribute__((unused)) const uint32_t a = as[lane];              \
      __attribute__((unused)) const uint32_t b = bs[lane];              \
      __attribute__((unused)) const uint32_t c = cs[lane];              \
      __attribute__((unused)) const float x = lc_float_of_bits(a);      \
      __attribute__((unused)) const float y = lc_float_of_bits(b);      \
      __attribute__((unused)) const float z = lc_float_of_bits(c);      \
      results[lane] = (uint32_t)(expression);                           \
    }                                                                   \
    commit(lc_ptx_lanes(warp, in->operands), results, mask);            \
  }

// The same for a 64-bit result. `wide_a` and `wide_b` serve only sources that are wide too.
#define WIDE(name, expression)                                                           \
  static LC_PTX_HANDLER(name) {                                                          \
    const lc_ptx_slot *as = (const lc_ptx_slot *)lc_ptx_lanes(warp, &in->operands[1]);   \
    const lc_ptx_slot *bs = (const lc_ptx_slot *)lc_ptx_lanes(warp, &in->operands[2]);   \
    const uint32_t *high_as = as[in->operands[1].is_wide].lanes;                         \
    const uint32_t *high_bs = bs[in->operands[2].is_wide].lanes;                         \
    uint32_t lows[LC_PTX_LANES];                                                         \
    uint32_t highs[LC_PTX_LANES];                                                        \
    LC_PTX_EACH_LANE(lane) {                                                             \
      const uint32_t a = as->lanes[lane];                                                \
      const uint32_t b = bs->lanes[lane];                                                \
      __attribute__((unused)) const uint64_t wide_a = (uint64_t)high_as[lane] << 32 | a; \
      __attribute__((unused)) const uint64_t wide_b = (uint64_t)high_bs[lane] << 32 | b; \
      const uint64_t result = (uint64_t)(expression);                                    \
      lows[lane] = (uint32_t)result;                                                     \
      highs[lane] = (uint32_t)(result >> 32);                                            \
    }                                                                                    \
    commit(warp->banks[0][in->operands->slot].lanes, lows, mask);                        \
    commit(warp->banks[0][in->operands->slot + 1].lanes, highs, mask);                   \
  }

#define OUTCOME(p, q) (((p) < (q)) | ((p) == (q)) << 1 | ((p) > (q)) << 2)
#define FLOAT(value) lc_bits_of_float(value)
#define HALF(bits) lc_float_of_half(bits)

// What the sum loses is kept as an odd last bit, so that rounding twice is as rounding once.
static inline uint32_t fused_half(uint32_t a, uint32_t b, uint32_t c) {
  const float product = HALF(a) * HALF(b);
  const float sum = product + HALF(c);
  const float part = sum - product;
  const float lost = (product - (sum - part)) + (HALF(c) - part);
  const uint32_t is_inexact = (lost < 0) | (lost > 0);
  const uint32_t is_too_large = is_inexact & (FLOAT(lost) ^ FLOAT(sum)) >> 31;
  return lc_nearest_half(lc_float_of_bits((FLOAT(sum) - is_too_large) | is_inexact));
}

NARROW(move, a)
NARROW(add, a + b)
NARROW(subtract, a - b)
NARROW(multiply, a *b)
NARROW(multiply_add, a *b + c)
NARROW(multiply_high, (uint64_t)a *b >> 32)
NARROW(multiply_high_signed, (uint64_t)((int64_t)(int32_t)a * (int32_t)b) >> 32)
NARROW(both, a &b)
NARROW(either, a | b)
NARROW(differ, a ^ b)
NARROW(invert, ~a)
NARROW(shift_left, b < 32 ? a << (b & 31) : 0)
NARROW(shift_right, b < 32 ? a >> (b & 31) : 0)
NARROW(shift_right_half, b < 16 ? (a & 0xffff) >> (b & 31) : 0)
NARROW(shift_right_signed, (int32_t)a >> (b < 31 ? b : 31))
NARROW(select_word, c & 1 ? a : b)
NARROW(compare_signed, (comparison & OUTCOME((int32_t)a, (int32_t)b)) != 0)
NARROW(compare_unsigned, (comparison & OUTCOME(a, b)) != 0)
NARROW(compare_floats, (comparison & (OUTCOME(x, y) | (x != x || y != y) << 3)) != 0)
NARROW(zero_extend_half, a & 0xffff)
NARROW(pack_halves, (a & 0xffff) | b << 16)
NARROW(widen_half, FLOAT(HALF(a)))
NARROW(round_to_half, lc_nearest_half(x))
NARROW(add_halves, lc_nearest_half(HALF(a) + HALF(b)))
NARROW(subtract_halves, lc_nearest_half(HALF(a) - HALF(b)))
NARROW(multiply_halves, lc_nearest_half(HALF(a) * HALF(b)))
NARROW(fuse_halves, fused_half(a, b, c))
NARROW(widen_bfloat, a << 16)
NARROW(add_floats, FLOAT(x + y))
NARROW(subtract_floats, FLOAT(x - y))
NARROW(multiply_floats, FLOAT(x *y))
NARROW(divide_floats, FLOAT(x / y))
NARROW(fuse_floats, FLOAT(fmaf(x, y, z)))
NARROW(larger_float, x > y || y != y || (x == y && b >> 31) ? a : b)
WIDE(move_wide, wide_a)
WIDE(add_wide, wide_a + wide_b)
WIDE(shift_wide, b < 64 ? wide_a << (b & 63) : 0)
WIDE(extend_signed, (int64_t)(int32_t)a)
WIDE(extend_unsigned, a)
WIDE(multiply_wide, (uint64_t)a *b)
WIDE(multiply_wide_signed, (int64_t)(int32_t)a *(int32_t)b)

static lc_ptx_handler wide_handler(const lc_ptx_instruction *in) {
  const lc_ptx_type last = in->types[in->type_count - 1];
  const bool is_signed = last.kind == LC_PTX_SIGNED;
  const bool takes_wide = last.bits == 64 && in->operands[1].is_wide;
  if (in->operation == LC_PTX_MUL && LC_PTX_HAS(in, wide) && last.bits == 32) {
    return is_signed ? multiply_wide_signed : multiply_wide;
  }
  if (in->operation == LC_PTX_CVTA && in->space == LC_PTX_GLOBAL && takes_wide) {
    return move_wide;
  }
  if (in->modifiers || in->takes_carry || in->types[0].bits != 64 ||
      ((last.kind | in->types[0].kind) & LC_PTX_REAL)) {
    return NULL;
  }
  switch (in->operation) {
    case LC_PTX_MOV:
      return takes_wide && in->operand_count == 2 ? move_wide : NULL;
    case LC_PTX_ADD:
      return takes_wide && in->operands[2].is_wide ? add_wide : NULL;
    case LC_PTX_SHL:
      return takes_wide ? shift_wide : NULL;
    case LC_PTX_CVT:
      return last.bits != 32 ? NULL : is_signed ? extend_signed : extend_unsigned;
    default:
      return NULL;
  }
}

static bool is_float(lc_ptx_type type, lc_ptx_kind kind, int bits) {
  return type.kind == kind && type.bits == bits && type.count == 1;
}

static lc_ptx_handler float_handler(const lc_ptx_instruction *in) {
  switch (in->operation) {
    case LC_PTX_ADD:
      return add_floats;
    case LC_PTX_SUB:
      return subtract_floats;
    case LC_PTX_MUL:
      return multiply_floats;
    case LC_PTX_DIV:
      return divide_floats;
    case LC_PTX_MAD:
      return fuse_floats;
    case LC_PTX_MAX:
      return larger_float;
    case LC_PTX_SETP:
      return compare_floats;
    case LC_PTX_CVT:
      return is_float(in->types[1], LC_PTX_FLOAT, 16)    ? widen_half
             : is_float(in->types[1], LC_PTX_BFLOAT, 16) ? widen_bfloat
                                                         : NULL;
    default:
      return NULL;
  }
}

static lc_ptx_handler half_handler(const lc_ptx_instruction *in) {
  switch (in->operation) {
    case LC_PTX_ADD:
      return add_halves;
    case LC_PTX_SUB:
      return subtract_halves;
    case LC_PTX_MUL:
      return multiply_halves;
    case LC_PTX_MAD:
      return fuse_halves;
    case LC_PTX_CVT:
      return is_float(in->types[1], LC_PTX_FLOAT, 32) ? round_to_half : NULL;
    default:
      return NULL;
  }
}

static lc_ptx_handler conversion_handler(lc_ptx_type to, lc_ptx_type from) {
  if (!(from.kind & LC_PTX_INTEGER) || to.bits < 16) {
    return NULL;
  }
  // A register may be wider than the type, and then gets it extended.
  const bool is_cut_to_half = to.bits == 16 && to.kind == LC_PTX_UNSIGNED && from.bits >= 16;
  const bool is_from_half = to.bits == 32 && from.kind == LC_PTX_UNSIGNED && from.bits == 16;
  return is_cut_to_half || is_from_half     ? zero_extend_half
         : to.bits == 32 && from.bits >= 32 ? move
                                            : NULL;
}

// The low bits of a sum, a product or a logical result depend only on the sources' low bits, so
// these serve 16-bit types and predicates too.
static lc_ptx_handler integer_handler(const lc_ptx_instruction *in) {
  const lc_ptx_type type = in->types[0];
  const bool is_signed = type.kind == LC_PTX_SIGNED;
  if (in->operation == LC_PTX_MUL && LC_PTX_HAS(in, hi) && type.bits == 32) {
    return is_signed ? multiply_high_signed : multiply_high;
  }
  if (in->modifiers & ~(1ULL << lc_ptx_modifier_lo) || in->takes_carry) {
    return NULL;
  }
  switch (in->operation) {
    case LC_PTX_ADD:
      return add;
    case LC_PTX_SUB:
      return subtract;
    case LC_PTX_MUL:
      return multiply;
    case LC_PTX_MAD:
      return multiply_add;
    case LC_PTX_AND:
      return both;
    case LC_PTX_OR:
      return either;
    case LC_PTX_XOR:
      return differ;
    case LC_PTX_NOT:
      return invert;
    case LC_PTX_SHL:
      return shift_left;
    case LC_PTX_SHR:
      return type.bits == 32 ? (is_signed ? shift_right_signed : shift_right)
                             : (is_signed ? NULL : shift_right_half);
    case LC_PTX_SETP:
      return type.bits != 32 ? NULL : is_signed ? compare_signed : compare_unsigned;
    case LC_PTX_CVT:
      return conversion_handler(type, in->types[1]);
    default:
      return NULL;
  }
}

static lc_ptx_handler choose_hot_handler(const lc_ptx_instruction *in) {
  const lc_ptx_type type = in->types[0];
  if (in->operation >= LC_PTX_LD || in->writes != 1 || in->operands[1].is_negated ||
      in->operands[2].is_negated || in->operands[3].is_negated) {
    return NULL;
  }
  if (in->operands[0].is_wide) {
    return wide_handler(in);
  }
  if (type.bits > 32 || type.bits == 8) {
    return NULL;
  }
  if (in->operation == LC_PTX_MOV) {
    const bool packs_halves = in->operand_count == 3 && type.bits == 32;
    const bool needs_extending = type.kind == LC_PTX_SIGNED && type.bits < 32;
    return packs_halves ? pack_halves : in->operand_count == 2 && !needs_extending ? move : NULL;
  }
  if (in->operation == LC_PTX_SELP) {
    return select_word;
  }
  if (type.kind & LC_PTX_REAL) {
    return in->modifiers & ~(1ULL << lc_ptx_modifier_rn) ? NULL
           : is_float(type, LC_PTX_FLOAT, 32)            ? float_handler(in)
           : is_float(type, LC_PTX_FLOAT, 16)            ? half_handler(in)
                                                         : NULL;
  }
  return integer_handler(in);
}

#endif
