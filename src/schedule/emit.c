// Builds the nest that reading TVM's result would give, but for what the canonical form removes
// anyway: loops of one iteration, and the divisions of most fused loops.
#include "nest/expr.h"
#include "schedule/schedule.h"

static bool has_test(const lc_expr *expr) {
  bool found = expr->op == LC_OP_TEST || expr->op == LC_OP_BRANCH;
  for (int i = 0; !found && i < expr->count; i++) {
    found = has_test(expr->operands[i]);
  }
  return found;
}

// Whether lowering decides something for the fused loop as a whole: to unroll it, or that its
// lanes diverge.
static bool must_be_whole(const lc_item *loop) {
  if (loop->kind != LC_LOOP_VECTOR) {
    return loop->kind == LC_LOOP_SERIAL || loop->kind == LC_LOOP_UNROLLED;
  }
  LC_FOR_STAGES(item, loop) {
    if (item->stage->guards || has_test(item->stage->store)) {
      return true;
    }
  }
  return false;
}

static lc_index without_units(lc_arena *arena, lc_index index) {
  lc_term *kept = LC_NEW(arena, lc_term, index.count);
  lc_index result = {index.constant, kept, 0};
  for (int i = 0; kept && i < index.count; i++) {
    if (index.terms[i].loop && index.terms[i].range.high > 0) {
      kept[result.count++] = index.terms[i];
    }
  }
  for (int i = 0; i < index.count; i++) {
    const lc_term *term = &index.terms[i];
    if (!term->loop) {
      const lc_index inner = without_units(arena, term->inner);
      const lc_index atom = term->atom == LC_ATOM_QUOTIENT
                                ? lc_index_quotient(arena, inner, term->divisor)
                                : lc_index_remainder(arena, inner, term->divisor);
      result = lc_index_add(arena, result, term->scale, atom);
    }
  }
  return result;
}

// The initial value is stored when every reduction axis is at its start.
static void emit_start(lc_schedule *schedule, const lc_stage *stage, const lc_rewrite *rewrite) {
  lc_nest *nest = schedule->nest;
  lc_expr *is_first = lc_expr_integer(nest, 1);
  for (int i = 0; i < stage->rank; i++) {
    if (stage->reductions >> i & 1) {
      lc_index value = stage->axes[i].value;
      value.constant--;
      is_first =
          lc_expr_binary(nest, LC_OP_AND, LC_BOOL, is_first, lc_expr_is_negative(nest, value));
    }
  }
  const lc_access *store = stage->store->access;
  const lc_expr *start =
      lc_element(schedule, lc_buffer_of(schedule, store), store->indices, stage->initial);
  lc_nest_open_condition(nest, is_first);
  lc_nest_add_block(nest, NULL, lc_rewrite_expr(schedule, rewrite, start));
  lc_nest_close_condition(nest);
}

static void emit_stage(lc_schedule *schedule, lc_stage *stage) {
  lc_nest *nest = schedule->nest;
  if (stage->is_prepacked) {
    lc_buffer *packed = lc_buffer_of(schedule, stage->store->access);
    packed->scope = LC_SCOPE_PARAMETER;
    packed->is_constant = true;
    return;
  }
  for (int i = 0; i < stage->rank; i++) {
    stage->axes[i].value = without_units(schedule->arena, stage->axes[i].value);
  }
  for (const lc_guard *guard = stage->guards; guard; guard = guard->next) {
    const lc_index index = without_units(schedule->arena, guard->index);
    lc_nest_open_condition(nest, lc_expr_is_negative(nest, index));
  }
  const lc_rewrite rewrite = {.axes = stage->axes, .axis_count = stage->rank, .is_final = true};
  if (stage->initial) {
    emit_start(schedule, stage, &rewrite);
  }
  (stage->is_dot ? lc_nest_add_dot : lc_nest_add_block)(
      nest, NULL, lc_rewrite_expr(schedule, &rewrite, stage->store));
  for (const lc_guard *guard = stage->guards; guard; guard = guard->next) {
    lc_nest_close_condition(nest);
  }
}

// Gives the number of loops that it opened in the nest.
static int open_loop(lc_schedule *schedule, lc_item *loop, int64_t unroll_limit) {
  if (loop->extent == 1 && !lc_is_thread_binding(loop->kind) && !loop->ahead) {
    return 0;
  }
  if (loop->extent == 1 || must_be_whole(loop)) {
    lc_join_digits(schedule, loop);
  }
  const int source = schedule->nest->source_loop_count++;
  for (int i = 0; i < loop->digit_count; i++) {
    lc_node *node = &loop->digits[i]->node;
    node->loop = (lc_loop){
        node->loop.extent,    loop->kind,           unroll_limit, loop->ahead, source, source,
        loop->is_partitioned, loop->is_asynchronous};
    lc_nest_enter_loop(schedule->nest, node);
  }
  return loop->digit_count;
}

static void emit_children(lc_schedule *schedule, const lc_item *parent, int64_t unroll_limit) {
  for (lc_item *item = parent->first_child; item && !lc_nest_is_stuck(schedule->nest);
       item = item->next) {
    if (item->stage) {
      emit_stage(schedule, item->stage);
      continue;
    }
    const int64_t limit = item->unroll_limit < 0 ? unroll_limit : item->unroll_limit;
    int opened = open_loop(schedule, item, limit);
    emit_children(schedule, item, limit);
    while (opened-- > 0) {
      lc_nest_close_loop(schedule->nest);
    }
  }
}

void lc_schedule_emit(lc_schedule *schedule) {
  emit_children(schedule, &schedule->root, 0);
}
