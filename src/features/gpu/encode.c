// Fills in the rows that vocabulary.h names.
#include <math.h>

#include "features/gpu/analysis.h"

static double fill(double count, double unit) {
  return count / (unit * ceil(count / unit));
}

static void encode_launch(const lc_gpu *device, const lc_gpu_kernel *kernel,
                          lc_gpu_block_row *row) {
  const double warps = kernel->resident * kernel->warps;
  row->threads = lc_capped(kernel->threads / device->warp_size * 4, 128);
  row->lane_use = (float)fill(kernel->threads, device->warp_size);
  row->scheduler_balance = (float)fill(warps, LC_SCHEDULERS);
  row->blocks_per_sm = lc_capped(8 * kernel->grid / device->sms, 512);
  row->sm_balance = (float)fill(kernel->grid, device->sms);
  row->resident_blocks = lc_capped(2 * (kernel->resident - 1), 64);
  row->resident_warps = lc_capped(warps, 64);
  row->occupancy = (float)lc_fmin(warps * device->warp_size / device->threads_per_sm, 1);
  row->waves = lc_capped(2 * (kernel->waves - 1), 32);
  row->wave_balance = (float)fill(kernel->blocks_on_sm, kernel->resident);
  row->registers = (float)(kernel->registers / 128);
  row->register_pressure =
      2 * lc_capped(8 * (kernel->wanted_registers / kernel->registers - 1), 32);
  row->register_room = lc_capped(4 * kernel->blocks_by_registers, 128);
  row->shared_use = lc_capped(kernel->shared_bytes / 1024, 128);
  row->shared_room = lc_capped(4 * kernel->shared_room, 128);
}

static void encode_kernel(const lc_gpu_analysis *analysis, const lc_gpu_kernel *kernel,
                          lc_gpu_block_row *row) {
  const lc_gpu *device = analysis->device;
  const double cycles = kernel->seconds * device->clock_hz / lc_fmax(kernel->launches, 1);
  for (int pipe = 0; pipe < LC_GPU_PIPE_COUNT; pipe++) {
    row->pipe_shares[pipe] = lc_scaled(16 * kernel->pipe_seconds[pipe] / kernel->seconds);
  }
  encode_launch(device, kernel, row);
  row->kernel_code = lc_capped(kernel->code / 64, 512);
  row->kernel_time = lc_capped(cycles / 2000, 256);
  row->unmarked_array_unroll = lc_capped(kernel->array_unroll / 8, 1024);
  row->kernel_sums = lc_capped(kernel->sums, 512);
  if (kernel->stage) {
    row->pipeline_depth = (float)lc_min(kernel->stage->loop.ahead, 4) / 2;
    row->stage_steps = lc_capped(kernel->stage_steps - 1, 256);
    row->stage_is_straight = analysis->loops[kernel->stage->id].is_straight;
  }
  row->stage_time = lc_capped(cycles / kernel->waves / lc_fmax(kernel->stage_steps, 1) / 256, 256);
  row->stage_fetches = lc_capped(kernel->stage_fetches, 256);
  row->program_to_l2 = lc_capped(2 * analysis->program_bytes / device->l2_bytes, 16);
  row->wave_to_l2 = lc_capped(4 * kernel->wave_bytes / device->l2_bytes, 64);
  row->stage_to_l1 = lc_capped(8 * kernel->resident * kernel->stage_bytes / device->l1_bytes, 64);
}

static void encode_loops_around(const lc_gpu_analysis *analysis, const lc_node *node,
                                lc_gpu_block_row *row) {
  const lc_gpu_block *block = &analysis->blocks[node->id];
  const lc_loop_set reduction = node->block.accumulates ? ~node->block.store->loops : 0;
  const lc_node *innermost = NULL;
  lc_loop_set marked = 0;
  LC_FOR_ENCLOSING(loop, node) {
    const lc_loop_set bit = lc_loop_bit(loop) & block->own & ~block->virtual_threads;
    marked |= loop->loop.kind == LC_LOOP_UNROLLED ? bit : 0;
    innermost = innermost || !bit ? innermost : loop;
    row->is_in_stage = analysis->loops[loop->id].is_stage ? 1 : row->is_in_stage;
  }
  row->reduces_across_threads = (block->threads & reduction) != 0;
  row->virtual_threads = lc_capped(2 * (lc_iterations(node, block->virtual_threads) - 1), 128);
  row->vector_lanes = lc_capped(4 * (lc_iterations(node, block->lanes) - 1), 32);
  row->marked_unroll = lc_capped(lc_iterations(node, marked) - 1, 1024);
  row->body_executions = lc_capped(lc_iterations(node, block->body) - 1, 2048);
  row->body_reduction = lc_capped(lc_iterations(node, block->body & reduction) - 1, 256);
  row->body_code = lc_capped(block->body_code / 8, 1024);
  row->rolled_loops = lc_capped(4 * __builtin_popcountll(block->own & ~block->body), 32);
  if (block->hot) {
    row->hot_extent = lc_capped((double)block->hot->loop.extent, 128);
    row->hot_reduces = (reduction & lc_loop_bit(block->hot)) != 0;
  }
  if (innermost) {
    row->innermost_extent = lc_capped((double)innermost->loop.extent, 64);
    row->innermost_reduces = (reduction & lc_loop_bit(innermost)) != 0;
  }
  row->chains = lc_capped(block->chains, 256);
}

