#include "schedule/script.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/numbers.h"

static bool is_idle(const lc_script *script, const lc_item *subject) {
  return !subject || lc_script_is_stuck(script);
}

static void separate(lc_text *text) {
  const bool is_first = !text->length || text->data[text->length - 1] == '[';
  lc_text_add(text, "%s", is_first ? "" : ",");
}

static void add_variable(lc_text *text, char kind, int number) {
  separate(text);
  lc_text_add(text, "\"%c%d\"", kind, number);
}

// An instruction is written in three parts: inputs, attributes and outputs. This starts one, and
// leaves its list of inputs open. Gives the text to go on in, or NULL if nothing is to be written.
static lc_text *begin(lc_script *script, const char *name, lc_item *const *inputs, int count) {
  if (!script->transcript || lc_script_is_stuck(script)) {
    return NULL;
  }
  lc_text *text = &script->transcript->instructions;
  script->instruction_count++;
  separate(text);
  lc_text_add(text, "[\"%s\",[", name);
  for (int i = 0; i < count; i++) {
    add_variable(text, inputs[i]->stage ? 'b' : 'l', inputs[i]->variable);
  }
  return text;
}

static void end(lc_script *script, lc_text *text, lc_item *const *outputs, int count) {
  lc_text_add(text, "],[");
  for (int i = 0; i < count; i++) {
    outputs[i]->variable = script->variable_count++;
    add_variable(text, outputs[i]->stage ? 'b' : 'l', outputs[i]->variable);
  }
  lc_text_add(text, "]]");
}

// Writes a whole instruction with up to two inputs and one output. Gives the output.
static lc_item *record(lc_script *script, const char *name, lc_item *subject, lc_item *second,
                       const char *attributes, lc_item *output) {
  lc_text *text = begin(script, name, (lc_item *[]){subject, second}, 1 + (second != NULL));
  if (text) {
    lc_text_add(text, "],[%s", attributes);
    end(script, text, &output, output != NULL);
  }
  return lc_script_is_stuck(script) ? NULL : output;
}

static void add_numbers(lc_text *text, const int64_t *numbers, int count) {
  lc_text_add(text, "[");
  for (int i = 0; i < count; i++) {
    lc_text_add(text, "%s%" PRId64, i ? "," : "", numbers[i]);
  }
  lc_text_add(text, "]");
}

static lc_verdict run(void (*write)(lc_script *, const void *), const lc_sketch *sketch,
                      const lc_application *application) {
  lc_script script;  // Its list of stages would take long to clear.
  lc_schedule_start(&script.schedule, sketch->kernel, application->nest);
  if (lc_script_is_stuck(&script)) {
    return script.schedule.verdict;
  }
  lc_list_stages(&script.schedule, &script.stages);
  script.sketch = sketch;
  script.decisions = application->decisions;
  script.random = application->random;
  script.transcript = application->transcript;
  script.instruction_count = script.variable_count = 0;
  for (int i = 0; i < script.stages.count; i++) {  // Now, before new blocks can take their names.
    lc_text *text = begin(&script, "GetSBlock", NULL, 0);
    if (text) {
      lc_text_add(text, "],[");
      lc_text_add_quoted(text, script.stages.items[i]->stage->name);
      lc_text_add(text, ",\"main\"");
      end(&script, text, &script.stages.items[i], 1);
    }
  }
  write(&script, sketch->state);
  if (!lc_script_is_stuck(&script)) {
    lc_schedule_emit(&script.schedule);
  }
  return script.schedule.verdict;
}

lc_status lc_script_apply(void (*write)(lc_script *script, const void *state),
                          const lc_sketch *sketch, lc_application *application) {
  application->verdict = run(write, sketch, application);
  return LC_OK;
}

int64_t *lc_script_choice(lc_script *script, int knob) {
  const lc_knob *own = &script->sketch->knobs[knob];
  lc_settle_choice(own, script->random, script->decisions + own->first);
  return script->decisions + own->first;
}

const int64_t *lc_script_tiles(lc_script *script, int knob, int64_t extent) {
  const lc_knob *own = &script->sketch->knobs[knob];
  lc_settle_tiles(own, extent, script->random, script->decisions + own->first);
  return script->decisions + own->first;
}

int64_t lc_script_value(lc_script *script, int knob, int64_t most) {
  const int64_t *values = script->sketch->knobs[knob].values;
  int64_t *choice = lc_script_choice(script, knob);
  while (*choice > 0 && values[*choice] > most) {
    --*choice;
  }
  return values[*choice];
}

void lc_script_loops(lc_script *script, lc_item *item, lc_items *loops) {
  loops->count = 0;
  if (is_idle(script, item)) {
    return;
  }
  lc_loops_around(&script->schedule, item, loops);
  lc_text *text = begin(script, "GetLoops", &item, 1);
  if (text) {
    lc_text_add(text, "],[");
    end(script, text, loops->items, loops->count);
  }
}

