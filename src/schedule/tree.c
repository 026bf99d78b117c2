#include <string.h>

#include "base/numbers.h"
#include "schedule/schedule.h"

// A statement is copied as a tree, with no sharing of equal parts, so its size must be bounded.
enum { kMaxStatementSize = 4096 };

void *lc_schedule_stop(lc_schedule *schedule, lc_verdict verdict) {
  schedule->verdict = schedule->verdict == LC_VALID ? verdict : schedule->verdict;
  return NULL;
}

static bool is_plain(const lc_expr *expr, int *room) {
  const lc_access *access = expr->access;
  bool plain = --*room > 0 && expr->op != LC_OP_CALL && expr->op != LC_OP_WHEN &&
               (!access || (!access->tile && expr->count == access->is_store));
  for (int i = 0; plain && i < expr->count; i++) {
    plain = is_plain(expr->operands[i], room);
  }
  return plain;
}

static bool loads_buffer(const lc_expr *expr, const lc_access *store) {
  bool loads = expr->access && lc_same_buffer(expr->access, store);
  for (int i = 0; !loads && i < expr->count; i++) {
    loads = loads_buffer(expr->operands[i], store);
  }
  return loads;
}

// Whether the store's indices are the spatial axes, each over its whole dimension.
static bool fills_buffer(const lc_stage *stage) {
  const lc_access *store = stage->store->access;
  uint64_t axes = stage->reductions;
  for (int i = 0; i < store->buffer->rank; i++) {
    const int axis = lc_stage_axis(stage, store->indices[i]);
    const int64_t extent = axis < 0 ? 1 : stage->axes[axis].loop->loop.extent;
    if (extent != store->buffer->shape[i] ||
        (axis < 0 ? store->indices[i].count > 0 : (axes >> axis & 1) != 0)) {
      return false;
    }
    axes |= axis < 0 ? 0 : (uint64_t)1 << axis;
  }
  return axes == ((uint64_t)1 << stage->rank) - 1;
}

bool lc_kernel_add_stage(lc_kernel *kernel, lc_stage *stage) {
  int room = kMaxStatementSize;
  if (lc_nest_is_stuck(kernel->nest) || kernel->stages.count == LC_MAX_STAGES ||
      !is_plain(stage->store, &room) || !fills_buffer(stage) ||
      !stage->initial != !stage->reductions || (stage->initial && stage->initial->count) ||
      (!stage->initial && loads_buffer(stage->store->operands[0], stage->store->access))) {
    return false;
  }
  for (int i = 0; i < kernel->stages.count; i++) {  // A buffer is written once, before it is read.
    if (loads_buffer(((const lc_stage *)kernel->stages.items[i])->store, stage->store->access)) {
      return false;
    }
  }
  lc_stage_set_store(&kernel->nest->arena, stage, stage->store);
  lc_list_push(&kernel->stages, &kernel->nest->arena, stage);
  return !kernel->nest->arena.failed;
}

void lc_schedule_start(lc_schedule *schedule, const lc_kernel *kernel, lc_nest *nest) {
  lc_nest_reset(nest);
  // Indices mix the kernel's nodes with ours, so their serial numbers must not collide.
  nest->node_count = kernel->nest->node_count;
  *schedule = (lc_schedule){.nest = nest,
                            .arena = &nest->arena,
                            .root = {.extent = 1},
                            .parallel_limit = -1,
                            .vector_limit = -1,
                            .unroll_limit = -1};
  for (int i = 0; i < kernel->nest->buffers.count; i++) {
    const lc_buffer *model = kernel->nest->buffers.items[i];
    lc_buffer *own =
        lc_nest_add_buffer(nest, NULL, model->dtype, model->scope, model->rank, model->shape);
    if (own) {
      own->is_constant = model->is_constant;
    }
  }
  for (int i = 0; i < kernel->stages.count; i++) {
    lc_item *item = lc_item_create_stage(schedule, kernel->stages.items[i]);
    lc_item_insert(schedule, &schedule->root, NULL, lc_wrap_stage(schedule, item, NULL, NULL));
  }
}

lc_node *lc_axis_create(lc_schedule *schedule, int64_t extent) {
  lc_node *axis = lc_node_create(schedule->nest, true, "");
  if (axis) {
    axis->loop.extent = extent;
  }
  return axis;
}

lc_item *lc_item_create_loop(lc_schedule *schedule, int64_t extent) {
  struct whole {
    lc_item item;
    lc_digit *digits[1];
    lc_digit digit;
  } *made = LC_NEW(schedule->arena, struct whole, 1);
  if (!made) {
    return NULL;
  }
  lc_node *node = &made->digit.node;
  node->is_loop = true;
  node->name = "";
  node->serial = ++schedule->nest->node_count;
  node->loop.extent = extent;
  made->digits[0] = &made->digit;
  made->item.extent = extent;
  made->item.digits = made->digits;
  made->item.digit_count = 1;
  made->item.unroll_limit = -1;
  return &made->item;
}

