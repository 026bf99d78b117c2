// What one thread executes for each block, and so what all warps do. This follows what nvcc does:
// it hoists what a loop does not change, loads an element once in straight-line code, folds what
// unrolling makes constant, and joins neighbouring shared accesses where it can prove alignment.
#include <math.h>

#include "features/gpu/analysis.h"
#include "nest/counts.h"

// A multiply and a shift, and then the step that adds the result to the address.
static const double kDivisionInstructions = 3;
static const double kShiftInstructions = 1.5;
// Instructions that an SM's cache holds.
static const double kCodeCache = 4096;
// Products that single warps issue reach 63% of an H100's 2,048 lanes (arXiv:2501.12084). The same
// bound is assumed for later GPUs.
static const double kMostWarpLanes = 0.63 * 2048;
// What one pass over the banks can hand to a warp, however many lanes want the same words.
static const double kDeliveredBytes = 256;

typedef struct counter {
  lc_gpu_analysis *analysis;
  const lc_node *node;
  lc_gpu_block *block;
  lc_map divisions;
  double counts[LC_GPU_TERM_COUNT];  // Of one thread.
} counter;

// How many times a computation runs that depends only on `loops`, once it has been hoisted out of
// all others.
static double passes(const counter *state, lc_loop_set loops) {
  const lc_loop_set rolled = state->block->own & ~state->block->body;
  if (!(loops & rolled)) {
    return 1;
  }
  const int end = LC_MAX_DEPTH - __builtin_clzll(loops & rolled);
  return lc_iterations(state->node, rolled & ~lc_loops_from(end));
}

static void add(counter *state, int term, lc_loop_set loops, double instructions) {
  lc_gpu_block *block = state->block;
  const double copies = instructions * lc_iterations(state->node, loops & block->body);
  state->counts[term] += copies * passes(state, loops);
  block->instructions += copies * passes(state, loops);
  block->body_code += copies;
}

static bool is_hoisted(const lc_gpu_block *block, lc_loop_set loops) {
  return block->hot && !(loops & lc_loop_bit(block->hot));
}

// Gives the loops of the quotients and remainders that are left for run time.
static lc_loop_set count_divisions(counter *state, lc_index index) {
  lc_gpu_block *block = state->block;
  lc_loop_set irregular = 0;
  for (const lc_term *term = index.terms; index.count-- > 0; term++) {
    const lc_loop_set loops = term->loop ? 0 : lc_index_loops(term->inner);
    if (!(loops & ~block->body)) {
      continue;
    }
    irregular |= loops;
    if (!lc_map_get(&state->divisions, term->key)) {
      lc_map_put(&state->divisions, state->analysis->arena, term->key, block);
      const bool is_shift = (term->divisor & (term->divisor - 1)) == 0;
      add(state, LC_GPU_INDEX_ARITHMETIC, loops,
          is_shift ? kShiftInstructions : kDivisionInstructions);
      block->index_divisions += lc_iterations(state->node, loops & block->body);
      count_divisions(state, term->inner);
    }
  }
  return irregular;
}

// The alignment that nvcc can prove: the largest power of two, up to `most`, that divides every
// term of the address but those of the `moving` loops.
static int alignment(const lc_access *access, lc_loop_set moving, int most) {
  int64_t bits = most;
  for (int i = 0; i < access->address.count; i++) {
    const lc_term *term = &access->address.terms[i];
    bits |= lc_index_loops(lc_index_of_term(term)) & ~moving ? term->scale : 0;
  }
  return (int)(bits & -bits);
}

// The elements that one instruction moves. nvcc knows nothing of a global pointer's alignment, so
// only a loop that is marked as a vector widens a global access.
static int access_width(const lc_gpu_block *block, const lc_access *access) {
  const bool is_shared = access->buffer->scope == LC_SCOPE_SHARED;
  const lc_loop_set moving = is_shared ? block->body : block->lanes;
  lc_region region;
  lc_region_init_stored(&region, access, moving);
  if (access->tile || region.rank == 0 || region.sides[0].stride != 1 || !region.is_exact) {
    return 1;
  }
  const int64_t run = region.sides[0].count;
  int width = alignment(access, moving, LC_WIDEST_ACCESS / lc_dtypes[access->buffer->dtype].bytes);
  if (!is_shared) {
    const bool is_whole = region.rank == 1 && run <= width && access->address.constant % run == 0;
    return is_whole && (run & (run - 1)) == 0 ? (int)run : 1;
  }
  while (width > run) {
    width /= 2;
  }
  return width;
}