// Sums over a block's accesses to one kind of memory, each weighted by its count.
typedef struct use {
  double count;
  double body_loads;
  double bytes;  // Of all lanes, with repeats.
  double lanes;
  lc_gpu_request sum;
} use;

static use sum_accesses(const lc_gpu_analysis *analysis, const lc_node *node, bool is_global) {
  use total = {0};
  for (int i = node->first_access; i < node->access_end; i++) {
    const lc_access *access = analysis->nest->accesses.items[i];
    const lc_gpu_access *own = &analysis->accesses[i];
    if (lc_is_private(access->buffer) || lc_is_global(access->buffer) != is_global) {
      continue;
    }
    const double bytes = own->request.width * lc_dtypes[access->buffer->dtype].bytes;
    total.count += own->count;
    total.body_loads += access->is_store ? 0 : own->in_body;
    total.bytes += own->count * own->request.lanes * bytes;
    total.lanes += own->count * own->request.lanes;
    total.sum.sectors += own->count * own->request.sectors;
    total.sum.lines += own->count * own->request.lines;
    total.sum.passes += own->count * own->request.passes;
    total.sum.least_passes += own->count * own->request.least_passes;
    total.sum.words += own->count * own->request.words;
  }
  return total;
}

// How far a ratio is over 1.
static float excess(double part, double whole, double limit) {
  return whole > 0 ? lc_capped(4 * (part / whole - 1), 4 * limit) : 0;
}

static void encode_memory(const lc_gpu_analysis *analysis, const lc_node *node,
                          lc_gpu_block_row *row) {
  const lc_gpu_block *block = &analysis->blocks[node->id];
  const use shared = sum_accesses(analysis, node, false);
  const use global = sum_accesses(analysis, node, true);
  row->body_global_loads = lc_capped(global.body_loads, 256);
  row->body_shared_loads = lc_capped(shared.body_loads, 1024);
  row->shared_reuse = excess(2 * lc_iterations(node, block->own), shared.count, 64);
  row->shared_width = excess(shared.bytes, sizeof(float) * shared.lanes, 4);
  row->shared_broadcast = excess(shared.bytes, sizeof(float) * shared.sum.words, 32);
  row->conflict_ways = excess(shared.sum.passes, shared.sum.least_passes, 32);
  row->global_width = excess(global.bytes, sizeof(float) * global.lanes, 4);
  row->sector_waste =
      excess(LC_SECTOR_BYTES * global.sum.sectors, sizeof(float) * global.sum.words, 8);
  row->line_waste = excess(LC_LINE_BYTES * global.sum.lines, sizeof(float) * global.sum.words, 32);
  row->tile_waste = excess(LC_SECTOR_BYTES * block->tile_sectors, block->tile_bytes, 8);
  row->tile_run = lc_capped(block->tile_run / 8, 128);
  row->l1_reuse = excess(block->requested_sectors,
                         block->work[LC_GPU_L2_LOADS] + block->work[LC_GPU_L2_STORES], 32);
}

static void encode_block(const lc_gpu_analysis *analysis, const lc_node *node,
                         lc_gpu_block_row *row) {
  const lc_gpu_block *block = &analysis->blocks[node->id];
  const lc_access *store = node->block.store;
  double booked[LC_GPU_TERM_COUNT];
  lc_gpu_book_seconds(block, booked);
  for (int term = 0; term < LC_GPU_TERM_COUNT; term++) {
    const double seconds = term < LC_GPU_POOLED_ISSUE ? block->seconds[term] : booked[term];
    row->term_shares[term] = lc_capped(32 * seconds / block->kernel->seconds, 64);
  }
  encode_kernel(analysis, block->kernel, row);
  row->accumulates = node->block.accumulates;
  row->is_fill = store && block->mix.accesses == 1;
  row->is_fetch = store && store->buffer->scope == LC_SCOPE_SHARED;
  row->stores_global = store && lc_is_global(store->buffer);
  row->is_guarded = node->block.guards != NULL;
  row->has_branch = block->mix.has_branch;
  row->has_half = block->mix.has_half;
  row->operations = lc_capped(block->mix.operations, 16);
  row->active_share = (float)block->active_share;
  row->uses_local_memory = block->uses_local_memory;
  row->index_divisions = lc_capped(block->index_divisions, 256);
  encode_loops_around(analysis, node, row);
  encode_memory(analysis, node, row);
}

