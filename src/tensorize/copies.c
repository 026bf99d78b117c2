// Schedules an element-wise stage: the packing or padding of an operand, or the store of a result.
// It is vectorized as widely as its addresses and conditions allow. A "run" of a loop is an aligned
// stretch of iterations within which every address is linear and no condition changes.
#include "base/numbers.h"
#include "tensorize/program.h"

enum {
  kAnyRun = 0,           // No limit on a run. Limits combine by gcd, which 0 leaves alone.
  kShortLoop = 4,        // Not worth a vector; one lane of a dot product is this long.
  kMostPieces = 32,      // The most vector statements to unroll.
  kMostScalars = 64,     // The most scalar ones, where indices divide or loads are strided.
  kWidestVector = 4,     // In registers: a loop this short stays one vector if it splits unevenly.
  kParallelFrom = 4096,  // Elements, below which threads do not pay.
  kTasksPerThread = 8,
  kKernelThreads = 256,
  kSectorBytes = 32,
};

typedef struct copy {
  lc_script *script;
  lc_stage *stage;
  lc_items loops;     // The stage's own loops, without those of one iteration.
  lc_list addresses;  // Of lc_index: the store's first, then the largest buffer's load.
  lc_list tests;      // Of lc_index: its conditions, each true where it is negative.
  uint64_t peeled;    // Bits of the loops whose first and last iterations TVM is to peel off.
  int element_bytes;
  bool is_at_root;
} copy;

static const lc_node *digit_of(const lc_item *loop) {
  return &loop->digits[0]->node;
}

static void push_index(copy *state, lc_list *list, lc_index index) {
  lc_arena *arena = state->script->schedule.arena;
  lc_index *kept = LC_NEW(arena, lc_index, 1);
  if (kept) {
    *kept = index;
    lc_list_push(list, arena, kept);
  }
}

static lc_index index_at(const lc_list *list, int i) {
  return i < list->count ? *(const lc_index *)list->items[i] : lc_index_constant(0);
}

static void add_address(copy *state, const lc_access *access) {
  lc_schedule *schedule = &state->script->schedule;
  const lc_buffer *buffer = access->buffer;
  const lc_index flat = lc_flatten(schedule->arena, access->indices, buffer->shape, buffer->rank);
  push_index(state, &state->addresses,
             lc_index_rejoin(schedule->arena, lc_stage_place(schedule, state->stage, flat)));
  state->element_bytes = (int)lc_max(state->element_bytes, lc_dtypes[buffer->dtype].bytes);
}

static void add_tests(copy *state, const lc_expr *expr) {
  if (expr->op == LC_OP_TEST) {
    push_index(state, &state->tests,
               lc_stage_place(&state->script->schedule, state->stage, expr->index));
  }
  for (int i = 0; i < expr->count; i++) {
    add_tests(state, expr->operands[i]);
  }
}

static double elements_of(const lc_buffer *buffer) {
  double elements = 1;
  for (int i = 0; i < buffer->rank; i++) {
    elements *= (double)buffer->shape[i];
  }
  return elements;
}

static int find_largest(const lc_list *loads) {
  int largest = 0;
  for (int i = 1; i < loads->count; i++) {
    const lc_access *pair[] = {loads->items[largest], loads->items[i]};
    largest = elements_of(pair[1]->buffer) > elements_of(pair[0]->buffer) ? i : largest;
  }
  return largest;
}

const lc_access *lc_largest_load(const lc_stage *stage) {
  return stage->loads.count ? stage->loads.items[find_largest(&stage->loads)] : NULL;
}

// Finds the addresses and tests in terms of the loops as they are now.
static void find_indices(copy *state) {
  const lc_list *loads = &state->stage->loads;
  const int largest = find_largest(loads);
  state->addresses = state->tests = (lc_list){0};
  add_address(state, state->stage->store->access);
  for (int i = 0; i < loads->count; i++) {
    add_address(state, loads->items[(largest + i) % loads->count]);
  }
  add_tests(state, state->stage->store);
  for (const lc_guard *guard = state->stage->guards; guard; guard = guard->next) {
    push_index(state, &state->tests, guard->index);
  }
}

