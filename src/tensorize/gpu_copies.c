// Deals an element-wise stage out to a GPU's threads, in vectors where TVM can make them.
#include "base/numbers.h"
#include "tensorize/copies.h"

enum { kKernelThreads = 256, kSectorBytes = 32 };

static int64_t largest_divisor(lc_index index) {
  int64_t largest = 1;
  for (const lc_term *term = index.terms; term < index.terms + index.count; term++) {
    const int64_t own = term->atom == LC_ATOM_QUOTIENT ? term->divisor : 1;
    largest = term->loop ? largest : lc_max(largest, own * largest_divisor(term->inner));
  }
  return largest;
}

// An axis that fuses several dimensions of a buffer runs through it one element at a time, but TVM
// must see that, or it gathers a vector's lanes in code that does not compile. It simplifies each
// dimension's index alone first, and cannot join them again if that has changed them differently.
static bool tvm_joins_dimensions(const lc_copy *state, const lc_access *access,
                                 const lc_replacement *axis) {
  int dimensions = 0;
  int64_t divisor = 1;
  for (int i = 0; i < access->buffer->rank; i++) {
    if (lc_index_uses(access->indices[i], axis->loop)) {
      dimensions++;
      divisor = lc_max(divisor, largest_divisor(access->indices[i]));
    }
  }
  bool is_left_alone = divisor % 2 == 1;
  for (int i = 0; i < axis->value.count; i++) {
    const int64_t common = lc_gcd(axis->value.terms[i].scale, divisor);
    is_left_alone &= common == 1 || common == divisor;
  }
  return !state->is_at_root && (dimensions <= 2 || is_left_alone);
}

// The longest run of the loop that TVM takes for contiguous.
static int64_t run_seen_by_tvm(const lc_copy *state, const lc_item *loop) {
  const lc_stage *stage = state->stage;
  const lc_replacement *axis = stage->axes;
  while (axis < stage->axes + stage->rank - 1 && !lc_index_uses(axis->value, lc_digit_of(loop))) {
    axis++;
  }
  int64_t run = LC_ANY_RUN;
  for (int i = -1; i < stage->loads.count; i++) {
    const lc_access *access = i < 0 ? stage->store->access : stage->loads.items[i];
    for (int j = 0; j < access->buffer->rank && !tvm_joins_dimensions(state, access, axis); j++) {
      const lc_index place = lc_stage_place(&state->script->schedule, stage, access->indices[j]);
      run = lc_gcd(run, lc_run_between_divisions(place, lc_digit_of(loop)));
    }
  }
  return run;
}

bool lc_joins_when_shifted(const lc_stage *stage, int64_t shift) {
  const lc_node *axis = stage->axes[stage->rank - 1].loop;
  for (int i = 0; i < stage->loads.count; i++) {
    const lc_access *access = stage->loads.items[i];
    int dimensions = 0;
    int64_t elements = 1;  // Of the dimensions so far, from the last.
    bool is_alike = true;
    int64_t first = 0;
    for (int j = access->buffer->rank; j-- > 0;) {
      if (lc_index_uses(access->indices[j], axis)) {
        first = dimensions == 1 ? shift % elements : first;
        is_alike &= dimensions < 2 || shift % elements == first;
        elements *= access->buffer->shape[j];
        dimensions++;
      }
    }
    if (!is_alike) {
      return false;
    }
  }
  return true;
}

// A GPU loads a vector only from a multiple of its size.
static int64_t choose_gpu_width(const lc_copy *state, int64_t most_bytes) {
  const lc_item *loop = state->loops.items[state->loops.count - 1];
  int64_t width = lc_gcd(lc_gcd(lc_max(most_bytes / state->element_bytes, 1), loop->extent),
                         lc_gcd(lc_longest_run(state, loop), run_seen_by_tvm(state, loop)));
  for (int i = 0; i < state->addresses.count; i++) {
    const lc_index address = lc_index_at(&state->addresses, i);
    const int64_t stride = lc_index_scale_of(address, lc_digit_of(loop));
    const bool moves = lc_index_uses(address, lc_digit_of(loop));
    width = !moves        ? width
            : stride == 1 ? lc_gcd(width, lc_alignment_beside(address, lc_digit_of(loop)))
                          : 1;
  }
  for (int i = 0; i < state->tests.count;
       i++) {  // TVM may not see that a lower bound spares a run.
    width = lc_index_scale_of(lc_index_at(&state->tests, i), lc_digit_of(loop)) < 0 ? 1 : width;
  }
  return width;
}

// CUDA has arithmetic on vectors of up to four elements. For wider ones TVM can only move them, or
// fill them with a float.
static bool can_be_wide(const lc_expr *value) {
  return value->op == LC_OP_LOAD ||
         (value->op == LC_OP_BRANCH && value->operands[2]->op == LC_OP_CONSTANT &&
          can_be_wide(value->operands[1]));
}

bool lc_is_wide_move(const lc_stage *stage) {
  return can_be_wide(stage->store->operands[0]);
}

int64_t lc_gpu_vector_width(lc_script *script, lc_item *item, int64_t most_bytes) {
  enum { kArithmeticWidth = 4 };
  lc_copy state;
  if (!lc_start_copy(&state, script, item, NULL)) {
    return 1;
  }
  const lc_expr *store = state.stage->store;
  const int64_t width = lc_gcd(choose_gpu_width(&state, most_bytes),
                               can_be_wide(store->operands[0]) ? 0 : kArithmeticWidth);
  // TVM packs bytes into whole words only, and only if they are integers.
  const lc_dtype dtype = store->access->buffer->dtype;
  const bool is_packed = width >= 4 && (dtype == LC_INT8 || dtype == LC_UINT8);
  return lc_dtypes[dtype].bytes > 1 || is_packed ? width : 1;
}

