#include "tensorize/mapping.h"

#include <stdio.h>

#include "base/error.h"
#include "tensorize/program.h"

enum { kMostSubsets = 2 * LC_MAX_CONTRACTION_RANK, kMostKnobs = 16 + LC_MAX_CONTRACTION_RANK };

enum { kUnmappedSketches = 2 };

typedef struct subsets {
  int count;
  uint64_t groups[kMostSubsets];
} subsets;

typedef struct enumeration {
  lc_arena *arena;
  lc_mapping model;  // What all mappings share.
  lc_list found;
} enumeration;

static void add_singles(uint64_t whole, subsets *list) {
  for (; whole; whole &= whole - 1) {
    list->groups[list->count++] = whole & -whole;
  }
}

// The subsets of the axes that are worth trying. Of up to three axes, that is all of them. Of more,
// it is each axis alone and each suffix. The whole set comes last.
static subsets subsets_of(uint64_t whole) {
  subsets list = {0};
  if (__builtin_popcountll(whole) <= 3) {
    for (uint64_t group = whole & -whole; group; group = (group - whole) & whole) {
      list.groups[list.count++] = group;
    }
    return list;
  }
  add_singles(whole, &list);
  for (int first = lc_last_axis(whole); first-- > 0;) {
    if (whole >> first & 1) {
      list.groups[list.count++] = whole >> first << first;
    }
  }
  return list;
}

// Each axis alone, or with none the empty group.
static subsets singles_of(uint64_t whole) {
  subsets list = {.count = !whole};
  add_singles(whole, &list);
  return list;
}

static void add_axis(lc_mapping *mapping, uint64_t group, lc_mapped_role role) {
  if (group) {
    const int64_t extent = (int64_t)lc_group_extent(mapping->contraction, group);
    mapping->axes[mapping->rank++] = (lc_mapped_axis){group, extent, role, -1};
  }
}

static void add_unmapped_axes(lc_mapping *mapping, bool are_summed) {
  const lc_contraction *contraction = mapping->contraction;
  const uint64_t mapped = mapping->rows | mapping->lanes | mapping->depth;
  for (int i = 0; i < contraction->rank; i++) {
    const uint64_t axis = (uint64_t)1 << i;
    int kind = 0;
    while (kind < LC_OF_NEITHER && !(contraction->classes[kind] & axis)) {
      kind++;
    }
    const uint64_t peers = contraction->classes[kind];
    const lc_mapped_role side = peers & mapping->lanes  ? LC_MAPPED_LANE_SIDE
                                : peers & mapping->rows ? LC_MAPPED_ROW_SIDE
                                                        : LC_MAPPED_OUTER;
    if (!(mapped & axis) && (kind == LC_SUMMED) == are_summed) {
      add_axis(mapping, axis, are_summed ? LC_MAPPED_SUM : side);
    }
  }
}

// Puts a fragment's axes last, in the order that lets neighbouring threads read neighbouring
// elements.
static void order_gpu_axes(lc_mapping *mapping) {
  const lc_contraction *contraction = mapping->contraction;
  const int of_lanes = mapping->lane_class;
  // Tensor cores can transpose only elements of 16 bits.
  const bool is_depth_last = contraction->has_channels_last ||
                             lc_dtypes[contraction->dtypes[0]].bytes == 1 ||
                             (lc_group_has_unit_stride(contraction, mapping->depth, of_lanes) &&
                              !lc_group_has_unit_stride(contraction, mapping->lanes, of_lanes));
  const bool is_depth_first =
      !is_depth_last && lc_group_has_unit_stride(contraction, mapping->rows, !of_lanes);
  add_unmapped_axes(mapping, true);
  add_axis(mapping, is_depth_first ? mapping->depth : 0, LC_MAPPED_DEPTH);
  add_axis(mapping, mapping->rows, LC_MAPPED_ROWS);
  add_axis(mapping, is_depth_first || is_depth_last ? 0 : mapping->depth, LC_MAPPED_DEPTH);
  add_axis(mapping, mapping->lanes, LC_MAPPED_LANES);
  add_axis(mapping, is_depth_last ? mapping->depth : 0, LC_MAPPED_DEPTH);
}