// Fills the state in. False if there is nothing to schedule.
static bool start(copy *state, lc_script *script, lc_item *item, const lc_item *under) {
  lc_items around;
  lc_script_loops(script, item, &around);
  if (!around.count) {
    return false;
  }
  state->script = script;
  state->stage = item->stage;
  state->element_bytes = 1;
  state->peeled = 0;
  int first = under ? around.count : (int)lc_max(around.count - item->stage->rank, 0);
  while (under && first > 0 && around.items[first - 1] != under) {
    first--;
  }
  state->is_at_root = first == 0;
  state->loops.count = 0;
  for (int i = first; i < around.count; i++) {
    state->loops.items[state->loops.count] = around.items[i];
    state->loops.count += around.items[i]->extent > 1;
  }
  find_indices(state);
  return state->loops.count > 0 && !lc_script_is_stuck(script);
}

// How much the index grows from the loop's first iteration to its second.
static int64_t stride_along(lc_index index, const lc_node *digit) {
  int64_t stride = lc_index_scale_of(index, digit);
  for (const lc_term *term = index.terms; term < index.terms + index.count; term++) {
    const int64_t inner = term->loop ? 0 : stride_along(term->inner, digit);
    if (inner) {
      stride += term->scale *
                (term->atom == LC_ATOM_QUOTIENT ? inner / term->divisor : inner % term->divisor);
    }
  }
  return stride;
}

static int64_t stride_of(const copy *state, int address, const lc_item *loop) {
  return lc_abs(stride_along(index_at(&state->addresses, address), digit_of(loop)));
}

// Orders the loops by falling stride: the store's, or with `walks_source` the main load's. The
// innermost loop always goes by the store's.
static void order_loops(copy *state, bool walks_source) {
  lc_item **loops = state->loops.items;
  bool has_moved = false;
  for (int place = state->loops.count - 1; place > 0; place--) {
    const int address = walks_source && place < state->loops.count - 1;
    for (int i = place - 1; i >= 0; i--) {
      if (stride_of(state, address, loops[i]) < stride_of(state, address, loops[place])) {
        lc_item *finer = loops[i];
        loops[i] = loops[place];
        loops[place] = finer;
        has_moved = true;
      }
    }
  }
  if (has_moved) {
    lc_script_reorder(state->script, loops, state->loops.count);
  }
}

static bool is_tested(const copy *state, const lc_item *loop) {
  bool found = false;
  for (int i = 0; i < state->tests.count; i++) {
    found |= lc_index_uses(index_at(&state->tests, i), digit_of(loop));
  }
  return found;
}

// The greatest common divisor of the index's constant and of all its terms but the loop's.
static int64_t alignment_beside(lc_index index, const lc_node *digit) {
  int64_t alignment = index.constant;
  for (const lc_term *term = index.terms; term < index.terms + index.count; term++) {
    const bool counts = term->loop != digit && term->range.high > term->range.low;
    alignment = counts ? lc_gcd(alignment, term->scale) : alignment;
  }
  return lc_abs(alignment);
}

// The longest run of the loop within which no quotient in the index changes.
static int64_t run_between_divisions(lc_index index, const lc_node *digit) {
  int64_t run = kAnyRun;
  for (const lc_term *term = index.terms; term < index.terms + index.count; term++) {
    const int64_t scale = term->loop ? 0 : lc_index_scale_of(term->inner, digit);
    if (scale) {
      run =
          scale == 1 ? lc_gcd(run, lc_gcd(term->divisor, alignment_beside(term->inner, digit))) : 1;
    }
    run = term->loop ? run : lc_gcd(run, run_between_divisions(term->inner, digit));
  }
  return run;
}

