#include "explain/profile.h"

#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/race.h"
#include "loopcast/device.h"

// The first rounds map the weights, fill the allocator's pool and start the threads.
enum { kWarmUpRounds = 2, kLeastRounds = 5, kMostRounds = 301 };

struct lc_profile {
  lc_arena arena;
  lc_profiled_site *sites;
  int count;
  double *samples;     // Sites x kMostRounds.
  double *calls_left;  // In this run.
  int first;           // The first site of the step that the run has reached.
  int round;
};

lc_profile *lc_profile_create(const lc_profiled_site *sites, int count) {
  lc_profile *made = calloc(1, sizeof *made);
  if (!made) {
    return NULL;
  }
  made->count = count;
  made->sites = LC_NEW(&made->arena, lc_profiled_site, count);
  made->samples = LC_NEW(&made->arena, double, (size_t)count *kMostRounds);
  made->calls_left = LC_NEW(&made->arena, double, count);
  for (int i = 0; i < count && !made->arena.failed; i++) {
    made->sites[i] = sites[i];
    made->sites[i].symbol = lc_arena_copy_text(&made->arena, sites[i].symbol);
    made->sites[i].within = lc_arena_copy_text(&made->arena, sites[i].within);
  }
  if (made->arena.failed) {
    lc_profile_destroy(made);
    return NULL;
  }
  return made;
}

void lc_profile_destroy(lc_profile *profile) {
  if (profile) {
    lc_arena_release(&profile->arena);
    free(profile);
  }
}

static double *samples_of(const lc_profile *profile, int site) {
  return profile->samples + (size_t)site * kMostRounds;
}

static void end_step(lc_profile *profile) {
  const int step = profile->sites[profile->first].step;
  while (profile->first < profile->count && profile->sites[profile->first].step == step) {
    profile->first++;
  }
}

void lc_profile_record(lc_profile *profile, const char *symbol, double seconds) {
  // What a branch has not called must not take the calls of a later step.
  if (profile->first < profile->count && *symbol &&
      strcmp(profile->sites[profile->first].within, symbol) == 0) {
    end_step(profile);
    return;
  }
  for (int i = profile->first; i < profile->count; i++) {
    const lc_profiled_site *site = &profile->sites[i];
    if (profile->calls_left[i] > 0 && strcmp(site->symbol, symbol) == 0) {
      profile->calls_left[i] -= 1;
      samples_of(profile, i)[profile->round] += seconds;
      while (profile->sites[profile->first].step < site->step) {
        end_step(profile);
      }
      profile->first += i == profile->first && !*site->within && profile->calls_left[i] <= 0;
      return;
    }
  }
}

static void start_round(lc_profile *profile, int round) {
  profile->round = round;
  profile->first = 0;
  for (int i = 0; i < profile->count; i++) {
    profile->calls_left[i] = profile->sites[i].calls;
    samples_of(profile, i)[round] = 0;
  }
}

static int compare_doubles(const void *left, const void *right) {
  const double a = *(const double *)left;
  const double b = *(const double *)right;
  return (a > b) - (a < b);
}

static double median(double *values, int count) {
  qsort(values, count, sizeof *values, compare_doubles);
  return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

lc_status lc_profile_measure(lc_profile *profile, lc_model_run run, void *context,
                             double budget_seconds, double *site_seconds, double *site_calls,
                             lc_run_times *whole, lc_error *error) {
  double wholes[kMostRounds];
  double clocks[kMostRounds];
  double spent = 0;
  int round = -kWarmUpRounds;
  for (; round < kLeastRounds || (round < kMostRounds && spent < budget_seconds); round++) {
    const int place = round < 0 ? 0 : round;
    double watched = 0;
    start_round(profile, place);
    LC_TRY(run(context, false, &wholes[place], error));
    clocks[place] = lc_cpu_read_clock_hz();
    LC_TRY(run(context, true, &watched, error));
    spent += round < 0 ? 0 : wholes[place] + watched;
  }
  for (int i = 0; i < profile->count; i++) {
    site_seconds[i] = median(samples_of(profile, i), round);
    site_calls[i] = profile->sites[i].calls - profile->calls_left[i];
  }
  *whole = (lc_run_times){median(wholes, round), median(clocks, round)};
  return LC_OK;
}
