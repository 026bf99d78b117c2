#include "tensorize/register_tiles.h"

#include "base/numbers.h"

// How many steps of the sum are unrolled at most. LLVM would unroll three by itself.
static const int kUnrolledSteps[] = {3, 4, 9};

enum { kMostUnrolledInstructions = 256, kMostStreams = 4, kFewRows = 16 };

static int64_t steps_of(const lc_mapping *mapping, const lc_mapped_axis *axis) {
  return lc_ceil_div(axis->extent, axis->role == LC_MAPPED_DEPTH ? mapping->intrinsic->depth : 1);
}

static lc_item *find_loop(const program *state, const lc_mapped_axis *whole,
                          lc_mapped_role inner_role) {
  for (const tiled_axis *axis = state->axes; axis < state->axes + state->rank; axis++) {
    if (whole ? axis->whole == whole && !axis->is_inner
              : axis->is_inner && axis->whole->role == inner_role) {
      return axis->loop;
    }
  }
  return NULL;
}

static void push_loop(program *state, lc_item *loop, site from) {
  if (loop) {
    state->order.items[state->order.count++] = loop;
    for (int i = from; i < kSiteCount; i++) {
      state->at[i] = loop;
    }
  }
}

typedef struct levels {
  lc_item *loops[LC_MAX_CONTRACTION_RANK][3];
} levels;

// Gives the number of iterations that it adds.
static int64_t push_level(program *state, const levels *split, lc_mapped_role side, int level,
                          site from) {
  const lc_mapped_role tiled = side == LC_MAPPED_ROW_SIDE    ? LC_MAPPED_ROWS
                               : side == LC_MAPPED_LANE_SIDE ? LC_MAPPED_LANES
                                                             : side;
  int64_t iterations = 1;
  for (int i = 0; i < state->mapping->rank; i++) {
    const lc_mapped_role role = state->mapping->axes[i].role;
    lc_item *loop = role == side || role == tiled ? split->loops[i][level] : NULL;
    push_loop(state, loop, from);
    iterations *= loop ? loop->extent : 1;
    from = loop && from == kBand ? kRows : from;
  }
  return iterations;
}

// A product with no rows waits for memory, which serves four streams a quarter faster than one.
static int64_t count_streams(const lc_mapping *mapping, const lc_item *panels) {
  int64_t streams = mapping->has_fixed_panels && !mapping->rows && panels ? kMostStreams : 1;
  while (streams > 1 && panels->extent % streams) {
    streams--;
  }
  return streams;
}

// Splits and orders the loops around the tile. Gives the position in `order` at which the summed
// loops will start.
static int block_loops(program *state) {
  const lc_mapping *mapping = state->mapping;
  levels split = {0};
  lc_item *block = NULL;
  const lc_dtype packed = mapping->intrinsic->widened == LC_OTHER
                              ? mapping->contraction->dtypes[has_lanes(mapping, 1)]
                              : mapping->intrinsic->widened;
  double block_bytes =
      (double)state->tile.lanes * mapping->intrinsic->depth * lc_dtypes[packed].bytes;
  for (int i = 0; i < mapping->rank; i++) {
    const lc_mapped_axis *axis = &mapping->axes[i];
    lc_item **parts = split.loops[i];
    lc_item *loop = find_loop(state, axis, 0);
    const int64_t streams = axis->role == LC_MAPPED_LANES ? count_streams(mapping, loop) : 1;
    if (streams > 1) {
      state->streams = loop;
      loop = lc_script_split(state->script, &state->streams, streams);
    }
    parts[0] = parts[1] = loop;
    // The sum is not cut into blocks if the result is stored inside the block's loop, since it must
    // be complete by then.
    const bool is_blocked = !is_summed(axis) || state->sites[LC_RESULT] <= kTask;
    if (axis->knob >= 0 && is_blocked) {
      lc_script_tile(state->script, loop, axis->knob, parts);
      block = is_summed(axis) ? parts[0] : block;
      lc_check_stretch(&state->script->schedule, mapping, axis, parts[1] ? parts[1]->extent : 1);
    } else if (axis->knob >= 0) {
      lc_script_tiles(state->script, axis->knob, steps_of(mapping, axis));
    }
    block_bytes *= is_summed(axis) && parts[1] ? (double)parts[1]->extent : 1;
  }
  push_level(state, &split, LC_MAPPED_OUTER, 0, kTask);
  push_level(state, &split, LC_MAPPED_LANE_SIDE, 0, kTask);
  push_level(state, &split, LC_MAPPED_ROW_SIDE, 0, kTask);
  state->task_loops = state->order.count;
  push_loop(state, block, kBlock);
  push_level(state, &split, LC_MAPPED_LANE_SIDE, 1, kPanel);
  push_level(state, &split, LC_MAPPED_ROW_SIDE, 1, kBand);
  const int64_t panels = push_level(state, &split, LC_MAPPED_LANE_SIDE, 2, kTile);
  lc_check_cache(&state->script->schedule, mapping, block_bytes * (double)panels,
                 mapping->rows ? panels : 1);
  state->first_summed = block;
  for (tiled_axis *axis = state->axes; axis < state->axes + state->rank; axis++) {
    if (is_summed(axis->whole) && !axis->is_inner) {
      axis->loop = split.loops[axis->whole - mapping->axes][1];
    }
  }
  return state->order.count;
}

