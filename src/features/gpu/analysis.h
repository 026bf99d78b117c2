// What is worked out about a nest on a GPU, on the way to its graph.
//
// Reading guide: kernels.c finds the kernels and sorts the loops around each block by their role.
// unrolling.c finds the code that ends up straight. warp.c looks at what the lanes of one request
// touch, and instructions.c counts what a warp executes. resources.c estimates registers and shared
// memory, and from them occupancy and waves. traffic.c follows sectors through the caches.
// waits.c counts what one warp waits for, and pipeline.c what asynchronous copies hide of that.
// describe.c turns work into time, and encode.c all of it into rows of features.
//
// Words: a "request" is one warp's load or store, and a "sector" 32 bytes of a cache line. A "wave"
// is the thread blocks that run at once. "Straight", "body" and "hot" are as in cpu/analysis.h.
#ifndef LOOPCAST_FEATURES_GPU_ANALYSIS_H
#define LOOPCAST_FEATURES_GPU_ANALYSIS_H

#include "features/common.h"
#include "features/gpu/vocabulary.h"

enum { LC_SECTOR_BYTES = 32, LC_LINE_BYTES = 128, LC_BANKS = 32, LC_WIDEST_ACCESS = 16 };
// An SM deals its warps out to so many schedulers, each with a tensor core of its own.
enum { LC_SCHEDULERS = 4 };

typedef struct lc_gpu_kernel {
  const lc_node *root;
  double launches;
  double grid;
  double sides[3];  // A thread block's extents in x, y and z.
  double threads;
  double warps;
  // The stage is the loop in which shared tiles are filled anew; NULL if there is none.
  const lc_node *stage;
  double stage_steps;
  double stage_fetches;  // Global loads of one thread, in one step.
  bool is_pooled;        // It has tensor cores or asynchronous copies: see vocabulary.h.
  bool has_warpgroups;   // Its products are wgmma's, which read shared memory themselves.
  double copy_cycles;    // That an asynchronous copy takes,
  double step_cycles;    // and that one step has other work for.
  double code;           // Instructions.
  // Statements that nvcc must unroll, beyond the marked ones, to keep the thread's arrays in
  // registers.
  double array_unroll;
  double sums;         // Registers that hold a thread's own buffers.
  double local_bytes;  // Of one thread, in local memory.
  double wanted_registers;
  double registers;
  double shared_bytes;
  double shared_room;          // How many times that goes into an SM's.
  double blocks_by_registers;  // Thread blocks that fit on an SM, by each resource.
  double blocks_by_shared;
  double blocks_on_sm;  // Thread blocks that the busiest SM gets in all,
  double resident;      // and that it runs at a time.
  double waves;
  double stage_bytes;  // Of cache lines that one thread block reads in one step.
  double wave_bytes;
  double pipe_seconds[LC_GPU_PIPE_COUNT];
  double seconds;  // Nominal, without the launch.
} lc_gpu_kernel;

// The means over a few of one access's requests.
typedef struct lc_gpu_request {
  double width;  // Elements that each lane moves.
  double lanes;
  double sectors;
  double lines;
  double passes;        // Passes over the shared-memory banks that it takes,
  double least_passes;  // and that it would take with no bank conflicts.
  double words;         // Distinct words that it touches.
} lc_gpu_request;

typedef struct lc_gpu_access {
  double count;    // Instructions of one thread,
  double in_body;  // and in one pass through the body.
  lc_gpu_request request;
} lc_gpu_access;

typedef struct lc_gpu_block {
  lc_gpu_kernel *kernel;
  lc_op_mix mix;
  lc_loop_set *varies;
  // The loops around it that repeat it, by role.
  lc_loop_set grid;
  lc_loop_set threads;
  lc_loop_set virtual_threads;
  lc_loop_set lanes;
  lc_loop_set own;      // All that one thread runs, virtual threads and lanes included.
  lc_loop_set body;     // Those of them that become straight-line code.
  lc_loop_set copied;   // Those outside a real loop that are unrolled, and so copy its code.
  const lc_node *hot;   // The innermost that stays a loop, or NULL.
  double active_share;  // The share of warps that get past the guards.
  double instructions;  // Of one thread.
  double body_code;
  double code;
  double chains;
  double index_divisions;   // Distinct ones, in the body.
  double held_values;       // Values that are hoisted out of the hot loop, and so hold registers.
  const lc_node *pipeline;  // The loop around it that has asynchronous copies, or NULL.
  bool is_async_copy;
  bool uses_local_memory;
  bool needs_unrolling;  // Its array stays in registers only if nvcc unrolls unmarked loops.
  // Over its global accesses: sectors requested, moved from L2, and in the tiles that one step
  // reads; the bytes wanted of those tiles, and their shortest contiguous run.
  double requested_sectors;
  double tile_sectors;
  double tile_bytes;
  double tile_run;
  double work[LC_GPU_TERM_COUNT];
  double seconds[LC_GPU_TERM_COUNT];
} lc_gpu_block;

