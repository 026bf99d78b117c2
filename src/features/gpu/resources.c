// Registers and shared memory, and from them how many thread blocks run at a time.
#include <math.h>

#include "features/gpu/analysis.h"

enum {
  kMostRegisters = 255,
  kRegistersPerBlock = 65536,
  kRegisterUnit = 8,
  kSharedUnit = 256,
  kSharedAlignment = 64
};
// A linear model of the registers that ptxas uses: a base, more for a loop that fills shared
// memory, and some for each sum and each hoisted address. It also issues loads early, which takes
// registers as the square root of the loads in the body. Fitted to its counts for 365 kernels of
// training workloads.
static const double kBaseRegisters = 6;
static const double kStageRegisters = 8;
static const double kPerSum = 1.1;
static const double kPerHeldValue = 1.4;
static const double kMostHeldValues = 64;
static const double kPerGlobalLoadRoot = 4.3;
static const double kPerSharedLoadRoot = 0.4;
static const double kSafeArray = 32;
// Registers that addresses and operands always take, so that no sum can have them.
static const double kWorkingRegisters = 22;

static double round_up(double value, double unit) {
  return unit * ceil(value / unit);
}

static const lc_node *first_user(const lc_buffer *buffer) {
  return ((const lc_access *)buffer->accesses.items[0])->block;
}

// Each virtual thread has its own copy. A fragment is spread over the warp.
double lc_gpu_array_registers(const lc_gpu_analysis *analysis, const lc_buffer *buffer) {
  const lc_node *user = first_user(buffer);
  const lc_loop_set copies =
      analysis->blocks[user->id].virtual_threads & ~lc_loops_from(buffer->home->depth + 1);
  const double words = lc_buffer_bytes(buffer) / sizeof(float);
  const lc_gpu_block *block = &analysis->blocks[user->id];
  const lc_loop_set inside = lc_loops_from(buffer->home->depth + 1);
  if (buffer->scope == LC_SCOPE_LOCAL && (block->threads & inside)) {  // It is dealt out in turns.
    const lc_access *first = buffer->accesses.items[0];
    return lc_iterations(user, block->own & inside & first->address_loops);
  }
  return lc_iterations(user, copies) * (buffer->scope == LC_SCOPE_FRAGMENT
                                            ? words / analysis->device->warp_size
                                            : lc_fmax(words, (double)buffer->stored_elements));
}

static void count_buffer(lc_gpu_analysis *analysis, const lc_buffer *buffer) {
  lc_gpu_kernel *kernel = analysis->blocks[first_user(buffer)->id].kernel;
  if (buffer->scope == LC_SCOPE_SHARED) {
    int ahead = 0;
    for (const lc_node *loop = buffer->home; loop; loop = loop->parent) {
      ahead = (int)lc_max(ahead, loop->loop.ahead);
    }
    kernel->shared_bytes =
        round_up(kernel->shared_bytes, kSharedAlignment) + (ahead + 1) * lc_buffer_bytes(buffer);
  } else if (analysis->in_local_memory[buffer->id]) {
    kernel->local_bytes += sizeof(float) * lc_gpu_array_registers(analysis, buffer);
  } else {
    // A local buffer that is computed from another takes over its registers, one by one.
    const double registers = lc_gpu_array_registers(analysis, buffer);
    const lc_loop *home = &buffer->home->loop;
    const int copies = 1 + (!home->is_asynchronous ? home->ahead : 0);
    kernel->sums = buffer->scope == LC_SCOPE_FRAGMENT ? kernel->sums + copies * registers
                                                      : lc_fmax(kernel->sums, registers);
  }
}

