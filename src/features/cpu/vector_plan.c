// What a core executes for a block, given a choice of vector lanes. This follows what LLVM does: it
// hoists what a loop does not change, loads an element once in straight-line code, and keeps sums
// in registers.
#include <math.h>

#include "base/numbers.h"
#include "features/cpu/analysis.h"
#include "nest/counts.h"
#include "nest/region.h"

// Instructions that a core looks ahead, and so can overlap with a running sum.
static const double kReorderWindow = 192;

// Lanes that lie further apart are moved one by one.
enum { kWidestInterleaving = 8 };

typedef struct counter {
  const lc_node *node;
  const lc_block_analysis *block;
  const lc_cpu *device;
  const bool *in_registers;
  bool branches;  // At run time.
  lc_vector_plan plan;
  double vectors;        // Machine vectors that one operation over all lanes takes.
  double memory_pieces;  // Instructions that one load or store over all lanes takes.
  double split_pieces;   // Those of them that are joined into, or cut out of, one register.
} counter;

// How many times a computation runs that depends only on `loops`, once it has been hoisted out of
// all others.
static double passes(const counter *state, lc_loop_set loops) {
  const lc_loop_set rolled = loops & ~state->block->body;
  if (!rolled) {
    return 1;
  }
  const lc_loop_set around = ~lc_loops_from(LC_MAX_DEPTH - __builtin_clzll(rolled));
  return lc_iterations(state->node, around & ~state->plan.loops);
}

static double scalar_count(const counter *state, lc_loop_set loops) {
  return passes(state, loops) *
         lc_iterations(state->node, loops & state->block->body & ~state->plan.loops);
}

static double vector_count(const counter *state, lc_loop_set loops) {
  return scalar_count(state, loops) * (loops & state->plan.loops ? state->vectors : 1);
}

static double lane_count(const counter *state, lc_loop_set loops) {
  return scalar_count(state, loops) * (loops & state->plan.loops ? state->plan.lanes : 1);
}

bool lc_lanes_are_contiguous(const lc_vector_plan *plan, const lc_access *access) {
  lc_region lanes;
  lc_region_init_stored(&lanes, access, plan->loops);
  return lanes.is_exact && lanes.rank == 1 && lanes.sides[0].stride == 1 &&
         (double)lanes.sides[0].count == plan->lanes * lc_access_elements(access);
}

static void count_index_divisions(counter *state, lc_index index) {
  for (int i = 0; i < index.count; i++) {
    if (!index.terms[i].loop && index.terms[i].atom != LC_ATOM_UNKNOWN) {
      state->plan.work[LC_TERM_INDEX_DIVISIONS] +=
          vector_count(state, lc_index_loops(index.terms[i].inner));
    }
  }
}

// The stride at which LLVM's loop vectorizer would treat the access as interleaved, or 0. It does
// so for stores only if together they leave no gaps.
static double interleaving(const counter *state, const lc_access *access, double places) {
  const int64_t stride = lc_index_scale_of(access->address, state->block->hot);
  const bool is_possible = state->plan.loops == lc_loop_bit(state->block->hot) && stride > 1 &&
                           stride <= kWidestInterleaving &&
                           !(lc_index_nonlinear_loops(access->address) & state->plan.loops);
  return is_possible && (!access->is_store || places >= (double)stride) ? (double)stride : 0;
}

// The share of the access's vectors that straddle two cache lines.
static double crossing_share(const counter *state, const lc_access *access) {
  const lc_index address = access->address;
  int64_t offsets = address.constant | LC_PAGE_BYTES;
  for (int i = 0; i < address.count; i++) {
    const lc_node *loop = address.terms[i].loop;
    offsets |= loop && (lc_loop_bit(loop) & state->plan.loops) ? 0 : address.terms[i].scale;
  }
  const double alignment = (double)(offsets & -offsets);
  const double lanes = lc_fmin(state->plan.lanes, state->plan.native_lanes);
  return (ceil(lanes / alignment) - 1) * alignment * lc_dtypes[access->buffer->dtype].bytes /
         state->device->line_bytes;
}