typedef struct lc_gpu_loop {
  bool is_straight;
  bool is_stage;
  double code;
} lc_gpu_loop;

typedef struct lc_gpu_analysis {
  lc_arena *arena;
  const lc_nest *nest;
  const lc_gpu *device;
  lc_gpu_kernel *kernels;
  int kernel_count;
  lc_gpu_block *blocks;
  lc_gpu_loop *loops;
  lc_gpu_access *accesses;
  bool *in_local_memory;  // For each buffer.
  double program_bytes;
} lc_gpu_analysis;

// Runs the steps below, in their order. A failed allocation shows in the arena.
lc_gpu_analysis lc_gpu_analyse(const lc_nest *nest, const lc_gpu *device, lc_arena *arena);
void lc_gpu_find_kernels(lc_gpu_analysis *analysis);
void lc_gpu_find_unrolling(lc_gpu_analysis *analysis);
void lc_gpu_count_instructions(lc_gpu_analysis *analysis);
void lc_gpu_count_resources(lc_gpu_analysis *analysis);
void lc_gpu_count_traffic(lc_gpu_analysis *analysis);
void lc_gpu_count_waits(lc_gpu_analysis *analysis);
void lc_gpu_count_seconds(lc_gpu_analysis *analysis);
void lc_gpu_count_pipeline_waits(lc_gpu_analysis *analysis);

// Whether TVM makes a cp.async of a block in a pipeline, if each lane moves `width` elements.
bool lc_gpu_can_copy_asynchronously(const lc_expr *statement, int width);
// The term under which the model sees this one's time in the kernel.
int lc_gpu_booked_term(const lc_gpu_kernel *kernel, int term);
// Fills in the block's nominal seconds for each term, as the model sees them.
void lc_gpu_book_seconds(const lc_gpu_block *block, double *seconds);

// The registers that one thread needs to hold a private buffer.
double lc_gpu_array_registers(const lc_gpu_analysis *analysis, const lc_buffer *buffer);
lc_gpu_request lc_gpu_sample_requests(const lc_gpu_analysis *analysis, const lc_access *access,
                                      int width);
void lc_gpu_encode_nodes(const lc_gpu_analysis *analysis, lc_graph *graph);

static inline bool lc_is_global(const lc_buffer *buffer) {
  return buffer->scope == LC_SCOPE_PARAMETER || buffer->scope == LC_SCOPE_GLOBAL;
}

static inline bool lc_is_private(const lc_buffer *buffer) {
  return buffer->scope == LC_SCOPE_LOCAL || buffer->scope == LC_SCOPE_FRAGMENT;
}

// The steps between the start of a copy and its use. A wgmma keeps its stage for one step more.
static inline int lc_gpu_steps_ahead(const lc_gpu_block *block) {
  return (int)lc_max(block->pipeline->loop.ahead - block->kernel->has_warpgroups, 1);
}

// The share of a block's loads from L2 that go on to memory.
static inline double lc_gpu_misses(const lc_gpu_block *block) {
  return lc_fmin(block->work[LC_GPU_MEMORY_LOADS] / lc_fmax(block->work[LC_GPU_L2_LOADS], 1), 1);
}

// The factor that turns one thread's count into that of all active warps, over all launches.
static inline double lc_gpu_warps(const lc_gpu_block *block) {
  const lc_gpu_kernel *kernel = block->kernel;
  return lc_fmin(kernel->launches * kernel->grid * kernel->warps, LC_HUGE) * block->active_share;
}

// The loops of one thread in whose every iteration the buffer is filled anew.
static inline lc_loop_set lc_gpu_refills(const lc_gpu_block *block, const lc_buffer *buffer) {
  const lc_loop_set loops = block->own & ~lc_loops_from(buffer->home->depth + 1);
  return buffer->scope == LC_SCOPE_SHARED ? loops & ~block->virtual_threads : loops;
}

#endif
