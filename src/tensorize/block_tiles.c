#include "tensorize/block_tiles.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"

static const int64_t kStages[] = {1, 2, 3, 4, 5, 6};
static const int64_t kSplits[] = {1, 2, 3, 4, 6, 8, 9, 12, 16, 18, 24, 32, 64};
static const int64_t kGroups[] = {1, 2, 4, 8, 16};
static const int64_t kSources[] = {LC_IN_PLACE, LC_PACKED, LC_PRODUCED};

// TVM's swizzle takes rows of a multiple of this many elements, of 16 bits.
enum { kSwizzledRow = 32 };
enum { kTotalThreads = 256 };

void lc_add_block_knobs(lc_sketch *sketch) {
  LC_ADD_VALUES(sketch, "stages", kStages);
  LC_ADD_VALUES(sketch, "splits", kSplits);
  LC_ADD_VALUES(sketch, "group", kGroups);
  LC_ADD_VALUES(sketch, "first_source", kSources);
  LC_ADD_VALUES(sketch, "second_source", kSources);
}

static int position_of(const lc_mapping *mapping, int side) {
  int position = mapping->rank - 1;
  while ((int)mapping->axes[position].role != LC_MAPPED_ROWS + side) {
    position--;
  }
  return position;
}

static int64_t extent_of(const lc_mapping *mapping, int side) {
  return mapping->axes[position_of(mapping, side)].extent;
}

int64_t lc_most_units(const lc_mapping *mapping, int side, int64_t unit) {
  int64_t units = 1;
  while (units * unit < extent_of(mapping, side)) {
    units *= 2;
  }
  return units;
}

void lc_spell_order(const lc_mapping *mapping, char order[4]) {
  for (int i = 0; i < 3; i++) {
    order[i] = "mnk"[mapping->axes[mapping->rank - 3 + i].role - LC_MAPPED_ROWS];
  }
  order[3] = '\0';
}

lc_shared_tile lc_shared_tile_of(const lc_block_tile *block, int factor) {
  const lc_mapping *mapping = block->mapping;
  const int side = factor == (int)mapping->lane_class ? LC_TILE_LANES : LC_TILE_ROWS;
  const bool is_depth_last = position_of(mapping, LC_TILE_DEPTH) > position_of(mapping, side);
  const int64_t bytes = lc_dtypes[mapping->contraction->dtypes[factor]].bytes;
  // The two of wgmma's layouts that TVM can write: see tensorize/wgmma.py.
  const int64_t panel = bytes == 1 ? LC_GPU_VECTOR_BYTES : LC_BANK_ROW_BYTES / bytes;
  return (lc_shared_tile){block->sides[is_depth_last ? side : LC_TILE_DEPTH],
                          block->sides[is_depth_last ? LC_TILE_DEPTH : side], bytes, is_depth_last,
                          mapping->intrinsic->family == LC_WGMMA ? panel : 0};
}

static int64_t count_tiles(const lc_block_tile *block, int side) {
  return lc_ceil_div(extent_of(block->mapping, side), block->sides[side]);
}

static int64_t count_resident(const lc_block_tile *block, int64_t shared_bytes) {
  const lc_mapping *mapping = block->mapping;
  const lc_gpu *gpu = &mapping->options->device.gpu;
  double grid = (double)block->splits * (double)count_tiles(block, LC_TILE_ROWS) *
                (double)count_tiles(block, LC_TILE_LANES);
  for (int i = 0; i < mapping->rank - 3; i++) {
    grid *= (double)mapping->axes[i].extent;
  }
  const double room =
      lc_fmin(gpu->shared_bytes_per_sm / ((double)shared_bytes + gpu->reserved_shared_bytes),
              gpu->threads_per_sm / (double)(block->warps * LC_WARP_SIZE));
  return (int64_t)lc_fmin(room, ceil(grid / gpu->sms));
}

