// Takes reductions apart: into partial results, and into a start and updates.
#include "schedule/schedule.h"

static bool uses_loop(lc_index index, const lc_item *loop) {
  for (int i = 0; i < loop->digit_count; i++) {
    if (lc_index_uses(index, &loop->digits[i]->node)) {
      return true;
    }
  }
  return false;
}

// Whether one of the `axes`, as bits, depends on the loop.
static bool drives(const lc_item *loop, const lc_stage *stage, uint64_t axes) {
  for (int i = 0; i < stage->rank; i++) {
    if ((axes >> i & 1) && uses_loop(stage->axes[i].value, loop)) {
      return true;
    }
  }
  return false;
}

static lc_item *copy_loop(lc_schedule *schedule, const lc_item *loop, lc_replacement *renamed) {
  lc_item *copy = LC_NEW(schedule->arena, lc_item, 1);
  lc_digit **digits = LC_NEW(schedule->arena, lc_digit *, loop->digit_count);
  for (int i = 0; digits && i < loop->digit_count; i++) {
    const lc_item *fresh = lc_item_create_loop(schedule, loop->digits[i]->node.loop.extent);
    if (!fresh) {
      return NULL;
    }
    digits[i] = fresh->digits[0];
    renamed[i] = (lc_replacement){&loop->digits[i]->node, lc_loop_variable(schedule, fresh)};
  }
  if (!copy || !digits) {
    return NULL;
  }
  *copy = *loop;
  copy->parent = copy->next = NULL;
  copy->digits = digits;
  return copy;
}

// Puts a detached stage in copies of the loops, and gives the outermost. It gets guards of its own.
static lc_item *wrap_in_copies(lc_schedule *schedule, lc_item *item, const lc_items *loops) {
  int count = 0;
  for (int i = 0; i < loops->count; i++) {
    count += loops->items[i]->digit_count;
  }
  lc_replacement *renamed = LC_NEW(schedule->arena, lc_replacement, count);
  if (!item || !renamed) {
    return NULL;
  }
  lc_stage *stage = item->stage;
  for (int i = loops->count - 1, done = 0; i >= 0; done += loops->items[i--]->digit_count) {
    lc_item *copy = copy_loop(schedule, loops->items[i], renamed + done);
    if (!copy) {
      return NULL;
    }
    copy->first_child = item;
    item->parent = copy;
    item = copy;
  }
  for (int i = 0; i < stage->rank; i++) {
    stage->axes[i].value = lc_index_replace(schedule->arena, stage->axes[i].value, renamed, count);
  }
  const lc_guard *guard = stage->guards;
  for (stage->guards = NULL; guard; guard = guard->next) {
    lc_stage_add_guard(schedule, stage,
                       lc_index_replace(schedule->arena, guard->index, renamed, count));
  }
  return item;
}

static void add_axis(lc_stage *stage, lc_replacement axis, bool reduces) {
  stage->reductions |= (uint64_t)reduces << stage->rank;
  stage->axes[stage->rank++] = axis;
}

// The loop's own variable serves as the axis.
static void add_loop_axis(lc_schedule *schedule, lc_stage *stage, const lc_item *loop,
                          bool reduces) {
  add_axis(stage, (lc_replacement){&loop->digits[0]->node, lc_loop_variable(schedule, loop)},
           reduces);
}

static bool has_division(lc_index index) {
  // Terms are sorted by key, and loops' keys come first.
  return index.count && !index.terms[index.count - 1].loop;
}

static bool has_axis(const lc_stage *stage, const lc_item *loop) {
  bool found = false;
  for (int i = 0; i < stage->rank; i++) {
    found |= stage->axes[i].loop == &loop->digits[0]->node;
  }
  return found;
}

