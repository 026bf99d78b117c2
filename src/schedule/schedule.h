// TVM's schedule primitives, on a tree of loops around stages. They do what TVM's do, down to its
// loops of one iteration, because later choices count those.
//
// Reading guide: tree.c starts a schedule from a kernel and answers questions about it. loops.c
// splits, fuses, reorders and marks loops. locations.c moves stages, and stages.c and reductions.c
// make and remove them, through rewrite.c. layouts.c changes a stage's axes and its buffers'
// shapes, and tiles.c hands inner loops to an intrinsic. postprocess.c holds MetaSchedule's
// post-processors. emit.c turns the result into a nest. trace.c drives all this from a trace, and
// script.c from C.
//
// A schedule lives in the arena of the nest that it becomes. Once it is stuck, the results of
// primitives mean nothing, and no more may be applied.
#ifndef LOOPCAST_SCHEDULE_SCHEDULE_H
#define LOOPCAST_SCHEDULE_SCHEDULE_H

#include "nest/form.h"

enum { LC_MAX_AXES = LC_MAX_RANK, LC_MAX_STAGES = 64, LC_MAX_LOOPS = 256 };

// TVM's block: one store for each point of its axes.
typedef struct lc_stage {
  const char *name;
  int rank;
  lc_replacement *axes;  // Each axis's variable, and its value in terms of the loops' digits.
  uint64_t reductions;   // As bits by axis.
  lc_expr *store;
  lc_expr *initial;  // The value that a reduction starts from, or NULL.
  lc_list loads;     // Of lc_access, but for those of what it stores.
  lc_guard *guards;
  // Elements that it writes in one iteration of the loop that it was moved to.
  double tile_elements;
  bool is_dot;  // Tensorized, for a CPU.
  // From marks:
  bool is_prepacked;  // It runs when the kernel is compiled, and its result is a parameter.
  // Along the last axis of the sum that reads it, its int8 values come in pairs that add up to at
  // most 128 in size.
  bool bounds_pairs;
  int64_t fewest_threads;
  int64_t most_threads;
  int64_t fetch_width;  // 0 unless all threads share the copy.
  int64_t fetch_threads[2];
} lc_stage;

// An unscheduled program: stages, each in loops of its own that follow its axes. Their buffers and
// expressions belong to `nest`, which has no tree. Any number of threads may share a kernel.
typedef struct lc_kernel {
  lc_nest *nest;
  lc_list stages;
  // In an index as it was written, as a reshape has. TVM then finds looser regions than we do.
  bool has_divisions;
  // It is one of several sizes of a kernel, which must all pack their constant in the same way.
  bool shares_packing;
} lc_kernel;

// What the stages under a loop use it for.
enum { LC_ROLE_SPATIAL = 1, LC_ROLE_REDUCTION = 2 };

// A loop's variable. A fused loop keeps one for each loop that went into it, like the digits of a
// mixed-radix number, so that indices stay free of division.
typedef struct lc_digit {
  lc_node node;
  int roles;
  int roles_stamp;
  int relaxed_stamp;
} lc_digit;

// A loop or a stage.
typedef struct lc_item {
  struct lc_item *parent;  // NULL for the root, and once it is removed.
  struct lc_item *first_child;
  struct lc_item *next;
  lc_stage *stage;
  int64_t extent;
  lc_digit **digits;  // From the outside in.
  int digit_count;
  lc_loop_kind kind;
  // Its outermost digit also wraps around, which matters past the end of an uneven split.
  bool wraps;
  bool is_annotated;
  bool is_partitioned;
  int variable;  // Its number in a script's trace.
  // For a software pipeline: the iterations that it loads ahead, and its children when it was
  // marked.
  int ahead;
  int pipelined_children;
  bool is_asynchronous;
  int64_t unroll_limit;  // -1 for the enclosing loop's.
} lc_item;

typedef int lc_verdict;
enum {
  LC_VALID,
  LC_REJECTED,     // TVM refuses it too.
  LC_UNSUPPORTED,  // Only TVM can tell.
  LC_PRUNED,       // And up: by the resource rule of that number.
};

typedef struct lc_schedule {
  lc_nest *nest;
  lc_arena *arena;
  lc_item root;
  lc_verdict verdict;
  int stamp;
  int roles_stamp;  // 0 if the tree has changed since the digits' roles were found.
  int64_t bound_threads[2];
  // Marks on the root block, or -1.
  int64_t parallel_limit;
  int64_t vector_limit;
  int64_t unroll_limit;
} lc_schedule;

typedef struct lc_items {
  int count;
  lc_item *items[LC_MAX_LOOPS];
} lc_items;

// Records the first verdict, and gives NULL.
void *lc_schedule_stop(lc_schedule *schedule, lc_verdict verdict);

