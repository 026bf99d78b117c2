// A GPU's program for a kernel that reduces along rows: a softmax, a normalization, a matrix times
// a vector. Some threads share each row. They take its vectors in turn, and pass their partial
// results to each other. What several stages need of the row is read or computed once, and is held
// in the threads' registers. To TVM that is an array from a thread's first element to its last. As
// all indices are constant, nvcc allocates nothing for the gaps.
#include "base/numbers.h"
#include "tensorize/vector_moves.h"

static const int64_t kThreads[] = {2, 4, 8, 16, 32, 64, 128, 256, 512, 1024};
static const int64_t kRows[] = {1, 2, 4, 8, 16, 32, 64};
// For addresses and partial results; and for each element that is held, as more load meanwhile.
static const double kWorkingRegisters = 28;
static const double kRegistersPerElement = 2;

enum { kThreadsKnob = 1, kRowsKnob };

typedef struct program {
  lc_script *script;
  const lc_mapping_options *options;
  int row_rank;  // The long axes that tell rows apart.
  int64_t width;
  int64_t run;
  int64_t threads;  // Of one row.
  int64_t turns;
  lc_items held;  // The stages that fill registers for several others.
} program;

static void require(const program *state, bool holds) {
  if (!holds) {
    lc_schedule_stop(&state->script->schedule, LC_REJECTED);
  }
}

// The axis along the row, or -1 if the stage has none.
static int column_of(const program *state, const lc_stage *stage) {
  const bool reduces = stage->reductions != 0;
  const int axis = lc_last_long_axis(stage, reduces);
  const bool fits = axis >= 0 && stage->axes[axis].loop->loop.extent == state->width &&
                    lc_count_long_axes(stage, true) == reduces &&
                    lc_count_long_axes(stage, false) == state->row_rank + !reduces;
  return fits ? axis : -1;
}

// TVM passes results of other types through shared memory, with too few barriers.
static bool can_shuffle(const lc_stage *stage) {
  const lc_dtype dtype = stage->store->access->buffer->dtype;
  return !stage->reductions ||
         (lc_can_be_shared(stage) && (dtype == LC_FLOAT16 || lc_dtypes[dtype].bytes >= 4));
}

// The first reduction tells what a row is. It must read along it.
static void find_row(program *state) {
  const lc_items *stages = &state->script->stages;
  for (int i = 0; i < stages->count && !state->width; i++) {
    const lc_stage *stage = stages->items[i]->stage;
    const int axis = lc_last_long_axis(stage, true);
    state->width = lc_mainly_reads_along(stage, axis) ? stage->axes[axis].loop->loop.extent : 0;
    state->row_rank = lc_count_long_axes(stage, false);
  }
  for (int i = 0; i < stages->count; i++) {
    require(state, state->width > 0 && can_shuffle(stages->items[i]->stage));
  }
}

// Leaves the reductions, the last stage, and the rows that several stages read.
static void inline_stages(program *state) {
  lc_script *script = state->script;
  for (int i = 0; i + 1 < script->stages.count && !lc_script_is_stuck(script); i++) {
    lc_item *item = script->stages.items[i];
    lc_items consumers;
    lc_consumers_of(&script->schedule, item, &consumers);
    const lc_access *store = item->stage->store->access;
    const int column = column_of(state, item->stage);
    require(state, consumers.count && store->buffer->scope != LC_SCOPE_PARAMETER &&
                       (column >= 0 || !item->stage->reductions));
    if (!item->stage->reductions && (consumers.count == 1 || column < 0)) {
      lc_script_inline(script, item);
    } else {
      lc_script_set_scope(script, item, LC_SCOPE_LOCAL, "local");
      state->held.items[state->held.count] = item;
      state->held.count += !item->stage->reductions;
    }
  }
}

