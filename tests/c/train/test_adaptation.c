// The times are made up: they are those of the same model with other unit costs.
#include "base/random.h"
#include "check.h"
#include "features/gpu/vocabulary.h"
#include "loopcast/train.h"
#include "model/network.h"
#include "programs.h"

enum { kShown = 32, kPrograms = 96 };
static lc_graph *graphs[kPrograms];

static void predict_all(const lc_model *model, double *seconds) {
  lc_workspace *workspace = lc_workspace_create();
  for (int i = 0; i < kPrograms; i++) {
    CHECK_OK(lc_model_predict(model, workspace, graphs[i], &seconds[i], NULL, NULL));
  }
  lc_workspace_destroy(workspace);
}

// On the programs that were not shown.
static double time_error(const lc_model *model, const double *truth) {
  double predicted[kPrograms];
  lc_metrics metrics;
  predict_all(model, predicted);
  CHECK_OK(
      lc_compare_times(truth + kShown, predicted + kShown, kPrograms - kShown, 5, &metrics, NULL));
  return metrics.time_error;
}

static lc_model *adapted(const lc_model *prior, const double *seconds) {
  lc_dataset *dataset = lc_dataset_create();
  for (int i = 0; i < kShown; i++) {
    CHECK_OK(lc_dataset_add(dataset, i % 4, graphs[i], seconds[i], NULL));
  }
  lc_model *model = lc_model_copy(prior);
  CHECK_OK(lc_model_adapt(model, dataset, NULL));
  lc_dataset_destroy(dataset);
  return model;
}

static void it_finds_the_costs_of_another_device(lc_encoder encoder) {
  lc_model *prior = lc_model_create(LC_GPU, encoder, 0);
  lc_model *device = lc_model_copy(prior);
  float *costs = device->parameters + device->layout.log_unit_cost;
  for (int term = 0; term < LC_GPU_TERM_COUNT; term++) {
    costs[term] = 3;
  }
  double truth[kPrograms];
  predict_all(device, truth);
  lc_model *level = adapted(prior, truth);
  CHECK_NEAR(time_error(level, truth), 1, 1e-3);

  costs[LC_GPU_GLOBAL_WAITS] += 1.2F;
  costs[LC_GPU_SHARED_LOADS] -= 0.7F;
  predict_all(device, truth);
  lc_model *fitted = adapted(prior, truth);
  const float *found = fitted->parameters + fitted->layout.log_unit_cost;
  CHECK(time_error(level, truth) > 1.3 && time_error(fitted, truth) < 1.15);
  CHECK(found[LC_GPU_GLOBAL_WAITS] > found[LC_GPU_SHARED_LOADS] + 0.3);

  const double right = truth[0];
  truth[0] *= 30;  // As when something else ran on the device.
  lc_model *disturbed = adapted(prior, truth);
  truth[0] = right;
  CHECK(time_error(disturbed, truth) < 1.2);
  lc_model *models[] = {prior, device, level, fitted, disturbed};
  for (int i = 0; i < 5; i++) {
    lc_model_destroy(models[i]);
  }
}

// A block's share of a term's time is at most what it takes alone, and equal to that where nothing
// overlaps the term. So the launches show a factor exactly.
static double launch_factor(const lc_model *model, const lc_graph *graph) {
  lc_arena arena = {0};
  lc_pass pass;
  lc_network_forward(model, graph, NULL, &pass, &arena);
  int launch = LC_GPU_LAUNCHES;
  while (graph->nominal_seconds[launch] == 0) {
    launch += LC_GPU_TERM_COUNT;
  }
  const double unit_cost = expf(model->parameters[model->layout.log_unit_cost + LC_GPU_LAUNCHES]);
  const double factor = pass.causes[launch] / graph->nominal_seconds[launch] / unit_cost;
  lc_arena_release(&arena);
  return factor;
}

static void factors_stay_within_their_bounds(void) {
  lc_model *prior = lc_model_create(LC_GPU, LC_ENCODER_NODE_MLP, 0);
  double seconds[kPrograms];
  predict_all(prior, seconds);
  for (int i = 0; i < kPrograms; i++) {
    seconds[i] = 1e-16 / pow(seconds[i], 3);  // No factor of 8 could explain these.
  }
  lc_model *model = adapted(prior, seconds);
  double furthest = 0;
  for (int i = 0; i < kPrograms; i++) {
    furthest = fmax(furthest, fabs(log(launch_factor(model, graphs[i]))));
  }
  CHECK_NEAR(furthest, log(8), 1e-4);
  lc_model_destroy(prior);
  lc_model_destroy(model);
}

int main(void) {
  lc_random random = {7};
  for (int i = 0; i < kPrograms; i++) {
    int64_t tiles[10];
    for (int level = 0; level < 10; level++) {
      tiles[level] = (int64_t)1 << lc_random_below(&random, level % 4 == 1 ? 5 : 2);
    }
    graphs[i] = into_gpu_graph(make_gpu_matmul(256 << i % 4, tiles, 1, 512), "sm_80");
  }
  it_finds_the_costs_of_another_device(LC_ENCODER_TERMS);
  it_finds_the_costs_of_another_device(LC_ENCODER_NODE_MLP);
  factors_stay_within_their_bounds();
  for (int i = 0; i < kPrograms; i++) {
    lc_graph_destroy(graphs[i]);
  }
}