// Counts the loads or stores of an access, and the shuffles that they need. It runs `values` times
// in all, and touches `places` addresses in one pass through the body.
static void count_moves(counter *state, const lc_access *access, double values, double places,
                        bool is_scattered) {
  lc_vector_plan *plan = &state->plan;
  double *accesses = &plan->work[access->is_store ? LC_TERM_STORES : LC_TERM_LOADS];
  const double stride = is_scattered ? interleaving(state, access, places) : 0;
  if (stride > 0) {
    plan->is_interleaved = true;
    *accesses += values * state->vectors * lc_fmax(stride / lc_fmax(places, 1), 1);
    plan->work[LC_TERM_LANE_MOVES] += values * state->vectors * stride / 2;
  } else if (is_scattered) {
    *accesses += values * plan->lanes;
    plan->work[LC_TERM_LANE_MOVES] += values * plan->lanes;
  } else if (access->address_loops & plan->loops) {
    *accesses += values * state->memory_pieces;
    plan->work[LC_TERM_SPLIT_VECTORS] += values * state->split_pieces;
    plan->work[LC_TERM_LINE_CROSSINGS] += values * state->vectors * crossing_share(state, access);
  } else {
    *accesses += values;
  }
}

// The unrolled loops whose steps load some of the same elements, as those of a window do.
static lc_loop_set sliding_loops(const counter *state, const lc_access *load,
                                 lc_loop_set unrolled) {
  lc_loop_set sliding = 0;
  double inside = 0;
  LC_FOR_ENCLOSING(loop, state->node) {
    if (unrolled & load->address_loops & lc_loop_bit(loop)) {
      lc_region region;
      lc_region_init_stored(&region, load, unrolled & lc_loops_from(loop->depth));
      const double elements = lc_region_elements(&region);
      sliding |=
          region.is_exact && elements < inside * (double)loop->loop.extent ? lc_loop_bit(loop) : 0;
      inside = elements;
    }
  }
  return sliding;
}

// How many of a load's vectors are live at once. One that an unrolled loop uses again stays in a
// register, as do all that are loaded in between.
static double live_values(const counter *state, const lc_access *load, double places) {
  const lc_loop_set unrolled = state->block->body & ~state->plan.loops;
  const bool overlaps = places < lc_iterations(state->node, unrolled & load->address_loops);
  const lc_loop_set reusing =
      (unrolled & ~load->address_loops) | (overlaps ? sliding_loops(state, load, unrolled) : 0);
  if (!reusing || state->branches) {
    return 1;
  }
  const lc_loop_set inside = lc_loops_from(__builtin_ctzll(reusing) + 1);
  const bool is_wide = load->address_loops & state->plan.loops & state->block->body;
  return lc_iterations(state->node, inside & unrolled & load->address_loops) *
         (is_wide ? state->vectors : 1);
}

// Counts the extra address registers. Unrolled steps share one only if their addresses are a
// constant apart, which is not so if the index divides an outer loop's variable.
static void count_pointers(counter *state, const lc_access *access) {
  const lc_loop_set unrolled = state->block->body & ~state->plan.loops;
  lc_loop_set apart = 0;
  for (int i = 0; i < access->address.count; i++) {
    const lc_term *term = &access->address.terms[i];
    const lc_loop_set loops = term->loop ? 0 : lc_index_loops(term->inner);
    apart |= loops & ~state->block->body ? loops & unrolled : 0;
  }
  if (apart && (access->address_loops & lc_loop_bit(state->block->hot))) {
    const double pointers = lc_iterations(state->node, apart);
    state->plan.pointers += pointers;
    state->plan.work[LC_TERM_INDEX_DIVISIONS] += pointers * passes(state, access->address_loops);
  }
}

