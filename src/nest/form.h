// The structures behind loopcast/nest.h.
//
// Reading guide: build.c and expr.c make the tree. finish.c then runs the passes: marks.c applies
// unroll and vector marks as TVM's lowering does, loops.c undoes splits and fusions that change
// nothing, order.c fixes the order of operands and blocks, and layout.c gives accesses their
// addresses. pack.c and unpack.c turn the tree into bytes and back. region.c, footprint.c and
// counts.c measure the result.
#ifndef LOOPCAST_NEST_FORM_H
#define LOOPCAST_NEST_FORM_H

#include "base/containers.h"
#include "loopcast/nest.h"
#include "nest/index.h"

struct lc_buffer {
  const char *name;
  lc_dtype dtype;
  lc_scope scope;
  int rank;
  int64_t *shape;
  int serial;          // In order of creation.
  int64_t row_factor;  // 0 if rows are not padded.
  int64_t row_offset;
  bool is_swizzled;
  bool is_constant;  // A parameter whose value is known when the program is compiled.
  // Once finished:
  int id;  // Parameters first, then in order of first use.
  uint64_t hash;
  lc_node *home;          // The innermost loop around all of its uses; the root for a parameter.
  int64_t *stored_shape;  // What one iteration of `home` needs, which is all that TVM allocates.
  int64_t stored_elements;
  lc_list accesses;
};

// One of a chain of conditions that must all hold. It holds where its index is negative.
typedef struct lc_guard {
  lc_index index;
  struct lc_guard *next;
} lc_guard;

typedef struct lc_access {
  lc_buffer *buffer;
  bool is_store;
  lc_index *indices;
  const int64_t *tile;  // NULL for one element.
  lc_guard *guards;     // The block's, and those of the branches around the access.
  // Once finished:
  lc_node *block;
  int id;            // In program order, so that a loop's accesses have consecutive ids.
  lc_index address;  // In elements of the stored buffer.
  lc_loop_set address_loops;
  lc_loop_set loops;  // That its indices use.
} lc_access;

struct lc_expr {
  lc_op op;
  lc_dtype dtype;
  int count;
  lc_expr **operands;  // Of an access: the stored value, then any indices that depend on data.
  lc_index index;
  double constant;  // Also a scalar's number.
  const char *callee;
  lc_access *access;
  int height;
  int position;  // In its block's list, once finished.
  // For passes, which may reach a shared expression many times:
  int visit;  // The value of the nest's `visits` when a pass last reached it.
  bool has_dependence;
  bool is_index_like;  // It depends on loops alone, though not as an index can.
  lc_expr *copy;
  uint64_t hash;
  uint64_t identity;
};

enum { LC_MAX_AHEAD = 64 };

typedef struct lc_loop {
  int64_t extent;
  lc_loop_kind kind;
  int64_t unroll_limit;
  int ahead;  // Iterations, in a software pipeline; else 0.
  // The user's loops that it came from, numbered in the order in which they were opened.
  int first_source;
  int last_source;
  bool is_partitioned;   // Matters only while the nest is built.
  bool is_asynchronous;  // Of a pipeline: its copies into shared memory are.
} lc_loop;

typedef struct lc_block {
  lc_expr *statement;
  lc_guard *guards;
  // Once finished:
  lc_list exprs;      // Each distinct one once, operands first.
  lc_access *store;   // The last, if there is any.
  bool accumulates;   // It loads the element that it stores.
  double executions;  // In one call.
  // GPU loops around it that do not repeat it: threads that an inner loop binds again, as for a
  // cooperative copy, and virtual threads that it does not use.
  lc_loop_set idle;
} lc_block;

// A loop or a block. The root is a loop of one iteration that no list or set includes.
struct lc_node {
  bool is_loop;
  const char *name;
  int serial;
  lc_node *parent;
  lc_node *first_child;
  lc_node *next;
  union {
    lc_loop loop;
    lc_block block;
  };
  // Once finished:
  int id;     // Among loops or among blocks, in program order.
  int depth;  // The number of loops around it; -1 for the root.
  int first_access;
  int access_end;
  uint64_t hash;
  uint64_t read_buffers;  // Bits by serial, modulo 64. A collision only adds a false dependence.
  uint64_t written_buffers;
};