// The longest run of the loop within which the condition does not change.
static int64_t run_of_test(lc_index test, const lc_node *digit) {
  const int64_t scale = lc_index_scale_of(test, digit);
  if (lc_abs(scale) != 1) {
    return lc_index_uses(test, digit) ? 1 : kAnyRun;
  }
  test.constant += scale < 0;
  return alignment_beside(test, digit);
}

// The loops that the condition depends on, as bits by their position in `state->loops`.
static uint64_t loops_of(const copy *state, lc_index test) {
  uint64_t loops = 0;
  for (int i = 0; i < state->loops.count; i++) {
    loops |= (uint64_t)lc_index_uses(test, digit_of(state->loops.items[i])) << i;
  }
  return loops;
}

// Whether the condition is a plain bound on one of the stage's loops, or on adjacent loops that act
// as one.
static bool is_plain_bound(const copy *state, lc_index test) {
  int terms = 0;
  for (int i = 0; i < test.count; i++) {
    terms += test.terms[i].range.high > test.terms[i].range.low;
  }
  int64_t expected = 0;
  for (int i = state->loops.count; i-- > 0;) {
    const lc_item *loop = state->loops.items[i];
    const int64_t scale = lc_index_scale_of(test, digit_of(loop));
    if (scale && (!expected || scale == expected)) {
      expected = scale * loop->extent;
      terms--;
    }
  }
  return terms == 0;
}

// The loops whose ends TVM's loop partitioning can peel off. It considers every condition on a
// loop, and any but a plain bound would leave a loop of varying length.
static uint64_t find_peeled(const copy *state) {
  uint64_t tested = 0;
  uint64_t spoiled = 0;
  for (int pass = 0; pass < state->tests.count; pass++) {
    for (int i = 0; i < state->tests.count; i++) {
      const lc_index test = index_at(&state->tests, i);
      const lc_interval range = lc_index_range(test);
      const uint64_t loops = range.low < 0 && range.high >= 0 ? loops_of(state, test) : 0;
      tested |= loops;
      spoiled |= loops && ((loops & spoiled) || !is_plain_bound(state, test)) ? loops : 0;
    }
  }
  return tested & ~spoiled;
}

static int64_t run_of_addresses(const copy *state, const lc_item *loop) {
  int64_t run = kAnyRun;
  for (int i = 0; i < state->addresses.count; i++) {
    run = lc_gcd(run, run_between_divisions(index_at(&state->addresses, i), digit_of(loop)));
  }
  return run;
}

static int64_t longest_run(const copy *state, const lc_item *loop) {
  int64_t run = run_of_addresses(state, loop);
  for (int i = 0; i < state->tests.count; i++) {
    const lc_index test = index_at(&state->tests, i);
    run = loops_of(state, test) & state->peeled ? run
                                                : lc_gcd(run, run_of_test(test, digit_of(loop)));
  }
  return run;
}

// Whether the two loops step through every buffer as a single loop would, and so can be fused.
static bool continues(const copy *state, const lc_item *outer, const lc_item *inner) {
  bool holds = outer->first_child == inner && !is_tested(state, outer) &&
               !is_tested(state, inner) && longest_run(state, outer) == kAnyRun &&
               longest_run(state, inner) == kAnyRun;
  for (int i = 0; holds && i < state->addresses.count; i++) {
    const lc_index address = index_at(&state->addresses, i);
    holds = lc_index_scale_of(address, digit_of(outer)) ==
            lc_index_scale_of(address, digit_of(inner)) * inner->extent;
  }
  return holds;
}

