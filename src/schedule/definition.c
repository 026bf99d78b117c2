#include "schedule/definition.h"

#include <string.h>

#include "base/error.h"
#include "nest/expr.h"

// Shared parts are visited at each use, which could take exponential time.
enum { kMostVisits = 4096 };

// A block, and the loops of several iterations around it, from the outside in.
typedef struct placed_block {
  const lc_node *node;
  const lc_expr *store;
  int rank;
  const lc_node *loops[LC_MAX_AXES];
} placed_block;

static int position_of(const placed_block *block, const lc_node *loop) {
  for (int i = 0; i < block->rank; i++) {
    if (block->loops[i] == loop) {
      return i;
    }
  }
  return -1;
}

static bool uses_own_loops(const placed_block *block, lc_index index) {
  bool is_own = true;
  for (int i = 0; is_own && i < index.count; i++) {
    const lc_term *term = &index.terms[i];
    is_own = term->loop ? position_of(block, term->loop) >= 0
                        : term->atom != LC_ATOM_UNKNOWN && uses_own_loops(block, term->inner);
  }
  return is_own;
}

// Gives NULL, or else why the primitives cannot take the expression.
static const char *find_obstacle(const placed_block *block, const lc_expr *expr, int *room) {
  const lc_access *access = expr->access;
  if (--*room < 0) {
    return "is too large";
  }
  if (expr->op == LC_OP_CALL || expr->op == LC_OP_MATRIX || (access && access->tile) ||
      (expr->op == LC_OP_STORE) != (expr == block->store)) {
    return "is not one store of one element";
  }
  bool is_own =
      (expr->op != LC_OP_INDEX && expr->op != LC_OP_TEST) || uses_own_loops(block, expr->index);
  for (int i = 0; access && i < access->buffer->rank; i++) {
    is_own &= uses_own_loops(block, access->indices[i]);
  }
  const char *obstacle = is_own ? NULL : "has an index that its own loops do not settle";
  for (int i = 0; !obstacle && i < expr->count; i++) {
    obstacle = find_obstacle(block, expr->operands[i], room);
  }
  return obstacle;
}

static const char *place(const lc_node *node, placed_block *block) {
  *block = (placed_block){.node = node, .store = node->block.statement};
  if (node->block.guards || block->store->op == LC_OP_WHEN) {
    return "is under a condition";
  }
  for (const lc_node *loop = node->parent; loop->parent; loop = loop->parent) {
    if (loop->loop.kind != LC_LOOP_SERIAL || loop->loop.extent < 1 ||
        loop->loop.extent > INT32_MAX) {
      return "is in a loop that is not serial, or has no iteration or over 2^31";
    }
    if (loop->loop.extent > 1) {
      if (block->rank == LC_MAX_AXES) {
        return "is in more than 32 loops";
      }
      memmove(block->loops + 1, block->loops, block->rank++ * sizeof(const lc_node *));
      block->loops[0] = loop;
    }
  }
  int room = kMostVisits;
  return find_obstacle(block, block->store, &room);
}

// The loop that the index is, or NULL.
static const lc_node *loop_of(lc_index index) {
  return index.count == 1 && !index.constant && index.terms[0].scale == 1 ? index.terms[0].loop
                                                                          : NULL;
}

// Whether each index is a loop of its own over the whole dimension. `others` gets the other loops.
static bool stores_whole(const placed_block *block, uint64_t *others) {
  const lc_access *store = block->store->access;
  *others = ((uint64_t)1 << block->rank) - 1;
  for (int i = 0; i < store->buffer->rank; i++) {
    const int axis = position_of(block, loop_of(store->indices[i]));
    const bool is_zero = !store->indices[i].count && !store->indices[i].constant;
    if ((axis < 0 ? !is_zero : !(*others >> axis & 1)) ||
        (axis < 0 ? 1 : block->loops[axis]->loop.extent) != store->buffer->shape[i]) {
      return false;
    }
    *others &= ~(axis < 0 ? 0 : (uint64_t)1 << axis);
  }
  return true;
}

static bool reads(const lc_expr *expr, const lc_buffer *buffer) {
  bool found = expr->access && expr->access->buffer == buffer;
  for (int i = 0; !found && i < expr->count; i++) {
    found = reads(expr->operands[i], buffer);
  }
  return found;
}

