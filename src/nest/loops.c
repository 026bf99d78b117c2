// Brings loops to one form, whatever splits and fusions led to them. Each step puts new loops in
// the place of old ones and rewrites the indices, so an index that several blocks share may be
// rewritten twice without harm.
#include "base/numbers.h"
#include "nest/passes.h"

typedef struct rewriter {
  lc_nest *nest;
  lc_list indices;  // Of lc_index *, in program order. Nodes keep their range in the access fields.
  lc_list guards;
} rewriter;

static void collect_index(rewriter *state, lc_index *index) {
  if (index->count) {
    lc_list_push(&state->indices, &state->nest->arena, index);
  }
}

static void collect_guards(rewriter *state, lc_guard *guards, const lc_guard *end) {
  for (lc_guard *guard = guards; guard && guard != end; guard = guard->next) {
    collect_index(state, &guard->index);
    lc_list_push(&state->guards, &state->nest->arena, guard);
  }
}

static void collect_expr(rewriter *state, lc_expr *expr, const lc_block *block) {
  if (expr->visit == state->nest->visits) {
    return;
  }
  expr->visit = state->nest->visits;
  if (expr->op == LC_OP_INDEX || expr->op == LC_OP_TEST) {
    collect_index(state, &expr->index);
  }
  if (expr->access) {
    for (int i = 0; i < expr->access->buffer->rank; i++) {
      collect_index(state, &expr->access->indices[i]);
    }
    collect_guards(state, expr->access->guards, block->guards);
  }
  for (int i = 0; i < expr->count; i++) {
    collect_expr(state, expr->operands[i], block);
  }
}

static void collect_node(rewriter *state, lc_node *node) {
  node->first_access = state->indices.count;
  if (!node->is_loop) {
    state->nest->visits++;
    collect_guards(state, node->block.guards, NULL);
    collect_expr(state, node->block.statement, &node->block);
  }
  for (lc_node *child = node->first_child; child; child = child->next) {
    collect_node(state, child);
  }
  node->access_end = state->indices.count;
}

static lc_node *loop_like(rewriter *state, const lc_node *model, int64_t extent) {
  lc_node *loop = lc_node_create(state->nest, true, model->name);
  if (loop) {
    loop->loop = model->loop;
    loop->loop.extent = extent;
    loop->first_access = model->first_access;
    loop->access_end = model->access_end;
  }
  return loop;
}

// Puts the chain from `top` to `bottom` where the chain from `old_top` to `old_bottom` was.
static void substitute(rewriter *state, const lc_node *old_top, const lc_node *old_bottom,
                       lc_node *top, lc_node *bottom, lc_index value) {
  lc_node **link = &old_top->parent->first_child;
  while (*link != old_top) {
    link = &(*link)->next;
  }
  *link = top;
  top->parent = old_top->parent;
  top->next = old_top->next;
  bottom->first_child = old_bottom->first_child;
  for (lc_node *child = bottom->first_child; child; child = child->next) {
    child->parent = bottom;
  }
  const lc_replacement replacements[] = {{old_bottom, value}, {old_top, lc_index_constant(0)}};
  for (int i = top->first_access; i < top->access_end; i++) {
    lc_index *index = state->indices.items[i];
    *index =
        lc_index_replace(&state->nest->arena, *index, replacements, 1 + (old_top != old_bottom));
  }
}

// Whether the index sees the two loops only as `outer * extent + inner`, modulo `modulus` if that
// is positive.
static bool moves_as_one(lc_index index, const lc_node *outer, const lc_node *inner,
                         int64_t modulus) {
  int64_t gap = 0;
  for (int i = 0; i < index.count; i++) {
    const lc_term *term = &index.terms[i];
    if (term->loop == outer) {
      gap += term->scale;
    } else if (term->loop == inner) {
      gap -= term->scale * inner->loop.extent;
    } else if (!term->loop && !moves_as_one(term->inner, outer, inner,
                                            term->atom == LC_ATOM_REMAINDER ? term->divisor : 0)) {
      return false;
    }
  }
  return (modulus ? gap % modulus : gap) == 0;
}

