// Adapts a model to a device by a Bayesian fit, and leaves the network's layers alone.
//
// The unknowns are a common level, each term's log unit cost, and a linear map from a block's
// embedding to a shift of its log factors. Each has a Gaussian prior around what the model holds.
// The derivative of log(time) by a log cost is that cost's share of the time, so the Jacobian is at
// hand, and a few Gauss-Newton steps find the most probable values. Each group of measurements has
// an offset of its own, which is integrated out.
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "model/network.h"
#include "train/dataset.h"

// Standard deviations, in log-time. They were chosen on validation workloads of GPUs left out of
// training, and of the CPU.
static const double kLevelDeviation = 10;
static const double kCostDeviation = 0.3;
static const double kContextDeviation = 0.05;
static const double kOffsetDeviation = 0.3;
static const double kNoise = 0.25;
static const double kMaxWidening = 64;
enum { kSteps = 4, kMaxUnknowns = 1 + LC_MAX_TERMS + LC_EMBEDDING_WIDTH };

// The normal equations of least squares, for a step from where the model is.
typedef struct equations {
  double matrix[kMaxUnknowns][kMaxUnknowns];  // The lower half.
  double right[kMaxUnknowns];
} equations;

typedef struct fit {
  lc_model *model;
  const lc_dataset *dataset;
  lc_pass *passes;  // In the order of the groups.
  int unknowns;
  double widening;             // Of the priors, for a model that is far off.
  double moved[kMaxUnknowns];  // From the prior.
  equations data;
} fit;

// Adds the gradient of the pass's log-time by the unknowns to `gradient`, which comes zeroed.
static void find_gradient(const fit *state, const lc_pass *pass, double *gradient) {
  const int terms = state->model->terms;
  gradient[0] = 1;
  for (int block = 0; block < pass->graph->counts[LC_NODE_BLOCK]; block++) {
    double block_share = 0;
    for (int term = 0; term < terms; term++) {
      const double share = pass->causes[block * terms + term] / pass->seconds;
      gradient[1 + term] += share;
      block_share += lc_head_is_clipped(pass, block, term) ? 0 : share;
    }
    for (int i = 0; pass->embeddings && i < LC_EMBEDDING_WIDTH; i++) {
      gradient[1 + terms + i] += block_share * pass->embeddings[block * LC_EMBEDDING_WIDTH + i];
    }
  }
}

static void add_equation(fit *state, const double *gradient, double residual, double weight) {
  equations *data = &state->data;
  for (int i = 0; i < state->unknowns; i++) {
    const double scaled = weight * gradient[i];
    data->right[i] += scaled * residual;
    for (int j = 0; scaled != 0 && j <= i; j++) {
      data->matrix[i][j] += scaled * gradient[j];
    }
  }
}

// Measured minus predicted log-time. False for a lower bound that the prediction respects.
static bool find_residual(const lc_sample *sample, const lc_pass *pass, double *residual) {
  *residual = sample->log_seconds - log(pass->seconds);
  return !sample->is_lower_bound || *residual > 0;
}

// Of the group's times. Lower bounds are left out, as they may be any distance from the truth.
static double mean_residual(const lc_group *group, const lc_pass *passes) {
  double count = 0;
  double sum = 0;
  for (int i = 0; i < group->samples.count; i++) {
    const lc_sample *sample = group->samples.items[i];
    if (!sample->is_lower_bound) {
      count++;
      sum += sample->log_seconds - log(passes[i].seconds);
    }
  }
  return sum / lc_fmax(count, 1);
}

// Adds a group's equations, weighted so that one freak measurement cannot bend all costs. A time
// whose residual is `outlying` away from the group's mean counts half, and one far away counts for
// nothing, as under Student's t. A timeout is less often a freak, so its pull only levels off, as
// under Huber's loss.
static void add_group(fit *state, const lc_group *group, const lc_pass *passes, double outlying) {
  const double mean = mean_residual(group, passes);
  double summed_gradient[kMaxUnknowns] = {0};
  double summed_residual = 0;
  double precision = 1 / (kOffsetDeviation * kOffsetDeviation);
  for (int i = 0; i < group->samples.count; i++) {
    const lc_sample *sample = group->samples.items[i];
    double residual = 0;
    if (!find_residual(sample, &passes[i], &residual)) {
      continue;
    }
    const double off = (residual - mean) / outlying;
    const double discount = sample->is_lower_bound ? sqrt(1 + off * off) : 1 + off * off;
    const double weight = 1 / (kNoise * kNoise * discount);
    double gradient[kMaxUnknowns] = {0};
    find_gradient(state, &passes[i], gradient);
    add_equation(state, gradient, residual, weight);
    for (int j = 0; j < state->unknowns; j++) {
      summed_gradient[j] += weight * gradient[j];
    }
    summed_residual += weight * residual;
    precision += weight;
  }
  add_equation(state, summed_gradient, summed_residual, -1 / precision);
}

static void gather(fit *state, double outlying) {
  memset(&state->data, 0, sizeof state->data);
  const lc_pass *passes = state->passes;
  for (int g = 0; g < state->dataset->groups.count; g++) {
    const lc_group *group = state->dataset->groups.items[g];
    add_group(state, group, passes, outlying);
    passes += group->samples.count;
  }
}