static void count_access(counter *state, const lc_access *access, lc_loop_set loops) {
  lc_vector_plan *plan = &state->plan;
  lc_region body;
  lc_region_init_stored(&body, access, state->block->body & ~plan->loops);
  // Nothing is shared from one side of a branch to the next.
  double places = state->branches
                      ? lc_iterations(state->node, state->block->body & ~plan->loops & loops) *
                            lc_access_elements(access)
                      : lc_region_elements(&body);
  places /= plan->loops ? lc_access_elements(access) : 1;  // A lane's few elements move as one.
  const bool has_lanes = (access->address_loops & plan->loops) != 0;
  const bool is_scattered = has_lanes && !lc_lanes_are_contiguous(plan, access);
  const double held =
      (double)access->buffer->stored_elements * (has_lanes ? state->vectors / plan->lanes : 1);
  if (!state->in_registers[access->buffer->id] || is_scattered ||
      held > state->device->vector_registers) {
    count_moves(state, access, passes(state, loops) * places, places, is_scattered);
  }
  count_index_divisions(state, access->address);
  count_pointers(state, access);

  const lc_node *hot = state->block->hot;
  const lc_loop_set hot_bit = lc_loop_bit(hot);
  const double values = places * (has_lanes && !(plan->loops & hot_bit) ? state->vectors : 1);
  const lc_access *store = state->node->block.store;
  const bool is_sum = state->node->block.accumulates && access->buffer == store->buffer;
  plan->body_values += values;
  if (hot_bit && !(loops & hot_bit)) {
    plan->accumulators += is_sum && access->is_store ? values : 0;
    plan->invariants += !is_sum && !access->is_store ? values : 0;
  } else if (!is_sum && !access->is_store) {
    plan->operands += lc_fmin(live_values(state, access, places), values);
  }
  if (access->is_store) {
    plan->scatters = is_scattered;
  } else if (!is_sum) {
    plan->contiguous_loads += has_lanes && !is_scattered;
    plan->broadcast_loads += !has_lanes;
    plan->gathered_loads += is_scattered;
  }
}

static void count_operation(counter *state, const lc_expr *expr, lc_loop_set loops) {
  double *work = state->plan.work;
  const lc_loop_set rolled = ~state->block->body;
  switch (expr->op) {
    case LC_OP_INDEX:
    case LC_OP_CONSTANT:
    case LC_OP_SCALAR:
    case LC_OP_AND:
    case LC_OP_OR:
      break;
    case LC_OP_TEST:  // Within straight-line code alone it is decided at compile time.
      work[LC_TERM_BRANCHES] += loops & rolled ? vector_count(state, loops) : 0;
      count_index_divisions(state, expr->index);
      break;
    case LC_OP_BRANCH:
    case LC_OP_WHEN:
      if (state->block->varies[expr->operands[0]->position] & rolled) {
        work[LC_TERM_BRANCHES] += scalar_count(state, loops);
      }
      break;
    case LC_OP_DIV:
    case LC_OP_MOD:
    case LC_OP_FLOOR_DIV:
    case LC_OP_FLOOR_MOD:
    case LC_OP_SQRT:
      work[LC_TERM_DIVISIONS] +=
          lc_dtypes[expr->dtype].is_float ? vector_count(state, loops) : lane_count(state, loops);
      break;
    case LC_OP_MATH:
    case LC_OP_CALL:
      work[LC_TERM_MATH_CALLS] += lane_count(state, loops);
      break;
    case LC_OP_MATRIX:
      work[LC_TERM_ARITHMETIC] += lane_count(state, loops) * lc_matrix_operations(expr) / 2 *
                                  lc_dtypes[expr->dtype].bytes /
                                  (state->plan.native_lanes * state->block->mix.element_bytes);
      break;
    default:
      if (!lc_is_fused_add(expr)) {  // Narrow floats are converted before and after.
        work[LC_TERM_ARITHMETIC] +=
            vector_count(state, loops) * (state->block->mix.makes_half ? 3 : 1);
      }
  }
}

static void count_latency(counter *state) {
  const lc_node *node = state->node;
  lc_vector_plan *plan = &state->plan;
  if (!node->block.accumulates) {
    return;
  }
  lc_loop_set hoisted = lc_loop_bit(state->block->hot);
  for (int i = 0; i < node->block.exprs.count; i++) {
    hoisted &= ~state->block->varies[i];
  }
  lc_loop_set inside = 0;
  lc_loop_set reduction = 0;
  LC_FOR_ENCLOSING(loop, node) {
    const lc_loop_set bit = lc_loop_bit(loop);
    if (hoisted & bit) {
      continue;
    }
    const bool reduces = !((node->block.store->loops | plan->loops) & bit);
    if (reduction && !reduces) {
      break;
    }
    *(reduces ? &reduction : &inside) |= bit;
  }
  if (!reduction) {
    return;
  }
  plan->chains = lc_fmax(lc_iterations(node, inside & ~plan->loops), 1) *
                 (inside & plan->loops ? state->vectors : 1);
  plan->chain_length = lc_iterations(node, reduction);
  const lc_op_mix *mix = &state->block->mix;
  const double run = plan->chains * lc_fmax(plan->chain_length, 1) * (mix->operations + 1);
  const double updates = lc_iterations(node, ~plan->loops & ~hoisted) * state->vectors;
  plan->work[LC_TERM_LATENCY] =
      updates / (plan->chains * lc_fmax(kReorderWindow / run, 1)) * (mix->has_float ? 1 : 0.25);
}

