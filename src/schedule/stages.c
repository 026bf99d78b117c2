// Inlines stages, and adds copying ones.
#include "schedule/schedule.h"

int lc_count_loads(const lc_stage *stage, const lc_access *access) {
  int count = 0;
  for (int i = 0; i < stage->loads.count; i++) {
    count += lc_same_buffer(stage->loads.items[i], access);
  }
  return count;
}

bool lc_can_inline(const lc_schedule *schedule, const lc_item *item) {
  return !item->stage->reductions &&
         lc_buffer_of(schedule, item->stage->store->access)->scope != LC_SCOPE_PARAMETER;
}

// The loads of one stage. Above this, it takes longer to build than inlining could ever save.
static const int64_t kMostInlinedLoads = 128;

bool lc_should_inline(lc_schedule *schedule, const lc_item *item) {
  if (!lc_can_inline(schedule, item)) {
    return false;
  }
  lc_items consumers;
  lc_consumers_of(schedule, item, &consumers);
  for (int i = 0; i < consumers.count; i++) {
    const lc_stage *consumer = consumers.items[i]->stage;
    const int64_t uses = lc_count_loads(consumer, item->stage->store->access);
    const int64_t loads = item->stage->loads.count;
    if (uses > 1 && loads > 1 && uses * loads > kMostInlinedLoads) {
      return false;
    }
  }
  return true;
}

void lc_compute_inline(lc_schedule *schedule, lc_item *item) {
  if (!lc_should_inline(schedule, item)) {
    lc_schedule_stop(schedule, LC_REJECTED);
    return;
  }
  lc_items consumers;
  lc_consumers_of(schedule, item, &consumers);
  for (int i = 0; i < consumers.count; i++) {
    lc_rewrite_stage(schedule, consumers.items[i]->stage, &(lc_rewrite){.inlined = item->stage});
  }
  lc_item_remove(schedule, item);
}

// Finds the consumer's axes in terms of the producer's. False unless the one's loads match the
// other's stores one to one.
static bool match_axes(const lc_stage *consumer, const lc_access *store, lc_replacement *axes) {
  uint64_t matched = 0;
  uint64_t units = 0;
  for (int i = 0; i < consumer->rank; i++) {
    axes[i] = (lc_replacement){consumer->axes[i].loop, lc_index_constant(0)};
    units |= (uint64_t)(consumer->axes[i].loop->loop.extent == 1) << i;
  }
  for (int i = 0; i < consumer->loads.count; i++) {
    const lc_access *load = consumer->loads.items[i];
    for (int j = 0; lc_same_buffer(load, store) && j < store->buffer->rank; j++) {
      const int axis = lc_stage_axis(consumer, load->indices[j]);
      if (store->buffer->shape[j] == 1 && !load->indices[j].count) {
        continue;
      }
      if (axis < 0 || consumer->axes[axis].loop->loop.extent != store->buffer->shape[j] ||
          ((matched >> axis & 1) && axes[axis].value.terms != store->indices[j].terms)) {
        return false;
      }
      axes[axis].value = store->indices[j];
      matched |= (uint64_t)1 << axis;
    }
  }
  return (matched | units) == ((uint64_t)1 << consumer->rank) - 1;
}

// The stage that it would be merged into, or NULL.
static lc_stage *find_host(lc_schedule *schedule, const lc_item *item, lc_replacement *axes) {
  lc_items producers;
  lc_producers_of(schedule, item, &producers);
  const bool is_possible = producers.count == 1 && !item->stage->reductions &&
                           lc_can_inline(schedule, producers.items[0]) &&
                           match_axes(item->stage, producers.items[0]->stage->store->access, axes);
  return is_possible ? producers.items[0]->stage : NULL;
}

bool lc_can_reverse_inline(lc_schedule *schedule, const lc_item *item) {
  lc_replacement axes[LC_MAX_AXES];
  return find_host(schedule, item, axes) != NULL;
}

void lc_reverse_compute_inline(lc_schedule *schedule, lc_item *item) {
  const lc_stage *consumer = item->stage;
  lc_replacement axes[LC_MAX_AXES];
  lc_stage *producer = find_host(schedule, item, axes);
  if (!producer) {
    lc_schedule_stop(schedule, LC_UNSUPPORTED);
    return;
  }
  const lc_rewrite rewrite = {.axes = axes, .axis_count = consumer->rank, .inlined = producer};
  lc_stage_set_store(schedule->arena, producer,
                     lc_rewrite_expr(schedule, &rewrite, consumer->store));
  lc_item_remove(schedule, item);
}