void lc_launch_stage(lc_script *script, lc_item *item, int64_t most_bytes) {
  const int64_t width = most_bytes ? lc_gpu_vector_width(script, item, most_bytes) : 1;
  lc_items around;
  lc_script_loops(script, item, &around);
  int spatial = 0;
  while (spatial < around.count &&
         !(lc_loop_roles(&script->schedule, around.items[spatial]) & LC_ROLE_REDUCTION)) {
    spatial++;
  }
  if (width > 1) {  // Before fusing, so that the lanes stay out of the divisions.
    while (spatial > 1 && around.items[spatial - 1]->extent == 1) {
      spatial--;
    }
    lc_item *lanes = around.items[spatial - 1];
    around.items[spatial - 1] = lc_script_split(script, &lanes, width);
    lc_script_mark(script, lanes, LC_LOOP_VECTOR);
  }
  lc_item *threads = lc_script_fuse(script, around.items, spatial);
  if (!threads) {
    lc_schedule_stop(&script->schedule, LC_REJECTED);
    return;
  }
  lc_script_mark(script, lc_script_split(script, &threads, lc_min(threads->extent, kKernelThreads)),
                 LC_LOOP_BLOCK_X);
  lc_script_mark(script, threads, LC_LOOP_THREAD_X);
}

// The loop along which the stage's main load is contiguous, or NULL.
static lc_item *find_source_run(const lc_copy *state) {
  for (int i = state->loops.count; i-- > 0;) {
    if (lc_copy_stride(state, 1, state->loops.items[i]) == 1) {
      return state->loops.items[i];
    }
  }
  return NULL;
}

// To transpose, each thread gathers a vector in registers. Neighbouring threads store a whole
// sector of those, and the next ones read the source's next elements.
void lc_launch_packing(lc_script *script, lc_item *item) {
  lc_copy state;
  if (!lc_start_copy(&state, script, item, NULL)) {
    return;
  }
  const lc_item *run = find_source_run(&state);
  const int count = state.loops.count;
  if (count < 2 || run != state.loops.items[count - 2]) {
    lc_launch_stage(script, item, LC_SCRATCH_VECTOR_BYTES);
    return;
  }
  lc_item *store = lc_script_cache(script, item, -1, LC_SCOPE_LOCAL, "local");
  lc_items loops;
  lc_script_loops(script, store, &loops);
  if (loops.count < 2) {
    return;
  }
  lc_item **own = loops.items + loops.count - 2;
  lc_item *along = own[0];
  lc_item *lanes = own[1];
  const int bytes = lc_dtypes[store->stage->store->access->buffer->dtype].bytes;
  const int64_t width = LC_SCRATCH_VECTOR_BYTES / bytes;
  const int64_t vectors = lc_gcd(lanes->extent / width, kSectorBytes / LC_SCRATCH_VECTOR_BYTES);
  lc_item *across = lc_script_split(script, &lanes, width);
  own[0] = lc_script_split(script, &along, lc_min(along->extent, kKernelThreads / vectors));
  own[1] = lc_script_split(script, &across, vectors);
  own[2] = along;
  own[3] = across;
  lc_script_reorder(script, loops.items, loops.count + 2);
  lc_script_compute_at(script, item, across);
  lc_script_mark(script, lc_script_fuse(script, loops.items, loops.count), LC_LOOP_BLOCK_X);
  lc_script_mark(script, lc_script_fuse(script, own + 2, 2), LC_LOOP_THREAD_X);
  lc_script_mark(script, lanes, LC_LOOP_VECTOR);
  lc_script_loops(script, item, &loops);
  lc_script_mark(script, loops.count ? loops.items[loops.count - 1] : NULL, LC_LOOP_UNROLLED);
}

static bool is_launched(const lc_schedule *schedule, lc_item *item) {
  return lc_is_grid_block(lc_child_holding(&schedule->root, item)->kind);
}

void lc_launch_others(lc_script *script, const lc_item *sum) {
  for (int i = 0; i < script->stages.count; i++) {
    lc_item *item = script->stages.items[i];
    if (item->parent && item != sum && !is_launched(&script->schedule, item)) {
      const bool is_move =
          !lc_script_is_stuck(script) && can_be_wide(item->stage->store->operands[0]);
      lc_launch_stage(script, item, is_move ? LC_SCRATCH_VECTOR_BYTES : 0);
    }
  }
}

lc_item *lc_deal_to_threads(lc_script *script, lc_item *loop, int64_t warps, int64_t width) {
  const int64_t sides[] = {width, LC_WARP_SIZE, warps};
  const lc_loop_kind kinds[] = {LC_LOOP_VECTOR, LC_LOOP_THREAD_X, LC_LOOP_THREAD_Y};
  lc_item *parts[3] = {0};
  for (int i = width == 1; i < 3; i++) {
    parts[i] = loop;
    loop = lc_script_split(script, &parts[i], sides[i]);
  }
  for (int i = 0; i < 3; i++) {
    lc_script_mark(script, parts[i], kinds[i]);
  }
  return loop;
}

void lc_schedule_gpu_copy(lc_script *script, lc_item *item, int64_t warps, int64_t most_bytes) {
  lc_copy state;
  if (!lc_start_copy(&state, script, item, NULL)) {
    return;
  }
  lc_order_copy_loops(&state, false);
  const int64_t width = lc_gpu_vector_width(script, item, most_bytes);
  lc_items around;
  lc_script_loops(script, item, &around);
  const int rank = state.stage->rank;
  lc_deal_to_threads(script, lc_script_fuse(script, around.items + around.count - rank, rank),
                     warps, width);
}
