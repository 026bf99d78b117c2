// The instructions that contractions are mapped onto, as data.
#ifndef LOOPCAST_TENSORIZE_INTRINSICS_H
#define LOOPCAST_TENSORIZE_INTRINSICS_H

#include "loopcast/nest.h"

// Which kind of program uses an intrinsic.
typedef enum lc_family {
  LC_VECTORS,  // A CPU's.
  LC_WMMA,     // fragments.c
  LC_MMA,      // warp_tiles.c
  LC_WGMMA,    // warpgroup_tiles.c
  LC_FMA,      // thread_tiles.c
} lc_family;

// One instruction adds, to each of `rows` x `lanes` sums, `depth` products. On a CPU the row's
// factor is broadcast, and a tile of several instructions is unrolled around it.
typedef struct lc_intrinsic {
  const char *name;
  lc_family family;
  const char *needs;    // LLVM's features, with commas between; or the least CUDA architecture.
  lc_dtype factors[2];  // In either order.
  lc_dtype sum;
  lc_dtype widened;  // What the factors are packed as, or LC_OTHER if they stay as they are.
  int rows;
  int lanes;
  int depth;
  int registers;    // Vector registers; on a GPU, the 32-bit ones of a thread.
  int temporaries;  // Those that the instruction needs beside its operands.
  // LLVM's intrinsic; empty if a plain multiply-add or TVM's call gives it. Of two, with a comma
  // between, the first sums pairs of products in 16 bits, and the second sums pairs of those.
  const char *callee;
  const char *evidence;  // A pattern that the instruction's line of assembly or source matches.
} lc_intrinsic;

// The best come first.
extern const lc_intrinsic lc_intrinsics[];
extern const int lc_intrinsic_count;

// Whether its programs are those of block_tiles.h.
static inline bool lc_is_pipelined(const lc_intrinsic *intrinsic) {
  return intrinsic->family >= LC_MMA;
}

// Whether it is exact only for a contraction that `has_bounded_pairs`.
bool lc_needs_bounded_pairs(const lc_intrinsic *intrinsic);

// Whether every GPU that has it has cp.async too.
bool lc_has_async_copies(const lc_intrinsic *intrinsic);

// The first that takes these types, of those whose bits are set in `available`; or NULL.
const lc_intrinsic *lc_choose_intrinsic(uint64_t available, const lc_dtype *factors, lc_dtype sum);

#endif
