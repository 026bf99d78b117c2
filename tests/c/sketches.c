#include "sketches.h"

#include "check.h"
#include "nest/expr.h"
#include "programs.h"

enum { kMostSteps = 32 };

static lc_stage *start_stage(lc_nest *nest, int rank, const int64_t *extents, lc_expr **variables) {
  lc_stage *stage = LC_NEW(&nest->arena, lc_stage, 1);
  stage->name = rank == 2 ? "raised" : "sum";
  stage->rank = rank;
  stage->axes = LC_NEW(&nest->arena, lc_replacement, rank);
  for (int i = 0; i < rank; i++) {
    lc_node *axis = lc_node_create(nest, true, "");
    axis->loop.extent = extents[i];
    stage->axes[i].loop = axis;
    variables[i] = lc_expr_index(nest, lc_index_variable(&nest->arena, axis));
  }
  return stage;
}

void add_product(lc_kernel *kernel, lc_buffer *a, lc_buffer *b, lc_buffer *out) {
  lc_nest *nest = kernel->nest;
  lc_expr *at[3];
  lc_stage *stage =
      start_stage(nest, 3, (int64_t[]){out->shape[0], out->shape[1], a->shape[1]}, at);
  lc_expr *value = lc_expr_binary(nest, LC_OP_MUL, LC_FLOAT32, load_at(nest, a, at[0], at[2]),
                                  load_at(nest, b, at[2], at[1]));
  value = lc_expr_binary(nest, LC_OP_ADD, LC_FLOAT32, load_at(nest, out, at[0], at[1]), value);
  stage->store = lc_expr_store(nest, out, at, NULL, value);
  stage->initial = lc_expr_constant(nest, LC_FLOAT32, 0);
  stage->reductions = 4;
  CHECK(lc_kernel_add_stage(kernel, stage));
}

lc_kernel make_product(int64_t rows, int64_t columns, int64_t depth) {
  lc_nest *nest = lc_nest_create();
  lc_kernel kernel = {.nest = nest};
  lc_buffer *x = add_matrix(nest, LC_SCOPE_PARAMETER, rows, depth);
  lc_buffer *w = add_matrix(nest, LC_SCOPE_PARAMETER, depth, columns);
  lc_buffer *out = add_matrix(nest, LC_SCOPE_PARAMETER, rows, columns);
  lc_buffer *raised = add_matrix(nest, LC_SCOPE_GLOBAL, depth, columns);
  lc_expr *at[2];
  lc_stage *stage = start_stage(nest, 2, (int64_t[]){depth, columns}, at);
  lc_expr *value = load_at(nest, w, at[0], at[1]);
  value = lc_expr_apply(nest, LC_OP_MATH, LC_FLOAT32, "exp", 1, &value);
  stage->store = lc_expr_store(nest, raised, at, NULL, value);
  CHECK(lc_kernel_add_stage(&kernel, stage));

  add_product(&kernel, x, raised, out);
  return kernel;
}

static lc_trace *trace_of(const lc_sketch *sketch) {
  return (lc_trace *)sketch->state;
}

// Inputs are variables, or as -1 - n the constant n. Gives the first output.
static int add_step(lc_sketch *sketch, lc_step_kind kind, int setting, int outputs, int count,
                    const int *inputs) {
  lc_trace *trace = trace_of(sketch);
  lc_operand *operands = LC_NEW(&sketch->kernel->nest->arena, lc_operand, count);
  for (int i = 0; i < count; i++) {
    operands[i] = inputs[i] < 0 ? (lc_operand){-1, -1 - inputs[i]} : (lc_operand){inputs[i], 0};
  }
  trace->steps[trace->step_count++] =
      (lc_step){kind, operands, count, trace->variable_count, outputs, setting, LC_SCOPE_GLOBAL};
  trace->variable_count += outputs;
  return trace->variable_count - outputs;
}