// Fuses the innermost loops for as long as their extent is no multiple of the vector's.
static void lengthen_run(copy *state, int64_t lanes) {
  lc_items *loops = &state->loops;
  while (loops->count > 1 && loops->items[loops->count - 1]->extent % lanes != 0 &&
         continues(state, loops->items[loops->count - 2], loops->items[loops->count - 1])) {
    lc_item *fused = lc_script_fuse(state->script, loops->items + loops->count - 2, 2);
    if (!fused) {
      return;
    }
    lc_join_digits(&state->script->schedule, fused);
    loops->items[--loops->count - 1] = fused;
    find_indices(state);
  }
}

// The vector width for the innermost loop; 1 for scalar code.
static int64_t choose_width(const copy *state, const lc_item *loop, int64_t lanes,
                            lc_copy_style style) {
  const bool is_scattered = stride_of(state, 1, loop) > 1;
  const int64_t run = longest_run(state, loop);
  if (stride_of(state, 0, loop) != 1 ||
      (is_scattered && (!style.gathers || loop->extent <= kShortLoop))) {
    return 1;
  }
  if (run != kAnyRun && run % loop->extent != 0) {
    return lc_gcd(lc_gcd(run, lanes), loop->extent);
  }
  const int64_t widest = is_scattered ? lanes : kWidestVector * lanes;
  return loop->extent % lanes != 0 && loop->extent <= widest ? loop->extent : lanes;
}

// Vectorizes and unrolls the innermost loops. Gives the number of outer loops that stay rolled.
static int vectorize_and_unroll(copy *state, int64_t lanes, lc_copy_style style) {
  lc_items *loops = &state->loops;
  // NOLINTNEXTLINE(*ArrayBound): a copy has a loop, or it is not started.
  lc_item *inner = loops->items[loops->count - 1];
  const int64_t width = choose_width(state, inner, lanes, style);
  const bool is_contiguous = stride_of(state, 1, inner) <= 1;
  const bool divides = run_of_addresses(state, inner) != kAnyRun;
  if (width == 1) {  // LLVM may yet vectorize the next loop out, or a long one under a mask.
    const bool unrolls = inner->extent <= (divides || !is_contiguous ? kMostScalars : kShortLoop);
    lc_script_mark(state->script, unrolls ? inner : NULL, LC_LOOP_UNROLLED);
    return loops->count - unrolls;
  }
  if (width < inner->extent) {
    const bool is_peeled = inner->extent % width != 0 || (state->peeled >> (loops->count - 1) & 1);
    state->peeled |= (uint64_t)(is_peeled ? 3 : 0) << (loops->count - 1);
    loops->items[loops->count - 1] = lc_script_split(state->script, &inner, width);
    loops->items[loops->count++] = inner;
  }
  lc_script_mark(state->script, inner, LC_LOOP_VECTOR);
  int rolled = loops->count - 1;
  for (int64_t pieces = is_contiguous ? 1 : width; rolled > 0 && !lc_script_is_stuck(state->script);
       rolled--) {
    lc_item *loop = loops->items[rolled - 1];
    pieces *= loop->extent;
    if (pieces > (divides || !is_contiguous ? kMostScalars : kMostPieces)) {
      break;
    }
    lc_script_mark(state->script, loop, LC_LOOP_UNROLLED);
  }
  return rolled;
}

// Fuses enough of the first `rolled` loops to keep the threads busy, and runs them in parallel. It
// stops at a reduction, and fuses no peeled loop with another.
static void run_in_parallel(copy *state, int rolled, double threads) {
  lc_item **loops = state->loops.items;
  int count = 0;
  for (double tasks = 1; count < rolled && tasks < kTasksPerThread * threads; count++) {
    if ((lc_loop_roles(&state->script->schedule, loops[count]) & LC_ROLE_REDUCTION) ||
        (count > 0 && ((state->peeled & ((uint64_t)1 << count | 1)) ||
                       loops[count - 1]->first_child != loops[count]))) {
      break;
    }
    tasks *= (double)loops[count]->extent;
  }
  lc_script_mark(state->script, lc_script_fuse(state->script, loops, count), LC_LOOP_PARALLEL);
}