// How many stages read the buffer; 0 unless each reads it along the row.
static int count_row_readers(const program *state, const lc_access *load) {
  int count = 0;
  LC_FOR_STAGES(item, &state->script->schedule.root) {
    const lc_stage *stage = item->stage;
    for (int read = 0; lc_stage_read(stage, read); read++) {
      const lc_access *own = lc_stage_read(stage, read);
      if (!lc_same_buffer(own, load)) {
        continue;
      }
      const int column = column_of(state, stage);
      if (!lc_reads_along(stage, own, column) ||
          lc_stage_axis(stage, own->indices[own->buffer->rank - 1]) != column ||
          own->buffer->shape[own->buffer->rank - 1] != state->width) {
        return 0;
      }
      count++;
    }
  }
  return count;
}

static void hold_inputs(program *state, const lc_items *stages) {
  lc_script *script = state->script;
  for (int i = 0; i < state->held.count; i++) {
    require(state, count_row_readers(state, state->held.items[i]->stage->store->access) > 0);
  }
  for (int i = 0; i < stages->count; i++) {
    lc_item *item = stages->items[i];
    for (int read = 0; !lc_script_is_stuck(script) && lc_stage_read(item->stage, read); read++) {
      const lc_access *load = lc_stage_read(item->stage, read);
      if (lc_can_copy(script, load) && count_row_readers(state, load) > 1 &&
          state->held.count < LC_MAX_LOOPS) {
        state->held.items[state->held.count++] =
            lc_script_cache(script, item, read, LC_SCOPE_LOCAL, "local");
      }
    }
  }
}

// Gives the rows of one block.
static int64_t choose_shape(program *state, const lc_stage *last) {
  lc_script *script = state->script;
  const lc_mapping_options *options = state->options;
  state->run = lc_choose_run(script, state->width);
  const int64_t vectors = state->width / state->run;
  // TVM would keep a thread's only element in the place of a reduction's result, which is shared.
  const int64_t most = state->held.count && state->run == 1 ? vectors - 1 : 2 * vectors - 1;
  state->threads = lc_script_value(script, kThreadsKnob, lc_min(most, options->limits.threads));
  state->turns = lc_ceil_div(vectors, state->threads);
  int64_t rows = 1;
  for (int i = 0; i < last->rank; i++) {
    const int64_t extent = last->axes[i].loop->loop.extent;
    rows = extent > 1 && i != column_of(state, last) ? extent : rows;
  }
  rows = lc_script_value(script, kRowsKnob,
                         lc_min(rows & -rows, options->limits.threads / state->threads));
  const double elements = state->held.count ? (double)(state->turns * state->run) : 0;
  lc_check_threads(&script->schedule, options, (double)(rows * state->threads),
                   kWorkingRegisters + kRegistersPerElement * elements);
  return rows;
}

// Computes all stages in the last one's loops over rows, and launches those.
static void gather_at_rows(const program *state, const lc_items *stages, int64_t rows) {
  lc_script *script = state->script;
  lc_item *last = stages->items[stages->count - 1];
  lc_items loops;
  lc_script_loops(script, last, &loops);
  const int column = column_of(state, last->stage);
  int count = column < 0 ? loops.count : column;
  while (count > 1 && loops.count && loops.items[count - 1]->extent == 1) {
    count--;
  }
  require(state, count > 0 && lc_count_long_axes(last->stage, false) ==
                                  state->row_rank + (column >= 0 && !last->stage->reductions));
  if (count < 1 || count > loops.count || lc_script_is_stuck(script)) {
    return;
  }
  lc_item *row = loops.items[count - 1];
  for (int i = stages->count - 1; i-- > 0;) {
    lc_script_compute_at(script, stages->items[i], row);
  }
  loops.items[count - 1] = lc_script_split(script, &row, rows);
  lc_script_mark(script, lc_script_fuse(script, loops.items, count), LC_LOOP_BLOCK_X);
  lc_script_mark(script, row, LC_LOOP_THREAD_Y);
}

// The stage's only long loop inside the row, which must be as long as that.
static lc_item *find_column(const program *state, lc_item *item) {
  lc_items loops;
  lc_script_loops(state->script, item, &loops);
  lc_item *column = NULL;
  for (int i = loops.count - 1; i >= 0 && loops.items[i]->kind != LC_LOOP_THREAD_Y; i--) {
    if (loops.items[i]->extent > 1) {
      require(state, !column && loops.items[i]->extent == state->width);
      column = loops.items[i];
    }
  }
  return lc_script_is_stuck(state->script) ? NULL : column;
}

