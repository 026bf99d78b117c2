// Exact footprints. Most are one region in closed form. Otherwise only the loops in divisions and
// guards are enumerated, and the regions over the other loops are marked in a bitmap.
#include "nest/footprint.h"

#include <math.h>

#include "base/numbers.h"
#include "nest/region.h"

enum { kMaxBitmapBits = 1 << 28, kMaxSteps = 1 << 26 };
// Taking the range of an index costs about as much as marking this many words.
enum { kStepsPerIndex = 16 };

// One access, within one run of the node.
typedef struct pattern {
  const lc_access *access;
  lc_index position;
  lc_loop_set enumerated;
  lc_region region;  // Over the other loops that vary.
  lc_interval hull;
  lc_interval box[LC_MAX_DEPTH];
} pattern;

typedef struct bitmap {
  uint64_t *words;
  int64_t origin;
} bitmap;

static bool guards_can_hold(const pattern *item) {
  for (const lc_guard *guard = item->access->guards; guard; guard = guard->next) {
    if (lc_index_range_within(guard->index, item->box).low >= 0) {
      return false;
    }
  }
  return true;
}

// False if the access does not happen in this run.
static bool describe(pattern *item, lc_arena *arena, const lc_node *node, const int64_t *outer) {
  const lc_access *access = item->access;
  const lc_buffer *buffer = access->buffer;
  if (access->id < node->first_access || access->id >= node->access_end) {
    return false;
  }
  const lc_loop_set varying = lc_loops_from(node->depth);
  LC_FOR_ENCLOSING(loop, access->block) {
    if (loop->loop.extent == 0) {
      return false;
    }
    const int64_t fixed = outer && loop->depth < node->depth ? outer[loop->depth] : 0;
    item->box[loop->depth] =
        (lc_interval){fixed, varying & lc_loop_bit(loop) ? loop->loop.extent - 1 : fixed};
  }
  item->position = lc_flatten(arena, access->indices, buffer->shape, buffer->rank);
  item->enumerated = lc_index_nonlinear_loops(item->position);
  for (const lc_guard *guard = access->guards; guard; guard = guard->next) {
    item->enumerated |= lc_index_loops(guard->index);
  }
  item->enumerated &= varying;
  lc_region_init(&item->region, access, item->position, buffer->shape, 0);
  item->hull = lc_index_range_within(item->position, item->box);
  item->hull.high += item->region.span;
  lc_region_init(&item->region, access, item->position, buffer->shape, varying & ~item->enumerated);
  return guards_can_hold(item);
}

static double enumerated_points(const pattern *item) {
  double points = 1;
  LC_FOR_ENCLOSING(loop, item->access->block) {
    points *= item->enumerated & lc_loop_bit(loop) ? (double)loop->loop.extent : 1;
  }
  return points;
}

static double marking_steps(const pattern *item) {
  double steps = 1;
  for (int i = 0; i < item->region.rank; i++) {
    const lc_progression side = item->region.sides[i];
    steps *= side.stride == 1 ? ceil((double)side.count / 64) : (double)side.count;
  }
  for (const lc_guard *guard = item->access->guards; guard; guard = guard->next) {
    steps += kStepsPerIndex;
  }
  return enumerated_points(item) * (steps + kStepsPerIndex);
}

static double upper_bound(const pattern *item, const lc_node *node) {
  lc_region whole;
  lc_region_init(&whole, item->access, item->position, item->access->buffer->shape,
                 lc_loops_from(node->depth));
  const double elements = enumerated_points(item) * lc_region_elements(&item->region);
  // The region of a quotient is that of the first iteration; a later one may straddle one more.
  return whole.is_exact || !lc_index_is_known(item->position)
             ? lc_fmin(elements, lc_region_elements(&whole))
             : elements;
}

// Whether one region in closed form holds all of the other's elements.
static bool covers(const pattern *large, const pattern *small) {
  const lc_region *a = &large->region;
  const lc_region *b = &small->region;
  if (large->enumerated || !a->is_distinct) {
    return false;
  }
  if (lc_region_elements(a) == (double)a->span + 1) {
    return large->hull.low <= small->hull.low && small->hull.high <= large->hull.high;
  }
  bool same = !small->enumerated && large->hull.low == small->hull.low && a->rank == b->rank;
  for (int i = 0; same && i < a->rank; i++) {
    same = a->sides[i].stride == b->sides[i].stride && a->sides[i].count == b->sides[i].count;
  }
  return same;
}