void lc_plan_block(lc_block_tile *block) {
  lc_script *script = block->script;
  int64_t stage_bytes = 0;
  for (int factor = 0; factor < 2; factor++) {
    const lc_shared_tile tile = lc_shared_tile_of(block, factor);
    const int64_t row_bytes = tile.row_elements * tile.element_bytes;
    lc_check_banks(&script->schedule, row_bytes);
    block->is_swizzled[factor] = tile.element_bytes == 2 && tile.row_elements % kSwizzledRow == 0;
    stage_bytes +=
        tile.rows *
        (row_bytes + (block->is_swizzled[factor] || tile.panel ? 0 : LC_ROW_OFFSET_BYTES));
  }
  const int64_t room = lc_count_stages_that_fit(&script->schedule, block->mapping, stage_bytes);
  const int64_t all_steps = count_tiles(block, LC_TILE_DEPTH);
  // Each part of a split sum would start from the constant again.
  const bool can_split = block->mapping->contraction->starts_at_zero;
  block->splits = lc_script_value(script, LC_SPLITS_KNOB, can_split ? all_steps / 2 : 1);
  block->steps = lc_ceil_div(all_steps, block->splits);
  const int64_t most = lc_has_async_copies(block->mapping->intrinsic) ? room : lc_min(room, 2);
  block->stages = lc_script_value(script, LC_STAGES_KNOB, lc_min(block->steps, most));
  lc_check_stages(&script->schedule, block->mapping, block->stages);
  const int64_t rows = count_tiles(block, LC_TILE_ROWS);
  block->group =
      lc_script_value(script, LC_GROUP_KNOB, count_tiles(block, LC_TILE_LANES) > 1 ? rows / 2 : 1);
  while (rows % block->group) {
    block->group--;
  }
  block->resident = count_resident(block, block->stages * stage_bytes);
}

// The dimension of the factor's buffer that the innermost summed axis indexes, or -1.
static int find_channels(const lc_block_tile *block, const lc_item *producer, int factor) {
  const lc_contraction *contraction = block->mapping->contraction;
  const lc_contraction_axis *channels = &contraction->axes[contraction->rank - 1];
  const lc_stage *stage = producer->stage;
  const lc_access *store = stage->store->access;
  int64_t stride = 1;
  for (int i = stage->rank; store->buffer->rank == stage->rank && i-- > 0;) {
    if (stride == channels->strides[factor] && store->buffer->shape[i] == channels->origin.extent) {
      return lc_stage_axis(stage, store->indices[i]) == i ? i : -1;
    }
    stride *= store->buffer->shape[i];
  }
  return -1;
}

// Launches the factor's producer so that it stores the channels innermost.
static void transpose_image(const lc_block_tile *block, lc_item *producer, int factor) {
  lc_script *script = block->script;
  const int channels = lc_script_is_stuck(script) ? -1 : find_channels(block, producer, factor);
  if (channels < 0) {
    return;
  }
  const lc_buffer *buffer = producer->stage->store->access->buffer;
  const int rank = buffer->rank;
  lc_new_axis axes[LC_MAX_RANK];
  for (int i = 0; i < rank; i++) {
    const int old = i == rank - 1 ? channels : i + (i >= channels);
    axes[i] = (lc_new_axis){(uint64_t)1 << old, 1, buffer->shape[old]};
  }
  lc_script_lay_out(script, producer, axes, rank);
  lc_script_transform(script, producer, axes, rank);
  lc_launch_packing(script, producer);
}

// Gives the stage that fills the factor's tile.
static lc_item *choose_source(lc_block_tile *block, const lc_operands *operands, int factor) {
  lc_script *script = block->script;
  lc_item *copy = operands->copies[factor];
  const bool is_constant = block->mapping->contraction->constant == factor;
  const bool is_transposed =
      block->mapping->contraction->has_channels_last && operands->producers[factor];
  if (is_constant || is_transposed) {
    script->decisions[script->sketch->knobs[LC_SOURCE_KNOB + factor].first] =
        is_constant ? LC_PACKED : LC_PRODUCED;
  }
  const lc_source source = (lc_source)lc_script_value(
      script, LC_SOURCE_KNOB + factor, operands->producers[factor] ? LC_PRODUCED : LC_PACKED);
  block->sources[factor] = source;
  lc_script_inline(script, source == LC_PRODUCED ? NULL : operands->producers[factor]);
  if (is_transposed) {
    transpose_image(block, operands->producers[factor], factor);
  }
  if (source != LC_PACKED) {
    lc_script_set_scope(script, copy, LC_SCOPE_SHARED, "shared.dyn");
    return copy;
  }
  if (!lc_script_is_stuck(script)) {
    lc_check_copy_size(&script->schedule, copy);
  }
  lc_item *fetch = lc_script_cache(script, operands->sum, factor, LC_SCOPE_SHARED, "shared.dyn");
  if (is_constant) {  // It must stay one stage.
    lc_launch_stage(script, copy, 0);
    lc_script_prepack(script, copy);
  } else {
    lc_launch_packing(script, copy);
  }
  return fetch;
}

