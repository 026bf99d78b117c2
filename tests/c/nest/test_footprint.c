// Random nests against brute force. The nest is described twice: through the builder, and as plain
// C that is run on every iteration.
#include <string.h>

#include "base/numbers.h"
#include "base/random.h"
#include "check.h"
#include "nest/footprint.h"
#include "programs.h"

enum { kLoops = 4, kAccesses = 3, kSide = 160, kCases = 3000 };

// outer . i + scale * ((inner . i + offset) // divisor % modulus), where 0 leaves a step out.
typedef struct formula {
  int64_t outer[kLoops];
  int64_t inner[kLoops];
  int64_t offset;
  int64_t divisor;
  int64_t modulus;
  int64_t scale;
  int64_t constant;
} formula;

typedef struct program {
  int64_t extents[kLoops];
  formula indices[kAccesses][2];
  int accesses;
  formula guard;
  int64_t guard_bound;  // 0 for no guard.
} program;

static int64_t evaluate(const formula *f, const int64_t *at) {
  int64_t outer = f->constant;
  int64_t inner = f->offset;
  for (int i = 0; i < kLoops; i++) {
    outer += f->outer[i] * at[i];
    inner += f->inner[i] * at[i];
  }
  inner = f->divisor ? lc_floor_div(inner, f->divisor) : inner;
  return outer + f->scale * (f->modulus ? lc_floor_mod(inner, f->modulus) : inner);
}

static lc_expr *build(lc_nest *nest, const formula *f, lc_expr **loops) {
  lc_expr *outer = lc_expr_integer(nest, f->constant);
  lc_expr *inner = lc_expr_integer(nest, f->offset);
  for (int i = 0; i < kLoops; i++) {
    outer = join(nest, loops[i], f->outer[i], outer);
    inner = join(nest, loops[i], f->inner[i], inner);
  }
  inner = f->divisor ? with_number(nest, inner, LC_OP_FLOOR_DIV, f->divisor) : inner;
  inner = f->modulus ? with_number(nest, inner, LC_OP_FLOOR_MOD, f->modulus) : inner;
  return join(nest, inner, f->scale, outer);
}

static formula random_formula(lc_random *random, const int64_t *extents) {
  formula f = {.constant = 60, .offset = lc_random_below(random, 4) - 1};
  int64_t fused = 1;
  const bool is_fusion = lc_random_below(random, 2);
  for (int i = kLoops - 1; i >= 0; i--) {
    f.outer[i] = lc_random_below(random, 2) ? lc_random_below(random, 6) - 2 : 0;
    f.inner[i] = is_fusion && i >= 2 ? fused : lc_random_below(random, 4) - 1;
    fused *= extents[i];
  }
  if (lc_random_below(random, 2)) {
    f.scale = 1;
    f.divisor = lc_random_below(random, 7);
    f.modulus = f.divisor < 4 ? 1 + lc_random_below(random, 8) : 4 * lc_random_below(random, 2);
  }
  return f;
}

static program random_program(lc_random *random) {
  program p = {.accesses = 1 + lc_random_below(random, kAccesses)};
  for (int i = 0; i < kLoops; i++) {
    p.extents[i] = 1 + lc_random_below(random, 6);
  }
  for (int i = 0; i < 2 * p.accesses; i++) {
    p.indices[i / 2][i % 2] = random_formula(random, p.extents);
  }
  p.guard = random_formula(random, p.extents);
  p.guard_bound = lc_random_below(random, 3) ? 0 : 60 + lc_random_below(random, 8);
  return p;
}

static lc_nest *build_nest(const program *p) {
  lc_nest *nest = lc_nest_create();
  lc_buffer *matrix = add_matrix(nest, LC_SCOPE_PARAMETER, kSide, kSide);
  lc_expr *loops[kLoops];
  for (int i = 0; i < kLoops; i++) {
    loops[i] = open_loop(nest, LC_LOOP_SERIAL, p->extents[i]);
  }
  lc_nest_open_condition(nest, p->guard_bound ? with_number(nest, build(nest, &p->guard, loops),
                                                            LC_OP_LT, p->guard_bound)
                                              : lc_expr_integer(nest, 1));
  for (int i = 0; i < p->accesses; i++) {
    store_at(nest, matrix, build(nest, &p->indices[i][0], loops),
             build(nest, &p->indices[i][1], loops), lc_expr_constant(nest, LC_FLOAT32, i));
  }
  lc_nest_close_condition(nest);
  close_loops(nest, kLoops);
  CHECK_OK(lc_nest_finish(nest, NULL));
  return nest;
}

// Over `count` iterations from number `first` on, in execution order.
static int64_t enumerate(const program *p, int64_t first, int64_t count, int64_t *executions) {
  static bool touched[kSide][kSide];
  memset(touched, 0, sizeof touched);
  int64_t distinct = 0;
  *executions = 0;
  for (int64_t step = first; step < first + count; step++) {
    int64_t at[kLoops];
    for (int64_t i = kLoops - 1, rest = step; i >= 0; rest /= p->extents[i--]) {
      at[i] = rest % p->extents[i];
    }
    if (p->guard_bound && evaluate(&p->guard, at) >= p->guard_bound) {
      continue;
    }
    ++*executions;
    for (int i = 0; i < p->accesses; i++) {
      bool *element = &touched[evaluate(&p->indices[i][0], at)][evaluate(&p->indices[i][1], at)];
      distinct += !*element;
      *element = true;
    }
  }
  return distinct;
}