lc_item *lc_item_create_stage(lc_schedule *schedule, const lc_stage *model) {
  lc_item *item = LC_NEW(schedule->arena, lc_item, 1);
  lc_stage *stage = LC_NEW(schedule->arena, lc_stage, 1);
  lc_replacement *axes = LC_NEW(schedule->arena, lc_replacement, model->rank);
  if (!item || !stage || !axes) {
    return NULL;
  }
  *stage = *model;
  stage->axes = memcpy(axes, model->axes, model->rank * sizeof *axes);
  item->stage = stage;
  return item;
}

lc_index lc_loop_variable(lc_schedule *schedule, const lc_item *loop) {
  return lc_index_variable(schedule->arena, &loop->digits[0]->node);
}

lc_item *lc_wrap_stage(lc_schedule *schedule, lc_item *item, const lc_index *origins,
                       const int64_t *extents) {
  lc_stage *stage = item ? item->stage : NULL;
  if (!stage) {
    return NULL;
  }
  stage->tile_elements = 1;
  for (int i = stage->rank - 1; i >= 0; i--) {
    lc_replacement *axis = &stage->axes[i];
    lc_item *loop = lc_item_create_loop(schedule, extents ? extents[i] : axis->loop->loop.extent);
    if (!loop) {
      return NULL;
    }
    axis->value = lc_loop_variable(schedule, loop);
    if (origins) {
      axis->value = lc_index_add(schedule->arena, origins[i], 1, axis->value);
    }
    stage->tile_elements *= stage->reductions >> i & 1 ? 1 : (double)loop->extent;
    loop->first_child = item;
    item->parent = loop;
    item = loop;
  }
  return item;
}

static lc_item **link_to(lc_item *parent, const lc_item *item) {
  lc_item **link = &parent->first_child;
  while (*link != item) {
    link = &(*link)->next;
  }
  return link;
}

void lc_item_insert(lc_schedule *schedule, lc_item *parent, lc_item *next, lc_item *item) {
  if (item) {
    *link_to(parent, next) = item;
    item->parent = parent;
    item->next = next;
    schedule->roles_stamp = 0;
  }
}

void lc_item_detach(lc_schedule *schedule, lc_item *item) {
  *link_to(item->parent, item) = item->next;
  item->parent = item->next = NULL;
  schedule->roles_stamp = 0;
}

void lc_item_remove(lc_schedule *schedule, lc_item *item) {
  do {
    lc_item *parent = item->parent;
    lc_item_detach(schedule, item);
    item = parent;
  } while (item->parent && !item->first_child);
}

lc_item *lc_next_stage(const lc_item *top, const lc_item *item) {
  lc_item *next = item->first_child;
  for (; !next; item = item->parent) {
    if (item == top) {
      return NULL;
    }
    next = item->next;
  }
  while (!next->stage) {
    next = next->first_child;
  }
  return next;
}

void lc_list_stages(lc_schedule *schedule, lc_items *stages) {
  stages->count = 0;
  LC_FOR_STAGES(item, &schedule->root) {
    if (stages->count == LC_MAX_LOOPS) {
      lc_schedule_stop(schedule, LC_UNSUPPORTED);
      return;
    }
    stages->items[stages->count++] = item;
  }
}

int lc_count_children(const lc_item *loop) {
  int count = 0;
  for (const lc_item *child = loop->first_child; child; child = child->next) {
    count++;
  }
  return count;
}

lc_item *lc_child_holding(const lc_item *loop, lc_item *item) {
  while (item && item->parent != loop) {
    item = item->parent;
  }
  return item;
}

void lc_loops_around(lc_schedule *schedule, const lc_item *item, lc_items *loops) {
  int count = 0;
  for (const lc_item *loop = item->parent; loop->parent; loop = loop->parent) {
    count++;
  }
  if (count > LC_MAX_LOOPS) {
    lc_schedule_stop(schedule, LC_UNSUPPORTED);
    count = 0;
  }
  loops->count = count;
  for (lc_item *loop = item->parent; count > 0; loop = loop->parent) {
    loops->items[--count] = loop;
  }
}

static bool reads_from(const lc_stage *consumer, const lc_stage *producer) {
  for (int i = 0; i < consumer->loads.count; i++) {
    if (lc_same_buffer(consumer->loads.items[i], producer->store->access)) {
      return true;
    }
  }
  return false;
}

