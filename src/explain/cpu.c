// The causes on a CPU.
#include <math.h>

#include "explain/account.h"
#include "features/cpu/analysis.h"
#include "nest/dump.h"

// A term's group, and what its work is a count of.
static const struct {
  lc_cause_group group;
  const char *unit;
} kTerms[LC_TERM_COUNT] = {
    [LC_TERM_ARITHMETIC] = {LC_GROUP_COMPUTE, "arithmetic instructions"},
    [LC_TERM_DIVISIONS] = {LC_GROUP_COMPUTE,
                           "divisions or roots, each several multiplications' time"},
    [LC_TERM_MATH_CALLS] = {LC_GROUP_COMPUTE, "calls of the math library, one for each element"},
    [LC_TERM_LATENCY] = {LC_GROUP_COMPUTE, "steps wait for the one before"},
    [LC_TERM_LOADS] = {LC_GROUP_MEMORY, "load instructions"},
    [LC_TERM_STORES] = {LC_GROUP_MEMORY, "store instructions"},
    [LC_TERM_LANE_MOVES] = {LC_GROUP_MEMORY, "lanes are moved into or out of vectors one by one"},
    [LC_TERM_SPLIT_VECTORS] = {LC_GROUP_MEMORY, "pieces of vectors are moved on their own"},
    [LC_TERM_LINE_CROSSINGS] = {LC_GROUP_MEMORY,
                                "vectors are unaligned, and lie in two cache lines"},
    [LC_TERM_SPILLS] = {LC_GROUP_MEMORY, "spills to the stack"},
    [LC_TERM_BRANCHES] = {LC_GROUP_OVERHEAD, "conditions are tested inside the loops"},
    [LC_TERM_INDEX_DIVISIONS] = {LC_GROUP_OVERHEAD, "divisions compute the indices of fused loops"},
    [LC_TERM_LOOP_STEPS] = {LC_GROUP_OVERHEAD, "loop steps"},
    [LC_TERM_CODE_FETCH] = {LC_GROUP_OVERHEAD, "instructions are decoded anew"},
    [LC_TERM_L2_LINES] = {LC_GROUP_MEMORY, "cache lines come from L2"},
    [LC_TERM_WRITE_BACKS] = {LC_GROUP_MEMORY, "cache lines are written back from L1"},
    [LC_TERM_L3_LINES] = {LC_GROUP_MEMORY, "cache lines come from L3"},
    [LC_TERM_MEMORY_LINES] = {LC_GROUP_MEMORY, "cache lines come from memory"},
    [LC_TERM_COLD_LINES] = {LC_GROUP_MEMORY, "cache lines of constants come from memory"},
    [LC_TERM_PAGE_WALKS] = {LC_GROUP_MEMORY, "accesses miss the TLB"},
    [LC_TERM_FORWARDING_STALLS] = {LC_GROUP_MEMORY,
                                   "vector loads wait for stores of another width"},
    [LC_TERM_LAUNCHES] = {LC_GROUP_OVERHEAD, "wake-ups of the thread pool, for a parallel loop"},
    [LC_TERM_ALLOCATIONS] = {LC_GROUP_OVERHEAD, "allocations of temporary buffers"},
    [LC_TERM_CALL] = {LC_GROUP_OVERHEAD, "calls"},
};

// The terms that vector instructions divide by their number of lanes.
static const int kPerLaneTerms[] = {LC_TERM_ARITHMETIC, LC_TERM_DIVISIONS, LC_TERM_LOADS,
                                    LC_TERM_STORES, LC_TERM_LOOP_STEPS};

// Two multiply-adds start in a cycle, and each takes four.
enum { kOverlappedSums = 8 };

typedef struct view {
  lc_account *account;
  const lc_analysis *analysis;
  const lc_node *node;
  const lc_block_analysis *block;
} view;

// How an access goes through memory, in elements: a run side by side, and then a jump.
typedef struct pattern {
  double run;
  double jump;
} pattern;

