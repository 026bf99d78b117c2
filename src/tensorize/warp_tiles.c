// A program on the tensor cores of sm_80 and later, within the pipeline of block_tiles.h. Each warp
// loads fragments with `ldmatrix`, and multiplies them with `mma.sync`.
#include "base/numbers.h"
#include "tensorize/warp_sums.h"

static const int64_t kWarps[] = {1, 2, 4, 8};
static const int64_t kFragments[] = {1, 2, 3, 4, 6, 8};
static const int64_t kDepths[] = {1, 2, 4, 8};
static const int64_t kNoOrYes[] = {0, 1};
// With more fragments of 16-bit sums, nvcc leaves their array on the stack.
enum { kMostNarrowFragments = 16 };

// The first two are each one for the rows, and one for the lanes.
enum {
  kFragmentsKnob = LC_BLOCK_KNOB_COUNT,
  kWarpsKnob = kFragmentsKnob + 2,
  kDepthKnob = kWarpsKnob + 2,
  kAheadKnob
};

typedef struct program {
  lc_block_tile block;
  lc_block_shape shape;
  bool loads_ahead;  // Fragments for the next pass load while this one multiplies.
  lc_item *warp_loop;
  lc_item *pass_loop;  // Over the fragments in a step's depth.
  lc_item *tile;       // The outermost of the intrinsic's loops.
} program;

static void choose_shape(program *state) {
  lc_block_tile *block = &state->block;
  const lc_intrinsic *intrinsic = block->mapping->intrinsic;
  lc_block_shape *shape = &state->shape;
  const int units[] = {intrinsic->rows, intrinsic->lanes, intrinsic->depth};
  for (int side = 0; side < 3; side++) {
    const int64_t most = lc_most_units(block->mapping, side, units[side]);
    if (side == LC_TILE_DEPTH) {
      shape->depth = lc_script_value(block->script, kDepthKnob, most);
      block->sides[side] = shape->depth * units[side];
    } else {
      const bool is_limited = side == LC_TILE_LANES && intrinsic->sum == LC_FLOAT16;
      const int64_t room = is_limited ? kMostNarrowFragments / shape->fragments[0] : most;
      shape->fragments[side] =
          lc_script_value(block->script, kFragmentsKnob + side, lc_min(most, room));
      shape->warps[side] =
          lc_script_value(block->script, kWarpsKnob + side, most / shape->fragments[side]);
      block->sides[side] = shape->warps[side] * shape->fragments[side] * units[side];
    }
  }
  block->warps = shape->warps[0] * shape->warps[1];
  lc_plan_block(block);
  // With two stages, TVM would wait for the first copies before it has started them.
  state->loads_ahead =
      lc_script_value(block->script, kAheadKnob, block->stages > 2 && shape->depth > 1);
}

// Roughly the most that a thread needs.
static double count_registers(const program *state) {
  enum { kOperandRegisters = 4 };
  const lc_block_tile *block = &state->block;
  const lc_intrinsic *intrinsic = block->mapping->intrinsic;
  const int64_t *fragments = state->shape.fragments;
  const int64_t sums = fragments[0] * fragments[1] * 2 * lc_dtypes[intrinsic->sum].bytes;
  const int64_t operands =
      (fragments[0] + fragments[1]) * kOperandRegisters * (1 + state->loads_ahead);
  return (double)(intrinsic->temporaries + sums + operands) + block->fetch_registers;
}

static void check_registers(const program *state) {
  const lc_block_tile *block = &state->block;
  lc_check_warps(&block->script->schedule, block->mapping, (double)block->warps,
                 count_registers(state));
}

static void arrange_loops(program *state, const char *order) {
  lc_block_tile *block = &state->block;
  lc_script *script = block->script;
  const lc_intrinsic *intrinsic = block->mapping->intrinsic;
  lc_item **inner = block->loops;
  lc_item *fragments[] = {lc_script_split(script, &inner[LC_TILE_ROWS], intrinsic->rows),
                          lc_script_split(script, &inner[LC_TILE_LANES], intrinsic->lanes)};
  state->pass_loop = lc_script_split(script, &inner[LC_TILE_DEPTH], intrinsic->depth);
  lc_item *loops[9] = {[2] = block->step_loop, state->pass_loop};
  for (int side = 0; side < 2; side++) {
    loops[side] = lc_script_split(script, &fragments[side], state->shape.fragments[side]);
    loops[4 + side] = fragments[side];
  }
  for (int i = 0; i < 3; i++) {
    loops[6 + i] = inner[order[i] == 'k' ? LC_TILE_DEPTH : order[i] == 'n'];
  }
  lc_script_reorder(script, loops, 9);
  state->tile = loops[6];
  state->warp_loop = lc_script_fuse(script, loops, 2);
  lc_script_mark(script, state->warp_loop, LC_LOOP_THREAD_Y);
  for (int i = 3; i < 6; i++) {
    lc_script_mark(script, loops[i], LC_LOOP_UNROLLED);
  }
}

