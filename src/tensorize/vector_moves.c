#include "tensorize/vector_moves.h"

#include <float.h>

#include "base/numbers.h"
#include "nest/expr.h"

// Loads that a thread has in flight are enough to keep the memory busy.
enum { kMostTurns = 9 };
// Shorter only where no more fit. TVM's own space has the programs of single elements.
static const int64_t kRuns[] = {4, 8, 16};
static const double kLargestHalf = 65504;

static bool is_long(const lc_stage *stage, int axis, bool reduces) {
  return stage->axes[axis].loop->loop.extent > 1 && (stage->reductions >> axis & 1) == reduces;
}

int lc_last_long_axis(const lc_stage *stage, bool reduces) {
  int axis = stage->rank - 1;
  while (axis >= 0 && !is_long(stage, axis, reduces)) {
    axis--;
  }
  return axis;
}

int lc_count_long_axes(const lc_stage *stage, bool reduces) {
  int count = 0;
  for (int i = 0; i < stage->rank; i++) {
    count += is_long(stage, i, reduces);
  }
  return count;
}

static bool loads_from(const lc_expr *expr, const lc_access *load) {
  bool found = expr->access && lc_same_buffer(expr->access, load);
  for (int i = 0; !found && i < expr->count; i++) {
    found = loads_from(expr->operands[i], load);
  }
  return found;
}

static bool is_conditional(const lc_expr *expr, const lc_access *load) {
  bool found = false;
  for (int i = 0; !found && i < expr->count; i++) {
    found = expr->op == LC_OP_BRANCH && i > 0 ? loads_from(expr->operands[i], load)
                                              : is_conditional(expr->operands[i], load);
  }
  return found;
}

static bool is_same_index(lc_index a, lc_index b) {
  bool is_same = a.constant == b.constant && a.count == b.count;
  for (int i = 0; is_same && i < a.count; i++) {
    is_same = a.terms[i].key == b.terms[i].key && a.terms[i].scale == b.terms[i].scale;
  }
  return is_same;
}

// How the index changes with the axis: 0 not at all, 1 one by one, and 2 in any other way.
static int pace_along(lc_index index, const lc_node *axis) {
  int pace = 0;
  for (const lc_term *term = index.terms; term < index.terms + index.count; term++) {
    const bool uses = lc_index_uses(lc_index_of_term(term), axis);
    pace += !uses ? 0 : term->loop && term->scale == 1 ? 1 : 2;
  }
  return lc_index_is_known(index) ? pace : 2;
}

bool lc_reads_along(const lc_stage *stage, const lc_access *load, int axis) {
  const lc_buffer *buffer = load->buffer;
  int last = buffer->rank - 1;
  while (last > 0 && buffer->shape[last] == 1) {
    last--;
  }
  bool holds = axis >= 0 && last >= 0 && !is_conditional(stage->store, load);
  for (int i = 0; holds && i < buffer->rank; i++) {
    holds = pace_along(load->indices[i], stage->axes[axis].loop) == (i == last);
    for (int j = 0; holds && j < stage->loads.count; j++) {
      const lc_access *other = stage->loads.items[j];
      holds = !lc_same_buffer(other, load) || is_same_index(other->indices[i], load->indices[i]);
    }
  }
  return holds;
}

bool lc_mainly_reads_along(const lc_stage *stage, int axis) {
  const lc_access *load = lc_largest_load(stage);
  return load && lc_reads_along(stage, load, axis);
}

void lc_add_run_knob(lc_sketch *sketch) {
  LC_ADD_VALUES(sketch, "run", kRuns);
}