static int sample(lc_sketch *sketch, lc_step_kind kind, int size, int input) {
  static const int64_t unrolls[] = {0, 16, 64, 512};
  const bool is_choice = kind == LC_STEP_SAMPLE_CHOICE;
  const lc_knob_kind knob_kind = is_choice                     ? LC_KNOB_CHOICE
                                 : kind == LC_STEP_SAMPLE_TILE ? LC_KNOB_TILES
                                                               : LC_KNOB_LOCATION;
  const int knob =
      lc_sketch_add_knob(sketch, (lc_knob){knob_kind, trace_of(sketch)->step_count, .size = size,
                                           .limit = is_choice ? 4 : 64, .values = unrolls});
  return add_step(sketch, kind, knob, size, !is_choice, &input);
}

static int tile(lc_sketch *sketch, int loop, int levels) {
  const int first = sample(sketch, LC_STEP_SAMPLE_TILE, levels, loop);
  const int inputs[] = {loop, first, first + 1, first + 2};
  return add_step(sketch, LC_STEP_SPLIT, 0, levels, 1 + levels, inputs);
}

static void locate(lc_sketch *sketch, int block) {
  const int location = sample(sketch, LC_STEP_SAMPLE_LOCATION, 1, block);
  add_step(sketch, LC_STEP_COMPUTE_AT, 0, 0, 2, (int[]){block, location});
}

lc_sketch make_sketch(const lc_kernel *kernel, sketch_style style) {
  static lc_postprocessor postprocessors[] = {LC_POSTPROCESS_PARALLEL_VECTORIZE_UNROLL,
                                              LC_POSTPROCESS_REDUCTION_BLOCK};
  lc_arena *arena = &kernel->nest->arena;
  lc_trace *trace = LC_NEW(arena, lc_trace, 1);
  *trace = (lc_trace){.steps = LC_NEW(arena, lc_step, kMostSteps),
                      .postprocessors = postprocessors,
                      .postprocessor_count = 2};
  lc_sketch sketch = {&lc_traced_sketch, trace, kernel,
                      .knobs = LC_NEW(arena, lc_knob, kMostSteps)};
  const int root = add_step(&sketch, LC_STEP_GET_BLOCK, -1, 1, 0, NULL);
  const int raised = add_step(&sketch, LC_STEP_GET_BLOCK, 0, 1, 0, NULL);
  const int sum = add_step(&sketch, LC_STEP_GET_BLOCK, 1, 1, 0, NULL);
  const int loops = add_step(&sketch, LC_STEP_GET_LOOPS, 0, 3, 1, &sum);
  const int k = tile(&sketch, loops + 2, 2);
  if (style == kFactored) {
    locate(&sketch, add_step(&sketch, LC_STEP_RFACTOR, 2, 1, 1, (int[]){k + 1}));
  } else {
    const int i = tile(&sketch, loops, 3);
    const int j = tile(&sketch, loops + 1, 3);
    add_step(&sketch, LC_STEP_REORDER, 0, 0, 8,
             (int[]){i, j, k, i + 1, j + 1, k + 1, i + 2, j + 2});
    if (style == kCached) {
      const int copy = add_step(&sketch, LC_STEP_CACHE_WRITE, 0, 1, 1, &sum);
      add_step(&sketch, LC_STEP_REVERSE_COMPUTE_AT, 0, 0, 2, (int[]){copy, j});
    }
  }
  add_step(&sketch, LC_STEP_ANNOTATE, LC_MARK_PARALLEL, 0, 2, (int[]){root, -1 - 16});
  add_step(&sketch, LC_STEP_ANNOTATE, LC_MARK_VECTORIZE, 0, 2, (int[]){root, -1 - 64});
  const int unroll = sample(&sketch, LC_STEP_SAMPLE_CHOICE, 1, 0);
  add_step(&sketch, LC_STEP_ANNOTATE, LC_MARK_UNROLL_EXPLICIT, 0, 2, (int[]){root, unroll});
  locate(&sketch, raised);
  return sketch;
}

lc_verdict apply_sketch(const lc_sketch *sketch, int64_t *decisions, lc_random *random,
                        lc_nest *nest) {
  lc_application application = {.random = random, .nest = nest};
  application.decisions = decisions;
  CHECK_OK(lc_sketch_apply(sketch, &application, NULL));
  return application.verdict;
}
