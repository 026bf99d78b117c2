// Reads a trace in TVM's JSON form: [name, inputs, attributes, outputs] for each instruction. A
// variable is a letter for its kind and a number, and the numbers count up from 0.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "tvm/reader.h"
#include "tvm/space.h"

typedef struct step_spec {
  const char *name;
  char first_input;
  char other_inputs;
  char outputs;
} step_spec;

#define LC_STEP_SPEC(name, ...) {__VA_ARGS__},
#define LC_TEXT(name, text) text,
static const step_spec step_specs[] = {LC_STEPS(LC_STEP_SPEC)};
static const char *const mark_keys[] = {LC_MARKS(LC_TEXT)};
static const char *const postprocessor_names[] = {LC_POSTPROCESSORS(LC_TEXT)};

typedef struct instruction {
  const char *name;
  lc_ffi_list_view inputs;
  lc_ffi_list_view attributes;
  lc_ffi_list_view outputs;
} instruction;

typedef struct sketch_reader {
  lc_sketch *sketch;
  lc_trace *trace;
  lc_arena *arena;
  char *kinds;  // Of the variables so far.
} sketch_reader;

static const TVMFFIAny kNone = {0};

static const TVMFFIAny *item_of(lc_ffi_list_view list, int i) {
  return i < list.count ? &list.items[i] : &kNone;
}

static int64_t number_of(lc_ffi_list_view list, int i, int64_t fallback) {
  return lc_tvm_integer(*item_of(list, i), fallback);
}

static instruction take_apart(const TVMFFIAny *json) {
  const lc_ffi_list_view parts = lc_ffi_as_list(json);
  return (instruction){lc_ffi_as_text(item_of(parts, 0)), lc_ffi_as_list(item_of(parts, 1)),
                       lc_ffi_as_list(item_of(parts, 2)), lc_ffi_as_list(item_of(parts, 3))};
}

// -1 if it is absent.
static int find_text(const char *text, const char *const *texts, int count) {
  for (int i = count; i-- > 0;) {
    if (strcmp(text, texts[i]) == 0) {
      return i;
    }
  }
  return -1;
}

static void note_obstacle(sketch_reader *reader, const char *name, const char *detail) {
  char text[160];
  snprintf(text, sizeof text, "it has %s%s%s", name, *detail ? " " : "", detail);
  if (!reader->trace->obstacle) {
    reader->trace->obstacle = lc_arena_copy_text(reader->arena, text);
  }
}

// False if TVM has to draw it.
static bool add_knob(sketch_reader *reader, const instruction *source, lc_step *step) {
  lc_sketch *sketch = reader->sketch;
  lc_knob knob = {.kind = LC_KNOB_LOCATION,
                  .position = (int)(step - reader->trace->steps),
                  .size = source->outputs.count};
  if (step->kind == LC_STEP_SAMPLE_TILE) {
    knob.kind = LC_KNOB_TILES;
    knob.limit = number_of(source->attributes, 1, -1);
    knob.limit = knob.limit < 1 ? INT64_MAX : knob.limit;
  } else if (step->kind == LC_STEP_SAMPLE_CHOICE) {
    const lc_ffi_list_view choices = lc_ffi_as_list(item_of(source->attributes, 0));
    int64_t *values = LC_NEW(reader->arena, int64_t, choices.count);
    for (int i = 0; values && i < choices.count; i++) {
      values[i] = number_of(choices, i, 0);
    }
    knob.kind = LC_KNOB_CHOICE;
    knob.values = values;
    knob.limit = choices.count;
  }
  if (step->kind == LC_STEP_KIND_COUNT || knob.size < 1 ||
      sketch->decision_count + knob.size >= LC_MAX_DECISIONS ||
      (step->kind == LC_STEP_SAMPLE_CHOICE && knob.limit == 0)) {
    return false;
  }
  step->setting = lc_sketch_add_knob(sketch, knob);
  return true;
}

static bool read_operand(const sketch_reader *reader, const TVMFFIAny *json, char kind,
                         lc_operand *operand) {
  const char *text = lc_ffi_as_text(json);
  char *end = NULL;
  const long variable = *text ? strtol(text + 1, &end, 10) : -1;
  if (end && end > text + 1 && !*end && variable >= 0 && variable < reader->trace->variable_count) {
    const char known = reader->kinds[variable];
    *operand = (lc_operand){(int)variable, 0};
    return known == kind || (kind == '*' && known != 'v');
  }
  // A factor that is left open is None. A mark's text is in quotes, and means nothing here.
  const bool is_blank = json->type_index == kTVMFFINone || *text == '"' || !strcmp(text, "None");
  *operand = (lc_operand){-1, lc_tvm_integer(*json, is_blank ? 0 : -1)};
  if (lc_ffi_as_list(json).count) {
    operand->constant = lc_read_pipeline_depth(lc_ffi_as_list(json));
  }
  return kind == 'v' && operand->constant >= 0;
}