static inline bool lc_schedule_is_stuck(const lc_schedule *schedule) {
  return schedule->verdict != LC_VALID || lc_nest_is_stuck(schedule->nest);
}

// tree.c

// Adds a stage that has its axes, store and initial value. False if the primitives cannot take it.
bool lc_kernel_add_stage(lc_kernel *kernel, lc_stage *stage);
// Empties the nest.
void lc_schedule_start(lc_schedule *schedule, const lc_kernel *kernel, lc_nest *nest);

// A variable for a stage's statement.
lc_node *lc_axis_create(lc_schedule *schedule, int64_t extent);
// Detached. A loop comes with one digit.
lc_item *lc_item_create_loop(lc_schedule *schedule, int64_t extent);
lc_item *lc_item_create_stage(lc_schedule *schedule, const lc_stage *model);
lc_index lc_loop_variable(lc_schedule *schedule, const lc_item *loop);
// Puts a detached stage in loops that follow its axes, from `origins` on, and gives the outermost.
// With no `extents` they cover the axes.
lc_item *lc_wrap_stage(lc_schedule *schedule, lc_item *item, const lc_index *origins,
                       const int64_t *extents);

// Puts a detached item before `next`, or last if that is NULL.
void lc_item_insert(lc_schedule *schedule, lc_item *parent, lc_item *next, lc_item *item);
void lc_item_detach(lc_schedule *schedule, lc_item *item);
// The loops that held nothing else go too.
void lc_item_remove(lc_schedule *schedule, lc_item *item);

// The stage after `item` under `top`, in program order. The first comes after `top` itself.
lc_item *lc_next_stage(const lc_item *top, const lc_item *item);
#define LC_FOR_STAGES(item, top) \
  for (lc_item * (item) = lc_next_stage(top, top); (item); (item) = lc_next_stage(top, item))

// For going through the stages while the tree changes.
void lc_list_stages(lc_schedule *schedule, lc_items *stages);
int lc_count_children(const lc_item *loop);
// The child of `loop` that is or holds the item, or NULL.
lc_item *lc_child_holding(const lc_item *loop, lc_item *item);
// From the outside in.
void lc_loops_around(lc_schedule *schedule, const lc_item *item, lc_items *loops);
// These two come in program order.
void lc_consumers_of(lc_schedule *schedule, const lc_item *item, lc_items *consumers);
void lc_producers_of(lc_schedule *schedule, const lc_item *item, lc_items *producers);
int lc_loop_roles(lc_schedule *schedule, const lc_item *loop);

// The buffer as this schedule has it, where the access may name the kernel's.
static inline lc_buffer *lc_buffer_of(const lc_schedule *schedule, const lc_access *access) {
  return schedule->nest->buffers.items[access->buffer->serial];
}

static inline bool lc_same_buffer(const lc_access *a, const lc_access *b) {
  // NOLINTNEXTLINE(*NullDereference): a stage's store always has an access.
  return a->buffer->serial == b->buffer->serial;
}

// The first load of the stage's `read`th buffer, or NULL.
const lc_access *lc_stage_read(const lc_stage *stage, int read);
// The axis that the index is, or -1.
int lc_stage_axis(const lc_stage *stage, lc_index index);
// An index of the statement, in terms of digits.
lc_index lc_stage_place(lc_schedule *schedule, const lc_stage *stage, lc_index index);
void lc_stage_add_guard(lc_schedule *schedule, lc_stage *stage, lc_index negative);
// Whether TVM sees each axis as an affine fusion of loops. It requires that of a reduction, and
// simplifies the indices of no other stage.
bool lc_stage_is_affine(const lc_stage *stage);

// rewrite.c

typedef struct lc_rewrite {
  const lc_replacement *axes;
  int axis_count;
  const lc_buffer *from;    // Its accesses go to `to`.
  lc_buffer *to;            // If it is of another type, values are cast on the way.
  lc_index *place;          // In `to`; NULL for the same indices.
  const lc_stage *inlined;  // Loads of its buffer become its value.
  // Whether conditions may be folded by their variables' ranges. That waits for the last rewrite,
  // since an uneven split may yet take an axis past its range.
  bool is_final;
} lc_rewrite;

// A copy that belongs to the schedule's nest, under the conditions that are open there.
lc_expr *lc_rewrite_expr(lc_schedule *schedule, const lc_rewrite *rewrite, const lc_expr *expr);
// A load, or with a value a store. It borrows the indices.
lc_expr *lc_element(lc_schedule *schedule, lc_buffer *buffer, lc_index *indices, lc_expr *value);
void lc_rewrite_stage(lc_schedule *schedule, lc_stage *stage, const lc_rewrite *rewrite);
// Also lists its loads. `store` may be NULL if the nest is stuck.
void lc_stage_set_store(lc_arena *arena, lc_stage *stage, lc_expr *store);

// loops.c

