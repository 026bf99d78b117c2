#include "nest/region.h"

#include "base/numbers.h"

static void insert(lc_region *region, int64_t stride, int64_t count) {
  if (count <= 1 || stride <= 0) {
    return;
  }
  if (region->rank == LC_MAX_REGION_RANK) {  // Fold it into a dense run, which covers anything.
    const lc_progression first = region->sides[0];
    region->sides[0] =
        (lc_progression){1, first.stride * (first.count - 1) + stride * (count - 1) + 1};
    region->is_exact = false;
    return;
  }
  int place = region->rank++;
  for (; place > 0 && region->sides[place - 1].stride > stride; place--) {
    region->sides[place] = region->sides[place - 1];
  }
  region->sides[place] = (lc_progression){stride, count};
}

static void merge_overlaps(lc_region *region) {
  int kept = 0;
  for (int i = 0; i < region->rank; i++) {
    const lc_progression side = region->sides[i];
    lc_progression *last = kept ? &region->sides[kept - 1] : NULL;
    if (last && side.stride <= last->stride * last->count && side.stride % last->stride == 0) {
      last->count += side.stride / last->stride * (side.count - 1);
    } else {
      region->is_distinct &= side.stride > region->span;
      region->sides[kept++] = side;
    }
    region->span += side.stride * (side.count - 1);
  }
  region->rank = kept;
}

// A bound on the number of values that the atom takes.
static int64_t atom_values(const lc_term *term, const lc_access *access, lc_loop_set varying) {
  lc_interval box[LC_MAX_DEPTH];
  const lc_loop_set used = lc_index_loops(term->inner) & varying;
  double iterations = 1;
  LC_FOR_ENCLOSING(loop, access->block) {
    const int64_t extent = used & lc_loop_bit(loop) ? lc_max(loop->loop.extent, 1) : 1;
    box[loop->depth] = (lc_interval){0, extent - 1};
    iterations *= (double)extent;
  }
  const lc_interval range = lc_atom_range_within(term, box);
  return (int64_t)lc_fmin((double)(range.high - range.low + 1), iterations);
}

void lc_region_init(lc_region *region, const lc_access *access, lc_index position,
                    const int64_t *shape, lc_loop_set varying) {
  region->rank = 0;
  region->is_exact = true;
  region->is_distinct = true;
  region->span = 0;
  for (int i = position.count - 1; i >= 0; i--) {
    const lc_term *term = &position.terms[i];
    if (term->loop) {
      insert(region, lc_abs(term->scale),
             varying & lc_loop_bit(term->loop) ? term->loop->loop.extent : 1);
    } else if (lc_index_loops(term->inner) & varying) {
      insert(region, lc_abs(term->scale), atom_values(term, access, varying));
      region->is_exact = false;
    }
  }
  int64_t stride = 1;
  for (int dimension = access->buffer->rank - 1; access->tile && dimension >= 0; dimension--) {
    insert(region, stride, access->tile[dimension]);
    stride *= lc_max(shape[dimension], 1);
  }
  merge_overlaps(region);
}

double lc_region_elements(const lc_region *region) {
  double elements = 1;
  for (int i = 0; i < region->rank; i++) {
    elements *= (double)region->sides[i].count;
  }
  return lc_fmin(elements, (double)region->span + 1);
}