static bool read_inputs(sketch_reader *reader, const instruction *source, lc_step *step) {
  // NOLINTNEXTLINE(*ArrayBound): the kind was found in this table.
  const step_spec *spec = &step_specs[step->kind];
  TVMFFIAny flat[2] = {*item_of(source->inputs, 0)};
  lc_ffi_list_view inputs = source->inputs;
  if (step->kind == LC_STEP_CACHE_READ || step->kind == LC_STEP_CACHE_WRITE) {
    // They end in a list of the blocks to serve. We know none, and the block itself.
    const lc_ffi_list_view served = lc_ffi_as_list(item_of(inputs, 1));
    flat[1] = *item_of(served, 0);
    if (served.count > 1 ||
        (served.count && strcmp(lc_ffi_as_text(flat), lc_ffi_as_text(flat + 1)) != 0)) {
      return false;
    }
    inputs = (lc_ffi_list_view){flat, 1 + served.count};
  }
  const bool takes_any = step->kind == LC_STEP_FUSE || step->kind == LC_STEP_REORDER ||
                         step->kind == LC_STEP_CACHE_READ;
  const int fewest = (spec->first_input != 0) + (spec->other_inputs && !takes_any);
  lc_operand *operands = LC_NEW(reader->arena, lc_operand, inputs.count);
  bool fits = operands && inputs.count >= fewest && inputs.count <= LC_MAX_LOOPS;
  for (int i = 0; fits && i < inputs.count; i++) {
    fits = read_operand(reader, &inputs.items[i], i ? spec->other_inputs : spec->first_input,
                        &operands[i]);
  }
  step->inputs = operands;
  step->input_count = inputs.count;
  return fits;
}

static bool read_outputs(sketch_reader *reader, const instruction *source, lc_step *step) {
  const char kind = step_specs[step->kind].outputs;
  const bool gives_any = (step->kind >= LC_STEP_GET_LOOPS && step->kind <= LC_STEP_SAMPLE_TILE) ||
                         step->kind == LC_STEP_SPLIT;
  step->first_output = reader->trace->variable_count;
  step->output_count = source->outputs.count;
  bool fits = gives_any || step->output_count == (kind != 0);
  for (int i = 0; i < step->output_count; i++) {
    const char *text = lc_ffi_as_text(&source->outputs.items[i]);
    fits = fits && *text == kind && strtol(text + 1, NULL, 10) == reader->trace->variable_count;
    reader->kinds[reader->trace->variable_count++] = kind;
  }
  return fits;
}

static bool find_stage(const lc_kernel *kernel, const char *name, int *number) {
  int matches = 0;
  *number = -1;
  for (int i = 0; i < kernel->stages.count; i++) {
    if (strcmp(((const lc_stage *)kernel->stages.items[i])->name, name) == 0) {
      *number = i;
      matches++;
    }
  }
  return matches == (strcmp(name, "root") != 0);
}

// False for attributes other than those that the default rules use.
static bool read_attributes(const lc_kernel *kernel, lc_ffi_list_view attributes, lc_step *step) {
  const char *text = lc_ffi_as_text(item_of(attributes, 0));
  const int64_t first = number_of(attributes, 0, -1);
  switch (step->kind) {
    case LC_STEP_GET_BLOCK:
      return find_stage(kernel, text, &step->setting);
    case LC_STEP_SPLIT:  // It keeps unit iterators, and guards what does not divide.
      return first == 1 && number_of(attributes, 1, 0) == 0;
    case LC_STEP_FUSE:
      return first == 1;
    case LC_STEP_COMPUTE_AT:
    case LC_STEP_REVERSE_COMPUTE_AT:  // It keeps unit loops, and goes as late as it can.
      return first == 1 && number_of(attributes, 1, -1) == -1;
    case LC_STEP_BIND:
      step->setting = lc_read_thread_kind(text);
      return lc_is_thread_binding(step->setting);
    case LC_STEP_PARALLEL:
    case LC_STEP_VECTORIZE:
    case LC_STEP_UNROLL:
      step->setting = LC_LOOP_PARALLEL + (int)(step->kind - LC_STEP_PARALLEL);
      return true;
    case LC_STEP_CACHE_READ:
    case LC_STEP_CACHE_WRITE:
    case LC_STEP_SET_SCOPE:
      step->setting = (int)first;
      step->scope = lc_read_scope(lc_ffi_as_text(item_of(attributes, 1)));
      return step->scope != LC_SCOPE_FRAGMENT && (first == 0 || step->kind == LC_STEP_CACHE_READ);
    case LC_STEP_RFACTOR:
      step->setting = (int)first;
      return true;
    case LC_STEP_ANNOTATE:
    case LC_STEP_UNANNOTATE:
      step->setting = find_text(text, mark_keys, LC_MARK_COUNT);
      return step->kind == LC_STEP_ANNOTATE ? step->setting >= 0
                                            : step->setting == LC_MARK_RANDOM_PRODUCER;
    default:
      return true;
  }
}

