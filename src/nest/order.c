// Sorts commuting operands and independent nodes by hashes that do not depend on names. A buffer of
// the program's own is hashed by what has been written to it.
#include <string.h>

#include "base/random.h"
#include "nest/passes.h"

static uint64_t hash_text(uint64_t hash, const char *text) {
  for (; text && *text; text++) {
    hash = hash * 131 + (unsigned char)*text;
  }
  return hash;
}

// Leaves out guards that always hold.
static lc_guard *live_guards(lc_arena *arena, const lc_guard *guards, uint64_t *hash) {
  lc_guard *live = NULL;
  for (const lc_guard *guard = guards; guard; guard = guard->next) {
    lc_guard *copy = lc_index_range(guard->index).high < 0 ? NULL : LC_NEW(arena, lc_guard, 1);
    if (!copy) {
      continue;
    }
    const uint64_t own = lc_index_hash(guard->index);
    lc_guard **link = &live;
    while (*link && lc_index_hash((*link)->index) < own) {
      link = &(*link)->next;
    }
    *copy = (lc_guard){guard->index, *link};
    *link = copy;
    *hash += lc_hash_mix(own, 0);
  }
  return live;
}

// `hash` is the same across equal programs. `identity` also tells equal-looking buffers apart.
static void hash_expr(lc_arena *arena, lc_expr *expr, int visit) {
  if (expr->visit == visit) {
    return;
  }
  expr->visit = visit;
  expr->copy = NULL;
  for (int i = 0; i < expr->count; i++) {
    hash_expr(arena, expr->operands[i], visit);
  }
  if (lc_ops[expr->op].commutes && expr->operands[0]->hash > expr->operands[1]->hash) {
    lc_expr *first = expr->operands[1];
    expr->operands[1] = expr->operands[0];
    expr->operands[0] = first;
  }
  uint64_t own = 0;
  memcpy(&own, &expr->constant, sizeof own);
  if (expr->op == LC_OP_INDEX || expr->op == LC_OP_TEST) {
    own = lc_index_hash(expr->index);
  }
  uint64_t hash =
      lc_hash_mix(hash_text(expr->op * LC_DTYPE_COUNT + expr->dtype, expr->callee), own);
  lc_access *access = expr->access;
  if (access) {
    access->guards = live_guards(arena, access->guards, &hash);
    for (int i = 0; i < access->buffer->rank; i++) {
      hash = lc_hash_mix(hash + (access->tile ? access->tile[i] : 1),
                         lc_index_hash(access->indices[i]));
    }
  }
  expr->hash = hash + (access ? access->buffer->hash : 0);
  expr->identity = hash + (access ? lc_hash_mix(0, access->buffer->serial) : 0);
  for (int i = 0; i < expr->count; i++) {
    expr->hash = lc_hash_mix(expr->hash, expr->operands[i]->hash);
    expr->identity = lc_hash_mix(expr->identity, expr->operands[i]->identity);
  }
}

// Gives the block its own copy of the expression, in which equal parts are one.
static lc_expr *list_expr(lc_arena *arena, lc_expr *expr, lc_node *block, lc_map *listed) {
  if (!expr->copy) {
    expr->copy = lc_map_get(listed, expr->identity);
  }
  if (expr->copy) {
    return expr->copy;
  }
  lc_expr *copy = LC_NEW(arena, lc_expr, 1);
  lc_expr **operands = LC_NEW(arena, lc_expr *, expr->count);
  lc_access *access = expr->access ? LC_NEW(arena, lc_access, 1) : NULL;
  for (int i = 0; !arena->failed && i < expr->count; i++) {
    operands[i] = list_expr(arena, expr->operands[i], block, listed);
  }
  if (arena->failed) {
    return NULL;
  }
  *copy = *expr;
  copy->operands = operands;
  copy->access = access;
  copy->position = block->block.exprs.count;
  if (access) {
    *access = *expr->access;
    access->block = block;
    *(access->is_store ? &block->written_buffers : &block->read_buffers) |=
        (uint64_t)1 << access->buffer->serial % 64;
  }
  if (expr->op == LC_OP_CALL) {  // It may touch anything.
    block->written_buffers = ~(uint64_t)0;
  }
  lc_map_put(listed, arena, expr->identity, copy);
  lc_list_push(&block->block.exprs, arena, copy);
  expr->copy = copy;
  return copy;
}

static void normalize_block(lc_nest *nest, lc_node *node) {
  lc_arena *arena = &nest->arena;
  lc_block *block = &node->block;
  hash_expr(arena, block->statement, ++nest->visits);
  node->hash = block->statement->hash;
  block->guards = live_guards(arena, block->guards, &node->hash);
  lc_map listed = {0};
  block->statement = list_expr(arena, block->statement, node, &listed);
  for (int i = 0; i < block->exprs.count; i++) {
    const lc_access *access = ((lc_expr *)block->exprs.items[i])->access;
    if (access && access->is_store) {
      access->buffer->hash = lc_hash_mix(access->buffer->hash, node->hash);
    }
  }
}

// Unlinks the node of lowest hash among those that depend on no earlier one.
static lc_node *take_next(lc_node **nodes) {
  lc_node **best = nodes;
  uint64_t read = 0;
  uint64_t written = 0;
  for (lc_node **link = nodes; *link && ~written; link = &(*link)->next) {
    const lc_node *node = *link;
    const bool is_free =
        !(node->written_buffers & (read | written)) && !(node->read_buffers & written);
    if (is_free && node->hash < (*best)->hash) {
      best = link;
    }
    read |= node->read_buffers;
    written |= node->written_buffers;
  }
  lc_node *node = *best;
  *best = node->next;
  node->next = NULL;
  return node;
}

static void normalize_node(lc_nest *nest, lc_node *node) {
  if (!node->is_loop) {
    normalize_block(nest, node);
    return;
  }
  for (lc_node *child = node->first_child; child; child = child->next) {
    normalize_node(nest, child);
    node->read_buffers |= child->read_buffers;
    node->written_buffers |= child->written_buffers;
  }
  node->hash =
      lc_hash_mix(node->loop.kind + LC_LOOP_KIND_COUNT * node->loop.ahead, node->loop.extent) +
      node->loop.is_asynchronous;
  lc_node *waiting = node->first_child;
  for (lc_node **link = &node->first_child; waiting; link = &(*link)->next) {
    *link = take_next(&waiting);
    node->hash = lc_hash_mix(node->hash, (*link)->hash);
  }
}

void lc_normalize_order(lc_nest *nest) {
  int parameters = 0;
  for (int i = 0; i < nest->buffers.count; i++) {
    lc_buffer *buffer = nest->buffers.items[i];
    const int position = buffer->scope == LC_SCOPE_PARAMETER ? ++parameters : 0;
    buffer->hash = lc_hash_mix(buffer->scope * LC_DTYPE_COUNT + buffer->dtype, position) +
                   ((uint64_t)buffer->is_swizzled << 32) + (buffer->row_factor << 16) +
                   buffer->row_offset;
    for (int dimension = 0; dimension < buffer->rank; dimension++) {
      buffer->hash = lc_hash_mix(buffer->hash, buffer->shape[dimension]);
    }
  }
  normalize_node(nest, &nest->root);
}