// Adds the prior, and solves by Cholesky's method. The step is left in `data.right`.
static void solve(fit *state) {
  equations *whole = &state->data;
  double (*lower)[kMaxUnknowns] = whole->matrix;
  for (int i = 0; i < state->unknowns; i++) {
    const double usual = i <= state->model->terms ? kCostDeviation : kContextDeviation;
    const double deviation = i == 0 ? kLevelDeviation : state->widening * usual;
    lower[i][i] += 1 / (deviation * deviation);
    whole->right[i] -= state->moved[i] / (deviation * deviation);
    for (int j = 0; j <= i; j++) {
      double rest = lower[i][j];
      for (int k = 0; k < j; k++) {
        rest -= lower[i][k] * lower[j][k];
      }
      lower[i][j] = i == j ? sqrt(lc_fmax(rest, 1e-12)) : rest / lower[j][j];
      whole->right[i] -= i == j ? 0 : lower[i][j] * whole->right[j];
    }
    whole->right[i] /= lower[i][i];
  }
  for (int i = state->unknowns; i-- > 0;) {
    for (int k = i + 1; k < state->unknowns; k++) {
      whole->right[i] -= lower[k][i] * whole->right[k];
    }
    whole->right[i] /= lower[i][i];
  }
}

// A model that fits the times worse than a constant for each group would has a wrong prior, and not
// just noise. Gives the factor by which the priors are then widened.
static double find_widening(const fit *state) {
  double excess = 0;  // The model's sum of squared errors, minus the constants'.
  int total = 0;
  const lc_pass *passes = state->passes;
  for (int g = 0; g < state->dataset->groups.count; g++) {
    const lc_group *group = state->dataset->groups.items[g];
    int count = 0;
    double sums[2] = {0};
    for (int i = 0; i < group->samples.count; i++) {
      const lc_sample *sample = group->samples.items[i];
      if (!sample->is_lower_bound) {
        const double residual = sample->log_seconds - log(passes[i].seconds);
        excess += residual * residual - sample->log_seconds * sample->log_seconds;
        sums[0] += residual;
        sums[1] += sample->log_seconds;
        count++;
      }
    }
    excess -= (sums[0] * sums[0] - sums[1] * sums[1]) / count;  // Every group has a time.
    total += count;
    passes += group->samples.count;
  }
  excess /= total * kNoise * kNoise;
  return lc_fmin(1 + lc_fmax(excess, 0), kMaxWidening);
}

static void move(fit *state, const double *steps) {
  lc_model *model = state->model;
  for (int i = 0; i < state->unknowns; i++) {
    state->moved[i] += steps[i];
    if (i > model->terms) {
      model->parameters[model->layout.context_cost + i - 1 - model->terms] += (float)steps[i];
    } else if (i > 0) {
      model->parameters[model->layout.log_unit_cost + i - 1] += (float)(steps[0] + steps[i]);
    }
  }
  for (int i = 0; i < state->dataset->samples.count; i++) {
    lc_head_combine(model, &state->passes[i]);
  }
}

static void take_step(fit *state) {
  gather(state, 2 * kNoise * state->widening);
  solve(state);
  // Shares change with the costs, so a long step in those would overshoot.
  double *steps = state->data.right;
  double longest = 1;
  for (int term = 0; term < state->model->terms; term++) {
    longest = lc_fmax(longest, fabs(steps[1 + term]));
  }
  for (int i = 0; i < state->unknowns; i++) {
    steps[i] /= longest;
  }
  move(state, steps);
}

// Runs the network, which does not change, and takes out the common error.
static void start(fit *state, lc_arena *arena) {
  const lc_list *groups = &state->dataset->groups;
  double steps[kMaxUnknowns] = {0};
  lc_pass *passes = state->passes;
  for (int g = 0; g < groups->count; g++) {
    const lc_group *group = groups->items[g];
    for (int i = 0; i < group->samples.count; i++) {
      const lc_sample *sample = group->samples.items[i];
      lc_network_forward(state->model, sample->graph, NULL, &passes[i], arena);
    }
    if (arena->failed) {
      return;
    }
    steps[0] += mean_residual(group, passes) / groups->count;
    passes += group->samples.count;
  }
  move(state, steps);
  state->moved[0] = 0;
  state->widening = find_widening(state);
}

lc_status lc_model_adapt(lc_model *model, const lc_dataset *dataset, lc_error *error) {
  LC_TRY(lc_dataset_check(dataset, model, error));
  lc_arena arena = {0};
  fit *state = LC_NEW(&arena, fit, 1);
  lc_pass *passes = LC_NEW(&arena, lc_pass, dataset->samples.count);
  if (state && passes) {
    state->model = model;
    state->dataset = dataset;
    state->passes = passes;
    state->unknowns =
        1 + model->terms + (model->encoder == LC_ENCODER_TERMS ? 0 : LC_EMBEDDING_WIDTH);
    start(state, &arena);
    // Steps are of bounded length, so a model that is further off needs more of them.
    for (int step = 0; !arena.failed && step < kSteps + (int)state->widening - 1; step++) {
      take_step(state);
    }
  }
  const bool failed = arena.failed;
  lc_arena_release(&arena);
  return failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}