static void read_step(sketch_reader *reader, const instruction *source, lc_step *step) {
  while (step->kind < LC_STEP_KIND_COUNT &&
         strcmp(source->name, step_specs[step->kind].name) != 0) {
    step->kind++;
  }
  if (strncmp(source->name, "Sample", strlen("Sample")) == 0 && !add_knob(reader, source, step)) {
    note_obstacle(reader, "a decision that TVM has to draw, in", source->name);
    reader->trace->has_seed_knob = true;
  }
  if (!reader->trace->obstacle &&
      (step->kind == LC_STEP_KIND_COUNT || !read_inputs(reader, source, step) ||
       !read_outputs(reader, source, step) ||
       !read_attributes(reader->sketch->kernel, source->attributes, step))) {
    note_obstacle(reader, source->name, lc_ffi_as_text(item_of(source->attributes, 0)));
  }
}

lc_status lc_read_sketch(lc_ffi_list_view instructions, lc_ffi_list_view postprocessors,
                         lc_gpu_limits limits, lc_sketch *sketch, lc_trace *trace,
                         lc_error *error) {
  lc_arena *arena = &sketch->kernel->nest->arena;
  size_t variables = 0;
  for (int i = 0; i < instructions.count; i++) {
    variables += take_apart(&instructions.items[i]).outputs.count;
  }
  sketch_reader reader = {sketch, trace, arena, LC_NEW(arena, char, variables)};
  trace->steps = LC_NEW(arena, lc_step, instructions.count);
  sketch->knobs = LC_NEW(arena, lc_knob, instructions.count);
  trace->postprocessors = LC_NEW(arena, lc_postprocessor, postprocessors.count);
  for (int i = 0; !arena->failed && i < instructions.count; i++) {
    const instruction source = take_apart(&instructions.items[i]);
    read_step(&reader, &source, &trace->steps[trace->step_count++]);
  }
  for (int i = 0; !arena->failed && i < postprocessors.count; i++) {
    const char *name = lc_ffi_as_text(&postprocessors.items[i]);
    const int kind = find_text(name, postprocessor_names, LC_POSTPROCESSOR_COUNT);
    if (kind < 0) {
      note_obstacle(&reader, "the post-processor", name);
    } else {
      trace->postprocessors[trace->postprocessor_count++] = kind;
      trace->limits = kind == LC_POSTPROCESS_VERIFY_GPU_CODE ? limits : trace->limits;
    }
  }
  if (trace->has_seed_knob) {  // There is room, since the step that needs it has no knob.
    lc_sketch_add_knob(
        sketch, (lc_knob){LC_KNOB_CHOICE, .position = -1, .size = 1, .limit = LC_REPLAY_SEEDS});
  }
  sketch->kind = trace->obstacle ? &lc_replayed_sketch : &lc_traced_sketch;
  sketch->state = trace;
  return arena->failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}

static lc_status make_decision(const lc_knob *knob, const int64_t *slots, TVMFFIAny *result,
                               lc_error *error) {
  TVMFFIAny numbers[LC_MAX_DECISIONS];
  for (int i = 0; i < knob->size; i++) {
    numbers[i] = lc_ffi_int(slots[i]);
  }
  TVMFFIAny pair[] = {lc_ffi_int(knob->position), lc_ffi_int(slots[0])};
  if (knob->kind == LC_KNOB_TILES) {
    LC_TRY(lc_ffi_make_list(numbers, knob->size, &pair[1], error));
  }
  return lc_ffi_make_list(pair, 2, result, error);
}

lc_status lc_ffi_make_decisions(const lc_sketch *sketch, const int64_t *decisions,
                                TVMFFIAny *result, lc_error *error) {
  TVMFFIAny pairs[LC_MAX_DECISIONS] = {{0}};
  int count = 0;
  lc_status status = LC_OK;
  for (int i = 0; status == LC_OK && i < sketch->knob_count; i++) {
    const lc_knob *knob = &sketch->knobs[i];
    if (decisions[knob->first] != LC_UNDECIDED) {
      status = make_decision(knob, decisions + knob->first, &pairs[count++], error);
    }
  }
  status = status == LC_OK ? lc_ffi_make_list(pairs, count, result, error) : status;
  lc_ffi_release_all(pairs, count);
  return status;
}

void lc_read_decisions(const lc_sketch *sketch, lc_ffi_list_view pairs, int64_t *decisions) {
  for (int i = 0; i < sketch->knob_count; i++) {
    const lc_knob *knob = &sketch->knobs[i];
    lc_ffi_list_view numbers = {0};
    for (int j = 0; j < pairs.count; j++) {
      const lc_ffi_list_view pair = lc_ffi_as_list(&pairs.items[j]);
      if (pair.count == 2 && number_of(pair, 0, -1) == knob->position) {
        numbers = knob->kind == LC_KNOB_TILES ? lc_ffi_as_list(&pair.items[1])
                                              : (lc_ffi_list_view){&pair.items[1], 1};
      }
    }
    for (int slot = 0; slot < knob->size; slot++) {
      decisions[knob->first + slot] = number_of(numbers, slot, LC_UNDECIDED);
    }
  }
}
