// Any sequence of primitives whose inputs are of the right kinds, as reading a trace ensures.
#include "fuzz.h"
#include "sketches.h"

enum { kMostSteps = 40, kMostInputs = 4, kMostVariables = 8 * kMostSteps };

typedef struct signature {
  const char *name;
  char first_input;
  char other_inputs;
  char outputs;
} signature;

#define LC_SIGNATURE(name, ...) {__VA_ARGS__},
static const signature signatures[] = {LC_STEPS(LC_SIGNATURE)};

typedef struct writer {
  choices from;
  lc_sketch sketch;
  lc_trace trace;
  lc_step steps[kMostSteps];
  lc_knob knobs[kMostSteps];
  lc_operand operands[kMostSteps][kMostInputs];
  char kinds[kMostVariables];
} writer;

char *make_seed(size_t *size) {
  return make_noise(size);
}

// False if there is no variable of the kind yet. Low choices take recent ones.
static bool choose_operand(writer *out, char kind, lc_operand *operand) {
  static const int64_t constants[] = {0, 1, 2, 3, 4, 8, 16, 64, 1000, 1LL << 40};
  const int wanted = kind == '*' ? "bl"[choose(&out->from, 2)] : kind;
  int fitting[kMostVariables];
  int count = 0;
  for (int i = out->trace.variable_count; i-- > 0;) {
    fitting[count] = i;
    count += out->kinds[i] == wanted;
  }
  if (kind == 'v' && (!count || choose(&out->from, 2))) {
    *operand = (lc_operand){-1, constants[choose(&out->from, 10)]};
    return true;
  }
  *operand = (lc_operand){count ? fitting[choose(&out->from, count)] : -1, 0};
  return count > 0;
}

static lc_knob_kind knob_kind_of(lc_step_kind kind) {
  return kind == LC_STEP_SAMPLE_TILE     ? LC_KNOB_TILES
         : kind == LC_STEP_SAMPLE_CHOICE ? LC_KNOB_CHOICE
                                         : LC_KNOB_LOCATION;
}

static int choose_setting(writer *out, const lc_step *step) {
  static const int64_t values[] = {0, 16, 64, 512};
  switch (step->kind) {
    case LC_STEP_GET_BLOCK:
      return choose(&out->from, 3) - 1;
    case LC_STEP_SAMPLE_TILE:
    case LC_STEP_SAMPLE_CHOICE:
    case LC_STEP_SAMPLE_LOCATION:
      return lc_sketch_add_knob(&out->sketch,
                                (lc_knob){knob_kind_of(step->kind), out->trace.step_count, 0,
                                          step->output_count, 4, values, NULL});
    case LC_STEP_BIND:
      return LC_LOOP_BLOCK_X + choose(&out->from, LC_LOOP_KIND_COUNT - LC_LOOP_BLOCK_X);
    case LC_STEP_PARALLEL:
    case LC_STEP_VECTORIZE:
    case LC_STEP_UNROLL:
      return LC_LOOP_PARALLEL + (int)(step->kind - LC_STEP_PARALLEL);
    case LC_STEP_CACHE_READ:
    case LC_STEP_RFACTOR:
      return choose(&out->from, 5) - 1;
    case LC_STEP_ANNOTATE:
      return choose(&out->from, LC_MARK_COUNT);
    default:
      return 0;
  }
}

static bool write_step(writer *out) {
  const lc_step_kind kind = choose(&out->from, LC_STEP_KIND_COUNT);
  const signature *own = &signatures[kind];
  const bool takes_any = kind == LC_STEP_FUSE || kind == LC_STEP_REORDER || kind == LC_STEP_SPLIT;
  const int inputs = takes_any ? 2 + choose(&out->from, kMostInputs - 1)
                     : kind == LC_STEP_CACHE_READ
                         ? 1
                         : (own->first_input != 0) + (own->other_inputs != 0);
  const bool gives_any = kind >= LC_STEP_GET_LOOPS && kind <= LC_STEP_SAMPLE_TILE;
  const int outputs = kind == LC_STEP_SPLIT ? inputs - 1
                      : gives_any           ? 1 + choose(&out->from, 8)
                                            : own->outputs != 0;
  lc_operand *operands = out->operands[out->trace.step_count];
  for (int i = 0; i < inputs; i++) {
    if (!choose_operand(out, i ? own->other_inputs : own->first_input, &operands[i])) {
      return false;
    }
  }
  lc_step *step = &out->steps[out->trace.step_count];
  *step = (lc_step){kind,
                    operands,
                    inputs,
                    out->trace.variable_count,
                    outputs,
                    0,
                    LC_SCOPE_GLOBAL + choose(&out->from, 3)};
  step->setting = choose_setting(out, step);
  for (int i = 0; i < outputs; i++) {
    out->kinds[out->trace.variable_count++] = own->outputs;
  }
  out->trace.step_count++;
  return true;
}

static bool applies(const lc_sketch *sketch, lc_nest *nest) {
  int64_t decisions[LC_MAX_DECISIONS];
  for (int i = 0; i < LC_MAX_DECISIONS; i++) {
    decisions[i] = LC_UNDECIDED;
  }
  lc_random random = {1};
  return apply_sketch(sketch, decisions, &random, nest) == LC_VALID;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const int64_t sizes[] = {12, 1, 2, 7, 64, 1 << 20};
  writer out = {.from = {data, size}};
  const int64_t rows = sizes[choose(&out.from, 6)];
  const int64_t columns = sizes[choose(&out.from, 6)];
  const lc_kernel kernel = make_product(rows, columns, sizes[choose(&out.from, 6)]);
  lc_postprocessor postprocessors[LC_POSTPROCESSOR_COUNT];
  const int wanted = choose(&out.from, 1 << LC_POSTPROCESSOR_COUNT);
  out.trace = (lc_trace){.steps = out.steps, .postprocessors = postprocessors};
  out.sketch = (lc_sketch){&lc_traced_sketch, &out.trace, &kernel, .knobs = out.knobs};
  lc_nest *nest = lc_nest_create();
  // A step that is refused is taken back, or few sequences would be long.
  while (out.from.left && out.trace.step_count < kMostSteps &&
         out.sketch.decision_count + 8 < LC_MAX_DECISIONS) {
    const lc_sketch sketch = out.sketch;
    const lc_trace trace = out.trace;
    if (!write_step(&out) || !applies(&out.sketch, nest)) {
      out.sketch = sketch;
      out.trace = trace;
    }
  }
  for (int kind = 0; kind < LC_POSTPROCESSOR_COUNT; kind++) {
    postprocessors[out.trace.postprocessor_count] = kind;
    out.trace.postprocessor_count += wanted >> kind & 1;
  }
  if (wanted >> LC_POSTPROCESS_VERIFY_GPU_CODE) {
    out.trace.limits = (lc_gpu_limits){1024, 48 << 10};
  }
  if (applies(&out.sketch, nest)) {
    check_nest(nest);
  }
  lc_nest_destroy(nest);
  lc_nest_destroy(kernel.nest);
  return 0;
}
