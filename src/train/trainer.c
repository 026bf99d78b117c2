// Each step draws a few lists, each from one group, and takes one AdamW step. A list has its own
// gradient, and they are summed in order, so the weights do not depend on the number of threads.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "model/network.h"
#include "train/loss.h"

enum { kLists = 8, kListLength = 16 };
static const float kMomentumDecay = 0.9F;
static const float kVarianceDecay = 0.99F;
static const double kWarmUpShare = 0.05;

typedef struct list {
  const lc_sample *samples[kListLength];
  int count;
  double loss;
  lc_jitter jitter;
  lc_arena arena;
} list;

// Blocks of parameters that the trainer owns. The lists' gradients follow.
enum { kMomentum, kVariance, kTransposed, kGradients };

struct lc_trainer {
  lc_model *model;
  const lc_dataset *dataset;
  lc_train_options options;
  lc_random random;
  int step;
  lc_parameters *blocks;
  list lists[kLists];
};

lc_status lc_trainer_create(lc_model *model, const lc_dataset *dataset,
                            const lc_train_options *options, lc_trainer **trainer,
                            lc_error *error) {
  if (dataset->samples.count == 0 || dataset->arena.failed) {
    return LC_FAIL(error, LC_INVALID, "there are no measurements to train on");
  }
  lc_trainer *created = calloc(1, sizeof *created);
  lc_parameters *blocks = lc_parameters_create(kGradients + kLists);
  if (!created || !blocks) {
    free(created);
    free(blocks);
    return LC_OUT_OF_MEMORY(error);
  }
  *created = (lc_trainer){.model = model,
                          .dataset = dataset,
                          .options = *options,
                          .random = {options->seed},
                          .blocks = blocks};
  *trainer = created;
  return LC_OK;
}

void lc_trainer_destroy(lc_trainer *trainer) {
  if (!trainer) {
    return;
  }
  for (int i = 0; i < kLists; i++) {
    lc_arena_release(&trainer->lists[i].arena);
  }
  free(trainer->blocks);
  free(trainer);
}

// A group's chance follows its size, so a workload with one schedule does not count as much as one
// with hundreds.
static void draw_list(lc_trainer *trainer, list *drawn) {
  const lc_list *all = &trainer->dataset->samples;
  const lc_sample *pivot = all->items[lc_random_below(&trainer->random, all->count)];
  const lc_list *members = &pivot->group->samples;
  drawn->count = 0;
  drawn->jitter = (lc_jitter){{lc_random_next(&trainer->random)}, (float)trainer->options.jitter};
  for (int i = 0; i < members->count && drawn->count < kListLength; i++) {
    if (lc_random_below(&trainer->random, members->count - i) < kListLength - drawn->count) {
      drawn->samples[drawn->count++] = members->items[i];
    }
  }
}

static lc_status learn_list(void *context, int item, int thread, lc_error *error) {
  (void)thread;
  lc_trainer *trainer = context;
  list *own = &trainer->lists[item];
  const lc_backward backward = {trainer->model->multiply, &trainer->blocks[kTransposed],
                                &trainer->blocks[kGradients + item], &own->arena};
  memset(backward.gradient, 0, sizeof *backward.gradient);
  lc_arena_reset(&own->arena);
  lc_pass passes[kListLength];
  double predicted[kListLength] = {0};
  double slopes[kListLength];
  for (int i = 0; i < own->count; i++) {
    lc_network_forward(trainer->model, own->samples[i]->graph, &own->jitter, &passes[i],
                       &own->arena);
    if (own->arena.failed) {
      return LC_OUT_OF_MEMORY(error);
    }
    predicted[i] = log(passes[i].seconds);
  }
  own->loss = lc_ranking_loss(own->samples, predicted, own->count, &trainer->options, slopes);
  const double restraint = trainer->options.restraint / own->count;
  for (int i = 0; i < own->count; i++) {
    own->loss += restraint * lc_head_penalty(&passes[i]);
    lc_network_backward(&backward, &passes[i], slopes[i], restraint);
  }
  return own->arena.failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}

static double learning_rate(const lc_trainer *trainer) {
  const double progress = (trainer->step + 0.5) / trainer->options.steps;
  return trainer->options.learning_rate * fmin(progress / kWarmUpShare, 1) * (1 - progress);
}

// The moments of a dead unit would otherwise decay into denormals, which are slow.
static inline float flush(float value) {
  return fabsf(value) < 1e-20F ? 0 : value;
}

static void take_adam_step(lc_trainer *trainer) {
  float *restrict gradient = (float *)&trainer->blocks[kGradients];
  for (int item = 1; item < kLists; item++) {
    const float *restrict more = (const float *)&trainer->blocks[kGradients + item];
    for (int i = 0; i < LC_PARAMETER_FLOATS; i++) {
      gradient[i] += more[i];
    }
  }
  const double rate = learning_rate(trainer);
  const float stride = (float)(rate * sqrt(1 - pow(kVarianceDecay, trainer->step + 1)) /
                               (1 - pow(kMomentumDecay, trainer->step + 1)));
  float *restrict values = (float *)&trainer->model->parameters;
  float *restrict momentum = (float *)&trainer->blocks[kMomentum];
  float *restrict variance = (float *)&trainer->blocks[kVariance];
  for (int t = 0; t < lc_tensor_count; t++) {
    const lc_tensor_layout *tensor = &lc_tensors[t];
    const float kept = tensor->rows ? (float)(1 - rate * trainer->options.weight_decay) : 1;
    const size_t end = tensor->offset + lc_tensor_floats(tensor);
    for (size_t i = tensor->offset; i < end; i++) {
      const float mean = gradient[i] / kLists;
      momentum[i] = flush(kMomentumDecay * momentum[i] + (1 - kMomentumDecay) * mean);
      variance[i] = flush(kVarianceDecay * variance[i] + (1 - kVarianceDecay) * mean * mean);
      values[i] = flush(kept * values[i] - stride * momentum[i] / (sqrtf(variance[i]) + 1e-8F));
    }
  }
}

lc_status lc_trainer_run(lc_trainer *trainer, int steps, double *loss, lc_error *error) {
  double total = 0;
  int taken = 0;
  for (; taken < steps && trainer->step < trainer->options.steps; taken++, trainer->step++) {
    lc_parameters_transpose(&trainer->model->parameters, &trainer->blocks[kTransposed]);
    for (int i = 0; i < kLists; i++) {
      draw_list(trainer, &trainer->lists[i]);
    }
    LC_TRY(lc_parallel_for(kLists, trainer->options.threads, learn_list, trainer, error));
    for (int i = 0; i < kLists; i++) {
      total += trainer->lists[i].loss / kLists;
    }
    if (!isfinite(total)) {
      return LC_FAIL(error, LC_INVALID, "training diverged; lower the learning rate");
    }
    take_adam_step(trainer);
  }
  *loss = taken ? total / taken : 0;
  return LC_OK;
}
