// A nest is loopcast's form of a tensor program: loops, blocks, buffers and expressions.
//
// Build one from the outside in, then call lc_nest_finish. The nest owns everything that these
// functions return, and copies the names that it is given. After a failure they do nothing and
// return NULL, and lc_nest_finish reports the cause; so nothing needs checking in between.
// One thread may build a nest; any number may read a finished one.
#ifndef LOOPCAST_NEST_H
#define LOOPCAST_NEST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "loopcast/status.h"

typedef struct lc_nest lc_nest;
typedef struct lc_buffer lc_buffer;
typedef struct lc_expr lc_expr;

enum {
  LC_MAX_DEPTH = 64,  // Loops of more than one iteration around a block.
  LC_MAX_RANK = 32,
  LC_MAX_BLOCKS = 4096,
  LC_ASSUMED_EXTENT = 64,  // Stands in for a size that is known only at run time.
};

// Name, text, bytes, is floating-point.
#define LC_DTYPES(X)               \
  X(BOOL, "bool", 1, false)        \
  X(INT8, "int8", 1, false)        \
  X(UINT8, "uint8", 1, false)      \
  X(INT16, "int16", 2, false)      \
  X(UINT16, "uint16", 2, false)    \
  X(INT32, "int32", 4, false)      \
  X(UINT32, "uint32", 4, false)    \
  X(INT64, "int64", 8, false)      \
  X(UINT64, "uint64", 8, false)    \
  X(FLOAT8, "float8", 1, true)     \
  X(FLOAT16, "float16", 2, true)   \
  X(BFLOAT16, "bfloat16", 2, true) \
  X(FLOAT32, "float32", 4, true)   \
  X(FLOAT64, "float64", 8, true)   \
  X(OTHER, "other", 8, false)

// Name, text. A parameter is the caller's memory; the others are the program's own.
#define LC_SCOPES(X)        \
  X(PARAMETER, "parameter") \
  X(GLOBAL, "global")       \
  X(SHARED, "shared")       \
  X(LOCAL, "local")         \
  X(FRAGMENT, "fragment")

// Name, text. The kinds from BLOCK_X on are GPU thread bindings.
#define LC_LOOP_KINDS(X)     \
  X(SERIAL, "serial")        \
  X(PARALLEL, "parallel")    \
  X(VECTOR, "vector")        \
  X(UNROLLED, "unrolled")    \
  X(BLOCK_X, "blockIdx.x")   \
  X(BLOCK_Y, "blockIdx.y")   \
  X(BLOCK_Z, "blockIdx.z")   \
  X(THREAD_X, "threadIdx.x") \
  X(THREAD_Y, "threadIdx.y") \
  X(THREAD_Z, "threadIdx.z") \
  X(VIRTUAL_THREAD, "vthread")

// Name, text, operands (-1: any number), commutes, counts as an arithmetic operation.
// The first six come from the functions named for them, the rest from lc_expr_apply.
#define LC_OPS(X)                                                                      \
  X(INDEX, "index", 0, false, false) /* a function of the loops alone */               \
  X(TEST, "test", 0, false, false)   /* whether such a function is negative */         \
  X(CONSTANT, "constant", 0, false, false)                                             \
  X(SCALAR, "scalar", 0, false, false)                                                 \
  X(LOAD, "load", -1, false, false)                                                    \
  X(STORE, "store", -1, false, false)                                                  \
  X(ADD, "add", 2, true, true)                                                         \
  X(SUB, "sub", 2, false, true)                                                        \
  X(MUL, "mul", 2, true, true)                                                         \
  X(DIV, "div", 2, false, true)                                                        \
  X(MOD, "mod", 2, false, true)                                                        \
  X(FLOOR_DIV, "floordiv", 2, false, true)                                             \
  X(FLOOR_MOD, "floormod", 2, false, true)                                             \
  X(MIN, "min", 2, true, true)                                                         \
  X(MAX, "max", 2, true, true)                                                         \
  X(EQ, "eq", 2, true, true)                                                           \
  X(NE, "ne", 2, true, true)                                                           \
  X(LT, "lt", 2, false, true)                                                          \
  X(LE, "le", 2, false, true)                                                          \
  X(AND, "and", 2, true, false)                                                        \
  X(OR, "or", 2, true, false)                                                          \
  X(NOT, "not", 1, false, false)                                                       \
  X(BIT_AND, "bitand", 2, true, true)                                                  \
  X(BIT_OR, "bitor", 2, true, true)                                                    \
  X(BIT_XOR, "bitxor", 2, true, true)                                                  \
  X(SHIFT_LEFT, "shl", 2, false, true)                                                 \
  X(SHIFT_RIGHT, "shr", 2, false, true)                                                \
  X(CAST, "cast", 1, false, false)                                                     \
  X(SELECT, "select", 3, false, false) /* evaluates both values */                     \
  X(BRANCH, "branch", 3, false, false) /* evaluates only the chosen one */             \
  X(WHEN, "when", 2, false, false)     /* a statement under a condition on the data */ \
  X(SIMPLE, "simple", -1, false, true) /* one instruction: abs, floor, popcount */     \
  X(SQRT, "sqrt", 1, false, true)                                                      \
  X(MATH, "math", -1, false, true)      /* a library function: exp, erf, pow */        \
  X(MATRIX, "matrix", -1, false, false) /* a product of tiles, as on a tensor core */  \
  X(CALL, "call", -1, false, false)     /* anything else */

