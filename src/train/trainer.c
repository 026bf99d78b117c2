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
#include "train/mining.h"

enum { kLists = 8, kListLength = 16 };
static const float kMomentumDecay = 0.9F;
static const float kVarianceDecay = 0.99F;
static const double kWarmUpShare = 0.05;

typedef struct list {
  lc_mined *members[kListLength];
  double predicted[kListLength];
  double loss;
  lc_jitter jitter;
} list;

// A thread uses the same memory for each list, and each backward pass, so that it stays in cache.
typedef struct memory {
  lc_arena arena;
  lc_arena scratch;
} memory;

// Blocks of parameters that the trainer owns. The lists' gradients follow.
enum { kMomentum, kVariance, kTransposed, kGradients };

struct lc_trainer {
  lc_model *model;
  lc_miner *miner;
  lc_train_options options;
  lc_random random;
  int step;
  float *blocks;
  list lists[kLists];
  memory memories[kLists];
};

static float *block_of(const lc_trainer *trainer, int block) {
  return trainer->blocks + block * trainer->model->layout.floats;
}

lc_status lc_trainer_create(lc_model *model, const lc_dataset *dataset,
                            const lc_train_options *options, lc_trainer **trainer,
                            lc_error *error) {
  LC_TRY(lc_dataset_check(dataset, model, error));
  lc_trainer *created = calloc(1, sizeof *created);
  float *blocks = lc_parameters_create(&model->layout, kGradients + kLists);
  lc_miner *miner = lc_miner_create(dataset, options);
  if (!created || !blocks || !miner) {
    lc_miner_destroy(miner);
    free(created);
    free(blocks);
    return LC_OUT_OF_MEMORY(error);
  }
  *created = (lc_trainer){.model = model,
                          .miner = miner,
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
    lc_arena_release(&trainer->memories[i].arena);
    lc_arena_release(&trainer->memories[i].scratch);
  }
  lc_miner_destroy(trainer->miner);
  free(trainer->blocks);
  free(trainer);
}

static size_t copy_part(void *own, size_t size, size_t offset, char *to, const char *from) {
  if (to) {
    memcpy(to + offset, own, size);
  } else if (from) {
    memcpy(own, from + offset, size);
  }
  return offset + size;
}

// Copies the state in one direction, or with neither only counts its bytes.
static size_t copy_state(lc_trainer *trainer, char *to, const char *from) {
  const size_t block = trainer->model->layout.floats * sizeof(float);
  size_t offset = copy_part(&trainer->step, sizeof trainer->step, 0, to, from);
  offset = copy_part(&trainer->random, sizeof trainer->random, offset, to, from);
  offset = copy_part(trainer->model->parameters, block, offset, to, from);
  offset = copy_part(block_of(trainer, kMomentum), block, offset, to, from);
  offset = copy_part(block_of(trainer, kVariance), block, offset, to, from);
  int count = 0;
  lc_mined *members = lc_miner_members(trainer->miner, &count);
  for (int i = 0; i < count; i++) {
    offset = copy_part(&members[i].predicted, sizeof members[i].predicted, offset, to, from);
  }
  return offset;
}

lc_status lc_trainer_pack(const lc_trainer *trainer, char **bytes, size_t *size, lc_error *error) {
  *size = copy_state((lc_trainer *)trainer, NULL, NULL);
  *bytes = malloc(*size);
  copy_state((lc_trainer *)trainer, *bytes, NULL);
  return *bytes ? LC_OK : LC_OUT_OF_MEMORY(error);
}

lc_status lc_trainer_unpack(lc_trainer *trainer, const char *bytes, size_t size, lc_error *error) {
  int step = -1;
  if (size == copy_state(trainer, NULL, NULL)) {
    memcpy(&step, bytes, sizeof step);
  }
  if (step < 0 || step > trainer->options.steps) {
    return LC_FAIL(error, LC_INVALID, "the state is of another training run");
  }
  copy_state(trainer, NULL, bytes);
  return LC_OK;
}