static void add_mapping(enumeration *state, lc_axis_class lane_class, uint64_t rows, uint64_t lanes,
                        uint64_t depth) {
  const lc_contraction *contraction = state->model.contraction;
  const double limit = INT32_MAX / 2;  // Leaves room for padding in an index of 32 bits.
  const bool is_small = lc_group_extent(contraction, rows) < limit &&
                        lc_group_extent(contraction, lanes) < limit &&
                        lc_group_extent(contraction, depth) < limit;
  lc_mapping *mapping = is_small ? LC_NEW(state->arena, lc_mapping, 1) : NULL;
  if (!mapping) {
    return;
  }
  *mapping = state->model;
  mapping->rows = rows;
  mapping->lanes = lanes;
  mapping->depth = depth;
  mapping->lane_class = lane_class;
  add_unmapped_axes(mapping, false);
  if (mapping->intrinsic->family != LC_VECTORS) {
    order_gpu_axes(mapping);
  } else {
    add_axis(mapping, rows, LC_MAPPED_ROWS);
    add_unmapped_axes(mapping, true);
    add_axis(mapping, depth, LC_MAPPED_DEPTH);
    add_axis(mapping, lanes, LC_MAPPED_LANES);
  }
  lc_list_push(&state->found, state->arena, mapping);
}

static subsets list_depths(const lc_mapping *model) {
  const lc_contraction *contraction = model->contraction;
  const uint64_t whole = contraction->classes[LC_SUMMED];
  const uint64_t summed = whole & contraction->indexing[0] & contraction->indexing[1];
  if (lc_is_pipelined(model->intrinsic)) {  // A loop around a pipeline would drain it in each step.
    return (subsets){summed == whole, {whole}};
  }
  if (model->intrinsic->depth == 1) {
    return singles_of(0);
  }
  const subsets all = subsets_of(summed);
  subsets list = {0};
  for (int i = 0; i < all.count; i++) {  // Pairs are bounded along the last axis alone.
    if (!lc_needs_bounded_pairs(model->intrinsic) || all.groups[i] >> (contraction->rank - 1)) {
      list.groups[list.count++] = all.groups[i];
    }
  }
  return list;
}

// Lanes run along one factor, and rows along the other. If that has no axis of its own, as the
// vector of a matrix-vector product has none, a CPU takes the rows from the lanes' class.
static void map_factor(enumeration *state, lc_axis_class factor) {
  const lc_contraction *contraction = state->model.contraction;
  const uint64_t own = contraction->classes[factor];
  const uint64_t other = contraction->classes[!factor];
  const subsets lanes = subsets_of(own);
  const subsets depths = list_depths(&state->model);
  // Widening an integer pays for a vector, but not for each word that is broadcast.
  const lc_dtype *dtypes = contraction->dtypes;
  if (state->model.intrinsic->depth > 1 &&
      lc_dtypes[dtypes[factor]].bytes > lc_dtypes[dtypes[!factor]].bytes) {
    return;
  }
  for (int i = 0; i < lanes.count && (other || state->model.intrinsic->rows == 1); i++) {
    const subsets rows = other ? subsets_of(other) : singles_of(own & ~lanes.groups[i]);
    for (int j = 0; j < rows.count * depths.count; j++) {
      add_mapping(state, factor, rows.groups[j / depths.count], lanes.groups[i],
                  depths.groups[j % depths.count]);
    }
  }
}

// Lanes run along both factors, as a depthwise convolution's channels do. Nothing is broadcast.
static void map_shared_axes(enumeration *state) {
  const uint64_t *classes = state->model.contraction->classes;
  const subsets lanes = singles_of(classes[LC_OF_BOTH]);
  const subsets rows = singles_of(classes[LC_OF_FIRST] | classes[LC_OF_SECOND]);
  if (classes[LC_OF_BOTH] && !(classes[LC_OF_FIRST] && classes[LC_OF_SECOND])) {
    for (int i = 0; i < lanes.count * rows.count; i++) {
      add_mapping(state, LC_OF_BOTH, rows.groups[i % rows.count], lanes.groups[i / rows.count], 0);
    }
  }
}

