// Small programs for tests, and shorthands for building more.
#ifndef LOOPCAST_TESTS_PROGRAMS_H
#define LOOPCAST_TESTS_PROGRAMS_H

#include "loopcast/graph.h"

// AVX2, with caches of 32 KiB, 512 KiB and 32 MiB.
lc_device test_device(int threads);

lc_expr *open_loop(lc_nest *nest, lc_loop_kind kind, int64_t extent);
void close_loops(lc_nest *nest, int count);
// `left op number`, on indices.
lc_expr *with_number(lc_nest *nest, lc_expr *left, lc_op op, int64_t number);
// outer * extent + inner
lc_expr *join(lc_nest *nest, lc_expr *outer, int64_t extent, lc_expr *inner);
lc_buffer *add_matrix(lc_nest *nest, lc_scope scope, int64_t rows, int64_t columns);
lc_expr *load_at(lc_nest *nest, lc_buffer *matrix, lc_expr *row, lc_expr *column);
void store_at(lc_nest *nest, lc_buffer *matrix, lc_expr *row, lc_expr *column, lc_expr *value);

// C += A B on square matrices, as: for row tiles, column tiles, k, rows (unrolled), columns.
typedef struct matmul {
  int64_t size;
  int64_t rows;
  int64_t columns;
  lc_loop_kind outer_kind;
  lc_loop_kind column_kind;
  bool transposes_b;
} matmul;

// Finished.
lc_nest *make_matmul(matmul shape);
// Finishes and destroys the nest.
lc_graph *into_graph(lc_nest *nest, int threads);

#endif
