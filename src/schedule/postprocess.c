// MetaSchedule's post-processors, under the names that they have in TVM.
#include "base/numbers.h"
#include "loopcast/device.h"
#include "schedule/schedule.h"

enum { kWidestFetchedElement = 4, kWidestGpuVectorBytes = 16 };

static int widest_element(const lc_expr *expr) {
  int bytes = expr->access || expr->op == LC_OP_CAST ? lc_dtypes[expr->dtype].bytes : 1;
  for (int i = 0; i < expr->count; i++) {
    bytes = (int)lc_max(bytes, widest_element(expr->operands[i]));
  }
  return bytes;
}

static void share_fetch(lc_schedule *schedule, lc_item *item) {
  const lc_stage *stage = item->stage;
  lc_item *loop = item->parent;
  if (!loop->parent || !stage->fetch_threads[0]) {
    lc_schedule_stop(schedule, LC_UNSUPPORTED);
    return;
  }
  int64_t factors[4] = {0};
  lc_loop_kind kinds[4] = {LC_LOOP_SERIAL};
  int count = 1;
  for (int axis = 1; axis >= 0; axis--) {
    if (stage->fetch_threads[axis]) {
      kinds[count] = LC_LOOP_THREAD_X + axis;
      factors[count++] = stage->fetch_threads[axis];
    }
  }
  if (stage->fetch_width > 1 && loop->extent % stage->fetch_width == 0 &&
      widest_element(stage->store) <= kWidestFetchedElement) {
    kinds[count] = LC_LOOP_VECTOR;
    factors[count++] = stage->fetch_width;
  }
  lc_item *parts[4] = {0};
  lc_split(schedule, loop, factors, count, parts);
  for (int i = 1; i < count && !lc_schedule_is_stuck(schedule); i++) {
    parts[i]->kind = kinds[i];
  }
}

void lc_rewrite_cooperative_fetch(lc_schedule *schedule) {
  lc_items stages;
  lc_list_stages(schedule, &stages);
  for (int i = 0; i < stages.count && !lc_schedule_is_stuck(schedule); i++) {
    if (stages.items[i]->stage->fetch_width > 0) {
      share_fetch(schedule, stages.items[i]);
    }
  }
}

// The default rules bind every stage, which leaves this nothing to do.
void lc_rewrite_unbound_block(lc_schedule *schedule) {
  LC_FOR_STAGES(item, &schedule->root) {
    bool has_block = false;
    bool has_thread = false;
    for (const lc_item *loop = item->parent; loop; loop = loop->parent) {
      has_block |= lc_is_grid_block(loop->kind);
      has_thread |= lc_is_thread(loop->kind);
    }
    if (!has_block || !has_thread) {
      lc_schedule_stop(schedule, LC_UNSUPPORTED);
    }
  }
}

// TVM reads strides off sums and products alone, so it finds none in an index with a subtraction.
static bool subtracts(lc_index index) {
  bool found = index.constant < 0;
  for (int i = 0; i < index.count; i++) {
    found |= index.terms[i].scale < 0;
  }
  return found;
}

// TVM also finds no stride in a dimension in which a buffer's loads differ, since it takes the
// minimum of their indices.
static bool is_merged(lc_schedule *schedule, const lc_stage *stage, const lc_access *access,
                      int dimension) {
  for (int i = 0; i < stage->loads.count; i++) {
    const lc_access *other = stage->loads.items[i];
    if (other != access && lc_same_buffer(other, access) &&
        lc_index_add(schedule->arena, access->indices[dimension], -1, other->indices[dimension])
            .count) {
      return true;
    }
  }
  return false;
}

// How many of the innermost loops TVM takes for one contiguous run of the access, up to `most`.
static int contiguous_loops(lc_schedule *schedule, const lc_stage *stage, const lc_access *access,
                            const lc_items *loops, int most) {
  const lc_buffer *buffer = access->buffer;
  lc_index places[LC_MAX_RANK];
  for (int i = 0; i < buffer->rank; i++) {
    places[i] = lc_stage_place(schedule, stage, access->indices[i]);
    if (subtracts(places[i]) || is_merged(schedule, stage, access, i)) {
      places[i].count = 0;
    }
  }
  int64_t expected = 0;
  for (int count = 0; count < most; count++) {
    const lc_item *loop = loops->items[loops->count - 1 - count];
    int64_t stride = 0;
    int64_t row = 1;
    for (int i = buffer->rank; !stride && loop->digit_count == 1 && i-- > 0;) {
      stride = row * lc_index_scale_of(places[i], &loop->digits[0]->node);
      row *= buffer->shape[i];
    }
    if (stride && count > 0 && stride != lc_max(expected, 1)) {
      return count;
    }
    expected = stride ? stride * loop->extent : expected;
  }
  return most;
}