void lc_schedule_cpu_copy(lc_script *script, lc_item *item, lc_copy_style style) {
  copy state;
  if (item->stage->is_prepacked || !start(&state, script, item, style.under)) {
    return;
  }
  const int64_t lanes = lc_max(style.vector_bytes / state.element_bytes, 1);
  int rolled = state.loops.count;
  if (!state.stage->reductions) {
    order_loops(&state, style.walks_source);
    lengthen_run(&state, lanes);
    state.peeled = find_peeled(&state);
    rolled = vectorize_and_unroll(&state, lanes, style);
  }
  if (state.is_at_root && style.threads > 1 && !lc_script_is_stuck(script) &&
      (state.stage->tile_elements >= kParallelFrom || state.stage->reductions)) {
    run_in_parallel(&state, rolled, style.threads);
  }
  for (int i = 0; i < state.loops.count; i++) {
    lc_script_partition(script, state.peeled >> i & 1 ? state.loops.items[i] : NULL);
  }
}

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
static bool tvm_joins_dimensions(const copy *state, const lc_access *access,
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
static int64_t run_seen_by_tvm(const copy *state, const lc_item *loop) {
  const lc_stage *stage = state->stage;
  const lc_replacement *axis = stage->axes;
  while (axis < stage->axes + stage->rank - 1 && !lc_index_uses(axis->value, digit_of(loop))) {
    axis++;
  }
  int64_t run = kAnyRun;
  for (int i = -1; i < stage->loads.count; i++) {
    const lc_access *access = i < 0 ? stage->store->access : stage->loads.items[i];
    for (int j = 0; j < access->buffer->rank && !tvm_joins_dimensions(state, access, axis); j++) {
      const lc_index place = lc_stage_place(&state->script->schedule, stage, access->indices[j]);
      run = lc_gcd(run, run_between_divisions(place, digit_of(loop)));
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
static int64_t choose_gpu_width(const copy *state, int64_t most_bytes) {
  const lc_item *loop = state->loops.items[state->loops.count - 1];
  int64_t width = lc_gcd(lc_gcd(lc_max(most_bytes / state->element_bytes, 1), loop->extent),
                         lc_gcd(longest_run(state, loop), run_seen_by_tvm(state, loop)));
  for (int i = 0; i < state->addresses.count; i++) {
    const lc_index address = index_at(&state->addresses, i);
    const int64_t stride = lc_index_scale_of(address, digit_of(loop));
    const bool moves = lc_index_uses(address, digit_of(loop));
    width = !moves        ? width
            : stride == 1 ? lc_gcd(width, alignment_beside(address, digit_of(loop)))
                          : 1;
  }
  for (int i = 0; i < state->tests.count;
       i++) {  // TVM may not see that a lower bound spares a run.
    width = lc_index_scale_of(index_at(&state->tests, i), digit_of(loop)) < 0 ? 1 : width;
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
  copy state;
  if (!start(&state, script, item, NULL)) {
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
static lc_item *find_source_run(const copy *state) {
  for (int i = state->loops.count; i-- > 0;) {
    if (stride_of(state, 1, state->loops.items[i]) == 1) {
      return state->loops.items[i];
    }
  }
  return NULL;
}

// To transpose, each thread gathers a vector in registers. Neighbouring threads store a whole
// sector of those, and the next ones read the source's next elements.
void lc_launch_packing(lc_script *script, lc_item *item) {
  copy state;
  if (!start(&state, script, item, NULL)) {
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
  copy state;
  if (!start(&state, script, item, NULL)) {
    return;
  }
  order_loops(&state, false);
  const int64_t width = lc_gpu_vector_width(script, item, most_bytes);
  lc_items around;
  lc_script_loops(script, item, &around);
  const int rank = state.stage->rank;
  lc_deal_to_threads(script, lc_script_fuse(script, around.items + around.count - rank, rank),
                     warps, width);
}
