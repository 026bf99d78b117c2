// A CPU's program for a kernel with no contraction: a softmax, a normalization, a pooling, a copy.
// All its stages work on a few rows of the result at a time, which so stay in the cache, and each
// is vector code. A reduction along a row keeps a vector of partial results, and folds it in steps.
#include <string.h>

#include "base/numbers.h"
#include "tensorize/program.h"

enum {
  kDepthKnob,
  kRowsKnob,
  kWidthKnob,
  kWalkKnob,
  kGatherKnob,
  kInlineKnob,  // One for each of the first stages that may be better off apart.
  kInlineKnobs = 8,
  kWidths = 3,  // One vector, two or four.
  kFold = 4,
  kNarrowestVector = 4,
  kMostUnrolledSteps = 16,
};

typedef struct program {
  lc_script *script;
  lc_copy_style style;
  int64_t vectors;
  lc_item *row;  // The loop that holds the stages, or NULL.
} program;

static double iterations_of(const lc_stage *stage) {
  double iterations = 1;
  for (int i = 0; i < stage->rank; i++) {
    iterations *= (double)stage->axes[i].loop->loop.extent;
  }
  return iterations;
}

// Whether inlining would compute some of its values more than once.
static bool is_reused(const lc_kernel *kernel, const lc_stage *stage) {
  double uses = 0;
  for (int i = 0; i < kernel->stages.count; i++) {
    const lc_stage *reader = kernel->stages.items[i];
    uses += lc_count_loads(reader, stage->store->access) * iterations_of(reader);
  }
  return uses > iterations_of(stage);
}

// Whether inlining would test its condition, such as a padding's, many times in one statement.
static bool would_branch_often(const lc_kernel *kernel, const lc_stage *stage) {
  enum { kMostBranches = 2 };
  bool found = false;
  for (int i = 0; i < kernel->stages.count; i++) {
    found |= lc_count_loads(kernel->stages.items[i], stage->store->access) > kMostBranches;
  }
  return found && stage->store->operands[0]->op == LC_OP_BRANCH;
}

static bool has_choice(const lc_kernel *kernel, const lc_stage *stage) {
  return !stage->reductions && is_reused(kernel, stage);
}

static void inline_stages(lc_script *script) {
  const lc_kernel *kernel = script->sketch->kernel;
  for (int i = 0, knob = kInlineKnob; i < script->stages.count; i++) {
    bool is_wanted = !has_choice(kernel, kernel->stages.items[i]);
    if (!is_wanted && knob < script->sketch->knob_count) {
      is_wanted = *lc_script_choice(script, knob++);
    }
    is_wanted &= !would_branch_often(kernel, kernel->stages.items[i]);
    lc_item *item = script->stages.items[i];
    if (is_wanted && !lc_script_is_stuck(script) && lc_should_inline(&script->schedule, item)) {
      lc_script_inline(script, item);
    }
  }
}

static bool reduces(const program *state, const lc_item *loop) {
  return lc_loop_roles(&state->script->schedule, loop) & LC_ROLE_REDUCTION;
}

static int64_t stride_of(const program *state, const lc_item *item, const lc_access *access,
                         const lc_item *loop) {
  lc_schedule *schedule = &state->script->schedule;
  const lc_buffer *buffer = access->buffer;
  const lc_index flat = lc_flatten(schedule->arena, access->indices, buffer->shape, buffer->rank);
  return lc_index_scale_of(
      lc_index_rejoin(schedule->arena, lc_stage_place(schedule, item->stage, flat)),
      &loop->digits[0]->node);
}

static bool reads_along(const program *state, const lc_item *item, const lc_item *loop) {
  bool found = false;
  for (int i = 0; i < item->stage->loads.count; i++) {
    found |= stride_of(state, item, item->stage->loads.items[i], loop) == 1;
  }
  return found;
}

static int64_t lanes_of(const program *state, const lc_item *item) {
  const int bytes = lc_dtypes[item->stage->store->access->buffer->dtype].bytes;
  return lc_max(state->style.vector_bytes / bytes, 1);
}

