// Moves a stage under another's loop, over just the part of its buffer that is needed there.
#include "base/numbers.h"
#include "schedule/schedule.h"

// Both ends included.
typedef struct span {
  lc_index low;
  lc_index high;
} span;

// What each axis of the moved stage must cover.
typedef struct domain {
  span spans[LC_MAX_AXES];
  uint64_t known;
} domain;

static span relax(lc_schedule *schedule, lc_index index, int stamp);

static span relax_atom(lc_schedule *schedule, const lc_term *term, int stamp) {
  lc_arena *arena = schedule->arena;
  const span inner = relax(schedule, term->inner, stamp);
  const span quotient = {lc_index_quotient(arena, inner.low, term->divisor),
                         lc_index_quotient(arena, inner.high, term->divisor)};
  if (term->atom == LC_ATOM_QUOTIENT) {
    return quotient;
  }
  const lc_index turns = lc_index_add(arena, quotient.high, -1, quotient.low);
  if (turns.count || turns.constant) {
    return (span){lc_index_constant(0), lc_index_constant(term->divisor - 1)};
  }
  const lc_index low = lc_index_remainder(arena, inner.low, term->divisor);
  return (span){low, lc_index_add(arena, low, 1, lc_index_add(arena, inner.high, -1, inner.low))};
}

// The index's bounds, as the loops that stamp_relaxed has marked with `stamp` take all their
// values.
static span relax(lc_schedule *schedule, lc_index index, int stamp) {
  lc_term *fixed = LC_NEW(schedule->arena, lc_term, index.count);
  span bounds = {{index.constant, fixed, 0}, {index.constant, fixed, 0}};
  for (int i = 0; fixed && i < index.count; i++) {
    const lc_term *term = &index.terms[i];
    if (term->loop && ((const lc_digit *)term->loop)->relaxed_stamp == stamp) {
      (term->scale > 0 ? &bounds.high : &bounds.low)->constant += term->scale * term->range.high;
    } else if (term->loop && term->range.high > 0) {
      fixed[bounds.low.count] = *term;
      bounds.high.count = ++bounds.low.count;
    }
  }
  for (int i = 0; i < index.count; i++) {
    const lc_term *term = &index.terms[i];
    if (!term->loop) {
      const span atom = relax_atom(schedule, term, stamp);
      const bool rises = term->scale > 0;
      bounds.low =
          lc_index_add(schedule->arena, bounds.low, term->scale, rises ? atom.low : atom.high);
      bounds.high =
          lc_index_add(schedule->arena, bounds.high, term->scale, rises ? atom.high : atom.low);
    }
  }
  return bounds;
}

// Stamps the loops between a stage and `top`. Shared memory also spans the threads further out.
static int stamp_relaxed(lc_schedule *schedule, const lc_item *item, const lc_item *top,
                         bool spans_threads) {
  const int stamp = ++schedule->stamp;
  bool is_inside = true;
  for (const lc_item *loop = item->parent; loop; loop = loop->parent) {
    is_inside &= loop != top;
    const bool is_relaxed = is_inside || (spans_threads && loop->kind >= LC_LOOP_THREAD_X);
    for (int i = 0; is_relaxed && i < loop->digit_count; i++) {
      loop->digits[i]->relaxed_stamp = stamp;
    }
  }
  return stamp;
}

// The lower of two bounds, or with a negative sign the higher. One that depends on the iteration
// would make a loop of varying length, which MetaSchedule refuses.
static lc_index outer_bound(lc_schedule *schedule, lc_index a, lc_index b, int sign) {
  const lc_interval gap = lc_index_range(lc_index_add(schedule->arena, a, -1, b));
  if (gap.low < 0 && gap.high > 0) {
    lc_schedule_stop(schedule, LC_REJECTED);
  }
  return (gap.high <= 0) == (sign > 0) ? a : b;
}