int64_t lc_choose_run(lc_script *script, int64_t width) {
  const lc_list *buffers = &script->schedule.nest->buffers;
  int64_t bytes = LC_GPU_VECTOR_BYTES;
  for (int i = 0; i < buffers->count; i++) {
    const lc_buffer *buffer = buffers->items[i];
    bytes =
        buffer->scope == LC_SCOPE_PARAMETER ? lc_min(bytes, lc_dtypes[buffer->dtype].bytes) : bytes;
  }
  const int64_t most = lc_gcd(width, LC_GPU_VECTOR_BYTES / bytes);
  return lc_min(lc_script_value(script, 0, most), most);
}

bool lc_can_be_shared(const lc_stage *stage) {
  if (!lc_can_rfactor(stage)) {
    return false;
  }
  const lc_op op = stage->store->operands[0]->op;
  const lc_dtype dtype = stage->store->access->buffer->dtype;
  const double start = stage->initial->constant + (double)stage->initial->index.constant;
  if (op == LC_OP_ADD || op == LC_OP_MUL) {
    return (stage->initial->op == LC_OP_CONSTANT || lc_expr_is_integer(stage->initial)) &&
           start == (op == LC_OP_MUL);
  }
  const double largest = dtype == LC_FLOAT16   ? kLargestHalf
                         : dtype == LC_FLOAT64 ? DBL_MAX
                                               : FLT_MAX;
  return !lc_dtypes[dtype].is_float || start == (op == LC_OP_MIN ? largest : -largest);
}

bool lc_can_copy(const lc_script *script, const lc_access *load) {
  return lc_buffer_of(&script->schedule, load)->scope == LC_SCOPE_PARAMETER &&
         !script->sketch->kernel->has_divisions;
}

static int count_readers(const lc_schedule *schedule, const lc_access *load) {
  int count = 0;
  LC_FOR_STAGES(item, &schedule->root) {
    count += loads_from(item->stage->store->operands[0], load);
  }
  return count;
}

void lc_load_into_registers(lc_script *script, lc_item *item, int axis, lc_items *copies) {
  const lc_schedule *schedule = &script->schedule;
  copies->count = 0;
  for (int read = 0; !lc_script_is_stuck(script) && copies->count < LC_MAX_STAGES; read++) {
    const lc_access *load = lc_stage_read(item->stage, read);
    if (!load) {
      return;
    }
    if (lc_can_copy(script, load) && lc_reads_along(item->stage, load, axis) &&
        count_readers(schedule, load) == 1) {
      copies->items[copies->count++] = lc_script_cache(script, item, read, LC_SCOPE_LOCAL, "local");
    }
  }
}

void lc_move_run(lc_script *script, lc_item *run, int64_t width) {
  if (run && width > 1) {
    lc_item *lanes = run;
    run = width < run->extent ? lc_script_split(script, &lanes, width) : NULL;
    lc_script_mark(script, lanes, LC_LOOP_VECTOR);
  }
  lc_script_mark(script, run, LC_LOOP_UNROLLED);
}

lc_item *lc_unroll_turns(lc_script *script, lc_item *loop) {
  int64_t turns = loop ? lc_min(loop->extent, kMostTurns) : 1;
  while (loop && loop->extent % turns) {
    turns--;
  }
  if (loop && turns > 1 && turns < loop->extent) {
    lc_script_split(script, &loop, turns);
  }
  lc_script_mark(script, turns > 1 ? loop : NULL, LC_LOOP_UNROLLED);
  return loop;
}

void lc_write_out(lc_script *script, lc_item *item, int64_t most_bytes) {
  const bool moves = item && !lc_script_is_stuck(script) && lc_is_wide_move(item->stage);
  const int64_t width = moves ? lc_gpu_vector_width(script, item, most_bytes) : 1;
  lc_items loops;
  lc_script_loops(script, item, &loops);
  const int first = item && loops.count ? loops.count - item->stage->rank : 0;
  bool is_innermost = true;
  for (int i = loops.count; i-- > first;) {
    if (loops.items[i]->extent > 1) {
      lc_move_run(script, loops.items[i], is_innermost ? width : 1);
      is_innermost = false;
    }
  }
}
