// Builds the tree of loops and blocks.
#include <stdlib.h>

#include "base/numbers.h"
#include "nest/expr.h"

lc_nest *lc_nest_create(void) {
  lc_nest *nest = calloc(1, sizeof *nest);
  if (nest) {
    lc_nest_reset(nest);
  }
  return nest;
}

void lc_nest_reset(lc_nest *nest) {
  lc_arena arena = nest->arena;
  lc_arena_reset(&arena);
  *nest = (lc_nest){.arena = arena, .tail = &nest->root.first_child};
  nest->root = (lc_node){.is_loop = true, .name = "", .loop = {.extent = 1}, .depth = -1};
}

void lc_nest_destroy(lc_nest *nest) {
  if (nest) {
    lc_arena_release(&nest->arena);
    free(nest);
  }
}

lc_buffer *lc_nest_add_buffer(lc_nest *nest, const char *name, lc_dtype dtype, lc_scope scope,
                              int rank, const int64_t *shape) {
  if (lc_nest_is_stuck(nest)) {
    return NULL;
  }
  if (rank < 0 || rank > LC_MAX_RANK) {
    return lc_nest_refuse(nest, "a buffer has more than 32 dimensions");
  }
  lc_buffer *buffer = LC_NEW(&nest->arena, lc_buffer, 1);
  int64_t *extents = LC_NEW(&nest->arena, int64_t, rank);
  if (!buffer || !extents) {
    return NULL;
  }
  double elements = 1;
  for (int i = 0; i < rank; i++) {
    extents[i] = lc_max(shape[i], 0);
    elements *= (double)lc_max(shape[i], 1);
  }
  if (elements > (double)(LC_INDEX_LIMIT >> 4)) {
    return lc_nest_refuse(nest, "a buffer has more than 2^56 elements");
  }
  *buffer = (lc_buffer){.name = lc_arena_copy_text(&nest->arena, name),
                        .dtype = dtype,
                        .scope = scope,
                        .rank = rank,
                        .shape = extents,
                        .serial = nest->buffers.count};
  lc_list_push(&nest->buffers, &nest->arena, buffer);
  return buffer;
}

void lc_nest_align_rows(lc_nest *nest, lc_buffer *buffer, int64_t factor, int64_t offset) {
  enum { kLargestFactor = 4096 };
  if (!lc_nest_is_stuck(nest) && factor > 0 && factor <= kLargestFactor) {
    buffer->row_factor = factor;
    buffer->row_offset = lc_floor_mod(offset % factor, factor);
  }
}

void lc_nest_swizzle_rows(lc_nest *nest, lc_buffer *buffer) {
  if (!lc_nest_is_stuck(nest)) {
    buffer->is_swizzled = true;
  }
}

static lc_frame *open_frame(lc_nest *nest, bool is_loop) {
  lc_frame *frame = lc_nest_is_stuck(nest) ? NULL : LC_NEW(&nest->arena, lc_frame, 1);
  if (!frame) {
    return NULL;
  }
  *frame = nest->frame ? *nest->frame : (lc_frame){.loop = &nest->root};
  frame->outer = nest->frame;
  frame->is_loop = is_loop;
  nest->frame = frame;
  return ++frame->height > LC_MAX_HEIGHT
             ? lc_nest_refuse(nest, "loops and conditions are nested over 1000 deep")
             : frame;
}

static const lc_frame *close_frame(lc_nest *nest, bool is_loop) {
  const lc_frame *frame = nest->frame;
  if (lc_nest_is_stuck(nest)) {
    return NULL;
  }
  if (!frame || frame->is_loop != is_loop) {
    return lc_nest_refuse(nest, "a loop or condition is closed that is not the innermost open one");
  }
  nest->frame = frame->outer;
  return frame;
}

static void append_node(lc_nest *nest, lc_node *node) {
  node->parent = nest->frame ? nest->frame->loop : &nest->root;
  *nest->tail = node;
  nest->tail = node->is_loop ? &node->first_child : &node->next;
}

static void add_guard(lc_nest *nest, lc_index negative) {
  lc_guard *guard = LC_NEW(&nest->arena, lc_guard, 1);
  if (guard) {
    *guard = (lc_guard){negative, nest->frame->guards};
    nest->frame->guards = guard;
  }
}

static void add_condition(lc_nest *nest, lc_expr *condition) {
  lc_frame *frame = nest->frame;
  if (lc_nest_is_stuck(nest)) {
    return;
  }
  if (condition->op == LC_OP_AND) {
    add_condition(nest, condition->operands[0]);
    add_condition(nest, condition->operands[1]);
  } else if (condition->op == LC_OP_TEST) {
    add_guard(nest, condition->index);
  } else if (lc_expr_is_integer(condition)) {
    if (condition->index.constant == 0) {
      add_guard(nest, lc_index_constant(0));
    }
  } else {
    frame->data_condition = frame->data_condition ? lc_expr_binary(nest, LC_OP_AND, LC_BOOL,
                                                                   frame->data_condition, condition)
                                                  : condition;
  }
}

// The largest value of an extent that is an index or a minimum of them; else past the limit.
static int64_t extent_bound(const lc_expr *extent) {
  if (extent->op == LC_OP_MIN) {
    return lc_min(extent_bound(extent->operands[0]), extent_bound(extent->operands[1]));
  }
  return extent->op == LC_OP_INDEX ? lc_max(lc_index_range(extent->index).high, 0) : INT64_MAX;
}