static void count_spills(counter *state) {
  lc_vector_plan *plan = &state->plan;
  const double hot_passes = lc_iterations(state->node, ~state->block->body & ~plan->loops) *
                            (plan->loops & ~state->block->body ? state->vectors : 1);
  // A vector that is wider than a register, and no power of two, passes from one basic block to
  // the next as scalars. So each pass puts the sums together, and takes them apart again.
  plan->carries_lanes_apart = state->block->is_marked_vector && plan->accumulators > 0 &&
                              state->vectors > 1 && !lc_is_power_of_two(plan->lanes);
  const double carried =
      plan->accumulators * (plan->carries_lanes_apart ? plan->lanes / state->vectors : 1);
  plan->work[LC_TERM_LANE_MOVES] += plan->carries_lanes_apart ? 2 * hot_passes * carried : 0;
  const double spare = state->device->vector_registers - plan->operands - carried;
  plan->work[LC_TERM_SPILLS] = hot_passes * lc_fmax(-spare, 0);
  plan->work[LC_TERM_LOADS] += hot_passes * lc_fmax(plan->invariants - lc_fmax(spare, 0), 0);
}

// Parallel loops become one loop in a function of its own, so LLVM hoists nothing out of just some.
static double unhoisted_work(const counter *state) {
  lc_loop_set parallel = 0;
  LC_FOR_ENCLOSING(loop, state->node) {
    parallel |= lc_runs_in_parallel(loop) ? lc_loop_bit(loop) : 0;
  }
  double hoisted = 0;
  double unhoisted = 0;
  for (int i = 0; parallel && i < state->node->block.exprs.count; i++) {
    hoisted += vector_count(state, state->block->varies[i]);
    unhoisted += vector_count(state, state->block->varies[i] | (parallel & ~state->plan.loops));
  }
  return lc_fmax(unhoisted / lc_fmax(hoisted, 1), 1);
}

lc_vector_plan lc_plan_vectors(const lc_analysis *analysis, const lc_node *node, lc_loop_set lanes,
                               double native_lanes) {
  const lc_block_analysis *block = &analysis->blocks[node->id];
  counter *state = &(counter){.node = node,
                              .block = block,
                              .device = analysis->device,
                              .in_registers = analysis->in_registers};
  for (int i = 0; i < node->block.exprs.count; i++) {
    const lc_expr *expr = node->block.exprs.items[i];
    state->branches |= expr->op == LC_OP_TEST && (block->varies[i] & ~block->body);
  }
  lc_vector_plan *plan = &state->plan;
  *plan = (lc_vector_plan){.loops = lanes,
                           .lanes = lc_fmax(lc_iterations(node, lanes), 1),
                           .native_lanes = native_lanes};
  const double whole = floor(plan->lanes / native_lanes);
  const double left = lc_fmin(lc_fmax(plan->lanes - whole * native_lanes, 0), 255);
  state->vectors = whole + (left > 0);
  state->memory_pieces = whole + __builtin_popcount((unsigned)left);
  const bool is_odd = left > 0 && (whole > 0 || state->memory_pieces > 1);
  state->split_pieces = block->is_marked_vector && is_odd ? state->memory_pieces - whole : 0;
  for (int i = 0; i < node->block.exprs.count; i++) {
    const lc_expr *expr = node->block.exprs.items[i];
    if (expr->access) {
      count_access(state, expr->access, state->block->varies[i]);
    } else {
      count_operation(state, expr, state->block->varies[i]);
    }
  }
  count_latency(state);
  count_spills(state);
  plan->unhoisted = unhoisted_work(state);
  for (int term = 0; term < LC_TERM_COUNT; term++) {
    plan->cycles += plan->work[term] * lc_nominal_cycles[term];
  }
  return *plan;
}
