#include "programs.h"

#include "check.h"
#include "sketches.h"

lc_device test_device(int threads) {
  return (lc_device){.cpu = {threads, 3e9, 32, 16, 64, 32 << 10, 512 << 10, 32 << 20, {0}}};
}

lc_expr *open_loop(lc_nest *nest, lc_loop_kind kind, int64_t extent) {
  return lc_nest_open_loop(nest, "loop", kind, lc_expr_integer(nest, extent), -1);
}

void close_loops(lc_nest *nest, int count) {
  for (int i = 0; i < count; i++) {
    lc_nest_close_loop(nest);
  }
}

lc_expr *with_number(lc_nest *nest, lc_expr *left, lc_op op, int64_t number) {
  return lc_expr_binary(nest, op, LC_INT64, left, lc_expr_integer(nest, number));
}

lc_expr *join(lc_nest *nest, lc_expr *outer, int64_t extent, lc_expr *inner) {
  return lc_expr_binary(nest, LC_OP_ADD, LC_INT64, with_number(nest, outer, LC_OP_MUL, extent),
                        inner);
}

lc_buffer *add_matrix(lc_nest *nest, lc_scope scope, int64_t rows, int64_t columns) {
  return lc_nest_add_buffer(nest, "matrix", LC_FLOAT32, scope, 2, (int64_t[]){rows, columns});
}

lc_expr *load_at(lc_nest *nest, lc_buffer *matrix, lc_expr *row, lc_expr *column) {
  return lc_expr_load(nest, matrix, (lc_expr *[]){row, column}, NULL);
}

void store_at(lc_nest *nest, lc_buffer *matrix, lc_expr *row, lc_expr *column, lc_expr *value) {
  lc_nest_add_block(nest, "block",
                    lc_expr_store(nest, matrix, (lc_expr *[]){row, column}, NULL, value));
}

lc_nest *make_matmul(matmul shape) {
  lc_nest *nest = lc_nest_create();
  lc_buffer *a = add_matrix(nest, LC_SCOPE_PARAMETER, shape.size, shape.size);
  lc_buffer *b = add_matrix(nest, LC_SCOPE_PARAMETER, shape.size, shape.size);
  lc_buffer *c = add_matrix(nest, LC_SCOPE_PARAMETER, shape.size, shape.size);
  lc_expr *i = open_loop(nest, shape.outer_kind, shape.size / shape.rows);
  lc_expr *j = open_loop(nest, LC_LOOP_SERIAL, shape.size / shape.columns);
  lc_expr *k = open_loop(nest, LC_LOOP_SERIAL, shape.size);
  i = join(nest, i, shape.rows, open_loop(nest, LC_LOOP_UNROLLED, shape.rows));
  j = join(nest, j, shape.columns, open_loop(nest, shape.column_kind, shape.columns));
  lc_expr *right = shape.transposes_b ? load_at(nest, b, j, k) : load_at(nest, b, k, j);
  lc_expr *product = lc_expr_binary(nest, LC_OP_MUL, LC_FLOAT32, load_at(nest, a, i, k), right);
  store_at(nest, c, i, j,
           lc_expr_binary(nest, LC_OP_ADD, LC_FLOAT32, load_at(nest, c, i, j), product));
  close_loops(nest, 5);
  CHECK_OK(lc_nest_finish(nest, NULL));
  return nest;
}

lc_graph *into_graph_on(lc_nest *nest, lc_device device) {
  lc_graph *graph = NULL;
  CHECK_OK(lc_nest_finish(nest, NULL));
  CHECK_OK(lc_graph_create(nest, &device, &graph, NULL));
  lc_nest_destroy(nest);
  return graph;
}

lc_graph *into_graph(lc_nest *nest, int threads) {
  return into_graph_on(nest, test_device(threads));
}

lc_graph *into_gpu_graph(lc_nest *nest, const char *arch) {
  return into_graph_on(nest, (lc_device){.kind = LC_GPU, .gpu = lc_gpu_nearest(arch)->gpu});
}

void check_finite(lc_graph *graph) {
  for (int kind = 0; kind < LC_NODE_KIND_COUNT; kind++) {
    for (int i = 0; i < graph->counts[kind] * lc_feature_count(graph->device_kind, kind); i++) {
      CHECK(isfinite(graph->features[kind][i]));
    }
  }
  for (int i = 0; i < graph->counts[LC_NODE_BLOCK] * lc_term_count(graph->device_kind); i++) {
    CHECK(isfinite(graph->work[i]) && graph->work[i] >= 0);
    CHECK(isfinite(graph->nominal_seconds[i]) && graph->nominal_seconds[i] >= 0);
  }
  lc_graph_destroy(graph);
}

