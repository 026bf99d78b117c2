#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/random.h"
#include "loopcast/train.h"

static const double kClearGap = 1.05;

typedef struct entry {
  double measured;
  double predicted;
  double measured_rank;  // Ties share the mean of theirs.
  double predicted_rank;
  int position;
} entry;

static int sign(double value) {
  return (value > 0) - (value < 0);
}

static int by_measured(const void *left, const void *right) {
  const entry *a = left;
  const entry *b = right;
  return a->measured != b->measured ? sign(a->measured - b->measured) : a->position - b->position;
}

static int by_predicted(const void *left, const void *right) {
  const entry *a = left;
  const entry *b = right;
  return a->predicted != b->predicted ? sign(a->predicted - b->predicted) : by_measured(b, a);
}

// Sets the metrics on pairs, and the entries' ranks, which are centred on 0. Gives the number of
// pairs whose measured times differ.
static double compare_pairs(entry *entries, int count, lc_metrics *metrics) {
  double agreement = 0;
  double measured_apart = 0;
  double predicted_apart = 0;
  double clear_pairs = 0;
  double clear_right = 0;
  for (entry *a = entries; a < entries + count; a++) {
    for (entry *b = entries; b < a; b++) {
      const int truth = sign(a->measured - b->measured);
      const int guess = sign(a->predicted - b->predicted);
      agreement += truth * guess;
      measured_apart += truth != 0;
      predicted_apart += guess != 0;
      a->measured_rank += truth;
      b->measured_rank -= truth;
      a->predicted_rank += guess;
      b->predicted_rank -= guess;
      if (a->measured >= kClearGap * b->measured || b->measured >= kClearGap * a->measured) {
        clear_pairs++;
        clear_right += (1 + truth * guess) / 2.0;
      }
    }
  }
  metrics->kendall_tau = agreement / sqrt(lc_fmax(measured_apart * predicted_apart, 1));
  metrics->pairwise_accuracy = clear_pairs > 0 ? clear_right / clear_pairs : NAN;
  return measured_apart;
}

static void compare_entries(const entry *entries, int count, lc_metrics *metrics) {
  double product = 0;
  double measured_squares = 0;
  double predicted_squares = 0;
  double log_errors = 0;
  for (const entry *each = entries; each < entries + count; each++) {
    product += each->measured_rank * each->predicted_rank;
    measured_squares += each->measured_rank * each->measured_rank;
    predicted_squares += each->predicted_rank * each->predicted_rank;
    log_errors += fabs(log(each->predicted / each->measured));
  }
  metrics->spearman = product / sqrt(lc_fmax(measured_squares * predicted_squares, 1));
  metrics->time_error = exp(log_errors / count);
}

static double discounted_gain(const entry *entries, int k, double best) {
  double gain = 0;
  for (int i = 0; i < k; i++) {
    gain += best / entries[i].measured / log2(i + 2);
  }
  return gain;
}

static void compare_leaders(entry *entries, int count, int k, lc_metrics *metrics) {
  qsort(entries, count, sizeof *entries, by_measured);
  const double best = entries[0].measured;
  const double last_of_best = entries[k - 1].measured;
  const double ideal_gain = discounted_gain(entries, k, best);
  qsort(entries, count, sizeof *entries, by_predicted);
  metrics->top1 = best / entries[0].measured;
  metrics->ndcg = discounted_gain(entries, k, best) / ideal_gain;
  for (int i = 0; i < k; i++) {
    metrics->top_k = lc_fmax(metrics->top_k, best / entries[i].measured);
    metrics->recall += entries[i].measured <= last_of_best ? 1.0 / k : 0;
  }
}

static lc_status list_entries(const double *measured, const double *predicted, int count,
                              entry **entries, lc_error *error) {
  for (int i = 0; i < count; i++) {
    if (!(measured[i] > 0 && predicted[i] > 0 && isfinite(measured[i] + predicted[i]))) {
      return LC_FAIL(error, LC_INVALID, "times must be positive and finite");
    }
  }
  *entries = calloc(lc_max(count, 1), sizeof **entries);
  for (int i = 0; *entries && i < count; i++) {
    (*entries)[i] = (entry){.measured = measured[i], .predicted = predicted[i], .position = i};
  }
  return *entries ? LC_OK : LC_OUT_OF_MEMORY(error);
}

lc_status lc_compare_times(const double *measured, const double *predicted, int count, int k,
                           lc_metrics *metrics, lc_error *error) {
  entry *entries = NULL;
  LC_TRY(list_entries(measured, predicted, count, &entries, error));
  *metrics = (lc_metrics){0};
  const bool has_order = compare_pairs(entries, count, metrics) > 0;
  if (has_order) {
    compare_entries(entries, count, metrics);
    compare_leaders(entries, count, (int)lc_min(lc_max(k, 1), count), metrics);
  }
  free(entries);
  return has_order ? LC_OK : LC_FAIL(error, LC_INVALID, "the measured times are all equal");
}

lc_status lc_draw_spread(const double *seconds, int size, double gap, uint64_t seed, int *chosen,
                         int *count, lc_error *error) {
  entry *entries = NULL;
  LC_TRY(list_entries(seconds, seconds, size, &entries, error));
  qsort(entries, size, sizeof *entries, by_measured);
  int kept = 0;
  for (int i = 0; i < size; i++) {
    if (kept == 0 || entries[i].measured >= (1 + gap) * entries[kept - 1].measured) {
      entries[kept++] = entries[i];
    }
  }
  lc_random random = {seed};
  int taken = 0;
  for (int i = 0; i < kept; i++) {
    if (lc_random_below(&random, kept - i) < *count - taken) {
      chosen[taken++] = entries[i].position;
    }
  }
  *count = taken;
  free(entries);
  return LC_OK;
}
