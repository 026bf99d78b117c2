#include "train/metrics.h"

#include <math.h>

#include "base/error.h"
#include "model/network.h"
#include "train/dataset.h"

static int sign(double value) {
  return (value > 0) - (value < 0);
}

// Ties in the prediction go to the earlier sample.
static double top_score(const double *measured, const double *predicted, int count, int k) {
  double best = INFINITY;
  double best_chosen = INFINITY;
  for (int i = 0; i < count; i++) {
    int ahead = 0;
    for (int j = 0; j < count && ahead < k; j++) {
      ahead += predicted[j] < predicted[i] || (predicted[j] == predicted[i] && j < i);
    }
    best = fmin(best, measured[i]);
    best_chosen = ahead < k ? fmin(best_chosen, measured[i]) : best_chosen;
  }
  return exp(best - best_chosen);
}

lc_metrics lc_compare_times(const double *measured, const double *predicted, int count) {
  const double clear_gap = log(1.05);
  double agreement = 0;
  double measured_apart = 0;
  double predicted_apart = 0;
  double clear_pairs = 0;
  double clear_right = 0;
  double time_error = 0;
  for (int i = 0; i < count; i++) {
    time_error += fabs(predicted[i] - measured[i]) / count;
    for (int j = 0; j < i; j++) {
      const int truth = sign(measured[i] - measured[j]);
      const int guess = sign(predicted[i] - predicted[j]);
      agreement += truth * guess;
      measured_apart += truth != 0;
      predicted_apart += guess != 0;
      if (fabs(measured[i] - measured[j]) >= clear_gap) {
        clear_pairs++;
        clear_right += (1 + truth * guess) / 2.0;
      }
    }
  }
  if (measured_apart == 0) {
    return (lc_metrics){0};
  }
  return (lc_metrics){
      .groups = 1,
      .kendall_tau = predicted_apart > 0 ? agreement / sqrt(measured_apart * predicted_apart) : 0,
      .pairwise_accuracy = clear_pairs > 0 ? clear_right / clear_pairs : 1,
      .top1 = top_score(measured, predicted, count, 1),
      .top5 = top_score(measured, predicted, count, 5),
      .time_error = exp(time_error)};
}

static lc_metrics evaluate_group(const lc_model *model, const lc_group *group, lc_arena *arena) {
  double *measured = LC_NEW(arena, double, group->samples.count);
  double *predicted = LC_NEW(arena, double, group->samples.count);
  int count = 0;
  for (int i = 0; !arena->failed && i < group->samples.count; i++) {
    const lc_sample *sample = group->samples.items[i];
    if (!sample->is_lower_bound && sample->graph) {
      lc_pass pass;
      lc_network_forward(model, sample->graph, NULL, &pass, arena);
      measured[count] = sample->log_seconds;
      predicted[count++] = log(pass.seconds);
    }
  }
  return lc_compare_times(measured, predicted, count);
}

lc_status lc_evaluate(const lc_model *model, const lc_dataset *dataset, lc_metrics *metrics,
                      lc_error *error) {
  lc_arena arena = {0};
  lc_metrics sum = {0};
  for (int i = 0; i < dataset->groups.count && !arena.failed; i++) {
    lc_arena_reset(&arena);
    const lc_metrics own = evaluate_group(model, dataset->groups.items[i], &arena);
    sum.groups += own.groups;
    sum.kendall_tau += own.kendall_tau;
    sum.pairwise_accuracy += own.pairwise_accuracy;
    sum.top1 += own.top1;
    sum.top5 += own.top5;
    sum.time_error += own.groups ? log(own.time_error) : 0;
  }
  const bool failed = arena.failed;
  lc_arena_release(&arena);
  const double groups = fmax(sum.groups, 1);
  *metrics =
      (lc_metrics){sum.groups,        sum.kendall_tau / groups, sum.pairwise_accuracy / groups,
                   sum.top1 / groups, sum.top5 / groups,        exp(sum.time_error / groups)};
  return failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}
