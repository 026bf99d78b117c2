#include "tensorize/contraction.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "nest/expr.h"

typedef struct product {
  const lc_access *operands[LC_OPERAND_COUNT];
  bool is_spelled_plainly;
} product;

static bool find_product(const lc_stage *stage, product *found) {
  const lc_expr *sum = stage->store->operands[0];
  if (!stage->initial || sum->op != LC_OP_ADD) {
    return false;
  }
  const bool is_sum_first = sum->operands[1]->op == LC_OP_MUL;
  const lc_expr *so_far = sum->operands[!is_sum_first];
  const lc_expr *factors = sum->operands[is_sum_first];
  if (factors->op != LC_OP_MUL || !so_far->access ||
      !lc_same_buffer(so_far->access, stage->store->access)) {
    return false;
  }
  found->is_spelled_plainly = is_sum_first;
  found->operands[LC_RESULT] = stage->store->access;
  for (int i = 0; i < 2; i++) {
    const lc_expr *factor = factors->operands[i];
    int casts = 0;
    for (; factor->op == LC_OP_CAST; casts++) {
      factor = factor->operands[0];
    }
    found->is_spelled_plainly &= casts == (factor->dtype != sum->dtype);
    found->operands[i] = factor->access;
  }
  return found->operands[0] && found->operands[1] && stage->loads.count == 2;
}

static double work_of(const lc_stage *stage) {
  double work = 1;
  for (int i = 0; i < stage->rank; i++) {
    work *= (double)stage->axes[i].loop->loop.extent;
  }
  return work;
}

// What the factors' indices divide the axis by, if that cuts it evenly; else 1.
static int64_t find_divisor(const product *found, const lc_node *axis) {
  for (int factor = 0; factor < 2; factor++) {
    const lc_access *load = found->operands[factor];
    for (int i = 0; i < load->buffer->rank; i++) {
      for (int j = 0; j < load->indices[i].count; j++) {
        const lc_term *term = &load->indices[i].terms[j];
        if (!term->loop && term->inner.count == 1 && term->inner.constant == 0 &&
            lc_index_scale_of(term->inner, axis) == 1 && axis->loop.extent % term->divisor == 0 &&
            axis->loop.extent > term->divisor) {
          return term->divisor;
        }
      }
    }
  }
  return 1;
}

// Lists the contraction's axes. False if there are too many.
static bool list_axes(lc_arena *arena, const lc_stage *stage, const product *found,
                      lc_contraction *contraction) {
  for (int i = 0; i < stage->rank; i++) {
    const lc_node *axis = stage->axes[i].loop;
    const int64_t divisor = find_divisor(found, axis);
    const lc_new_axis parts[] = {{(uint64_t)1 << i, divisor, axis->loop.extent / divisor},
                                 {(uint64_t)1 << i, 1, divisor}};
    contraction->is_rearranged |= divisor > 1;
    for (int j = 0; j < 2 && parts[j].extent > 1; j++) {
      if (contraction->rank == LC_MAX_CONTRACTION_RANK) {
        return false;
      }
      char name[64];
      snprintf(name, sizeof name, "%.32s%s%" PRId64, axis->name, j ? "%" : "//", divisor);
      contraction->axes[contraction->rank++] = (lc_contraction_axis){
          .name = divisor > 1 ? lc_arena_copy_text(arena, name) : axis->name, .origin = parts[j]};
    }
  }
  return true;
}

static uint64_t find_windows(const lc_stage *stage) {
  uint64_t windows = 0;
  for (int factor = 0; factor < 2; factor++) {
    const lc_access *load = stage->loads.items[factor];
    for (int dimension = 0; dimension < load->buffer->rank; dimension++) {
      uint64_t used = 0;
      for (int i = 0; i < stage->rank; i++) {
        used |= (uint64_t)lc_index_uses(load->indices[dimension], stage->axes[i].loop) << i;
      }
      windows |= used & ~stage->reductions ? used & stage->reductions : 0;
    }
  }
  return windows;
}

