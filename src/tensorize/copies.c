#include "tensorize/copies.h"

#include "base/numbers.h"

static void push_index(lc_copy *state, lc_list *list, lc_index index) {
  lc_arena *arena = state->script->schedule.arena;
  lc_index *kept = LC_NEW(arena, lc_index, 1);
  if (kept) {
    *kept = index;
    lc_list_push(list, arena, kept);
  }
}

static void add_address(lc_copy *state, const lc_access *access) {
  lc_schedule *schedule = &state->script->schedule;
  const lc_buffer *buffer = access->buffer;
  const lc_index flat = lc_flatten(schedule->arena, access->indices, buffer->shape, buffer->rank);
  push_index(state, &state->addresses,
             lc_index_rejoin(schedule->arena, lc_stage_place(schedule, state->stage, flat)));
  state->element_bytes = (int)lc_max(state->element_bytes, lc_dtypes[buffer->dtype].bytes);
}

static void add_tests(lc_copy *state, const lc_expr *expr) {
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

void lc_find_copy_indices(lc_copy *state) {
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

bool lc_start_copy(lc_copy *state, lc_script *script, lc_item *item, const lc_item *under) {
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
  lc_find_copy_indices(state);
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

int64_t lc_copy_stride(const lc_copy *state, int address, const lc_item *loop) {
  return lc_abs(stride_along(lc_index_at(&state->addresses, address), lc_digit_of(loop)));
}

void lc_order_copy_loops(lc_copy *state, bool walks_source) {
  lc_item **loops = state->loops.items;
  bool has_moved = false;
  for (int place = state->loops.count - 1; place > 0; place--) {
    const int address = walks_source && place < state->loops.count - 1;
    for (int i = place - 1; i >= 0; i--) {
      if (lc_copy_stride(state, address, loops[i]) < lc_copy_stride(state, address, loops[place])) {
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

int64_t lc_alignment_beside(lc_index index, const lc_node *digit) {
  int64_t alignment = index.constant;
  for (const lc_term *term = index.terms; term < index.terms + index.count; term++) {
    const bool counts = term->loop != digit && term->range.high > term->range.low;
    alignment = counts ? lc_gcd(alignment, term->scale) : alignment;
  }
  return lc_abs(alignment);
}

int64_t lc_run_between_divisions(lc_index index, const lc_node *digit) {
  int64_t run = LC_ANY_RUN;
  for (const lc_term *term = index.terms; term < index.terms + index.count; term++) {
    const int64_t scale = term->loop ? 0 : lc_index_scale_of(term->inner, digit);
    if (scale) {
      run = scale == 1 ? lc_gcd(run, lc_gcd(term->divisor, lc_alignment_beside(term->inner, digit)))
                       : 1;
    }
    run = term->loop ? run : lc_gcd(run, lc_run_between_divisions(term->inner, digit));
  }
  return run;
}

// The longest run of the loop within which the condition does not change.
static int64_t run_of_test(lc_index test, const lc_node *digit) {
  const int64_t scale = lc_index_scale_of(test, digit);
  if (lc_abs(scale) != 1) {
    return lc_index_uses(test, digit) ? 1 : LC_ANY_RUN;
  }
  test.constant += scale < 0;
  return lc_alignment_beside(test, digit);
}

uint64_t lc_loops_of_test(const lc_copy *state, lc_index test) {
  uint64_t loops = 0;
  for (int i = 0; i < state->loops.count; i++) {
    loops |= (uint64_t)lc_index_uses(test, lc_digit_of(state->loops.items[i])) << i;
  }
  return loops;
}

int64_t lc_run_of_addresses(const lc_copy *state, const lc_item *loop) {
  int64_t run = LC_ANY_RUN;
  for (int i = 0; i < state->addresses.count; i++) {
    run =
        lc_gcd(run, lc_run_between_divisions(lc_index_at(&state->addresses, i), lc_digit_of(loop)));
  }
  return run;
}

int64_t lc_longest_run(const lc_copy *state, const lc_item *loop) {
  int64_t run = lc_run_of_addresses(state, loop);
  for (int i = 0; i < state->tests.count; i++) {
    const lc_index test = lc_index_at(&state->tests, i);
    run = lc_loops_of_test(state, test) & state->peeled
              ? run
              : lc_gcd(run, run_of_test(test, lc_digit_of(loop)));
  }
  return run;
}
