#include "ptx/fragments.h"

#include "base/narrow.h"

enum { kColumnsAtOnce = 8, kRowsAtOnce = 4 };  // Every shape has a multiple of these.

// The rest of a register follows its first element along the depth, or in sums along the row.
int lc_ptx_position(const lc_ptx_fragment *part, int lane, int number) {
  const int packed = 32 / part->type.bits;
  const int group = lane / 4;
  if (part->is_wmma) {  // It is not specified, so any serves that all its instructions agree on.
    return (number * LC_PTX_LANES + lane) * packed;
  }
  if (part->role == LC_PTX_B) {
    return (number * 4 + lane % 4) * packed * part->columns + group;
  }
  if (part->role == LC_PTX_SUMS) {
    return (group + number * packed / 2 * 8) * part->columns + lane % 4 * 2 + number * packed % 2;
  }
  const int halves = part->rows / 8;
  return (group + number % halves * 8) * part->columns + (number / halves * 4 + lane % 4) * packed;
}

void lc_ptx_widen(lc_ptx_type type, const uint32_t *words, int shift, float *wide) {
  if (type.kind & LC_PTX_INTEGER) {
    const int sign = type.kind == LC_PTX_SIGNED ? 0x80 : 0;
    LC_PTX_EACH_LANE(lane) {
      wide[lane] = (float)(((int)(words[lane] >> shift & 0xff) ^ sign) - sign);
    }
  } else if (type.kind == LC_PTX_FLOAT && type.bits == 16) {
    LC_PTX_EACH_LANE(lane) {
      wide[lane] = lc_float_of_half(words[lane] >> shift);
    }
  } else {
    const uint32_t kept = type.kind == LC_PTX_TF32 ? ~0U << 13 : ~0U;
    LC_PTX_EACH_LANE(lane) {
      wide[lane] = lc_float_of_bits(words[lane] >> shift << (32 - type.bits) & kept);
    }
  }
}

// A position is linear in a lane's group of four, and in its place within that.
static void locate_register(const lc_ptx_fragment *part, int number, int *positions) {
  const int first = lc_ptx_position(part, 0, number);
  const int by_place = lc_ptx_position(part, 1, number) - first;
  const int by_group = lc_ptx_position(part, 4, number) - first;
  LC_PTX_EACH_LANE(lane) {
    positions[lane] = first + lane % 4 * by_place + lane / 4 * by_group;
  }
}

void lc_ptx_collect(const lc_ptx_warp *warp, const lc_ptx_fragment *part, lc_ptx_tile *tile) {
  const int step = !part->is_wmma && part->role == LC_PTX_B ? part->columns : 1;
  const bool is_whole_word = part->type.bits == 32 && part->role == LC_PTX_SUMS;
  for (int number = 0; number < lc_ptx_used_registers(part); number++) {
    const uint32_t *words = lc_ptx_lanes(warp, &part->registers[number]);
    int positions[LC_PTX_LANES];
    locate_register(part, number, positions);
    for (int element = 0; element < 32 / part->type.bits; element++) {
      float wide[LC_PTX_LANES];
      if (is_whole_word) {
        memcpy(wide, words, sizeof wide);
      } else {
        lc_ptx_widen(part->type, words, element * part->type.bits, wide);
      }
      LC_PTX_EACH_LANE(lane) {
        memcpy(&tile->integers[positions[lane] + element * step], &wide[lane], sizeof *wide);
      }
    }
  }
}

void lc_ptx_distribute(lc_ptx_warp *warp, const lc_ptx_fragment *part, const lc_ptx_tile *sums) {
  for (int number = 0; number < lc_ptx_used_registers(part); number++) {
    int positions[LC_PTX_LANES];
    locate_register(part, number, positions);
    uint32_t *words = lc_ptx_lanes(warp, &part->registers[number]);
    LC_PTX_EACH_LANE(lane) {
      const int at = positions[lane];
      words[lane] = part->type.bits == 32 ? sums->integers[at]
                                          : lc_nearest_half(sums->floats[at]) |
                                                lc_nearest_half(sums->floats[at + 1]) << 16;
    }
  }
}

// Several rows at a time, so that their sums do not wait for each other.
static void multiply(const int16_t *shape, const float *a, const float *b, int stride,
                     float *products) {
  for (int top = 0; top < shape[0]; top += kRowsAtOnce) {
    for (int left = 0; left < shape[1]; left += kColumnsAtOnce) {
      float totals[kRowsAtOnce][kColumnsAtOnce] = {{0}};
      for (int k = 0; k < shape[2]; k++) {
#pragma GCC unroll 4
        for (int row = 0; row < kRowsAtOnce; row++) {
#pragma GCC unroll 1
          for (int i = 0; i < kColumnsAtOnce; i++) {
            totals[row][i] += a[(top + row) * shape[2] + k] * b[k * stride + left + i];
          }
        }
      }
      for (int row = 0; row < kRowsAtOnce; row++) {
        memcpy(&products[(top + row) * shape[1] + left], totals[row], sizeof *totals);
      }
    }
  }
}

// The products of bytes, and the sum of a few dozen of them, are exact in float32.
void lc_ptx_add_products(const lc_ptx_instruction *in, const int16_t *shape, const float *a,
                         const float *b, int stride, lc_ptx_tile *sums) {
  float products[LC_PTX_MOST_ELEMENTS];
  const int count = shape[0] * shape[1];
  memset(products, 0, count * sizeof *products);
  multiply(shape, a, b, stride, products);
  if (in->types[0].kind & LC_PTX_REAL) {
    for (int i = 0; i < count; i++) {
      sums->floats[i] += products[i];
    }
    return;
  }
  for (int i = 0; i < count; i++) {
    const int64_t sum = (int64_t)(int32_t)sums->integers[i] + (int64_t)products[i];
    const int64_t clamped = sum > INT32_MAX ? INT32_MAX : sum < INT32_MIN ? INT32_MIN : sum;
    sums->integers[i] = (uint32_t)(LC_PTX_HAS(in, satfinite) ? clamped : sum);
  }
}

bool lc_ptx_is_known_product(lc_ptx_type sums, lc_ptx_type factor) {
  const bool is_half = factor.kind == LC_PTX_FLOAT && factor.bits == 16;
  if (sums.count != 1 || factor.count != 1) {
    return false;
  }
  if (sums.kind == LC_PTX_SIGNED) {
    return sums.bits == 32 && (factor.kind & LC_PTX_INTEGER) && factor.bits == 8;
  }
  const bool needs_wide_sums = factor.kind & (LC_PTX_BFLOAT | LC_PTX_TF32);
  return sums.kind == LC_PTX_FLOAT &&
         (is_half ? sums.bits <= 32 : needs_wide_sums && sums.bits == 32);
}
