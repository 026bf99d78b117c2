// Instructions on integers, bits and predicates, for every type. hot.c has the common ones again.
#include "base/numbers.h"
#include "ptx/machine.h"

static uint64_t low_bits(uint64_t count) {
  return count >= 64 ? UINT64_MAX : (1ULL << count) - 1;
}

static uint64_t high_product(uint64_t a, uint64_t b, bool is_signed) {
  const uint64_t low = (a & UINT32_MAX) * (b & UINT32_MAX);
  const uint64_t middle = (a >> 32) * (b & UINT32_MAX) + (low >> 32);
  const uint64_t other = (a & UINT32_MAX) * (b >> 32) + (middle & UINT32_MAX);
  const uint64_t high = (a >> 32) * (b >> 32) + (middle >> 32) + (other >> 32);
  return is_signed ? high - (a >> 63) * b - (b >> 63) * a : high;
}

static uint64_t product(const lc_ptx_instruction *in, uint64_t a, uint64_t b) {
  const lc_ptx_type type = in->types[0];
  if (!LC_PTX_HAS(in, hi)) {
    return a * b;
  }
  return type.bits == 64 ? high_product(a, b, type.kind == LC_PTX_SIGNED) : a * b >> type.bits;
}

// A sum or a difference that may take and give the carry flag.
static uint64_t carried(const lc_ptx_instruction *in, uint64_t a, uint64_t b, uint32_t *carry) {
  const bool subtracts = in->operation == LC_PTX_SUB;
  const uint64_t taken = in->takes_carry ? *carry & 1 : 0;
  if (LC_PTX_HAS(in, cc)) {
    const uint64_t all = low_bits(in->types[0].bits);
    const uint64_t room = subtracts ? a & all : all - (a & all);
    *carry = (b & all) > room || ((b & all) == room && taken);
  }
  return subtracts ? a - b - taken : a + b + taken;
}

// PTX leaves a division by zero to the machine.
static uint64_t divide(uint64_t a, uint64_t b, bool is_signed, bool wants_rest) {
  if (!b) {
    return UINT64_MAX;
  }
  const bool is_a_negative = is_signed && a >> 63;
  const bool is_b_negative = is_signed && b >> 63;
  const uint64_t size = (is_a_negative ? -a : a) / (is_b_negative ? -b : b);
  const uint64_t quotient = is_a_negative != is_b_negative ? -size : size;
  return wants_rest ? a - quotient * b : quotient;
}

static uint64_t shift_right(uint64_t a, uint64_t count, bool is_signed) {
  const uint64_t fill = is_signed && a >> 63 ? UINT64_MAX : 0;
  return count >= 64 ? fill : ((a ^ fill) >> count) ^ fill;
}

static uint64_t funnel(const lc_ptx_instruction *in, uint64_t low, uint64_t high, uint32_t count) {
  const uint64_t both = high << 32 | (low & UINT32_MAX);
  const int64_t by = LC_PTX_HAS(in, clamp) ? lc_min(count, 32) : count % 32;
  return LC_PTX_HAS(in, l) ? both << by >> 32 : both >> by;
}

static uint64_t extract(uint64_t a, uint8_t first, uint8_t length, bool is_signed) {
  const uint64_t field = shift_right(a, first, is_signed);
  return length ? lc_ptx_extend(field, (int)lc_min(length, 64), is_signed) : 0;
}

static uint64_t insert(uint64_t field, uint64_t base, uint8_t first, uint8_t length) {
  const uint64_t place = first < 64 ? low_bits(length) << first : 0;
  return (base & ~place) | (field << (first & 63) & place);
}

static uint64_t find_highest(const lc_ptx_instruction *in, uint64_t a) {
  const uint64_t bits = in->types[0].kind == LC_PTX_SIGNED && a >> 63 ? ~a : a;
  if (!bits) {
    return UINT32_MAX;
  }
  const int highest = 63 - __builtin_clzll(bits);
  return LC_PTX_HAS(in, shiftamt) ? in->types[0].bits - 1 - highest : highest;
}

static uint64_t reverse(uint64_t a, int bits) {
  uint64_t reversed = 0;
  for (int i = 0; i < bits; i++) {
    reversed = reversed << 1 | (a >> i & 1);
  }
  return reversed;
}