// Lanes run along the sum, where both factors are contiguous in it. Nothing needs transposing.
static void map_summed_axes(enumeration *state) {
  const lc_contraction *contraction = state->model.contraction;
  const subsets groups = subsets_of(contraction->classes[LC_SUMMED]);
  uint64_t lanes = 0;
  for (int i = 0; i < groups.count; i++) {
    if (lc_group_is_contiguous(contraction, groups.groups[i], 0) &&
        lc_group_is_contiguous(contraction, groups.groups[i], 1) &&
        lc_group_extent(contraction, groups.groups[i]) > lc_group_extent(contraction, lanes)) {
      lanes = groups.groups[i];
    }
  }
  if (!contraction->starts_at_zero ||
      lc_group_extent(contraction, lanes) < 2 * state->model.intrinsic->lanes) {
    return;
  }
  const uint64_t *classes = contraction->classes;
  for (int factor = 0; factor < 2; factor++) {
    // TVM cannot rfactor a padded sum whose result is a single number, so that case is left to its
    // own space.
    if (classes[factor] || (factor && !classes[LC_OF_FIRST] && classes[LC_OF_BOTH])) {
      add_mapping(state, LC_SUMMED, classes[factor] & (uint64_t)1 << lc_last_axis(classes[factor]),
                  lanes, 0);
    }
  }
}

// No vector can be read along a window, which starts anywhere. So the image is transposed by a
// kernel of its own, and the sum runs over its channels innermost.
static void map_channels_last(enumeration *state) {
  const lc_contraction *contraction = state->model.contraction;
  lc_contraction *moved = LC_NEW(state->arena, lc_contraction, 1);
  if (!moved || !lc_move_channels_last(contraction, moved)) {
    return;
  }
  const int64_t channels = moved->axes[moved->rank - 1].origin.extent;
  if (channels * lc_dtypes[moved->dtypes[0]].bytes % LC_GPU_VECTOR_BYTES == 0) {
    enumeration own = {state->arena, state->model, {0}};
    own.model.contraction = moved;
    for (int factor = 2; factor-- > 0; own.found.count = 0) {
      map_factor(&own, factor);
      if (own.found.count) {  // The last fuses each class whole.
        lc_list_push(&state->found, state->arena, own.found.items[own.found.count - 1]);
      }
    }
  }
}

// Lanes run along all of the constant's own axes, and any depth along its last summed one.
static void map_fixed_panels(enumeration *state) {
  const lc_contraction *contraction = state->model.contraction;
  const lc_axis_class factor = (lc_axis_class)contraction->constant;
  const uint64_t summed =
      contraction->classes[LC_SUMMED] & contraction->indexing[0] & contraction->indexing[1];
  const uint64_t last = summed & (uint64_t)1 << lc_last_axis(summed);
  const uint64_t other = contraction->classes[!factor];
  const subsets rows = other ? subsets_of(other) : singles_of(0);
  for (int i = 0; i < rows.count && (last || state->model.intrinsic->depth == 1); i++) {
    add_mapping(state, factor, rows.groups[i], contraction->classes[factor],
                state->model.intrinsic->depth > 1 ? last : 0);
  }
}

static void enumerate(enumeration *state) {
  const lc_contraction *contraction = state->model.contraction;
  if (state->model.has_fixed_panels) {
    map_fixed_panels(state);
    return;
  }
  if (state->model.options->breadth == LC_WHOLE_MAPPING) {
    map_factor(state, contraction->classes[LC_OF_SECOND] ? LC_OF_SECOND : LC_OF_FIRST);
    if (state->found.count) {
      state->found.items[0] = state->found.items[state->found.count - 1];
      state->found.count = 1;
    }
    return;
  }
  map_factor(state, LC_OF_SECOND);
  map_factor(state, LC_OF_FIRST);
  if (lc_is_pipelined(state->model.intrinsic)) {
    map_channels_last(state);
  }
  if (state->model.intrinsic->depth == 1) {
    map_shared_axes(state);
    map_summed_axes(state);
  }
}