// How many vectors of a factor LLVM keeps in registers from one unrolled step for a later one. That
// happens when a convolution's window slides along the tile's rows.
static int count_held(const program *state, const tiled_axis *axis, int64_t steps) {
  const lc_mapping *mapping = state->mapping;
  const lc_contraction_axis *axes = mapping->contraction->axes;
  for (int factor = 0; mapping->rows && factor < 2; factor++) {
    const int64_t row = lc_abs(axes[lc_last_axis(mapping->rows)].strides[factor]);
    const int64_t step =
        lc_abs(axes[lc_last_axis(axis->whole->group)].strides[factor]) * axis->part.divisor;
    const int64_t common = lc_gcd(row, step);
    if (state->sites[factor] == kInPlace && row && step && row / common < steps &&
        step / common < state->tile.rows) {
      return state->tile.rows *
             (has_lanes(mapping, factor) ? state->tile.lanes / mapping->intrinsic->lanes : 1);
    }
  }
  return 0;
}

// Adds the summed loops. Gives the position from which on they are to be unrolled.
static int push_summed_loops(program *state) {
  const int instructions = state->tile.rows * state->tile.lanes / state->mapping->intrinsic->lanes;
  int64_t room = kUnrolledSteps[*lc_script_choice(state->script, kUnrollKnob)];
  room = lc_max(lc_min(room, kMostUnrolledInstructions / instructions), kUnrolledSteps[0]);
  lc_item *loops[LC_MAX_CONTRACTION_RANK + 1];
  int count = 0;
  int unrolled = 0;
  int held = 0;
  for (const tiled_axis *axis = state->axes + state->rank; axis-- > state->axes;) {
    lc_item *loop = is_summed(axis->whole) && !axis->is_inner ? axis->loop : NULL;
    if (!loop) {
      continue;
    }
    const int64_t steps = loop->extent <= room ? loop->extent
                          : !count && room > kUnrolledSteps[0]
                              ? lc_gcd(loop->extent, room >= 8 ? 8 : 4)
                              : 1;
    held = (int)lc_max(held, count_held(state, axis, steps));
    const bool is_whole = steps == loop->extent;
    lc_item *outer = is_whole || steps == 1 ? NULL : lc_script_split(state->script, &loop, steps);
    unrolled += room > 0 && (is_whole || outer);
    room = is_whole ? room / steps : 0;
    loops[count++] = loop;
    if (outer) {
      loops[count++] = outer;
    }
  }
  lc_check_registers(&state->script->schedule, state->mapping, state->tile.rows, state->tile.lanes,
                     held);
  while (count-- > 0) {
    push_loop(state, loops[count], kSiteCount);
  }
  return state->order.count - unrolled;
}

// Gives the position of the first loop to unroll. The tile's shorter side goes inside, as its
// operands are the ones to stay in registers.
static int arrange_loops(program *state) {
  lc_script *script = state->script;
  lc_items loops;
  lc_script_loops(script, state->operands.sum, &loops);
  for (int i = 0; i < loops.count && i < state->rank; i++) {
    state->axes[i].loop = loops.items[i];
  }
  const int first = block_loops(state);
  const int unrolled = push_summed_loops(state);
  const int lanes = state->mapping->intrinsic->lanes;
  state->lanes = find_loop(state, NULL, LC_MAPPED_LANES);
  lc_item *sides[] = {
      state->streams ? state->streams : find_loop(state, NULL, LC_MAPPED_ROWS),
      state->tile.lanes > lanes ? lc_script_split(script, &state->lanes, lanes) : NULL};
  const bool is_wide = !state->streams && state->tile.lanes > state->tile.rows * lanes;
  push_loop(state, sides[is_wide], kSiteCount);
  push_loop(state, sides[!is_wide], kSiteCount);
  push_loop(state, state->lanes, kSiteCount);
  push_loop(state, find_loop(state, NULL, LC_MAPPED_DEPTH), kSiteCount);
  lc_script_reorder(script, state->order.items, state->order.count);
  if (!state->first_summed && first < state->order.count) {
    state->first_summed = state->order.items[first];
  }
  return unrolled;
}

