#include "train/dataset.h"

#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "model/network.h"

// Puts a timeout clear of the slowest time's noise.
static const double kTimeoutMargin = 1.5;

lc_dataset *lc_dataset_create(void) {
  return calloc(1, sizeof(lc_dataset));
}

void lc_dataset_destroy(lc_dataset *dataset) {
  if (!dataset) {
    return;
  }
  lc_arena_release(&dataset->arena);
  free(dataset);
}

static lc_group *find_group(lc_dataset *dataset, uint64_t key) {
  lc_group *group = lc_map_get(&dataset->groups_by_key, key);
  if (group) {
    return group;
  }
  group = LC_NEW(&dataset->arena, lc_group, 1);
  if (group) {
    *group = (lc_group){.weight = 1, .best_log_seconds = INFINITY, .worst_log_seconds = -INFINITY};
    lc_map_put(&dataset->groups_by_key, &dataset->arena, key, group);
    lc_list_push(&dataset->groups, &dataset->arena, group);
  }
  return group;
}

static lc_status add_sample(lc_dataset *dataset, uint64_t group_key, const lc_graph *graph,
                            double seconds, bool is_lower_bound, lc_error *error) {
  if (!(seconds > 0 && isfinite(seconds))) {
    return LC_FAIL(error, LC_INVALID, "a measured time must be positive and finite, not %g",
                   seconds);
  }
  lc_group *group = find_group(dataset, group_key);
  lc_sample *sample = LC_NEW(&dataset->arena, lc_sample, 1);
  if (group && sample) {
    *sample = (lc_sample){graph, log(seconds), is_lower_bound, group};
    lc_list_push(&group->samples, &dataset->arena, sample);
    lc_list_push(&dataset->samples, &dataset->arena, sample);
  }
  if (!group || !sample || dataset->arena.failed) {
    return LC_OUT_OF_MEMORY(error);
  }
  if (!is_lower_bound) {
    group->best_log_seconds = fmin(group->best_log_seconds, sample->log_seconds);
    group->worst_log_seconds = fmax(group->worst_log_seconds, sample->log_seconds);
  }
  return LC_OK;
}

lc_status lc_dataset_add(lc_dataset *dataset, uint64_t group, const lc_graph *graph, double seconds,
                         lc_error *error) {
  return add_sample(dataset, group, graph, seconds, false, error);
}

lc_status lc_dataset_add_failure(lc_dataset *dataset, uint64_t group, const lc_graph *graph,
                                 lc_error *error) {
  const lc_group *known = lc_map_get(&dataset->groups_by_key, group);
  if (!known) {
    return LC_OK;
  }
  return add_sample(dataset, group, graph, kTimeoutMargin * exp(known->worst_log_seconds), true,
                    error);
}

void lc_dataset_weigh(lc_dataset *dataset, uint64_t group, double weight) {
  lc_group *known = lc_map_get(&dataset->groups_by_key, group);
  if (known) {
    known->weight = weight > 0 ? fmin(weight, 1e9) : 0;
  }
}

lc_status lc_dataset_check(const lc_dataset *dataset, const lc_model *model, lc_error *error) {
  if (dataset->arena.failed) {
    return LC_OUT_OF_MEMORY(error);
  }
  for (int i = 0; i < dataset->samples.count; i++) {
    LC_TRY(lc_model_accepts(model, ((const lc_sample *)dataset->samples.items[i])->graph, error));
  }
  return dataset->samples.count
             ? LC_OK
             : LC_FAIL(error, LC_INVALID, "there are no measurements to learn from");
}

int lc_dataset_size(const lc_dataset *dataset) {
  return dataset->samples.count;
}