static void encode_strides(const lc_nest *nest, const lc_node *loop, lc_gpu_loop_row *row) {
  enum { kInvariant, kContiguous, kStrided, kPatterns };
  float counts[2][kPatterns] = {{0}};
  float nonlinear = 0;
  for (int i = loop->first_access; i < loop->access_end; i++) {
    const lc_access *access = nest->accesses.items[i];
    const lc_block *block = &access->block->block;
    if (block->accumulates && access == block->store && !(access->loops & lc_loop_bit(loop))) {
      row->reduces = 1;
    }
    if (lc_is_private(access->buffer) || (block->idle & lc_loop_bit(loop))) {
      continue;
    }
    const bool moves = access->address_loops & lc_loop_bit(loop);
    const int64_t stride = lc_abs(lc_index_scale_of(access->address, loop));
    counts[lc_is_global(access->buffer)][!moves        ? kInvariant
                                         : stride == 1 ? kContiguous
                                                       : kStrided]++;
    nonlinear += moves && stride == 0 ? 1.0F : 0.0F;
  }
  row->invariant_shared = 2 * lc_capped(counts[0][kInvariant], 8);
  row->contiguous_shared = 2 * lc_capped(counts[0][kContiguous], 8);
  row->strided_shared = 2 * lc_capped(counts[0][kStrided], 8);
  row->invariant_global = 2 * lc_capped(counts[1][kInvariant], 8);
  row->contiguous_global = 2 * lc_capped(counts[1][kContiguous], 8);
  row->strided_global = 2 * lc_capped(counts[1][kStrided], 8);
  row->nonlinear_accesses = 2 * lc_capped(nonlinear, 8);
}

static float factors_of_two(int64_t number, int64_t most) {
  return 0.25F * (float)__builtin_ctzll(number | most);
}

static void encode_loop(const lc_gpu_analysis *analysis, const lc_node *node,
                        lc_gpu_loop_row *row) {
  const lc_gpu_loop *own = &analysis->loops[node->id];
  const lc_loop_kind kind = node->loop.kind;
  row->extent = lc_capped((double)node->loop.extent, 256);
  row->factors_of_two = factors_of_two(node->loop.extent, 32);
  row->is_grid_block = lc_is_grid_block(kind);
  row->is_thread = lc_is_thread(kind);
  row->is_virtual_thread = kind == LC_LOOP_VIRTUAL_THREAD;
  row->is_vector = kind == LC_LOOP_VECTOR;
  row->is_unrolled = kind == LC_LOOP_UNROLLED;
  row->is_straight = own->is_straight;
  row->is_stage = own->is_stage;
  row->is_pipelined = node->loop.ahead > 0;
  row->code = lc_capped(own->code / 32, 512);
  encode_strides(analysis->nest, node, row);
}

static void encode_buffer(const lc_gpu *device, const lc_buffer *buffer, lc_gpu_buffer_row *row) {
  const int element_bytes = lc_dtypes[buffer->dtype].bytes;
  const int64_t row_bytes =
      element_bytes * (buffer->rank ? buffer->stored_shape[buffer->rank - 1] : 1);
  const double unit = lc_is_global(buffer)    ? device->l2_bytes / 4
                      : lc_is_private(buffer) ? LC_WIDEST_ACCESS
                                              : 1024;
  row->is_global = lc_is_global(buffer);
  row->is_shared = buffer->scope == LC_SCOPE_SHARED;
  row->is_local = buffer->scope == LC_SCOPE_LOCAL;
  row->is_fragment = buffer->scope == LC_SCOPE_FRAGMENT;
  row->element_bytes = lc_scaled(element_bytes);
  row->size = lc_capped(lc_buffer_bytes(buffer) / unit, 64);
  row->row_bytes = lc_capped((double)row_bytes / 8, 64);
  row->row_alignment = factors_of_two(row_bytes / 4, 32);
  row->is_written = lc_buffer_is_written(buffer);
}

void lc_gpu_encode_nodes(const lc_gpu_analysis *analysis, lc_graph *graph) {
  const lc_nest *nest = analysis->nest;
  for (int i = 0; i < nest->blocks.count; i++) {
    encode_block(analysis, nest->blocks.items[i],
                 (lc_gpu_block_row *)graph->features[LC_NODE_BLOCK] + i);
  }
  for (int i = 0; i < nest->loops.count; i++) {
    encode_loop(analysis, nest->loops.items[i],
                (lc_gpu_loop_row *)graph->features[LC_NODE_LOOP] + i);
  }
  for (int i = 0; i < nest->buffers.count; i++) {
    encode_buffer(analysis->device, nest->buffers.items[i],
                  (lc_gpu_buffer_row *)graph->features[LC_NODE_BUFFER] + i);
  }
}