// wgmma's least tile is too large for some products, so it never takes the place of mma.sync. Its
// pipeline needs some steps to fill.
static void enumerate_for_warpgroups(enumeration *state) {
  const lc_contraction *contraction = state->model.contraction;
  uint64_t available = 0;
  for (int i = 0; i < lc_intrinsic_count; i++) {
    available |= (uint64_t)(lc_intrinsics[i].family == LC_WGMMA) << i;
  }
  const lc_intrinsic *intrinsic =
      lc_choose_intrinsic(available & state->model.options->available, contraction->dtypes,
                          contraction->dtypes[LC_RESULT]);
  const double depth = lc_group_extent(contraction, contraction->classes[LC_SUMMED]);
  if (intrinsic && intrinsic != state->model.intrinsic &&
      state->model.options->breadth != LC_WHOLE_MAPPING &&
      depth > (LC_FEWEST_WARPGROUP_STAGES - 1) * intrinsic->depth) {
    state->model.intrinsic = intrinsic;
    enumerate(state);
  }
}

static const char *choose_intrinsic(lc_arena *arena, lc_mapping *model) {
  const lc_dtype *dtypes = model->contraction->dtypes;
  uint64_t exact = model->options->available;
  for (int i = 0; i < lc_intrinsic_count && !model->contraction->has_bounded_pairs; i++) {
    exact &= ~((uint64_t)lc_needs_bounded_pairs(&lc_intrinsics[i]) << i);
  }
  model->intrinsic = lc_choose_intrinsic(exact, dtypes, dtypes[LC_RESULT]);
  if (!model->intrinsic) {
    char text[128];
    snprintf(text, sizeof text, "no intrinsic of this target sums %s times %s into %s",
             lc_dtypes[dtypes[0]].text, lc_dtypes[dtypes[1]].text,
             lc_dtypes[dtypes[LC_RESULT]].text);
    return lc_arena_copy_text(arena, text);
  }
  const bool is_matched = model->intrinsic->depth > 1 && model->intrinsic->family != LC_FMA;
  return !is_matched || model->contraction->is_spelled_plainly
             ? NULL
             : "TVM matches an intrinsic only to `sum + cast(a) * cast(b)`, starting from zero";
}

static void sketch_mapping(lc_mapping *mapping, lc_sketch *sketch) {
  if (mapping->intrinsic->family == LC_FMA) {
    lc_sketch_thread_tiles(mapping, sketch);
  } else if (mapping->intrinsic->family == LC_WGMMA) {
    lc_sketch_warpgroup_tiles(mapping, sketch);
  } else if (mapping->intrinsic->family == LC_MMA) {
    lc_sketch_warp_tiles(mapping, sketch);
  } else if (mapping->intrinsic->family == LC_WMMA) {
    lc_sketch_fragments(mapping, sketch);
  } else if (mapping->lane_class == LC_SUMMED) {
    lc_sketch_partial_sums(mapping, sketch);
  } else {
    lc_sketch_register_tiles(mapping, sketch);
  }
}

// The place for one more sketch, or NULL if memory has run out.
static lc_sketch *start_sketch(const lc_kernel *kernel, lc_mappings *mappings) {
  lc_knob *knobs = LC_NEW(&kernel->nest->arena, lc_knob, kMostKnobs);
  if (!knobs || !mappings->sketches) {
    return NULL;
  }
  lc_sketch *sketch = &mappings->sketches[mappings->sketch_count++];
  *sketch = (lc_sketch){.kernel = kernel, .knobs = knobs};
  return sketch;
}

// Whether the kernel has the form that the sketch needs, which no decision changes.
static bool suits(const lc_sketch *sketch, lc_nest *scratch) {
  enum { kDraws = 64 };
  lc_random random = {0};
  lc_application application = {.random = &random, .nest = scratch, .verdict = LC_PRUNED};
  for (int draw = 0; draw < kDraws && application.verdict >= LC_PRUNED; draw++) {
    int64_t decisions[LC_MAX_DECISIONS];
    lc_open_decisions(sketch, decisions);
    application.decisions = decisions;
    if (lc_sketch_apply(sketch, &application, NULL) != LC_OK) {
      return false;
    }
  }
  return application.verdict == LC_VALID;
}