// Marks the loops, and only then decomposes the reduction: TVM refuses to mark a loop around a
// decomposed one.
static void finish_sum(program *state, int unrolled) {
  lc_script *script = state->script;
  const lc_mapping *mapping = state->mapping;
  double tasks = 1;
  for (int i = 0; i < state->task_loops; i++) {
    tasks *= (double)state->order.items[i]->extent;
  }
  if (mapping->options->device.cpu.threads > 1 && tasks > 1) {
    lc_script_mark(script, lc_script_fuse(script, state->order.items, state->task_loops),
                   LC_LOOP_PARALLEL);
  }
  for (int i = unrolled; i < state->order.count && state->order.items[i] != state->lanes; i++) {
    lc_script_mark(script, state->order.items[i], LC_LOOP_UNROLLED);
  }
  lc_script_mark(script, mapping->depth ? NULL : state->lanes, LC_LOOP_VECTOR);
  lc_item *start = lc_script_decompose(script, state->operands.sum, state->first_summed);
  if (mapping->depth) {
    const lc_dtype *dtypes = mapping->contraction->dtypes;
    lc_items loops;
    lc_script_loops(script, start, &loops);
    lc_script_mark(script, loops.count ? loops.items[loops.count - 1] : NULL, LC_LOOP_VECTOR);
    lc_script_tensorize(script, state->lanes, "%s.%s.%s.%d", mapping->intrinsic->name,
                        lc_dtypes[dtypes[0]].text, lc_dtypes[dtypes[1]].text,
                        (int)mapping->lane_class);
  }
}

static void write_program(lc_script *script, const void *sketch_state) {
  program state = {script, sketch_state, lc_find_operands(script, sketch_state), .rank = 0};
  state.tile = state.mapping->tiles[*lc_script_choice(script, kTileKnob)];
  lc_pack_operands(&state);
  const int unrolled = arrange_loops(&state);
  if (lc_script_is_stuck(script)) {
    return;
  }
  lc_place_copies(&state);
  finish_sum(&state, unrolled);
}

static lc_status apply(const lc_sketch *sketch, lc_application *application, lc_error *error) {
  (void)error;
  return lc_script_apply(write_program, sketch, application);
}

static const lc_sketch_kind kKind = {.name = "register_tiles",
                                     .origin = LC_GENERATED,
                                     .cost = 1,
                                     .apply = apply,
                                     .describe = lc_describe_mapped_sketch};

void lc_sketch_register_tiles(lc_mapping *mapping, lc_sketch *sketch) {
  const lc_mapped_axis *longest = NULL;
  int summed = 0;
  for (const lc_mapped_axis *axis = mapping->axes; axis < mapping->axes + mapping->rank; axis++) {
    if (is_summed(axis) && steps_of(mapping, axis) > 1) {
      longest = !longest || steps_of(mapping, axis) > steps_of(mapping, longest) ? axis : longest;
      summed++;
    }
  }
  // So few rows are bound by reading the panels, which is fastest from one end to the other.
  if (mapping->has_fixed_panels &&
      lc_group_extent(mapping->contraction, mapping->contraction->classes[!mapping->lane_class]) <=
          kFewRows) {
    longest = NULL;
  }
  sketch->kind = &kKind;
  sketch->state = mapping;
  lc_add_choice(sketch, mapping->tile_count);
  lc_add_packing_knobs(mapping, summed, sketch);
  lc_add_choice(sketch, sizeof kUnrolledSteps / sizeof(int));
  for (lc_mapped_axis *axis = mapping->axes; axis < mapping->axes + mapping->rank; axis++) {
    if (axis == longest || (!is_summed(axis) && axis->role != LC_MAPPED_OUTER)) {
      const bool is_lane_side = axis->role == LC_MAPPED_LANES || axis->role == LC_MAPPED_LANE_SIDE;
      axis->knob = lc_add_tiling(sketch, is_lane_side ? 3 : 2, INT64_MAX);
    }
  }
}
