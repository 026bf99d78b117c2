// A CPU's program around a tile of sums that stays in registers. From the outside in:
//
//   task    outer axes, and the first level of lanes and rows; these run in parallel
//   block   a stretch of the longest summed axis
//   panel   the second level of lanes
//   band    the second level of rows, along their first axis, then along the others
//   tile    the third level of lanes
//           the summed axes, and the tile itself, unrolled
//
// Each copy is made at one of these sites, or ahead of them all, or not at all.
#include <inttypes.h>

#include "base/numbers.h"
#include "tensorize/program.h"

typedef enum site { kInPlace, kRoot, kTask, kBlock, kPanel, kBand, kRows, kTile, kSiteCount } site;

static const char *const kSiteTexts[] = {"in place", "root", "task", "block",
                                         "panel",    "band", "rows", "tile"};
// A factor that does not move with the rows is copied for a panel, in place of for a tile's rows.
static const site kFactorSites[] = {kInPlace, kRoot, kBlock, kRows};
static const site kResultSites[] = {kInPlace, kRoot, kTask, kPanel, kBand, kTile};
static const site kProducerSites[] = {kInPlace, kRoot, kBlock, kBand};  // In place is inlined.
// How many steps of the sum are unrolled at most. LLVM would unroll three by itself.
static const int kUnrolledSteps[] = {3, 4, 9};

enum { kAsWritten, kLastTwoSwapped, kLongestLast, kOrderCount };
enum { kMostUnrolledInstructions = 256 };
enum {
  kTileKnob,
  kSiteKnob,
  kProducerKnob = kSiteKnob + LC_OPERAND_COUNT,
  kOrderKnob,
  kUnrollKnob,
  kWalkKnob,
  kGatherKnob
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
} program;

static bool is_summed(const lc_mapped_axis *axis) {
  return axis->duty == LC_DUTY_SUM || axis->duty == LC_DUTY_DEPTH;
}

static int64_t steps_of(const lc_mapping *mapping, const lc_mapped_axis *axis) {
  return lc_ceil_div(axis->extent, axis->duty == LC_DUTY_DEPTH ? mapping->intrinsic->depth : 1);
}

static bool has_lanes(const lc_mapping *mapping, int operand) {
  return mapping->lanes & mapping->contraction->indexing[operand];
}

// An intrinsic takes a stretch of a buffer's last dimension, and nothing else.
static bool can_stay(const program *state, int operand) {
  const lc_mapping *mapping = state->mapping;
  const lc_contraction *contraction = mapping->contraction;
  const uint64_t run = has_lanes(mapping, operand) ? mapping->lanes : mapping->depth;
  if (operand == LC_RESULT ? state->operands.epilogue || lc_is_padded(mapping, state->tile, 0) ||
                                 lc_is_padded(mapping, state->tile, 1)
                           : lc_is_padded(mapping, state->tile, operand) ||
                                 (mapping->depth && (run == mapping->lanes ||
                                                     mapping->intrinsic->widened != LC_OTHER))) {
    return false;
  }
  return lc_group_is_contiguous(contraction, run, operand) &&
         (!mapping->depth ||
          (!(run & (run - 1)) && (run & contraction->in_last_dimension[operand])));
}

static void choose_sites(program *state) {
  const lc_mapping *mapping = state->mapping;
  for (int operand = 0; operand < LC_OPERAND_COUNT; operand++) {
    int64_t *choice = lc_script_choice(state->script, kSiteKnob + operand);
    if (*choice == 0 && !can_stay(state, operand)) {
      *choice = state->script->sketch->knobs[kSiteKnob + operand].limit - 1;
    }
    state->sites[operand] = (operand == LC_RESULT ? kResultSites : kFactorSites)[*choice];
    if (state->sites[operand] == kRows &&
        !(mapping->rows & mapping->contraction->indexing[operand])) {
      state->sites[operand] = kPanel;
    }
  }
}

// Adds the steps of `step` along the axis, or with `is_inner` what one step covers.
static void add_part(program *state, const lc_mapped_axis *axis, int64_t step, bool is_inner) {
  const lc_new_axis part = {(uint64_t)1 << (axis - state->mapping->axes), is_inner ? 1 : step,
                            is_inner ? step : lc_ceil_div(axis->extent, step)};
  if (part.extent > 1) {
    state->axes[state->rank++] = (tiled_axis){axis, part, is_inner, NULL};
  }
}