static lc_node *merge_with_child(rewriter *state, const lc_node *outer) {
  const lc_node *inner = outer->first_child;
  const double extent =
      (double)outer->loop.extent * (inner->is_loop ? (double)inner->loop.extent : 0);
  if (inner->next || extent == 0 || extent > (double)LC_INDEX_LIMIT ||
      inner->loop.kind != outer->loop.kind || inner->loop.ahead != outer->loop.ahead ||
      inner->loop.is_asynchronous != outer->loop.is_asynchronous) {
    return NULL;
  }
  for (int i = outer->first_access; i < outer->access_end; i++) {
    if (!moves_as_one(*(lc_index *)state->indices.items[i], outer, inner, 0)) {
      return NULL;
    }
  }
  lc_node *merged = loop_like(state, outer, outer->loop.extent * inner->loop.extent);
  if (merged) {
    merged->loop.last_source = inner->loop.last_source;
    substitute(state, outer, inner, merged, merged, lc_index_loop(&state->nest->arena, merged));
  }
  return merged;
}

// How many iterations of `loop` can get past the guards to some block in `node`.
static int64_t useful_extent(const lc_node *node, const lc_node *loop) {
  int64_t extent = node->is_loop ? 0 : loop->loop.extent;
  for (const lc_node *child = node->first_child; child && extent < loop->loop.extent;
       child = child->next) {
    extent = lc_max(extent, useful_extent(child, loop));
  }
  for (const lc_guard *guard = node->is_loop ? NULL : node->block.guards; guard;
       guard = guard->next) {
    const int64_t scale = lc_index_scale_of(guard->index, loop);
    if (scale > 0) {
      extent = lc_min(extent, -lc_floor_div(lc_index_range(guard->index).low, scale));
    }
  }
  return extent;
}

// Undoes the padding of a split by a factor that does not divide.
static lc_node *trim(rewriter *state, const lc_node *loop) {
  if (lc_is_thread_binding(loop->loop.kind)) {  // Idle threads still take their place.
    return NULL;
  }
  const int64_t extent = useful_extent(loop, loop);
  lc_node *trimmed =
      extent > 0 && extent < loop->loop.extent ? loop_like(state, loop, extent) : NULL;
  if (trimmed) {
    substitute(state, loop, loop, trimmed, trimmed, lc_index_loop(&state->nest->arena, trimmed));
    // A guard that now always holds must not keep its loops from merging.
    for (int i = 0; i < state->guards.count; i++) {
      lc_guard *guard = state->guards.items[i];
      guard->index = lc_index_range(guard->index).high < 0 ? lc_index_constant(-1) : guard->index;
    }
  }
  return trimmed;
}

static void merge_loops(rewriter *state, const lc_node *parent) {
  for (lc_node *node = parent->first_child; node; node = node->next) {
    if (!node->is_loop) {
      continue;
    }
    merge_loops(state, node);
    for (lc_node *better = node; better;) {
      node = better;
      better = merge_with_child(state, node);
      better = better ? better : trim(state, node);
    }
  }
}

// The smallest inner extent that takes the outer part of `loop` out of a quotient or remainder,
// if that is below `best`.
static int64_t split_factor(lc_index index, const lc_node *loop, int64_t best) {
  for (int i = 0; i < index.count; i++) {
    const lc_term *term = &index.terms[i];
    if (term->loop) {
      continue;
    }
    best = split_factor(term->inner, loop, best);
    const int64_t scale = term->atom == LC_ATOM_UNKNOWN ? 0 : lc_index_scale_of(term->inner, loop);
    const int64_t factor = term->divisor / lc_gcd(term->divisor, scale);
    if (factor > 1 && factor < best && loop->loop.extent % factor == 0) {
      best = factor;
    }
  }
  return best;
}

