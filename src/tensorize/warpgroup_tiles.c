// A program on the tensor cores of sm_90, within the pipeline of block_tiles.h. Four warps issue
// each `wgmma` together. It reads both factors from shared memory, and runs on while they start the
// next copies. To TVM each warp multiplies its own 16 rows by all the tile's lanes.
//
// Factors of 16 bits have the 128-byte swizzle, in either major order. Bytes have none, and lie in
// columns of 16. There are no bulk tensor copies, and no warps that only load.
#include <inttypes.h>
#include <stdio.h>

#include "tensorize/warp_sums.h"

static const int64_t kGroups[] = {1, 2, 3, 4};
static const int64_t kLanes[] = {64, 128, 192, 256};

enum { kGroupsKnob = LC_BLOCK_KNOB_COUNT, kLanesKnob };

static void choose_shape(lc_block_tile *block) {
  const lc_mapping *mapping = block->mapping;
  const lc_intrinsic *intrinsic = mapping->intrinsic;
  block->sides[LC_TILE_ROWS] =
      intrinsic->rows * lc_script_value(block->script, kGroupsKnob,
                                        lc_most_units(mapping, LC_TILE_ROWS, intrinsic->rows));
  block->sides[LC_TILE_LANES] =
      lc_script_value(block->script, kLanesKnob, lc_most_units(mapping, LC_TILE_LANES, 1));
  block->sides[LC_TILE_DEPTH] = intrinsic->depth;
  block->warps = block->sides[LC_TILE_ROWS] / LC_FRAGMENT_ROWS;
  lc_plan_block(block);
}

// Gives the registers of one thread.
static double check_registers(const lc_block_tile *block) {
  const double sums = (double)(LC_FRAGMENT_ROWS * block->sides[LC_TILE_LANES]) / LC_WARP_SIZE;
  const double registers = block->mapping->intrinsic->temporaries + sums + block->fetch_registers;
  lc_check_warps(&block->script->schedule, block->mapping, (double)block->warps, registers);
  return registers;
}

static void write_program(lc_script *script, const void *sketch_state) {
  const lc_mapping *mapping = sketch_state;
  lc_block_tile block = {script, mapping, .warps = 0};
  choose_shape(&block);
  check_registers(&block);
  if (lc_script_is_stuck(script)) {
    return;
  }
  char order[4];
  lc_spell_order(mapping, order);
  lc_open_block(&block);
  lc_item *warp_loop = lc_script_split(script, &block.loops[LC_TILE_ROWS], LC_FRAGMENT_ROWS);
  lc_item *loops[4] = {block.step_loop};
  for (int i = 0; i < 3; i++) {
    loops[1 + i] = block.loops[order[i] == 'k' ? LC_TILE_DEPTH : order[i] == 'n'];
  }
  lc_script_reorder(script, loops, 4);
  lc_script_mark(script, warp_loop, LC_LOOP_THREAD_Y);
  lc_item *take = lc_place_sums(&block, warp_loop);
  lc_fetch_factors(&block);
  const int64_t lanes = block.sides[LC_TILE_LANES];
  char prefix[64];
  snprintf(prefix, sizeof prefix, "%s.%" PRId64, mapping->intrinsic->name, lanes);
  lc_tensorize_sums(&block, take, lanes, check_registers(&block), prefix);
  lc_script_tensorize(script, loops[1], "%s.sum.%s.%s.%d", prefix, order,
                      lc_dtypes[mapping->contraction->dtypes[0]].text, (int)mapping->lane_class);
  lc_pipeline_block(&block, NULL);
  lc_note_tile(script, mapping,
               (lc_tile){mapping->intrinsic->rows, (int)lanes, mapping->intrinsic->depth});
  lc_note_block(&block);
}

static lc_status apply(const lc_sketch *sketch, lc_application *application, lc_error *error) {
  (void)error;
  return lc_script_apply(write_program, sketch, application);
}

static const lc_sketch_kind kKind = {.name = "warpgroup_tiles",
                                     .origin = LC_GENERATED,
                                     .cost = 1,
                                     .apply = apply,
                                     .describe = lc_describe_mapped_sketch};

void lc_sketch_warpgroup_tiles(lc_mapping *mapping, lc_sketch *sketch) {
  sketch->kind = &kKind;
  sketch->state = mapping;
  lc_add_block_knobs(sketch);
  LC_ADD_VALUES(sketch, "warpgroups", kGroups);
  LC_ADD_VALUES(sketch, "lanes", kLanes);
}