// Finds each axis's strides and class. The stage's axes must be exactly the contraction's.
static void classify(lc_arena *arena, const lc_stage *stage, lc_contraction *contraction) {
  for (int operand = 0; operand < LC_OPERAND_COUNT; operand++) {
    const lc_access *access =
        operand == LC_RESULT ? stage->store->access : stage->loads.items[operand];
    const lc_buffer *buffer = access->buffer;
    const lc_index address = lc_flatten(arena, access->indices, buffer->shape, buffer->rank);
    contraction->dtypes[operand] = buffer->dtype;
    for (int i = 0; i < stage->rank; i++) {
      const lc_node *axis = stage->axes[i].loop;
      contraction->axes[i].strides[operand] = lc_index_scale_of(address, axis);
      for (int dimension = 0; dimension < buffer->rank; dimension++) {
        const uint64_t bit = (uint64_t)lc_index_uses(access->indices[dimension], axis) << i;
        contraction->indexing[operand] |= bit;
        contraction->in_last_dimension[operand] |= dimension == buffer->rank - 1 ? bit : 0;
      }
    }
  }
  contraction->windows = find_windows(stage);
  const uint64_t *indexing = contraction->indexing;
  contraction->classes[LC_OF_FIRST] = indexing[LC_RESULT] & indexing[0] & ~indexing[1];
  contraction->classes[LC_OF_SECOND] = indexing[LC_RESULT] & ~indexing[0] & indexing[1];
  contraction->classes[LC_OF_BOTH] = indexing[LC_RESULT] & indexing[0] & indexing[1];
  contraction->classes[LC_OF_NEITHER] = indexing[LC_RESULT] & ~indexing[0] & ~indexing[1];
  contraction->classes[LC_SUMMED] = stage->reductions;
}

bool lc_has_twin_names(const lc_kernel *kernel) {
  lc_stage *const *stages = (lc_stage *const *)kernel->stages.items;
  for (int i = 0; i < kernel->stages.count; i++) {
    for (int j = -1; j < i; j++) {
      if (strcmp(stages[i]->name, j < 0 ? "root" : stages[j]->name) == 0) {
        return true;
      }
    }
  }
  return false;
}

static int count_all_loads(const lc_kernel *kernel, const lc_access *access) {
  int count = 0;
  for (int i = 0; i < kernel->stages.count; i++) {
    count += lc_count_loads(kernel->stages.items[i], access);
  }
  return count;
}

// The stage that `bounds_pairs` and makes the factor, or NULL.
static const lc_stage *find_bounding(const lc_kernel *kernel, const lc_access *factor) {
  for (int i = 0; i < kernel->stages.count; i++) {
    const lc_stage *stage = kernel->stages.items[i];
    if (stage->bounds_pairs && !stage->reductions && lc_same_buffer(stage->store->access, factor) &&
        factor->buffer->dtype == LC_INT8 && factor->buffer->scope != LC_SCOPE_PARAMETER) {
      return stage;
    }
  }
  return NULL;
}

// Whether the stage reads one constant, which no other does, and nothing else.
static bool owns_a_constant(const lc_kernel *kernel, const lc_stage *stage) {
  const lc_access *first = stage->loads.count ? stage->loads.items[0] : NULL;
  return first && first->buffer->is_constant &&
         lc_count_loads(stage, first) == stage->loads.count &&
         count_all_loads(kernel, first) == stage->loads.count;
}

// Gives the factor that can be packed at compile time, or -1. The packed copy replaces it among the
// parameters, so nothing else may read it. Its pairs can be bounded as it is packed.
static int find_constant(const lc_kernel *kernel, const product *found) {
  for (int factor = 2; factor-- > 0;) {
    const lc_access *own = found->operands[factor];
    const lc_stage *bounding = find_bounding(kernel, own);
    const bool is_known = bounding ? owns_a_constant(kernel, bounding) : own->buffer->is_constant;
    if (is_known && count_all_loads(kernel, own) == 1) {
      return factor;
    }
  }
  return -1;
}