static lc_buffer *add_cache(lc_schedule *schedule, const lc_buffer *model, lc_scope scope) {
  return lc_nest_add_buffer(schedule->nest, NULL, model->dtype, scope, model->rank, model->shape);
}

// Adds a stage that copies a whole buffer, before the root's child `next`.
static lc_item *add_copy(lc_schedule *schedule, lc_buffer *from, lc_buffer *to, lc_item *next) {
  lc_replacement axes[LC_MAX_AXES];
  lc_stage copy = {.name = "", .rank = from->rank, .axes = axes};
  lc_index *indices = LC_NEW(schedule->arena, lc_index, from->rank);
  for (int i = 0; i < from->rank; i++) {
    lc_node *axis = lc_axis_create(schedule, from->shape[i]);
    if (!axis || !indices) {
      return NULL;
    }
    axes[i] = (lc_replacement){.loop = axis};
    indices[i] = lc_index_variable(schedule->arena, axis);
  }
  lc_expr *value = lc_element(schedule, from, indices, NULL);
  lc_stage_set_store(schedule->arena, &copy, lc_element(schedule, to, indices, value));
  lc_item *item = lc_item_create_stage(schedule, &copy);
  lc_item_insert(schedule, &schedule->root, next, lc_wrap_stage(schedule, item, NULL, NULL));
  return item;
}

static bool touches(const lc_stage *stage, const lc_access *access) {
  bool found = lc_same_buffer(stage->store->access, access);
  for (int i = 0; i < stage->loads.count; i++) {
    found |= lc_same_buffer(stage->loads.items[i], access);
  }
  return found;
}

// Whether no other stage under `top` touches the buffer. If one did, TVM's copy would be partial,
// or would serve it too.
static bool is_alone(const lc_item *top, const lc_item *item, const lc_access *access) {
  LC_FOR_STAGES(other, top) {
    if (other != item && touches(other->stage, access)) {
      return false;
    }
  }
  return true;
}

static bool reads(const lc_stage *stage, const lc_access *load) {
  return !lc_same_buffer(stage->store->access, load) && touches(stage, load);
}

static bool is_first_reader(lc_schedule *schedule, const lc_item *item, const lc_access *load) {
  lc_item *first = lc_next_stage(&schedule->root, &schedule->root);
  while (first != item && !reads(first->stage, load)) {
    first = lc_next_stage(&schedule->root, first);
  }
  return first == item;
}

lc_item *lc_cache_read(lc_schedule *schedule, lc_item *item, int read, lc_scope scope,
                       bool is_private) {
  const lc_access *load = lc_stage_read(item->stage, read);
  lc_item *top = lc_child_holding(&schedule->root, item);
  if (!load || !is_alone(top, item, load) ||
      !(is_private || is_first_reader(schedule, item, load))) {
    return lc_schedule_stop(schedule, LC_UNSUPPORTED);
  }
  lc_buffer *source = lc_buffer_of(schedule, load);
  lc_buffer *cache = add_cache(schedule, source, scope);
  LC_FOR_STAGES(reader, &schedule->root) {
    if (reader == item || (!is_private && reads(reader->stage, load))) {
      lc_rewrite_stage(schedule, reader->stage, &(lc_rewrite){.from = source, .to = cache});
    }
  }
  return add_copy(schedule, source, cache, top);
}

lc_item *lc_cache_write(lc_schedule *schedule, lc_item *item, lc_scope scope) {
  const lc_access *store = item->stage->store->access;
  const lc_item *top = lc_child_holding(&schedule->root, item);
  if (!is_alone(top, item, store)) {
    return lc_schedule_stop(schedule, LC_UNSUPPORTED);
  }
  lc_buffer *result = lc_buffer_of(schedule, store);
  lc_buffer *cache = add_cache(schedule, result, scope);
  lc_rewrite_stage(schedule, item->stage, &(lc_rewrite){.from = result, .to = cache});
  return add_copy(schedule, cache, result, top->next);
}
