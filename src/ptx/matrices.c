// Tensor cores, a warp at a time: ldmatrix, stmatrix, mma and wmma.
#include "ptx/fragments.h"

enum { kFragmentAlignment = 32, kRowAlignment = 16 };

static lc_ptx_fragment fragment_of(const lc_ptx_instruction *in, int group, lc_ptx_role role,
                                   lc_ptx_type type) {
  const lc_ptx_operand *registers = in->operands;
  for (int i = 0; i < group; i++) {
    registers += in->groups[i];
  }
  const int m = in->shape[0];
  const int n = in->shape[1];
  const int k = in->shape[2];
  return (lc_ptx_fragment){registers,
                           in->groups[group],
                           type,
                           role == LC_PTX_B ? k : m,
                           role == LC_PTX_A ? k : n,
                           role,
                           in->operation != LC_PTX_MMA};
}

// Operand 0 is the result. Only a WMMA of float16 leaves its factors' type out.
static lc_ptx_fragment factor_of(const lc_ptx_instruction *in, int operand) {
  const lc_ptx_type half = {LC_PTX_FLOAT, 16, 1};
  const lc_ptx_role role = operand == 1 ? LC_PTX_A : operand == 2 ? LC_PTX_B : LC_PTX_SUMS;
  const lc_ptx_type type = in->type_count == 4   ? in->types[operand]
                           : role == LC_PTX_SUMS ? in->types[operand > 0]
                                                 : half;
  return fragment_of(in, operand, role, type);
}

static lc_ptx_fragment moved_fragment(const lc_ptx_instruction *in) {
  const lc_ptx_role role = LC_PTX_HAS(in, a)   ? LC_PTX_A
                           : LC_PTX_HAS(in, b) ? LC_PTX_B
                                               : LC_PTX_SUMS;
  return fragment_of(in, in->operation == LC_PTX_WMMA_STORE, role, in->types[0]);
}

static bool is_whole(const lc_ptx_fragment *part) {
  const int bits = part->rows * part->columns * part->type.bits;
  const int held = part->count * LC_PTX_LANES * 32;
  return part->type.bits <= 32 && part->type.count == 1 && bits && part->rows % 4 == 0 &&
         part->columns % 4 == 0 && part->rows * part->columns <= LC_PTX_MOST_ELEMENTS &&
         bits % (LC_PTX_LANES * 32) == 0 && (part->is_wmma ? held % bits == 0 : held == bits);
}

bool lc_ptx_is_known_matrix(const lc_ptx_instruction *in) {
  const int16_t *shape = in->shape;
  if (in->operation == LC_PTX_LDMATRIX || in->operation == LC_PTX_STMATRIX) {
    return shape[0] == 8 && shape[1] == 8 && !shape[2] && in->types[0].bits == 16 &&
           in->groups[in->operation == LC_PTX_STMATRIX] == in->vector &&
           lc_ptx_may_be_in(in, LC_PTX_SHARED);
  }
  if (in->operation == LC_PTX_WMMA_LOAD || in->operation == LC_PTX_WMMA_STORE) {
    const lc_ptx_fragment moved = moved_fragment(in);
    return is_whole(&moved) && in->space != LC_PTX_PARAMETER;
  }
  const bool is_wmma = in->operation == LC_PTX_WMMA;
  bool is_known = is_wmma || ((shape[0] == 16 || (shape[0] == 8 && shape[2] >= 16)) &&
                              shape[1] == 8 && !in->by_columns[0] && in->by_columns[1]);
  for (int operand = 0; operand < 4; operand++) {
    const lc_ptx_fragment part = factor_of(in, operand);
    is_known &= is_whole(&part) && shape[1] % 8 == 0 &&
                lc_ptx_is_known_product(factor_of(in, operand < 2 ? 0 : 3).type,
                                        factor_of(in, 1 + operand % 2).type);
  }
  return is_known;
}

static void multiply(lc_ptx_warp *warp, const lc_ptx_instruction *in) {
  lc_ptx_tile tiles[3];
  for (int i = 0; i < 3; i++) {
    const lc_ptx_fragment part = factor_of(in, i + 1);
    lc_ptx_collect(warp, &part, &tiles[i]);
  }
  lc_ptx_add_products(in, in->shape, tiles[LC_PTX_A].floats, tiles[LC_PTX_B].floats, in->shape[1],
                      &tiles[LC_PTX_SUMS]);
  const lc_ptx_fragment result = factor_of(in, 0);
  lc_ptx_distribute(warp, &result, &tiles[LC_PTX_SUMS]);
}