// Deals the stage's runs out to the threads. Its loads, and the `maker` of what it stores, which
// may be NULL, go with each run.
static void deal_out(const program *state, lc_item *item, const lc_items *loads, lc_item *maker) {
  lc_script *script = state->script;
  const bool moves = !lc_script_is_stuck(script) && item->stage->store->operands[0]->access;
  const int64_t width = moves ? lc_gpu_vector_width(script, item, LC_GPU_VECTOR_BYTES) : 1;
  lc_item *run = find_column(state, item);
  lc_item *threads = lc_script_split(script, &run, state->run);
  lc_script_compute_at(script, maker, threads);
  for (int i = 0; i < loads->count; i++) {
    lc_script_compute_at(script, loads->items[i], threads);
    lc_write_out(script, loads->items[i], LC_GPU_VECTOR_BYTES);
  }
  lc_write_out(script, maker, LC_GPU_VECTOR_BYTES);
  lc_item *turns = lc_script_split(script, &threads, state->threads);
  lc_script_reorder(script, (lc_item *[]){threads, turns}, 2);
  lc_script_mark(script, threads, LC_LOOP_THREAD_X);
  lc_move_run(script, run, lc_gcd(width, state->run));
  if (state->held.count) {
    lc_script_mark(script, turns, LC_LOOP_UNROLLED);
  } else {
    lc_unroll_turns(script, turns);
  }
}

static void write_program(lc_script *script, const void *sketch_state) {
  program state = {script, sketch_state, .width = 0};
  find_row(&state);
  inline_stages(&state);
  lc_items stages;
  lc_list_stages(&script->schedule, &stages);
  hold_inputs(&state, &stages);
  if (lc_script_is_stuck(script)) {
    return;
  }
  lc_item *last = script->stages.items[script->stages.count - 1];
  const int64_t rows = choose_shape(&state, last->stage);
  lc_list_stages(&script->schedule, &stages);
  lc_items *loads = LC_NEW(script->schedule.arena, lc_items, stages.count);
  for (int i = 0; loads && i < stages.count && !lc_script_is_stuck(script); i++) {
    const lc_stage *stage = stages.items[i]->stage;
    if (state.run > 1 && !stage->store->operands[0]->access) {
      lc_load_into_registers(script, stages.items[i], column_of(&state, stage), &loads[i]);
    }
  }
  if (!loads || lc_script_is_stuck(script)) {
    return;
  }
  lc_item *maker = NULL;
  if (state.run > 1 && !last->stage->reductions && column_of(&state, last->stage) >= 0) {
    maker = last;
    // NOLINTNEXTLINE(*ArrayBound): the last stage is among them.
    stages.items[stages.count - 1] = lc_script_cache(script, last, -1, LC_SCOPE_LOCAL, "local");
  }
  lc_items all;
  lc_list_stages(&script->schedule, &all);
  gather_at_rows(&state, &all, rows);
  for (int i = 0; i < stages.count; i++) {
    deal_out(&state, stages.items[i], &loads[i], i + 1 == stages.count ? maker : NULL);
  }
}

static lc_status apply(const lc_sketch *sketch, lc_application *application, lc_error *error) {
  (void)error;
  return lc_script_apply(write_program, sketch, application);
}

static const lc_sketch_kind kKind = {.name = "thread_rows",
                                     .origin = LC_GENERATED,
                                     .cost = 1,
                                     .apply = apply,
                                     .describe = lc_describe_knobs};

void lc_sketch_thread_rows(const lc_mapping_options *options, lc_sketch *sketch) {
  sketch->kind = &kKind;
  sketch->state = options;
  lc_add_run_knob(sketch);
  LC_ADD_VALUES(sketch, "threads", kThreads);
  LC_ADD_VALUES(sketch, "rows", kRows);
}
