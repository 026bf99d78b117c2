#include <string.h>

#include "check.h"
#include "programs.h"

static void check_dump(lc_nest *nest, const char *expected_loops) {
  CHECK_OK(lc_nest_finish(nest, NULL));
  char *text = lc_nest_dump(nest, false);
  const char *loops = text ? strstr(text, "for ") : NULL;
  if (!loops || strcmp(loops, expected_loops) != 0) {
    fprintf(stderr, "got:\n%s\nexpected:\n%s\n", text, expected_loops);
    abort();
  }
  free(text);
  lc_nest_destroy(nest);
}

// Fills a 6 x 4 matrix from one fused loop, itself split in two.
static lc_nest *fused_fill(int64_t outer, int64_t inner, lc_loop_kind inner_kind) {
  lc_nest *nest = lc_nest_create();
  lc_buffer *out = add_matrix(nest, LC_SCOPE_PARAMETER, 6, 4);
  lc_expr *fused = open_loop(nest, LC_LOOP_SERIAL, outer);
  open_loop(nest, LC_LOOP_SERIAL, 1);
  fused = join(nest, fused, inner, open_loop(nest, inner_kind, inner));
  lc_nest_open_condition(nest, with_number(nest, fused, LC_OP_LT, 24));
  store_at(nest, out, with_number(nest, fused, LC_OP_FLOOR_DIV, 4),
           with_number(nest, fused, LC_OP_FLOOR_MOD, 4), lc_expr_integer(nest, 7));
  lc_nest_close_condition(nest);
  close_loops(nest, 3);
  return nest;
}

static void any_split_of_a_fused_loop_is_undone(void) {
  for (int64_t inner = 1; inner <= 24; inner++) {
    check_dump(fused_fill((24 + inner - 1) / inner, inner, LC_LOOP_SERIAL),
               "for i0 in serial(6)\n  for i1 in serial(4)\n    b0[i0, i1] = 7\n");
  }
}

static void a_split_that_changes_the_code_stays(void) {
  check_dump(fused_fill(12, 2, LC_LOOP_VECTOR),
             "for i0 in serial(6)\n  for i1 in serial(2)\n    for i2 in vector(2)\n"
             "      b0[i0, 2*i1 + i2] = 7\n");
}

static void a_guard_on_the_lanes_makes_a_vector_loop_serial(void) {
  check_dump(fused_fill(5, 5, LC_LOOP_VECTOR),
             "for i0 in serial(6)\n  for i1 in serial(4)\n    b0[i0, i1] = 7\n");
}

static void unrolling_goes_from_the_inside_up_to_its_limit(void) {
  lc_nest *nest = lc_nest_create();
  lc_buffer *out = add_matrix(nest, LC_SCOPE_PARAMETER, 4, 32);
  lc_expr *tile = lc_nest_open_loop(nest, NULL, LC_LOOP_SERIAL, lc_expr_integer(nest, 8), 16);
  lc_expr *row = open_loop(nest, LC_LOOP_SERIAL, 4);
  lc_expr *column = join(nest, tile, 4, open_loop(nest, LC_LOOP_SERIAL, 4));
  store_at(nest, out, row, column, lc_expr_integer(nest, 0));
  close_loops(nest, 3);
  check_dump(nest,
             "for i0 in serial(8)\n  for i1 in unrolled(4)\n    for i2 in unrolled(4)\n"
             "      b0[i1, 4*i0 + i2] = 0\n");
}

// Two loops, of which the second may read what the first writes.
static uint64_t two_stages(bool depends, bool swaps) {
  lc_nest *nest = lc_nest_create();
  lc_buffer *matrices[3];
  for (int i = 0; i < 3; i++) {
    matrices[i] = add_matrix(nest, LC_SCOPE_PARAMETER, 8, 8);
  }
  for (int place = 0; place < 2; place++) {
    const int stage = swaps ? 1 - place : place;
    lc_expr *i = open_loop(nest, LC_LOOP_SERIAL, 8);
    lc_expr *operands[] = {load_at(nest, matrices[depends ? stage : 0], i, i),
                           lc_expr_constant(nest, LC_FLOAT32, 2)};
    store_at(nest, matrices[1 + stage], i, i,
             lc_expr_binary(nest, LC_OP_MUL, LC_FLOAT32, operands[swaps], operands[!swaps]));
    close_loops(nest, 1);
  }
  CHECK_OK(lc_nest_finish(nest, NULL));
  const uint64_t fingerprint = lc_nest_fingerprint(nest);
  lc_nest_destroy(nest);
  return fingerprint;
}

static void only_independent_blocks_are_reordered(void) {
  CHECK(two_stages(false, false) == two_stages(false, true));
  CHECK(two_stages(true, false) != two_stages(true, true));
}

static void check_refused(lc_nest *nest, const char *cause) {
  lc_error error;
  CHECK(lc_nest_finish(nest, &error) == LC_INVALID);
  CHECK(strstr(error.message, cause) != NULL);
  lc_nest_reset(nest);
}

static void bad_programs_are_refused_with_the_cause(void) {
  lc_nest *nest = lc_nest_create();
  open_loop(nest, LC_LOOP_SERIAL, 2);
  check_refused(nest, "still open");
  lc_nest_close_loop(nest);
  check_refused(nest, "not the innermost");
  lc_expr *zero = lc_expr_integer(nest, 0);
  store_at(nest, add_matrix(nest, LC_SCOPE_GLOBAL, 1LL << 40, 1LL << 40), zero, zero, zero);
  check_refused(nest, "2^56");
  for (int i = 0; i < 70; i++) {
    open_loop(nest, i % 2 ? LC_LOOP_SERIAL : LC_LOOP_PARALLEL, 2);
  }
  lc_nest_add_block(nest, NULL, lc_expr_integer(nest, 0));
  close_loops(nest, 70);
  check_refused(nest, "64 deep");
  lc_nest_destroy(nest);
}

int main(void) {
  any_split_of_a_fused_loop_is_undone();
  a_split_that_changes_the_code_stays();
  a_guard_on_the_lanes_makes_a_vector_loop_serial();
  unrolling_goes_from_the_inside_up_to_its_limit();
  only_independent_blocks_are_reordered();
  bad_programs_are_refused_with_the_cause();
}