static bool is_free_spatial(lc_schedule *schedule, const lc_item *loop) {
  return !loop->is_annotated && !lc_is_thread_binding(loop->kind) &&
         !(lc_loop_roles(schedule, loop) & LC_ROLE_REDUCTION);
}

static bool has_one_child(const lc_item *loop) {
  return !loop->first_child->next;
}

// The outer loops to run in parallel: until there are enough jobs.
static int count_parallel_loops(lc_schedule *schedule, const lc_items *loops) {
  int count = 0;
  double jobs = 1;
  while (count < loops->count && is_free_spatial(schedule, loops->items[count])) {
    const lc_item *loop = loops->items[count++];
    jobs *= (double)loop->extent;
    if (jobs > (double)schedule->parallel_limit || !has_one_child(loop)) {
      break;
    }
  }
  return jobs > 1 && schedule->parallel_limit >= 0 ? count : -1;
}

// The inner loops that could make a vector, however long.
static int count_fusible_loops(lc_schedule *schedule, const lc_stage *stage,
                               const lc_items *loops) {
  int count = 0;
  while (count < loops->count && has_one_child(loops->items[loops->count - 1 - count]) &&
         is_free_spatial(schedule, loops->items[loops->count - 1 - count])) {
    count++;
  }
  for (int i = -1; i < stage->loads.count && count > 1; i++) {
    const lc_access *access = i < 0 ? stage->store->access : stage->loads.items[i];
    count = contiguous_loops(schedule, stage, access, loops, count);
  }
  return count;
}

static int count_vector_loops(const lc_schedule *schedule, const lc_items *loops, int fusible) {
  int count = 0;
  double lanes = 1;
  for (; count < fusible; count++) {
    lanes *= (double)loops->items[loops->count - 1 - count]->extent;
    if (lanes > (double)schedule->vector_limit) {
      break;
    }
  }
  return lanes > 1 ? count : -1;
}

static void fuse_and_mark(lc_schedule *schedule, lc_item **loops, int count, lc_loop_kind kind) {
  lc_item *fused =
      count > 0 && !lc_schedule_is_stuck(schedule) ? lc_fuse(schedule, loops, count) : NULL;
  if (fused) {
    lc_mark_loop(schedule, fused, kind);
    // NOLINTNEXTLINE(*ArrayBound): callers fuse no more loops than they have.
    loops[0] = fused;
  }
}

static void run_flat(lc_schedule *schedule, lc_items *loops) {
  lc_item *fused = lc_fuse(schedule, loops->items, loops->count);
  lc_item *parts[2] = {0};
  if (fused) {
    lc_split(schedule, fused, (int64_t[]){0, schedule->vector_limit}, 2, parts);
  }
  if (parts[1] && !lc_schedule_is_stuck(schedule)) {
    lc_mark_loop(schedule, parts[0], LC_LOOP_PARALLEL);
    lc_mark_loop(schedule, parts[1], LC_LOOP_VECTOR);
    loops->items[0] = parts[0];
  }
}

// Leaves the outermost loop first in `loops`.
static void parallelize_and_vectorize(lc_schedule *schedule, const lc_stage *stage,
                                      lc_items *loops) {
  const int fusible = schedule->vector_limit < 0 ? 0 : count_fusible_loops(schedule, stage, loops);
  const int vector = count_vector_loops(schedule, loops, fusible);
  int parallel = count_parallel_loops(schedule, loops);
  if (parallel >= 0 && vector >= 0) {
    if (fusible == loops->count) {
      run_flat(schedule, loops);
      return;
    }
    parallel = (int)lc_min(parallel, loops->count - vector);
  }
  fuse_and_mark(schedule, loops->items, parallel, LC_LOOP_PARALLEL);
  fuse_and_mark(schedule, loops->items + loops->count - lc_max(vector, 0), vector, LC_LOOP_VECTOR);
}

