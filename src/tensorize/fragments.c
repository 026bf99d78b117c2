// A program on the tensor cores of GPUs before sm_80. A thread block copies a stretch of both
// factors into shared memory, padding them on the way. Each warp loads fragments from there, and
// multiplies them. The result leaves through shared memory too, so that it can be cut to size and
// meet its epilogue.
#include "tensorize/program.h"

static const int64_t kFetchBytes[] = {16, 8, 4};

enum { kFetchKnob, kMostFragments = 8, kRowFactor = 32 };
// The levels of the rows and of the lanes.
enum { kGrid, kWarps, kFragments, kLevelCount };

typedef struct program {
  lc_script *script;
  const lc_mapping *mapping;
  lc_operands operands;
  char order[4];  // Of the intrinsic's axes: m for rows, n for lanes, and k for depth.
  lc_item *levels[2][kLevelCount];
  lc_item *depths[2];
  lc_item *first_summed;
  lc_item *tile;  // The outermost of the intrinsic's loops.
  lc_item *grid;
  lc_item *warps;
} program;

static lc_block_shape choose_shape(const program *state) {
  lc_block_shape shape = {0};
  for (int i = state->mapping->rank - 3; i < state->mapping->rank; i++) {
    const lc_mapped_axis *axis = &state->mapping->axes[i];
    const int64_t side = state->mapping->intrinsic->lanes;
    const int64_t *tiles =
        lc_script_tiles(state->script, axis->knob, (axis->extent + side - 1) / side);
    if (axis->role == LC_MAPPED_DEPTH) {
      shape.depth = tiles[1];
    } else {
      shape.warps[axis->role == LC_MAPPED_LANES] = tiles[kWarps];
      shape.fragments[axis->role == LC_MAPPED_LANES] = tiles[kFragments];
    }
  }
  return shape;
}

static void arrange_loops(program *state) {
  lc_script *script = state->script;
  const lc_mapping *mapping = state->mapping;
  lc_items loops;
  lc_script_loops(script, state->operands.sum, &loops);
  if (loops.count != mapping->rank) {
    return;
  }
  const int first = mapping->rank - 3;
  for (int i = first; i < mapping->rank; i++) {
    const lc_mapped_axis *axis = &mapping->axes[i];
    state->order[i - first] = "mnk"[axis->role - LC_MAPPED_ROWS];
    lc_script_tile(script, lc_script_split(script, &loops.items[i], mapping->intrinsic->lanes),
                   axis->knob,
                   axis->role == LC_MAPPED_DEPTH ? state->depths
                                                 : state->levels[axis->role == LC_MAPPED_LANES]);
  }
  lc_items order = {.count = 0};
  while (mapping->axes[order.count].role < LC_MAPPED_SUM) {
    order.items[order.count] = loops.items[order.count];
    order.count++;
  }
  const int outer = order.count;
  for (int i = 0; i < 4; i++) {
    order.items[order.count++] = state->levels[i % 2][i / 2];
  }
  for (int i = outer; i < first; i++) {
    order.items[order.count++] = loops.items[i];
  }
  lc_item *const inner[] = {state->depths[0],
                            state->depths[1],
                            state->levels[0][kFragments],
                            state->levels[1][kFragments],
                            loops.items[first],
                            loops.items[first + 1],
                            loops.items[first + 2]};
  for (size_t i = 0; i < sizeof inner / sizeof(lc_item *); i++) {
    order.items[order.count++] = inner[i];
  }
  lc_script_reorder(script, order.items, order.count);
  state->first_summed = order.items[outer + 4];
  state->tile = loops.items[first];
  state->grid = lc_script_fuse(script, order.items, outer + 2);
  state->warps = lc_script_fuse(script, order.items + outer + 2, 2);
  lc_script_mark(script, state->grid, LC_LOOP_BLOCK_X);
  lc_script_mark(script, state->warps, LC_LOOP_THREAD_Y);
}

// Cuts a stage's last two loops into fragments. Gives the loop at which one fragment starts.
static lc_item *cut_into_fragments(const program *state, lc_item *item) {
  lc_script *script = state->script;
  lc_items loops;
  lc_script_loops(script, item, &loops);
  if (loops.count < 2) {
    return NULL;
  }
  lc_item *parts[] = {NULL, NULL, loops.items[loops.count - 2], loops.items[loops.count - 1]};
  for (int i = 0; i < 2; i++) {
    parts[i] = lc_script_split(script, &parts[i + 2], state->mapping->intrinsic->lanes);
  }
  lc_script_reorder(script, parts, 4);
  lc_script_mark(script, parts[0], LC_LOOP_UNROLLED);
  lc_script_mark(script, parts[1], LC_LOOP_UNROLLED);
  return parts[2];
}

