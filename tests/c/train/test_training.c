#include <string.h>

#include "check.h"
#include "model/parameters.h"
#include "programs.h"
#include "train/loss.h"
#include "train/mining.h"

static void the_loss_has_the_slopes_that_it_reports(double drift) {
  enum { kCount = 5 };
  float ones[LC_MAX_TERMS];
  for (int term = 0; term < LC_MAX_TERMS; term++) {
    ones[term] = 1;
  }
  const lc_graph uncalibrated = {.calibration = ones};
  lc_group group = {.best_log_seconds = -1};
  const lc_sample samples[kCount] = {{&uncalibrated, -1, false, &group},
                                     {NULL, -0.99, false, &group},
                                     {NULL, 0.3, false, &group},
                                     {NULL, 1, true, &group},
                                     {NULL, 1, true, &group}};
  const lc_sample *list[kCount] = {samples, samples + 1, samples + 2, samples + 3, samples + 4};
  const lc_train_options options = {
      .time_weight = 0.3, .drift = drift, .top_focus = 0.5, .sharpness = 4};
  double predicted[kCount] = {-0.8, -1.9, 0.1, 0.2, 4};
  double gradient[kCount];
  double ignored[kCount];
  const double loss = lc_ranking_loss(list, predicted, kCount, &options, gradient);
  for (int i = 0; i < kCount; i++) {
    predicted[i] += 1e-7;
    CHECK_NEAR(gradient[i],
               (lc_ranking_loss(list, predicted, kCount, &options, ignored) - loss) / 1e-7, 1e-5);
    predicted[i] -= 1e-7;
  }
  CHECK(gradient[3] < 0);             // Under its lower bound.
  CHECK_NEAR(gradient[4], 0, 1e-12);  // Over it.
}

enum { kGroups = 2, kMembers = 12, kPrograms = kGroups * kMembers };
static lc_graph *graphs[kPrograms];
static double made_up_seconds[kPrograms];

// Made-up times, in an order that the nominal costs get wrong.
static lc_dataset *made_up_dataset(void) {
  lc_dataset *dataset = lc_dataset_create();
  int next = 0;
  for (int64_t size = 32; size <= 64; size *= 2) {
    for (int64_t rows = 1; rows <= 8; rows *= 2) {
      for (int64_t columns = 8; columns <= 32; columns *= 2, next++) {
        const matmul shape = {size, rows, columns, LC_LOOP_SERIAL, LC_LOOP_VECTOR, false};
        graphs[next] = into_graph(make_matmul(shape), 1);
        made_up_seconds[next] =
            1e-11 * pow((double)size, 3) * sqrt((double)rows) * pow((double)columns, 0.3);
        CHECK_OK(lc_dataset_add(dataset, size, graphs[next], made_up_seconds[next], NULL));
      }
    }
  }
  return dataset;
}

static double mean_tau(const lc_model *model) {
  lc_workspace *workspace = lc_workspace_create();
  double predicted[kPrograms];
  for (int i = 0; i < kPrograms; i++) {
    CHECK_OK(lc_model_predict(model, workspace, graphs[i], &predicted[i], NULL, NULL));
  }
  lc_workspace_destroy(workspace);
  double tau = 0;
  for (int first = 0; first < kPrograms; first += kMembers) {
    lc_metrics metrics;
    CHECK_OK(
        lc_compare_times(made_up_seconds + first, predicted + first, kMembers, 5, &metrics, NULL));
    tau += metrics.kendall_tau / kGroups;
  }
  return tau;
}

static lc_model *train(const lc_dataset *dataset, lc_encoder encoder, int steps, int threads) {
  const lc_train_options options = {.steps = steps,
                                    .learning_rate = 0.003,
                                    .time_weight = 0.3,
                                    .sharpness = 4,
                                    .spread = 0.5,
                                    .hard_negatives = 0.3,
                                    .jitter = 0.01,
                                    .threads = threads};
  lc_model *model = lc_model_create(LC_CPU, encoder, 0);
  lc_trainer *trainer = NULL;
  double loss = 0;
  CHECK_OK(lc_trainer_create(model, dataset, &options, &trainer, NULL));
  CHECK_OK(lc_trainer_run(trainer, 2, &loss, NULL));
  if (threads > 1) {  // This run is also stopped, and taken up by a fresh trainer.
    char *state = NULL;
    size_t size = 0;
    CHECK_OK(lc_trainer_pack(trainer, &state, &size, NULL));
    lc_trainer_destroy(trainer);
    lc_model_destroy(model);
    model = lc_model_create(LC_CPU, encoder, 1);
    CHECK_OK(lc_trainer_create(model, dataset, &options, &trainer, NULL));
    CHECK(lc_trainer_unpack(trainer, state, size - 1, NULL) == LC_INVALID);
    CHECK_OK(lc_trainer_unpack(trainer, state, size, NULL));
    free(state);
  }
  CHECK_OK(lc_trainer_run(trainer, steps, &loss, NULL));
  CHECK(isfinite(loss));
  lc_trainer_destroy(trainer);
  return model;
}