static int64_t total_iterations(const program *p) {
  return p->extents[0] * p->extents[1] * p->extents[2] * p->extents[3];
}

// Splits and merges keep the order of iterations, so a canonical loop's run is a stretch of them.
static void check_each_level(const program *p, const lc_nest *nest, lc_random *random) {
  int64_t outer[LC_MAX_DEPTH] = {0};
  int64_t first = 0;
  int64_t length = total_iterations(p);
  int64_t executions = 0;
  for (const lc_node *loop = nest->root.first_child; loop->is_loop; loop = loop->first_child) {
    const lc_tally footprint = lc_footprint(loop, nest->buffers.items[0], outer);
    CHECK(footprint.exact);
    CHECK_EQUAL(footprint.count, enumerate(p, first, length, &executions));
    length /= loop->loop.extent;
    outer[loop->depth] = lc_random_below(random, (int)loop->loop.extent);
    first += outer[loop->depth] * length;
  }
}

static void matches_brute_force(void) {
  lc_random random = {1};
  int checked_by_level = 0;
  for (int i = 0; i < kCases; i++) {
    const program p = random_program(&random);
    lc_nest *nest = build_nest(&p);
    int64_t executions = 0;
    const lc_tally whole = lc_footprint(&nest->root, nest->buffers.items[0], NULL);
    CHECK(whole.exact);
    CHECK_EQUAL(whole.count, enumerate(&p, 0, total_iterations(&p), &executions));
    const lc_node *block = nest->blocks.items[0];
    CHECK_EQUAL(block->block.executions, executions);
    // A guard may have shortened a loop, and then the stretches no longer line up.
    if (lc_count_executions(block, NULL).count == (double)total_iterations(&p)) {
      check_each_level(&p, nest, &random);
      checked_by_level++;
    }
    lc_nest_destroy(nest);
  }
  CHECK(checked_by_level > kCases * 3 / 4);
}

static void huge_regular_accesses_need_no_enumeration(void) {
  lc_nest *nest = make_matmul((matmul){.size = 1 << 24, .rows = 4, .columns = 16});
  const lc_tally footprint = lc_footprint(&nest->root, nest->buffers.items[2], NULL);
  CHECK(footprint.exact);
  CHECK_EQUAL(footprint.count, 0x1p48);
  CHECK_EQUAL(lc_nest_count(nest).operations[LC_FLOAT32], 0x1p73);
  lc_nest_destroy(nest);
}

static void millions_of_guarded_points_give_a_bound(void) {
  enum { kRows = 4096 };
  lc_nest *nest = lc_nest_create();
  lc_buffer *out = add_matrix(nest, LC_SCOPE_PARAMETER, kRows, kRows);
  lc_expr *i = open_loop(nest, LC_LOOP_SERIAL, kRows);
  lc_expr *j = open_loop(nest, LC_LOOP_SERIAL, kRows);
  lc_nest_open_condition(nest, lc_expr_binary(nest, LC_OP_LT, LC_BOOL, j, i));
  store_at(nest, out, i, j, lc_expr_constant(nest, LC_FLOAT32, 0));
  lc_nest_close_condition(nest);
  close_loops(nest, 2);
  CHECK_OK(lc_nest_finish(nest, NULL));
  const lc_tally footprint = lc_footprint(&nest->root, out, NULL);
  CHECK(!footprint.exact);
  CHECK(footprint.count > 0.5 * kRows * kRows && footprint.count <= kRows * kRows);
  lc_nest_destroy(nest);
}

static void data_dependent_indices_give_a_bound(void) {
  lc_nest *nest = lc_nest_create();
  lc_buffer *table = add_matrix(nest, LC_SCOPE_PARAMETER, 50, 8);
  lc_buffer *out = add_matrix(nest, LC_SCOPE_PARAMETER, 6, 8);
  lc_buffer *rows =
      lc_nest_add_buffer(nest, "rows", LC_INT64, LC_SCOPE_PARAMETER, 1, (int64_t[]){6});
  lc_expr *i = open_loop(nest, LC_LOOP_SERIAL, 6);
  lc_expr *j = open_loop(nest, LC_LOOP_SERIAL, 8);
  store_at(nest, out, i, j, load_at(nest, table, lc_expr_load(nest, rows, &i, NULL), j));
  close_loops(nest, 2);
  CHECK_OK(lc_nest_finish(nest, NULL));
  CHECK(!lc_footprint(&nest->root, table, NULL).exact);
  CHECK_EQUAL(lc_footprint(&nest->root, table, NULL).count, 48);
  CHECK_EQUAL(lc_footprint(nest->loops.items[1], table, NULL).count, 8);
  CHECK_EQUAL(lc_nest_count(nest).index_bound, 50);
  lc_nest_destroy(nest);
}

int main(void) {
  matches_brute_force();
  huge_regular_accesses_need_no_enumeration();
  millions_of_guarded_points_give_a_bound();
  data_dependent_indices_give_a_bound();
}