static bool loads_element(const lc_expr *expr, const lc_access *store) {
  bool is_same = expr->op == LC_OP_LOAD && expr->access->buffer == store->buffer;
  for (int i = 0; is_same && i < store->buffer->rank; i++) {
    const lc_index pair[] = {expr->access->indices[i], store->indices[i]};
    is_same = pair[0].count == pair[1].count && pair[0].constant == pair[1].constant &&
              loop_of(pair[0]) == loop_of(pair[1]);
  }
  return is_same;
}

// What the block combines its element with, if their order does not matter; or else NULL.
static const lc_expr *find_contribution(const placed_block *block) {
  const lc_access *store = block->store->access;
  const lc_expr *value = block->store->operands[0];
  const bool combines = value->op == LC_OP_ADD || value->op == LC_OP_MUL ||
                        value->op == LC_OP_MIN || value->op == LC_OP_MAX;
  for (int i = 0; combines && i < 2; i++) {
    if (loads_element(value->operands[i], store) && !reads(value->operands[!i], store->buffer)) {
      return value->operands[!i];
    }
  }
  return NULL;
}

// Whether `start` sets each element to a constant once, before the block first updates it.
static bool starts(const placed_block *start, const placed_block *block) {
  const lc_access *pair[] = {start->store->access, block->store->access};
  const lc_expr *value = start->store->operands[0];
  uint64_t repeats = 0;
  bool fits = pair[0]->buffer == pair[1]->buffer && stores_whole(start, &repeats) && !repeats &&
              (value->op == LC_OP_CONSTANT || lc_expr_is_integer(value));
  for (int i = 0; fits && i < pair[0]->buffer->rank; i++) {
    const lc_node *loop = loop_of(pair[0]->indices[i]);
    fits = position_of(block, loop) < 0 || loop_of(pair[1]->indices[i]) == loop;
  }
  return fits;
}

static bool share_a_loop(const placed_block *a, const placed_block *b) {
  return a->rank && b->rank && a->loops[0] == b->loops[0];
}

static bool has_division(lc_index index) {
  bool found = false;
  for (int i = 0; i < index.count; i++) {
    found |= !index.terms[i].loop;
  }
  return found;
}

static void note_divisions(lc_kernel *kernel, const lc_stage *stage) {
  for (int i = 0; i < stage->loads.count; i++) {
    const lc_access *load = stage->loads.items[i];
    for (int j = 0; j < load->buffer->rank; j++) {
      kernel->has_divisions |= has_division(load->indices[j]);
    }
  }
}

// `start` is NULL unless the block updates its element. False if the kernel does not take it.
static bool add_stage(lc_kernel *kernel, const placed_block *start, const placed_block *block,
                      uint64_t reductions) {
  lc_nest *nest = kernel->nest;
  lc_schedule copier = {.nest = nest, .arena = &nest->arena};
  lc_stage *stage = LC_NEW(&nest->arena, lc_stage, 1);
  lc_replacement *axes = LC_NEW(&nest->arena, lc_replacement, block->rank);
  lc_replacement variables[LC_MAX_AXES];
  for (int i = 0; axes && i < block->rank; i++) {
    lc_node *axis = lc_axis_create(&copier, block->loops[i]->loop.extent);
    if (!axis) {
      return false;
    }
    axis->name = lc_arena_copy_text(&nest->arena, block->loops[i]->name);
    axes[i].loop = axis;
    variables[i] = (lc_replacement){block->loops[i], lc_index_variable(&nest->arena, axis)};
  }
  const lc_rewrite rewrite = {.axes = variables, .axis_count = block->rank};
  lc_expr *store = lc_rewrite_expr(&copier, &rewrite, block->store);
  lc_expr *initial = start ? lc_rewrite_expr(&copier, &rewrite, start->store->operands[0]) : NULL;
  if (!stage || !store || lc_nest_is_stuck(nest)) {
    return false;
  }
  if (start) {  // The element comes first, as in TVM. With nothing to reduce over, it is its start.
    const lc_expr *value = block->store->operands[0];
    lc_access *element = store->access;
    lc_expr *first =
        reductions ? lc_element(&copier, element->buffer, element->indices, NULL) : initial;
    lc_expr *second = lc_rewrite_expr(&copier, &rewrite, find_contribution(block));
    store->operands[0] = lc_expr_binary(nest, value->op, value->dtype, first, second);
  }
  *stage = (lc_stage){.name = lc_arena_copy_text(&nest->arena, block->node->name),
                      .rank = block->rank,
                      .axes = axes,
                      .reductions = reductions,
                      .store = store,
                      .initial = reductions ? initial : NULL};
  const bool is_added = lc_kernel_add_stage(kernel, stage);
  note_divisions(kernel, stage);
  return is_added;
}

