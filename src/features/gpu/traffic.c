// Sectors that move between L1, L2 and memory. A thread block finds in L1 what it has just read,
// and a wave finds in L2 what its other blocks have. Calls are timed back to back, so a program
// that fits in L2 never goes to memory.
#include <math.h>

#include "features/gpu/analysis.h"

// What one global access touches, in sectors.
typedef struct reach {
  double steps;  // Of one thread block.
  double step;
  double thread_block;
  double wave;
  double grid;
} reach;

typedef struct extent {
  double sectors;
  double lines;
  double bytes;
  double run_bytes;
} extent;

static extent measure(const lc_access *access, lc_loop_set varying) {
  const lc_node *node = access->block;
  const int element_bytes = lc_dtypes[access->buffer->dtype].bytes;
  lc_region region;
  lc_region_init_stored(&region, access, varying);
  // A guarded copy would run past its tile.
  const double share = node->block.executions / lc_fmax(lc_iterations(node, ~node->block.idle), 1);
  const double most = lc_iterations(node, varying) * lc_access_elements(access) * share;
  const double elements = lc_region_elements(&region);
  const double kept = lc_fmin(lc_fmax(most, 1) / elements, 1);
  extent size = {.bytes = kept * elements * element_bytes};
  int side = 0;
  size.lines = kept * lc_count_units(&region, element_bytes, LC_LINE_BYTES, &side, &size.run_bytes);
  size.sectors =
      kept * lc_count_units(&region, element_bytes, LC_SECTOR_BYTES, &side, &size.run_bytes);
  size.run_bytes = lc_fmin(size.run_bytes, size.bytes);
  return size;
}

// Thread blocks start in order, so a wave is the inner grid loops and part of the next.
static double wave_sectors(const lc_gpu_analysis *analysis, const lc_access *access, double least) {
  const lc_gpu_block *block = &analysis->blocks[access->block->id];
  const double wave = block->kernel->resident * analysis->device->sms;
  lc_loop_set varying = block->threads | block->own;
  double covered = 1;
  LC_FOR_ENCLOSING(loop, access->block) {
    const double count = (double)loop->loop.extent;
    if (!(block->grid & lc_loop_bit(loop)) || count < 2) {
      continue;
    }
    varying |= lc_loop_bit(loop);
    const bool moves = access->address_loops & lc_loop_bit(loop);
    const double more = moves ? measure(access, varying).sectors : least;
    if (covered * count >= wave) {
      return least + (more - least) * (wave / covered - 1) / (count - 1);
    }
    least = more;
    covered *= count;
  }
  return least;
}

static reach find_reach(lc_gpu_analysis *analysis, const lc_access *access) {
  const lc_node *node = access->block;
  lc_gpu_block *block = &analysis->blocks[node->id];
  const lc_access *store = node->block.store;
  const bool is_fetch = store && store->buffer->scope == LC_SCOPE_SHARED;
  const lc_loop_set steps = is_fetch           ? lc_gpu_refills(block, store->buffer)
                            : access->is_store ? 0
                                               : block->own & ~block->body;
  const extent step = measure(access, (block->threads | block->own) & ~steps);
  reach found = {.steps = lc_iterations(node, steps), .step = step.sectors};
  found.thread_block = steps ? measure(access, block->threads | block->own).sectors : step.sectors;
  found.wave = wave_sectors(analysis, access, found.thread_block);
  found.grid = lc_fmin(lc_buffer_bytes(access->buffer) / LC_SECTOR_BYTES,
                       measure(access, block->threads | block->own | block->grid).sectors);
  block->kernel->stage_bytes += access->is_store ? 0 : step.lines * LC_LINE_BYTES;
  block->kernel->wave_bytes += found.wave * LC_SECTOR_BYTES;
  block->tile_sectors += step.sectors;
  block->tile_bytes += step.bytes;
  block->tile_run = block->tile_run > 0 ? lc_fmin(block->tile_run, step.run_bytes) : step.run_bytes;
  return found;
}