// Instructions in one pass through the body.
static double body_accesses(const counter *state, const lc_access *access, int width) {
  const lc_gpu_block *block = state->block;
  const lc_loop_set refills = lc_gpu_refills(block, access->buffer) & block->body;
  const lc_loop_set moving = block->body & access->address_loops & ~refills;
  const double written = lc_iterations(state->node, moving);
  lc_region region;
  lc_region_init_stored(&region, access, moving);
  double count = written;
  if (region.is_exact && !access->tile && !block->mix.has_branch) {
    count = lc_fmin(lc_region_elements(&region), written);
  }
  if (width > 1) {  // What is left of each run takes narrower instructions.
    const int64_t run = region.sides[0].count;
    const int64_t pieces = run / width + __builtin_popcountll(run % width);
    count *= (double)pieces / (double)run;
  }
  return count * lc_iterations(state->node, refills);
}

static void count_access(counter *state, const lc_access *access, lc_loop_set loops) {
  lc_gpu_block *block = state->block;
  const lc_buffer *buffer = access->buffer;
  lc_gpu_access *own = &state->analysis->accesses[access->id];
  const int width = lc_is_private(buffer) ? 1 : access_width(block, access);
  own->in_body = body_accesses(state, access, width);
  own->count = own->in_body * passes(state, loops);
  if (block->kernel->has_warpgroups && access->tile && buffer->scope == LC_SCOPE_SHARED &&
      !(access->address_loops & block->threads)) {
    own->count /= LC_SCHEDULERS;  // One read serves the tensor cores of a group's four warps.
  }
  if (lc_is_private(buffer) && !state->analysis->in_local_memory[buffer->id]) {
    return;
  }
  if (!block->is_async_copy) {  // Its store, which comes last, is part of its load.
    state->counts[LC_GPU_MEMORY_INSTRUCTIONS] += own->count;
    block->instructions += own->count;
    block->body_code += own->in_body;
  }
  if (lc_is_private(buffer)) {
    block->uses_local_memory = true;
    state->counts[LC_GPU_SPILLS] += own->count;
    return;
  }
  // Regular neighbours in the body share one base address. Each irregular one needs its own.
  const lc_loop_set irregular = count_divisions(state, access->address);
  const lc_loop_set based = (access->address_loops & ~block->body) | irregular;
  add(state, LC_GPU_INDEX_ARITHMETIC, based, lc_is_global(buffer) ? 2 : 1);
  if (is_hoisted(block, irregular)) {
    block->held_values += lc_iterations(state->node, irregular & block->body);
  }
  own->request = lc_gpu_sample_requests(state->analysis, access, width);
  if (block->pipeline && lc_is_global(buffer)) {
    block->is_async_copy = lc_gpu_can_copy_asynchronously(state->node->block.statement, width);
  }
  if (block->is_async_copy) {  // Each line goes straight to the banks.
    double *passes = &state->counts[LC_GPU_ASYNC_COPIES];
    *passes = lc_fmax(*passes, own->count * lc_fmax(own->request.lines, own->request.least_passes));
    state->counts[LC_GPU_BANK_CONFLICTS] +=
        own->count * (own->request.passes - own->request.least_passes);
  } else if (lc_is_global(buffer)) {
    state->counts[LC_GPU_GLOBAL_LINES] += own->count * own->request.lines;
    state->counts[LC_GPU_GLOBAL_SECTORS] += own->count * own->request.sectors;
  } else {
    // In other kernels, the learned factors have taken this in.
    const double bytes = own->request.lanes * width * lc_dtypes[buffer->dtype].bytes;
    const double delivery = block->kernel->is_pooled ? bytes / kDeliveredBytes : 0;
    state->counts[access->is_store ? LC_GPU_SHARED_STORES : LC_GPU_SHARED_LOADS] +=
        own->count * lc_fmax(own->request.least_passes, delivery);
    state->counts[LC_GPU_BANK_CONFLICTS] +=
        own->count * (own->request.passes - own->request.least_passes);
  }
}

static void count_test(counter *state, lc_index index) {
  const lc_loop_set loops = lc_index_loops(index);
  if (loops & ~state->block->body) {
    add(state, LC_GPU_GUARDS, loops & ~state->block->lanes, 1);
    count_divisions(state, index);
  }
}