lc_item *lc_script_consumer(lc_script *script, lc_item *item) {
  if (is_idle(script, item)) {
    return NULL;
  }
  lc_items consumers;
  lc_consumers_of(&script->schedule, item, &consumers);
  return consumers.count == 1 ? record(script, "GetConsumers", item, NULL, "", consumers.items[0])
                              : lc_schedule_stop(&script->schedule, LC_REJECTED);
}

static void record_sampled_split(lc_script *script, lc_item *loop, const lc_knob *knob,
                                 lc_item *const *parts) {
  lc_text *decisions = &script->transcript->decisions;
  separate(decisions);
  lc_text_add(decisions, "[%d,", script->instruction_count);
  add_numbers(decisions, script->decisions + knob->first, knob->size);
  lc_text_add(decisions, "]");
  const int first = script->variable_count;
  script->variable_count += knob->size;
  lc_text *text = begin(script, "SamplePerfectTile", &loop, 1);
  lc_text_add(text, "],[%d,%" PRId64 "],[", knob->size,
              knob->limit == INT64_MAX ? -1 : knob->limit);
  for (int level = 0; level < knob->size; level++) {
    add_variable(text, 'v', first + level);
  }
  lc_text_add(text, "]]");
  begin(script, "Split", &loop, 1);
  for (int level = 0; level < knob->size; level++) {
    add_variable(text, 'v', first + level);
  }
  lc_text_add(text, "],[true,false");
  end(script, text, parts, knob->size);
}

void lc_script_tile(lc_script *script, lc_item *loop, int knob, lc_item **parts) {
  const lc_knob *own = &script->sketch->knobs[knob];
  for (int level = 0; level < own->size; level++) {
    parts[level] = NULL;
  }
  if (lc_script_is_stuck(script)) {
    return;
  }
  const int64_t *tiles = lc_script_tiles(script, knob, loop ? loop->extent : 1);
  if (loop) {
    lc_split(&script->schedule, loop, tiles, own->size, parts);
    if (script->transcript && !lc_script_is_stuck(script)) {
      record_sampled_split(script, loop, own, parts);
    }
  }
}

lc_item *lc_script_split(lc_script *script, lc_item **loop, int64_t inner) {
  if (is_idle(script, *loop)) {
    return NULL;
  }
  lc_item *parts[2] = {0};
  lc_split(&script->schedule, *loop, (int64_t[]){0, inner}, 2, parts);
  lc_text *text = begin(script, "Split", loop, 1);
  if (text) {
    lc_text_add(text, ",\"None\",%" PRId64 "],[true,false", inner);
    end(script, text, parts, 2);
  }
  *loop = parts[1];
  return parts[0];
}

static void keep_made(lc_item *const *loops, int count, lc_items *made) {
  made->count = 0;
  for (int i = 0; i < count; i++) {
    made->items[made->count] = loops[i];
    made->count += loops[i] != NULL;
  }
}

lc_item *lc_script_fuse(lc_script *script, lc_item *const *loops, int count) {
  lc_items made;
  keep_made(loops, count, &made);
  if (made.count < 2 || lc_script_is_stuck(script)) {
    return made.count == 1 ? made.items[0] : NULL;
  }
  lc_item *fused = lc_fuse(&script->schedule, made.items, made.count);
  lc_text *text = begin(script, "Fuse", made.items, made.count);
  if (text) {
    lc_text_add(text, "],[1");
    end(script, text, &fused, 1);
  }
  return fused;
}

void lc_script_reorder(lc_script *script, lc_item *const *loops, int count) {
  lc_items made;
  keep_made(loops, count, &made);
  if (made.count < 2 || lc_script_is_stuck(script)) {
    return;
  }
  lc_reorder(&script->schedule, made.items, made.count);
  lc_text *text = begin(script, "Reorder", made.items, made.count);
  if (text) {
    lc_text_add(text, "],[");
    end(script, text, NULL, 0);
  }
}

// TVM would take two loops with one tag for the same. Virtual threads nest two deep at most here.
static const char *tag_suffix(const lc_item *loop) {
  if (loop->kind != LC_LOOP_VIRTUAL_THREAD) {
    return "";
  }
  return loop->parent->kind == LC_LOOP_VIRTUAL_THREAD ? ".y" : ".x";
}

