// What a core executes for each block: the lanes that LLVM will choose, marked or not, and what
// loops, guards and stalls add.
#include <math.h>

#include "base/numbers.h"
#include "features/cpu/analysis.h"

// Instructions that the decoded-instruction cache holds.
static const double kCodeCache = 4096;
// LLVM's own vectorizers go no wider on Intel's cores, even with AVX-512.
static const double kUnmarkedVectorBytes = 32;
// Stores that wait in the core's queue, where a load can take them only whole.
static const double kStoreQueue = 64;
// LLVM leaves shorter loops to its SLP vectorizer.
enum { kShortestVectorLoop = 4 };

// Whether the block sums integers over the loop. Unlike a float sum, LLVM may reorder that into
// lanes.
static bool sums_integers_over(const lc_block_analysis *block, const lc_node *node,
                               const lc_node *loop) {
  return node->block.accumulates && !block->mix.has_float &&
         !(node->block.store->loops & lc_loop_bit(loop));
}

// The number of guards that cost a branch. One that depends only on unrolled loops, as the test for
// the first step of a short sum does, is decided at compile time.
static int guards_at_run_time(const lc_block_analysis *block, const lc_node *node) {
  int count = 0;
  for (const lc_guard *guard = node->block.guards; guard; guard = guard->next) {
    bool is_decided = true;
    for (int i = 0; i < guard->index.count; i++) {
      const lc_node *loop = guard->index.terms[i].loop;
      is_decided &= loop && (lc_loop_bit(loop) & block->body);
    }
    count += !is_decided;
  }
  return count;
}

// The loops whose steps may take different branches.
static lc_loop_set tested_loops(const lc_block_analysis *block, const lc_node *node) {
  lc_loop_set loops = 0;
  for (int i = 0; i < node->block.exprs.count; i++) {
    const lc_expr *expr = node->block.exprs.items[i];
    loops |= expr->op == LC_OP_TEST ? block->varies[i] : 0;
  }
  return loops;
}

// The hot loop, if LLVM's loop vectorizer can take it.
static lc_loop_set loop_lanes(const lc_analysis *analysis, const lc_node *node) {
  const lc_block_analysis *block = &analysis->blocks[node->id];
  const lc_node *hot = block->hot;
  const lc_loop_analysis *own = lc_analysis_of(analysis, hot);
  if (!hot->parent || hot->loop.extent < kShortestVectorLoop || own->has_inner_loop ||
      own->has_vector_loop) {
    return 0;
  }
  const lc_access *store = node->block.store;
  const bool is_fused = lc_runs_in_parallel(hot) && lc_runs_in_parallel(hot->parent);
  const bool is_integer_sum = sums_integers_over(block, node, hot);
  // Each lane gets its own copy of a buffer that lives in registers.
  const bool is_private =
      analysis->in_registers[store->buffer->id] && (store->loops & lc_loop_bit(hot));
  const bool is_possible =
      is_integer_sum || is_private || lc_index_scale_of(store->address, hot) != 0;
  return is_possible && !is_fused ? lc_loop_bit(hot) : 0;
}

// The unrolled loop that LLVM's SLP vectorizer can take: its stores are contiguous, and its lanes
// take the same branches.
static lc_loop_set body_lanes(const lc_analysis *analysis, const lc_node *node) {
  const lc_block_analysis *block = &analysis->blocks[node->id];
  const lc_loop_set candidates = block->body & ~tested_loops(block, node);
  const lc_access *store = node->block.store;
  LC_FOR_ENCLOSING(loop, node) {
    const bool is_integer_sum = loop == node->parent && sums_integers_over(block, node, loop);
    if ((candidates & lc_loop_bit(loop)) &&
        (is_integer_sum || lc_index_scale_of(store->address, loop) == 1)) {
      return lc_loop_bit(loop);
    }
  }
  return 0;
}