static void order_summed_axes(program *state, int first) {
  const int64_t order = *lc_script_choice(state->script, kOrderKnob);
  for (int i = first; i + 1 < state->rank; i++) {
    if (order == kLastTwoSwapped ? i + 2 == state->rank
                                 : order == kLongestLast && state->axes[i].whole->knob >= 0) {
      const tiled_axis moved = state->axes[i];
      state->axes[i] = state->axes[i + 1];
      state->axes[i + 1] = moved;
    }
  }
}

// The axes of the tiled sum. A packed factor has those of them that index it, in this order.
static void list_tiled_axes(program *state) {
  const lc_mapping *mapping = state->mapping;
  const lc_mapped_axis *end = mapping->axes + mapping->rank;
  const int64_t steps[] = {[LC_DUTY_ROWS] = state->tile.rows,
                           [LC_DUTY_LANES] = state->tile.lanes,
                           [LC_DUTY_DEPTH] = mapping->intrinsic->depth};
  for (int are_summed = 0; are_summed < 2; are_summed++) {
    const int first = state->rank;
    for (const lc_mapped_axis *axis = mapping->axes; axis < end; axis++) {
      if (is_summed(axis) == are_summed) {
        add_part(state, axis, lc_max(steps[axis->duty], 1), false);
      }
    }
    if (are_summed) {
      order_summed_axes(state, first);
    }
  }
  for (lc_duty duty = LC_DUTY_ROWS; duty <= LC_DUTY_DEPTH; duty++) {
    for (const lc_mapped_axis *axis = mapping->axes; axis < end; axis++) {
      if (axis->duty == duty) {
        add_part(state, axis, steps[duty], true);
      }
    }
  }
}

// A broadcast factor is read one element at a time, so it is not worth transposing.
static bool is_panelled(const program *state, int factor) {
  const lc_mapping *mapping = state->mapping;
  return state->sites[factor] != kInPlace &&
         (has_lanes(mapping, factor) ||
          lc_group_has_unit_stride(mapping->contraction, mapping->rows, factor));
}

static void pack(program *state) {
  lc_script *script = state->script;
  lc_operands *operands = &state->operands;
  bool wanted[LC_OPERAND_COUNT];
  for (int i = 0; i < LC_OPERAND_COUNT; i++) {
    wanted[i] = state->sites[i] != kInPlace && (i == LC_RESULT || !is_panelled(state, i));
  }
  lc_fuse_and_pad(script, state->mapping, state->tile, wanted, operands);
  lc_new_axis parts[LC_MAX_CONTRACTION_RANK + 3];
  for (int i = 0; i < state->rank; i++) {
    parts[i] = state->axes[i].part;
  }
  lc_script_transform(script, operands->sum, parts, state->rank);
  for (int factor = 0; factor < 2; factor++) {
    if (is_panelled(state, factor)) {
      lc_item *padded = operands->copies[factor];
      operands->copies[factor] = lc_script_reindex(script, operands->sum, factor);
      lc_script_inline(script, padded);
    }
  }
}

static void note_dimension(const program *state, int factor, const lc_mapped_axis *whole,
                           int64_t divisor, int64_t extent) {
  lc_text *notes = &state->script->transcript->notes;
  if ((whole->group & state->mapping->contraction->indexing[factor]) && !notes->failed) {
    lc_text_add(notes, "%s{\"axes\":", notes->data[notes->length - 1] == '[' ? "" : ",");
    lc_describe_group(state->mapping->contraction, whole->group, notes);
    lc_text_add(notes, ",\"divisor\":%" PRId64 ",\"extent\":%" PRId64 "}", divisor, extent);
  }
}

// Each factor's layout as data, so that something other than this program can pack it.
static void note_layouts(const program *state) {
  const lc_mapping *mapping = state->mapping;
  lc_text *notes = &state->script->transcript->notes;
  lc_text_add(notes, ",\"factors\":[");
  for (int factor = 0; factor < 2; factor++) {
    lc_text_add(notes, "{\"site\":\"%s\",\"layout\":[", kSiteTexts[state->sites[factor]]);
    for (int i = 0; is_panelled(state, factor) && i < state->rank; i++) {
      const tiled_axis *axis = &state->axes[i];
      note_dimension(state, factor, axis->whole, axis->part.divisor, axis->part.extent);
    }
    for (int i = 0;
         state->sites[factor] != kInPlace && !is_panelled(state, factor) && i < mapping->rank;
         i++) {
      int64_t padded = 1;
      for (int j = 0; j < state->rank; j++) {
        padded *= state->axes[j].whole == &mapping->axes[i] ? state->axes[j].part.extent : 1;
      }
      note_dimension(state, factor, &mapping->axes[i], 1, padded);
    }
    lc_text_add(notes, "]}%s", factor ? "]" : ",");
  }
}