// Each thread adds up the parts of one sum, and takes it through the epilogue.
static void launch_total(const lc_block_tile *block, const lc_operands *operands) {
  lc_script *script = block->script;
  const lc_mapping *mapping = block->mapping;
  lc_items loops;
  lc_script_loops(script, operands->sum, &loops);
  if (lc_script_is_stuck(script)) {
    return;
  }
  lc_item *parts = loops.items[position_of(mapping, LC_TILE_DEPTH)];
  lc_item *rows = loops.items[position_of(mapping, LC_TILE_ROWS)];
  lc_item *lanes = loops.items[position_of(mapping, LC_TILE_LANES)];
  const int outer = mapping->rank - 1;
  loops.items[outer - 1] = lc_script_split(script, &lanes, lc_gcd(lanes->extent, kTotalThreads));
  const int64_t most_rows = lanes ? kTotalThreads / lanes->extent : 1;
  loops.items[outer - 2] = lc_script_split(script, &rows, lc_gcd(rows->extent, most_rows));
  loops.items[outer] = rows;
  loops.items[outer + 1] = lanes;
  loops.items[outer + 2] = parts;
  lc_script_reorder(script, loops.items, outer + 3);
  lc_script_reverse_compute_at(script, operands->copies[LC_RESULT], lanes);
  lc_script_mark(script, lc_script_fuse(script, loops.items, outer), LC_LOOP_BLOCK_X);
  lc_script_mark(script, lc_script_fuse(script, loops.items + outer, 2), LC_LOOP_THREAD_X);
  lc_script_mark(script, parts, LC_LOOP_UNROLLED);
  lc_script_set_scope(script, operands->sum, LC_SCOPE_LOCAL, "local");
  lc_script_decompose(script, operands->sum, parts);
}

// Each block stores its part of the sums, and a last kernel adds them up.
static void split_sum(lc_block_tile *block, const lc_operands *operands) {
  lc_script *script = block->script;
  lc_items loops;
  lc_script_loops(script, operands->sum, &loops);
  if (lc_script_is_stuck(script)) {
    return;
  }
  lc_item *depth = loops.items[position_of(block->mapping, LC_TILE_DEPTH)];
  lc_item *parts = lc_script_split(script, &depth, block->steps * block->sides[LC_TILE_DEPTH]);
  block->product = lc_script_rfactor(script, parts, 0);
  block->store = lc_script_cache(script, block->product, -1, LC_SCOPE_LOCAL, "local");
  launch_total(block, operands);
}

// The store is to be a plain move, which can take vectors: see lc_write_out.
static void part_epilogue(lc_block_tile *block) {
  if (!lc_script_is_stuck(block->script) && !block->store->stage->store->operands[0]->access) {
    block->epilogue = block->store;
    block->store = lc_script_reindex(block->script, block->epilogue, -1);
    lc_script_set_scope(block->script, block->epilogue, LC_SCOPE_LOCAL, "local");
  }
}