int lc_trainer_steps_done(const lc_trainer *trainer) {
  return trainer->step;
}

static lc_status learn_list(void *context, int item, int thread, lc_error *error) {
  lc_trainer *trainer = context;
  list *own = &trainer->lists[item];
  lc_arena *arena = &trainer->memories[thread].arena;
  lc_arena *scratch = &trainer->memories[thread].scratch;
  const lc_backward backward = {trainer->model, block_of(trainer, kTransposed),
                                block_of(trainer, kGradients + item), scratch};
  memset(backward.gradient, 0, trainer->model->layout.floats * sizeof(float));
  lc_arena_reset(arena);
  lc_pass passes[kListLength];
  const lc_sample *samples[kListLength];
  double d_predicted[kListLength];
  for (int i = 0; i < kListLength; i++) {
    samples[i] = own->members[i]->sample;
    lc_network_forward(trainer->model, samples[i]->graph, &own->jitter, &passes[i], arena);
    if (arena->failed) {
      return LC_OUT_OF_MEMORY(error);
    }
    own->predicted[i] = log(passes[i].seconds);
  }
  own->loss = lc_ranking_loss(samples, own->predicted, kListLength, &trainer->options, d_predicted);
  const double restraint = trainer->options.restraint / kListLength;
  for (int i = 0; i < kListLength; i++) {
    own->loss += restraint * lc_head_penalty(&passes[i]);
    lc_arena_reset(scratch);
    lc_network_backward(&backward, &passes[i], d_predicted[i], restraint);
    if (scratch->failed) {
      return LC_OUT_OF_MEMORY(error);
    }
  }
  return LC_OK;
}

static double progress_of(const lc_trainer *trainer) {
  return (trainer->step + 0.5) / trainer->options.steps;
}

static double learning_rate(const lc_trainer *trainer) {
  const double progress = progress_of(trainer);
  return trainer->options.learning_rate * fmin(progress / kWarmUpShare, 1) * (1 - progress);
}

// The moments of a dead unit would otherwise decay into denormals, which are slow.
static inline float flush(float value) {
  return fabsf(value) < 1e-20F ? 0 : value;
}

static void take_adam_step(lc_trainer *trainer) {
  const lc_layout *layout = &trainer->model->layout;
  float *restrict gradient = block_of(trainer, kGradients);
  for (int item = 1; item < kLists; item++) {
    lc_add_scaled(gradient, block_of(trainer, kGradients + item), 1, (int)layout->floats);
  }
  const double rate = learning_rate(trainer);
  const float stride = (float)(rate * sqrt(1 - pow(kVarianceDecay, trainer->step + 1)) /
                               (1 - pow(kMomentumDecay, trainer->step + 1)));
  float *restrict values = trainer->model->parameters;
  float *restrict momentum = block_of(trainer, kMomentum);
  float *restrict variance = block_of(trainer, kVariance);
  for (int t = 0; t < layout->tensor_count; t++) {
    const lc_tensor_layout *tensor = &layout->tensors[t];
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
    lc_parameters_transpose(trainer->model, block_of(trainer, kTransposed));
    for (int i = 0; i < kLists; i++) {
      list *drawn = &trainer->lists[i];
      drawn->jitter =
          (lc_jitter){{lc_random_next(&trainer->random)}, (float)trainer->options.jitter};
      lc_miner_draw(trainer->miner, &trainer->random, progress_of(trainer), drawn->members,
                    kListLength / 2);
    }
    LC_TRY(lc_parallel_for(kLists, trainer->options.threads, learn_list, trainer, error));
    for (int i = 0; i < kLists; i++) {
      total += trainer->lists[i].loss / kLists;
      for (int j = 0; j < kListLength; j++) {
        trainer->lists[i].members[j]->predicted = trainer->lists[i].predicted[j];
      }
    }
    if (!isfinite(total)) {
      return LC_FAIL(error, LC_INVALID, "training diverged; lower the learning rate");
    }
    take_adam_step(trainer);
  }
  *loss = taken ? total / taken : 0;
  return LC_OK;
}
