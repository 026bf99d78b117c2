// The two kinds of sketch that come from TVM's space generators. Both hold a trace: a list of
// schedule instructions with open decisions, followed by post-processors.
#ifndef LOOPCAST_SCHEDULE_TRACE_H
#define LOOPCAST_SCHEDULE_TRACE_H

#include "schedule/sketch.h"

// Name, TVM's name, the first input's kind and the others' (block, loop, value, or `*` for a block
// or a loop), the outputs' kind.
#define LC_STEPS(X)                                            \
  X(GET_BLOCK, "GetSBlock", 0, 0, 'b')                         \
  X(GET_LOOPS, "GetLoops", 'b', 0, 'l')                        \
  X(GET_CONSUMERS, "GetConsumers", 'b', 0, 'b')                \
  X(GET_PRODUCERS, "GetProducers", 'b', 0, 'b')                \
  X(SAMPLE_TILE, "SamplePerfectTile", 'l', 0, 'v')             \
  X(SAMPLE_CHOICE, "SampleCategorical", 0, 0, 'v')             \
  X(SAMPLE_LOCATION, "SampleComputeLocation", 'b', 0, 'l')     \
  X(SPLIT, "Split", 'l', 'v', 'l')                             \
  X(FUSE, "Fuse", 'l', 'l', 'l')                               \
  X(REORDER, "Reorder", 'l', 'l', 0)                           \
  X(ADD_UNIT_LOOP, "AddUnitLoop", '*', 0, 'l')                 \
  X(BIND, "Bind", 'l', 0, 0)                                   \
  X(PARALLEL, "Parallel", 'l', 0, 0)                           \
  X(VECTORIZE, "Vectorize", 'l', 0, 0)                         \
  X(UNROLL, "Unroll", 'l', 0, 0)                               \
  X(CACHE_READ, "CacheRead", 'b', 'b', 'b')                    \
  X(CACHE_WRITE, "CacheWrite", 'b', 0, 'b')                    \
  X(SET_SCOPE, "SetScope", 'b', 0, 0)                          \
  X(COMPUTE_AT, "ComputeAt", 'b', 'l', 0)                      \
  X(REVERSE_COMPUTE_AT, "ReverseComputeAt", 'b', 'l', 0)       \
  X(COMPUTE_INLINE, "ComputeInline", 'b', 0, 0)                \
  X(REVERSE_COMPUTE_INLINE, "ReverseComputeInline", 'b', 0, 0) \
  X(RFACTOR, "RFactor", 'l', 0, 'b')                           \
  X(DECOMPOSE_REDUCTION, "DecomposeReduction", 'b', 'l', 'b')  \
  X(ANNOTATE, "Annotate", '*', 'v', 0)                         \
  X(UNANNOTATE, "Unannotate", '*', 0, 0)

// Name, TVM's key. Those from TILING on change no nest.
#define LC_MARKS(X)                                              \
  X(PARALLEL, "meta_schedule.parallel")                          \
  X(VECTORIZE, "meta_schedule.vectorize")                        \
  X(UNROLL_EXPLICIT, "meta_schedule.unroll_explicit")            \
  X(UNROLL_IMPLICIT, "meta_schedule.unroll_implicit")            \
  X(FEWEST_THREADS, "meta_schedule.thread_extent_low_inclusive") \
  X(MOST_THREADS, "meta_schedule.thread_extent_high_inclusive")  \
  X(COOPERATIVE_FETCH, "meta_schedule.cooperative_fetch")        \
  X(UNROLL_LIMIT, "pragma_auto_unroll_max_step")                 \
  X(PIPELINE_STAGES, "software_pipeline_stage")                  \
  X(TILING, "meta_schedule.tiling_structure")                    \
  X(RANDOM_PRODUCER, "meta_schedule.random_compute_producer")    \
  X(UNROLL_STYLE, "pragma_unroll_explicit")                      \
  X(PIPELINE_ORDER, "software_pipeline_order")                   \
  X(PIPELINE_ASYNC, "software_pipeline_async_stages")

// The primitives make no loop of varying length, so the first has nothing left to refuse.
#define LC_POSTPROCESSORS(X)                                     \
  X(DISALLOW_DYNAMIC_LOOP, "DisallowDynamicLoop")                \
  X(COOPERATIVE_FETCH, "RewriteCooperativeFetch")                \
  X(UNBOUND_BLOCK, "RewriteUnboundBlock")                        \
  X(PARALLEL_VECTORIZE_UNROLL, "RewriteParallelVectorizeUnroll") \
  X(REDUCTION_BLOCK, "RewriteReductionBlock")                    \
  X(VERIFY_GPU_CODE, "VerifyGPUCode")

#define LC_DECLARE_STEP(name, ...) LC_STEP_##name,
#define LC_DECLARE_MARK(name, ...) LC_MARK_##name,
#define LC_DECLARE_POSTPROCESSOR(name, ...) LC_POSTPROCESS_##name,
typedef enum lc_step_kind { LC_STEPS(LC_DECLARE_STEP) LC_STEP_KIND_COUNT } lc_step_kind;
typedef enum lc_mark { LC_MARKS(LC_DECLARE_MARK) LC_MARK_COUNT } lc_mark;
typedef enum lc_postprocessor {
  LC_POSTPROCESSORS(LC_DECLARE_POSTPROCESSOR) LC_POSTPROCESSOR_COUNT
} lc_postprocessor;

typedef struct lc_operand {
  int variable;  // -1 for a constant.
  int64_t constant;
} lc_operand;

typedef struct lc_step {
  lc_step_kind kind;
  const lc_operand *inputs;  // Of the kinds that LC_STEPS gives, and set by earlier steps.
  int input_count;
  int first_output;
  int output_count;
  // The number of a stage (-1 for the root), a knob, a read or a dimension; a loop kind; or a mark.
  int setting;
  lc_scope scope;
} lc_step;

// The state of both kinds. A knob's position is the number of the step that samples it.
typedef struct lc_trace {
  lc_step *steps;
  int step_count;
  int variable_count;
  lc_postprocessor *postprocessors;
  int postprocessor_count;
  lc_gpu_limits limits;  // Zeros unless GPU code is verified.
  // These two are for lc_replayed_sketch:
  const char *obstacle;  // Why C cannot apply the steps.
  // Sampling steps that C has no knob for share one last knob, which chooses TVM's random seed.
  bool has_seed_knob;
} lc_trace;

// The number of values of the seed's knob.
enum { LC_REPLAY_SEEDS = 1 << 29 };

// C applies the steps. The odd program that it cannot follow goes to lc_replayed_sketch.
extern const lc_sketch_kind lc_traced_sketch;
// TVM applies them, through the application's replayer.
extern const lc_sketch_kind lc_replayed_sketch;

#endif