void lc_script_mark(lc_script *script, lc_item *loop, lc_loop_kind kind) {
  static const char *const names[] = {[LC_LOOP_PARALLEL] = "Parallel",
                                      [LC_LOOP_VECTOR] = "Vectorize",
                                      [LC_LOOP_UNROLLED] = "Unroll"};
  if (is_idle(script, loop)) {
    return;
  }
  lc_mark_loop(&script->schedule, loop, kind);
  if (!lc_is_thread_binding(kind)) {
    record(script, names[kind], loop, NULL, "", NULL);
    return;
  }
  lc_text *text = begin(script, "Bind", &loop, 1);
  if (text) {
    lc_text_add(text, "],[\"%s%s\"", lc_loop_kind_texts[kind], tag_suffix(loop));
    end(script, text, NULL, 0);
  }
}

static void annotate(lc_script *script, lc_item *item, const char *key) {
  lc_text *text = begin(script, "Annotate", &item, 1);
  if (text) {
    lc_text_add(text, ",1],[\"%s\"", key);
    end(script, text, NULL, 0);
  }
}

void lc_script_partition(lc_script *script, lc_item *loop) {
  if (!is_idle(script, loop) && !loop->is_partitioned) {
    loop->is_annotated = loop->is_partitioned = true;
    annotate(script, loop, "pragma_loop_partition_hint");
  }
}

static void annotate_with_list(lc_script *script, lc_item *item, const char *key,
                               const int64_t *numbers, int count) {
  lc_text *text = begin(script, "Annotate", &item, 1);
  if (text) {
    lc_text_add(text, ",");
    add_numbers(text, numbers, count);
    lc_text_add(text, "],[\"%s\"", key);
    end(script, text, NULL, 0);
  }
}

void lc_script_pipeline(lc_script *script, lc_item *loop, const int64_t *stages,
                        const int64_t *order, int count, bool is_asynchronous) {
  if (is_idle(script, loop)) {
    return;
  }
  for (int i = 0; i < count; i++) {
    loop->ahead = (int)lc_max(loop->ahead, stages[i]);
  }
  loop->is_annotated = true;
  loop->is_asynchronous = is_asynchronous;
  annotate_with_list(script, loop, "software_pipeline_stage", stages, count);
  annotate_with_list(script, loop, "software_pipeline_order", order, count);
  if (is_asynchronous) {
    annotate_with_list(script, loop, "software_pipeline_async_stages", (int64_t[]){0}, 1);
    annotate(script, loop, "loopcast.async_copies");
  }
}

void lc_script_prepack(lc_script *script, lc_item *item) {
  if (!is_idle(script, item)) {
    item->stage->is_prepacked = true;
    annotate(script, item, "loopcast.prepacked");
  }
}

void lc_script_compute_at(lc_script *script, lc_item *item, lc_item *loop) {
  if (loop && !is_idle(script, item)) {
    lc_compute_at(&script->schedule, item, loop);
    record(script, "ComputeAt", item, loop, "1,-1", NULL);
  }
}

void lc_script_reverse_compute_at(lc_script *script, lc_item *item, lc_item *loop) {
  if (loop && !is_idle(script, item)) {
    lc_reverse_compute_at(&script->schedule, item, loop);
    record(script, "ReverseComputeAt", item, loop, "1,-1", NULL);
  }
}

void lc_script_inline(lc_script *script, lc_item *item) {
  if (!is_idle(script, item)) {
    lc_compute_inline(&script->schedule, item);
    record(script, "ComputeInline", item, NULL, "", NULL);
  }
}

void lc_script_reverse_inline(lc_script *script, lc_item *item) {
  if (!is_idle(script, item)) {
    lc_reverse_compute_inline(&script->schedule, item);
    record(script, "ReverseComputeInline", item, NULL, "", NULL);
  }
}

static void add_index_map(lc_text *text, const int64_t *extents, int rank, const lc_new_axis *axes,
                          int count) {
  add_numbers(text, extents, rank);
  lc_text_add(text, ",[");
  for (int i = 0; i < count; i++) {
    separate(text);
    add_numbers(text, (int64_t[]){(int64_t)axes[i].sources, axes[i].divisor, axes[i].extent}, 3);
  }
  lc_text_add(text, "]");
}

void lc_script_transform(lc_script *script, lc_item *item, const lc_new_axis *axes, int count) {
  if (is_idle(script, item)) {
    return;
  }
  lc_text *text = begin(script, "TransformBlockLayout", &item, 1);
  if (text) {
    int64_t extents[LC_MAX_AXES];
    for (int i = 0; i < item->stage->rank; i++) {
      extents[i] = item->stage->axes[i].loop->loop.extent;
    }
    lc_text_add(text, "],[");
    add_index_map(text, extents, item->stage->rank, axes, count);
    end(script, text, NULL, 0);
  }
  lc_transform_block_layout(&script->schedule, item, axes, count);
}