#define LC_DECLARE_DTYPE(name, ...) LC_##name,
#define LC_DECLARE_SCOPE(name, ...) LC_SCOPE_##name,
#define LC_DECLARE_LOOP_KIND(name, ...) LC_LOOP_##name,
#define LC_DECLARE_OP(name, ...) LC_OP_##name,
typedef enum lc_dtype { LC_DTYPES(LC_DECLARE_DTYPE) LC_DTYPE_COUNT } lc_dtype;
typedef enum lc_scope { LC_SCOPES(LC_DECLARE_SCOPE) LC_SCOPE_COUNT } lc_scope;
typedef enum lc_loop_kind { LC_LOOP_KINDS(LC_DECLARE_LOOP_KIND) LC_LOOP_KIND_COUNT } lc_loop_kind;
typedef enum lc_op { LC_OPS(LC_DECLARE_OP) LC_OP_COUNT } lc_op;

// NULL if memory runs out.
lc_nest *lc_nest_create(void);
// Empties the nest and keeps its memory for the next program.
void lc_nest_reset(lc_nest *nest);
// Accepts NULL.
void lc_nest_destroy(lc_nest *nest);

// Row-major. Add parameters in the order of the signature.
lc_buffer *lc_nest_add_buffer(lc_nest *nest, const char *name, lc_dtype dtype, lc_scope scope,
                              int rank, const int64_t *shape);

// Pads the stored rows of a program's own buffer to `offset` more than a multiple of `factor`.
void lc_nest_align_rows(lc_nest *nest, lc_buffer *buffer, int64_t factor, int64_t offset);
// Permutes each stored row's runs of eight elements by the row's number, as TVM's `permuted_layout`
// does, so that a column of them spreads over the banks of shared memory.
void lc_nest_swizzle_rows(lc_nest *nest, lc_buffer *buffer);

// Gives the loop's variable, which counts from 0. Until the loop is closed, what is added goes
// inside it. `unroll_limit` is the number of statements up to which this loop and those inside it
// are unrolled, or -1 to keep the enclosing limit.
lc_expr *lc_nest_open_loop(lc_nest *nest, const char *name, lc_loop_kind kind, lc_expr *extent,
                           int64_t unroll_limit);
// Overlaps the iterations of the loop just opened: its shared buffers are filled `ahead` of use.
void lc_nest_pipeline_loop(lc_nest *nest, int64_t ahead);
// In the pipelined loop just opened, plain copies into shared memory do not wait for their data.
void lc_nest_copy_asynchronously(lc_nest *nest);
// Has the compiler peel the ends off the loop just opened. A condition on such loops alone then
// counts as having, throughout, the value that it has in their middle.
void lc_nest_partition_loop(lc_nest *nest);
void lc_nest_close_loop(lc_nest *nest);

// Until it is closed, new blocks and accesses happen only where `condition` is true.
void lc_nest_open_condition(lc_nest *nest, lc_expr *condition);
void lc_nest_close_condition(lc_nest *nest);

// A block is one statement: a store, or a call.
void lc_nest_add_block(lc_nest *nest, const char *name, lc_expr *statement);

lc_expr *lc_expr_integer(lc_nest *nest, int64_t value);
lc_expr *lc_expr_constant(lc_nest *nest, lc_dtype dtype, double value);
// A value that is known only at run time. Equal numbers mean the same value.
lc_expr *lc_expr_scalar(lc_nest *nest, lc_dtype dtype, int number);
// `dtype` is the result's. `callee` tells functions of one kind apart, and may be NULL.
lc_expr *lc_expr_apply(lc_nest *nest, lc_op op, lc_dtype dtype, const char *callee, int count,
                       lc_expr *const *operands);
// The same for two operands and no callee.
lc_expr *lc_expr_binary(lc_nest *nest, lc_op op, lc_dtype dtype, lc_expr *left, lc_expr *right);
// One index for each dimension. With `tile`, which may be NULL, the access covers that many
// elements from each index on.
lc_expr *lc_expr_load(lc_nest *nest, lc_buffer *buffer, lc_expr *const *indices,
                      const int64_t *tile);
lc_expr *lc_expr_store(lc_nest *nest, lc_buffer *buffer, lc_expr *const *indices,
                       const int64_t *tile, lc_expr *value);

// A nest as it was built, without names, in bytes that the caller frees. It must not be finished
// yet, so that the bytes outlive changes to the canonical form.
LC_CHECKED lc_status lc_nest_pack(lc_nest *nest, char **bytes, size_t *size, lc_error *error);
// Empties the nest, and builds it again from such bytes. Refuses damaged ones, and other versions.
LC_CHECKED lc_status lc_nest_unpack(lc_nest *nest, const char *bytes, size_t size, lc_error *error);

// Brings the nest into canonical form. Nothing can be added afterwards, and all that follows
// needs this to have succeeded.
LC_CHECKED lc_status lc_nest_finish(lc_nest *nest, lc_error *error);

// Equal for programs with the same canonical form, in every process.
uint64_t lc_nest_fingerprint(const lc_nest *nest);

// The canonical form as text, which the caller frees; NULL if memory runs out.
char *lc_nest_dump(const lc_nest *nest, bool with_names);

// The work of one call. Equal expressions within a block count once; a value that several blocks
// share counts in each execution of each.
typedef struct lc_counts {
  double operations[LC_DTYPE_COUNT];  // On data, by operand type; a multiply-add is two.
  double loaded_bytes[LC_DTYPE_COUNT];
  double stored_bytes[LC_DTYPE_COUNT];
  double longest_reduction;  // Most updates of one element by one block; at least 1.
  int64_t index_bound;       // Smallest dimension that data indexes, or 0 if there is none.
  bool exact;                // False if some trip count or condition had to be assumed.
} lc_counts;

lc_counts lc_nest_count(const lc_nest *nest);

#endif
