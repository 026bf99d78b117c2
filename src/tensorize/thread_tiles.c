// A product on a GPU's ordinary multiply-adds, within the pipeline of block_tiles.h. Each thread
// keeps a small tile of sums in registers, and reads both factors from shared memory in vectors.
//
// A vector runs along the last axis of a factor's tile. If that is the depth, neighbouring threads
// take neighbouring rows, which padding keeps in other banks. Otherwise they take neighbouring
// vectors. Either way a thread's share is not contiguous, which TVM spells as virtual threads.
#include "base/numbers.h"
#include "tensorize/block_tiles.h"

static const int64_t kSums[] = {1, 2, 4, 8, 16};
static const int64_t kWarps[] = {1, 2, 4, 8};
static const int64_t kDepths[] = {8, 16, 32};
// A warp's threads along the rows and the lanes. Eight vectors are one pass over the banks.
static const int64_t kWarpSides[] = {4, 8};
enum { kVector = 4 };
// Multiply-adds of one thread. A step is written out once for each stage, and takes seconds to
// build.
enum { kLongestStep = 1024 };

// The first two are each one for the rows, and one for the lanes.
enum { kSumsKnob = LC_BLOCK_KNOB_COUNT, kWarpsKnob = kSumsKnob + 2, kDepthKnob = kWarpsKnob + 2 };

typedef struct program {
  lc_block_tile block;
  int64_t sums[2];  // Of one thread, along the rows and the lanes.
  int64_t warps[2];
  int64_t runs[2];  // The sums that lie side by side.
  bool is_depth_last[2];
  lc_item *load_loops[2];  // In each iteration of which a thread loads its next vectors.
} program;

static void choose_shape(program *state) {
  lc_block_tile *block = &state->block;
  char order[4];
  lc_spell_order(block->mapping, order);
  state->is_depth_last[LC_TILE_ROWS] = order[0] != 'k';
  state->is_depth_last[LC_TILE_LANES] = order[2] == 'k';
  for (int side = 0; side < 2; side++) {
    const int64_t most = lc_most_units(block->mapping, side, kWarpSides[side]);
    state->sums[side] = lc_script_value(block->script, kSumsKnob + side, most);
    state->warps[side] =
        lc_script_value(block->script, kWarpsKnob + side, most / state->sums[side]);
    state->runs[side] = state->is_depth_last[side] ? 1 : lc_min(state->sums[side], kVector);
    block->sides[side] = state->warps[side] * kWarpSides[side] * state->sums[side];
  }
  const int64_t deepest = lc_min(lc_most_units(block->mapping, LC_TILE_DEPTH, 1),
                                 kLongestStep / (state->sums[0] * state->sums[1]));
  block->sides[LC_TILE_DEPTH] = lc_script_value(block->script, kDepthKnob, deepest);
  block->warps = state->warps[0] * state->warps[1];
  lc_plan_block(block);
}

// A vector along the depth serves four multiply-adds in a row, and is held that long.
static void check_registers(const program *state) {
  const lc_block_tile *block = &state->block;
  int64_t registers = block->mapping->intrinsic->temporaries + state->sums[0] * state->sums[1];
  for (int side = 0; side < 2; side++) {
    registers += state->sums[side] * (state->is_depth_last[side] ? kVector : 2);
  }
  lc_check_warps(&block->script->schedule, block->mapping, (double)block->warps,
                 (double)registers + block->fetch_registers);
}

// Gives the loop over a warp's threads.
static lc_item *arrange_loops(program *state) {
  enum { kVirtual = 0, kWarp = 2, kThread = 4, kStep = 6, kPass = 7, kRun = 9, kCount = 11 };
  lc_block_tile *block = &state->block;
  lc_script *script = block->script;
  lc_item *loops[kCount] = {[kStep] = block->step_loop, [kPass + 1] = block->loops[LC_TILE_DEPTH]};
  loops[kPass] = lc_script_split(script, &loops[kPass + 1], kVector);
  for (int side = 0; side < 2; side++) {
    lc_item **own = loops + side;
    own[kRun] = block->loops[side];
    own[kThread] = lc_script_split(script, &own[kRun], state->runs[side]);
    own[kWarp] = lc_script_split(script, &own[kThread], kWarpSides[side]);
    own[kVirtual] = lc_script_split(script, &own[kWarp], state->warps[side]);
  }
  lc_script_reorder(script, loops, kCount);
  lc_item *threads = lc_script_fuse(script, loops + kThread, 2);
  for (int side = 0; side < 2; side++) {
    lc_script_mark(script, loops[kVirtual + side], LC_LOOP_VIRTUAL_THREAD);
    state->load_loops[side] = loops[kPass + !state->is_depth_last[side]];
  }
  lc_script_mark(script, lc_script_fuse(script, loops + kWarp, 2), LC_LOOP_THREAD_Y);
  lc_script_mark(script, threads, LC_LOOP_THREAD_X);
  for (int i = kStep + 1; i < kCount; i++) {
    lc_script_mark(script, loops[i], LC_LOOP_UNROLLED);
  }
  return threads;
}

static void write_program(lc_script *script, const void *sketch_state) {
  const lc_mapping *mapping = sketch_state;
  program state = {.block = {script, mapping, .warps = 0}};
  lc_block_tile *block = &state.block;
  choose_shape(&state);
  check_registers(&state);
  if (lc_script_is_stuck(script)) {
    return;
  }
  lc_open_block(block);
  lc_item *threads = arrange_loops(&state);
  lc_script_reverse_compute_at(script, block->epilogue, threads);
  lc_script_reverse_compute_at(script, block->store, threads);
  lc_write_out(script, block->epilogue, 0);
  lc_write_out(script, block->store, LC_GPU_VECTOR_BYTES);
  for (int factor = 0; factor < 2; factor++) {
    lc_item *load = lc_script_cache(script, block->product, factor, LC_SCOPE_LOCAL, "local");
    lc_script_compute_at(script, load, state.load_loops[factor == (int)mapping->lane_class]);
    // nvcc joins these into vectors. If TVM did, it would fail to fill the tile asynchronously.
    lc_write_out(script, load, 0);
  }
  lc_fetch_factors(block);
  check_registers(&state);
  lc_script_decompose(script, block->product, block->step_loop);
  lc_pipeline_block(block, NULL);
  lc_note_tile(script, mapping, (lc_tile){(int)state.sums[0], (int)state.sums[1], 1});
  lc_note_block(block);
}

static lc_status apply(const lc_sketch *sketch, lc_application *application, lc_error *error) {
  (void)error;
  return lc_script_apply(write_program, sketch, application);
}

static const lc_sketch_kind kKind = {.name = "thread_tiles",
                                     .origin = LC_GENERATED,
                                     .cost = 1,
                                     .apply = apply,
                                     .describe = lc_describe_mapped_sketch};

void lc_sketch_thread_tiles(lc_mapping *mapping, lc_sketch *sketch) {
  sketch->kind = &kKind;
  sketch->state = mapping;
  lc_add_block_knobs(sketch);
  LC_ADD_VALUES(sketch, "row_sums", kSums);
  LC_ADD_VALUES(sketch, "lane_sums", kSums);
  LC_ADD_VALUES(sketch, "row_warps", kWarps);
  LC_ADD_VALUES(sketch, "lane_warps", kWarps);
  LC_ADD_VALUES(sketch, "depth", kDepths);
}