static void mark_run(uint64_t *words, int64_t first, int64_t count) {
  while (count > 0) {
    const int64_t bits = lc_min(count, 64 - first % 64);
    words[first / 64] |= ~(uint64_t)0 >> (64 - bits) << first % 64;
    first += bits;
    count -= bits;
  }
}

static void mark_region(uint64_t *words, int64_t first, const lc_progression *sides, int rank) {
  if (rank <= 0 || (rank == 1 && sides[0].stride == 1)) {
    mark_run(words, first, rank > 0 ? sides[0].count : 1);
    return;
  }
  for (int64_t i = 0; i < sides[rank - 1].count; i++) {
    mark_region(words, first + i * sides[rank - 1].stride, sides, rank - 1);
  }
}

static void mark_pattern(const bitmap *map, pattern *item, lc_loop_set loops) {
  if (!guards_can_hold(item)) {
    return;
  }
  if (!loops) {
    const int64_t first = lc_index_range_within(item->position, item->box).low;
    mark_region(map->words, first - map->origin, item->region.sides, item->region.rank);
    return;
  }
  lc_interval *side = &item->box[__builtin_ctzll(loops)];
  const lc_interval whole = *side;
  for (int64_t value = whole.low; value <= whole.high; value++) {
    *side = (lc_interval){value, value};
    mark_pattern(map, item, loops & (loops - 1));
  }
  *side = whole;
}

static lc_tally count_union(lc_arena *arena, pattern *items, int count, const lc_node *node) {
  lc_interval hull = items[0].hull;
  const pattern *largest = items;
  double bound = 0;
  double steps = 0;
  bool is_known = true;
  for (int i = 0; i < count; i++) {
    hull =
        (lc_interval){lc_min(hull.low, items[i].hull.low), lc_max(hull.high, items[i].hull.high)};
    largest = covers(largest, &items[i]) ? largest : &items[i];
    bound += upper_bound(&items[i], node);
    steps += marking_steps(&items[i]);
    is_known &= lc_index_is_known(items[i].position);
    for (const lc_guard *guard = items[i].access->guards; guard; guard = guard->next) {
      is_known &= lc_index_is_known(guard->index);
    }
  }
  bool is_covered = is_known;
  for (int i = 0; i < count; i++) {
    is_covered &= covers(largest, &items[i]);
  }
  if (is_covered) {
    return (lc_tally){lc_region_elements(&largest->region), true};
  }
  const int64_t bits = hull.high - hull.low + 1;
  const bool is_affordable = is_known && bits <= kMaxBitmapBits && steps <= kMaxSteps;
  const bitmap map = {is_affordable ? LC_NEW(arena, uint64_t, bits / 64 + 1) : NULL, hull.low};
  if (!map.words) {
    return (lc_tally){lc_fmin(bound, (double)bits), false};
  }
  for (int i = 0; i < count; i++) {
    mark_pattern(&map, &items[i], items[i].enumerated);
  }
  lc_tally tally = {0, true};
  for (int64_t word = 0; word <= bits / 64; word++) {
    tally.count += __builtin_popcountll(map.words[word]);
  }
  return tally;
}

lc_tally lc_footprint(const lc_node *node, const lc_buffer *buffer, const int64_t *outer) {
  lc_arena arena = {0};
  pattern *items = LC_NEW(&arena, pattern, buffer->accesses.count);
  int count = 0;
  for (int i = 0; items && i < buffer->accesses.count; i++) {
    items[count].access = buffer->accesses.items[i];
    count += describe(&items[count], &arena, node, outer);
  }
  lc_tally tally = count ? count_union(&arena, items, count, node) : (lc_tally){0, true};
  double size = 1;
  for (int dimension = 0; dimension < buffer->rank; dimension++) {
    size *= (double)buffer->shape[dimension];
  }
  if (arena.failed || (!tally.exact && tally.count > size)) {
    tally = (lc_tally){size, false};
  }
  lc_arena_release(&arena);
  return tally;
}
