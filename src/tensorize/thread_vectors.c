// A GPU's program for a kernel whose results do not need each other: element-wise steps, a pooling,
// a depthwise convolution, a vector times a matrix. Each thread computes a run of neighbouring
// results, from vectors. A long sum can be shared among threads, which then add up their parts.
#include "base/numbers.h"
#include "tensorize/vector_moves.h"

static const int64_t kThreads[] = {4, 8, 16, 32, 64, 128, 256, 512};
static const int64_t kParts[] = {1, 2, 4, 8, 16, 32, 64};
// For addresses; and for each result, as its operands load some turns ahead.
static const double kWorkingRegisters = 24;
static const double kRegistersPerResult = 6;
enum { kShortestPart = 4 };

enum { kThreadsKnob = 1, kPartsKnob };

typedef struct program {
  lc_script *script;
  const lc_mapping_options *options;
  lc_item *padding;  // A stage that only moves or pads what the sum reads, or NULL.
  lc_item *sum;      // NULL if there is no reduction.
  lc_item *last;
  int64_t run;
  int64_t threads;
  int64_t parts;
} program;

static bool is_padding_for(const lc_item *item, const lc_item *consumer) {
  const lc_stage *reader = consumer->stage;
  bool is_padding = reader->reductions && lc_is_wide_move(item->stage) && item->stage->loads.count;
  for (int i = 0; is_padding && i < reader->loads.count; i++) {
    const lc_access *load = reader->loads.items[i];
    is_padding = !lc_same_buffer(load, item->stage->store->access) ||
                 lc_reads_along(reader, load, lc_last_long_axis(reader, false));
  }
  return is_padding;
}

// Inlines all but one reduction, its padding and the last stage. Any other kernel is rejected.
static void find_stages(program *state) {
  lc_script *script = state->script;
  state->last = script->stages.items[script->stages.count - 1];
  bool fits = lc_last_long_axis(state->last->stage, false) >= 0;
  int position = 0;
  for (int i = 0; fits && i < script->stages.count && !lc_script_is_stuck(script); i++) {
    lc_item *item = script->stages.items[i];
    lc_items consumers;
    lc_consumers_of(&script->schedule, item, &consumers);
    if (item != state->last && item->stage->store->access->buffer->scope == LC_SCOPE_PARAMETER) {
      fits = false;
    } else if (item->stage->reductions) {
      fits = !state->sum && lc_last_long_axis(item->stage, true) >= 0;
      state->sum = item;
      position = i;
    } else if (consumers.count == 1 && !state->padding &&
               is_padding_for(item, consumers.items[0])) {
      state->padding = item;
    } else if (item != state->last) {
      lc_script_inline(script, item);
    }
  }
  if (fits && state->sum && state->sum != state->last && !lc_script_is_stuck(script)) {
    const lc_stage *last = state->last->stage;
    const int axis = lc_last_long_axis(last, false);
    fits = lc_count_long_axes(last, false) == lc_count_long_axes(state->sum->stage, false);
    for (int i = 0; fits && i < last->loads.count; i++) {
      const lc_access *load = last->loads.items[i];
      fits = !lc_same_buffer(load, state->sum->stage->store->access) ||
             lc_reads_along(last, load, axis);
    }
  }
  if (state->sum) {
    const lc_stage *sum = script->sketch->kernel->stages.items[position];
    fits &= lc_mainly_reads_along(sum, lc_last_long_axis(sum, false));
  }
  if (!fits) {
    lc_schedule_stop(&script->schedule, LC_REJECTED);
  }
}

static void choose_shape(program *state) {
  lc_script *script = state->script;
  const lc_stage *last = state->last->stage;
  const int64_t width = last->axes[lc_last_long_axis(last, false)].loop->loop.extent;
  state->run = lc_choose_run(script, width);
  state->threads =
      lc_script_value(script, kThreadsKnob, (int64_t)last->tile_elements / state->run * 2 - 1);
  const lc_stage *sum = state->sum ? state->sum->stage : NULL;
  int64_t most = 1;
  // No barrier may come under a guard.
  if (sum && lc_count_long_axes(sum, true) == 1 && lc_can_be_shared(sum) &&
      width % (state->run * state->threads) == 0) {
    const int64_t depth = sum->axes[lc_last_long_axis(sum, true)].loop->loop.extent;
    most = lc_min(lc_min(depth & -depth, depth / kShortestPart),
                  state->options->limits.threads / state->threads);
  }
  state->parts = lc_script_value(script, kPartsKnob, most);
  lc_check_threads(&script->schedule, state->options, (double)(state->threads * state->parts),
                   kWorkingRegisters + kRegistersPerResult * (double)state->run);
}

