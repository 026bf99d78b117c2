// Applies a trace's steps with the primitives of schedule.h.
#include "schedule/trace.h"

#include "base/numbers.h"

// A block or loop; else a number, which for a location is LC_AT_INLINE or LC_AT_ROOT.
typedef struct value {
  lc_item *item;
  int64_t number;
} value;

typedef struct run {
  lc_schedule schedule;
  const lc_sketch *sketch;
  const lc_trace *trace;
  int64_t *decisions;
  lc_random *random;
  value *variables;
  lc_items stages;  // The kernel's.
  // Of the step in hand:
  const lc_step *step;
  value *outputs;
  lc_items inputs;
  int64_t numbers[LC_MAX_LOOPS];
} run;

// Settles a compute location. One that is not legal moves outwards to the nearest that is, as in
// TVM.
static void sample_location(run *state, int64_t *location) {
  lc_items loops;
  int positions[LC_MAX_LOOPS + 2];
  const int count = lc_list_locations(&state->schedule, state->inputs.items[0], &loops, positions);
  if (*location == LC_UNDECIDED) {
    *location = positions[lc_random_below(state->random, count)];
  }
  int position = LC_AT_ROOT;
  for (int i = 0; i < count && positions[i] <= *location; i++) {
    position = positions[i];
  }
  *location = position;
  *state->outputs = (value){position < 0 ? NULL : loops.items[position], position};
}

static void sample(run *state) {
  const lc_knob *knob = &state->sketch->knobs[state->step->setting];
  int64_t *decision = state->decisions + knob->first;
  if (knob->kind == LC_KNOB_TILES) {
    // NOLINTNEXTLINE(*NullDereference): reading the sketch has checked the step's inputs.
    lc_settle_tiles(knob, state->inputs.items[0]->extent, state->random, decision);
    for (int level = 0; level < knob->size; level++) {
      state->outputs[level].number = decision[level];
    }
  } else if (knob->kind == LC_KNOB_CHOICE) {
    lc_settle_choice(knob, state->random, decision);
    state->outputs->number = knob->values[*decision];
  } else {
    sample_location(state, decision);
  }
}

static void give_all(run *state, const lc_items *found) {
  if (found->count != state->step->output_count) {
    lc_schedule_stop(&state->schedule, LC_REJECTED);
    return;
  }
  for (int i = 0; i < found->count; i++) {
    state->outputs[i].item = found->items[i];
  }
}

static void annotate_root(lc_schedule *schedule, lc_mark mark, int64_t number) {
  if (mark == LC_MARK_PARALLEL) {
    schedule->parallel_limit = number;
  } else if (mark == LC_MARK_VECTORIZE && number > 0) {
    schedule->vector_limit = number;
  } else if (mark == LC_MARK_UNROLL_EXPLICIT || mark == LC_MARK_UNROLL_IMPLICIT) {
    schedule->unroll_limit = number;
  } else {
    lc_schedule_stop(schedule, LC_UNSUPPORTED);
  }
}

static void annotate_stage(run *state, lc_item *item, lc_mark mark, int64_t number) {
  lc_stage *stage = item->stage;
  if (mark == LC_MARK_FEWEST_THREADS || mark == LC_MARK_MOST_THREADS) {
    *(mark == LC_MARK_FEWEST_THREADS ? &stage->fewest_threads : &stage->most_threads) = number;
    // Most random draws fail this check, so making it early saves applying the other steps.
    if (state->trace->limits.threads) {
      lc_verify_threads(&state->schedule, item);
    }
  } else if (mark == LC_MARK_COOPERATIVE_FETCH) {
    stage->fetch_width = number;
    stage->fetch_threads[0] = state->schedule.bound_threads[0];
    stage->fetch_threads[1] = state->schedule.bound_threads[1];
  } else if (mark < LC_MARK_TILING) {
    lc_schedule_stop(&state->schedule, LC_UNSUPPORTED);
  }
}