void lc_rewrite_parallel_vectorize_unroll(lc_schedule *schedule) {
  lc_items stages;
  lc_list_stages(schedule, &stages);
  for (int i = 0; i < stages.count && !lc_schedule_is_stuck(schedule); i++) {
    const lc_stage *stage = stages.items[i]->stage;
    lc_items loops;
    lc_loops_around(schedule, stages.items[i], &loops);
    if (!loops.count) {
      continue;
    }
    if (schedule->parallel_limit >= 0 || schedule->vector_limit >= 0) {
      parallelize_and_vectorize(schedule, stage, &loops);
    }
    if (schedule->unroll_limit > 0 && stage->reductions && loops.items[0]->unroll_limit < 0) {
      loops.items[0]->unroll_limit = schedule->unroll_limit;
      loops.items[0]->is_annotated = true;
    }
  }
}

static bool reduces_across_threads(const lc_stage *stage, const lc_items *loops) {
  for (int i = 0; i < loops->count; i++) {
    const lc_item *loop = loops->items[i];
    for (int j = 0; lc_is_thread(loop->kind) && j < loop->digit_count * stage->rank; j++) {
      const int axis = j % stage->rank;
      if ((stage->reductions >> axis & 1) &&
          lc_index_uses(stage->axes[axis].value, &loop->digits[j / stage->rank]->node)) {
        return true;
      }
    }
  }
  return false;
}

void lc_rewrite_reduction_block(lc_schedule *schedule) {
  lc_items stages;
  lc_list_stages(schedule, &stages);
  for (int i = 0; i < stages.count && !lc_schedule_is_stuck(schedule); i++) {
    lc_item *item = stages.items[i];
    if (!item->stage->initial) {
      continue;
    }
    lc_items loops;
    lc_loops_around(schedule, item, &loops);
    int first = 0;
    while (first < loops.count &&
           !(lc_loop_roles(schedule, loops.items[first]) & LC_ROLE_REDUCTION)) {
      first++;
    }
    if (first < loops.count && !reduces_across_threads(item->stage, &loops)) {
      lc_decompose_reduction(schedule, item, loops.items[first]);
    }
  }
}

void lc_verify_threads(lc_schedule *schedule, const lc_item *item) {
  double threads = 1;
  unsigned seen = 0;
  for (const lc_item *loop = item->parent; loop; loop = loop->parent) {
    threads *= lc_is_thread(loop->kind) && !(seen >> loop->kind & 1) ? (double)loop->extent : 1;
    seen |= 1U << loop->kind;
  }
  const lc_stage *stage = item->stage;
  if (stage->fewest_threads && stage->most_threads &&
      (threads < (double)stage->fewest_threads || threads > (double)stage->most_threads)) {
    lc_schedule_stop(schedule, LC_REJECTED);
  }
}

static bool kernel_fits(lc_schedule *schedule, const lc_item *top, lc_gpu_limits limits) {
  int64_t sides[LC_LOOP_KIND_COUNT] = {0};
  double threads = 1;
  double shared_bytes = 0;
  bool fits = true;
  LC_FOR_STAGES(item, top) {
    const lc_stage *stage = item->stage;
    const lc_buffer *buffer = lc_buffer_of(schedule, stage->store->access);
    double bytes = stage->tile_elements * lc_dtypes[buffer->dtype].bytes;
    for (const lc_item *loop = item->parent; loop; loop = loop->parent) {
      bytes *= 1 + loop->ahead;
      // Decomposing a reduction can put its initialization inside a pipelined loop of one
      // iteration. The pipeline's annotation has no stage for that, so TVM refuses it.
      fits &= !loop->ahead || loop->pipelined_children == lc_count_children(loop);
      if (lc_is_thread(loop->kind)) {
        threads *= sides[loop->kind] ? 1 : (double)loop->extent;
        fits &= !sides[loop->kind] || sides[loop->kind] == loop->extent;
        sides[loop->kind] = loop->extent;
      }
      fits &= loop->kind != LC_LOOP_VECTOR ||
              loop->extent <= kWidestGpuVectorBytes / widest_element(stage->store);
    }
    shared_bytes += buffer->scope == LC_SCOPE_SHARED ? bytes : 0;
    lc_verify_threads(schedule, item);
  }
  // TVM's rules use static shared memory, which the compiler limits whatever the target allows.
  return fits && threads <= (double)limits.threads &&
         shared_bytes <= (double)lc_min(limits.shared_bytes, LC_STATIC_SHARED_BYTES);
}

void lc_verify_gpu_code(lc_schedule *schedule, lc_gpu_limits limits) {
  for (const lc_item *top = schedule->root.first_child; top; top = top->next) {
    if (!kernel_fits(schedule, top, limits)) {
      lc_schedule_stop(schedule, LC_REJECTED);
    }
  }
}