// Gives the stage that sums one thread's part. `*passing` gets that which puts it in shared memory.
static lc_item *share_sum(const program *state, lc_item **passing) {
  lc_script *script = state->script;
  lc_items loops;
  lc_script_loops(script, state->sum, &loops);
  lc_item *parts = loops.count ? loops.items[lc_last_long_axis(state->sum->stage, true)] : NULL;
  lc_script_split(script, &parts, state->parts);
  lc_item *partial = lc_script_rfactor(script, parts, 0);
  *passing = lc_script_cache(script, partial, -1, LC_SCOPE_LOCAL, "local");
  lc_script_set_scope(script, *passing, LC_SCOPE_SHARED, "shared");
  return partial;
}

// The long loops of a stage inside `top`, by their role.
typedef struct own_loops {
  lc_items spatial;
  lc_items summed;
} own_loops;

static void sort_loops(lc_script *script, lc_item *item, const lc_item *top, own_loops *own) {
  lc_items loops;
  lc_script_loops(script, item, &loops);
  own->spatial.count = own->summed.count = 0;
  bool is_inside = false;
  for (int i = 0; i < loops.count; is_inside |= loops.items[i++] == top) {
    if (is_inside && loops.items[i]->extent > 1) {
      const bool reduces = lc_loop_roles(&script->schedule, loops.items[i]) & LC_ROLE_REDUCTION;
      lc_items *list = reduces ? &own->summed : &own->spatial;
      list->items[list->count++] = loops.items[i];
    }
  }
}

static void place_all(lc_script *script, const lc_items *stages, lc_item *loop) {
  for (int i = 0; i < stages->count; i++) {
    lc_script_compute_at(script, stages->items[i], loop);
    lc_write_out(script, stages->items[i], LC_GPU_VECTOR_BYTES);
  }
}

// Puts the run inside the summed loops, and the loads between them. Gives the first summed loop.
static lc_item *place_sum(const program *state, lc_item *sum, lc_item *top, const lc_items *loads) {
  lc_script *script = state->script;
  lc_script_compute_at(script, sum, top);
  own_loops own;
  sort_loops(script, sum, top, &own);
  const int count = own.summed.count;
  if (!count || own.spatial.count != (state->run > 1)) {
    return lc_schedule_stop(&script->schedule, LC_REJECTED);
  }
  lc_item *run = own.summed.items[count] = state->run > 1 ? own.spatial.items[0] : NULL;
  lc_script_reorder(script, own.summed.items, count + 1);
  lc_script_mark(script, run, LC_LOOP_UNROLLED);
  lc_item *turns = lc_unroll_turns(script, own.summed.items[count - 1]);
  if (count == 2 && turns == own.summed.items[1]) {  // A window's rows.
    lc_unroll_turns(script, own.summed.items[0]);
  }
  place_all(script, loads, turns);
  sort_loops(script, sum, top, &own);
  return own.summed.count ? own.summed.items[0] : NULL;
}

// Each thread's part goes to shared memory. Then the first few threads add up one result's each.
// Gives the loop over the parts.
static lc_item *place_parts(const program *state, lc_item *passing, lc_item *top, lc_item *run) {
  lc_script *script = state->script;
  own_loops own;
  lc_script_compute_at(script, state->sum, run);
  sort_loops(script, state->sum, run, &own);
  lc_script_mark(script, own.summed.count ? own.summed.items[0] : NULL, LC_LOOP_UNROLLED);
  lc_script_compute_at(script, passing, top);
  lc_script_mark(script, lc_script_split(script, &run, state->parts), LC_LOOP_UNROLLED);
  lc_script_mark(script, run, LC_LOOP_THREAD_Y);
  sort_loops(script, passing, top, &own);
  lc_script_mark(script, own.spatial.count > 1 ? own.spatial.items[1] : NULL, LC_LOOP_UNROLLED);
  return own.spatial.count ? own.spatial.items[0] : NULL;
}

