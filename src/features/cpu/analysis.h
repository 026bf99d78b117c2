// What is worked out about a nest on a CPU, on the way to its graph.
//
// Reading guide: code_size.c finds the loops that end up as straight-line code. instructions.c
// counts what the core executes for each block, with vector_plan.c; traffic.c what the caches move,
// and runtime.c what TVM's runtime adds. Each fills in its own terms. encode.c turns all that into
// rows of features.
//
// Words: a loop is "straight" if it is vectorized or fully unrolled, and so becomes straight-line
// code. A block's "body" is the straight loops around it, and its "hot" loop the first real one
// outside those. A cache is "crowded" when power-of-two strides map the data to few of its sets.
#ifndef LOOPCAST_FEATURES_ANALYSIS_H
#define LOOPCAST_FEATURES_ANALYSIS_H

#include "features/common.h"
#include "features/cpu/vocabulary.h"

enum {
  LC_PAGE_BYTES = 4096,
  LC_STACK_BYTES = 1024,  // TVM puts larger buffers in its workspace pool.
  // LLVM unrolls a loop whole up to 300 instructions, of which addresses take two thirds.
  LC_FULL_UNROLL_SIZE = 100,
  LC_LIKELY_UNROLL_SIZE = 150,  // Where addresses are simple, they take only half.
};

// What a block costs if a given set of loops becomes the vector's lanes.
typedef struct lc_vector_plan {
  lc_loop_set loops;  // Empty for scalar code.
  double lanes;
  double native_lanes;  // The lanes of one machine vector.
  double work[LC_TERM_COUNT];
  double cycles;
  int contiguous_loads;
  int broadcast_loads;
  int gathered_loads;
  bool scatters;
  bool is_interleaved;       // Some access takes whole vectors, and shuffles its lanes out of them.
  bool carries_lanes_apart;  // LLVM carries its vectors of sums through the hot loop as scalars.
  double body_values;        // Vectors that the body loads and stores.
  double accumulators;       // Vectors of sums that stay live across the hot loop.
  double invariants;         // Vectors that it reads and never changes.
  double operands;           // Vectors that it loads in each iteration, and that are live at once.
  double pointers;           // Addresses that the hot loop steps each on its own.
  double chains;             // Independent running sums.
  double chain_length;
  double unhoisted;  // Its work as a multiple, if nothing is hoisted out of parallel loops.
} lc_vector_plan;

// The access that adds most to a term of cache misses.
typedef struct lc_culprit {
  const lc_access *access;
  double misses;
} lc_culprit;

typedef struct lc_block_analysis {
  lc_op_mix mix;
  lc_loop_set *varies;  // For each expression, the loops that change it.
  lc_loop_set body;     // The loops that become straight-line code around the block.
  const lc_node *hot;   // The innermost loop that stays a loop; the root if there is none.
  bool is_marked_vector;
  bool hot_is_tested;  // Its steps may take different branches.
  lc_vector_plan plan;
  double vector_gains[2];  // Over scalar code: of lanes along the hot loop, and in the body.
  double l1_jumps;         // Misses that do not continue a run, and so defeat the prefetcher.
  double l2_jumps;
  double busy_threads;
  double work[LC_TERM_COUNT];
  lc_culprit culprits[LC_TERM_COUNT];
} lc_block_analysis;

typedef struct lc_loop_analysis {
  bool is_straight;
  bool has_inner_loop;  // One that is not straight.
  bool has_vector_loop;
  int blocks;
  double code;  // Instructions.
  double footprint_bytes;
  double crowded_bytes;  // The cache size that one iteration needs, given its set conflicts.
  double
      unrolled_size;  // What LLVM weighs against its threshold; 0 if it does not consider the loop.
} lc_loop_analysis;

typedef struct lc_analysis {
  lc_arena *arena;
  const lc_nest *nest;
  const lc_cpu *device;
  lc_block_analysis *blocks;
  lc_loop_analysis *loops;
  lc_loop_analysis *program;
  bool *in_registers;  // For each buffer.
} lc_analysis;

// Runs the four steps below, in their order. A failed allocation shows in the arena.
lc_analysis lc_cpu_analyse(const lc_nest *nest, const lc_cpu *device, lc_arena *arena);
void lc_analyse_code_size(lc_analysis *analysis);
void lc_analyse_instructions(lc_analysis *analysis);
void lc_analyse_traffic(lc_analysis *analysis);
void lc_analyse_runtime(lc_analysis *analysis);
void lc_encode_nodes(const lc_analysis *analysis, lc_graph *graph);

static inline lc_loop_analysis *lc_analysis_of(const lc_analysis *analysis, const lc_node *loop) {
  return loop->parent ? &analysis->loops[loop->id] : analysis->program;
}

static inline bool lc_buffer_is_on_stack(const lc_buffer *buffer) {
  return buffer->scope != LC_SCOPE_PARAMETER && lc_buffer_bytes(buffer) <= LC_STACK_BYTES;
}

// A GPU's thread binding is taken for a parallel loop.
static inline bool lc_runs_in_parallel(const lc_node *loop) {
  return loop->loop.kind == LC_LOOP_PARALLEL ||
         (lc_is_thread_binding(loop->loop.kind) && loop->loop.kind != LC_LOOP_VIRTUAL_THREAD);
}

// How the block turns out with these loops as its lanes. Needs the code size.
lc_vector_plan lc_plan_vectors(const lc_analysis *analysis, const lc_node *node, lc_loop_set lanes,
                               double native_lanes);
bool lc_lanes_are_contiguous(const lc_vector_plan *plan, const lc_access *access);

// Lanes of one machine vector, for this block.
double lc_native_lanes(const lc_cpu *device, const lc_op_mix *mix);

#endif