// One factor may be 0, for whatever is left. `parts` gets `count` loops.
void lc_split(lc_schedule *schedule, lc_item *loop, const int64_t *factors, int count,
              lc_item **parts);
lc_item *lc_fuse(lc_schedule *schedule, lc_item *const *loops, int count);
void lc_reorder(lc_schedule *schedule, lc_item *const *loops, int count);
// Parallel, vector or unrolled, or a thread binding.
void lc_mark_loop(lc_schedule *schedule, lc_item *loop, lc_loop_kind kind);
lc_item *lc_add_unit_loop(lc_schedule *schedule, lc_item *item);
// Gives a fused loop the one variable that it has in TVM.
void lc_join_digits(lc_schedule *schedule, lc_item *loop);

// locations.c

enum { LC_AT_INLINE = -2, LC_AT_ROOT = -1 };

// Where MetaSchedule lets the stage be computed, by rising position among `loops`, which are those
// of its first consumer. Gives their number. `positions` has room for LC_MAX_LOOPS + 2.
int lc_list_locations(lc_schedule *schedule, lc_item *item, lc_items *loops, int *positions);
void lc_compute_at(lc_schedule *schedule, lc_item *item, lc_item *loop);
void lc_reverse_compute_at(lc_schedule *schedule, lc_item *item, lc_item *loop);

// stages.c

// How often the stage loads from the access's buffer.
int lc_count_loads(const lc_stage *stage, const lc_access *access);
bool lc_can_inline(const lc_schedule *schedule, const lc_item *item);
// It can, and no expression grows too large. In a chain of x * x, each step would double it.
bool lc_should_inline(lc_schedule *schedule, const lc_item *item);
void lc_compute_inline(lc_schedule *schedule, lc_item *item);
bool lc_can_reverse_inline(lc_schedule *schedule, const lc_item *item);
void lc_reverse_compute_inline(lc_schedule *schedule, lc_item *item);
// These give the copying stage. Without `is_private`, all readers of the buffer take the copy.
lc_item *lc_cache_read(lc_schedule *schedule, lc_item *item, int read, lc_scope scope,
                       bool is_private);
lc_item *lc_cache_write(lc_schedule *schedule, lc_item *item, lc_scope scope);

// layouts.c. Each needs the stage alone in the loops that it was made with.

// Some of a stage's axes, fused in their order, then divided, then taken modulo the extent.
typedef struct lc_new_axis {
  uint64_t sources;
  int64_t divisor;
  int64_t extent;
} lc_new_axis;

// Axes that are in none of the new ones must have one iteration.
void lc_transform_block_layout(lc_schedule *schedule, lc_item *item, const lc_new_axis *axes,
                               int count);
// Gives the stage that copies the `read`th buffer, or for -1 the stored one, to or from a buffer
// with a dimension for each axis that indexes it.
lc_item *lc_reindex(lc_schedule *schedule, lc_item *item, int read);
// Rounds each axis up to a multiple. The stage's indices must all be plain axes.
void lc_pad_einsum(lc_schedule *schedule, lc_item *item, const int64_t *multiples);
// These two are of the buffer that the stage stores, and it may be anywhere. Each new dimension has
// one source, which counts the old dimensions. A stage must use one element of the buffer.
void lc_transform_layout(lc_schedule *schedule, lc_item *item, const lc_new_axis *dimensions,
                         int count);
void lc_set_dtype(lc_schedule *schedule, lc_item *item, lc_dtype dtype);

// tiles.c

// The loop and those inside it become one statement on tiles: a fill, a copy or a sum of products.
void lc_tensorize(lc_schedule *schedule, lc_item *loop);

// reductions.c

// Whether the stage's update is one that can be taken in parts.
bool lc_can_rfactor(const lc_stage *stage);
// Each gives the new stage: that of the partial results, and that of the initial value.
lc_item *lc_rfactor(lc_schedule *schedule, lc_item *loop, int dimension);
lc_item *lc_decompose_reduction(lc_schedule *schedule, lc_item *item, lc_item *loop);

// postprocess.c

typedef struct lc_gpu_limits {
  int64_t threads;
  int64_t shared_bytes;
} lc_gpu_limits;

void lc_rewrite_cooperative_fetch(lc_schedule *schedule);
void lc_rewrite_unbound_block(lc_schedule *schedule);
void lc_rewrite_parallel_vectorize_unroll(lc_schedule *schedule);
void lc_rewrite_reduction_block(lc_schedule *schedule);
void lc_verify_gpu_code(lc_schedule *schedule, lc_gpu_limits limits);
// The check of thread counts alone, which can run as soon as the stage is annotated.
void lc_verify_threads(lc_schedule *schedule, const lc_item *item);

// emit.c

// Builds the tree in the nest, and leaves that unfinished. The schedule is used up.
void lc_schedule_emit(lc_schedule *schedule);

#endif
