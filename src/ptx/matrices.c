// Tensor cores: ldmatrix, stmatrix, mma and wmma. Products are summed in float32 or int32, in the
// order of their depth. A GPU rounds them a little differently.
#include "base/narrow.h"
#include "ptx/machine.h"

enum { kA, kB, kC, kMostElements = 1024, kFragmentAlignment = 32, kRowAlignment = 16 };

// One operand of a product, as its warp holds it.
typedef struct fragment {
  const lc_ptx_operand *registers;
  int count;  // Of its registers.
  lc_ptx_type type;
  int rows;
  int columns;
  int role;
} fragment;

// In row-major order.
typedef union matrix {
  float floats[kMostElements];
  uint32_t integers[kMostElements];
} matrix;

static fragment fragment_of(const lc_ptx_instruction *in, int group, int role, lc_ptx_type type) {
  const lc_ptx_operand *registers = in->operands;
  for (int i = 0; i < group; i++) {
    registers += in->groups[i];
  }
  const int m = in->shape[0];
  const int n = in->shape[1];
  const int k = in->shape[2];
  return (fragment){registers,          in->groups[group],  type,
                    role == kB ? k : m, role == kA ? k : n, role};
}

// Operand 0 is the result. Only a WMMA of float16 leaves its factors' type out.
static fragment factor_of(const lc_ptx_instruction *in, int operand) {
  const lc_ptx_type half = {LC_PTX_FLOAT, 16, 1};
  const int role = operand == 1 ? kA : operand == 2 ? kB : kC;
  const lc_ptx_type type = in->type_count == 4 ? in->types[operand]
                           : role == kC        ? in->types[operand > 0]
                                               : half;
  return fragment_of(in, operand, role, type);
}

static fragment moved_fragment(const lc_ptx_instruction *in) {
  const int role = LC_PTX_HAS(in, a) ? kA : LC_PTX_HAS(in, b) ? kB : kC;
  return fragment_of(in, in->operation == LC_PTX_WMMA_STORE, role, in->types[0]);
}

// WMMA holds its float16 factors twice or more.
static bool is_whole(const fragment *part, bool may_repeat) {
  const int bits = part->rows * part->columns * part->type.bits;
  const int held = part->count * LC_PTX_LANES * 32;
  return part->type.bits <= 32 && part->type.count == 1 && bits &&
         part->rows * part->columns <= kMostElements &&
         (may_repeat ? held % bits == 0 : held == bits);
}

bool lc_ptx_is_known_matrix(const lc_ptx_instruction *in) {
  const int16_t *shape = in->shape;
  if (in->operation == LC_PTX_LDMATRIX || in->operation == LC_PTX_STMATRIX) {
    return shape[0] == 8 && shape[1] == 8 && !shape[2] && in->types[0].bits == 16 &&
           in->groups[in->operation == LC_PTX_STMATRIX] == in->vector &&
           lc_ptx_may_be_in(in, LC_PTX_SHARED);
  }
  if (in->operation == LC_PTX_WMMA_LOAD || in->operation == LC_PTX_WMMA_STORE) {
    const fragment moved = moved_fragment(in);
    return is_whole(&moved, true) && in->space != LC_PTX_PARAMETER;
  }
  const bool is_wmma = in->operation == LC_PTX_WMMA;
  bool is_known = is_wmma || ((shape[0] == 16 || (shape[0] == 8 && shape[2] >= 16)) &&
                              shape[1] == 8 && !in->by_columns[0] && in->by_columns[1]);
  const bool is_integer = in->types[0].kind & LC_PTX_INTEGER;
  for (int operand = 0; operand < 4; operand++) {
    const fragment part = factor_of(in, operand);
    is_known &= is_whole(&part, is_wmma) && is_integer == (bool)(part.type.kind & LC_PTX_INTEGER);
  }
  return is_known;
}

// Where the first element of a lane's register belongs, in an mma's matrix. The rest follow it
// along the depth, or in a result along the row.
static int mma_position(const fragment *part, int lane, int number) {
  const int packed = 32 / part->type.bits;
  const int group = lane / 4;
  if (part->role == kB) {
    return (number * 4 + lane % 4) * packed * part->columns + group;
  }
  if (part->role == kC) {
    return (group + number * packed / 2 * 8) * part->columns + lane % 4 * 2 + number * packed % 2;
  }
  const int halves = part->rows / 8;
  return (group + number % halves * 8) * part->columns + (number / halves * 4 + lane % 4) * packed;
}

// WMMA's layout is not specified, so any serves that loads, products and stores agree on.
static int wmma_position(const fragment *part, int lane, int number) {
  return (number * LC_PTX_LANES + lane) * (32 / part->type.bits);
}

static int used_registers(const fragment *part) {
  return part->rows * part->columns * part->type.bits / (LC_PTX_LANES * 32);
}

// As a float's bits or as an int32.
static void widen(lc_ptx_type type, const uint32_t *words, int shift, uint32_t *wide) {
  if (type.kind == LC_PTX_FLOAT && type.bits == 16) {
    LC_PTX_EACH_LANE(lane) {
      wide[lane] = lc_bits_of_float(lc_float_of_half(words[lane] >> shift));
    }
    return;
  }
  const uint32_t kept = type.kind == LC_PTX_TF32 ? ~0U << 13 : ~0U >> (32 - type.bits);
  const uint32_t sign = type.kind == LC_PTX_SIGNED ? 1U << (type.bits - 1) : 0;
  const int raised = type.kind == LC_PTX_BFLOAT ? 16 : 0;
  LC_PTX_EACH_LANE(lane) {
    wide[lane] = (((words[lane] >> shift & kept) ^ sign) - sign) << raised;
  }
}