// Widens the domain of the axes that index `own`, so that it covers the elements that `other`
// touches. `own` is the moved stage's access, and `other` is `partner`'s to the same buffer.
static void cover(lc_schedule *schedule, const lc_stage *stage, const lc_access *own,
                  const lc_stage *partner, const lc_access *other, int stamp, domain *needed) {
  for (int i = 0; i < own->buffer->rank; i++) {
    const int axis = lc_stage_axis(stage, own->indices[i]);
    if (axis < 0) {
      if (own->indices[i].count) {
        lc_schedule_stop(schedule, LC_UNSUPPORTED);
      }
      continue;
    }
    span bounds = relax(schedule, lc_stage_place(schedule, partner, other->indices[i]), stamp);
    if (needed->known >> axis & 1) {
      bounds.low = outer_bound(schedule, bounds.low, needed->spans[axis].low, 1);
      bounds.high = outer_bound(schedule, bounds.high, needed->spans[axis].high, -1);
    }
    needed->spans[axis] = bounds;
    needed->known |= (uint64_t)1 << axis;
  }
}

// Keeps bounds inside the axis where that can be done for all iterations at once.
static span clamp(span bounds, int64_t extent) {
  if (!bounds.low.count && !bounds.high.count) {
    return (span){lc_index_constant(lc_max(bounds.low.constant, 0)),
                  lc_index_constant(lc_min(bounds.high.constant, extent - 1))};
  }
  const bool is_whole =
      lc_index_range(bounds.low).high <= 0 && lc_index_range(bounds.high).low >= extent - 1;
  return is_whole ? (span){lc_index_constant(0), lc_index_constant(extent - 1)} : bounds;
}

// TVM drops the terms of scale 1 from a bound that falls between their whole ranges.
static lc_index coarsened(lc_arena *arena, lc_index negative) {
  int64_t unit = negative.constant;
  int64_t fine = 0;
  for (int i = 0; i < negative.count; i++) {
    const lc_term *term = &negative.terms[i];
    unit = term->scale == 1 ? unit : lc_gcd(unit, term->scale);
    fine += term->scale == 1 ? term->range.high : 0;
  }
  return fine < lc_abs(unit) ? lc_index_quotient(arena, negative, lc_abs(unit)) : negative;
}

static void guard_axis(lc_schedule *schedule, lc_stage *stage, const lc_replacement *axis) {
  const lc_interval range = lc_index_range(axis->value);
  const int64_t extent = axis->loop->loop.extent;
  if (range.low < 0) {
    lc_stage_add_guard(schedule, stage,
                       lc_index_add(schedule->arena, lc_index_constant(-1), -1, axis->value));
  }
  if (range.high >= extent) {
    const lc_index excess =
        lc_index_add(schedule->arena, lc_index_constant(-extent), 1, axis->value);
    lc_stage_add_guard(schedule, stage, coarsened(schedule->arena, excess));
  }
}

static void move(lc_schedule *schedule, lc_item *item, lc_item *loop, lc_item *next,
                 const domain *needed) {
  lc_stage *stage = item->stage;
  lc_index origins[LC_MAX_AXES];
  int64_t extents[LC_MAX_AXES];
  for (int i = 0; i < stage->rank; i++) {
    origins[i] = lc_index_constant(0);
    extents[i] = stage->axes[i].loop->loop.extent;
    if (needed->known >> i & 1) {
      const span bounds = clamp(needed->spans[i], extents[i]);
      const lc_index length = lc_index_add(schedule->arena, bounds.high, -1, bounds.low);
      if (length.count || length.constant < 0) {
        lc_schedule_stop(schedule, LC_REJECTED);
        return;
      }
      origins[i] = bounds.low;
      extents[i] = length.constant + 1;
    }
  }
  lc_item_remove(schedule, item);
  lc_item_insert(schedule, loop, next, lc_wrap_stage(schedule, item, origins, extents));
  stage->guards = NULL;
  for (int i = 0; i < stage->rank; i++) {
    guard_axis(schedule, stage, &stage->axes[i]);
  }
}

typedef struct partners {
  lc_items producers;
  lc_items consumers;
} partners;

static void find_partners(lc_schedule *schedule, const lc_item *item, partners *found) {
  lc_producers_of(schedule, item, &found->producers);
  lc_consumers_of(schedule, item, &found->consumers);
}

static bool holds_all(const lc_item *loop, const lc_items *stages) {
  bool holds = true;
  for (int i = 0; holds && i < stages->count; i++) {
    holds = lc_child_holding(loop, stages->items[i]) != NULL;
  }
  return holds;
}

