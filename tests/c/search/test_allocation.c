#include "check.h"
#include "search/allocation.h"

static lc_allocator *create(lc_policy policy, int64_t budget) {
  const lc_task tasks[] = {{1, 1e6, 2, 0}, {10, 1e6, 3, 0}, {0, 0, 1, 0}};
  lc_allocator *allocator = NULL;
  CHECK_OK(lc_allocator_create(policy, tasks, 3, budget, 4, 1, &allocator, NULL));
  return allocator;
}

static void test_any_times_spend_just_the_budget(lc_policy policy) {
  lc_random random = {policy};
  for (int budget = 0; budget < 60; budget++) {
    lc_allocator *allocator = create(policy, budget);
    int trials = 0;
    for (lc_turn turn = lc_allocator_next(allocator); turn.task >= 0;
         turn = lc_allocator_next(allocator)) {
      CHECK(turn.count >= 1 && turn.count <= 4);
      for (int i = 0; i < turn.count; i++, trials++) {
        CHECK_OK(lc_allocator_charge(allocator, turn.task, turn.arm,
                                     1e-3 * lc_random_below(&random, 3), NULL));
      }
      const lc_prospect prospect = {1e-3 * lc_random_below(&random, 3), lc_random_uniform(&random)};
      CHECK_OK(lc_allocator_offer(allocator, turn.task, turn.arm, prospect, NULL));
    }
    CHECK_EQUAL(trials, budget);
    lc_allocator_destroy(allocator);
  }
}

static void test_what_is_closed_gets_no_turn(lc_policy policy) {
  lc_allocator *allocator = create(policy, 100);
  CHECK_OK(lc_allocator_close(allocator, 0, LC_ANY_ARM, NULL));
  int turns = 0;
  for (lc_turn turn = lc_allocator_next(allocator); turn.task >= 0;
       turn = lc_allocator_next(allocator), turns++) {
    CHECK(turn.task != 0);
    CHECK_OK(lc_allocator_close(allocator, turn.task, turn.arm, NULL));
  }
  CHECK_EQUAL(turns, 4);
  CHECK(lc_allocator_charge(allocator, 2, 1, 1, NULL) == LC_INVALID);
  CHECK(lc_allocator_charge(allocator, 0, 0, NAN, NULL) == LC_INVALID);
  lc_allocator_destroy(allocator);
}

static void test_gain_weighs_a_sure_small_step_against_a_doubtful_one(void) {
  lc_allocator *allocator = create(LC_POLICY_GAIN, 100);
  for (int task = 0; task < 3; task++) {
    CHECK_OK(lc_allocator_charge(allocator, task, 0, 1, NULL));
  }
  CHECK_OK(lc_allocator_offer(allocator, 0, 1, (lc_prospect){0.5, 0.01}, NULL));
  CHECK_OK(lc_allocator_offer(allocator, 1, 0, (lc_prospect){0.99, 0.01}, NULL));
  CHECK(lc_allocator_next(allocator).task == 0 && lc_allocator_next(allocator).arm == 1);
  CHECK_OK(lc_allocator_offer(allocator, 1, 2, (lc_prospect){1.1, 0.5}, NULL));
  CHECK(lc_allocator_next(allocator).task == 1 && lc_allocator_next(allocator).arm == 2);
  lc_allocator_destroy(allocator);
}

static void test_a_task_near_the_peak_is_left_alone(void) {
  const lc_task tasks[] = {{10, 1e6, 1, 0.999}, {1, 1e6, 1, 0.5}};
  lc_allocator *allocator = NULL;
  CHECK_OK(lc_allocator_create(LC_POLICY_GAIN, tasks, 2, 100, 4, 1, &allocator, NULL));
  for (int task = 0; task < 2; task++) {
    CHECK_OK(lc_allocator_charge(allocator, task, 0, 1, NULL));
    CHECK_OK(lc_allocator_offer(allocator, task, 0, (lc_prospect){1, 0.1}, NULL));
  }
  const lc_turn turn = lc_allocator_next(allocator);
  CHECK_EQUAL(turn.task, 1);
  CHECK_NEAR(turn.gain, 0.04 / 11, 1e-4);
  lc_allocator_destroy(allocator);
}

int main(void) {
  test_a_task_near_the_peak_is_left_alone();
  for (lc_policy policy = 0; policy < LC_POLICY_COUNT; policy++) {
    test_any_times_spend_just_the_budget(policy);
    test_what_is_closed_gets_no_turn(policy);
  }
  test_gain_weighs_a_sure_small_step_against_a_doubtful_one();
  return 0;
}