static void sketch_unmapped(const lc_kernel *kernel, lc_mappings *mappings, lc_nest *scratch) {
  const lc_mapping_options *options = &mappings->options;
  void (*const kinds[])(const lc_mapping_options *, lc_sketch *) = {lc_sketch_thread_rows,
                                                                    lc_sketch_thread_vectors};
  for (int i = 0; i < (options->device.kind == LC_CPU ? 1 : kUnmappedSketches); i++) {
    lc_sketch *sketch = start_sketch(kernel, mappings);
    if (sketch && options->device.kind == LC_CPU) {
      lc_sketch_rows(&options->device.cpu, sketch);
    } else if (sketch) {
      kinds[i](options, sketch);
      mappings->sketch_count -= !suits(sketch, scratch);
    }
  }
}

lc_status lc_find_mappings(const lc_kernel *kernel, const lc_mapping_options *options,
                           lc_mappings *mappings, lc_error *error) {
  lc_arena *arena = &kernel->nest->arena;
  lc_nest *scratch = lc_nest_create();
  if (!scratch) {
    return LC_OUT_OF_MEMORY(error);
  }
  *mappings = (lc_mappings){.options = *options};
  enumeration state = {
      arena, {.options = &mappings->options, .contraction = &mappings->contraction}, {0}};
  mappings->obstacle = lc_find_contraction(kernel, scratch, &mappings->contraction);
  if (options->device.kind != LC_CPU && mappings->contraction.has_bounded_pairs) {
    mappings->contraction.constant = -1;  // Only a CPU's programs bound pairs as they pack.
  }
  mappings->obstacle =
      mappings->obstacle ? mappings->obstacle : choose_intrinsic(arena, &state.model);
  if (!mappings->obstacle) {
    const int constant = mappings->contraction.constant;
    const uint64_t *classes = mappings->contraction.classes;
    mappings->is_exclusive = state.model.has_fixed_panels =
        options->device.kind == LC_CPU && constant >= 0 && classes[constant] &&
        (kernel->shares_packing || !classes[!constant]);
    enumerate(&state);
    enumerate_for_warpgroups(&state);
    mappings->enumerated = state.found.count;
    lc_prune_mappings(&state.found, arena, mappings->pruned);
    mappings->count = state.found.count;
    mappings->obstacle = mappings->count ? NULL : "its axes do not fit those of the intrinsic";
  }
  mappings->sketches = LC_NEW(arena, lc_sketch, (size_t)state.found.count + kUnmappedSketches);
  for (int i = 0; i < state.found.count; i++) {
    lc_sketch *sketch = start_sketch(kernel, mappings);
    if (sketch) {
      sketch_mapping(state.found.items[i], sketch);
    }
  }
  if (!state.found.count && kernel->stages.count && !lc_has_twin_names(kernel)) {
    sketch_unmapped(kernel, mappings, scratch);
  }
  lc_nest_destroy(scratch);
  return arena->failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}

void lc_describe_group(const lc_contraction *contraction, uint64_t group, lc_text *text) {
  lc_text_add(text, "[");
  for (; group; group &= group - 1) {
    lc_text_add_quoted(text, contraction->axes[__builtin_ctzll(group)].name);
    lc_text_add(text, "%s", group & (group - 1) ? "," : "");
  }
  lc_text_add(text, "]");
}

void lc_describe_mapping(const lc_mapping *mapping, lc_text *text) {
  const char *const keys[] = {"rows", "lanes", "depth"};
  const uint64_t groups[] = {mapping->rows, mapping->lanes, mapping->depth};
  lc_text_add(text, "\"intrinsic\":\"%s\"", mapping->intrinsic->name);
  for (int i = 0; i < 3; i++) {
    lc_text_add(text, ",\"%s\":", keys[i]);
    lc_describe_group(mapping->contraction, groups[i], text);
  }
}

void lc_describe_mapped_sketch(const lc_sketch *sketch, lc_text *text) {
  lc_text_add(text, ",\"mapping\":{");
  lc_describe_mapping(sketch->state, text);
  lc_text_add(text, "}");
  lc_describe_knobs(sketch, text);
}
