// The structured head. The causes are the forward pass itself, and since a cause's share of the
// time is also the derivative of log(time) by the log of its cost, they are the backward pass too.
#include <math.h>

#include "base/numbers.h"
#include "model/network.h"

#define LC_FACTOR_LAYER LC_LAYER(factor, LC_EMBEDDING_WIDTH, LC_TERM_COUNT)

// Factors stay between 1/8 and 8.
static const float kLogFactorBound = 2.0794415F;
// Keeps the time finite and positive whatever finite weights are loaded.
static const double kLogCostBound = 30;

static float soft_sign(float logit) {
  const float bounded = (float)lc_fmin(lc_fmax(logit, -1e4), 1e4);
  return bounded / sqrtf(1 + bounded * bounded);
}

// Gives the block's seconds.
static double block_causes(const lc_model *model, const lc_pass *pass, size_t block) {
  const lc_graph *graph = pass->graph;
  const float *work = graph->work + block * LC_TERM_COUNT;
  const float *logits = pass->logits + block * LC_TERM_COUNT;
  double *causes = pass->causes + block * LC_TERM_COUNT;
  const double cycle = 1 / graph->clock_hz;
  double squares = 0;
  double added = 0;
  for (int term = 0; term < LC_TERM_COUNT; term++) {
    if (work[term] == 0) {
      continue;
    }
    const float log_cost =
        model->parameters.log_unit_cost[term] + kLogFactorBound * soft_sign(logits[term]);
    causes[term] = work[term] * lc_nominal_cycles[term] * cycle *
                   expf((float)lc_fmin(lc_fmax(log_cost, -kLogCostBound), kLogCostBound));
    if (term < LC_TERM_LAUNCHES) {
      causes[term] *= causes[term];
      squares += causes[term];
    } else {
      added += causes[term];
    }
  }
  const double overlapped = sqrt(squares) / graph->busy_threads[block];
  const double scale = squares > 0 ? overlapped / squares : 0;
  for (int term = 0; term < LC_TERM_LAUNCHES; term++) {
    causes[term] *= scale;
  }
  return overlapped + added;
}

void lc_head_forward(const lc_model *model, lc_pass *pass, lc_arena *arena) {
  const int blocks = pass->graph->counts[LC_NODE_BLOCK];
  pass->logits = lc_layer_forward(model, LC_FACTOR_LAYER, pass->embeddings, blocks, false, arena);
  pass->causes = LC_NEW(arena, double, (size_t)blocks *LC_TERM_COUNT);
  pass->seconds = 0;
  for (int block = 0; !arena->failed && block < blocks; block++) {
    pass->seconds += block_causes(model, pass, block);
  }
}

double lc_head_penalty(const lc_pass *pass) {
  const int count = pass->graph->counts[LC_NODE_BLOCK] * LC_TERM_COUNT;
  double squares = 0;
  for (int i = 0; i < count; i++) {
    squares += pass->graph->work[i] > 0 ? pass->logits[i] * pass->logits[i] : 0;
  }
  return squares / count;
}

float *lc_head_backward(const lc_backward *backward, const lc_pass *pass, double slope,
                        double restraint) {
  const int blocks = pass->graph->counts[LC_NODE_BLOCK];
  const int count = blocks * LC_TERM_COUNT;
  float *d_logits = LC_NEW(backward->arena, float, count);
  for (int i = 0; d_logits && i < count; i++) {
    if (pass->graph->work[i] > 0) {
      // A vanishing share would fill the gradients with denormals, which are slow.
      const double share = pass->causes[i] / pass->seconds;
      const float d_log_cost = share > 1e-9 ? (float)(slope * share) : 0;
      const float sign = soft_sign(pass->logits[i]);
      const float flatness = 1 - sign * sign;
      backward->gradient->log_unit_cost[i % LC_TERM_COUNT] += d_log_cost;
      d_logits[i] = d_log_cost * kLogFactorBound * flatness * sqrtf(flatness) +
                    (float)(2 * restraint / count) * pass->logits[i];
    }
  }
  return lc_layer_backward(backward, LC_FACTOR_LAYER, pass->embeddings, NULL, d_logits, blocks,
                           true);
}