static void training_learns(const lc_dataset *dataset, lc_encoder encoder) {
  lc_model *fresh = lc_model_create(LC_CPU, encoder, 0);
  lc_model *trained = train(dataset, encoder, 80, 1);
  CHECK(mean_tau(fresh) < 0.4 && mean_tau(trained) > 0.8);
  lc_model_destroy(fresh);
  lc_model_destroy(trained);
}

static void threads_and_a_stop_change_no_weight(const lc_dataset *dataset, lc_encoder encoder) {
  lc_model *alone = train(dataset, encoder, 5, 1);
  lc_model *together = train(dataset, encoder, 5, 3);
  for (size_t i = 0; i < alone->layout.floats; i++) {
    CHECK_EQUAL(alone->parameters[i], together->parameters[i]);
  }
  lc_model_destroy(alone);
  lc_model_destroy(together);
}

typedef struct pair_mix {
  double easy;
  double twins;
  double wrong;
} pair_mix;

// The model is taken to rank by chance.
static pair_mix draw_pairs(const lc_dataset *dataset, double hard_negatives, double progress) {
  enum { kDraws = 2000 };
  lc_miner *miner = lc_miner_create(dataset, &(lc_train_options){.hard_negatives = hard_negatives});
  lc_random random = {1};
  pair_mix mix = {0};
  for (int draw = 0; draw < kDraws; draw++) {
    lc_mined *pair[2];
    lc_miner_draw(miner, &random, progress, pair, 1);
    CHECK(pair[0]->sample->group == pair[1]->sample->group);
    for (int i = 0; i < 2; i++) {
      pair[i]->predicted =
          isnan(pair[i]->predicted) ? lc_random_uniform(&random) : pair[i]->predicted;
    }
    const double gap = pair[1]->sample->log_seconds - pair[0]->sample->log_seconds;
    mix.easy += (fabs(gap) >= 0.7) / (double)kDraws;
    mix.twins += (pair[0]->twin == pair[1]) / (double)kDraws;
    mix.wrong += (gap * (pair[1]->predicted - pair[0]->predicted) < 0) / (double)kDraws;
  }
  lc_miner_destroy(miner);
  return mix;
}

static void pairs_get_harder_and_take_in_hard_negatives(const lc_dataset *dataset) {
  CHECK(draw_pairs(dataset, 0, 0).easy > 2 * draw_pairs(dataset, 0, 1).easy);
  CHECK(draw_pairs(dataset, 1, 1).twins > 0.45 && draw_pairs(dataset, 1, 0).twins < 0.2);
  CHECK(draw_pairs(dataset, 1, 0.5).wrong > draw_pairs(dataset, 0, 0.5).wrong + 0.1);
}

static void bad_samples_are_refused(void) {
  lc_dataset *dataset = lc_dataset_create();
  CHECK(lc_dataset_add(dataset, 0, graphs[0], NAN, NULL) == LC_INVALID);
  CHECK_OK(lc_dataset_add_failure(dataset, 0, graphs[0], NULL));
  CHECK_EQUAL(lc_dataset_size(dataset), 0);
  lc_trainer *trainer = NULL;
  CHECK(lc_trainer_create(NULL, dataset, &(lc_train_options){0}, &trainer, NULL) == LC_INVALID);
  lc_dataset_destroy(dataset);
}

// The threaded part is a test of its own, as the rest takes minutes under ThreadSanitizer.
int main(int count, char **arguments) {
  lc_dataset *dataset = made_up_dataset();
  if (count > 1 && !strcmp(arguments[1], "threads")) {
    threads_and_a_stop_change_no_weight(dataset, LC_ENCODER_NODE_MLP);
    threads_and_a_stop_change_no_weight(dataset, LC_ENCODER_RGAT);
  } else {
    the_loss_has_the_slopes_that_it_reports(0);
    the_loss_has_the_slopes_that_it_reports(0.8);
    training_learns(dataset, LC_ENCODER_NODE_MLP);
    training_learns(dataset, LC_ENCODER_RGAT);
    pairs_get_harder_and_take_in_hard_negatives(dataset);
    bad_samples_are_refused();
  }
  lc_dataset_destroy(dataset);
  for (int i = 0; i < kPrograms; i++) {
    lc_graph_destroy(graphs[i]);
  }
}