static lc_kernel make_square_product(int64_t size) {
  lc_nest *nest = lc_nest_create();
  lc_kernel kernel = {.nest = nest};
  lc_buffer *a = add_matrix(nest, LC_SCOPE_PARAMETER, size, size);
  lc_buffer *b = add_matrix(nest, LC_SCOPE_PARAMETER, size, size);
  lc_buffer *c = add_matrix(nest, LC_SCOPE_PARAMETER, size, size);
  add_product(&kernel, a, b, c);
  return kernel;
}

// All threads copy the operand's tile into shared memory, `width` elements at a time.
static void fetch(lc_schedule *schedule, lc_item *sum, int operand, lc_item *under, int64_t threads,
                  int64_t width) {
  enum { kWidestVector = 4 };
  lc_item *copy = lc_cache_read(schedule, sum, operand, LC_SCOPE_SHARED, true);
  lc_compute_at(schedule, copy, under);
  lc_items loops;
  lc_loops_around(schedule, copy, &loops);
  lc_item *lanes[2];
  lc_item *rounds[2];
  lc_split(schedule, lc_fuse(schedule, loops.items + loops.count - 2, 2), (int64_t[]){0, width}, 2,
           lanes);
  if (width <= kWidestVector) {
    lc_mark_loop(schedule, lanes[1], LC_LOOP_VECTOR);
  }
  lc_split(schedule, lanes[0], (int64_t[]){0, threads}, 2, rounds);
  lc_mark_loop(schedule, rounds[1], LC_LOOP_THREAD_X);
}

lc_nest *make_gpu_matmul(int64_t size, const int64_t tiles[10], int64_t width,
                         int64_t unroll_limit) {
  static const lc_loop_kind bindings[] = {LC_LOOP_BLOCK_X, LC_LOOP_VIRTUAL_THREAD,
                                          LC_LOOP_THREAD_X};
  const lc_kernel kernel = make_square_product(size);
  lc_nest *nest = lc_nest_create();
  lc_schedule schedule;
  lc_schedule_start(&schedule, &kernel, nest);
  lc_item *sum = lc_next_stage(&schedule.root, &schedule.root);
  lc_item *write_back = lc_cache_write(&schedule, sum, LC_SCOPE_LOCAL);
  lc_items axes;
  lc_loops_around(&schedule, sum, &axes);
  lc_item *i[5];
  lc_item *j[5];
  lc_item *k[3];
  lc_split(&schedule, axes.items[0], (int64_t[]){0, tiles[0], tiles[1], tiles[2], tiles[3]}, 5, i);
  lc_split(&schedule, axes.items[1], (int64_t[]){0, tiles[4], tiles[5], tiles[6], tiles[7]}, 5, j);
  lc_split(&schedule, axes.items[2], (int64_t[]){0, tiles[8], tiles[9]}, 3, k);
  lc_item *order[] = {i[0], j[0], i[1], j[1], i[2], j[2], k[0], k[1], i[3], j[3], k[2], i[4], j[4]};
  lc_reorder(&schedule, order, sizeof order / sizeof(lc_item *));
  lc_reverse_compute_at(&schedule, write_back, j[2]);
  for (int level = 0; level < 3; level++) {
    lc_mark_loop(&schedule, lc_fuse(&schedule, (lc_item *[]){i[level], j[level]}, 2),
                 bindings[level]);
  }
  for (int operand = 0; operand < 2; operand++) {
    fetch(&schedule, sum, operand, k[0], tiles[1] * tiles[5], width);
  }
  lc_decompose_reduction(&schedule, sum, k[0]);
  k[0]->unroll_limit = unroll_limit;
  CHECK(!lc_schedule_is_stuck(&schedule));
  lc_schedule_emit(&schedule);
  // The nest may point into the kernel's memory. Packing and unpacking it cuts that tie.
  char *bytes = NULL;
  size_t count = 0;
  CHECK_OK(lc_nest_pack(nest, &bytes, &count, NULL));
  lc_nest_destroy(kernel.nest);
  CHECK_OK(lc_nest_unpack(nest, bytes, count, NULL));
  free(bytes);
  return nest;
}