static void annotate(run *state, lc_item *item, lc_mark mark, int64_t number) {
  // NOLINTNEXTLINE(*NullDereference): reading the sketch has checked the step's inputs.
  if (!item->parent) {
    annotate_root(&state->schedule, mark, number);
  } else if (item->stage) {
    annotate_stage(state, item, mark, number);
  } else {
    item->is_annotated = true;
    if (mark == LC_MARK_UNROLL_LIMIT && item->unroll_limit < 0) {
      item->unroll_limit = number;
    } else if (mark == LC_MARK_PIPELINE_STAGES) {
      item->ahead = (int)lc_min(number, LC_MAX_AHEAD);
      item->pipelined_children = lc_count_children(item);
    }
  }
}

// The steps that give any number of blocks or loops.
static void find_items(run *state, lc_item *item) {
  lc_schedule *schedule = &state->schedule;
  const lc_step *step = state->step;
  lc_items found;
  found.count = step->input_count - 1;
  if (step->kind == LC_STEP_GET_LOOPS) {
    lc_loops_around(schedule, item, &found);
  } else if (step->kind == LC_STEP_GET_CONSUMERS) {
    lc_consumers_of(schedule, item, &found);
  } else if (step->kind == LC_STEP_GET_PRODUCERS) {
    lc_producers_of(schedule, item, &found);
  } else {
    lc_split(schedule, item, state->numbers + 1, found.count, found.items);
  }
  if (!lc_schedule_is_stuck(schedule)) {
    give_all(state, &found);
  }
}

// Gives the block or loop that the step makes, if it makes one.
static lc_item *transform(run *state, lc_item *item, lc_item *second) {
  lc_schedule *schedule = &state->schedule;
  const lc_step *step = state->step;
  switch (step->kind) {
    case LC_STEP_FUSE:
      return lc_fuse(schedule, state->inputs.items, step->input_count);
    case LC_STEP_ADD_UNIT_LOOP:
      return lc_add_unit_loop(schedule, item);
    case LC_STEP_CACHE_READ:
      return lc_cache_read(schedule, item, step->setting, step->scope, second == item);
    case LC_STEP_CACHE_WRITE:
      return lc_cache_write(schedule, item, step->scope);
    case LC_STEP_RFACTOR:
      return lc_rfactor(schedule, item, step->setting);
    case LC_STEP_DECOMPOSE_REDUCTION:
      return lc_decompose_reduction(schedule, item, second);
    case LC_STEP_REORDER:
      lc_reorder(schedule, state->inputs.items, step->input_count);
      break;
    case LC_STEP_SET_SCOPE:
      // NOLINTNEXTLINE(*NullDereference): reading the sketch has checked the step's inputs.
      lc_buffer_of(schedule, item->stage->store->access)->scope = step->scope;
      break;
    case LC_STEP_COMPUTE_AT:
      if (second) {
        lc_compute_at(schedule, item, second);
      } else if (state->numbers[1] == LC_AT_INLINE) {
        lc_compute_inline(schedule, item);
      }
      break;
    case LC_STEP_REVERSE_COMPUTE_AT:
      lc_reverse_compute_at(schedule, item, second);
      break;
    case LC_STEP_COMPUTE_INLINE:
      lc_compute_inline(schedule, item);
      break;
    case LC_STEP_REVERSE_COMPUTE_INLINE:
      lc_reverse_compute_inline(schedule, item);
      break;
    default:
      lc_mark_loop(schedule, item, step->setting);
  }
  return NULL;
}

// Looks the step's inputs up. False if one has been removed, or is the root or a special location
// in a step that cannot take those.
static bool gather_inputs(run *state) {
  const lc_step *step = state->step;
  bool is_whole = true;
  for (int i = 0; i < step->input_count; i++) {
    const lc_operand *input = &step->inputs[i];
    const value found =
        input->variable < 0 ? (value){NULL, input->constant} : state->variables[input->variable];
    state->inputs.items[i] = found.item;
    state->numbers[i] = found.number;
    if (found.item) {
      is_whole &= found.item->parent ||
                  (found.item == &state->schedule.root && step->kind == LC_STEP_ANNOTATE);
    } else if (found.number < 0) {
      is_whole &= step->kind == LC_STEP_COMPUTE_AT;
    }
  }
  return is_whole;
}

