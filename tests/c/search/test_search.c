#include "check.h"
#include "programs.h"
#include "search/belief.h"
#include "search/draft.h"
#include "sketches.h"

enum { kTrials = 80, kBatch = 8 };

// Past the number of measurements that a belief holds, and with some failures.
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
      CHECK_OK(lc_search_tell(search, done, 1e-4 * (double)(proposal.fingerprint % 7), NULL));
    }
  }
  CHECK(lc_search_tell(search, kTrials, 1, NULL) == LC_INVALID);
  CHECK(lc_search_tell(search, 0, NAN, NULL) == LC_INVALID);
  CHECK(lc_search_count(search).drafted > 0);
  lc_search_destroy(search);
  return digest;
}

static void test_threads_do_not_change_the_proposals(void) {
  const lc_kernel kernel = make_product(48, 64, 36);
  const lc_sketch sketches[] = {make_sketch(&kernel, kTiled), make_sketch(&kernel, kCached),
                                make_sketch(&kernel, kFactored)};
  lc_model *model = lc_model_create(LC_CPU, LC_ENCODER_TERMS, 0);
  lc_search_options options = {sketches, 3, model, test_device(2), .effort = 0.04, .drafts = true};
  const uint64_t alone = run_search(&options);
  options.threads = 3;
  CHECK(run_search(&options) == alone);
  lc_model_destroy(model);
  lc_nest_destroy(kernel.nest);
}

static lc_candidate *at(lc_arena *arena, float place, double predicted) {
  lc_candidate *candidate = LC_NEW(arena, lc_candidate, 1);
  candidate->traits[0] = place;
  candidate->predicted = predicted;
  return candidate;
}

static void test_an_error_spreads_to_like_programs(lc_belief *belief, lc_arena *arena) {
  const lc_observation times[] = {{at(arena, 0, -7), -6}, {at(arena, 9, -7), -7}};
  lc_belief_fit(belief, times, 2);
  CHECK_NEAR(lc_belief_mean(belief, at(arena, 0.1F, -7)), -6, 0.1);
  CHECK_NEAR(lc_belief_mean(belief, at(arena, 9.1F, -7)), -7, 0.1);
  CHECK_NEAR(lc_belief_mean(belief, at(arena, 50, -7)), -6.5, 0.01);
}

static void test_a_model_that_is_backwards_loses_trust(lc_belief *belief, lc_arena *arena) {
  for (int slope = -1; slope <= 1; slope += 2) {
    lc_observation times[4];
    for (int i = 0; i < 4; i++) {
      times[i] = (lc_observation){at(arena, (float)i, i), slope * i};
    }
    lc_belief_fit(belief, times, 4);
    CHECK_NEAR(belief->trust, slope, 0.2);
  }
}

static void test_a_batch_skips_twins_and_long_builds(lc_belief *belief, lc_arena *arena) {
  lc_candidate *best = at(arena, 0, 0);
  lc_candidate *other = at(arena, 3, 0.1);
  lc_candidate *long_build = at(arena, 3, 0.09);
  long_build->build_seconds = 5;
  const lc_candidate *pool[] = {long_build, at(arena, 0.01F, 0.01), other, best};
  lc_belief_fit(belief, NULL, 0);
  CHECK_EQUAL(lc_belief_choose(belief, pool, 4, 2, arena), 2);
  CHECK(pool[0] == best && pool[1] == other);
}

static void test_the_draft_learns_which_tiles_are_bad(lc_arena *arena) {
  const lc_kernel kernel = make_product(64, 64, 64);
  const lc_sketch sketch = make_sketch(&kernel, kTiled);
  const lc_search_options options = {.sketches = &sketch, .sketch_count = 1};
  const int lanes = sketch.knobs[2].first + 2;
  lc_draft *draft = LC_NEW(arena, lc_draft, 1);
  lc_candidate *pair = LC_NEW(arena, lc_candidate, 2);
  lc_cues *cues = LC_NEW(arena, lc_cues, 2);
  lc_nest *nest = lc_nest_create();
  lc_random random = {1};
  for (int step = 0; step < 2100; step++) {
    for (int i = 0; i < 2; i++) {
      lc_candidate_open(&pair[i], &options, 0);
      CHECK(lc_sketch_apply(&sketch, pair[i].decisions, &random, nest) == LC_VALID);
      lc_find_cues(&sketch, &pair[i], &cues[i]);
    }
    const double change = (pair[1].decisions[lanes] < 8) - (pair[0].decisions[lanes] < 8);
    if (step >= 2000) {
      CHECK_NEAR(lc_draft_change(draft, &cues[0], &cues[1]), change, 0.3);
    }
    lc_draft_learn(draft, &cues[0], &cues[1], change);
  }
  lc_nest_destroy(nest);
  lc_nest_destroy(kernel.nest);
}

int main(void) {
  lc_arena arena = {0};
  lc_belief *belief = LC_NEW(&arena, lc_belief, 1);
  test_threads_do_not_change_the_proposals();
  test_an_error_spreads_to_like_programs(belief, &arena);
  test_a_model_that_is_backwards_loses_trust(belief, &arena);
  test_a_batch_skips_twins_and_long_builds(belief, &arena);
  test_the_draft_learns_which_tiles_are_bad(&arena);
  lc_arena_release(&arena);
  return 0;
}