// Sets the axes of the stage that computes partial results. The factored loop becomes a spatial
// axis. A reduction axis that it was part of is replaced by one axis for each of its other loops,
// and is listed in `dissolved`. Gives the number of those.
static int find_partial_axes(lc_schedule *schedule, const lc_stage *whole, const lc_items *loops,
                             const lc_item *factored, lc_stage *partial,
                             lc_replacement *dissolved) {
  int count = 0;
  add_loop_axis(schedule, partial, factored, false);
  for (int i = 0; i < whole->rank; i++) {
    const lc_replacement axis = whole->axes[i];
    // Of a fused loop that was split unevenly, TVM keeps all parts in every axis.
    const bool is_uneven = (whole->reductions >> i & 1) && has_division(axis.value);
    if (!uses_loop(axis.value, factored) && !is_uneven) {
      add_axis(partial, axis, whole->reductions >> i & 1);
      continue;
    }
    dissolved[count++] = axis;
    for (int j = 0; j < loops->count; j++) {
      if (uses_loop(axis.value, loops->items[j]) && !has_axis(partial, loops->items[j])) {
        add_loop_axis(schedule, partial, loops->items[j], true);
      }
    }
  }
  return count;
}

// The `x` of an update such as `sum = sum + x`, or NULL if the update has another form.
static const lc_expr *find_operand(const lc_expr *store) {
  const lc_expr *update = store->operands[0];
  const bool combines = update->op == LC_OP_ADD || update->op == LC_OP_MUL ||
                        update->op == LC_OP_MIN || update->op == LC_OP_MAX;
  for (int i = 0; combines && i < 2; i++) {
    if (update->operands[i]->access && lc_same_buffer(update->operands[i]->access, store->access)) {
      return update->operands[1 - i];
    }
  }
  return NULL;
}

bool lc_can_rfactor(const lc_stage *stage) {
  return stage->initial && find_operand(stage->store);
}

// The update of `model`, on another element and with another operand.
static lc_expr *update_like(lc_schedule *schedule, const lc_expr *model, lc_buffer *buffer,
                            lc_index *indices, lc_expr *operand) {
  const lc_expr *update = model->operands[0];
  lc_expr *value = lc_expr_binary(schedule->nest, update->op, update->dtype,
                                  lc_element(schedule, buffer, indices, NULL), operand);
  return lc_element(schedule, buffer, indices, value);
}

// A load of the new buffer of partial results, which has one more dimension than the whole's.
static lc_expr *partial_element(lc_schedule *schedule, const lc_access *store, const lc_item *loop,
                                int dimension) {
  const int rank = store->buffer->rank + 1;
  int64_t shape[LC_MAX_RANK + 1];
  lc_index *indices = LC_NEW(schedule->arena, lc_index, rank);
  for (int i = 0; indices && i < rank; i++) {
    const int old = i - (i > dimension);
    shape[i] = i == dimension ? loop->extent : store->buffer->shape[old];
    indices[i] = i == dimension ? lc_loop_variable(schedule, loop) : store->indices[old];
  }
  const lc_scope scope = lc_buffer_of(schedule, store)->scope;
  lc_buffer *buffer =
      lc_nest_add_buffer(schedule->nest, NULL, store->buffer->dtype,
                         scope == LC_SCOPE_PARAMETER ? LC_SCOPE_GLOBAL : scope, rank, shape);
  return lc_element(schedule, buffer, indices, NULL);
}

// Leaves the stage with the factored loop as its only reduction.
static void combine_partials(lc_schedule *schedule, lc_stage *stage, const lc_items *loops,
                             const lc_item *factored, lc_expr *partial) {
  lc_stage whole = *stage;
  stage->axes = LC_NEW(schedule->arena, lc_replacement, whole.rank + 1);
  stage->rank = 0;
  stage->reductions = 0;
  stage->guards = NULL;
  if (!stage->axes) {
    return;
  }
  add_loop_axis(schedule, stage, factored, true);
  for (int i = 0; i < whole.rank; i++) {
    if (!(whole.reductions >> i & 1)) {
      add_axis(stage, whole.axes[i], false);
    }
  }
  const lc_access *store = whole.store->access;
  lc_stage_set_store(
      schedule->arena, stage,
      update_like(schedule, whole.store, lc_buffer_of(schedule, store), store->indices, partial));
  for (int i = 0; i < loops->count; i++) {
    lc_item *loop = loops->items[i];
    if (loop != factored && drives(loop, &whole, whole.reductions)) {
      lc_item *body = loop->first_child;
      lc_item_detach(schedule, body);
      lc_item_insert(schedule, loop->parent, loop, body);
      lc_item_detach(schedule, loop);
    }
  }
}

