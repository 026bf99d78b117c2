// Fills the shared memory of a pipelined product: each factor's tile, without bank conflicts.
#include "tensorize/block_tiles.h"

// Short rows that are padded overlap their neighbours in the banks. Rows that are as far apart as
// each has vectors do not, so those are filled together. `loops` has the rows, and gets two more.
static void interleave_rows(lc_script *script, int64_t row_bytes, lc_item **loops) {
  lc_item *near = loops[0];
  lc_item *far = lc_script_split(script, &near, row_bytes / LC_GPU_VECTOR_BYTES);
  loops[0] = lc_script_split(script, &far, LC_BANK_ROW_BYTES / row_bytes);
  loops[1] = near;
  loops[2] = far;
  lc_script_reorder(script, loops, 3);
}

// In panels of one vector, it is neighbouring rows that fill the banks. `loops` has the rows first
// and their elements last, and gets two more.
static void fill_by_panels(lc_script *script, int64_t panel, lc_item **loops) {
  loops[2] = loops[0];
  loops[0] = lc_script_split(script, &loops[2], LC_BANK_ROW_BYTES / LC_GPU_VECTOR_BYTES);
  loops[1] = lc_script_split(script, &loops[3], panel);
  lc_script_reorder(script, loops, 4);
}

static void cut_into_panels(lc_script *script, lc_item *fetch, int64_t panel) {
  const lc_buffer *buffer = fetch->stage->store->access->buffer;
  const int last = buffer->rank - 1;
  lc_new_axis dimensions[LC_MAX_RANK];
  for (int i = 0; i < last; i++) {
    dimensions[i + (i == last - 1)] = (lc_new_axis){(uint64_t)1 << i, 1, buffer->shape[i]};
  }
  // NOLINTNEXTLINE(*ArrayBound,*BitwiseShift): a factor has a side and a depth.
  dimensions[last - 1] = (lc_new_axis){(uint64_t)1 << last, panel, buffer->shape[last] / panel};
  dimensions[last + 1] = (lc_new_axis){(uint64_t)1 << last, 1, panel};
  lc_script_lay_out(script, fetch, dimensions, last + 2);
}

// An earlier kernel's vectors must not be as wide as the fetch's: see LC_SCRATCH_VECTOR_BYTES.
static int64_t choose_width(lc_script *script, lc_item *fetch, int64_t element_bytes) {
  const int64_t width = lc_gpu_vector_width(script, fetch, LC_GPU_VECTOR_BYTES);
  bool reads_scratch = false;
  for (int i = 0; width > 1 && i < fetch->stage->loads.count; i++) {
    const lc_access *load = fetch->stage->loads.items[i];
    reads_scratch |= lc_buffer_of(&script->schedule, load)->scope == LC_SCOPE_GLOBAL;
  }
  const bool is_plain = width > 1 && fetch->stage->store->operands[0]->op == LC_OP_LOAD;
  const bool can_be_asynchronous = is_plain || element_bytes > 1;
  return reads_scratch && can_be_asynchronous && width * element_bytes <= LC_SCRATCH_VECTOR_BYTES
             ? 1
             : width;
}

static void fetch_factor(lc_block_tile *block, int factor) {
  lc_script *script = block->script;
  lc_item *fetch = block->fetches[factor];
  const lc_shared_tile tile = lc_shared_tile_of(block, factor);
  lc_script_compute_at(script, fetch, block->step_loop);
  const int64_t shift = tile.is_depth_last ? (block->stages - 1) * tile.row_elements : 0;
  const bool joins = !lc_script_is_stuck(script) && lc_joins_when_shifted(fetch->stage, shift);
  const int64_t width = joins ? choose_width(script, fetch, tile.element_bytes) : 1;
  lc_items around;
  lc_script_loops(script, fetch, &around);
  if (around.count < 2) {
    return;
  }
  lc_item *loops[] = {around.items[around.count - 2], NULL, NULL, around.items[around.count - 1]};
  const int64_t row_bytes = tile.row_elements * tile.element_bytes;
  if (tile.panel && tile.panel < tile.row_elements) {
    cut_into_panels(script, fetch, tile.panel);
  }
  if (block->is_swizzled[factor]) {
    lc_script_swizzle_rows(script, fetch);
  } else if (tile.panel) {
    fill_by_panels(script, tile.panel, loops);
  } else {
    const int offset = (int)(LC_ROW_OFFSET_BYTES / tile.element_bytes);
    lc_script_align_rows(script, fetch, 2 * offset, offset);
    if (row_bytes < LC_BANK_ROW_BYTES &&
        tile.rows % (LC_BANK_ROW_BYTES / LC_GPU_VECTOR_BYTES) == 0 &&
        LC_WARP_SIZE * width * tile.element_bytes >= LC_BANK_ROW_BYTES) {
      interleave_rows(script, row_bytes, loops);
    }
  }
  if (width > 1) {  // Before fusing, or TVM may not see that a swizzle keeps the lanes together.
    lc_item *lanes = loops[3];
    loops[3] = lc_script_split(script, &lanes, width);
    lc_script_mark(script, lanes, LC_LOOP_VECTOR);
  }
  lc_item *turns = lc_deal_to_threads(script, lc_script_fuse(script, loops, 4), block->warps, 1);
  lc_script_mark(script, turns, LC_LOOP_UNROLLED);
  if (!lc_script_is_stuck(script)) {
    // nvcc keeps an address for each turn. A copy that cannot be asynchronous also holds its
    // values, and the parts of its conditions.
    const int64_t bytes = width * tile.element_bytes;
    const bool is_direct = block->stages > 1 && bytes == LC_GPU_VECTOR_BYTES;
    block->fetch_registers += (double)turns->extent * (is_direct ? 1 : 3 + (double)bytes / 4);
  }
}

void lc_fetch_factors(lc_block_tile *block) {
  fetch_factor(block, 0);
  fetch_factor(block, 1);
}
