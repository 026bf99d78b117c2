// A sketch is a trace of primitives with open decisions, and then post-processors; or a function
// that writes such a trace. Each set of decisions gives one program. Any number of threads may
// share a sketch.
#ifndef LOOPCAST_SCHEDULE_SKETCH_H
#define LOOPCAST_SCHEDULE_SKETCH_H

#include "base/random.h"
#include "schedule/schedule.h"

enum { LC_MAX_DECISIONS = 256 };

// In a knob's first slot: draw it afresh.
#define LC_UNDECIDED INT64_MIN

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

// What one sampling step decides: the factors of a loop, a position among values, or a location.
// Steps that we cannot decide share one more knob, with the step -1: a choice of TVM's seed.
typedef struct lc_knob {
  lc_step_kind kind;
  int step;
  int first;  // Of its slots among the decisions.
  int size;
  int64_t limit;  // The largest innermost factor, or the number of values.
  const int64_t *values;
} lc_knob;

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

typedef struct lc_script lc_script;

typedef struct lc_sketch {
  const lc_kernel *kernel;
  // If set, it takes the place of steps and post-processors, and a knob's step is its own number.
  void (*write)(lc_script *script, const void *recipe);
  const void *recipe;
  const char *obstacle;  // Why only TVM can apply it, or NULL. The knobs hold either way.
  lc_step *steps;
  int step_count;
  int variable_count;
  lc_knob *knobs;
  int knob_count;
  int seed_slot;  // Among the decisions, or -1.
  int decision_count;
  lc_postprocessor *postprocessors;
  int postprocessor_count;
  lc_gpu_limits limits;  // Zeros unless GPU code is verified.
} lc_sketch;

// Empties the nest and builds the program in it, unfinished. Decisions that are open are drawn, and
// ones that do not fit are mended as TVM mends them; both are written back. Whether the nest ran
// out of memory shows when it is finished.
lc_verdict lc_sketch_apply(const lc_sketch *sketch, int64_t *decisions, lc_random *random,
                           lc_nest *nest);

// knobs.c

void lc_settle_tiles(const lc_knob *knob, int64_t extent, lc_random *random, int64_t *tiles);
void lc_settle_choice(const lc_knob *knob, lc_random *random, int64_t *choice);
// Appends it, for which there must be room, and gives its number.
int lc_sketch_add_knob(lc_sketch *sketch, lc_knob knob);
// The prime factors of a positive number, with repeats. `primes` has room for 64.
int lc_factorize(int64_t number, int64_t *primes);

#endif
