// The terms and columns of a program on a GPU.
#ifndef LOOPCAST_FEATURES_GPU_VOCABULARY_H
#define LOOPCAST_FEATURES_GPU_VOCABULARY_H

#include "features/vocabulary.h"

// What a kernel can be bound by. All but the last are throughputs. The last is the time that one
// warp takes from start to end, in each wave, which other warps cannot shorten.
#define LC_GPU_PIPES(X) X(issue) X(tensor) X(load_store) X(l2) X(memory) X(dispatch) X(latency)

// Name, text, nominal cycles of one SM for one unit, pipe. A throughput's work is counted for whole
// warps, over the grid; a latency's along one warp, over the waves. The cycles of the issue pipe
// are in multiply-adds.
//
// The public logs have no kernel on tensor cores or with asynchronous copies, so what was learned
// from them says nothing of such a kernel. Only such kernels have the terms from PRODUCT_GAPS on.
// Their time in the earlier terms goes under one "pooled" term for each pipe, whose work is in
// cycles. So all of it keeps its nominal cost until such kernels are measured.
#define LC_GPU_TERMS(X)                                                                           \
  X(ARITHMETIC, "arithmetic", 1, issue)                                                           \
  X(SPECIAL_FUNCTIONS, "special_functions", 8, issue) /* divisions, roots, exp */                 \
  X(INDEX_ARITHMETIC, "index_arithmetic", 0.7, issue)                                             \
  X(GUARDS, "guards", 1, issue)                                                                   \
  X(LOOP_STEPS, "loop_steps", 1.5, issue)                                                         \
  X(MEMORY_INSTRUCTIONS, "memory_instructions", 0.7, issue) /* a vector is one */                 \
  X(CODE_FETCH, "code_fetch", 1, issue)                     /* of a loop too big to cache */      \
  X(TENSOR_CORE, "tensor_core", 1, tensor)                  /* multiply-adds of 16 bits */        \
  X(SHARED_LOADS, "shared_loads", 1, load_store)            /* passes over the 32 banks */        \
  X(SHARED_STORES, "shared_stores", 1, load_store)                                                \
  X(BANK_CONFLICTS, "bank_conflicts", 1, load_store) /* further passes */                         \
  X(GLOBAL_LINES, "global_lines", 1, load_store)     /* that each request touches */              \
  X(GLOBAL_SECTORS, "global_sectors", 0.25, load_store)                                           \
  X(SPILLS, "spills", 2, load_store)                     /* accesses to local memory */           \
  X(UNMARKED_ARRAYS, "unmarked_arrays", 0.3, load_store) /* those if only marked loops unroll */  \
  X(L2_SPILLS, "l2_spills", 1.2, l2)                                                              \
  X(MEMORY_SPILLS, "memory_spills", 1.2, memory)                                                  \
  X(L2_LOADS, "l2_loads", 1.2, l2) /* sectors */                                                  \
  X(L2_STORES, "l2_stores", 1.2, l2)                                                              \
  X(MEMORY_LOADS, "memory_loads", 1.2, memory) /* sectors, over the bandwidth of all SMs */       \
  X(MEMORY_STORES, "memory_stores", 1.2, memory)                                                  \
  X(BLOCK_STARTS, "block_starts", 40, dispatch)                                                   \
  X(SERIAL_ISSUE, "serial_issue", 2, latency)  /* instructions */                                 \
  X(DEPENDENCIES, "dependencies", 4, latency)  /* steps of a sum that wait for the last */        \
  X(SHARED_WAITS, "shared_waits", 25, latency) /* rounds of loads that go out together */         \
  X(GLOBAL_WAITS, "global_waits", 300, latency)                                                   \
  X(BARRIERS, "barriers", 30, latency) /* and steps of reductions across threads */               \
  X(WAVES, "waves", 500, latency)                                                                 \
  X(COLD_CODE, "cold_code", 2, latency) /* instructions, fetched once */                          \
  X(LAUNCHES, "launches", 3000, none)                                                             \
  X(PRODUCT_GAPS, "product_gaps", 1, tensor)        /* multiply-adds that would have fitted in */ \
  X(ASYNC_COPIES, "async_copies", 1, load_store)    /* lines, or passes over the banks */         \
  X(SERIAL_PRODUCTS, "serial_products", 1, latency) /* cycles of one warp's tensor core */        \
  X(PIPELINE_WAITS, "pipeline_waits", 1, latency)   /* cycles that its stages do not hide */      \
  X(POOLED_ISSUE, "pooled_issue", 0, issue)                                                       \
  X(POOLED_LOAD_STORE, "pooled_load_store", 0, load_store)                                        \
  X(POOLED_L2, "pooled_l2", 0, l2)                                                                \
  X(POOLED_MEMORY, "pooled_memory", 0, memory)                                                    \
  X(POOLED_DISPATCH, "pooled_dispatch", 0, dispatch)                                              \
  X(POOLED_LATENCY, "pooled_latency", 0, latency)                                                 \
  X(POOLED_LAUNCHES, "pooled_launches", 0, none)