static int locate_register(const lc_ptx_instruction *in, const fragment *part, int number,
                           int *positions) {
  const bool is_mma = in->operation == LC_PTX_MMA;
  // A position is linear in a lane's group of four, and in its place within that.
  int (*position)(const fragment *, int, int) = is_mma ? mma_position : wmma_position;
  const int first = position(part, 0, number);
  const int by_place = position(part, 1, number) - first;
  const int by_group = position(part, 4, number) - first;
  LC_PTX_EACH_LANE(lane) {
    positions[lane] = first + lane % 4 * by_place + lane / 4 * by_group;
  }
  return is_mma && part->role == kB ? part->columns : 1;
}

static void collect(const lc_ptx_warp *warp, const lc_ptx_instruction *in, int operand,
                    matrix *to) {
  const fragment part = factor_of(in, operand);
  for (int number = 0; number < used_registers(&part); number++) {
    int positions[LC_PTX_LANES];
    const int step = locate_register(in, &part, number, positions);
    for (int element = 0; element < 32 / part.type.bits; element++) {
      uint32_t wide[LC_PTX_LANES];
      widen(part.type, lc_ptx_lanes(warp, &part.registers[number]), element * part.type.bits, wide);
      LC_PTX_EACH_LANE(lane) {
        to->integers[positions[lane] + element * step] = wide[lane];
      }
    }
  }
}

static void distribute(lc_ptx_warp *warp, const lc_ptx_instruction *in, const matrix *sums) {
  const fragment part = factor_of(in, 0);
  for (int number = 0; number < used_registers(&part); number++) {
    int positions[LC_PTX_LANES];
    locate_register(in, &part, number, positions);
    uint32_t *words = lc_ptx_lanes(warp, &part.registers[number]);
    LC_PTX_EACH_LANE(lane) {
      const int at = positions[lane];
      words[lane] = part.type.bits == 32
                        ? sums->integers[at]
                        : (uint32_t)(lc_ptx_encode_float(part.type, sums->floats[at]) |
                                     lc_ptx_encode_float(part.type, sums->floats[at + 1]) << 16);
    }
  }
}

// Of 8 columns at a time, which every shape has a multiple of.
static void add_float_products(const int16_t *shape, const float *a, const float *b, float *sums) {
  for (int row = 0; row < shape[0]; row++) {
    for (int first = 0; first + 8 <= shape[1]; first += 8) {
      float totals[8] = {0};
      for (int k = 0; k < shape[2]; k++) {
        for (int i = 0; i < 8; i++) {
          totals[i] += a[row * shape[2] + k] * b[k * shape[1] + first + i];
        }
      }
      for (int i = 0; i < 8; i++) {
        sums[row * shape[1] + first + i] += totals[i];
      }
    }
  }
}

// The products of bytes, and the sum of a few dozen of them, are exact in float32.
static void add_integer_products(const lc_ptx_instruction *in, matrix *factors, matrix *sums) {
  const int16_t *shape = in->shape;
  for (int operand = 0; operand < 2; operand++) {
    for (int i = 0; i < shape[operand] * shape[2]; i++) {
      factors[operand].floats[i] = (float)(int32_t)factors[operand].integers[i];
    }
  }
  float products[kMostElements];
  memset(products, 0, sizeof(float) * shape[0] * shape[1]);
  add_float_products(shape, factors[0].floats, factors[1].floats, products);
  for (int i = 0; i < shape[0] * shape[1]; i++) {
    const int64_t sum = (int64_t)(int32_t)sums->integers[i] + (int64_t)products[i];
    const int64_t clamped = sum > INT32_MAX ? INT32_MAX : sum < INT32_MIN ? INT32_MIN : sum;
    sums->integers[i] = (uint32_t)(LC_PTX_HAS(in, satfinite) ? clamped : sum);
  }
}

static void multiply(lc_ptx_warp *warp, const lc_ptx_instruction *in) {
  matrix operands[3];
  for (int i = 0; i < 3; i++) {
    collect(warp, in, i + 1, &operands[i]);
  }
  if (in->types[0].kind & LC_PTX_INTEGER) {
    add_integer_products(in, operands, &operands[kC]);
  } else {
    add_float_products(in->shape, operands[kA].floats, operands[kB].floats, operands[kC].floats);
  }
  distribute(warp, in, &operands[kC]);
}

// Each of eight lanes gives the address of a row of an 8x8 matrix, and four lanes hold that row.
static void move_matrices(lc_ptx_warp *warp, const lc_ptx_instruction *in) {
  const bool is_load = in->operation == LC_PTX_LDMATRIX;
  const lc_ptx_operand *address = &in->operands[in->writes];
  const bool transposes = LC_PTX_HAS(in, trans);
  uint16_t rows[LC_PTX_LANES][8];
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
  const fragment part = moved_fragment(in);
  const int size = part.type.bits / 8;
  const uint64_t base = lc_ptx_address(warp, &in->operands[in->writes], in->space, 0);
  const uint64_t stride = lc_ptx_lanes(warp, &in->operands[in->operand_count - 1])[0];
  if (base % kFragmentAlignment || stride * size % kRowAlignment) {
    lc_ptx_stop(warp, in, 0, LC_PTX_FAULT,
                "a WMMA fragment is misaligned: it must start at a multiple of 32 bytes, with rows "
                "a multiple of 16 bytes apart");
    return;
  }
  for (int number = 0; number < used_registers(&part); number++) {
    uint32_t *words = lc_ptx_lanes(warp, &part.registers[number]);
    LC_PTX_EACH_LANE(lane) {
      uint8_t bytes[4];
      memcpy(bytes, &words[lane], sizeof bytes);
      for (int at = 0, position = wmma_position(&part, lane, number); at < 4;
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