static void take_step(run *state, const lc_step *step) {
  state->step = step;
  state->outputs = state->variables + step->first_output;
  state->inputs.items[0] = state->inputs.items[1] = NULL;
  if (!gather_inputs(state)) {
    lc_schedule_stop(&state->schedule, LC_UNSUPPORTED);
    return;
  }
  lc_item *item = state->inputs.items[0];
  if (step->kind == LC_STEP_GET_BLOCK) {
    state->outputs->item =
        step->setting < 0 ? &state->schedule.root : state->stages.items[step->setting];
  } else if (step->kind <= LC_STEP_GET_PRODUCERS || step->kind == LC_STEP_SPLIT) {
    find_items(state, item);
  } else if (step->kind <= LC_STEP_SAMPLE_LOCATION) {
    sample(state);
  } else if (step->kind == LC_STEP_ANNOTATE) {
    annotate(state, item, step->setting, state->numbers[1]);
  } else if (step->kind != LC_STEP_UNANNOTATE) {
    lc_item *made = transform(state, item, state->inputs.items[1]);
    if (step->output_count) {
      state->outputs->item = made;
    }
  }
}

static void postprocess(lc_schedule *schedule, lc_postprocessor kind, lc_gpu_limits limits) {
  static void (*const rewrites[LC_POSTPROCESSOR_COUNT])(lc_schedule *) = {
      [LC_POSTPROCESS_COOPERATIVE_FETCH] = lc_rewrite_cooperative_fetch,
      [LC_POSTPROCESS_UNBOUND_BLOCK] = lc_rewrite_unbound_block,
      [LC_POSTPROCESS_PARALLEL_VECTORIZE_UNROLL] = lc_rewrite_parallel_vectorize_unroll,
      [LC_POSTPROCESS_REDUCTION_BLOCK] = lc_rewrite_reduction_block};
  if (rewrites[kind]) {
    rewrites[kind](schedule);
  } else if (kind == LC_POSTPROCESS_VERIFY_GPU_CODE) {
    lc_verify_gpu_code(schedule, limits);
  }
}

static lc_verdict run_trace(const lc_sketch *sketch, const lc_application *application) {
  const lc_trace *trace = sketch->state;
  run state;  // Most of it is scratch, which would take long to clear.
  lc_schedule *schedule = &state.schedule;
  lc_schedule_start(schedule, sketch->kernel, application->nest);
  state.sketch = sketch;
  state.trace = trace;
  state.decisions = application->decisions;
  state.random = application->random;
  state.variables = LC_NEW(schedule->arena, value, trace->variable_count);
  if (lc_schedule_is_stuck(schedule)) {
    return schedule->verdict;
  }
  lc_list_stages(schedule, &state.stages);
  for (int i = 0; i < trace->step_count && !lc_schedule_is_stuck(schedule); i++) {
    take_step(&state, &trace->steps[i]);
  }
  for (int i = 0; i < trace->postprocessor_count && !lc_schedule_is_stuck(schedule); i++) {
    postprocess(schedule, trace->postprocessors[i], trace->limits);
  }
  if (!lc_schedule_is_stuck(schedule)) {
    lc_schedule_emit(schedule);
  }
  return schedule->verdict;
}

static lc_status apply(const lc_sketch *sketch, lc_application *application, lc_error *error) {
  application->verdict = run_trace(sketch, application);
  return application->verdict == LC_UNSUPPORTED
             ? lc_replayed_sketch.apply(sketch, application, error)
             : LC_OK;
}

const lc_sketch_kind lc_traced_sketch = {.name = "traced",
                                         .origin = LC_FROM_TVM,
                                         .cost = 1,
                                         .apply = apply,
                                         .describe = lc_describe_nothing};
