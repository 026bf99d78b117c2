#include "base/race.h"

#include <math.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <time.h>

#include "base/error.h"
#include "base/random.h"

// A kernel this many times slower than the best is out: drift between rounds cannot explain that.
static const double kClearlySlower = 1.5;
// A kernel whose call is shorter than this many slots gets a warm-up call before each sample, or
// the cold caches left by the previous kernel would show.
static const double kWarmUpSlots = 8;
// An undisturbed gauge scatters by a few percent.
static const double kCalmGauge = 1.12;
// A first call also pays for the pages of its workspace. Only a long one is not repeated.
static const double kLongCall = 1;
static const double kClockResolution = 2e-8;
enum { kPolishSweeps = 3, kContenderRounds = 3, kCalmStreak = 4 };

double lc_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

// Keeps the core's issue slots full, so that it slows down as soon as they are shared.
static int gauge_task(int task, void *environment, void *slowest_ns) {
  (void)task;
  (void)environment;
  const double start = lc_now();
  uint64_t a = 0;
  uint64_t b = 0;
  uint64_t c = 0;
#pragma GCC unroll 16
  for (int i = 0; i < 1 << 16; i++) {
    a += 1;
    b += 1;
    c += 1;
    __asm__ volatile("nop; nop; nop" : "+r"(a), "+r"(b), "+r"(c));
  }
  const long ns = (long)(1e9 * (lc_now() - start));
  long seen = 0;
  while (seen < ns && !atomic_compare_exchange_weak((atomic_long *)slowest_ns, &seen, ns)) {
  }
  return 0;
}

double lc_read_gauge(lc_parallel_launch launch) {
  atomic_long slowest_ns = 0;
  launch(gauge_task, &slowest_ns, 0);
  return 1e-9 * (double)slowest_ns;
}

static int compare_doubles(const void *left, const void *right) {
  const double a = *(const double *)left;
  const double b = *(const double *)right;
  return (a > b) - (a < b);
}

// The median of `values[i * stride] / divisors[i]`, leaving out NaN; `fallback` if all are NaN.
static double median_ratio(const double *values, ptrdiff_t stride, const double *divisors,
                           int count, double fallback, double *scratch) {
  int kept = 0;
  for (int i = 0; i < count; i++) {
    if (!isnan(values[i * stride])) {
      scratch[kept++] = values[i * stride] / (divisors ? divisors[i] : 1);
    }
  }
  if (kept == 0) {
    return fallback;
  }
  qsort(scratch, kept, sizeof *scratch, compare_doubles);
  return sqrt(scratch[(kept - 1) / 2] * scratch[kept / 2]);
}

static void summarize(const lc_race *race, const double *probes, const double *samples,
                      double *seconds, double *scratch) {
  for (int kernel = 0; kernel < race->kernel_count; kernel++) {
    const double *row = samples + (ptrdiff_t)kernel * race->rounds;
    seconds[kernel] = median_ratio(row, 1, NULL, race->rounds, probes[kernel], scratch);
  }
}

// Tukey's median polish, in ratios.
static void remove_drift(const lc_race *race, const double *probes, double *samples,
                         double *seconds, double *scratch) {
  for (int sweep = 0; sweep < kPolishSweeps; sweep++) {
    for (int round = 0; round < race->rounds; round++) {
      const double drift =
          median_ratio(samples + round, race->rounds, seconds, race->kernel_count, 1, scratch);
      for (int kernel = 0; kernel < race->kernel_count; kernel++) {
        samples[(ptrdiff_t)kernel * race->rounds + round] /= drift;
      }
    }
    summarize(race, probes, samples, seconds, scratch);
  }
}

static lc_status probe(const lc_race *race, int kernel, double *seconds) {
  double first = 0;
  LC_TRY(race->run(race->context, kernel, 1, &first));
  double second = first;
  if (first < kLongCall) {
    LC_TRY(race->run(race->context, kernel, 1, &second));
  }
  *seconds = fmax(fmin(first, second), kClockResolution);
  return LC_OK;
}

static lc_status take_sample(const lc_race *race, int kernel, double expected, double *sample) {
  double seconds = 0;
  if (expected < kWarmUpSlots * race->slot_seconds) {
    LC_TRY(race->run(race->context, kernel, 1, &seconds));
  }
  const int64_t calls = (int64_t)ceil(race->slot_seconds / expected);
  LC_TRY(race->run(race->context, kernel, calls, &seconds));
  *sample = fmax(seconds, kClockResolution) / (double)calls;
  return LC_OK;
}