// Gives the loops at which each operand's copy to or from fragments starts.
static void place_copies(const program *state, int64_t warps, lc_item **fragments) {
  lc_script *script = state->script;
  const lc_operands *operands = &state->operands;
  const int64_t bytes = kFetchBytes[*lc_script_choice(script, kFetchKnob)];
  for (int factor = 0; factor < 2; factor++) {
    const bool has_lanes = factor == (int)state->mapping->lane_class;
    fragments[factor] = lc_script_cache(script, operands->sum, factor, LC_SCOPE_FRAGMENT,
                                        has_lanes ? "wmma.matrix_b" : "wmma.matrix_a");
  }
  lc_item *store =
      lc_script_cache(script, operands->sum, -1, LC_SCOPE_FRAGMENT, "wmma.accumulator");
  lc_script_reverse_compute_at(script, store, state->warps);
  lc_script_reverse_compute_at(script, operands->copies[LC_RESULT], state->grid);
  fragments[LC_RESULT] = store;
  for (int factor = 0; factor < 2; factor++) {
    lc_script_compute_at(script, fragments[factor], state->depths[1]);
    lc_script_compute_at(script, operands->copies[factor], state->depths[0]);
  }
  for (int i = 0; i < LC_OPERAND_COUNT; i++) {
    lc_schedule_gpu_copy(script, operands->copies[i], warps, bytes);
    fragments[i] = cut_into_fragments(state, fragments[i]);
  }
}

static void tensorize(const program *state, lc_item *const *fragments) {
  lc_script *script = state->script;
  const char *name = state->mapping->intrinsic->name;
  const int of_lanes = state->mapping->lane_class;
  lc_script_mark(script, state->levels[0][kFragments], LC_LOOP_UNROLLED);
  lc_script_mark(script, state->levels[1][kFragments], LC_LOOP_UNROLLED);
  lc_items loops;
  lc_script_loops(script, lc_script_decompose(script, state->operands.sum, state->first_summed),
                  &loops);
  lc_script_tensorize(script, loops.count >= 2 ? loops.items[loops.count - 2] : NULL, "%s.fill",
                      name);
  lc_script_tensorize(script, fragments[!of_lanes], "%s.load.%s", name,
                      state->order[0] == 'k' ? "km" : "mk");
  lc_script_tensorize(script, fragments[of_lanes], "%s.load.%s", name,
                      state->order[2] == 'k' ? "nk" : "kn");
  lc_script_tensorize(script, state->tile, "%s.sum.%s.%d", name, state->order, of_lanes);
  lc_script_tensorize(script, fragments[LC_RESULT], "%s.store", name);
}

static void write_program(lc_script *script, const void *sketch_state) {
  program state = {script, sketch_state, .grid = NULL};
  const lc_intrinsic *intrinsic = state.mapping->intrinsic;
  const lc_block_shape shape = choose_shape(&state);
  lc_check_thread_block(&script->schedule, state.mapping, shape);
  if (lc_script_is_stuck(script)) {
    return;
  }
  lc_note_tile(script, state.mapping,
               (lc_tile){(int)shape.fragments[0] * intrinsic->rows,
                         (int)shape.fragments[1] * intrinsic->lanes, intrinsic->depth});
  lc_operands *operands = &state.operands;
  *operands = lc_find_operands(script, sketch_state);
  lc_fuse_and_pad(script, state.mapping, state.mapping->tiles[0], (bool[]){true, true, true},
                  operands);
  for (int factor = 0; factor < 2; factor++) {
    lc_script_inline(script, operands->producers[factor]);
    lc_script_set_scope(script, operands->copies[factor], LC_SCOPE_SHARED, "shared.dyn");
    lc_script_align_rows(script, operands->copies[factor], kRowFactor,
                         LC_ROW_OFFSET_BYTES / lc_dtypes[intrinsic->factors[0]].bytes);
  }
  // The result goes in static shared memory. In the dynamic scope, where the factors are, TVM would
  // reuse one of their buffers for it, and then refuse the mismatch of types.
  lc_script_set_scope(script, operands->sum, LC_SCOPE_SHARED, "shared");
  lc_launch_others(script, operands->sum);
  arrange_loops(&state);
  lc_item *fragments[LC_OPERAND_COUNT];
  place_copies(&state, shape.warps[0] * shape.warps[1], fragments);
  tensorize(&state, fragments);
}

static lc_status apply(const lc_sketch *sketch, lc_application *application, lc_error *error) {
  (void)error;
  return lc_script_apply(write_program, sketch, application);
}

static const lc_sketch_kind kKind = {.name = "fragments",
                                     .origin = LC_GENERATED,
                                     .cost = 1,
                                     .apply = apply,
                                     .describe = lc_describe_mapped_sketch};

void lc_sketch_fragments(lc_mapping *mapping, lc_sketch *sketch) {
  sketch->kind = &kKind;
  sketch->state = mapping;
  lc_add_choice(sketch, sizeof kFetchBytes / sizeof *kFetchBytes);
  // A fragment must start at a multiple of 32 bytes, so a row of bytes can hold only one.
  const int deepest = lc_dtypes[mapping->intrinsic->factors[0]].bytes == 1 ? 1 : kMostFragments;
  for (int i = mapping->rank - 3; i < mapping->rank; i++) {
    mapping->axes[i].knob = mapping->axes[i].role == LC_MAPPED_DEPTH
                                ? lc_add_tiling(sketch, 2, deepest)
                                : lc_add_tiling(sketch, kLevelCount, kMostFragments);
  }
}