const char *lc_find_contraction(const lc_kernel *kernel, lc_nest *scratch,
                                lc_contraction *contraction) {
  *contraction = (lc_contraction){0};
  const lc_stage *stage = NULL;
  product found = {0};
  for (int i = 0; i < kernel->stages.count; i++) {
    const lc_stage *each = kernel->stages.items[i];
    product own = {0};
    if (find_product(each, &own) && (!stage || work_of(each) > work_of(stage))) {
      stage = each;
      found = own;
      contraction->stage = i;
    }
  }
  if (!stage) {
    return "it has no sum of products of two tensors";
  }
  if (lc_same_buffer(found.operands[0], found.operands[1])) {
    return "both factors are one buffer, which TVM cannot lay out in two ways";
  }
  const lc_expr *start = stage->initial;
  if (start->op != LC_OP_CONSTANT && !lc_expr_is_integer(start)) {
    return "its sum of products does not start from a constant";
  }
  if (lc_has_twin_names(kernel)) {
    return "two of its blocks have one name";
  }
  if (!list_axes(&kernel->nest->arena, stage, &found, contraction)) {
    return "its sum of products has over 16 axes";
  }
  contraction->constant = find_constant(kernel, &found);
  const lc_new_axis *last = &contraction->axes[contraction->rank - (contraction->rank > 0)].origin;
  contraction->has_bounded_pairs =
      (find_bounding(kernel, found.operands[0]) || find_bounding(kernel, found.operands[1])) &&
      (last->sources & stage->reductions) && last->extent % 2 == 0;
  contraction->starts_at_zero = start->constant == 0 && start->index.constant == 0;
  contraction->is_spelled_plainly = found.is_spelled_plainly && contraction->starts_at_zero;
  lc_new_axis origins[LC_MAX_CONTRACTION_RANK];
  for (int i = 0; i < contraction->rank; i++) {
    origins[i] = contraction->axes[i].origin;
  }
  lc_schedule schedule;
  lc_items stages;
  lc_schedule_start(&schedule, kernel, scratch);
  lc_list_stages(&schedule, &stages);
  if (!lc_schedule_is_stuck(&schedule)) {
    lc_transform_block_layout(&schedule, stages.items[contraction->stage], origins,
                              contraction->rank);
  }
  if (lc_schedule_is_stuck(&schedule)) {
    return "it is too large to analyse";
  }
  classify(&scratch->arena, stages.items[contraction->stage]->stage, contraction);
  return contraction->classes[LC_SUMMED] ? NULL : "each of its sums has one term";
}

// Takes bit `first` of a group to the end, and moves those after it down.
static uint64_t rotated(uint64_t group, int first, int rank) {
  const uint64_t before = group & (((uint64_t)1 << first) - 1);
  return before | (group >> (first + 1) << first) | (group >> first & 1) << (rank - 1);
}

bool lc_move_channels_last(const lc_contraction *contraction, lc_contraction *moved) {
  const int rank = contraction->rank;
  const uint64_t summed = contraction->classes[LC_SUMMED];
  const int first = rank - __builtin_popcountll(summed);
  if (first > rank - 2 || (summed & (((uint64_t)1 << first) - 1)) ||
      contraction->windows != (summed & (summed - 1))) {
    return false;
  }
  *moved = *contraction;
  moved->is_rearranged = moved->has_channels_last = true;
  for (int i = first; i < rank; i++) {
    moved->axes[i] = contraction->axes[i + 1 < rank ? i + 1 : first];
  }
  moved->windows = rotated(contraction->windows, first, rank);
  for (int i = 0; i < LC_OPERAND_COUNT; i++) {
    moved->indexing[i] = rotated(contraction->indexing[i], first, rank);
    moved->in_last_dimension[i] = rotated(contraction->in_last_dimension[i], first, rank);
  }
  return true;
}

double lc_group_extent(const lc_contraction *contraction, uint64_t group) {
  double extent = 1;
  for (int i = 0; i < contraction->rank; i++) {
    extent *= group >> i & 1 ? (double)contraction->axes[i].origin.extent : 1;
  }
  return extent;
}

bool lc_group_is_contiguous(const lc_contraction *contraction, uint64_t group, int operand) {
  int64_t expected = 1;
  for (int i = contraction->rank; i-- > 0;) {
    if (group >> i & 1) {
      if (contraction->axes[i].strides[operand] != expected) {
        return false;
      }
      expected *= contraction->axes[i].origin.extent;
    }
  }
  return true;
}

bool lc_group_has_unit_stride(const lc_contraction *contraction, uint64_t group, int operand) {
  bool found = false;
  for (int i = 0; i < contraction->rank; i++) {
    found |= (group >> i & 1) && contraction->axes[i].strides[operand] == 1;
  }
  return found;
}
