#include "nest/hazards.h"

#include "nest/form.h"

enum { kWarpThreads = 32, kMostIndexLanes = 4 };

static bool loads(const lc_expr *expr, const lc_buffer *buffer) {
  bool found = expr->access && expr->access->buffer == buffer;
  for (int i = 0; !found && i < expr->count; i++) {
    found = loads(expr->operands[i], buffer);
  }
  return found;
}

// As an argmax does that keeps the first of equal values only because it meets that one first.
static bool depends_on_order(const lc_block *block) {
  const lc_expr *value = block->statement->access ? block->statement->operands[0] : NULL;
  const lc_buffer *buffer = block->store->buffer;
  return value && (value->op == LC_OP_SELECT || value->op == LC_OP_BRANCH) &&
         !lc_dtypes[buffer->dtype].is_float && !loads(value->operands[0], buffer);
}

static const char *reduction_hazard(const lc_node *node) {
  const lc_block *block = &node->block;
  int64_t reducing = 1;
  int64_t others = 1;
  bool is_repeated = false;
  LC_FOR_ENCLOSING(loop, node) {
    const bool is_followed = lc_block_follows(block, loop);
    if (lc_is_thread(loop->loop.kind) && !(block->idle & lc_loop_bit(loop))) {
      *(is_followed ? &others : &reducing) *= loop->loop.extent;
    }
    is_repeated |= is_followed && loop->loop.kind == LC_LOOP_UNROLLED;
  }
  if (reducing == 1) {
    return NULL;
  }
  const lc_dtype dtype = block->store->buffer->dtype;
  const bool fills_warps = kWarpThreads % reducing == 0 || reducing % kWarpThreads == 0 ||
                           (others == 1 && reducing < kWarpThreads);
  if (!fills_warps || (lc_dtypes[dtype].bytes < 4 && dtype != LC_FLOAT16)) {
    return "TVM reduces across these threads in shared memory, with no barrier in its last steps";
  }
  return depends_on_order(block) ? "a reduction across threads loses the order of equal values"
         : is_repeated           ? "TVM cannot unroll a loop around a reduction across threads"
                                 : NULL;
}

// The loops that make up a block's vector. The canonical form splits one that runs over several
// rows.
typedef struct vector {
  const lc_node *innermost;
  lc_loop_set loops;
  int64_t width;
} vector;

static bool is_aligned_run(lc_index index, const vector *lanes) {
  bool is_aligned =
      index.constant % lanes->width == 0 && !(lc_index_nonlinear_loops(index) & lanes->loops);
  int64_t stride = 1;
  for (const lc_node *loop = lanes->innermost; lc_loop_bit(loop) & lanes->loops;
       loop = loop->parent) {
    is_aligned &= lc_index_scale_of(index, loop) == stride;
    stride *= loop->loop.extent;
  }
  for (int i = 0; i < index.count; i++) {
    const lc_term *term = &index.terms[i];
    const bool is_lane = term->atom == LC_ATOM_LOOP && (lc_loop_bit(term->loop) & lanes->loops);
    is_aligned &= is_lane || term->scale % lanes->width == 0;
  }
  return is_aligned;
}

// Where a condition differs between lanes, TVM makes a plain loop of them.
static bool stays_vector(const lc_block *block, const vector *lanes) {
  for (int i = 0; i < block->exprs.count; i++) {
    const lc_access *access = ((const lc_expr *)block->exprs.items[i])->access;
    for (const lc_guard *guard = access ? access->guards : NULL; guard; guard = guard->next) {
      if ((lc_index_loops(guard->index) & lanes->loops) && !is_aligned_run(guard->index, lanes)) {
        return false;
      }
    }
  }
  return true;
}

static const char *vector_hazard(const lc_block *block, const vector *lanes) {
  for (int i = 0; i < block->exprs.count; i++) {
    const lc_access *access = ((const lc_expr *)block->exprs.items[i])->access;
    if (!access || !(access->address_loops & lanes->loops)) {
      continue;
    }
    const lc_dtype_info *type = &lc_dtypes[access->buffer->dtype];
    if (type->is_float && type->bytes == 2 && lanes->width % 2) {
      return "TVM has no vector of an odd number of 16-bit floats";
    }
    if (lanes->width > kMostIndexLanes && !is_aligned_run(access->address, lanes)) {
      return "TVM has no vector of more than four indices, which these lanes need";
    }
  }
  return NULL;
}

static const char *block_hazard(const lc_node *node) {
  vector lanes = {.width = 1};
  bool is_on_gpu = false;
  LC_FOR_ENCLOSING(loop, node) {
    is_on_gpu |= lc_is_thread(loop->loop.kind) || lc_is_grid_block(loop->loop.kind);
    if (loop->loop.kind == LC_LOOP_VECTOR) {
      lanes = (vector){lanes.innermost ? lanes.innermost : loop, lanes.loops | lc_loop_bit(loop),
                       lanes.width * loop->loop.extent};
    }
  }
  const lc_block *block = &node->block;
  if (!is_on_gpu || !block->store || block->store->tile) {
    return NULL;
  }
  if (lanes.innermost && stays_vector(block, &lanes)) {
    return vector_hazard(block, &lanes);
  }
  return block->accumulates ? reduction_hazard(node) : NULL;
}

const char *lc_nest_hazard(const lc_nest *nest) {
  const char *found = NULL;
  for (int i = 0; !found && i < nest->blocks.count; i++) {
    found = block_hazard(nest->blocks.items[i]);
  }
  return found;
}
