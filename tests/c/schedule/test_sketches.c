// Python's tests hold the primitives to TVM. These hold them to what any schedule must keep.
#include <string.h>

#include "check.h"
#include "sketches.h"

static double products_in(const lc_nest *nest) {
  double count = 0;
  for (int i = 0; i < nest->blocks.count; i++) {
    const lc_block *block = &((const lc_node *)nest->blocks.items[i])->block;
    for (int j = 0; j < block->exprs.count; j++) {
      count += ((const lc_expr *)block->exprs.items[j])->op == LC_OP_MUL ? block->executions : 0;
    }
  }
  return count;
}

static void check_draws(int64_t rows, int64_t columns, int64_t depth, lc_random *random) {
  const lc_kernel kernel = make_product(rows, columns, depth);
  lc_nest *nest = lc_nest_create();
  for (int draw = 0; draw < 30; draw++) {
    const lc_sketch sketch = make_sketch(&kernel, draw % kStyleCount);
    int64_t decisions[LC_MAX_DECISIONS] = {0};
    for (int i = 0; i < sketch.decision_count; i++) {  // Open, or else any small number.
      decisions[i] = draw % 2 ? LC_UNDECIDED : lc_random_below(random, 12) - 3;
    }
    CHECK(apply_sketch(&sketch, decisions, random, nest) == LC_VALID);
    CHECK_OK(lc_nest_finish(nest, NULL));
    CHECK_EQUAL(products_in(nest), rows * columns * depth);

    const uint64_t fingerprint = lc_nest_fingerprint(nest);
    int64_t again[LC_MAX_DECISIONS];
    memcpy(again, decisions, sizeof again);
    CHECK(apply_sketch(&sketch, again, random, nest) == LC_VALID);
    CHECK_OK(lc_nest_finish(nest, NULL));
    CHECK(memcmp(again, decisions, sizeof again) == 0 && lc_nest_fingerprint(nest) == fingerprint);
  }
  lc_nest_destroy(nest);
  lc_nest_destroy(kernel.nest);
}

static void test_every_product_is_taken_once_and_decisions_settle(void) {
  static const int64_t sizes[] = {1, 2, 7, 12, 64, 90, 127, 1024};
  lc_random random = {5};
  for (int shape = 0; shape < 40; shape++) {
    const int64_t rows = sizes[lc_random_below(&random, 8)];
    const int64_t columns = sizes[lc_random_below(&random, 8)];
    check_draws(rows, columns, sizes[lc_random_below(&random, 8)], &random);
  }
}

static void test_an_uneven_split_of_a_fused_loop_is_guarded(void) {
  const lc_kernel kernel = make_product(5, 7, 3);
  lc_nest *nest = lc_nest_create();
  lc_schedule schedule;
  lc_schedule_start(&schedule, &kernel, nest);
  lc_item *outer = schedule.root.first_child->next;
  lc_item *parts[2];
  lc_item *fused = lc_fuse(&schedule, (lc_item *[]){outer, outer->first_child}, 2);
  lc_split(&schedule, fused, (int64_t[]){0, 8}, 2, parts);
  CHECK(parts[0]->extent == 5 && !lc_schedule_is_stuck(&schedule));
  lc_schedule_emit(&schedule);
  CHECK_OK(lc_nest_finish(nest, NULL));
  CHECK_EQUAL(products_in(nest), 5 * 7 * 3);

  lc_schedule_start(&schedule, &kernel, nest);
  lc_mark_loop(&schedule, schedule.root.first_child->next->first_child->first_child,
               LC_LOOP_PARALLEL);
  CHECK(schedule.verdict == LC_REJECTED);  // It reduces.
  lc_nest_destroy(nest);
  lc_nest_destroy(kernel.nest);
}

int main(void) {
  test_every_product_is_taken_once_and_decisions_settle();
  test_an_uneven_split_of_a_fused_loop_is_guarded();
  return 0;
}
