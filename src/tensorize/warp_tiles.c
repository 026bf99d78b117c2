// A program on the tensor cores of sm_80 and later, within the pipeline of block_tiles.h. Each warp
// loads fragments with `ldmatrix`, and multiplies them with `mma.sync`. Then each thread takes the
// sums that it holds, two at a time, through the epilogue to global memory.
#include "base/numbers.h"
#include "tensorize/block_tiles.h"

static const int64_t kWarps[] = {1, 2, 4, 8};
static const int64_t kFragments[] = {1, 2, 3, 4, 6, 8};
static const int64_t kDepths[] = {1, 2, 4, 8};
static const int64_t kNoOrYes[] = {0, 1};
// A spill costs more than one block fewer on an SM.
static const double kRegisterMargin = 1.1;
enum { kLargestLaunchBound = 4 };  // The intrinsics have a variant for each.
// With more fragments of 16-bit sums, nvcc leaves their array on the stack.
enum { kMostNarrowFragments = 16 };

// The first two are each one for the rows, and one for the lanes.
enum {
  kFragmentsKnob = LC_BLOCK_KNOB_COUNT,
  kWarpsKnob = kFragmentsKnob + 2,
  kDepthKnob = kWarpsKnob + 2,
  kAheadKnob
};
// Of a fragment of sums, thread t holds in each quarter the row t / 4, and there the pair t % 4.
enum { kQuarterSide = 8, kPair = 2 };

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

// The blocks on one SM among which ptxas is to share the registers out.
static int choose_launch_bound(const program *state) {
  const lc_block_tile *block = &state->block;
  const double room =
      block->mapping->options->device.gpu.registers_per_sm /
      (kRegisterMargin * count_registers(state) * (double)(block->warps * LC_WARP_SIZE));
  return (int)lc_max(lc_min(lc_min((int64_t)room, block->resident), kLargestLaunchBound), 1);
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

// The stage's last two loops. False if the script is stuck.
static bool find_sides(lc_script *script, lc_item *item, lc_item **sides) {
  lc_items loops;
  lc_script_loops(script, item, &loops);
  for (int i = 0; i < 2; i++) {
    sides[i] = loops.count < 2 ? NULL : loops.items[loops.count - 2 + i];
  }
  return sides[0] != NULL;
}

// Gives the loop at which one fragment starts.
static lc_item *cut_into_fragments(const program *state, lc_item *load, const char *axes) {
  lc_script *script = state->block.script;
  const lc_intrinsic *intrinsic = state->block.mapping->intrinsic;
  lc_item *parts[4];
  find_sides(script, load, parts + 2);
  for (int i = 0; i < 2; i++) {
    parts[i] = lc_script_split(script, &parts[i + 2],
                               axes[i] == 'k' ? intrinsic->depth : intrinsic->lanes);
  }
  lc_script_reorder(script, parts, 4);
  lc_script_mark(script, parts[0], LC_LOOP_UNROLLED);
  lc_script_mark(script, parts[1], LC_LOOP_UNROLLED);
  return parts[2];
}

// Has each thread store just the sums that it holds. `take` moves them out of their fragments.
static void place_store(const program *state, lc_item *take) {
  lc_script *script = state->block.script;
  lc_item *store = state->block.store;
  lc_script_reverse_compute_at(script, take, state->warp_loop);
  lc_script_reverse_compute_at(script, store, state->warp_loop);
  lc_item *sides[2];
  if (!find_sides(script, store, sides)) {
    return;
  }
  const bool is_paired = lc_gpu_vector_width(script, store, LC_GPU_VECTOR_BYTES) > 1;
  lc_item *loops[5];
  loops[0] = lc_script_split(script, &sides[0], kQuarterSide);
  loops[1] = lc_script_split(script, &sides[1], kQuarterSide);
  loops[2] = sides[0];
  loops[3] = lc_script_split(script, &sides[1], kPair);
  loops[4] = sides[1];
  lc_script_reorder(script, loops, 5);
  lc_item *threads = lc_script_fuse(script, loops + 2, 2);
  lc_script_compute_at(script, take, threads);
  lc_script_mark(script, loops[0], LC_LOOP_UNROLLED);
  lc_script_mark(script, loops[1], LC_LOOP_UNROLLED);
  lc_script_mark(script, threads, LC_LOOP_THREAD_X);
  lc_script_mark(script, loops[4], is_paired ? LC_LOOP_VECTOR : LC_LOOP_UNROLLED);
}

// Gives each fragment of sums two dimensions of its own. A thread's number then appears only in
// those, which lets TVM shrink the buffer to the warp's fragments.
static void lay_out_sums(const program *state) {
  lc_script *script = state->block.script;
  if (lc_script_is_stuck(script)) {
    return;
  }
  const lc_buffer *sums = state->block.product->stage->store->access->buffer;
  const int64_t side = state->block.mapping->intrinsic->lanes;
  lc_new_axis dimensions[LC_MAX_RANK];
  for (int i = 0; i < sums->rank; i++) {
    const int64_t divisor = i < sums->rank - 2 ? 1 : side;
    dimensions[i] = (lc_new_axis){(uint64_t)1 << i, divisor, sums->shape[i] / divisor};
  }
  for (int i = sums->rank - 2; i < sums->rank; i++) {
    dimensions[i + 2] = (lc_new_axis){(uint64_t)1 << i, 1, side};
  }
  lc_script_lay_out(script, state->block.product, dimensions, sums->rank + 2);
}

static void tensorize(const program *state, const char *order, lc_item *const *loads,
                      lc_item *take) {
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
  lc_item *sides[2];
  find_sides(script, lc_script_decompose(script, block->product, block->step_loop), sides);
  lc_script_tensorize(script, sides[0], "%s.fill.%d", name, choose_launch_bound(state));
  for (int factor = 0; factor < 2; factor++) {
    lc_script_tensorize(script, starts[factor], "%s.load.%s.%s.%s", name, axes[factor],
                        lc_dtypes[dtypes[factor]].text,
                        block->is_swizzled[factor] ? "swizzled" : "padded");
  }
  lc_script_tensorize(script, state->tile, "%s.sum.%s.%s.%d", name, order,
                      lc_dtypes[dtypes[0]].text, of_lanes);
  find_sides(script, take, sides);
  lc_script_tensorize(script, sides[1], "%s.take", name);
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
  lc_item *take = lc_script_cache(script, block->product, -1, LC_SCOPE_FRAGMENT, "local");
  place_store(&state, take);
  for (int factor = 0; factor < 2; factor++) {
    lc_script_compute_at(script, loads[factor], state.pass_loop);
  }
  lc_fetch_factors(block);
  check_registers(&state);
  lay_out_sums(&state);
  tensorize(&state, order, loads, take);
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