static void list_partners(lc_schedule *schedule, const lc_item *item, bool are_consumers,
                          lc_items *found) {
  found->count = 0;
  LC_FOR_STAGES(other, &schedule->root) {
    if (found->count < LC_MAX_LOOPS && (are_consumers ? reads_from(other->stage, item->stage)
                                                      : reads_from(item->stage, other->stage))) {
      found->items[found->count++] = other;
    }
  }
}

void lc_consumers_of(lc_schedule *schedule, const lc_item *item, lc_items *consumers) {
  list_partners(schedule, item, true, consumers);
}

void lc_producers_of(lc_schedule *schedule, const lc_item *item, lc_items *producers) {
  list_partners(schedule, item, false, producers);
}

static void give_role(lc_index index, int role, int stamp) {
  for (int i = 0; i < index.count; i++) {
    lc_digit *digit = (lc_digit *)index.terms[i].loop;
    if (digit) {
      digit->roles = role | (digit->roles_stamp == stamp ? digit->roles : 0);
      digit->roles_stamp = stamp;
    } else {
      give_role(index.terms[i].inner, role, stamp);
    }
  }
}

int lc_loop_roles(lc_schedule *schedule, const lc_item *loop) {
  if (!schedule->roles_stamp) {
    schedule->roles_stamp = ++schedule->stamp;
    LC_FOR_STAGES(item, &schedule->root) {
      const lc_stage *stage = item->stage;
      for (int i = 0; i < stage->rank; i++) {
        const int role = stage->reductions >> i & 1 ? LC_ROLE_REDUCTION : LC_ROLE_SPATIAL;
        give_role(stage->axes[i].value, role, schedule->roles_stamp);
      }
    }
  }
  int roles = 0;
  for (int i = 0; i < loop->digit_count; i++) {
    roles |= loop->digits[i]->roles_stamp == schedule->roles_stamp ? loop->digits[i]->roles : 0;
  }
  return roles;
}

const lc_access *lc_stage_read(const lc_stage *stage, int read) {
  for (int i = 0; i < stage->loads.count; i++) {
    int first = 0;
    while (!lc_same_buffer(stage->loads.items[first], stage->loads.items[i])) {
      first++;
    }
    if (first == i && read-- == 0) {
      return stage->loads.items[i];
    }
  }
  return NULL;
}

int lc_stage_axis(const lc_stage *stage, lc_index index) {
  const bool is_variable = index.count == 1 && index.constant == 0 && index.terms[0].scale == 1;
  for (int i = 0; is_variable && i < stage->rank; i++) {
    if (stage->axes[i].loop == index.terms[0].loop) {
      return i;
    }
  }
  return -1;
}

lc_index lc_stage_place(lc_schedule *schedule, const lc_stage *stage, lc_index index) {
  const int axis = lc_stage_axis(stage, index);
  return axis >= 0 ? stage->axes[axis].value
                   : lc_index_replace(schedule->arena, index, stage->axes, stage->rank);
}

void lc_stage_add_guard(lc_schedule *schedule, lc_stage *stage, lc_index negative) {
  lc_guard *guard = LC_NEW(schedule->arena, lc_guard, 1);
  if (guard) {
    *guard = (lc_guard){negative, stage->guards};
    stage->guards = guard;
  }
}

// Whether TVM takes the index for a fusion of loops. It goes through the terms by rising scale, and
// each must start within the range that those before it cover.
static bool leaves_no_gap(lc_index index) {
  uint64_t taken = 0;
  int64_t finest = INT64_MAX;
  for (int i = 0; i < index.count; i++) {
    finest = lc_min(finest, index.terms[i].scale);
  }
  int64_t covered = finest;
  for (int step = 0; step < index.count && step < 64; step++) {
    const lc_term *next = NULL;
    for (int i = (int)lc_min(index.count, 64) - 1; i >= 0; i--) {
      const lc_term *term = &index.terms[i];
      const bool is_unit = term->range.low == term->range.high;
      if (!(taken >> i & 1) && term->scale > 0 && term->scale <= covered &&
          (!next || term->scale > next->scale || (term->scale == covered && is_unit))) {
        next = term;
      }
    }
    if (!next || (finest != 1 && next->scale != covered)) {
      return false;
    }
    taken |= (uint64_t)1 << (next - index.terms);
    covered = next->scale * (next->range.high - next->range.low + 1);
  }
  return true;
}

bool lc_stage_is_affine(const lc_stage *stage) {
  for (int i = 0; i < stage->rank; i++) {
    if (!leaves_no_gap(stage->axes[i].value)) {
      return false;
    }
  }
  return true;
}