static void load_operands(const program *state, lc_item *item, lc_items *loads) {
  loads->count = 0;
  if (item && state->run > 1 && !lc_script_is_stuck(state->script)) {
    lc_load_into_registers(state->script, item, lc_last_long_axis(item->stage, false), loads);
  }
}

static void launch(const program *state, lc_item **loops, int count) {
  lc_script *script = state->script;
  lc_item *threads = state->parts > 1 ? loops[count - 1] : lc_script_fuse(script, loops, count);
  loops[count - 1] = lc_script_split(script, &threads, state->threads);
  lc_script_mark(script, state->parts > 1 ? lc_script_fuse(script, loops, count) : loops[count - 1],
                 LC_LOOP_BLOCK_X);
  lc_script_mark(script, threads, LC_LOOP_THREAD_X);
}

static void write_program(lc_script *script, const void *sketch_state) {
  program state = {script, sketch_state, .sum = NULL};
  find_stages(&state);
  if (lc_script_is_stuck(script)) {
    return;
  }
  choose_shape(&state);
  lc_item *epilogue = state.sum == state.last ? NULL : state.last;
  lc_item *passing = NULL;
  lc_item *partial = state.sum && state.parts > 1 ? share_sum(&state, &passing) : state.sum;
  lc_items loads[2];
  load_operands(&state, partial, &loads[0]);
  const bool is_move = !state.sum && state.last->stage->store->operands[0]->access;
  load_operands(&state, passing || is_move ? NULL : epilogue, &loads[1]);
  lc_script_set_scope(script, state.padding, LC_SCOPE_LOCAL, "local");
  loads[0].items[loads[0].count] = state.padding;
  loads[0].count += state.padding != NULL;
  lc_script_set_scope(script, epilogue ? state.sum : NULL, LC_SCOPE_LOCAL, "local");
  const bool is_direct = epilogue && (passing || is_move || state.run == 1);
  lc_item *store =
      is_direct ? epilogue : lc_script_cache(script, state.last, -1, LC_SCOPE_LOCAL, "local");
  lc_items loops;
  lc_script_loops(script, store, &loops);
  if (!loops.count) {
    return;
  }
  const int64_t width =
      is_direct && !is_move ? 1 : lc_gpu_vector_width(script, store, LC_GPU_VECTOR_BYTES);
  const int count = lc_last_long_axis(store->stage, false) + 1;
  lc_item *run = loops.items[count - 1];
  lc_item *top = loops.items[count - 1] = lc_script_split(script, &run, state.run);
  if (!passing) {
    lc_move_run(script, run, lc_gcd(width, state.run));
  }
  if (epilogue && !is_direct) {
    lc_script_compute_at(script, epilogue, top);
    lc_write_out(script, epilogue, LC_GPU_VECTOR_BYTES);
  }
  place_all(script, &loads[1], top);
  lc_item *parts = passing ? place_parts(&state, passing, top, run) : NULL;
  lc_item *first_summed = partial ? place_sum(&state, partial, parts ? parts : top, loads) : NULL;
  lc_script_mark(script, parts, LC_LOOP_THREAD_Y);
  launch(&state, loops.items, count);
  lc_script_decompose(script, partial, first_summed);
}

static lc_status apply(const lc_sketch *sketch, lc_application *application, lc_error *error) {
  (void)error;
  return lc_script_apply(write_program, sketch, application);
}

static const lc_sketch_kind kKind = {.name = "thread_vectors",
                                     .origin = LC_GENERATED,
                                     .cost = 1,
                                     .apply = apply,
                                     .describe = lc_describe_knobs};

void lc_sketch_thread_vectors(const lc_mapping_options *options, lc_sketch *sketch) {
  sketch->kind = &kKind;
  sketch->state = options;
  lc_add_run_knob(sketch);
  LC_ADD_VALUES(sketch, "threads", kThreads);
  LC_ADD_VALUES(sketch, "parts", kParts);
}