// Whether the loops hold nothing but the stage, and have one variable each.
static bool is_simple_nest(const lc_item *item, const lc_items *loops) {
  bool is_simple = loops->count + item->stage->rank < LC_MAX_AXES;
  for (int i = 0; i < loops->count; i++) {
    is_simple &= !loops->items[i]->first_child->next && loops->items[i]->digit_count == 1;
  }
  return is_simple;
}

lc_item *lc_rfactor(lc_schedule *schedule, lc_item *loop, int dimension) {
  lc_item *item = lc_next_stage(loop, loop);
  lc_stage *whole = item->stage;
  const lc_expr *operand = find_operand(whole->store);
  const int rank = whole->store->access->buffer->rank;
  dimension += dimension < 0 ? rank + 1 : 0;
  lc_items loops;
  lc_loops_around(schedule, item, &loops);
  if (!lc_can_rfactor(whole) || !is_simple_nest(item, &loops) || dimension < 0 ||
      dimension > rank || loop->kind != LC_LOOP_SERIAL || drives(loop, whole, ~whole->reductions)) {
    return lc_schedule_stop(schedule, LC_UNSUPPORTED);
  }
  lc_replacement axes[LC_MAX_AXES];
  lc_replacement dissolved[LC_MAX_AXES];
  lc_stage partial = {.name = "", .axes = axes, .guards = whole->guards};
  const lc_rewrite rewrite = {
      .axes = dissolved,
      .axis_count = find_partial_axes(schedule, whole, &loops, loop, &partial, dissolved)};
  lc_expr *value = lc_rewrite_expr(schedule, &rewrite, operand);
  lc_expr *element = partial_element(schedule, whole->store->access, loop, dimension);
  if (!element) {
    return NULL;
  }
  const lc_access *place = element->access;
  partial.initial = partial.reductions ? whole->initial : NULL;
  lc_stage_set_store(schedule->arena, &partial,
                     partial.reductions
                         ? update_like(schedule, whole->store, place->buffer, place->indices, value)
                         : lc_element(schedule, place->buffer, place->indices, value));
  lc_item *made = lc_item_create_stage(schedule, &partial);
  lc_item_insert(schedule, &schedule->root, lc_child_holding(&schedule->root, item),
                 wrap_in_copies(schedule, made, &loops));
  combine_partials(schedule, whole, &loops, loop, element);
  return made;
}

lc_item *lc_decompose_reduction(lc_schedule *schedule, lc_item *item, lc_item *loop) {
  lc_stage *update = item->stage;
  if (!update->initial || !lc_child_holding(loop, item) || !lc_stage_is_affine(update)) {
    return lc_schedule_stop(schedule, LC_REJECTED);
  }
  lc_replacement axes[LC_MAX_AXES];
  lc_stage start = {.name = "", .axes = axes};
  for (int i = 0; i < update->rank; i++) {
    if (!(update->reductions >> i & 1)) {
      add_axis(&start, update->axes[i], false);
    }
  }
  lc_items loops;
  lc_loops_around(schedule, item, &loops);
  int first = 0;
  while (first < loops.count && loops.items[first] != loop) {
    first++;
  }
  lc_items spatial;
  spatial.count = 0;
  for (int i = first; i < loops.count; i++) {
    if (drives(loops.items[i], &start, ~(uint64_t)0)) {
      spatial.items[spatial.count++] = loops.items[i];
    }
  }
  for (const lc_guard *guard = update->guards; guard; guard = guard->next) {
    bool applies = true;
    for (int i = first; i < loops.count; i++) {
      applies &=
          !uses_loop(guard->index, loops.items[i]) || drives(loops.items[i], &start, ~(uint64_t)0);
    }
    if (applies) {
      lc_stage_add_guard(schedule, &start, guard->index);
    }
  }
  const lc_access *store = update->store->access;
  lc_stage_set_store(
      schedule->arena, &start,
      lc_element(schedule, lc_buffer_of(schedule, store), store->indices, update->initial));
  update->initial = NULL;
  lc_item *made = lc_item_create_stage(schedule, &start);
  lc_item_insert(schedule, loop->parent, loop, wrap_in_copies(schedule, made, &spatial));
  return made;
}