// The innermost reducing loop in which the stage reads side by side, or NULL.
static lc_item *find_row(const program *state, lc_item *item) {
  lc_items loops;
  lc_script_loops(state->script, item, &loops);
  for (int i = loops.count; i-- > 0;) {
    lc_item *loop = loops.items[i];
    if (loop->extent > 1 && reduces(state, loop) && reads_along(state, item, loop)) {
      return loop;
    }
  }
  return NULL;
}

static void factor_reduction(const program *state, lc_item *item) {
  const int64_t lanes = lanes_of(state, item);
  lc_item *loop = lc_can_rfactor(item->stage) ? find_row(state, item) : NULL;
  if (!loop || loop->extent < lanes) {
    return;
  }
  const int64_t even = lc_gcd(loop->extent, lanes * state->vectors);
  for (int64_t width = 2 * even >= lanes ? even : lanes; loop && width > 1; width /= kFold) {
    if (width < loop->extent) {
      lc_script_split(state->script, &loop, width);
      lc_script_rfactor(state->script, loop, -1);
    }
    loop = width > kFold ? find_row(state, item) : NULL;
  }
}

static void run_in_parallel(const program *state, lc_item *const *loops, int count,
                            lc_item **fused) {
  if (state->style.threads > 1 && count > 0) {
    *fused = lc_script_fuse(state->script, loops, count);
    lc_script_mark(state->script, *fused, LC_LOOP_PARALLEL);
  }
}

// Whether the stage can be computed inside the loop over rows. One with a guard cannot, since TVM
// drops the guard of an uneven split when it moves a stage.
static bool can_join(const program *state, const lc_item *item) {
  lc_schedule *schedule = &state->script->schedule;
  lc_items consumers;
  lc_consumers_of(schedule, item, &consumers);
  bool can = consumers.count && !item->stage->guards &&
             lc_buffer_of(schedule, item->stage->store->access)->scope != LC_SCOPE_PARAMETER;
  for (int i = 0; can && i < consumers.count; i++) {
    can = lc_child_holding(state->row, consumers.items[i]) != NULL;
  }
  return can;
}

// Tiles the first few loops of the last stage into groups of rows, and computes the other stages
// inside that loop. The innermost loop is left for the vector's lanes.
static void gather_at_rows(program *state, const lc_items *stages) {
  lc_script *script = state->script;
  int64_t *depth = lc_script_choice(script, kDepthKnob);
  const int last = stages->count - 1;
  lc_items loops;
  lc_script_loops(script, last > 0 ? stages->items[last] : NULL, &loops);
  int count = 0;
  int64_t taken = 0;
  for (int i = 0; taken < *depth && i + 1 < loops.count && !reduces(state, loops.items[i]); i++) {
    taken += loops.items[i]->extent > 1;
    count = loops.items[i]->extent > 1 ? i + 1 : count;
  }
  *depth = taken;
  lc_item *parts[2];
  lc_script_tile(script, count ? loops.items[count - 1] : NULL, kRowsKnob, parts);
  state->row = parts[0];
  if (!count || !state->row) {
    return;
  }
  for (int i = last; i-- > 0 && !lc_script_is_stuck(script);) {
    lc_script_compute_at(script, stages->items[i],
                         can_join(state, stages->items[i]) ? state->row : NULL);
  }
  loops.items[count - 1] = state->row;
  run_in_parallel(state, loops.items, count, &state->row);
}

// Splits the lanes off the loop along which the stage stores, and gives them; or NULL.
static lc_item *split_lanes(const program *state, const lc_item *item, lc_items *spatial) {
  for (int i = 0; i < spatial->count; i++) {
    lc_item *loop = spatial->items[i];
    const int64_t most = lanes_of(state, item) * state->vectors;
    const int64_t width = loop->extent <= most ? loop->extent : lc_gcd(loop->extent, most);
    if (stride_of(state, item, item->stage->store->access, loop) == 1 &&
        (width >= kNarrowestVector || width == loop->extent) &&
        (state->style.gathers || reads_along(state, item, loop))) {
      spatial->items[i] =
          width < loop->extent ? lc_script_split(state->script, &loop, width) : NULL;
      return loop;
    }
  }
  return NULL;
}