// The block after `node` in program order. The first comes after the root.
static const lc_node *next_block(const lc_node *node) {
  do {
    if (node->is_loop && node->first_child) {
      node = node->first_child;
      continue;
    }
    while (node && !node->next) {
      node = node->parent;
    }
    node = node ? node->next : NULL;
  } while (node && node->is_loop);
  return node;
}

// Reads the stage that begins at `*node`, and leaves that at its last block, or the one at fault.
// `last` is the block before, and becomes this one.
static const char *read_stage(const lc_node **node, placed_block *last, lc_kernel *kernel) {
  placed_block first;
  const char *obstacle = place(*node, &first);
  if (obstacle || share_a_loop(last, &first)) {
    return obstacle ? obstacle : "shares a loop with the block before it";
  }
  const lc_buffer *buffer = first.store->access->buffer;
  const lc_node *next = next_block(*node);
  const lc_access *next_store = next ? next->block.statement->access : NULL;
  const bool is_update = next_store && next_store->buffer == buffer;
  *last = first;
  if (is_update) {
    *node = next;
    obstacle = place(next, last);
  }
  if (obstacle) {
    return obstacle;
  }
  uint64_t reductions = 0;
  if (!stores_whole(last, &reductions)) {
    return "does not store its whole buffer, with a loop for each dimension";
  }
  if (is_update && !find_contribution(last)) {
    return "stores a buffer again, and not as a sum, product, minimum or maximum";
  }
  if (is_update ? !starts(&first, last) : reductions || reads(first.store->operands[0], buffer)) {
    return "updates elements that the block before it does not set to a constant, once each";
  }
  return add_stage(kernel, is_update ? &first : NULL, last, reductions)
             ? NULL
             : "stores a buffer that an earlier block uses, or is past the 64th";
}

static lc_status copy_buffers(const lc_nest *source, uint64_t constants, lc_nest *nest,
                              lc_error *error) {
  for (int i = 0; i < source->buffers.count; i++) {
    const lc_buffer *own = source->buffers.items[i];
    if (own->scope != LC_SCOPE_PARAMETER && own->scope != LC_SCOPE_GLOBAL) {
      return LC_FAIL(error, LC_INVALID, "the buffer '%s' is neither a parameter nor global",
                     own->name);
    }
    lc_buffer *copy =
        lc_nest_add_buffer(nest, own->name, own->dtype, own->scope, own->rank, own->shape);
    if (copy && i < 64 && own->scope == LC_SCOPE_PARAMETER) {
      copy->is_constant = constants >> i & 1;
      constants &= ~((uint64_t)1 << i);
    }
  }
  LC_TRY(lc_nest_status(nest, error));
  return constants ? LC_FAIL(error, LC_INVALID, "a constant is not one of the parameters") : LC_OK;
}

lc_status lc_read_definition(const lc_nest *source, uint64_t constants, lc_kernel *kernel,
                             lc_error *error) {
  if (source->finished) {
    return LC_FAIL(error, LC_INVALID, "the nest is finished, and so has lost its axes");
  }
  LC_TRY(lc_nest_status(source, error));
  LC_TRY(copy_buffers(source, constants, kernel->nest, error));
  placed_block last = {0};
  for (const lc_node *node = next_block(&source->root); node; node = next_block(node)) {
    const char *obstacle = read_stage(&node, &last, kernel);
    LC_TRY(lc_nest_status(kernel->nest, error));
    if (obstacle) {
      return LC_FAIL(error, LC_INVALID, "the block '%s' %s", node->name, obstacle);
    }
    if (lc_buffer_of(&(lc_schedule){.nest = kernel->nest}, last.store->access)->is_constant) {
      return LC_FAIL(error, LC_INVALID, "the block '%s' stores a constant parameter", node->name);
    }
  }
  if (source->estimated || !kernel->stages.count) {
    return LC_FAIL(error, LC_INVALID, "the nest has no block, or a loop of unknown extent");
  }
  return LC_OK;
}
