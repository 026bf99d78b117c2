// The primitives that give a stage other axes, and its buffers other shapes.
#include "base/numbers.h"
#include "nest/expr.h"
#include "schedule/schedule.h"

static int64_t extent_of(const lc_stage *stage, int axis) {
  return stage->axes[axis].loop->loop.extent;
}

// Gives the stage new axes, in which `old` spells its old ones, and loops that follow them.
static void replace_axes(lc_schedule *schedule, lc_item *item, const lc_replacement *old,
                         lc_replacement *axes, int rank) {
  lc_stage *stage = item->stage;
  lc_rewrite_stage(schedule, stage, &(lc_rewrite){.axes = old, .axis_count = stage->rank});
  stage->axes = axes;
  stage->rank = rank;
  lc_item *next = lc_child_holding(&schedule->root, item)->next;
  lc_item_remove(schedule, item);
  lc_item_insert(schedule, &schedule->root, next, lc_wrap_stage(schedule, item, NULL, NULL));
}

// An old axis, in terms of the new ones.
static lc_index invert(lc_arena *arena, const lc_stage *stage, int axis, const lc_new_axis *layout,
                       const lc_replacement *axes, int count) {
  lc_index fused = lc_index_constant(0);
  uint64_t sources = 0;
  for (int i = 0; i < count; i++) {
    if (layout[i].sources >> axis & 1) {
      sources = layout[i].sources;
      fused = lc_index_add(arena, fused, layout[i].divisor, axes[i].value);
    }
  }
  if (!(sources & (sources - 1))) {
    return fused;
  }
  int64_t stride = 1;
  for (int later = axis + 1; later < stage->rank; later++) {
    stride *= sources >> later & 1 ? extent_of(stage, later) : 1;
  }
  return lc_index_remainder(arena, lc_index_quotient(arena, fused, stride), extent_of(stage, axis));
}

// Each has its own variable as its value.
static lc_replacement *create_axes(lc_schedule *schedule, const int64_t *extents, int count) {
  lc_replacement *axes = LC_NEW(schedule->arena, lc_replacement, count);
  for (int i = 0; axes && i < count; i++) {
    lc_node *axis = lc_axis_create(schedule, extents[i]);
    if (!axis) {
      return NULL;
    }
    axes[i] = (lc_replacement){axis, lc_index_variable(schedule->arena, axis)};
  }
  return axes;
}

void lc_transform_block_layout(lc_schedule *schedule, lc_item *item, const lc_new_axis *axes,
                               int count) {
  lc_stage *stage = item->stage;
  int64_t extents[LC_MAX_AXES] = {0};
  uint64_t reductions = 0;
  for (int i = 0; i < count; i++) {
    extents[i] = axes[i].extent;
    reductions |= (uint64_t)((axes[i].sources & stage->reductions) != 0) << i;
  }
  lc_replacement *made = create_axes(schedule, extents, count);
  if (!made) {
    return;
  }
  lc_replacement old[LC_MAX_AXES];
  for (int i = 0; i < stage->rank; i++) {
    old[i] =
        (lc_replacement){stage->axes[i].loop, invert(schedule->arena, stage, i, axes, made, count)};
  }
  stage->reductions = reductions;
  replace_axes(schedule, item, old, made, count);
}

// Puts a stage with these axes and this statement right before or after `item`.
static lc_item *add_beside(lc_schedule *schedule, lc_item *item, bool is_after,
                           lc_replacement *axes, int rank, lc_expr *store) {
  if (!store) {
    return NULL;
  }
  lc_stage stage = {.name = "", .rank = rank, .axes = axes};
  lc_stage_set_store(schedule->arena, &stage, store);
  lc_item *made = lc_item_create_stage(schedule, &stage);
  lc_item *top = lc_child_holding(&schedule->root, item);
  lc_item_insert(schedule, &schedule->root, is_after ? top->next : top,
                 lc_wrap_stage(schedule, made, NULL, NULL));
  return made;
}

