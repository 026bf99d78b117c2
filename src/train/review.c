// Notes in a trained model what it has seen, and how well it fits that. model/experience.c turns
// this into intervals.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "model/network.h"
#include "train/dataset.h"

typedef struct tally {
  double embedding[LC_EMBEDDING_WIDTH];
  double squares[LC_EMBEDDING_WIDTH];
  double calibration[LC_MAX_TERMS];
  // Of the logarithm of each time. Those of calibrated devices come first, and the rest last.
  double *errors;
  int calibrated;
  int others;
} tally;

static int rising(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void add_sample(const lc_pass *pass, const lc_sample *sample, int room, tally *sums) {
  float pooled[LC_EMBEDDING_WIDTH];
  lc_pool_embedding(pass, pooled);
  for (int i = 0; i < LC_EMBEDDING_WIDTH; i++) {
    sums->embedding[i] += pooled[i];
    sums->squares[i] += (double)pooled[i] * pooled[i];
  }
  for (int term = 0; term < lc_term_count(sample->graph->device_kind); term++) {
    sums->calibration[term] += logf(sample->graph->calibration[term]);
  }
  const int place =
      lc_graph_is_calibrated(sample->graph) ? sums->calibrated++ : room - ++sums->others;
  sums->errors[place] = fabs(log(pass->seconds) - sample->log_seconds);
}

static void note(lc_model *model, const tally *sums, int room) {
  const lc_layout *layout = &model->layout;
  const double count = sums->calibrated + sums->others;
  for (int i = 0; i < LC_EMBEDDING_WIDTH; i++) {
    const double mean = sums->embedding[i] / count;
    model->parameters[layout->seen_embedding + i] = (float)mean;
    model->parameters[layout->seen_spread + i] =
        (float)sqrt(lc_fmax(sums->squares[i] / count - mean * mean, 0));
  }
  for (int term = 0; term < model->terms; term++) {
    model->parameters[layout->seen_calibration + term] =
        (float)(sums->calibration[term] / lc_fmax(sums->calibrated, 1));
  }
  // The deviation of a normal distribution that has 80% of its errors as small.
  const int counted = sums->calibrated ? sums->calibrated : sums->others;
  double *errors = sums->calibrated ? sums->errors : sums->errors + room - counted;
  qsort(errors, counted, sizeof *errors, rising);
  const double width = log(lc_interval_around(1, 1).high);
  model->parameters[layout->seen_error] = (float)(errors[(size_t)counted * 4 / 5] / width);
}

lc_status lc_model_review(lc_model *model, const lc_dataset *dataset, lc_error *error) {
  LC_TRY(lc_dataset_check(dataset, model, error));
  const int room = dataset->samples.count;
  tally sums = {.errors = calloc(room, sizeof *sums.errors)};
  lc_arena arena = {0};
  bool failed = !sums.errors;
  for (int i = 0; i < room && !failed; i++) {
    const lc_sample *sample = dataset->samples.items[i];
    lc_pass pass;
    lc_arena_reset(&arena);
    lc_network_forward(model, sample->graph, NULL, &pass, &arena);
    failed = arena.failed;
    if (!failed && !sample->is_lower_bound) {
      add_sample(&pass, sample, room, &sums);
    }
  }
  if (!failed && sums.calibrated + sums.others > 0) {
    note(model, &sums, room);
  }
  lc_arena_release(&arena);
  free(sums.errors);
  return failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}
