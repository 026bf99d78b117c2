#include <string.h>

#include "check.h"
#include "explain/layers.h"
#include "explain/profile.h"
#include "programs.h"

static const lc_profiled_site kSites[] = {{"a", 0, 1, ""},           {"b", 1, 3, "loop"},
                                          {"a", 1, 3, "loop"},       {"skipped", 2, 1, "branch"},
                                          {"taken", 2, 1, "branch"}, {"skipped", 3, 1, ""}};

typedef struct scripted {
  lc_profile *profile;
  int runs;
} scripted;

// A call, a loop of three steps, a branch, and a call of what the branch has skipped.
static lc_status run_script(void *context, bool is_watched, double *seconds, lc_error *error) {
  (void)error;
  scripted *state = context;
  const double disturbed = state->runs++ / 2 % 4 == 0 ? 100 : 1;
  *seconds = (is_watched ? 90 : 80) * disturbed;
  if (is_watched) {
    lc_profile_record(state->profile, "allocate", 1000);
    lc_profile_record(state->profile, "a", 1 * disturbed);
    for (int step = 0; step < 3; step++) {
      lc_profile_record(state->profile, "a", 2 * disturbed);
      lc_profile_record(state->profile, "b", 3 * disturbed);
    }
    lc_profile_record(state->profile, "loop", 1000);
    lc_profile_record(state->profile, "taken", 4 * disturbed);
    lc_profile_record(state->profile, "branch", 1000);
    lc_profile_record(state->profile, "skipped", 5 * disturbed);
  }
  return LC_OK;
}

static void calls_go_to_their_sites_and_slow_runs_do_not_count(void) {
  scripted state = {lc_profile_create(kSites, 6), 0};
  double seconds[6];
  double calls[6];
  lc_run_times whole;
  CHECK_OK(
      lc_profile_measure(state.profile, run_script, &state, 1e5, seconds, calls, &whole, NULL));
  const double expected[] = {1, 9, 6, 0, 4, 5};
  for (int i = 0; i < 6; i++) {
    CHECK_EQUAL(seconds[i], expected[i]);
    CHECK_EQUAL(calls[i], i == 3 ? 0 : kSites[i].calls);
  }
  CHECK_EQUAL(whole.seconds, 80);
  CHECK(whole.clock_hz > 0);
  lc_profile_destroy(state.profile);
}

static lc_cause product_causes[] = {{"C", "arithmetic", LC_GROUP_COMPUTE, 1e-3, "sums"},
                                    {"C", "idle_cores", LC_GROUP_COMPUTE, 6e-4, "idle"},
                                    {"C", "spills", LC_GROUP_MEMORY, 1e-4, "some"},
                                    {"D", "spills", LC_GROUP_MEMORY, 3e-4, "more"}};
static lc_cause copy_causes[] = {{"T", "l2_lines", LC_GROUP_MEMORY, 3e-5, "lines"}};
// At their roofs they take 1 ms and 10 us. The product has a tenth of padding.
static const lc_explanation kProduct = {.seconds = 2e-3,
                                        .causes = product_causes,
                                        .cause_count = 4,
                                        .roofline = {1.1e8, 1e6, 1e11, 1e11, "L2"}};
static const lc_explanation kCopy = {.seconds = 3e-5,
                                     .causes = copy_causes,
                                     .cause_count = 1,
                                     .roofline = {0, 1e6, 1e11, 1e11, "L2"}};
static const lc_model_kernel kKernels[] = {{&kProduct, 1e8}, {&kCopy, 0}};

static void predicted_time_above_the_roof_goes_to_its_causes(lc_arena *arena) {
  const lc_site sites[] = {{0, 1, 1, 0, 0, 0}, {0, 0, 1, 1e5, 32, 0}, {1, 0, 2, 1e5, 32, 0}};
  const lc_device device = test_device(1);
  lc_model_account made;
  CHECK_OK(lc_account_for_model(&(lc_model_view){kKernels, 2, sites, 3, 2, 0, 0}, &device, arena,
                                &made, NULL));
  CHECK_NEAR(made.whole.seconds, 6.03e-3, 1e-12);
  CHECK_NEAR(made.layers[0].roof_seconds, 1.01e-3, 1e-12);
  CHECK_EQUAL(made.kernels[0].calls, 3);
  CHECK_EQUAL(made.whole.operations, 3e8);
  CHECK_NEAR(made.whole.gains[LC_REMEDY_ARITHMETIC], 0, 1e-12);
  CHECK_NEAR(made.whole.gains[LC_REMEDY_PARALLELISM], 1.8e-3, 1e-12);
  CHECK_NEAR(made.whole.gains[LC_REMEDY_REGISTERS], 1.2e-3, 1e-12);
  CHECK_NEAR(made.whole.gains[LC_REMEDY_CACHES], 2e-5, 1e-12);
  CHECK_NEAR(made.whole.gains[LC_REMEDY_FUSION], 1e-5, 1e-12);
  CHECK_EQUAL(made.whole.term_count, 4);
  CHECK(strcmp(made.whole.terms[2].largest->text, "more") == 0);
  CHECK_NEAR(made.whole.terms[2].seconds, 1.2e-3, 1e-12);
}

// No cache holds the weights of so many layers, though it holds those of each.
static void measured_time_goes_to_cold_weights_and_to_the_runtime(lc_arena *arena) {
  enum { kLayers = 1000 };
  lc_site *sites = LC_NEW(arena, lc_site, kLayers);
  for (int i = 0; i < kLayers; i++) {
    sites[i] = (lc_site){i, 0, 1, 9e5, 32, 3e-3};
  }
  const lc_device device = test_device(1);
  lc_model_view model = {kKernels, 2, sites, kLayers, kLayers, 3.5, 2 * device.cpu.clock_hz};
  lc_model_account made;
  CHECK_OK(lc_account_for_model(&model, &device, arena, &made, NULL));
  const double cold = 9e5 / made.roofline.bytes_per_second - 9e5 / 1e11;
  CHECK(strcmp(made.roofline.level, "memory") == 0 && cold > 0);
  CHECK_NEAR(made.roofline.operations_per_second, 2e11, 1);
  CHECK_NEAR(made.layers[7].gains[LC_REMEDY_PREFETCHING], cold, 1e-12);
  CHECK_NEAR(made.layers[7].gains[LC_REMEDY_UNEXPLAINED], 1e-3 - cold, 1e-12);
  CHECK_NEAR(made.whole.gains[LC_REMEDY_RUNTIME], 0.5, 1e-9);
  model.clock_hz *= 100;  // Now the weights are the roof.
  CHECK_OK(lc_account_for_model(&model, &device, arena, &made, NULL));
  CHECK_NEAR(made.layers[7].gains[LC_REMEDY_NARROW_WEIGHTS], 4.5e5 / made.roofline.bytes_per_second,
             1e-12);
  sites[3].kernel = 2;
  CHECK(lc_account_for_model(&model, &device, arena, &made, NULL) == LC_INVALID);
}

int main(void) {
  lc_arena arena = {0};
  calls_go_to_their_sites_and_slow_runs_do_not_count();
  predicted_time_above_the_roof_goes_to_its_causes(&arena);
  measured_time_goes_to_cold_weights_and_to_the_runtime(&arena);
  lc_arena_release(&arena);
}