static lc_index *values_of(lc_arena *arena, const lc_replacement *axes, int count) {
  lc_index *values = LC_NEW(arena, lc_index, count);
  for (int i = 0; values && i < count; i++) {
    values[i] = axes[i].value;
  }
  return values;
}

static lc_buffer *add_buffer_like(lc_schedule *schedule, const lc_buffer *model, lc_dtype dtype,
                                  int rank, const int64_t *shape) {
  const lc_scope scope = model->scope == LC_SCOPE_PARAMETER ? LC_SCOPE_GLOBAL : model->scope;
  return lc_nest_add_buffer(schedule->nest, NULL, dtype, scope, rank, shape);
}

static bool is_indexed_by(const lc_access *access, const lc_node *axis) {
  bool uses = false;
  for (int i = 0; i < access->buffer->rank; i++) {
    uses |= lc_index_uses(access->indices[i], axis);
  }
  return uses;
}

lc_item *lc_reindex(lc_schedule *schedule, lc_item *item, int read) {
  lc_arena *arena = schedule->arena;
  lc_stage *stage = item->stage;
  const lc_access *access = read < 0 ? stage->store->access : lc_stage_read(stage, read);
  lc_buffer *source = lc_buffer_of(schedule, access);
  lc_replacement covered[LC_MAX_AXES];
  int64_t shape[LC_MAX_AXES] = {0};
  int rank = 0;
  for (int i = 0; i < stage->rank; i++) {
    lc_node *axis = (lc_node *)stage->axes[i].loop;
    if (is_indexed_by(access, axis)) {
      shape[rank] = axis->loop.extent;
      covered[rank++] = (lc_replacement){axis, lc_index_variable(arena, axis)};
    }
  }
  lc_buffer *copy = add_buffer_like(schedule, source, source->dtype, rank, shape);
  lc_index *place = values_of(arena, covered, rank);
  lc_replacement *axes = create_axes(schedule, shape, rank);
  lc_index *indices = LC_NEW(arena, lc_index, source->rank);
  if (!copy || !place || !axes || !indices) {
    return NULL;
  }
  for (int i = 0; i < rank; i++) {
    covered[i].value = axes[i].value;
  }
  for (int i = 0; i < source->rank; i++) {
    indices[i] = lc_index_replace(arena, access->indices[i], covered, rank);
  }
  lc_rewrite_stage(schedule, stage, &(lc_rewrite){.from = source, .to = copy, .place = place});
  lc_index *own = values_of(arena, axes, rank);
  lc_expr *store =
      read < 0 ? lc_element(schedule, source, indices, lc_element(schedule, copy, own, NULL))
               : lc_element(schedule, copy, own, lc_element(schedule, source, indices, NULL));
  return add_beside(schedule, item, read < 0, axes, rank, store);
}

// The load, or zero past the ends of its buffer.
static lc_expr *load_or_zero(lc_schedule *schedule, lc_buffer *source, lc_index *indices) {
  lc_nest *nest = schedule->nest;
  lc_expr *is_inside = lc_expr_integer(nest, 1);
  for (int i = 0; i < source->rank; i++) {
    lc_index excess = indices[i];
    excess.constant -= source->shape[i];
    is_inside =
        lc_expr_binary(nest, LC_OP_AND, LC_BOOL, is_inside, lc_expr_is_negative(nest, excess));
  }
  lc_expr *operands[] = {is_inside, lc_element(schedule, source, indices, NULL),
                         lc_dtypes[source->dtype].is_float
                             ? lc_expr_constant(nest, source->dtype, 0)
                             : lc_expr_integer(nest, 0)};
  return lc_expr_apply(nest, LC_OP_BRANCH, source->dtype, NULL, 3, operands);
}

