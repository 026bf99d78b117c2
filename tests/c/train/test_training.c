#include "check.h"
#include "model/parameters.h"
#include "programs.h"
#include "train/loss.h"
#include "train/metrics.h"

static void the_loss_has_the_slopes_that_it_reports(void) {
  enum { kCount = 5 };
  lc_group group = {.best_log_seconds = -1};
  const lc_sample samples[kCount] = {{NULL, -1, false, &group},
                                     {NULL, -0.99, false, &group},
                                     {NULL, 0.3, false, &group},
                                     {NULL, 1, true, &group},
                                     {NULL, 1, true, &group}};
  const lc_sample *list[kCount] = {samples, samples + 1, samples + 2, samples + 3, samples + 4};
  const lc_train_options options = {.time_weight = 0.3, .top_focus = 0.5};
  double predicted[kCount] = {-0.8, -1.9, 0.1, 0.2, 4};
  double slopes[kCount];
  double ignored[kCount];
  const double loss = lc_ranking_loss(list, predicted, kCount, &options, slopes);
  for (int i = 0; i < kCount; i++) {
    predicted[i] += 1e-7;
    CHECK_NEAR(slopes[i],
               (lc_ranking_loss(list, predicted, kCount, &options, ignored) - loss) / 1e-7, 1e-5);
    predicted[i] -= 1e-7;
  }
  CHECK(slopes[3] < 0);             // Under its lower bound.
  CHECK_NEAR(slopes[4], 0, 1e-12);  // Over it.
}

static void metrics_match_a_worked_example(void) {
  const double measured[] = {log(1), log(2), log(4), log(4.1)};
  const double predicted[] = {log(3), log(2), log(5), log(4)};
  const lc_metrics metrics = lc_compare_times(measured, predicted, 4);
  CHECK_NEAR(metrics.kendall_tau, (4 - 2) / 6.0, 1e-12);
  CHECK_NEAR(metrics.pairwise_accuracy, 4 / 5.0, 1e-12);
  CHECK_NEAR(metrics.top1, 0.5, 1e-12);
  CHECK_NEAR(metrics.top5, 1, 1e-12);
  CHECK_EQUAL(lc_compare_times(measured, predicted, 1).groups, 0);
}

// Made-up times, in an order that the nominal costs get wrong.
static lc_dataset *made_up_dataset(void) {
  lc_dataset *dataset = lc_dataset_create();
  for (int64_t size = 32; size <= 64; size *= 2) {
    for (int64_t rows = 1; rows <= 8; rows *= 2) {
      for (int64_t columns = 8; columns <= 32; columns *= 2) {
        lc_nest *nest =
            make_matmul((matmul){size, rows, columns, LC_LOOP_SERIAL, LC_LOOP_VECTOR, false});
        const double seconds =
            1e-11 * pow((double)size, 3) * sqrt((double)rows) * pow((double)columns, 0.3);
        CHECK_OK(lc_dataset_add(dataset, size, into_graph(nest, 1), seconds, NULL));
      }
    }
  }
  return dataset;
}

static lc_model *train(const lc_dataset *dataset, int threads) {
  const lc_train_options options = {
      .steps = 80, .learning_rate = 0.003, .time_weight = 0.3, .jitter = 0.01, .threads = threads};
  lc_model *model = lc_model_create(0);
  lc_trainer *trainer = NULL;
  double losses[2];
  CHECK_OK(lc_trainer_create(model, dataset, &options, &trainer, NULL));
  CHECK_OK(lc_trainer_run(trainer, 10, &losses[0], NULL));
  CHECK_OK(lc_trainer_run(trainer, 1000, &losses[1], NULL));
  CHECK(losses[1] < losses[0]);
  lc_trainer_destroy(trainer);
  return model;
}

static void training_learns_and_ignores_the_thread_count(void) {
  lc_dataset *dataset = made_up_dataset();
  lc_model *models[] = {lc_model_create(0), train(dataset, 1), train(dataset, 3)};
  lc_metrics before;
  lc_metrics after;
  CHECK_OK(lc_evaluate(models[0], dataset, &before, NULL));
  CHECK_OK(lc_evaluate(models[1], dataset, &after, NULL));
  CHECK(before.kendall_tau < 0.4 && after.kendall_tau > 0.8 && after.groups == 2);
  for (int i = 0; i < LC_PARAMETER_FLOATS; i++) {
    CHECK_EQUAL(((float *)&models[1]->parameters)[i], ((float *)&models[2]->parameters)[i]);
  }
  for (int i = 0; i < 3; i++) {
    lc_model_destroy(models[i]);
  }
  lc_dataset_destroy(dataset);
}

static void bad_samples_are_refused(void) {
  lc_dataset *dataset = lc_dataset_create();
  CHECK(lc_dataset_add(dataset, 0, into_graph(lc_nest_create(), 1), NAN, NULL) == LC_INVALID);
  CHECK_OK(lc_dataset_add_failure(dataset, 0, into_graph(lc_nest_create(), 1), NULL));
  CHECK_EQUAL(lc_dataset_size(dataset), 0);
  lc_trainer *trainer = NULL;
  CHECK(lc_trainer_create(NULL, dataset, &(lc_train_options){0}, &trainer, NULL) == LC_INVALID);
  lc_dataset_destroy(dataset);
}

int main(void) {
  the_loss_has_the_slopes_that_it_reports();
  metrics_match_a_worked_example();
  training_learns_and_ignores_the_thread_count();
  bad_samples_are_refused();
}