// Each of eight lanes gives the address of a row of an 8x8 matrix, and four lanes hold that row.
static void move_matrices(lc_ptx_warp *warp, const lc_ptx_instruction *in) {
  const bool is_load = in->operation == LC_PTX_LDMATRIX;
  const lc_ptx_operand *address = &in->operands[in->writes];
  const bool transposes = LC_PTX_HAS(in, trans);
  uint16_t rows[LC_PTX_LANES][8] = {{0}};
  if (warp->block->bank_report) {
    lc_ptx_count_banks(warp, in, address, ~0U >> (32 - 8 * in->vector), sizeof *rows);
  }
  for (int row = 0; is_load && row < 8 * in->vector; row++) {
    if (!lc_ptx_read(warp, in, lc_ptx_stamp(warp, row) | LC_PTX_MANY_LANES,
                     lc_ptx_address(warp, address, in->space, row), sizeof *rows, rows[row])) {
      return;
    }
  }
  for (int number = 0; number < in->vector; number++) {
    uint32_t *words = lc_ptx_lanes(warp, &in->operands[number + !is_load]);
    LC_PTX_EACH_LANE(lane) {
      uint16_t *low = transposes ? &rows[8 * number + lane % 4 * 2][lane / 4]
                                 : &rows[8 * number + lane / 4][lane % 4 * 2];
      uint16_t *high = transposes ? &rows[8 * number + lane % 4 * 2 + 1][lane / 4] : low + 1;
      if (is_load) {
        words[lane] = *low | (uint32_t)*high << 16;
      } else {
        *low = (uint16_t)words[lane];
        *high = (uint16_t)(words[lane] >> 16);
      }
    }
  }
  for (int row = 0; !is_load && row < 8 * in->vector; row++) {
    if (!lc_ptx_write(warp, in, lc_ptx_stamp(warp, row) | LC_PTX_MANY_LANES,
                      lc_ptx_address(warp, address, in->space, row), sizeof *rows, rows[row])) {
      return;
    }
  }
}

static void move_fragment(lc_ptx_warp *warp, const lc_ptx_instruction *in, bool has_values) {
  const lc_ptx_fragment part = moved_fragment(in);
  const int size = part.type.bits / 8;
  const uint64_t base = lc_ptx_address(warp, &in->operands[in->writes], in->space, 0);
  const uint64_t stride = lc_ptx_lanes(warp, &in->operands[in->operand_count - 1])[0];
  if (base % kFragmentAlignment || stride * size % kRowAlignment) {
    lc_ptx_stop(warp, in, 0, LC_PTX_FAULT,
                "a WMMA fragment is misaligned: it must start at a multiple of 32 bytes, with rows "
                "a multiple of 16 bytes apart");
    return;
  }
  for (int number = 0; number < lc_ptx_used_registers(&part); number++) {
    uint32_t *words = lc_ptx_lanes(warp, &part.registers[number]);
    LC_PTX_EACH_LANE(lane) {
      uint8_t bytes[4];
      memcpy(bytes, &words[lane], sizeof bytes);
      for (int at = 0, position = lc_ptx_position(&part, lane, number); at < 4;
           at += size, position++) {
        const uint64_t row = position / part.columns;
        const uint64_t column = position % part.columns;
        const uint64_t address =
            base + size * (in->by_columns[0] ? column * stride + row : row * stride + column);
        const uint32_t stamp = lc_ptx_stamp(warp, lane);
        if (in->writes
                ? !lc_ptx_read(warp, in, stamp, address, size, bytes + at)
                : !lc_ptx_write(warp, in, stamp, address, size, has_values ? bytes + at : NULL)) {
          return;
        }
      }
      if (in->writes) {
        memcpy(&words[lane], bytes, sizeof bytes);
      }
    }
  }
}

void lc_ptx_store_fragment(lc_ptx_warp *warp, const lc_ptx_instruction *in, bool has_values) {
  move_fragment(warp, in, has_values);
}

LC_PTX_HANDLER(lc_ptx_matrix) {
  (void)mask;
  if (in->operation == LC_PTX_MMA || in->operation == LC_PTX_WMMA) {
    multiply(warp, in);
  } else if (in->operation == LC_PTX_LDMATRIX || in->operation == LC_PTX_STMATRIX) {
    move_matrices(warp, in);
  } else {
    move_fragment(warp, in, true);
  }
}