// The stage's axes have grown. If the access's buffer is now too small, a larger one stands in.
static void pad_buffer(lc_schedule *schedule, lc_item *item, const lc_access *access) {
  lc_buffer *source = lc_buffer_of(schedule, access);
  int64_t shape[LC_MAX_RANK] = {0};
  bool grows = false;
  for (int i = 0; i < source->rank; i++) {
    shape[i] = lc_index_range(access->indices[i]).high + 1;
    grows |= shape[i] > source->shape[i];
  }
  lc_buffer *padded =
      grows ? add_buffer_like(schedule, source, source->dtype, source->rank, shape) : NULL;
  lc_replacement *axes =
      padded ? create_axes(schedule, access->is_store ? source->shape : shape, source->rank) : NULL;
  lc_index *own = axes ? values_of(schedule->arena, axes, source->rank) : NULL;
  if (own) {
    lc_rewrite_stage(schedule, item->stage, &(lc_rewrite){.from = source, .to = padded});
    lc_expr *store =
        access->is_store
            ? lc_element(schedule, source, own, lc_element(schedule, padded, own, NULL))
            : lc_element(schedule, padded, own, load_or_zero(schedule, source, own));
    add_beside(schedule, item, access->is_store, axes, source->rank, store);
  }
}

void lc_pad_einsum(lc_schedule *schedule, lc_item *item, const int64_t *multiples) {
  const lc_stage *stage = item->stage;
  int64_t extents[LC_MAX_AXES] = {0};
  for (int i = 0; i < stage->rank; i++) {
    extents[i] = lc_ceil_div(extent_of(stage, i), multiples[i]) * multiples[i];
  }
  lc_replacement *made = create_axes(schedule, extents, stage->rank);
  if (!made) {
    return;
  }
  lc_replacement old[LC_MAX_AXES];
  for (int i = 0; i < stage->rank; i++) {
    old[i] = (lc_replacement){stage->axes[i].loop, made[i].value};
  }
  replace_axes(schedule, item, old, made, stage->rank);
  const lc_list loads = stage->loads;
  for (int i = 0; i <= loads.count && !lc_schedule_is_stuck(schedule); i++) {
    pad_buffer(schedule, item, i < loads.count ? loads.items[i] : stage->store->access);
  }
}

// Any of the stage's accesses to the buffer, or NULL.
static const lc_access *find_access(const lc_stage *stage, const lc_buffer *buffer) {
  for (int i = -1; i < stage->loads.count; i++) {
    const lc_access *access = i < 0 ? stage->store->access : stage->loads.items[i];
    if (access->buffer->serial == buffer->serial) {
      return access;
    }
  }
  return NULL;
}

void lc_transform_layout(lc_schedule *schedule, lc_item *item, const lc_new_axis *dimensions,
                         int count) {
  lc_arena *arena = schedule->arena;
  const lc_buffer *old = lc_buffer_of(schedule, item->stage->store->access);
  int64_t shape[LC_MAX_RANK] = {0};
  for (int i = 0; i < count; i++) {
    shape[i] = dimensions[i].extent;
  }
  lc_rewrite rewrite = {.from = old,
                        .to = add_buffer_like(schedule, old, old->dtype, count, shape)};
  LC_FOR_STAGES(user, &schedule->root) {
    const lc_access *access = find_access(user->stage, old);
    rewrite.place = access && rewrite.to ? LC_NEW(arena, lc_index, count) : NULL;
    for (int i = 0; rewrite.place && i < count; i++) {
      const int source = __builtin_ctzll(dimensions[i].sources);
      const lc_index part =
          lc_index_quotient(arena, access->indices[source], dimensions[i].divisor);
      const bool wraps = dimensions[i].divisor * shape[i] < old->shape[source];
      rewrite.place[i] = wraps ? lc_index_remainder(arena, part, shape[i]) : part;
    }
    if (rewrite.place) {
      lc_rewrite_stage(schedule, user->stage, &rewrite);
    }
  }
}

void lc_set_dtype(lc_schedule *schedule, lc_item *item, lc_dtype dtype) {
  const lc_buffer *old = lc_buffer_of(schedule, item->stage->store->access);
  const lc_rewrite rewrite = {.from = old,
                              .to = add_buffer_like(schedule, old, dtype, old->rank, old->shape)};
  lc_items stages;
  lc_consumers_of(schedule, item, &stages);
  for (int i = 0; rewrite.to && i <= stages.count; i++) {
    lc_rewrite_stage(schedule, (i < stages.count ? stages.items[i] : item)->stage, &rewrite);
  }
}
