// Any nest that the public constructors can be asked for.
#include "fuzz.h"

enum { kBuffers = 4, kMostRank = 3, kMostDepth = 12, kMostHeight = 5 };

typedef struct builder {
  choices from;
  lc_nest *nest;
  lc_buffer *buffers[kBuffers];
  lc_expr *loops[kMostDepth];
  int loop_count;
} builder;

char *make_seed(size_t *size) {
  return make_noise(size);
}

static int64_t choose_number(choices *from) {
  static const int64_t edges[] = {0,         -1,        -7,       64,        127,
                                  1000,      4096,      1 << 20,  INT32_MAX, 1LL << 40,
                                  1LL << 60, INT64_MAX, INT64_MIN};
  const int kind = choose(from, 64);
  return kind < 51 ? 1 + kind % 17 : edges[kind - 51];
}

static lc_expr *make_expr(builder *in, int height);

static lc_expr *make_index(builder *in, int height) {
  static const lc_op ops[] = {LC_OP_ADD,        LC_OP_ADD,    LC_OP_MUL,       LC_OP_MUL,
                              LC_OP_SUB,        LC_OP_MIN,    LC_OP_FLOOR_DIV, LC_OP_FLOOR_MOD,
                              LC_OP_SHIFT_LEFT, LC_OP_BIT_AND};
  const int kind = choose(&in->from, height < kMostHeight ? 16 : 5);
  if (kind < 4 && in->loop_count) {
    return in->loops[choose(&in->from, in->loop_count)];
  }
  if (kind < 5) {
    return lc_expr_integer(in->nest, choose_number(&in->from));
  }
  if (kind == 5) {
    return make_expr(in, height + 1);
  }
  lc_expr *left = make_index(in, height + 1);
  lc_expr *right =
      kind < 8 ? make_index(in, height + 1) : lc_expr_integer(in->nest, choose_number(&in->from));
  return lc_expr_binary(in->nest, ops[kind - 6], LC_INT64, left, right);
}

// A load, or with a value a store.
static lc_expr *make_access(builder *in, int height, lc_expr *value) {
  lc_buffer *buffer = in->buffers[choose(&in->from, kBuffers)];
  const bool is_tile = choose(&in->from, 16) == 15;
  lc_expr *indices[kMostRank];
  int64_t tile[kMostRank];
  for (int i = 0; i < kMostRank; i++) {
    indices[i] = make_index(in, height + 2);
    tile[i] = is_tile ? choose_number(&in->from) : 1;
  }
  return value ? lc_expr_store(in->nest, buffer, indices, is_tile ? tile : NULL, value)
               : lc_expr_load(in->nest, buffer, indices, is_tile ? tile : NULL);
}

static lc_expr *make_expr(builder *in, int height) {
  const int kind = choose(&in->from, height < kMostHeight ? 10 : 2);
  const lc_dtype dtype = choose(&in->from, LC_DTYPE_COUNT);
  if (kind < 2) {
    return kind ? lc_expr_scalar(in->nest, dtype, 0) : lc_expr_constant(in->nest, dtype, 2);
  }
  if (kind < 6) {
    return kind == 2 ? make_index(in, height + 1) : make_access(in, height, NULL);
  }
  const lc_op op = LC_OP_ADD + choose(&in->from, LC_OP_COUNT - LC_OP_ADD);
  const bool is_unary = op == LC_OP_NOT || op == LC_OP_CAST || op == LC_OP_SQRT;
  const int count = op == LC_OP_SELECT || op == LC_OP_BRANCH ? 3
                    : is_unary                               ? 1
                    : op >= LC_OP_SIMPLE                     ? choose(&in->from, 4)
                                                             : 2;
  lc_expr *operands[3];
  for (int i = 0; i < count; i++) {
    operands[i] = make_expr(in, height + 1);
  }
  return lc_expr_apply(in->nest, op, dtype, op >= LC_OP_SIMPLE ? "f" : NULL, count, operands);
}

static void add_nodes(builder *in, int depth);

static void add_loop(builder *in, int depth) {
  const lc_loop_kind kind = choose(&in->from, LC_LOOP_KIND_COUNT);
  const int style = choose(&in->from, 8);
  lc_expr *extent =
      style == 7 ? make_index(in, 2) : lc_expr_integer(in->nest, choose_number(&in->from));
  const int64_t unroll_limit = style == 6 ? choose_number(&in->from) : -1;
  in->loops[in->loop_count++] = lc_nest_open_loop(in->nest, "loop", kind, extent, unroll_limit);
  if (style == 5) {
    lc_nest_pipeline_loop(in->nest, choose_number(&in->from));
  } else if (style == 4) {
    lc_nest_partition_loop(in->nest);
  }
  add_nodes(in, depth + 1);
  in->loop_count--;
  lc_nest_close_loop(in->nest);
}

static void add_nodes(builder *in, int depth) {
  do {
    const int kind = choose(&in->from, depth < kMostDepth ? 10 : 3);
    if (kind < 3) {
      lc_expr *value = make_expr(in, 0);
      lc_nest_add_block(in->nest, "block", kind == 2 ? value : make_access(in, 0, value));
    } else if (kind == 3) {
      lc_expr *left = make_index(in, 2);
      const lc_op op = LC_OP_EQ + choose(&in->from, 4);
      lc_nest_open_condition(in->nest,
                             lc_expr_binary(in->nest, op, LC_BOOL, left, make_index(in, 2)));
      add_nodes(in, depth + 1);
      lc_nest_close_condition(in->nest);
    } else {
      add_loop(in, depth);
    }
  } while (choose(&in->from, 3) == 2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  builder in = {.from = {data, size}, .nest = lc_nest_create()};
  for (int i = 0; i < kBuffers; i++) {
    const int rank = choose(&in.from, kMostRank + 1);
    int64_t shape[kMostRank];
    for (int axis = 0; axis < rank; axis++) {
      shape[axis] = choose_number(&in.from);
    }
    const lc_dtype dtype = choose(&in.from, LC_DTYPE_COUNT);
    const lc_scope scope = choose(&in.from, LC_SCOPE_COUNT);
    in.buffers[i] = lc_nest_add_buffer(in.nest, "buffer", dtype, scope, rank, shape);
  }
  lc_nest_align_rows(in.nest, in.buffers[0], choose_number(&in.from), 1);
  add_nodes(&in, 0);
  check_nest(in.nest);
  lc_nest_destroy(in.nest);
  return 0;
}
