// Fine-tuning on a run's own measurements. The usual rate was chosen on workloads held out of the
// training data. How it rises for a model that is far off has been tried on made-up times only.
#include <math.h>

#include "base/error.h"
#include "model/network.h"
#include "train/dataset.h"

// The rate for a model that misses by the usual amount of log-time. One that is far off, as on
// another kind of CPU, has less to lose and gets a higher rate and more steps.
static const double kUsualRate = 1.5e-4;
static const double kUsualScatter = 0.35;
static const double kHighestRate = 2e-3;
enum { kFewestSteps = 30, kMostSteps = 400 };

// Of measured minus predicted log-times.
typedef struct residuals {
  double mean;
  double scatter;  // The standard deviation within groups.
} residuals;

static lc_status find_residuals(const lc_model *model, const lc_dataset *dataset, residuals *found,
                                lc_error *error) {
  lc_workspace *workspace = lc_workspace_create();
  lc_status status = workspace ? LC_OK : LC_OUT_OF_MEMORY(error);
  double total = 0;
  double variation = 0;
  double count = 0;
  for (int g = 0; g < dataset->groups.count; g++) {
    const lc_list *samples = &((const lc_group *)dataset->groups.items[g])->samples;
    double sum = 0;
    double squares = 0;
    double members = 0;
    for (int i = 0; status == LC_OK && i < samples->count; i++) {
      const lc_sample *sample = samples->items[i];
      double seconds = 1;
      status = lc_model_predict(model, workspace, sample->graph, &seconds, NULL, error);
      const double miss = sample->log_seconds - log(seconds);
      if (!sample->is_lower_bound || miss > 0) {
        sum += miss;
        squares += miss * miss;
        members++;
      }
    }
    total += sum;
    variation += squares - sum * sum / fmax(members, 1);
    count += members;
  }
  lc_workspace_destroy(workspace);
  *found = (residuals){total / fmax(count, 1), sqrt(fmax(variation, 0) / fmax(count, 1))};
  return status;
}

lc_status lc_model_adapt(lc_model *model, const lc_dataset *dataset, int threads, lc_error *error) {
  if (dataset->arena.failed) {
    return LC_OUT_OF_MEMORY(error);
  }
  residuals missed;
  LC_TRY(find_residuals(model, dataset, &missed, error));
  // A common error goes into the unit costs at once. Left to the network, it would spoil rankings.
  for (int term = 0; term < LC_TERM_COUNT; term++) {
    model->parameters.log_unit_cost[term] += (float)missed.mean;
  }
  const double surprise = missed.scatter / kUsualScatter;
  const lc_train_options options = {
      .steps =
          (int)fmin((kFewestSteps + dataset->samples.count / 2.0) * fmax(surprise, 1), kMostSteps),
      .learning_rate = fmin(kUsualRate * surprise * fmax(surprise, 1), kHighestRate),
      .time_weight = 0.15,
      .top_focus = 0.5,
      .threads = threads};
  lc_trainer *trainer = NULL;
  LC_TRY(lc_trainer_create(model, dataset, &options, &trainer, error));
  double loss = 0;
  const lc_status status = lc_trainer_run(trainer, options.steps, &loss, error);
  lc_trainer_destroy(trainer);
  return status;
}