// Gives the loop at which one fragment starts.
static lc_item *cut_into_fragments(const program *state, lc_item *load, const char *axes) {
  lc_script *script = state->block.script;
  const lc_intrinsic *intrinsic = state->block.mapping->intrinsic;
  lc_item *parts[4];
  lc_find_sides(script, load, parts + 2);
  for (int i = 0; i < 2; i++) {
    parts[i] = lc_script_split(script, &parts[i + 2],
                               axes[i] == 'k' ? intrinsic->depth : intrinsic->lanes);
  }
  lc_script_reorder(script, parts, 4);
  lc_script_mark(script, parts[0], LC_LOOP_UNROLLED);
  lc_script_mark(script, parts[1], LC_LOOP_UNROLLED);
  return parts[2];
}

static void tensorize(const program *state, const char *order, lc_item *const *loads) {
  const lc_block_tile *block = &state->block;
  lc_script *script = block->script;
  const char *name = block->mapping->intrinsic->name;
  const lc_dtype *dtypes = block->mapping->contraction->dtypes;
  const int of_lanes = block->mapping->lane_class;
  lc_item *starts[2];
  const char *axes[2];
  for (int factor = 0; factor < 2; factor++) {
    axes[factor] =
        factor == of_lanes ? (order[2] == 'k' ? "nk" : "kn") : (order[0] == 'k' ? "km" : "mk");
    starts[factor] = cut_into_fragments(state, loads[factor], axes[factor]);
  }
  for (int factor = 0; factor < 2; factor++) {
    lc_script_tensorize(script, starts[factor], "%s.load.%s.%s.%s", name, axes[factor],
                        lc_dtypes[dtypes[factor]].text,
                        block->is_swizzled[factor] ? "swizzled" : "padded");
  }
  lc_script_tensorize(script, state->tile, "%s.sum.%s.%s.%d", name, order,
                      lc_dtypes[dtypes[0]].text, of_lanes);
}

static void write_program(lc_script *script, const void *sketch_state) {
  const lc_mapping *mapping = sketch_state;
  program state = {.block = {script, mapping, .warps = 0}};
  lc_block_tile *block = &state.block;
  choose_shape(&state);
  check_registers(&state);
  if (lc_script_is_stuck(script)) {
    return;
  }
  char order[4];
  lc_spell_order(mapping, order);
  lc_open_block(block);
  arrange_loops(&state, order);
  lc_item *loads[2];
  for (int factor = 0; factor < 2; factor++) {
    loads[factor] = lc_script_cache(script, block->product, factor, LC_SCOPE_FRAGMENT, "local");
  }
  lc_item *take = lc_place_sums(block, state.warp_loop);
  for (int factor = 0; factor < 2; factor++) {
    lc_script_compute_at(script, loads[factor], state.pass_loop);
  }
  lc_fetch_factors(block);
  check_registers(&state);
  lc_tensorize_sums(block, take, mapping->intrinsic->lanes, count_registers(&state),
                    mapping->intrinsic->name);
  tensorize(&state, order, loads);
  lc_pipeline_block(block, state.loads_ahead ? state.pass_loop : NULL);
  lc_note_tile(script, mapping,
               (lc_tile){(int)state.shape.fragments[0] * mapping->intrinsic->rows,
                         (int)state.shape.fragments[1] * mapping->intrinsic->lanes,
                         mapping->intrinsic->depth});
  lc_note_block(block);
}

static lc_status apply(const lc_sketch *sketch, lc_application *application, lc_error *error) {
  (void)error;
  return lc_script_apply(write_program, sketch, application);
}

static const lc_sketch_kind kKind = {.name = "warp_tiles",
                                     .origin = LC_GENERATED,
                                     .cost = 1,
                                     .apply = apply,
                                     .describe = lc_describe_mapped_sketch};

void lc_sketch_warp_tiles(lc_mapping *mapping, lc_sketch *sketch) {
  sketch->kind = &kKind;
  sketch->state = mapping;
  lc_add_block_knobs(sketch);
  LC_ADD_VALUES(sketch, "row_fragments", kFragments);
  LC_ADD_VALUES(sketch, "lane_fragments", kFragments);
  LC_ADD_VALUES(sketch, "row_warps", kWarps);
  LC_ADD_VALUES(sketch, "lane_warps", kWarps);
  LC_ADD_VALUES(sketch, "depth_fragments", kDepths);
  LC_ADD_VALUES(sketch, "loads_ahead", kNoOrYes);
}