void lc_script_lay_out(lc_script *script, lc_item *item, const lc_new_axis *dimensions, int count) {
  if (is_idle(script, item)) {
    return;
  }
  lc_text *text = begin(script, "TransformLayout", &item, 1);
  if (text) {
    const lc_buffer *buffer = item->stage->store->access->buffer;
    lc_text_add(text, "],[");
    add_index_map(text, buffer->shape, buffer->rank, dimensions, count);
    end(script, text, NULL, 0);
  }
  lc_transform_layout(&script->schedule, item, dimensions, count);
}

lc_item *lc_script_reindex(lc_script *script, lc_item *item, int read) {
  static const char *const attributes[] = {"0,1", "0,0", "1,0"};
  return is_idle(script, item) ? NULL
                               : record(script, "ReIndex", item, NULL, attributes[read + 1],
                                        lc_reindex(&script->schedule, item, read));
}

void lc_script_pad(lc_script *script, lc_item *item, const int64_t *multiples) {
  if (is_idle(script, item)) {
    return;
  }
  lc_pad_einsum(&script->schedule, item, multiples);
  lc_text *text = begin(script, "PadEinsum", &item, 1);
  if (text) {
    lc_text_add(text, "],[");
    add_numbers(text, multiples, item->stage->rank);
    end(script, text, NULL, 0);
  }
}

void lc_script_set_dtype(lc_script *script, lc_item *item, lc_dtype dtype) {
  if (is_idle(script, item)) {
    return;
  }
  lc_set_dtype(&script->schedule, item, dtype);
  lc_text *text = begin(script, "UnsafeSetDType", &item, 1);
  if (text) {
    lc_text_add(text, "],[0,\"%s\"", lc_dtypes[dtype].text);
    end(script, text, NULL, 0);
  }
}

void lc_script_set_scope(lc_script *script, lc_item *item, lc_scope scope, const char *name) {
  if (is_idle(script, item)) {
    return;
  }
  lc_buffer_of(&script->schedule, item->stage->store->access)->scope = scope;
  lc_text *text = begin(script, "SetScope", &item, 1);
  if (text) {
    lc_text_add(text, "],[0,\"%s\"", name);
    end(script, text, NULL, 0);
  }
}

void lc_script_swizzle_rows(lc_script *script, lc_item *item) {
  if (!is_idle(script, item)) {
    lc_schedule *schedule = &script->schedule;
    lc_nest_swizzle_rows(schedule->nest, lc_buffer_of(schedule, item->stage->store->access));
    annotate(script, item, "permuted_layout");
  }
}

void lc_script_align_rows(lc_script *script, lc_item *item, int factor, int offset) {
  if (is_idle(script, item)) {
    return;
  }
  lc_buffer *buffer = lc_buffer_of(&script->schedule, item->stage->store->access);
  lc_nest_align_rows(script->schedule.nest, buffer, factor, offset);
  lc_text *text = begin(script, "StorageAlign", &item, 1);
  if (text) {
    lc_text_add(text, "],[0,%d,%d,%d", buffer->rank - 2, factor, offset);
    end(script, text, NULL, 0);
  }
}

lc_item *lc_script_cache(lc_script *script, lc_item *item, int read, lc_scope scope,
                         const char *name) {
  if (is_idle(script, item)) {
    return NULL;
  }
  lc_item *copy = read < 0 ? lc_cache_write(&script->schedule, item, scope)
                           : lc_cache_read(&script->schedule, item, read, scope, false);
  lc_text *text = begin(script, read < 0 ? "CacheWrite" : "CacheRead", &item, 1);
  if (text) {
    lc_text_add(text, ",[]],[%d,\"%s\"", read < 0 ? 0 : read, name);
    end(script, text, &copy, 1);
  }
  return copy;
}

lc_item *lc_script_rfactor(lc_script *script, lc_item *loop, int dimension) {
  if (is_idle(script, loop)) {
    return NULL;
  }
  lc_item *partial = lc_rfactor(&script->schedule, loop, dimension);
  lc_text *text = begin(script, "RFactor", &loop, 1);
  if (text) {
    lc_text_add(text, "],[%d", dimension);
    end(script, text, &partial, 1);
  }
  return lc_script_is_stuck(script) ? NULL : partial;
}

lc_item *lc_script_decompose(lc_script *script, lc_item *item, lc_item *loop) {
  return !loop || is_idle(script, item)
             ? NULL
             : record(script, "DecomposeReduction", item, loop, "",
                      lc_decompose_reduction(&script->schedule, item, loop));
}

void lc_script_tensorize(lc_script *script, lc_item *loop, const char *format, ...) {
  if (is_idle(script, loop)) {
    return;
  }
  lc_tensorize(&script->schedule, loop);
  lc_text *text = begin(script, "Tensorize", &loop, 1);
  if (text) {
    char name[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    lc_text_add(text, "],[\"loopcast.%s\",1", name);
    end(script, text, NULL, 0);
  }
}