static pattern pattern_of(const lc_access *access) {
  pattern found = {lc_access_elements(access), 0};
  LC_FOR_ENCLOSING(loop, access->block) {
    const double stride = (double)lc_abs(lc_index_scale_of(access->address, loop));
    if (stride > found.run) {
      found.jump = stride;
      break;
    }
    found.run += stride * (double)(loop->loop.extent - 1);
  }
  return found;
}

// The share of each fetched cache line that the access uses; 1 if it is not strided.
static double useful_share(const view *state, const lc_access *access) {
  const double line = state->analysis->device->line_bytes / lc_dtypes[access->buffer->dtype].bytes;
  const pattern own = pattern_of(access);
  return own.jump > 0 ? lc_fmin(own.run / lc_fmin(own.jump, line), 1) : 1;
}

static const char *say_stride(const view *state, const lc_access *access) {
  const lc_dtype_info *type = &lc_dtypes[access->buffer->dtype];
  const double useful = useful_share(state, access) * state->analysis->device->line_bytes;
  return lc_say(state->account, "%s with a %s stride: %.3g useful %s in each cache line",
                lc_say_access(state->account, access),
                lc_say_bytes(state->account, pattern_of(access).jump * type->bytes),
                useful / type->bytes, type->text);
}

static const char *say_misses(const view *state, int term) {
  lc_account *account = state->account;
  const lc_cpu *device = state->analysis->device;
  const lc_culprit culprit = state->block->culprits[term];
  if (useful_share(state, culprit.access) < 1) {
    return say_stride(state, culprit.access);
  }
  const double bytes = lc_buffer_bytes(culprit.access->buffer);
  const double times = culprit.misses * device->line_bytes / lc_fmax(bytes, device->line_bytes);
  const char *subject = lc_say_access(account, culprit.access);
  if (term == LC_TERM_PAGE_WALKS) {
    const double jump =
        pattern_of(culprit.access).jump * lc_dtypes[culprit.access->buffer->dtype].bytes;
    return jump > 0 ? lc_say(account, "%s with a %s stride, across more pages than the TLB holds",
                             subject, lc_say_bytes(account, jump))
                    : lc_say(account, "%s across more pages than the TLB holds", subject);
  }
  const double capacity = term == LC_TERM_MEMORY_LINES ? device->l3_bytes
                          : term == LC_TERM_L3_LINES   ? device->l2_bytes
                                                       : device->l1_bytes;
  return times < 1.5
             ? lc_say(account, "%s once, all %s of it", subject, lc_say_bytes(account, bytes))
             : lc_say(account, "%s %s times over, as it does not stay in the %s cache", subject,
                      lc_say_count(account, times), lc_say_bytes(account, capacity));
}

static const char *say_lane_moves(const view *state) {
  const lc_vector_plan *plan = &state->block->plan;
  for (int i = state->node->first_access; i < state->node->access_end; i++) {
    const lc_access *access = state->analysis->nest->accesses.items[i];
    if ((access->address_loops & plan->loops) && !lc_lanes_are_contiguous(plan, access)) {
      return pattern_of(access).jump > 0
                 ? lc_say(state->account, "%s, so its vectors are gathered",
                          say_stride(state, access))
                 : lc_say(state->account, "%s at places that are not side by side",
                          lc_say_access(state->account, access));
    }
  }
  return lc_say(state->account, "The sums are in a vector of %g lanes, which is no power of two",
                plan->lanes);
}

static const char *math_function(const lc_block *block) {
  for (int i = 0; i < block->exprs.count; i++) {
    const lc_expr *expr = block->exprs.items[i];
    if ((expr->op == LC_OP_MATH || expr->op == LC_OP_CALL) && expr->callee) {
      return expr->callee;
    }
  }
  return "A function";
}

