#include "tensorize/warp_sums.h"

#include "base/numbers.h"

// A spill costs more than one block fewer on an SM.
static const double kRegisterMargin = 1.1;
enum { kLargestLaunchBound = 4 };  // The intrinsics have a variant for each.
// Of each 8 x 8 sums, thread t holds the row t / 4, and there the pair t % 4.
enum { kQuarterSide = 8, kPair = 2 };

bool lc_find_sides(lc_script *script, lc_item *item, lc_item **sides) {
  lc_items loops;
  lc_script_loops(script, item, &loops);
  for (int i = 0; i < 2; i++) {
    sides[i] = loops.count < 2 ? NULL : loops.items[loops.count - 2 + i];
  }
  return sides[0] != NULL;
}

lc_item *lc_place_sums(const lc_block_tile *block, lc_item *warp_loop) {
  lc_script *script = block->script;
  lc_item *store = block->store;
  lc_item *take = lc_script_cache(script, block->product, -1, LC_SCOPE_FRAGMENT, "local");
  lc_script_reverse_compute_at(script, take, warp_loop);
  lc_script_reverse_compute_at(script, block->epilogue, warp_loop);
  lc_script_reverse_compute_at(script, store, warp_loop);
  lc_item *sides[2];
  if (!lc_find_sides(script, store, sides)) {
    return NULL;
  }
  const bool is_paired = lc_gpu_vector_width(script, store, LC_GPU_VECTOR_BYTES) > 1;
  lc_item *loops[5];
  loops[0] = lc_script_split(script, &sides[0], kQuarterSide);
  loops[1] = lc_script_split(script, &sides[1], kQuarterSide);
  loops[2] = sides[0];
  loops[3] = lc_script_split(script, &sides[1], kPair);
  loops[4] = sides[1];
  lc_script_reorder(script, loops, 5);
  lc_item *threads = lc_script_fuse(script, loops + 2, 2);
  lc_script_compute_at(script, block->epilogue, threads);
  lc_script_compute_at(script, take, threads);
  lc_write_out(script, block->epilogue, 0);
  lc_script_mark(script, loops[0], LC_LOOP_UNROLLED);
  lc_script_mark(script, loops[1], LC_LOOP_UNROLLED);
  lc_script_mark(script, threads, LC_LOOP_THREAD_X);
  lc_script_mark(script, loops[4], is_paired ? LC_LOOP_VECTOR : LC_LOOP_UNROLLED);
  return take;
}

// Gives each fragment of sums two dimensions of its own. A thread's number then appears only in
// those, which lets TVM shrink the buffer to the warp's fragments.
static void lay_out_sums(const lc_block_tile *block, int64_t lanes) {
  lc_script *script = block->script;
  if (lc_script_is_stuck(script)) {
    return;
  }
  const lc_buffer *sums = block->product->stage->store->access->buffer;
  lc_new_axis dimensions[LC_MAX_RANK];
  for (int i = 0; i < sums->rank; i++) {
    const int64_t divisor = i < sums->rank - 2 ? 1 : i < sums->rank - 1 ? LC_FRAGMENT_ROWS : lanes;
    dimensions[i] = (lc_new_axis){(uint64_t)1 << i, divisor, sums->shape[i] / divisor};
  }
  for (int i = sums->rank - 2; i < sums->rank; i++) {
    // NOLINTNEXTLINE(*ArrayBound,*BitwiseShift): the sums have rows and lanes.
    dimensions[i + 2] = (lc_new_axis){(uint64_t)1 << i, 1, dimensions[i].divisor};
  }
  lc_script_lay_out(script, block->product, dimensions, sums->rank + 2);
}

// The blocks on one SM among which ptxas is to share the registers out.
static int choose_launch_bound(const lc_block_tile *block, double registers) {
  const double room = block->mapping->options->device.gpu.registers_per_sm /
                      (kRegisterMargin * registers * (double)(block->warps * LC_WARP_SIZE));
  return (int)lc_max(lc_min(lc_min((int64_t)room, block->resident), kLargestLaunchBound), 1);
}

void lc_tensorize_sums(const lc_block_tile *block, lc_item *take, int64_t lanes, double registers,
                       const char *prefix) {
  lc_script *script = block->script;
  lay_out_sums(block, lanes);
  lc_item *sides[2];
  lc_find_sides(script, lc_script_decompose(script, block->product, block->step_loop), sides);
  lc_script_tensorize(script, sides[0], "%s.fill.%d", prefix,
                      choose_launch_bound(block, registers));
  lc_find_sides(script, take, sides);
  lc_script_tensorize(script, sides[1], "%s.take", prefix);
}