// What shared memory leaves of L1.
static double cache_bytes(const lc_gpu *device, const lc_gpu_kernel *kernel) {
  return lc_fmax(device->l1_bytes - kernel->resident * kernel->shared_bytes, device->l1_bytes / 8);
}

static void count_sectors(lc_gpu_analysis *analysis, const lc_access *access, reach own) {
  const lc_gpu *device = analysis->device;
  lc_gpu_block *block = &analysis->blocks[access->block->id];
  const lc_gpu_kernel *kernel = block->kernel;
  const lc_gpu_access *counted = &analysis->accesses[access->id];
  const double requested = counted->count * counted->request.sectors * lc_gpu_warps(block);
  block->requested_sectors += requested;
  if (access->is_store) {  // L1 writes through.
    block->work[LC_GPU_L2_STORES] += requested;
  } else if (block->is_async_copy &&
             counted->request.width * lc_dtypes[access->buffer->dtype].bytes == LC_WIDEST_ACCESS) {
    block->work[LC_GPU_L2_LOADS] += requested;  // These go past L1.
  } else {
    const double lost =
        lc_overflow(kernel->resident * kernel->stage_bytes, cache_bytes(device, kernel));
    const double again = lc_fmax(own.steps * own.step - own.thread_block, 0);
    block->work[LC_GPU_L2_LOADS] +=
        lc_fmin(kernel->launches * kernel->grid * (own.thread_block + lost * again), requested);
  }
  const double waves = lc_fmax(kernel->grid / (kernel->resident * device->sms), 1);
  const double distance = lc_fmax(kernel->wave_bytes, own.grid * LC_SECTOR_BYTES);
  const double again = lc_fmax(waves * own.wave - own.grid, 0);
  const double missed = own.grid + lc_overflow(distance, device->l2_bytes) * again;
  block->work[access->is_store ? LC_GPU_MEMORY_STORES : LC_GPU_MEMORY_LOADS] +=
      lc_overflow(analysis->program_bytes, device->l2_bytes) *
      lc_fmin(kernel->launches * missed, requested);
}

// Local memory is cached like any other. Its stores, half of the accesses, always go on to L2.
static void count_local_sectors(const lc_gpu *device, lc_gpu_block *block) {
  const lc_gpu_kernel *kernel = block->kernel;
  const double bytes = kernel->resident * kernel->threads * kernel->local_bytes;
  const double sectors = block->work[LC_GPU_SPILLS] * kernel->threads / kernel->warps *
                         sizeof(float) / LC_SECTOR_BYTES;
  const double sms = lc_fmin(device->sms, kernel->grid);
  block->work[LC_GPU_L2_SPILLS] =
      sectors * (1 + lc_overflow(bytes, cache_bytes(device, kernel))) / 2;
  block->work[LC_GPU_MEMORY_SPILLS] = sectors * lc_overflow(sms * bytes, device->l2_bytes);
}

void lc_gpu_count_traffic(lc_gpu_analysis *analysis) {
  const lc_nest *nest = analysis->nest;
  reach *reaches = LC_NEW(analysis->arena, reach, nest->accesses.count);
  if (!reaches) {
    return;
  }
  for (int i = 0; i < nest->buffers.count; i++) {
    const lc_buffer *buffer = nest->buffers.items[i];
    analysis->program_bytes += lc_is_global(buffer) ? lc_buffer_bytes(buffer) : 0;
  }
  for (int i = 0; i < nest->accesses.count; i++) {
    const lc_access *access = nest->accesses.items[i];
    reaches[i] = lc_is_global(access->buffer) ? find_reach(analysis, access) : (reach){0};
  }
  for (int i = 0; i < nest->accesses.count; i++) {
    const lc_access *access = nest->accesses.items[i];
    if (lc_is_global(access->buffer)) {
      count_sectors(analysis, access, reaches[i]);
    }
  }
  for (int b = 0; b < nest->blocks.count; b++) {
    count_local_sectors(analysis->device, &analysis->blocks[b]);
  }
}