// A loop of varying length runs to its bound, under a guard.
static void guard_extent(lc_nest *nest, lc_expr *variable, lc_expr *extent) {
  if (extent->op == LC_OP_MIN) {
    guard_extent(nest, variable, extent->operands[0]);
    guard_extent(nest, variable, extent->operands[1]);
  } else if (extent->op != LC_OP_INDEX) {
    nest->estimated = true;
  } else if (extent->index.count) {
    add_condition(nest, lc_expr_binary(nest, LC_OP_LT, LC_BOOL, variable, extent));
  }
}

void lc_nest_enter_loop(lc_nest *nest, lc_node *loop) {
  const lc_node *outer = nest->frame ? nest->frame->loop : &nest->root;
  lc_frame *frame = open_frame(nest, true);
  if (frame) {
    if (loop->loop.unroll_limit < 0) {
      loop->loop.unroll_limit = outer->loop.unroll_limit;
    }
    append_node(nest, loop);
    frame->loop = loop;
  }
}

lc_expr *lc_nest_open_loop(lc_nest *nest, const char *name, lc_loop_kind kind, lc_expr *extent,
                           int64_t unroll_limit) {
  lc_node *node = lc_nest_is_stuck(nest)
                      ? NULL
                      : lc_node_create(nest, true, lc_arena_copy_text(&nest->arena, name));
  if (!node) {
    return NULL;
  }
  const int64_t bound = extent_bound(extent);
  const int source = nest->source_loop_count++;
  node->loop = (lc_loop){.extent = bound > LC_INDEX_LIMIT ? LC_ASSUMED_EXTENT : bound,
                         .kind = kind,
                         .unroll_limit = unroll_limit,
                         .first_source = source,
                         .last_source = source};
  lc_nest_enter_loop(nest, node);
  lc_expr *variable = lc_expr_index(nest, lc_index_loop(&nest->arena, node));
  guard_extent(nest, variable, extent);
  return variable;
}

void lc_nest_pipeline_loop(lc_nest *nest, int64_t ahead) {
  if (!lc_nest_is_stuck(nest) && nest->frame && nest->frame->is_loop) {
    nest->frame->loop->loop.ahead = (int)lc_min(lc_max(ahead, 0), LC_MAX_AHEAD);
  }
}

void lc_nest_copy_asynchronously(lc_nest *nest) {
  if (!lc_nest_is_stuck(nest) && nest->frame && nest->frame->is_loop) {
    nest->frame->loop->loop.is_asynchronous = nest->frame->loop->loop.ahead > 0;
  }
}

void lc_nest_partition_loop(lc_nest *nest) {
  if (!lc_nest_is_stuck(nest) && nest->frame && nest->frame->is_loop) {
    nest->frame->loop->loop.is_partitioned = true;
  }
}

void lc_nest_close_loop(lc_nest *nest) {
  const lc_frame *frame = close_frame(nest, true);
  if (frame) {
    nest->tail = &frame->loop->next;
  }
}

void lc_nest_open_condition(lc_nest *nest, lc_expr *condition) {
  if (open_frame(nest, false)) {
    add_condition(nest, condition);
  }
}

void lc_nest_close_condition(lc_nest *nest) {
  close_frame(nest, false);
}

void lc_nest_add_block(lc_nest *nest, const char *name, lc_expr *statement) {
  const lc_frame *frame = nest->frame;
  if (frame && frame->data_condition) {
    statement = lc_expr_binary(nest, LC_OP_WHEN, LC_OTHER, frame->data_condition, statement);
    nest->estimated = true;
  }
  if (lc_nest_is_stuck(nest)) {
    return;
  }
  if (++nest->source_block_count > LC_MAX_BLOCKS) {
    lc_nest_refuse(nest, "it has more than 4096 statements");
    return;
  }
  lc_node *node = lc_node_create(nest, false, lc_arena_copy_text(&nest->arena, name));
  if (node) {
    node->block = (lc_block){.statement = statement, .guards = frame ? frame->guards : NULL};
    nest->has_guarded_block |= node->block.guards != NULL;
    append_node(nest, node);
  }
}

// The dimension of the access's tile that is as long as the vector is indexed by the lane.
static void take_lane(lc_nest *nest, lc_access *access, int64_t lanes, lc_index lane) {
  int64_t *tile =
      access && access->tile ? LC_NEW(&nest->arena, int64_t, access->buffer->rank) : NULL;
  if (!tile) {
    return;
  }
  for (int i = 0; i < access->buffer->rank; i++) {
    tile[i] = access->tile[i] == lanes ? 1 : access->tile[i];
    access->indices[i] =
        lc_index_add(&nest->arena, access->indices[i], access->tile[i] == lanes, lane);
  }
  access->tile = tile;
  access->tile = lc_access_elements(access) > 1 ? tile : NULL;
}

void lc_nest_add_dot(lc_nest *nest, const char *name, lc_expr *statement) {
  if (lc_nest_is_stuck(nest)) {
    return;
  }
  const int64_t lanes = (int64_t)lc_access_elements(statement->access);
  const lc_expr *lane =
      lc_nest_open_loop(nest, "lanes", LC_LOOP_VECTOR, lc_expr_integer(nest, lanes), -1);
  const lc_expr *product = statement->operands[0];
  for (int i = -1; lane && i < product->count; i++) {
    take_lane(nest, (i < 0 ? statement : product->operands[i])->access, lanes, lane->index);
  }
  lc_nest_add_block(nest, name, statement);
  lc_nest_close_loop(nest);
}