#define LC_DECLARE_GPU_PIPE(name) LC_GPU_PIPE_##name,
#define LC_DECLARE_GPU_TERM(name, ...) LC_GPU_##name,
enum { LC_GPU_PIPES(LC_DECLARE_GPU_PIPE) LC_GPU_PIPE_COUNT, LC_GPU_PIPE_none = LC_NO_PIPE };
enum { LC_GPU_TERMS(LC_DECLARE_GPU_TERM) LC_GPU_TERM_COUNT };

// A block's row starts with each term's share of its kernel's nominal time, then each pipe's. The
// columns of its kernel follow, then its own. The body is the straight-line code around the block.
// clang-format off
#define LC_GPU_BLOCK_FEATURES(X)                                                                   \
  X(threads) X(lane_use) X(scheduler_balance) X(blocks_per_sm) X(sm_balance) X(resident_blocks)    \
  X(resident_warps) X(occupancy) X(waves) X(wave_balance) X(registers) X(register_pressure)        \
  X(register_room) X(shared_use) X(shared_room) X(kernel_code) X(kernel_time) X(kernel_sums)       \
  X(pipeline_depth) X(stage_steps) X(stage_time) X(stage_is_straight) X(stage_fetches)             \
  X(program_to_l2) X(wave_to_l2) X(stage_to_l1)                                                    \
  X(accumulates) X(is_fill) X(is_fetch) X(stores_global) X(is_guarded) X(has_branch) X(has_half)   \
  X(reduces_across_threads) X(is_in_stage) X(operations) X(active_share) X(virtual_threads)        \
  X(vector_lanes) X(marked_unroll) X(body_executions) X(body_reduction) X(body_code)               \
  X(rolled_loops) X(hot_extent) X(hot_reduces) X(innermost_extent) X(innermost_reduces) X(chains)  \
  X(uses_local_memory) X(index_divisions) X(body_global_loads) X(body_shared_loads)                \
  X(shared_reuse) X(shared_width) X(shared_broadcast) X(conflict_ways) X(global_width)             \
  X(sector_waste) X(line_waste) X(tile_waste) X(tile_run) X(l1_reuse) X(unmarked_array_unroll)

#define LC_GPU_LOOP_FEATURES(X)                                                                    \
  X(extent) X(factors_of_two) X(is_grid_block) X(is_thread) X(is_virtual_thread) X(is_vector)      \
  X(is_unrolled) X(is_straight) X(is_stage) X(is_pipelined) X(reduces) X(code)                     \
  X(invariant_shared) X(contiguous_shared) X(strided_shared) X(invariant_global)                   \
  X(contiguous_global) X(strided_global) X(nonlinear_accesses)

#define LC_GPU_BUFFER_FEATURES(X)                                                                  \
  X(is_global) X(is_shared) X(is_local) X(is_fragment) X(is_written) X(element_bytes) X(size)      \
  X(row_bytes) X(row_alignment)
// clang-format on

typedef struct lc_gpu_block_row {
  float term_shares[LC_GPU_TERM_COUNT];
  float pipe_shares[LC_GPU_PIPE_COUNT];
  LC_GPU_BLOCK_FEATURES(LC_DECLARE_COLUMN)
} lc_gpu_block_row;
typedef struct lc_gpu_loop_row {
  LC_GPU_LOOP_FEATURES(LC_DECLARE_COLUMN)
} lc_gpu_loop_row;
typedef struct lc_gpu_buffer_row {
  LC_GPU_BUFFER_FEATURES(LC_DECLARE_COLUMN)
} lc_gpu_buffer_row;

#endif
