// Orders, vectorizes and unrolls an element-wise stage for a CPU.
#include "base/numbers.h"
#include "tensorize/copies.h"

enum {
  kShortLoop = 4,        // Not worth a vector; one lane of a dot product is this long.
  kMostPieces = 32,      // The most vector statements to unroll.
  kMostScalars = 64,     // The most scalar ones, where indices divide or loads are strided.
  kWidestVector = 4,     // In registers: a loop this short stays one vector if it splits unevenly.
  kParallelFrom = 4096,  // Elements, below which threads do not pay.
  kTasksPerThread = 8,
};

static bool is_tested(const lc_copy *state, const lc_item *loop) {
  bool found = false;
  for (int i = 0; i < state->tests.count; i++) {
    found |= lc_index_uses(lc_index_at(&state->tests, i), lc_digit_of(loop));
  }
  return found;
}

// Whether the condition is a plain bound on one of the stage's loops, or on adjacent loops that act
// as one.
static bool is_plain_bound(const lc_copy *state, lc_index test) {
  int terms = 0;
  for (int i = 0; i < test.count; i++) {
    terms += test.terms[i].range.high > test.terms[i].range.low;
  }
  int64_t expected = 0;
  for (int i = state->loops.count; i-- > 0;) {
    const lc_item *loop = state->loops.items[i];
    const int64_t scale = lc_index_scale_of(test, lc_digit_of(loop));
    if (scale && (!expected || scale == expected)) {
      expected = scale * loop->extent;
      terms--;
    }
  }
  return terms == 0;
}

// The loops whose ends TVM's loop partitioning can peel off. It considers every condition on a
// loop, and any but a plain bound would leave a loop of varying length.
static uint64_t find_peeled(const lc_copy *state) {
  uint64_t tested = 0;
  uint64_t spoiled = 0;
  for (int pass = 0; pass < state->tests.count; pass++) {
    for (int i = 0; i < state->tests.count; i++) {
      const lc_index test = lc_index_at(&state->tests, i);
      const lc_interval range = lc_index_range(test);
      const uint64_t loops = range.low < 0 && range.high >= 0 ? lc_loops_of_test(state, test) : 0;
      tested |= loops;
      spoiled |= loops && ((loops & spoiled) || !is_plain_bound(state, test)) ? loops : 0;
    }
  }
  return tested & ~spoiled;
}

// Whether the two loops step through every buffer as a single loop would, and so can be fused.
static bool continues(const lc_copy *state, const lc_item *outer, const lc_item *inner) {
  bool holds = outer->first_child == inner && !is_tested(state, outer) &&
               !is_tested(state, inner) && lc_longest_run(state, outer) == LC_ANY_RUN &&
               lc_longest_run(state, inner) == LC_ANY_RUN;
  for (int i = 0; holds && i < state->addresses.count; i++) {
    const lc_index address = lc_index_at(&state->addresses, i);
    holds = lc_index_scale_of(address, lc_digit_of(outer)) ==
            lc_index_scale_of(address, lc_digit_of(inner)) * inner->extent;
  }
  return holds;
}

// Fuses the innermost loops for as long as their extent is no multiple of the vector's.
static void lengthen_run(lc_copy *state, int64_t lanes) {
  lc_items *loops = &state->loops;
  while (loops->count > 1 && loops->items[loops->count - 1]->extent % lanes != 0 &&
         continues(state, loops->items[loops->count - 2], loops->items[loops->count - 1])) {
    lc_item *fused = lc_script_fuse(state->script, loops->items + loops->count - 2, 2);
    if (!fused) {
      return;
    }
    lc_join_digits(&state->script->schedule, fused);
    loops->items[--loops->count - 1] = fused;
    lc_find_copy_indices(state);
  }
}

// Words are narrowed to bytes by instructions that take two vectors at a time.
static bool packs_two_vectors(const lc_copy *state, int64_t lanes) {
  const lc_item *inner = state->loops.items[state->loops.count - 1];
  const lc_dtype stored = state->stage->store->access->buffer->dtype;
  return (stored == LC_INT8 || stored == LC_UINT8) && state->element_bytes == 4 &&
         inner->extent % (2 * lanes) == 0 && lc_copy_stride(state, 1, inner) == 1;
}

// The vector width for the innermost loop; 1 for scalar code.
static int64_t choose_width(const lc_copy *state, const lc_item *loop, int64_t lanes,
                            lc_copy_style style) {
  const bool is_scattered = lc_copy_stride(state, 1, loop) > 1;
  const int64_t run = lc_longest_run(state, loop);
  if (lc_copy_stride(state, 0, loop) != 1 ||
      (is_scattered && (!style.gathers || loop->extent <= kShortLoop))) {
    return 1;
  }
  if (run != LC_ANY_RUN && run % loop->extent != 0) {
    return lc_gcd(lc_gcd(run, lanes), loop->extent);
  }
  const int64_t widest = is_scattered ? lanes : kWidestVector * lanes;
  return loop->extent % lanes != 0 && loop->extent <= widest ? loop->extent : lanes;
}

// Vectorizes and unrolls the innermost loops. Gives the number of outer loops that stay rolled.
static int vectorize_and_unroll(lc_copy *state, int64_t lanes, lc_copy_style style) {
  lc_items *loops = &state->loops;
  // NOLINTNEXTLINE(*ArrayBound): a copy has a loop, or it is not started.
  lc_item *inner = loops->items[loops->count - 1];
  const int64_t width = choose_width(state, inner, lanes, style);
  const bool is_contiguous = lc_copy_stride(state, 1, inner) <= 1;
  const bool divides = lc_run_of_addresses(state, inner) != LC_ANY_RUN;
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
static void run_in_parallel(lc_copy *state, int rolled, double threads) {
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
  lc_copy state;
  if (item->stage->is_prepacked || !lc_start_copy(&state, script, item, style.under)) {
    return;
  }
  int64_t lanes = lc_max(style.vector_bytes / state.element_bytes, 1);
  int rolled = state.loops.count;
  if (!state.stage->reductions) {
    lc_order_copy_loops(&state, style.walks_source);
    lengthen_run(&state, lanes);
    lanes *= packs_two_vectors(&state, lanes) ? 2 : 1;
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
