// The sums of a pipelined program on tensor cores, which are spread over each warp's registers in
// fragments of 16 rows. Each thread takes those that it holds, two at a time, through the epilogue
// to global memory.
#ifndef LOOPCAST_TENSORIZE_WARP_SUMS_H
#define LOOPCAST_TENSORIZE_WARP_SUMS_H

#include "tensorize/block_tiles.h"

enum { LC_FRAGMENT_ROWS = 16 };

// The stage's last two loops. False if the script is stuck.
bool lc_find_sides(lc_script *script, lc_item *item, lc_item **sides);
// Puts the sums in fragments, and their store in the loop over warps. Gives the stage between them.
lc_item *lc_place_sums(const lc_block_tile *block, lc_item *warp_loop);
// Hands the sums' start, and that stage, to the intrinsics `PREFIX.fill.BLOCKS` and `PREFIX.take`.
// A fragment has `lanes` columns, and a thread needs about so many `registers`.
void lc_tensorize_sums(const lc_block_tile *block, lc_item *take, int64_t lanes, double registers,
                       const char *prefix);

#endif