// Gives the outer of the two new loops, or NULL.
static lc_node *split(rewriter *state, const lc_node *loop) {
  int64_t factor = loop->loop.extent;
  for (int i = loop->first_access; state->indices.items && i < loop->access_end; i++) {
    factor = split_factor(*(lc_index *)state->indices.items[i], loop, factor);
  }
  if (factor == loop->loop.extent) {
    return NULL;
  }
  lc_node *outer = loop_like(state, loop, loop->loop.extent / factor);
  lc_node *inner = loop_like(state, loop, factor);
  if (!outer || !inner) {
    return NULL;
  }
  outer->first_child = inner;
  inner->parent = outer;
  lc_arena *arena = &state->nest->arena;
  const lc_index value =
      lc_index_add(arena, lc_index_loop(arena, inner), factor, lc_index_loop(arena, outer));
  substitute(state, loop, loop, outer, inner, value);
  return outer;
}

static bool split_loops(rewriter *state, const lc_node *parent) {
  bool changed = false;
  for (lc_node *node = parent->first_child; node; node = node->next) {
    for (lc_node *outer = node->is_loop ? split(state, node) : NULL; outer;
         outer = split(state, node)) {
      node = outer;
      changed = true;
    }
    changed |= split_loops(state, node);
  }
  return changed;
}

static bool has_division(const rewriter *state) {
  for (int i = 0; i < state->indices.count; i++) {
    const lc_index *index = state->indices.items[i];
    // Terms sort by key, and a loop's key is small.
    if (index->count && !index->terms[index->count - 1].loop) {
      return true;
    }
  }
  return false;
}

// A loop that starts a kernel or a pipeline has its cost even with one iteration.
static bool is_idle(const lc_node *loop) {
  bool starts_kernel = lc_is_thread_binding(loop->loop.kind);
  for (const lc_node *outer = loop->parent; starts_kernel && outer; outer = outer->parent) {
    starts_kernel = !lc_is_thread_binding(outer->loop.kind);
  }
  return loop->loop.extent == 1 && !starts_kernel && !loop->loop.ahead;
}

static void drop_idle_loops(lc_node *parent) {
  lc_node **link = &parent->first_child;
  while (*link) {
    lc_node *node = *link;
    node->parent = parent;
    if (!node->is_loop) {
      link = &node->next;
    } else if (is_idle(node) && node->first_child) {
      lc_node *last = node->first_child;
      while (last->next) {
        last = last->next;
      }
      last->next = node->next;
      *link = node->first_child;
    } else {
      drop_idle_loops(node);
      if (node->first_child) {
        link = &node->next;
      } else {
        *link = node->next;
      }
    }
  }
}

static void trim_loops(rewriter *state, const lc_node *parent) {
  for (lc_node *node = parent->first_child; node; node = node->next) {
    lc_node *trimmed = node->is_loop ? trim(state, node) : NULL;
    node = trimmed ? trimmed : node;
    trim_loops(state, node);
  }
}

void lc_drop_idle_iterations(lc_nest *nest) {
  if (nest->has_guarded_block) {
    rewriter state = {.nest = nest};
    collect_node(&state, &nest->root);
    trim_loops(&state, &nest->root);
  }
  drop_idle_loops(&nest->root);
}

void lc_normalize_loops(lc_nest *nest) {
  // A round exposes one more layer of nested divisions; real schedules have two or three.
  enum { kMaxRounds = 16 };
  rewriter state = {.nest = nest};
  collect_node(&state, &nest->root);
  merge_loops(&state, &nest->root);
  for (int round = 0;
       round < kMaxRounds && has_division(&state) && split_loops(&state, &nest->root); round++) {
    merge_loops(&state, &nest->root);
  }
  drop_idle_loops(&nest->root);
}