// Reads the gauge, and tells whether the machine is undisturbed. A disturbed reading is charged to
// `patience_seconds`. Once those are spent, every reading counts as calm.
static bool is_calm(lc_race *race) {
  const double reading = fmax(race->gauge(race->context), kClockResolution);
  race->best_gauge = race->best_gauge > 0 ? fmin(race->best_gauge, reading) : reading;
  if (reading < kCalmGauge * race->best_gauge || race->patience_seconds <= 0) {
    return true;
  }
  race->patience_seconds -= reading;
  return false;
}

static lc_status take_calm_sample(lc_race *race, int kernel, double expected, double *sample) {
  for (;;) {
    // A busy neighbour pauses now and then, so one good reading proves little.
    for (int streak = 0; streak < kCalmStreak;) {
      streak = is_calm(race) ? streak + 1 : 0;
    }
    LC_TRY(take_sample(race, kernel, expected, sample));
    if (is_calm(race)) {
      return LC_OK;
    }
    race->patience_seconds -= fmax(*sample, race->slot_seconds);
  }
}

// Lists the kernels that have earned another sample, and gives their number.
static int choose_runners(const lc_race *race, const double *seconds, const double *samples,
                          int round, int *runners) {
  double best = INFINITY;
  for (int kernel = 0; kernel < race->kernel_count; kernel++) {
    best = fmin(best, seconds[kernel]);
  }
  int count = 0;
  for (int kernel = 0; kernel < race->kernel_count; kernel++) {
    const bool left = round > 0 && isnan(samples[(ptrdiff_t)kernel * race->rounds + round - 1]);
    const double spent = (round + 1) * fmax(seconds[kernel], race->slot_seconds);
    const bool stays = seconds[kernel] < kClearlySlower * best
                           ? round < kContenderRounds || spent < race->contender_seconds
                           : spent < race->loser_seconds;
    if (kernel != race->reference && stays && !left) {
      runners[count++] = kernel;
    }
  }
  if (race->reference >= 0 && count > 0) {
    runners[count++] = race->reference;
  }
  return count;
}

static lc_status run_rounds(lc_race *race, double *probes, double *samples, double *seconds,
                            int *runners, double *scratch) {
  for (int kernel = 0; kernel < race->kernel_count; kernel++) {
    if (!(probes[kernel] > 0)) {
      LC_TRY(probe(race, kernel, &probes[kernel]));
    }
    for (int round = 0; round < race->rounds; round++) {
      samples[(ptrdiff_t)kernel * race->rounds + round] = NAN;
    }
    seconds[kernel] = probes[kernel];
  }
  lc_random random = {0};
  for (int round = 0; round < race->rounds; round++) {
    const int count = choose_runners(race, seconds, samples, round, runners);
    lc_random_shuffle(&random, runners, count);
    for (int i = 0; i < count; i++) {
      const int kernel = runners[i];
      double *sample = &samples[(ptrdiff_t)kernel * race->rounds + round];
      LC_TRY(take_calm_sample(race, kernel, seconds[kernel], sample));
    }
    // One disturbed sample must not put a contender out.
    if (round + 1 >= kContenderRounds || round + 1 == race->rounds) {
      summarize(race, probes, samples, seconds, scratch);
    }
  }
  remove_drift(race, probes, samples, seconds, scratch);
  return LC_OK;
}

lc_status lc_race_time(lc_race *race, double *probes, double *samples, double *seconds,
                       lc_error *error) {
  if (race->kernel_count < 1 || race->rounds < 1 || !(race->slot_seconds > 0) ||
      race->reference >= race->kernel_count) {
    return LC_FAIL(error, LC_INVALID, "a race needs kernels, rounds and a positive slot time");
  }
  int *runners = calloc(race->kernel_count, sizeof *runners);
  double *scratch = calloc((size_t)race->kernel_count + race->rounds, sizeof *scratch);
  const lc_status status = runners && scratch
                               ? run_rounds(race, probes, samples, seconds, runners, scratch)
                               : LC_OUT_OF_MEMORY(error);
  free(runners);
  free(scratch);
  return status;
}
