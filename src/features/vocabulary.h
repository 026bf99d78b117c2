// The columns of each kind of node. Any change here, or to how one is computed, needs a new
// LC_SCHEMA_VERSION and new weights. Counts and ratios are encoded as log2(1 + x) / 4.
#ifndef LOOPCAST_FEATURES_VOCABULARY_H
#define LOOPCAST_FEATURES_VOCABULARY_H

#include "loopcast/graph.h"

// A block's row starts with each term's nominal cycles for 32 executions, and goes on with these.
// The body is the straight-line code around the block, and the hot loop the one around that.
#define LC_BLOCK_FEATURES(X) \
  X(executions)              \
  X(recomputation)           \
  X(operations)              \
  X(accesses)                \
  X(accumulates)             \
  X(is_copy)                 \
  X(is_fill)                 \
  X(is_guarded)              \
  X(has_branch)              \
  X(has_min_max)             \
  X(is_integer)              \
  X(has_half)                \
  X(element_bytes)           \
  X(marked_vector)           \
  X(vectorized_body)         \
  X(vectorized_hot_loop)     \
  X(vectors_per_row)         \
  X(lane_use)                \
  X(whole_vectors)           \
  X(lanes_power_of_two)      \
  X(vector_gain)             \
  X(contiguous_loads)        \
  X(broadcast_loads)         \
  X(gathered_loads)          \
  X(scattered_store)         \
  X(body_executions)         \
  X(marked_unroll)           \
  X(body_reduction)          \
  X(body_code)               \
  X(body_values)             \
  X(body_store_run)          \
  X(innermost_extent)        \
  X(innermost_reduces)       \
  X(innermost_contiguous)    \
  X(hot_extent)              \
  X(hot_reduces)             \
  X(hot_contiguous)          \
  X(hot_is_parallel)         \
  X(hot_is_shared)           \
  X(hot_code)                \
  X(accumulators)            \
  X(invariants)              \
  X(accumulator_lifetime)    \
  X(chains)                  \
  X(chain_length)            \
  X(stores_own_buffer)       \
  X(stores_to_stack)         \
  X(stack_loads)             \
  X(l1_jumps)                \
  X(l2_jumps)                \
  X(hot_crowding)            \
  X(outer_crowding)          \
  X(hot_unroll_margin)       \
  X(body_unroll_margin)      \
  X(outer_contiguous)        \
  X(outer_reduces)           \
  X(handed_over_bytes)       \
  X(is_parallel)             \
  X(is_threaded)             \
  X(parallel_loops)          \
  X(parallel_balance)        \
  X(thread_store_run)        \
  X(cycles)                  \
  X(program_code)            \
  X(program_to_l2)           \
  X(program_to_l3)

#define LC_LOOP_FEATURES(X) \
  X(extent)                 \
  X(factors_of_two)         \
  X(is_parallel)            \
  X(is_vector)              \
  X(is_unrolled)            \
  X(is_grid_block)          \
  X(is_thread)              \
  X(is_virtual_thread)      \
  X(is_straight)            \
  X(is_innermost)           \
  X(has_siblings_inside)    \
  X(code)                   \
  X(footprint_to_l1)        \
  X(crowding)               \
  X(footprint_to_l2)        \
  X(invariant_loads)        \
  X(contiguous_loads)       \
  X(strided_loads)          \
  X(invariant_stores)       \
  X(contiguous_stores)      \
  X(strided_stores)         \
  X(page_strides)           \
  X(nonlinear_accesses)

#define LC_BUFFER_FEATURES(X) \
  X(size_to_line)             \
  X(size_to_l1)               \
  X(size_to_l2)               \
  X(is_parameter)             \
  X(is_shared)                \
  X(is_local)                 \
  X(is_fragment)              \
  X(is_on_stack)              \
  X(is_written)               \
  X(is_float)                 \
  X(element_bytes)            \
  X(rows_are_whole_lines)

#define LC_DECLARE_COLUMN(name) float name;
typedef struct lc_block_row {
  float term_cycles[LC_TERM_COUNT];
  LC_BLOCK_FEATURES(LC_DECLARE_COLUMN)
} lc_block_row;
typedef struct lc_loop_row {
  LC_LOOP_FEATURES(LC_DECLARE_COLUMN)
} lc_loop_row;
typedef struct lc_buffer_row {
  LC_BUFFER_FEATURES(LC_DECLARE_COLUMN)
} lc_buffer_row;

enum {
  LC_BLOCK_COLUMNS = sizeof(lc_block_row) / sizeof(float),
  LC_LOOP_COLUMNS = sizeof(lc_loop_row) / sizeof(float),
  LC_BUFFER_COLUMNS = sizeof(lc_buffer_row) / sizeof(float),
};

extern const double lc_nominal_cycles[LC_TERM_COUNT];

#endif