// The kernel's blocks are those from `first` up to `end`.
static double wanted_registers(const lc_gpu_analysis *analysis, int first, int end) {
  const lc_nest *nest = analysis->nest;
  const lc_gpu_kernel *kernel = analysis->blocks[first].kernel;
  double held = 0;
  double global_loads = 0;
  double shared_loads = 0;
  for (int b = first; b < end; b++) {
    const lc_node *node = nest->blocks.items[b];
    held += analysis->blocks[b].held_values;
    for (int i = node->first_access; i < node->access_end; i++) {
      const lc_access *access = nest->accesses.items[i];
      const double values = analysis->accesses[i].in_body * analysis->accesses[i].request.width;
      *(lc_is_global(access->buffer) ? &global_loads : &shared_loads) +=
          access->is_store || analysis->blocks[b].is_async_copy ? 0 : values;
    }
  }
  return ceil(kBaseRegisters + (kernel->stage_steps > 1 ? kStageRegisters : 0) +
              kPerSum * kernel->sums + kPerHeldValue * lc_fmin(held, kMostHeldValues) +
              kPerGlobalLoadRoot * sqrt(global_loads) + kPerSharedLoadRoot * sqrt(shared_loads));
}

static void fit_blocks(const lc_gpu *device, lc_gpu_kernel *kernel) {
  const double slots = kernel->warps * device->warp_size;
  // TVM's launch bounds make ptxas spill before a block fails to fit.
  const double most = kRegisterUnit * floor(kRegistersPerBlock / slots / kRegisterUnit);
  kernel->registers =
      lc_fmin(kernel->wanted_registers, lc_fmax(lc_fmin(most, kMostRegisters), 2 * kRegisterUnit));
  kernel->blocks_by_registers =
      device->registers_per_sm / (slots * round_up(kernel->registers, kRegisterUnit));
  const double shared_bytes = round_up(lc_fmax(kernel->shared_bytes, 1), kSharedUnit);
  kernel->shared_room = device->shared_bytes_per_sm / shared_bytes;
  kernel->blocks_by_shared =
      device->shared_bytes_per_sm / (shared_bytes + device->reserved_shared_bytes);
  const double room = lc_fmin(lc_fmin(device->blocks_per_sm, device->threads_per_sm / slots),
                              lc_fmin(kernel->blocks_by_registers, kernel->blocks_by_shared));
  kernel->blocks_on_sm = ceil(kernel->grid / device->sms);
  kernel->resident = lc_fmin(lc_fmax(floor(room), 1), kernel->blocks_on_sm);
  kernel->waves = ceil(kernel->blocks_on_sm / kernel->resident);
}

// The sums that find no register are loaded and stored around each run of updates.
static void count_spills(lc_gpu_analysis *analysis, const lc_node *node) {
  lc_gpu_block *block = &analysis->blocks[node->id];
  lc_gpu_kernel *kernel = block->kernel;
  if (block->needs_unrolling && !block->uses_local_memory) {
    // The larger the array, the likelier that some compiler leaves it in memory after all.
    block->work[LC_GPU_UNMARKED_ARRAYS] = lc_overflow(kernel->sums, kSafeArray) *
                                          lc_iterations(node, block->own) * lc_gpu_warps(block);
  }
  const double spilled = kernel->sums + kWorkingRegisters - kernel->registers;
  if (spilled <= 0 || kernel->registers == kernel->wanted_registers || !node->block.store ||
      !lc_is_private(node->block.store->buffer)) {
    return;
  }
  kernel->local_bytes = lc_fmax(kernel->local_bytes, sizeof(float) * spilled);
  const double passes = lc_iterations(node, block->own & ~block->body);
  block->work[LC_GPU_SPILLS] += 2 * lc_fmin(spilled, kernel->sums) * passes * lc_gpu_warps(block);
}

void lc_gpu_count_resources(lc_gpu_analysis *analysis) {
  const lc_nest *nest = analysis->nest;
  for (int i = 0; i < nest->buffers.count; i++) {
    const lc_buffer *buffer = nest->buffers.items[i];
    if (!lc_is_global(buffer)) {
      count_buffer(analysis, buffer);
    }
  }
  for (int first = 0, end = 1; end <= nest->blocks.count; end++) {
    lc_gpu_kernel *kernel = analysis->blocks[first].kernel;
    if (end == nest->blocks.count || analysis->blocks[end].kernel != kernel) {
      kernel->wanted_registers = wanted_registers(analysis, first, end);
      fit_blocks(analysis->device, kernel);
      first = end;
    }
  }
  for (int b = 0; b < nest->blocks.count; b++) {
    count_spills(analysis, nest->blocks.items[b]);
  }
}
