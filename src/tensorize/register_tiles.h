// A CPU's program around a tile of sums that stays in registers. From the outside in:
//
//   task    outer axes, and the first level of lanes and rows; these run in parallel
//   block   a stretch of the longest summed axis
//   panel   the second level of lanes
//   band    the second level of rows, along their first axis, then along the others
//   tile    the third level of lanes
//           the summed axes, and the tile itself, unrolled
//
// Each copy is made at one of these sites, or ahead of them all, or when the kernel is compiled, or
// not at all. packing.c sees to the copies, and register_tiles.c to the loops.
#ifndef LOOPCAST_TENSORIZE_REGISTER_TILES_H
#define LOOPCAST_TENSORIZE_REGISTER_TILES_H

#include "tensorize/program.h"

typedef enum site {
  kInPlace,
  kCompiled,
  kRoot,
  kTask,
  kBlock,
  kPanel,
  kBand,
  kRows,
  kTile,
  kSiteCount
} site;

// The choices, in the order of their knobs. Those of the tilings follow.
enum {
  kTileKnob,
  kSiteKnob,
  kProducerKnob = kSiteKnob + LC_OPERAND_COUNT,
  kOrderKnob,
  kWalkKnob,
  kGatherKnob,
  kUnrollKnob
};

// A loop of the tiled sum, before it is blocked.
typedef struct tiled_axis {
  const lc_mapped_axis *whole;
  lc_new_axis part;
  bool is_inner;  // Within the tile.
  lc_item *loop;
} tiled_axis;

typedef struct program {
  lc_script *script;
  const lc_mapping *mapping;
  lc_operands operands;
  lc_tile tile;
  site sites[LC_OPERAND_COUNT];
  int rank;
  tiled_axis axes[LC_MAX_CONTRACTION_RANK + 3];
  lc_item *at[kSiteCount];  // The loop of each site, or the nearest outside it; NULL for the root.
  int task_loops;
  lc_items order;  // The sum's loops, from the outside in.
  lc_item *first_summed;
  lc_item *lanes;
  lc_item *streams;  // Over the panels that a tile with no rows reads at once; or NULL.
} program;

static inline bool is_summed(const lc_mapped_axis *axis) {
  return axis->role == LC_MAPPED_SUM || axis->role == LC_MAPPED_DEPTH;
}

static inline bool has_lanes(const lc_mapping *mapping, int operand) {
  return mapping->lanes & mapping->contraction->indexing[operand];
}

// From kSiteKnob to kGatherKnob. `summed` counts the summed axes that are loops.
void lc_add_packing_knobs(const lc_mapping *mapping, int summed, lc_sketch *sketch);
// Given the tile, chooses the sites, and gives the sum its tiled axes and its operands' copies.
void lc_pack_operands(program *state);
// Once the sites have their loops, moves the copies there and schedules all stages but the sum.
void lc_place_copies(program *state);

#endif