struct lc_nest {
  lc_arena arena;
  lc_node root;
  lc_list buffers;
  bool estimated;
  // While it is built:
  struct lc_frame *frame;
  lc_node **tail;  // Where the next node goes.
  int node_count;
  int source_loop_count;
  int source_block_count;
  int expr_count;
  int visits;
  bool has_guarded_block;
  const char *refusal;
  // Once finished:
  bool finished;
  lc_list loops;
  lc_list blocks;
  lc_list accesses;
};

// An open loop or condition.
typedef struct lc_frame {
  struct lc_frame *outer;
  bool is_loop;
  lc_node *loop;
  lc_guard *guards;
  lc_expr *data_condition;  // What guards cannot express, or NULL.
  int height;
} lc_frame;

typedef struct lc_dtype_info {
  const char *text;
  int bytes;
  bool is_float;
} lc_dtype_info;

typedef struct lc_op_info {
  const char *text;
  int operands;
  bool commutes;
  bool is_arithmetic;
} lc_op_info;

extern const lc_dtype_info lc_dtypes[LC_DTYPE_COUNT];
extern const lc_op_info lc_ops[LC_OP_COUNT];
extern const char *const lc_scope_texts[LC_SCOPE_COUNT];
extern const char *const lc_loop_kind_texts[LC_LOOP_KIND_COUNT];

// Passes recurse, so the height of expressions and of the tree is bounded.
enum { LC_MAX_HEIGHT = 1000, LC_MAX_EXPRS = 1 << 20 };

static inline bool lc_nest_is_stuck(const lc_nest *nest) {
  return nest->refusal || nest->arena.failed || nest->finished;
}

// Records the first reason for which the nest cannot be finished, and gives NULL.
void *lc_nest_refuse(lc_nest *nest, const char *reason);

// What stands in the way of finishing, if anything does.
LC_CHECKED lc_status lc_nest_status(const lc_nest *nest, lc_error *error);

lc_node *lc_node_create(lc_nest *nest, bool is_loop, const char *name);

// lc_nest_open_loop, for a loop that has been filled in.
void lc_nest_enter_loop(lc_nest *nest, lc_node *loop);

// Adds a store of a product of tiles as one instruction of a CPU does it: in a vector loop, whose
// lanes each sum a few products. The statement must share no access with another.
void lc_nest_add_dot(lc_nest *nest, const char *name, lc_expr *statement);

// Row-major position of `indices` in `shape`.
lc_index lc_flatten(lc_arena *arena, const lc_index *indices, const int64_t *shape, int rank);

// The type that an operation works on, which for a comparison is not its result's.
lc_dtype lc_expr_working_dtype(const lc_expr *expr);

// Whether the statement stores at places that depend on the loop. One that stores nothing may.
bool lc_block_follows(const lc_block *block, const lc_node *loop);

double lc_access_elements(const lc_access *access);

// Empty for the root.
static inline lc_loop_set lc_loop_bit(const lc_node *loop) {
  return (lc_loop_set)(loop->depth >= 0) << (loop->depth & (LC_MAX_DEPTH - 1));
}

// The loops at `depth` and inside it.
static inline lc_loop_set lc_loops_from(int depth) {
  return depth >= LC_MAX_DEPTH ? 0 : ~(lc_loop_set)0 << (depth < 0 ? 0 : depth);
}

static inline bool lc_is_thread_binding(lc_loop_kind kind) {
  return kind >= LC_LOOP_BLOCK_X;
}

static inline bool lc_is_thread(lc_loop_kind kind) {
  return kind >= LC_LOOP_THREAD_X && kind <= LC_LOOP_THREAD_Z;
}

static inline bool lc_is_grid_block(lc_loop_kind kind) {
  return kind >= LC_LOOP_BLOCK_X && kind <= LC_LOOP_BLOCK_Z;
}

// Runs `loop` over the loops around `node`, from the inside out.
#define LC_FOR_ENCLOSING(loop, node)                                         \
  for (const lc_node *(loop) = (node)->parent; (loop) && (loop)->depth >= 0; \
       (loop) = (loop)->parent)

#endif