// The reason for the term's count, in words; or NULL if the count needs none.
static const char *say_reason(const view *state, int term) {
  lc_account *account = state->account;
  const lc_vector_plan *plan = &state->block->plan;
  const lc_access *store = state->node->block.store;
  switch (term) {
    case LC_TERM_LATENCY:
      return plan->chains >= kOverlappedSums
                 ? NULL
                 : lc_say(account,
                          "%s has %g independent sum%s at a time, where a core could overlap %d",
                          lc_buffer_name(store->buffer, account->arena), plan->chains,
                          plan->chains == 1 ? "" : "s", kOverlappedSums);
    case LC_TERM_CALL:
      return "Its part of the call itself, which checks its arguments";
    case LC_TERM_SPILLS:
      return lc_say(account, "%.0f vectors of sums and %.0f of operands do not fit %g registers",
                    plan->accumulators, plan->operands, state->analysis->device->vector_registers);
    case LC_TERM_STORES:
      return state->node->block.accumulates && plan->accumulators == 0
                 ? lc_say(account, "%s in every step of its sum, and not kept in registers",
                          lc_say_access(account, store))
                 : NULL;
    case LC_TERM_LANE_MOVES:
      return say_lane_moves(state);
    case LC_TERM_SPLIT_VECTORS:
      return lc_say(account, "%g lanes fill no register of %g evenly", plan->lanes,
                    plan->native_lanes);
    case LC_TERM_MATH_CALLS:
      return lc_say(account, "%s is not vector code", math_function(&state->node->block));
    case LC_TERM_CODE_FETCH:
      return lc_say(account, "Unrolling gives %s instructions, more than a core keeps decoded",
                    lc_say_count(account, state->analysis->program->code));
    default:
      return state->block->culprits[term].access ? say_misses(state, term) : NULL;
  }
}

// Moving lanes one by one also causes extra loads, or spills if the lanes are sums. This charges
// that time to the lane moves.
static void charge_lane_moves(const view *state, double *seconds) {
  const double *work = state->block->work;
  const bool is_carried = state->block->plan.carries_lanes_apart;
  const int term = is_carried ? LC_TERM_SPILLS : LC_TERM_LOADS;
  const double share = is_carried
                           ? 1
                           : lc_fmin(work[LC_TERM_LANE_MOVES] /
                                         lc_fmax(work[LC_TERM_LOADS] + work[LC_TERM_STORES], 1),
                                     1);
  seconds[LC_TERM_LANE_MOVES] += share * seconds[term];
  seconds[term] *= 1 - share;
}

// Adds the cause `idle_lanes`, and takes its seconds out of the terms'.
static void add_idle_lanes(const view *state, double *seconds, double scale) {
  const lc_vector_plan *plan = &state->block->plan;
  const double native = lc_native_lanes(state->analysis->device, &state->block->mix);
  const double used = plan->lanes / ceil(plan->lanes / plan->native_lanes);
  double idle = 0;
  for (size_t i = 0; i < sizeof kPerLaneTerms / sizeof *kPerLaneTerms; i++) {
    const double part = seconds[kPerLaneTerms[i]] * lc_fmax(1 - used / native, 0);
    seconds[kPerLaneTerms[i]] -= part;
    idle += part;
  }
  const char *how = state->block->is_marked_vector ? "The vector loop is too short"
                    : plan->loops
                        ? "No loop is vectorized, and LLVM takes narrower vectors by itself"
                        : "No loop is vectorized, so the code is scalar";
  lc_add_cause(
      state->account, state->node, "idle_lanes", LC_GROUP_COMPUTE, scale * idle,
      lc_say(state->account, "%s: an instruction uses %.3g of %g lanes", how, used, native));
}

