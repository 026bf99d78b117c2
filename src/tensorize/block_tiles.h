// What a GPU's pipelined products share, whichever instruction multiplies. A thread block computes
// one tile of the result. It walks the sum in steps, and copies each step's stretch of both factors
// into shared memory some steps ahead. The sums stay in registers, and meet their epilogue there.
//
// A family of programs chooses the tile and the warps, and then:
// 1. calls lc_plan_block, and lc_open_block, which leaves it the tile's three loops;
// 2. deals those out to warps and threads, and places the sums and the stage that stores them;
// 3. calls lc_fetch_factors, and once a step's statements are all there, lc_pipeline_block.
// warp_tiles.c, warpgroup_tiles.c and thread_tiles.c are such families.
//
// Stock TVM builds these programs rightly with or without `tirx.use_async_copy`; without it, every
// copy waits for its data. A copy is asynchronous only if it is a plain move of 4 to 16 aligned
// bytes, which an NCHW window, a row of odd length and a padded integer factor are not.
#ifndef LOOPCAST_TENSORIZE_BLOCK_TILES_H
#define LOOPCAST_TENSORIZE_BLOCK_TILES_H

#include "tensorize/program.h"

// The first knobs of such a sketch. A family numbers its own from LC_BLOCK_KNOB_COUNT on.
enum {
  LC_STAGES_KNOB,
  LC_SPLITS_KNOB,
  LC_GROUP_KNOB,
  LC_SOURCE_KNOB,
  LC_BLOCK_KNOB_COUNT = LC_SOURCE_KNOB + 2
};

// What a block copies a factor from.
typedef enum lc_source {
  LC_IN_PLACE,  // The kernel's argument. Padding, and any other producer, happen on the way.
  LC_PACKED,    // A padded copy in the mapping's axes, which an earlier kernel makes.
  LC_PRODUCED,  // Its producer's result, which an earlier kernel makes.
} lc_source;

// In the order of the mapped roles.
enum { LC_TILE_ROWS, LC_TILE_LANES, LC_TILE_DEPTH };

typedef struct lc_block_tile {
  // The family sets these:
  lc_script *script;
  const lc_mapping *mapping;
  int64_t sides[3];  // The depth is that of one step.
  int64_t warps;
  // lc_plan_block:
  int64_t splits;    // Blocks that share one tile's sum. A last kernel adds their parts up.
  int64_t steps;     // Of one block.
  int64_t stages;    // Steps that are in shared memory at a time.
  int64_t group;     // Rows of tiles that consecutive blocks take, so that they meet in L2.
  int64_t resident;  // Blocks on one SM, as far as shared memory and the grid decide.
  bool is_swizzled[2];
  // lc_open_block:
  lc_source sources[2];
  lc_item *product;     // It sums into a thread's own buffer,
  lc_item *epilogue;    // which this, unless it is NULL, computes from into another,
  lc_item *store;       // which this moves to global memory.
  lc_item *fetches[2];  // They fill shared memory.
  lc_item *step_loop;
  lc_item *loops[3];  // Over the tile. The step loop is between the lanes and the depth.
  // lc_fetch_factors:
  double fetch_registers;
} lc_block_tile;

// A factor's tile in shared memory.
typedef struct lc_shared_tile {
  int64_t rows;
  int64_t row_elements;
  int64_t element_bytes;
  bool is_depth_last;
  int64_t panel;  // If not 0, rows are cut to this length, and each panel's lie together.
} lc_shared_tile;

lc_shared_tile lc_shared_tile_of(const lc_block_tile *block, int factor);

void lc_add_block_knobs(lc_sketch *sketch);
// The most units that a side of the tile may have: under twice as many as its extent needs.
int64_t lc_most_units(const lc_mapping *mapping, int side, int64_t unit);
// The mapping's own three axes in their order, with m for rows, n for lanes and k for depth.
void lc_spell_order(const lc_mapping *mapping, char order[4]);

// Settles the knobs that go with the tile, and applies the rules on shared memory.
void lc_plan_block(lc_block_tile *block);
void lc_open_block(lc_block_tile *block);
void lc_fetch_factors(lc_block_tile *block);
// After its two fetches, a step must have one statement: or else a loop `inner` of two loads and a
// statement that uses them, in which case each pass also loads for the next. A wgmma is two
// statements to TVM, of which the second waits for it a step later.
void lc_pipeline_block(const lc_block_tile *block, lc_item *inner);
// Adds to the transcript's notes, if there is one.
void lc_note_block(const lc_block_tile *block);

#endif
