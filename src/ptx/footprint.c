// Cuts a kernel down to what decides where it stores in global memory. A product's main loop is no
// part of that, so this runs quickly for all blocks of a launch that is too large to run whole. It
// shows every element that two blocks write or that none writes, and which block gives which
// result.
#include "ptx/program.h"

typedef struct graph {
  const lc_ptx_instruction *code;
  int length;
  int *rank;  // In a depth-first walk back from the exit, which has the highest; 0 if not reached.
  int *join;  // Where all ways on from an instruction meet again: its immediate post-dominator.
} graph;

static int successors_of(const graph *flow, int at, int *next) {
  const lc_ptx_instruction *in = &flow->code[at];
  int count = 0;
  if (in->operation == LC_PTX_BRA) {
    next[count++] = in->target;
  }
  if (in->operation != LC_PTX_EXIT && (in->operation != LC_PTX_BRA || in->is_guarded)) {
    next[count++] = at + 1;
  }
  return count;
}

// Fills `order` in, by rank. False if some instruction never leads to the exit.
static bool rank_from_exit(graph *flow, lc_arena *scratch, int *order) {
  // Lists of predecessors. Edge 2 * at + i + 1 is the i-th that leaves `at`.
  int *first_edge = LC_NEW(scratch, int, flow->length);
  int *next_edge = LC_NEW(scratch, int, 2 * flow->length + 1);
  int *stack = LC_NEW(scratch, int, flow->length);
  if (scratch->failed) {
    return false;
  }
  for (int at = 0; at < flow->length; at++) {
    int next[2];
    for (int i = successors_of(flow, at, next) - 1; i >= 0; i--) {
      next_edge[2 * at + i + 1] = first_edge[next[i]];
      first_edge[next[i]] = 2 * at + i + 1;
    }
  }
  int ranked = 0;
  stack[0] = flow->length - 1;
  for (int depth = 1; depth;) {
    const int at = stack[depth - 1];
    const int edge = first_edge[at];
    if (!edge) {
      order[ranked] = at;
      flow->rank[at] = ++ranked;
      depth--;
      continue;
    }
    first_edge[at] = next_edge[edge];
    if (!flow->rank[(edge - 1) / 2]) {
      flow->rank[stack[depth++] = (edge - 1) / 2] = -1;
    }
  }
  return ranked == flow->length;
}

static int meet(const graph *flow, int one, int other) {
  while (one != other) {
    int *lower = flow->rank[one] < flow->rank[other] ? &one : &other;
    *lower = flow->join[*lower];
  }
  return one;
}

// As in Cooper, Harvey and Kennedy's "A Simple, Fast Dominance Algorithm".
static void find_joins(graph *flow, const int *order) {
  for (int at = 0; at < flow->length; at++) {
    flow->join[at] = at == flow->length - 1 ? at : -1;
  }
  for (bool changed = true; changed;) {
    changed = false;
    for (int place = flow->length - 2; place >= 0; place--) {
      int next[2];
      int join = -1;
      for (int i = successors_of(flow, order[place], next) - 1; i >= 0; i--) {
        if (flow->join[next[i]] >= 0) {
          join = join < 0 ? next[i] : meet(flow, join, next[i]);
        }
      }
      changed |= join != flow->join[order[place]];
      flow->join[order[place]] = join;
    }
  }
}

// Whether the branch decides if some kept instruction runs.
static bool steers(const graph *flow, int branch, const bool *is_kept) {
  int next[2];
  for (int i = successors_of(flow, branch, next) - 1; i >= 0; i--) {
    for (int at = next[i]; at != flow->join[branch]; at = flow->join[at]) {
      if (is_kept[at]) {
        return true;
      }
    }
  }
  return false;
}

static bool stores_globally(const lc_ptx_instruction *in) {
  return lc_ptx_stored_address(in) && lc_ptx_may_be_in(in, LC_PTX_GLOBAL);
}

static bool is_wanted(const graph *flow, int at, const bool *is_kept, const bool *is_needed) {
  const lc_ptx_instruction *in = &flow->code[at];
  bool wanted = stores_globally(in) || (in->operation == LC_PTX_BRA && steers(flow, at, is_kept));
  for (int i = 0; i < in->writes; i++) {
    wanted |= is_needed[in->operands[i].slot];
  }
  return wanted;
}

// False if the instruction's result depends on memory or on other threads.
static bool need_sources(const lc_ptx_instruction *in, bool *is_needed) {
  const bool stores = stores_globally(in);
  for (int i = in->writes; i < in->operand_count; i++) {
    const bool is_stride = in->operation == LC_PTX_WMMA_STORE && i == in->operand_count - 1;
    if (!in->operands[i].is_constant && (!stores || in->operands[i].is_address || is_stride)) {
      is_needed[in->operands[i].slot] = true;
    }
  }
  if (in->is_guarded && !in->guard.is_constant) {
    is_needed[in->guard.slot] = true;
  }
  const bool is_arithmetic = in->operation < LC_PTX_LD && !in->takes_carry;
  return is_arithmetic || in->operation == LC_PTX_BRA || (stores && in->operation != LC_PTX_ATOM);
}

bool lc_ptx_slice(const lc_ptx_kernel *kernel, lc_arena *scratch, bool *is_kept, int *onward) {
  graph flow = {kernel->code, kernel->length, LC_NEW(scratch, int, kernel->length), onward};
  int *order = LC_NEW(scratch, int, kernel->length);
  bool *is_needed = LC_NEW(scratch, bool, kernel->register_count);
  if (scratch->failed || !rank_from_exit(&flow, scratch, order)) {
    return false;
  }
  find_joins(&flow, order);
  for (bool changed = true; changed;) {
    changed = false;
    for (int at = kernel->length - 1; at >= 0; at--) {
      if (!is_kept[at] && is_wanted(&flow, at, is_kept, is_needed)) {
        changed = is_kept[at] = true;
        if (!need_sources(&kernel->code[at], is_needed)) {
          return false;
        }
      }
    }
  }
  is_kept[kernel->length - 1] = true;
  for (int place = kernel->length - 2; place >= 0; place--) {  // A join comes before its own.
    const int join = onward[order[place]];
    onward[order[place]] = is_kept[join] ? join : onward[join];
  }
  return true;
}
