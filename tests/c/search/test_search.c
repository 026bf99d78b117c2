#include <pthread.h>

#include "check.h"
#include "programs.h"
#include "search/surrogate.h"
#include "sketches.h"

enum { kTrials = 80, kBatch = 8 };

// Past the number of measurements that a surrogate holds, and with some failures.
static uint64_t run_search(const lc_search_options *options) {
  lc_search *search = NULL;
  CHECK_OK(lc_search_create(options, &search, NULL));
  uint64_t fingerprints[kTrials];
  uint64_t digest = 0;
  for (int done = 0; done < kTrials;) {
    CHECK_OK(lc_search_propose(search, 1 + (kTrials - done - 1) % kBatch, (double)done / kTrials,
                               LC_ANY_ARM, NULL));
    CHECK(lc_search_proposal_count(search) > done && lc_search_proposal_count(search) <= kTrials);
    for (; done < lc_search_proposal_count(search); done++) {
      const lc_proposal proposal = lc_search_proposal(search, done);
      for (int earlier = 0; earlier < done; earlier++) {
        CHECK(fingerprints[earlier] != proposal.fingerprint);
      }
      fingerprints[done] = proposal.fingerprint;
      digest = lc_hash_mix(digest, proposal.fingerprint);
      CHECK(proposal.seconds > 0 && isfinite(proposal.seconds));
      const uint64_t draw = proposal.fingerprint % 9;
      const lc_outcome outcome = draw > 1 ? LC_TIMED : draw ? LC_TIMED_OUT : LC_FAILED;
      CHECK_OK(lc_search_tell(search, done, outcome, 1e-4 * (double)draw, NULL));
    }
  }
  CHECK(lc_search_tell(search, kTrials, LC_TIMED, 1, NULL) == LC_INVALID);
  CHECK(lc_search_tell(search, 0, LC_TIMED, NAN, NULL) == LC_INVALID);
  lc_search_destroy(search);
  return digest;
}

typedef struct side_search {
  const lc_search_options *options;
  uint64_t digest;
} side_search;

static void *run_side_search(void *argument) {
  side_search *side = argument;
  side->digest = run_search(side->options);
  return NULL;
}

// The last two searches run at once, on the same sketches and model.
static void test_threads_do_not_change_the_proposals(void) {
  const lc_kernel kernel = make_product(48, 64, 36);
  const lc_sketch sketches[] = {make_sketch(&kernel, kTiled), make_sketch(&kernel, kCached),
                                make_sketch(&kernel, kFactored)};
  lc_model *model = lc_model_create(LC_CPU, LC_ENCODER_TERMS, 0);
  lc_search_options options = {sketches, 3, model, test_device(2), .effort = 0.04};
  const uint64_t alone = run_search(&options);
  options.threads = 3;
  side_search side = {&options, 0};
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, run_side_search, &side) == 0);
  CHECK(run_search(&options) == alone);
  CHECK(pthread_join(thread, NULL) == 0 && side.digest == alone);
  lc_model_destroy(model);
  lc_nest_destroy(kernel.nest);
}

static lc_candidate *at(lc_arena *arena, float place, double predicted) {
  lc_candidate *candidate = LC_NEW(arena, lc_candidate, 1);
  candidate->descriptor[0] = place;
  candidate->predicted = predicted;
  return candidate;
}

static void test_an_error_deviations_to_like_programs(lc_surrogate *surrogate, lc_arena *arena) {
  const lc_observation times[] = {{at(arena, 0, -7), -6}, {at(arena, 9, -7), -7}};
  lc_surrogate_fit(surrogate, times, 2);
  CHECK_NEAR(lc_surrogate_mean(surrogate, at(arena, 0.1F, -7)), -6, 0.1);
  CHECK_NEAR(lc_surrogate_mean(surrogate, at(arena, 9.1F, -7)), -7, 0.1);
  CHECK_NEAR(lc_surrogate_mean(surrogate, at(arena, 50, -7)), -6.5, 0.01);
}

static void test_a_model_that_is_backwards_loses_trust(lc_surrogate *surrogate, lc_arena *arena) {
  for (int sign = -1; sign <= 1; sign += 2) {
    lc_observation times[4];
    for (int i = 0; i < 4; i++) {
      times[i] = (lc_observation){at(arena, (float)i, i), sign * i};
    }
    lc_surrogate_fit(surrogate, times, 4);
    CHECK_NEAR(surrogate->trust, sign, 0.2);
  }
}

static void test_a_batch_skips_twins_and_long_builds(lc_surrogate *surrogate, lc_arena *arena) {
  lc_candidate *best = at(arena, 0, 0);
  lc_candidate *other = at(arena, 3, 0.1);
  lc_candidate *long_build = at(arena, 3, 0.09);
  long_build->build_seconds = 5;
  const lc_candidate *pool[] = {long_build, at(arena, 0.01F, 0.01), other, best};
  lc_surrogate_fit(surrogate, NULL, 0);
  CHECK_EQUAL(lc_surrogate_choose(surrogate, pool, 4, 2, arena), 2);
  CHECK(pool[0] == best && pool[1] == other);
}

