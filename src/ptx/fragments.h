// Matrices that are spread over the registers of a warp, and their products. These are summed in
// float32 or int32, in the order of their depth. A GPU rounds them a little differently.
#ifndef LOOPCAST_PTX_FRAGMENTS_H
#define LOOPCAST_PTX_FRAGMENTS_H

#include "ptx/machine.h"

enum { LC_PTX_MOST_ELEMENTS = 1024 };

typedef enum lc_ptx_role { LC_PTX_A, LC_PTX_B, LC_PTX_SUMS } lc_ptx_role;

typedef struct lc_ptx_fragment {
  const lc_ptx_operand *registers;
  int count;  // Of its registers.
  lc_ptx_type type;
  int rows;
  int columns;
  lc_ptx_role role;
  bool is_wmma;  // Otherwise it is laid out as mma has it.
} lc_ptx_fragment;

// In row-major order. Factors are always floats, which hold bytes exactly.
typedef union lc_ptx_tile {
  float floats[LC_PTX_MOST_ELEMENTS];
  uint32_t integers[LC_PTX_MOST_ELEMENTS];
} lc_ptx_tile;

// Of the first registers. WMMA holds its float16 factors twice or more.
static inline int lc_ptx_used_registers(const lc_ptx_fragment *part) {
  return part->rows * part->columns * part->type.bits / (LC_PTX_LANES * 32);
}

bool lc_ptx_is_known_product(lc_ptx_type sums, lc_ptx_type factor);
// Where the first element of a lane's register belongs in the tile.
int lc_ptx_position(const lc_ptx_fragment *part, int lane, int number);
// Takes from each of 32 words the factor that starts at bit `shift`.
void lc_ptx_widen(lc_ptx_type type, const uint32_t *words, int shift, float *wide);
void lc_ptx_collect(const lc_ptx_warp *warp, const lc_ptx_fragment *part, lc_ptx_tile *tile);
void lc_ptx_distribute(lc_ptx_warp *warp, const lc_ptx_fragment *part, const lc_ptx_tile *sums);
// `shape` has the rows, the columns and the depth. Rows of `b` are `stride` apart.
void lc_ptx_add_products(const lc_ptx_instruction *in, const int16_t *shape, const float *a,
                         const float *b, int stride, lc_ptx_tile *sums);

#endif
