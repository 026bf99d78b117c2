// The size of each loop's code, and whether it is still a loop after TVM and LLVM.
#include <math.h>

#include "base/numbers.h"
#include "features/cpu/analysis.h"

// A load, an insert and a shuffle.
static const double kBroadcastInstructions = 3;
// TVM moves a strided vector lane by lane, each with an access and an insert.
static const double kLaneInstructions = 2;
// Increment, compare and branch.
static const double kLoopInstructions = 3;

double lc_native_lanes(const lc_cpu *device, const lc_op_mix *mix) {
  return lc_fmax(floor(device->vector_bytes / mix->element_bytes), 1);
}

typedef struct body_size {
  double abstract;  // As LLVM's optimizer counts: a vector of any width is one.
  double machine;
} body_size;

// Adds the instructions of the blocks in `node` to the loop's body, with all loops between them
// unrolled. What the loop does not change has been hoisted, and each value is computed once.
static void add_body_size(const lc_analysis *analysis, const lc_node *node, const lc_node *loop,
                          body_size *size) {
  if (node->is_loop) {
    for (const lc_node *child = node->first_child; child; child = child->next) {
      add_body_size(analysis, child, loop, size);
    }
    return;
  }
  const lc_block_analysis *block = &analysis->blocks[node->id];
  const lc_loop_set inner = lc_loops_from(loop->depth + 1);
  lc_loop_set lanes = 0;
  const lc_node *innermost = NULL;  // Of the vector loops.
  LC_FOR_ENCLOSING(around, node) {
    lanes |= around->loop.kind == LC_LOOP_VECTOR ? lc_loop_bit(around) : 0;
    innermost = lanes && !innermost ? around : innermost;
  }
  const double lane_count = lc_iterations(node, lanes);
  const double vectors = ceil(lane_count / lc_native_lanes(analysis->device, &block->mix));
  for (int i = 0; i < node->block.exprs.count; i++) {
    const lc_expr *expr = node->block.exprs.items[i];
    const lc_loop_set varies = block->varies[i];
    if (expr->op == LC_OP_INDEX || lc_is_fused_add(expr) ||
        (loop->parent && !(varies & lc_loop_bit(loop)))) {
      continue;
    }
    const double copies = lc_iterations(node, varies & inner & ~lanes);
    const bool is_broadcast = expr->access && lanes && !(varies & lanes);
    const double pieces = lc_lanes_lie_apart(expr, innermost) ? kLaneInstructions * lane_count : 0;
    size->abstract += copies * (is_broadcast ? kBroadcastInstructions : lc_fmax(pieces, 1));
    size->machine += copies * (varies & lanes ? lc_fmax(pieces, vectors) : 1);
  }
}

static void measure(lc_analysis *analysis, const lc_node *loop) {
  lc_loop_analysis *own = lc_analysis_of(analysis, loop);
  body_size body = {0};
  for (const lc_node *child = loop->first_child; child; child = child->next) {
    if (child->is_loop) {
      measure(analysis, child);
    }
    own->has_vector_loop |= child->is_loop && (child->loop.kind == LC_LOOP_VECTOR ||
                                               analysis->loops[child->id].has_vector_loop);
    own->blocks += child->is_loop ? analysis->loops[child->id].blocks : 1;
    if (child->is_loop && !analysis->loops[child->id].is_straight) {
      own->has_inner_loop = true;
      body.machine += analysis->loops[child->id].code;
    } else {
      add_body_size(analysis, child, loop, &body);
    }
  }
  const lc_loop_kind kind = loop->loop.kind;
  const double extent = (double)loop->loop.extent;
  if (loop->parent && kind == LC_LOOP_SERIAL && !own->has_inner_loop) {
    own->unrolled_size = extent * body.abstract;
    own->is_straight = own->unrolled_size <= LC_FULL_UNROLL_SIZE;
  } else {
    own->is_straight = !own->has_inner_loop && (kind == LC_LOOP_VECTOR || kind == LC_LOOP_UNROLLED);
  }
  const double copies = own->is_straight && kind != LC_LOOP_VECTOR ? extent : 1;
  own->code = lc_fmin(copies * body.machine, LC_HUGE) + (own->is_straight ? 0 : kLoopInstructions);
}

// Finds the buffers that LLVM promotes to registers: those on the stack that only straight-line
// code indexes. What computes their values can then be hoisted.
static void find_registers(lc_analysis *analysis) {
  const lc_nest *nest = analysis->nest;
  bool has_any = false;
  for (int i = 0; i < nest->buffers.count; i++) {
    const lc_buffer *buffer = nest->buffers.items[i];
    bool is_promoted = lc_buffer_is_on_stack(buffer);
    for (int j = 0; is_promoted && j < buffer->accesses.count; j++) {
      const lc_access *access = buffer->accesses.items[j];
      is_promoted = !(access->address_loops & ~analysis->blocks[access->block->id].body);
    }
    analysis->in_registers[buffer->id] = is_promoted;
    has_any |= is_promoted;
  }
  for (int b = 0; has_any && b < nest->blocks.count; b++) {
    lc_find_variation(nest->blocks.items[b], analysis->in_registers, analysis->blocks[b].varies);
  }
}

void lc_analyse_code_size(lc_analysis *analysis) {
  const lc_list *blocks = &analysis->nest->blocks;
  for (int b = 0; b < blocks->count; b++) {
    const lc_node *node = blocks->items[b];
    lc_block_analysis *block = &analysis->blocks[b];
    block->mix = lc_op_mix_of(&node->block);
    block->varies = LC_NEW(analysis->arena, lc_loop_set, node->block.exprs.count);
    if (!block->varies) {
      return;
    }
    lc_find_variation(node, NULL, block->varies);
  }
  measure(analysis, &analysis->nest->root);
  for (int b = 0; b < blocks->count; b++) {
    lc_block_analysis *block = &analysis->blocks[b];
    block->hot = ((const lc_node *)blocks->items[b])->parent;
    while (lc_analysis_of(analysis, block->hot)->is_straight) {
      block->body |= lc_loop_bit(block->hot);
      block->hot = block->hot->parent;
    }
  }
  find_registers(analysis);
}