static void test_a_failure_is_avoided_but_is_no_time(lc_surrogate *surrogate, lc_arena *arena) {
  const lc_observation times[] = {{at(arena, 0, -7), -7}, {at(arena, 20, -7), -7}};
  const lc_candidate *near = at(arena, 10.1F, -7);
  const lc_candidate *far = at(arena, -10, -7);
  lc_surrogate_fit(surrogate, times, 2);
  lc_surrogate_add_failure(surrogate, at(arena, 10, -7));
  CHECK_NEAR(lc_surrogate_mean(surrogate, near), -7, 1e-9);
  CHECK_NEAR(lc_surrogate_cost(surrogate, far), -7, 1e-3);
  CHECK(lc_surrogate_cost(surrogate, near) > -7 + 0.4);
}

// Three proposals take what the model said, and the fourth ends with `outcome`. Gives the factor by
// which the search then expects the next to differ from the model's time.
static double correction_after(const lc_search_options *options, lc_outcome outcome) {
  lc_search *search = NULL;
  CHECK_OK(lc_search_create(options, &search, NULL));
  CHECK_OK(lc_search_propose(search, 4, -1, LC_ANY_ARM, NULL));
  for (int i = 0; i < 4; i++) {
    CHECK_OK(lc_search_tell(search, i, i < 3 ? LC_TIMED : outcome,
                            lc_search_proposal(search, i).seconds, NULL));
  }
  CHECK_OK(lc_search_propose(search, 1, -1, LC_ANY_ARM, NULL));
  const lc_proposal next = lc_search_proposal(search, 4);
  lc_candidate again;
  lc_candidate_open(&again, options, next.sketch);
  memcpy(again.decisions, next.decisions, again.decision_count * sizeof(int64_t));
  lc_scorer scorer = {0};
  bool is_valid = false;
  CHECK_OK(lc_score(&scorer, options, NULL, NULL, &again, &is_valid, NULL));
  CHECK(is_valid);
  lc_scorer_release(&scorer);
  lc_search_destroy(search);
  return next.seconds / exp(again.predicted);
}

static void test_only_a_timeout_bounds_a_time(void) {
  const lc_kernel kernel = make_product(48, 64, 36);
  const lc_sketch sketch = make_sketch(&kernel, kTiled);
  lc_model *model = lc_model_create(LC_CPU, LC_ENCODER_TERMS, 0);
  const lc_search_options options = {&sketch, 1, model, test_device(2), .effort = 0.1};
  CHECK_NEAR(correction_after(&options, LC_FAILED), 1, 1e-6);
  CHECK(correction_after(&options, LC_TIMED_OUT) > 1.01);
  lc_model_destroy(model);
  lc_nest_destroy(kernel.nest);
}

// A kind of sketch that the library has never heard of: another sketch, with its uses counted.
typedef struct counted {
  lc_sketch inner;
  int *uses;
} counted;

static lc_status apply_counted(const lc_sketch *sketch, lc_application *application,
                               lc_error *error) {
  const counted *state = sketch->state;
  ++*state->uses;
  return lc_sketch_apply(&state->inner, application, error);
}

static void test_the_survey_leaves_a_hopeless_sketch_early(void) {
  static const lc_sketch_kind kind = {"counted", LC_GENERATED, 1, apply_counted,
                                      lc_describe_nothing};
  const lc_kernel kernels[] = {make_product(48, 64, 36), make_product(960, 640, 360)};
  int uses[2] = {0};
  counted states[2];
  lc_sketch sketches[2];
  for (int i = 0; i < 2; i++) {
    states[i] = (counted){make_sketch(&kernels[i], kTiled), &uses[i]};
    sketches[i] = states[i].inner;
    sketches[i].kind = &kind;
    sketches[i].state = &states[i];
  }
  lc_model *model = lc_model_create(LC_CPU, LC_ENCODER_TERMS, 0);
  const lc_search_options options = {sketches, 2, model, test_device(2), .effort = 1};
  lc_search *search = NULL;
  CHECK_OK(lc_search_create(&options, &search, NULL));
  CHECK_EQUAL(lc_search_arm_count(search), 2);
  lc_prospect prospects[2];
  CHECK_OK(lc_search_prospects(search, prospects, NULL));
  CHECK(prospects[0].seconds > 0 && prospects[1].seconds > 100 * prospects[0].seconds);
  CHECK(uses[0] > 4 * uses[1]);
  const int before = uses[0];
  CHECK_OK(lc_search_propose(search, 1, -1, LC_ANY_ARM, NULL));
  CHECK(uses[0] == before && lc_search_proposal(search, 0).sketch == 0);
  lc_search_destroy(search);
  lc_model_destroy(model);
  lc_nest_destroy(kernels[0].nest);
  lc_nest_destroy(kernels[1].nest);
}

int main(void) {
  lc_arena arena = {0};
  lc_surrogate *surrogate = LC_NEW(&arena, lc_surrogate, 1);
  test_threads_do_not_change_the_proposals();
  test_an_error_deviations_to_like_programs(surrogate, &arena);
  test_a_model_that_is_backwards_loses_trust(surrogate, &arena);
  test_a_batch_skips_twins_and_long_builds(surrogate, &arena);
  test_a_failure_is_avoided_but_is_no_time(surrogate, &arena);
  test_only_a_timeout_bounds_a_time();
  test_the_survey_leaves_a_hopeless_sketch_early();
  lc_arena_release(&arena);
  return 0;
}