// LLVM's loop vectorizer goes first, and accepts any gain. So it may use gathers on a loop whose
// unrolled body the SLP vectorizer would have done far better with.
static void choose_plan(lc_analysis *analysis, const lc_node *node) {
  lc_block_analysis *block = &analysis->blocks[node->id];
  lc_loop_set marked = 0;
  LC_FOR_ENCLOSING(loop, node) {
    marked |= loop->loop.kind == LC_LOOP_VECTOR ? lc_loop_bit(loop) : 0;
  }
  block->is_marked_vector = marked != 0;
  block->hot_is_tested = tested_loops(block, node) & lc_loop_bit(block->hot);
  const double native_lanes = lc_native_lanes(analysis->device, &block->mix);
  const double own_lanes = lc_fmin(native_lanes, kUnmarkedVectorBytes / block->mix.element_bytes);
  block->plan = lc_plan_vectors(analysis, node, marked, marked ? native_lanes : own_lanes);
  if (marked || !node->block.store || guards_at_run_time(block, node)) {
    return;
  }
  for (int i = 0; i < 2 && !block->plan.loops; i++) {
    const lc_loop_set lanes = (i ? body_lanes : loop_lanes)(analysis, node);
    if (lanes) {
      const lc_vector_plan vectorized = lc_plan_vectors(analysis, node, lanes, own_lanes);
      block->vector_gains[i] = block->plan.cycles / lc_fmax(vectorized.cycles, 1);
      block->plan = block->vector_gains[i] > 1 ? vectorized : block->plan;
    }
  }
}

static void count_control(lc_analysis *analysis, const lc_node *node) {
  lc_block_analysis *block = &analysis->blocks[node->id];
  double *work = block->work;
  for (const lc_node *loop = block->hot; loop->parent; loop = loop->parent) {
    const double lanes = block->plan.loops & lc_loop_bit(loop) ? block->plan.native_lanes : 1;
    const double steps =
        lc_iterations(loop, ~(lc_loop_set)0) * ceil((double)loop->loop.extent / lanes);
    work[LC_TERM_LOOP_STEPS] += steps / lc_analysis_of(analysis, loop)->blocks;
  }
  work[LC_TERM_BRANCHES] +=
      guards_at_run_time(block, node) * lc_iterations(node, ~block->plan.loops);
  // Code that fits is fetched once for each run of the hot loop, if the rest has pushed it out.
  const double hot_share = lc_overflow(lc_analysis_of(analysis, block->hot)->code, kCodeCache);
  const double cold_share =
      lc_overflow(analysis->program->code, kCodeCache) / (double)lc_max(block->hot->loop.extent, 1);
  work[LC_TERM_CODE_FETCH] =
      lc_fmax(hot_share, cold_share) *
      (work[LC_TERM_ARITHMETIC] + work[LC_TERM_LOADS] + work[LC_TERM_STORES] +
       work[LC_TERM_LANE_MOVES] + work[LC_TERM_SPILLS] + work[LC_TERM_BRANCHES]);
}

// A vector load of what narrower or shifted stores have just written waits for them to retire.
static void count_stalls(lc_analysis *analysis, const lc_node *node) {
  lc_block_analysis *block = &analysis->blocks[node->id];
  for (int i = node->first_access; i < node->access_end; i++) {
    const lc_access *load = analysis->nest->accesses.items[i];
    const lc_buffer *buffer = load->buffer;
    const lc_access *store = buffer->accesses.items[0];
    if (load->is_store || !store->is_store || store->block->id >= node->id ||
        !buffer->home->parent || !(load->address_loops & block->plan.loops) ||
        !lc_lanes_are_contiguous(&block->plan, load)) {
      continue;
    }
    // The last block before this one that writes the buffer.
    for (int j = 0; j < buffer->accesses.count; j++) {
      const lc_access *other = buffer->accesses.items[j];
      store = other->is_store && other->block->id < node->id ? other : store;
    }
    const double stored_lanes = analysis->blocks[store->block->id].plan.lanes;
    if (stored_lanes != block->plan.lanes) {
      const double refills = lc_iterations(node, ~lc_loops_from(buffer->home->depth + 1));
      const double stores = lc_fmax((double)buffer->stored_elements / stored_lanes, 1);
      block->work[LC_TERM_FORWARDING_STALLS] +=
          refills * lc_fmin(stores, kStoreQueue) / kStoreQueue;
    }
  }
}

void lc_analyse_instructions(lc_analysis *analysis) {
  for (int b = 0; b < analysis->nest->blocks.count; b++) {
    const lc_node *node = analysis->nest->blocks.items[b];
    lc_block_analysis *block = &analysis->blocks[b];
    choose_plan(analysis, node);
    const double iterations = lc_fmax(lc_iterations(node, ~(lc_loop_set)0), 1);
    const double past_guards = lc_fmin(node->block.executions / iterations, 1);
    for (int term = 0; term < LC_TERM_COUNT; term++) {
      block->work[term] = block->plan.work[term] * past_guards;
    }
    count_control(analysis, node);
    count_stalls(analysis, node);
  }
}