// `*next` gets the loop's child with the first consumer, which all producers must come before.
static bool find_place(lc_item *item, const lc_item *loop, const partners *near, lc_item **next) {
  *next = NULL;
  for (int i = 0; !*next && i < near->consumers.count; i++) {
    *next = lc_child_holding(loop, near->consumers.items[i]);
  }
  for (int i = 0; i < near->producers.count; i++) {
    const lc_item *holder = lc_child_holding(loop, near->producers.items[i]);
    for (const lc_item *later = *next; later; later = later->next) {
      if (later == holder) {
        return false;
      }
    }
  }
  return !lc_child_holding(loop, item);
}

static bool is_movable(const lc_schedule *schedule, const lc_stage *stage) {
  return lc_buffer_of(schedule, stage->store->access)->scope != LC_SCOPE_PARAMETER &&
         (!stage->initial || lc_stage_is_affine(stage));
}

int lc_list_locations(lc_schedule *schedule, lc_item *item, lc_items *loops, int *positions) {
  int count = 0;
  if (lc_can_inline(schedule, item)) {
    positions[count++] = LC_AT_INLINE;
  }
  positions[count++] = LC_AT_ROOT;
  partners near;
  find_partners(schedule, item, &near);
  if (!near.consumers.count || !is_movable(schedule, item->stage)) {
    return count;
  }
  lc_loops_around(schedule, near.consumers.items[0], loops);
  while (loops->count && !holds_all(loops->items[loops->count - 1], &near.consumers)) {
    loops->count--;
  }
  // Of the loops that reduce, only the first run counts, and only if a spatial loop follows it.
  int end = loops->count;
  while (end > 0 && (lc_loop_roles(schedule, loops->items[end - 1]) & LC_ROLE_REDUCTION)) {
    end--;
  }
  bool has_reduced = false;
  for (int i = 0; i < end; i++) {
    const lc_item *loop = loops->items[i];
    if (loop->extent == 1) {
      continue;
    }
    const bool reduces = lc_loop_roles(schedule, loop) & LC_ROLE_REDUCTION;
    if (has_reduced && !reduces) {
      break;
    }
    has_reduced |= reduces;
    lc_item *next = NULL;
    if (find_place(item, loop, &near, &next)) {
      positions[count++] = i;
    }
  }
  return count;
}

void lc_compute_at(lc_schedule *schedule, lc_item *item, lc_item *loop) {
  const lc_access *store = item->stage->store->access;
  partners near;
  find_partners(schedule, item, &near);
  lc_item *next = NULL;
  if (!is_movable(schedule, item->stage) || !holds_all(loop, &near.consumers) ||
      !find_place(item, loop, &near, &next)) {
    lc_schedule_stop(schedule, LC_REJECTED);
    return;
  }
  domain needed;
  needed.known = 0;
  const bool is_shared = lc_buffer_of(schedule, store)->scope == LC_SCOPE_SHARED;
  for (int i = 0; i < near.consumers.count; i++) {
    const lc_stage *consumer = near.consumers.items[i]->stage;
    const int stamp = stamp_relaxed(schedule, near.consumers.items[i], loop, is_shared);
    for (int j = 0; j < consumer->loads.count; j++) {
      if (lc_same_buffer(consumer->loads.items[j], store)) {
        cover(schedule, item->stage, store, consumer, consumer->loads.items[j], stamp, &needed);
      }
    }
  }
  move(schedule, item, loop, next, &needed);
}

void lc_reverse_compute_at(lc_schedule *schedule, lc_item *item, lc_item *loop) {
  const lc_stage *stage = item->stage;
  partners near;
  find_partners(schedule, item, &near);
  lc_item *next = NULL;
  if (!holds_all(loop, &near.producers) || !find_place(item, loop, &near, &next)) {
    lc_schedule_stop(schedule, LC_REJECTED);
    return;
  }
  domain needed;
  needed.known = 0;
  for (int i = 0; i < near.producers.count; i++) {
    const lc_stage *producer = near.producers.items[i]->stage;
    const lc_access *store = producer->store->access;
    const int stamp = stamp_relaxed(schedule, near.producers.items[i], loop, false);
    for (int j = 0; j < stage->loads.count; j++) {
      if (lc_same_buffer(stage->loads.items[j], store)) {
        cover(schedule, stage, stage->loads.items[j], producer, store, stamp, &needed);
      }
    }
  }
  move(schedule, item, loop, next, &needed);
}
