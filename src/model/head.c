// The structured head. The causes are the forward pass itself, and since a cause's share of the
// time is also the derivative of log(time) by the log of its cost, they are the backward pass too.
#include <math.h>

#include "base/numbers.h"
#include "model/network.h"

// Factors stay between 1/8 and 8, adapted or not.
static const float kLogFactorBound = 2.0794415F;
// Keeps the time finite and positive whatever finite weights are loaded.
static const double kLogCostBound = 30;

static float soft_sign(float logit) {
  const float bounded = (float)lc_fmin(lc_fmax(logit, -1e4), 1e4);
  return bounded / sqrtf(1 + bounded * bounded);
}

// The part of a shift that keeps a factor within its bounds, given the network's logarithm of it.
static float clip_shift(float shift, float log_factor) {
  return (float)lc_fmin(lc_fmax(shift, -kLogFactorBound - log_factor),
                        kLogFactorBound - log_factor);
}

bool lc_head_is_clipped(const lc_pass *pass, size_t block, int term) {
  const float shift = pass->shifts[block];
  const float logit = pass->logits[block * lc_term_count(pass->graph->device_kind) + term];
  return shift != 0 && clip_shift(shift, kLogFactorBound * soft_sign(logit)) != shift;
}

// Sets each cause to the time that it would take alone, and adds that to its pipe.
static void add_block(const lc_model *model, const lc_pass *pass, size_t block, double *pipes) {
  const int *pipe_of = lc_vocabularies[model->device_kind]->pipes;
  const size_t first = block * model->terms;
  float shift = 0;
  for (int i = 0; pass->embeddings && i < LC_EMBEDDING_WIDTH; i++) {
    shift += model->parameters[model->layout.context_cost + i] *
             pass->embeddings[block * LC_EMBEDDING_WIDTH + i];
  }
  pass->shifts[block] = shift;
  for (int term = 0; term < model->terms; term++) {
    const float nominal = pass->graph->nominal_seconds[first + term] *
                          (model->is_calibrated ? pass->graph->calibration[term] : 1);
    if (nominal > 0) {
      const float log_factor = kLogFactorBound * soft_sign(pass->logits[first + term]);
      const float log_cost = model->parameters[model->layout.log_unit_cost + term] +
                             clip_shift(shift, log_factor) + log_factor;
      pass->causes[first + term] =
          (double)nominal * expf((float)lc_fmin(lc_fmax(log_cost, -kLogCostBound), kLogCostBound));
      pipes[pipe_of[term]] += pass->causes[first + term];
    }
  }
}

// Gives the seconds of the blocks from `first` up to `end`.
static double combine_group(const lc_model *model, lc_pass *pass, size_t first, size_t end) {
  const int *pipe_of = lc_vocabularies[model->device_kind]->pipes;
  double pipes[LC_NO_PIPE + 1] = {0};
  for (size_t block = first; block < end; block++) {
    add_block(model, pass, block, pipes);
  }
  double squares = 0;
  for (int pipe = 0; pipe < LC_NO_PIPE; pipe++) {
    squares += pipes[pipe] * pipes[pipe];
  }
  const double overlapped = sqrt(squares);
  const double scale = overlapped > 0 ? 1 / overlapped : 0;
  for (size_t block = first; block < end; block++) {
    for (int term = 0; term < model->terms; term++) {
      pass->causes[block * model->terms + term] *=
          pipe_of[term] == LC_NO_PIPE ? 1 : scale * pipes[pipe_of[term]];
    }
  }
  return overlapped + pipes[LC_NO_PIPE];
}

void lc_head_combine(const lc_model *model, lc_pass *pass) {
  const lc_graph *graph = pass->graph;
  const size_t blocks = graph->counts[LC_NODE_BLOCK];
  pass->seconds = 0;
  for (size_t first = 0, end = 1; end <= blocks; end++) {
    if (end == blocks || graph->groups[end] != graph->groups[first]) {
      pass->seconds += combine_group(model, pass, first, end);
      first = end;
    }
  }
}

void lc_head_forward(const lc_model *model, lc_pass *pass, lc_arena *arena) {
  const int blocks = pass->graph->counts[LC_NODE_BLOCK];
  const size_t count = (size_t)blocks * model->terms;
  pass->logits = pass->embeddings ? lc_layer_forward(model, model->layout.factor, pass->embeddings,
                                                     blocks, false, arena)
                                  : LC_NEW(arena, float, count);
  pass->shifts = LC_NEW(arena, float, blocks);
  pass->causes = LC_NEW(arena, double, count);
  if (!arena->failed) {
    lc_head_combine(model, pass);
  }
}

double lc_head_penalty(const lc_pass *pass) {
  const lc_graph *graph = pass->graph;
  const int count = graph->counts[LC_NODE_BLOCK] * lc_term_count(graph->device_kind);
  double squares = 0;
  for (int i = 0; i < count; i++) {
    squares += graph->nominal_seconds[i] > 0 ? pass->logits[i] * pass->logits[i] : 0;
  }
  return squares / count;
}

float *lc_head_backward(const lc_backward *backward, const lc_pass *pass, double d_log_seconds,
                        double restraint) {
  const lc_model *model = backward->model;
  const int blocks = pass->graph->counts[LC_NODE_BLOCK];
  const int count = blocks * model->terms;
  float *d_logits = LC_NEW(backward->arena, float, count);
  float *d_shifts = LC_NEW(backward->arena, float, blocks);
  for (int block = 0, i = 0; d_logits && d_shifts && block < blocks; block++) {
    for (int term = 0; term < model->terms; term++, i++) {
      if (pass->graph->nominal_seconds[i] > 0) {
        // A vanishing share would fill the gradients with denormals, which are slow.
        const double share = pass->causes[i] / pass->seconds;
        const float d_log_cost = share > 1e-9 ? (float)(d_log_seconds * share) : 0;
        const float sign = soft_sign(pass->logits[i]);
        const float flatness = 1 - sign * sign;
        backward->gradient[model->layout.log_unit_cost + term] += d_log_cost;
        const float d_log_factor = lc_head_is_clipped(pass, block, term) ? 0 : d_log_cost;
        d_shifts[block] += d_log_factor;
        d_logits[i] = d_log_factor * kLogFactorBound * flatness * sqrtf(flatness) +
                      (float)(2 * restraint / count) * pass->logits[i];
      }
    }
  }
  float *d_embeddings = pass->embeddings
                            ? lc_layer_backward(backward, model->layout.factor, pass->embeddings,
                                                NULL, d_logits, blocks, true)
                            : NULL;
  for (size_t block = 0; d_embeddings && d_shifts && block < (size_t)blocks; block++) {
    lc_add_scaled(d_embeddings + block * LC_EMBEDDING_WIDTH,
                  model->parameters + model->layout.context_cost, d_shifts[block],
                  LC_EMBEDDING_WIDTH);
  }
  return d_embeddings;
}