// What the block would take on the cores that it has, if it had no flaw.
static double needed_seconds(const view *state, const double *seconds) {
  const lc_vector_plan *plan = &state->block->plan;
  const double native = lc_native_lanes(state->analysis->device, &state->block->mix);
  double needed = seconds[LC_TERM_MATH_CALLS];
  for (size_t i = 0; i < sizeof kPerLaneTerms / sizeof *kPerLaneTerms; i++) {
    needed += seconds[kPerLaneTerms[i]] * lc_fmin(plan->lanes / native, 1);
  }
  for (int term = 0; term < LC_TERM_COUNT; term++) {
    const lc_access *access = state->block->culprits[term].access;
    needed += access ? seconds[term] * useful_share(state, access) : 0;
  }
  return needed;
}

// Adds the cause `idle_cores`. Gives the share of the block's time that is left for other causes.
static double add_idle_cores(const view *state, const double *seconds) {
  const double threads = state->analysis->device->threads;
  const double busy = state->block->busy_threads;
  double total = 0;
  for (int term = 0; term < LC_TERM_LAUNCHES; term++) {
    total += seconds[term];
  }
  const double share = lc_idle_share(total, needed_seconds(state, seconds), threads / busy);
  const char *why = busy > 1 ? "The parallel loop does not divide evenly among the threads"
                             : "No loop runs in parallel";
  lc_add_cause(state->account, state->node, "idle_cores", LC_GROUP_COMPUTE, share * total,
               lc_say(state->account, "%s: %.3g of %g cores %s busy", why, busy, threads,
                      busy > 1 ? "are" : "is"));
  return 1 - share;
}

static void add_block(const view *state) {
  lc_account *account = state->account;
  double *seconds = account->seconds + (size_t)state->node->id * LC_TERM_COUNT;
  charge_lane_moves(state, seconds);
  const double left = add_idle_cores(state, seconds);
  add_idle_lanes(state, seconds, left);
  for (int term = 0; term < LC_TERM_COUNT; term++) {
    if (seconds[term] > 0) {
      const char *reason = say_reason(state, term);
      const double count = term == LC_TERM_CALL ? 0 : state->block->work[term];
      lc_add_cause(account, state->node, lc_term_name(LC_CPU, term), kTerms[term].group,
                   seconds[term] * (term < LC_TERM_LAUNCHES ? left : 1),
                   lc_say_cause(account, reason, count, kTerms[term].unit));
    }
  }
}

void lc_find_cpu_memory_roof(lc_roofline *roofline, const lc_cpu *device) {
  const int level =
      (roofline->bytes > device->threads * device->l2_bytes) +
      (roofline->bytes > lc_fmax(device->l3_bytes, device->threads * device->l2_bytes));
  const int terms[] = {LC_TERM_L2_LINES, LC_TERM_L3_LINES, LC_TERM_MEMORY_LINES};
  roofline->level = (const char *[]){"L2", "L3", "memory"}[level];
  roofline->bytes_per_second =
      device->line_bytes * device->threads / lc_unit_seconds(device, terms[level]);
}

static void find_roofs(lc_roofline *roofline, const lc_analysis *analysis) {
  const lc_cpu *device = analysis->device;
  const lc_block_analysis *busiest = analysis->blocks;
  for (int b = 1; b < analysis->nest->blocks.count; b++) {
    const lc_block_analysis *each = &analysis->blocks[b];
    busiest = each->work[LC_TERM_ARITHMETIC] > busiest->work[LC_TERM_ARITHMETIC] ? each : busiest;
  }
  roofline->operations_per_second = 2 * lc_native_lanes(device, &busiest->mix) * device->threads /
                                    lc_unit_seconds(device, LC_TERM_ARITHMETIC);
  lc_find_cpu_memory_roof(roofline, device);
}

void lc_account_for_cpu(lc_account *account, const lc_cpu *device, lc_arena *scratch) {
  const lc_analysis analysis = lc_cpu_analyse(account->nest, device, scratch);
  if (scratch->failed) {
    return;
  }
  for (int b = 0; b < account->nest->blocks.count; b++) {
    add_block(&(view){account, &analysis, account->nest->blocks.items[b], &analysis.blocks[b]});
  }
  find_roofs(&account->roofline, &analysis);
}