// Blocks start in the order of their numbers, which here run down a group of rows before they move
// to the next lanes.
static void bind_grid(lc_block_tile *block) {
  lc_script *script = block->script;
  const lc_mapping *mapping = block->mapping;
  lc_items loops;
  lc_script_loops(script, block->product, &loops);
  if (lc_script_is_stuck(script)) {
    return;
  }
  const int depth = position_of(mapping, LC_TILE_DEPTH);
  const bool is_split = block->splits > 1;
  lc_item *tiles[3];
  for (int side = 0; side < 3; side++) {
    const int position = position_of(mapping, side);
    block->loops[side] = loops.items[position + (is_split && position >= depth)];
    tiles[side] = lc_script_split(script, &block->loops[side], block->sides[side]);
  }
  lc_items order = {.count = 0};
  order.items[order.count++] = is_split ? loops.items[depth] : NULL;
  for (int i = 0; i < mapping->rank - 3; i++) {
    order.items[order.count++] = loops.items[i];
  }
  order.items[order.count++] = lc_script_split(script, &tiles[LC_TILE_ROWS], block->group);
  order.items[order.count++] = tiles[LC_TILE_LANES];
  order.items[order.count++] = tiles[LC_TILE_ROWS];
  const int grid_loops = order.count;
  order.items[order.count++] = block->loops[LC_TILE_ROWS];
  order.items[order.count++] = block->loops[LC_TILE_LANES];
  order.items[order.count++] = block->step_loop = tiles[LC_TILE_DEPTH];
  order.items[order.count++] = block->loops[LC_TILE_DEPTH];
  lc_script_reorder(script, order.items, order.count);
  lc_script_mark(script, lc_script_fuse(script, order.items, grid_loops), LC_LOOP_BLOCK_X);
}

void lc_open_block(lc_block_tile *block) {
  lc_script *script = block->script;
  lc_operands operands = lc_find_operands(script, block->mapping);
  const lc_tile padding = {(int)block->sides[LC_TILE_ROWS], (int)block->sides[LC_TILE_LANES],
                           (int)(block->sides[LC_TILE_DEPTH] * block->splits)};
  lc_fuse_and_pad(script, block->mapping, padding, (bool[]){true, true, true}, &operands);
  for (int factor = 0; factor < 2; factor++) {
    block->fetches[factor] = choose_source(block, &operands, factor);
  }
  lc_launch_others(script, operands.sum);
  block->product = operands.sum;
  block->store = operands.copies[LC_RESULT];
  if (block->splits > 1) {
    split_sum(block, &operands);
  } else {
    lc_script_set_scope(script, operands.sum, LC_SCOPE_LOCAL, "local");
    part_epilogue(block);
  }
  bind_grid(block);
}

void lc_pipeline_block(const lc_block_tile *block, lc_item *inner) {
  static const int64_t in_turn[] = {0, 1, 2};
  const int64_t last = block->stages - 1;
  if (inner) {
    // TVM makes three statements of the inner loop: the first loads, the passes that do both, and
    // the last use. The next step's first loads go between the other two.
    lc_script_pipeline(block->script, inner, (int64_t[]){0, 0, 1}, in_turn, 3, false);
    lc_script_pipeline(block->script, block->step_loop, (int64_t[]){0, 0, last - 1, last, last},
                       (int64_t[]){0, 1, 3, 2, 4}, 5, true);
  } else if (block->mapping->intrinsic->family == LC_WGMMA) {
    lc_script_pipeline(block->script, block->step_loop, (int64_t[]){0, 0, last - 1, last},
                       (int64_t[]){0, 1, 2, 3}, 4, true);
  } else if (last) {
    lc_script_pipeline(block->script, block->step_loop, (int64_t[]){0, 0, last}, in_turn, 3,
                       lc_has_async_copies(block->mapping->intrinsic));
  }
}

void lc_note_block(const lc_block_tile *block) {
  static const char *const sources[] = {
      [LC_IN_PLACE] = "in place", [LC_PACKED] = "packed", [LC_PRODUCED] = "produced"};
  if (block->script->transcript) {
    lc_text_add(
        &block->script->transcript->notes,
        ",\"block\":[%" PRId64 ",%" PRId64 ",%" PRId64 "],\"warps\":%" PRId64 ",\"stages\":%" PRId64
        ",\"splits\":%" PRId64 ",\"group\":%" PRId64 ",\"sources\":[\"%s\",\"%s\"]",
        block->sides[0], block->sides[1], block->sides[2], block->warps, block->stages,
        block->splits, block->group, sources[block->sources[0]], sources[block->sources[1]]);
  }
}