static uint64_t permute(uint64_t low, uint64_t high, uint64_t selectors) {
  const uint64_t both = high << 32 | (low & UINT32_MAX);
  uint64_t result = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    const uint64_t byte = both >> 8 * (selectors & 7) & 0xff;
    result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

static uint64_t look_up_bits(uint64_t a, uint64_t b, uint64_t c, uint64_t table) {
  uint64_t result = 0;
  for (int row = 0; row < 8; row++) {
    const uint64_t matches = (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    result |= table >> row & 1 ? matches : 0;
  }
  return result;
}

static uint64_t dot(const lc_ptx_instruction *in, uint64_t a, uint64_t b, uint64_t sum) {
  const int count = in->operation == LC_PTX_DP4A ? 4 : 2;
  b >>= LC_PTX_HAS(in, hi) ? 16 : 0;
  for (int i = 0; i < count; i++) {
    sum += lc_ptx_extend(a >> 32 / count * i, 32 / count, in->types[0].kind == LC_PTX_SIGNED) *
           lc_ptx_extend(b >> 8 * i, 8, in->types[1].kind == LC_PTX_SIGNED);
  }
  return sum;
}

static uint64_t to_or_from_generic(const lc_ptx_instruction *in, uint64_t address) {
  const bool is_relative = in->space == LC_PTX_SHARED || in->space == LC_PTX_LOCAL;
  const uint64_t window = is_relative ? (uint64_t)in->space << LC_PTX_WINDOW_BITS : 0;
  return LC_PTX_HAS(in, to) ? address - window : address + window;
}

// `raw` has the sources as their registers hold them, for those that are not of the first type.
static uint64_t compute(const lc_ptx_instruction *in, const uint64_t *raw, uint32_t *carry) {
  const lc_ptx_type type = in->types[0];
  const bool is_signed = type.kind == LC_PTX_SIGNED;
  const uint64_t a = lc_ptx_as(type, raw[0]);
  const uint64_t b = lc_ptx_as(type, raw[1]);
  const bool is_less = is_signed ? (int64_t)a < (int64_t)b : a < b;
  switch (in->operation) {
    case LC_PTX_ADD:
    case LC_PTX_SUB:
      return carried(in, a, b, carry);
    case LC_PTX_MUL:
      return product(in, a, b);
    case LC_PTX_MAD:
      return carried(in, product(in, a, b), raw[2], carry);
    case LC_PTX_DIV:
    case LC_PTX_REM:
      return divide(a, b, is_signed, in->operation == LC_PTX_REM);
    case LC_PTX_ABS:
      return a >> 63 ? -a : a;
    case LC_PTX_NEG:
      return -a;
    case LC_PTX_MIN:
      return is_less ? a : b;
    case LC_PTX_MAX:
      return is_less ? b : a;
    case LC_PTX_AND:
      return a & b;
    case LC_PTX_OR:
      return a | b;
    case LC_PTX_XOR:
      return a ^ b;
    case LC_PTX_NOT:
      return ~a;
    case LC_PTX_CNOT:
      return a == 0;
    case LC_PTX_LOP3:
      return look_up_bits(a, b, raw[2], raw[3]);
    case LC_PTX_SHL:
      return (uint32_t)raw[1] < 64 ? a << (uint32_t)raw[1] : 0;
    case LC_PTX_SHR:
      return shift_right(a, (uint32_t)raw[1], is_signed);
    case LC_PTX_SHF:
      return funnel(in, a, b, (uint32_t)raw[2]);
    case LC_PTX_BFE:
      return extract(a, (uint8_t)raw[1], (uint8_t)raw[2], is_signed);
    case LC_PTX_BFI:
      return insert(a, b, (uint8_t)raw[2], (uint8_t)raw[3]);
    case LC_PTX_BFIND:
      return find_highest(in, a);
    case LC_PTX_BREV:
      return reverse(a, type.bits);
    case LC_PTX_POPC:
      return __builtin_popcountll(a);
    case LC_PTX_CLZ:
      return a ? __builtin_clzll(a) - (64 - type.bits) : type.bits;
    case LC_PTX_PRMT:
      return permute(a, b, raw[2]);
    case LC_PTX_DP4A:
    case LC_PTX_DP2A:
      return dot(in, raw[0], raw[1], raw[2]);
    case LC_PTX_SELP:
      return raw[2] & 1 ? a : b;
    default:
      return to_or_from_generic(in, a);
  }
}

LC_PTX_HANDLER(lc_ptx_integer) {
  LC_PTX_EACH_ACTIVE(lane, mask) {
    uint64_t raw[4];
    for (int i = 0; i < 4; i++) {
      const lc_ptx_operand *source = &in->operands[1 + i];
      raw[i] = lc_ptx_get(warp, source, lane) ^ source->is_negated;
    }
    lc_ptx_put(warp, in->operands, lane,
               compute(in, raw, &warp->banks[0][LC_PTX_CARRY].lanes[lane]));
  }
}

// It may also pack a vector into one register, or unpack one.
LC_PTX_HANDLER(lc_ptx_move) {
  const int sources = in->operand_count - in->writes;
  const int bits = in->types[0].bits * in->types[0].count;
  LC_PTX_EACH_ACTIVE(lane, mask) {
    uint64_t whole = 0;
    for (int i = 0; i < sources; i++) {
      const lc_ptx_operand *source = &in->operands[in->writes + i];
      const uint64_t part = lc_ptx_get(warp, source, lane) ^ source->is_negated;
      whole |= (part & low_bits(bits / sources)) << bits / sources * i % 64;
    }
    whole = lc_ptx_as(in->types[0], whole);
    for (int i = 0; i < in->writes; i++) {
      lc_ptx_put(warp, &in->operands[i], lane, whole >> bits / in->writes * i);
    }
  }
}
