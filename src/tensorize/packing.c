// The copies of a program of register tiles: their layouts, and where they are made.
#include <inttypes.h>

#include "base/numbers.h"
#include "tensorize/register_tiles.h"

static const char *const kSiteTexts[] = {"in place", "compiled", "root", "task", "block",
                                         "panel",    "band",     "rows", "tile"};
// The sites that each knob chooses from. For a factor that the rows do not index, kRows means
// kPanel.
static const site kFactorSites[] = {kInPlace, kRoot, kBlock, kRows};
static const site kResultSites[] = {kInPlace, kRoot, kTask, kPanel, kBand, kTile};
static const site kProducerSites[] = {kInPlace, kRoot, kBlock, kBand};  // In place is inlined.

enum { kAsWritten, kLastTwoSwapped, kLongestLast, kOrderCount };

void lc_add_packing_knobs(const lc_mapping *mapping, int summed, lc_sketch *sketch) {
  for (int factor = 0; factor < 2; factor++) {
    const bool is_constant = mapping->contraction->constant == factor;
    lc_add_choice(sketch, is_constant ? 1 : sizeof kFactorSites / sizeof(site));
  }
  lc_add_choice(sketch, sizeof kResultSites / sizeof(site));
  lc_add_choice(sketch, mapping->contraction->stage > 0 ? sizeof kProducerSites / sizeof(site) : 1);
  lc_add_choice(sketch,
                mapping->has_fixed_panels ? 1 : (int)lc_min(lc_max(summed, 1), kOrderCount));
  lc_add_choice(sketch, 2);
  lc_add_choice(sketch, 2);
}

// Whether the operand can be used in place, with no copy. An intrinsic needs a contiguous stretch
// of a buffer's last dimension.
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
    if (operand == mapping->contraction->constant) {
      state->sites[operand] = kCompiled;
      continue;
    }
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

// Adds one half of a split of the axis by `step`: the outer loop, or with `is_inner` the inner one.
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
  const int64_t steps[] = {[LC_MAPPED_ROWS] = state->tile.rows,
                           [LC_MAPPED_LANES] = state->tile.lanes,
                           [LC_MAPPED_DEPTH] = mapping->intrinsic->depth};
  for (int are_summed = 0; are_summed < 2; are_summed++) {
    const int first = state->rank;
    for (const lc_mapped_axis *axis = mapping->axes; axis < end; axis++) {
      if (is_summed(axis) == are_summed) {
        add_part(state, axis, lc_max(steps[axis->role], 1), false);
      }
    }
    if (are_summed) {
      order_summed_axes(state, first);
    }
  }
  for (lc_mapped_role role = LC_MAPPED_ROWS; role <= LC_MAPPED_DEPTH; role++) {
    for (const lc_mapped_axis *axis = mapping->axes; axis < end; axis++) {
      if (axis->role == role) {
        add_part(state, axis, steps[role], true);
      }
    }
  }
}

// Whether the factor is packed in the order in which the tile reads it. A broadcast factor is read
// one element at a time, so it is not worth transposing at run time.
static bool is_panelled(const program *state, int factor) {
  const lc_mapping *mapping = state->mapping;
  return state->sites[factor] != kInPlace &&
         (has_lanes(mapping, factor) || state->sites[factor] == kCompiled ||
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

void lc_pack_operands(program *state) {
  choose_sites(state);
  list_tiled_axes(state);
  if (state->script->transcript) {
    lc_note_tile(state->script, state->mapping, state->tile);
    note_layouts(state);
  }
  pack(state);
}

// Whether the factor is indexed by several axes fused into one. TVM then takes the region that a
// tile needs to vary in size, so the factor's producer has to stay at the root.
static bool has_fused_group(const lc_mapping *mapping, int factor) {
  bool found = false;
  for (const lc_mapped_axis *axis = mapping->axes; axis < mapping->axes + mapping->rank; axis++) {
    found |=
        (axis->group & mapping->contraction->indexing[factor]) && (axis->group & (axis->group - 1));
  }
  return found;
}

static void move_copies(program *state) {
  lc_script *script = state->script;
  const lc_operands *operands = &state->operands;
  const site wanted = kProducerSites[*lc_script_choice(script, kProducerKnob)];
  for (int factor = 0; factor < 2; factor++) {
    lc_item *copy = operands->copies[factor];
    if (copy && (wanted == kInPlace || state->sites[factor] == kCompiled)) {
      lc_script_inline(script, operands->producers[factor]);
    }
    if (state->mapping->intrinsic->widened != LC_OTHER) {
      lc_script_set_dtype(script, copy, state->mapping->intrinsic->widened);
    }
    lc_script_prepack(script, state->sites[factor] == kCompiled ? copy : NULL);
    lc_script_compute_at(script, copy, state->at[state->sites[factor]]);
    lc_check_copy_size(&script->schedule, copy);
    const site innermost = has_fused_group(state->mapping, factor) ? kRoot
                           : copy                                  ? state->sites[factor]
                                                                   : kTile;
    // NOLINTNEXTLINE(*ArrayBound): both are sites.
    lc_script_compute_at(script, operands->producers[factor], state->at[lc_min(innermost, wanted)]);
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
      lc_schedule_cpu_copy(script, item,
                           lc_copy_style_of(state->mapping, walks_source && is_pack, gathers));
    }
  }
}

void lc_place_copies(program *state) {
  move_copies(state);
  schedule_copies(state);
}