static lc_item *find_loop(const program *state, const lc_mapped_axis *whole, lc_duty inner_duty) {
  for (const tiled_axis *axis = state->axes; axis < state->axes + state->rank; axis++) {
    if (whole ? axis->whole == whole && !axis->is_inner
              : axis->is_inner && axis->whole->duty == inner_duty) {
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
static int64_t push_level(program *state, const levels *split, lc_duty side, int level, site from) {
  const lc_duty tiled = side == LC_DUTY_ROW_SIDE    ? LC_DUTY_ROWS
                        : side == LC_DUTY_LANE_SIDE ? LC_DUTY_LANES
                                                    : side;
  int64_t iterations = 1;
  for (int i = 0; i < state->mapping->rank; i++) {
    const lc_duty duty = state->mapping->axes[i].duty;
    lc_item *loop = duty == side || duty == tiled ? split->loops[i][level] : NULL;
    push_loop(state, loop, from);
    iterations *= loop ? loop->extent : 1;
    from = loop && from == kBand ? kRows : from;
  }
  return iterations;
}

// The loops around the tile. Gives the position of the first summed one inside them.
static int block_loops(program *state) {
  const lc_mapping *mapping = state->mapping;
  levels split = {0};
  lc_item *block = NULL;
  double block_bytes =
      (double)state->tile.lanes * mapping->intrinsic->depth *
      lc_dtypes[mapping->intrinsic->widened == LC_OTHER ? mapping->intrinsic->factors[0]
                                                        : mapping->intrinsic->widened]
          .bytes;
  for (int i = 0; i < mapping->rank; i++) {
    const lc_mapped_axis *axis = &mapping->axes[i];
    lc_item **parts = split.loops[i];
    lc_item *loop = parts[0] = parts[1] = find_loop(state, axis, 0);
    // A result that is stored from further in must be whole by then.
    const bool is_blocked = !is_summed(axis) || state->sites[LC_RESULT] <= kTask;
    if (axis->knob >= 0 && is_blocked) {
      lc_script_tile(state->script, loop, axis->knob, parts);
      block = is_summed(axis) ? parts[0] : block;
    } else if (axis->knob >= 0) {
      lc_script_tiles(state->script, axis->knob, steps_of(mapping, axis));
    }
    block_bytes *= is_summed(axis) && parts[1] ? (double)parts[1]->extent : 1;
  }
  push_level(state, &split, LC_DUTY_OUTER, 0, kTask);
  push_level(state, &split, LC_DUTY_LANE_SIDE, 0, kTask);
  push_level(state, &split, LC_DUTY_ROW_SIDE, 0, kTask);
  state->task_loops = state->order.count;
  push_loop(state, block, kBlock);
  push_level(state, &split, LC_DUTY_LANE_SIDE, 1, kPanel);
  push_level(state, &split, LC_DUTY_ROW_SIDE, 1, kBand);
  const int64_t panels = push_level(state, &split, LC_DUTY_LANE_SIDE, 2, kTile);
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

// The vectors of a factor that LLVM keeps from one step of an unrolled axis for a later one, as
// it does when a window slides along the rows.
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
  state->lanes = find_loop(state, NULL, LC_DUTY_LANES);
  lc_item *sides[] = {
      find_loop(state, NULL, LC_DUTY_ROWS),
      state->tile.lanes > lanes ? lc_script_split(script, &state->lanes, lanes) : NULL};
  const bool is_wide = state->tile.lanes > state->tile.rows * lanes;
  push_loop(state, sides[is_wide], kSiteCount);
  push_loop(state, sides[!is_wide], kSiteCount);
  push_loop(state, state->lanes, kSiteCount);
  push_loop(state, find_loop(state, NULL, LC_DUTY_DEPTH), kSiteCount);
  lc_script_reorder(script, state->order.items, state->order.count);
  if (!state->first_summed && first < state->order.count) {
    state->first_summed = state->order.items[first];
  }
  return unrolled;
}

// If so, TVM takes the part of the factor that a tile needs to vary in size.
static bool has_fused_group(const lc_mapping *mapping, int factor) {
  bool found = false;
  for (const lc_mapped_axis *axis = mapping->axes; axis < mapping->axes + mapping->rank; axis++) {
    found |=
        (axis->group & mapping->contraction->indexing[factor]) && (axis->group & (axis->group - 1));
  }
  return found;
}

static void place_copies(program *state) {
  lc_script *script = state->script;
  const lc_operands *operands = &state->operands;
  const site wanted = kProducerSites[*lc_script_choice(script, kProducerKnob)];
  for (int factor = 0; factor < 2; factor++) {
    lc_item *copy = operands->copies[factor];
    if (copy && wanted == kInPlace) {
      lc_script_inline(script, operands->producers[factor]);
    }
    if (state->mapping->intrinsic->widened != LC_OTHER) {
      lc_script_set_dtype(script, copy, state->mapping->intrinsic->widened);
    }
    lc_script_compute_at(script, copy, state->at[state->sites[factor]]);
    lc_check_copy_size(&script->schedule, copy);
    const site innermost = has_fused_group(state->mapping, factor) ? kRoot
                           : copy                                  ? state->sites[factor]
                                                                   : kTile;
    lc_script_compute_at(script, operands->producers[factor],
                         state->at[innermost < wanted ? innermost : wanted]);
  }
  lc_script_reverse_compute_at(script, operands->copies[LC_RESULT],
                               state->at[state->sites[LC_RESULT]]);
}

static void schedule_copies(const program *state) {
  lc_script *script = state->script;
  const bool walks_source = *lc_script_choice(script, kWalkKnob);
  const bool gathers = *lc_script_choice(script, kGatherKnob);
  lc_items stages;
  lc_list_stages(&script->schedule, &stages);
  for (int i = 0; i < stages.count; i++) {
    lc_item *item = stages.items[i];
    const bool is_pack = item == state->operands.copies[0] || item == state->operands.copies[1];
    if (item != state->operands.sum) {
      lc_schedule_cpu_copy(script, state->mapping, item,
                           (lc_copy_style){walks_source && is_pack, gathers});
    }
  }
}

// TVM refuses to mark a loop around a sum once its start has been taken out.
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

static void write_program(lc_script *script, const void *recipe) {
  program state = {script, recipe, lc_find_operands(script, recipe), .rank = 0};
  state.tile = state.mapping->tiles[*lc_script_choice(script, kTileKnob)];
  choose_sites(&state);
  list_tiled_axes(&state);
  if (script->transcript) {
    lc_note_tile(script, state.mapping, state.tile);
    note_layouts(&state);
  }
  pack(&state);
  const int unrolled = arrange_loops(&state);
  if (lc_script_is_stuck(script)) {
    return;
  }
  place_copies(&state);
  schedule_copies(&state);
  finish_sum(&state, unrolled);
}

void lc_sketch_register_tiles(lc_mapping *mapping, lc_sketch *sketch) {
  const lc_mapped_axis *longest = NULL;
  int summed = 0;
  for (const lc_mapped_axis *axis = mapping->axes; axis < mapping->axes + mapping->rank; axis++) {
    if (is_summed(axis) && steps_of(mapping, axis) > 1) {
      longest = !longest || steps_of(mapping, axis) > steps_of(mapping, longest) ? axis : longest;
      summed++;
    }
  }
  sketch->write = write_program;
  lc_add_choice(sketch, mapping->tile_count);
  lc_add_choice(sketch, sizeof kFactorSites / sizeof(site));
  lc_add_choice(sketch, sizeof kFactorSites / sizeof(site));
  lc_add_choice(sketch, sizeof kResultSites / sizeof(site));
  lc_add_choice(sketch, mapping->contraction->stage > 0 ? sizeof kProducerSites / sizeof(site) : 1);
  lc_add_choice(sketch, (int)lc_min(lc_max(summed, 1), kOrderCount));
  lc_add_choice(sketch, sizeof kUnrolledSteps / sizeof(int));
  lc_add_choice(sketch, 2);
  lc_add_choice(sketch, 2);
  for (lc_mapped_axis *axis = mapping->axes; axis < mapping->axes + mapping->rank; axis++) {
    if (axis == longest || (!is_summed(axis) && axis->duty != LC_DUTY_OUTER)) {
      const bool is_lane_side = axis->duty == LC_DUTY_LANES || axis->duty == LC_DUTY_LANE_SIDE;
      axis->knob = lc_add_tiling(sketch, is_lane_side ? 3 : 2, INT64_MAX);
    }
  }
}
