// The terms and columns of a program on a CPU.
#ifndef LOOPCAST_FEATURES_CPU_VOCABULARY_H
#define LOOPCAST_FEATURES_CPU_VOCABULARY_H

#include "features/vocabulary.h"
#include "loopcast/device.h"

// Name, text, nominal cycles for one unit. Training starts from the nominal costs.
// A core overlaps the terms before LAUNCHES with each other; the rest add up.
#define LC_TERMS(X)                                                                          \
  X(ARITHMETIC, "arithmetic", 0.5) /* instructions; a multiply-add is one */                 \
  X(DIVISIONS, "divisions", 4)     /* and square roots */                                    \
  X(MATH_CALLS, "math_calls", 10)                                                            \
  X(LATENCY, "latency", 4) /* steps of a reduction that wait for the last */                 \
  X(LOADS, "loads", 0.5)                                                                     \
  X(STORES, "stores", 1)                                                                     \
  X(LANE_MOVES, "lane_moves", 0.7)       /* of gathers, scatters and shuffles */             \
  X(SPLIT_VECTORS, "split_vectors", 1)   /* moves of vectors that fill no register evenly */ \
  X(LINE_CROSSINGS, "line_crossings", 1) /* of vectors that are not aligned */               \
  X(SPILLS, "spills", 1)                                                                     \
  X(BRANCHES, "branches", 1)                                                                 \
  X(INDEX_DIVISIONS, "index_divisions", 2)                                                   \
  X(LOOP_STEPS, "loop_steps", 1)                                                             \
  X(CODE_FETCH, "code_fetch", 0.25) /* instructions of code too big to cache */              \
  X(L2_LINES, "l2_lines", 1.5)      /* cache lines that come from each level */              \
  X(WRITE_BACKS, "write_backs", 2)  /* of lines from L1 */                                   \
  X(L3_LINES, "l3_lines", 4)                                                                 \
  X(MEMORY_LINES, "memory_lines", 12)                                                        \
  X(COLD_LINES, "cold_lines", 12) /* of constants, which a model's other layers evict */     \
  X(PAGE_WALKS, "page_walks", 2)                                                             \
  X(FORWARDING_STALLS, "forwarding_stalls", 30) /* loads that wait for the store queue */    \
  X(LAUNCHES, "launches", 1500)                 /* of parallel loops */                      \
  X(ALLOCATIONS, "allocations", 60)                                                          \
  X(CALL, "call", 100)

#define LC_DECLARE_TERM(name, ...) LC_TERM_##name,
enum { LC_TERMS(LC_DECLARE_TERM) LC_TERM_COUNT };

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
  X(is_interleaved)          \
  X(carries_lanes_apart)     \
  X(vectors_per_row)         \
  X(lane_use)                \
  X(whole_vectors)           \
  X(lanes_power_of_two)      \
  X(hot_vector_gain)         \
  X(body_vector_gain)        \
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
  X(operands)                \
  X(pointers)                \
  X(register_pressure)       \
  X(accumulator_lifetime)    \
  X(chains)                  \
  X(chain_length)            \
  X(stores_own_buffer)       \
  X(stores_to_stack)         \
  X(stores_to_registers)     \
  X(register_loads)          \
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
  X(program_to_l3)           \
  X(is_calibrated)           \
  X(masked_vector_gain)      \
  X(hot_may_unroll)          \
  X(unhoisted)

#define LC_LOOP_FEATURES(X) \
  X(extent)                 \
  X(factors_of_two)         \
  X(is_parallel)            \
  X(is_vector)              \
  X(is_unrolled)            \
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
  X(is_on_stack)              \
  X(is_written)               \
  X(is_float)                 \
  X(element_bytes)            \
  X(rows_are_whole_lines)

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

extern const double lc_nominal_cycles[LC_TERM_COUNT];

// As measured, if the CPU is calibrated; and else from its nominal clock.
double lc_cycle_seconds(const lc_cpu *cpu);
double lc_unit_seconds(const lc_cpu *cpu, int term);

#endif