static void count_product(counter *state, const lc_expr *expr, lc_loop_set loops) {
  add(state, LC_GPU_MEMORY_INSTRUCTIONS, loops, 1);
  const double speed = lc_dtypes[expr->dtype].bytes == 1 ? 2 : 1;
  const double products =
      lc_matrix_operations(expr) / 2 * lc_iterations(state->node, state->block->own) / speed;
  state->counts[LC_GPU_TENSOR_CORE] += products;
  if (!state->block->kernel->has_warpgroups) {
    state->counts[LC_GPU_PRODUCT_GAPS] +=
        products * lc_fmax(state->analysis->device->tensor_lanes / kMostWarpLanes - 1, 0);
  }
}

static void count_operation(counter *state, const lc_expr *expr, lc_loop_set loops) {
  const lc_gpu *device = state->analysis->device;
  const bool is_double = lc_expr_working_dtype(expr) == LC_FLOAT64;
  const double cost = is_double ? device->fp32_lanes / device->fp64_lanes : 1;
  switch (expr->op) {
    case LC_OP_AND:
    case LC_OP_OR:
      break;
    case LC_OP_INDEX:
      count_divisions(state, expr->index);
      break;
    case LC_OP_TEST:
      count_test(state, expr->index);
      break;
    case LC_OP_BRANCH:
    case LC_OP_WHEN:
      if (state->block->varies[expr->operands[0]->position] & ~state->block->body) {
        add(state, LC_GPU_GUARDS, loops, 1);
      }
      break;
    case LC_OP_DIV:
    case LC_OP_MOD:
    case LC_OP_FLOOR_DIV:
    case LC_OP_FLOOR_MOD:
    case LC_OP_SQRT:
    case LC_OP_MATH:
    case LC_OP_CALL:
      add(state, LC_GPU_SPECIAL_FUNCTIONS, loops, cost);
      break;
    case LC_OP_MATRIX:
      count_product(state, expr, loops);
      break;
    default:
      add(state, LC_GPU_ARITHMETIC, loops, lc_is_fused_add(expr) ? 0 : cost);
  }
}

static void count_exprs(counter *state) {
  const lc_list *exprs = &state->node->block.exprs;
  bool *is_folded = LC_NEW(state->analysis->arena, bool, exprs->count);
  for (int i = 0; is_folded && i < exprs->count; i++) {
    const lc_expr *expr = exprs->items[i];
    const lc_loop_set loops = state->block->varies[i];
    is_folded[i] = !expr->access && !(loops & ~state->block->body);
    for (int j = 0; j < expr->count; j++) {
      is_folded[i] &= is_folded[expr->operands[j]->position];
    }
    if (expr->access) {
      count_access(state, expr->access, loops);
    } else if (!is_folded[i]) {
      count_operation(state, expr, loops);
    }
  }
}

static void count_block(lc_gpu_analysis *analysis, const lc_node *node) {
  counter state = {.analysis = analysis, .node = node, .block = &analysis->blocks[node->id]};
  lc_gpu_block *block = state.block;
  count_exprs(&state);
  for (const lc_guard *guard = node->block.guards; guard; guard = guard->next) {
    count_test(&state, guard->index);
  }
  block->code = block->body_code;
  LC_FOR_ENCLOSING(loop, node) {
    if (lc_loop_bit(loop) & block->copied) {
      block->code *= (double)loop->loop.extent;
    } else if (lc_loop_bit(loop) & block->own & ~block->body) {
      const double steps = passes(&state, lc_loop_bit(loop));
      state.counts[LC_GPU_LOOP_STEPS] += steps;
      block->instructions += steps;
    }
    analysis->loops[loop->id].code += block->code;
  }
  block->kernel->code += block->code;
  for (int term = 0; term < LC_GPU_TERM_COUNT; term++) {
    block->work[term] = lc_fmin(state.counts[term], LC_HUGE) * lc_gpu_warps(block);
  }
}

void lc_gpu_count_instructions(lc_gpu_analysis *analysis) {
  const lc_list *blocks = &analysis->nest->blocks;
  for (int b = 0; b < blocks->count; b++) {
    count_block(analysis, blocks->items[b]);
  }
  for (int b = 0; b < blocks->count; b++) {
    lc_gpu_block *block = &analysis->blocks[b];
    const double code = block->hot ? analysis->loops[block->hot->id].code : block->kernel->code;
    block->work[LC_GPU_CODE_FETCH] =
        lc_overflow(code, kCodeCache) * block->instructions * lc_gpu_warps(block);
  }
}