// Puts the reducing loops inside all others but the vector's lanes. Gives the loop before which the
// reduction is to be initialized, or NULL.
static lc_item *schedule_reduction(const program *state, lc_item *item, const lc_item *under) {
  lc_script *script = state->script;
  lc_items loops;
  lc_items order;
  lc_items steps;
  order.count = steps.count = 0;
  lc_script_loops(script, item, &loops);
  for (int i = loops.count - 1; i >= 0 && loops.items[i] != under; i--) {
    lc_items *list = reduces(state, loops.items[i]) ? &steps : &order;
    memmove((void *)(list->items + 1), (void *)list->items, list->count++ * sizeof(lc_item *));
    list->items[0] = loops.items[i];
  }
  lc_item *lanes = split_lanes(state, item, &order);
  const int outer = order.count;
  for (int i = 0; i <= steps.count; i++) {
    order.items[order.count++] = i < steps.count ? steps.items[i] : lanes;
  }
  lc_script_reorder(script, order.items, order.count);
  lc_item *tasks = NULL;
  run_in_parallel(state, order.items, under ? 0 : outer, &tasks);
  lc_script_mark(script, lanes, LC_LOOP_VECTOR);
  int64_t unrolled = 1;
  for (int i = steps.count; i-- > 0;) {
    unrolled = lc_min(unrolled * steps.items[i]->extent, kMostUnrolledSteps + 1);
    lc_script_mark(script, unrolled <= kMostUnrolledSteps ? steps.items[i] : NULL,
                   LC_LOOP_UNROLLED);
  }
  if (item->stage->guards && steps.count) {
    lc_script_partition(script, steps.items[steps.count - 1]);
    lc_script_partition(script, lanes);
    return NULL;  // TVM cannot prove that it is still a reduction, so its start stays inside.
  }
  return steps.count ? steps.items[0] : NULL;
}

static void write_program(lc_script *script, const void *sketch_state) {
  const lc_cpu *cpu = sketch_state;
  program state = {script,
                   {(int64_t)cpu->vector_bytes, cpu->threads, *lc_script_choice(script, kWalkKnob),
                    *lc_script_choice(script, kGatherKnob), NULL},
                   (int64_t)1 << *lc_script_choice(script, kWidthKnob),
                   NULL};
  inline_stages(script);
  for (int i = 0; i < script->stages.count && !lc_script_is_stuck(script); i++) {
    if (script->stages.items[i]->stage->reductions) {
      factor_reduction(&state, script->stages.items[i]);
    }
  }
  lc_items stages;
  lc_list_stages(&script->schedule, &stages);
  gather_at_rows(&state, &stages);
  lc_item *starts[LC_MAX_LOOPS] = {0};
  for (int i = 0; i < stages.count && !lc_script_is_stuck(script); i++) {
    lc_item *item = stages.items[i];
    state.style.under = state.row && lc_child_holding(state.row, item) ? state.row : NULL;
    if (item->stage->reductions) {
      starts[i] = schedule_reduction(&state, item, state.style.under);
    } else {
      lc_schedule_cpu_copy(script, item, state.style);
    }
  }
  for (int i = 0; i < stages.count; i++) {  // Last, as TVM marks no loop around a sum after this.
    lc_script_decompose(script, stages.items[i], starts[i]);
  }
}

static lc_status apply(const lc_sketch *sketch, lc_application *application, lc_error *error) {
  (void)error;
  return lc_script_apply(write_program, sketch, application);
}

static const lc_sketch_kind kKind = {.name = "rows",
                                     .origin = LC_GENERATED,
                                     .cost = 1,
                                     .apply = apply,
                                     .describe = lc_describe_nothing};

void lc_sketch_rows(const lc_cpu *cpu, lc_sketch *sketch) {
  const lc_kernel *kernel = sketch->kernel;
  const lc_stage *last = kernel->stages.items[kernel->stages.count - 1];
  sketch->kind = &kKind;
  sketch->state = cpu;
  lc_add_choice(sketch, (int)lc_max(last->rank, 1));
  lc_add_tiling(sketch, 2, INT64_MAX);
  lc_add_choice(sketch, kWidths);
  lc_add_choice(sketch, 2);
  lc_add_choice(sketch, 2);
  for (int i = 0; i < kernel->stages.count; i++) {
    if (has_choice(kernel, kernel->stages.items[i]) &&
        sketch->knob_count < kInlineKnob + kInlineKnobs) {
      lc_add_choice(sketch, 2);
    }
  }
}
