// The forward and backward passes for one graph: the encoder (encoder.c), with its rounds of
// attention if it has any (attention.c), and then the head (head.c).
#ifndef LOOPCAST_MODEL_NETWORK_H
#define LOOPCAST_MODEL_NETWORK_H

#include "base/arena.h"
#include "base/random.h"
#include "model/parameters.h"

// A share of one node's state that goes into a block's context.
typedef struct lc_pooling {
  int block;
  int node;  // Among its kind.
  lc_node_kind kind;
  float weight;
} lc_pooling;

// Noise on the blocks' contexts while training. It keeps the network from learning single programs
// by heart, which with a few thousand of them it otherwise does.
typedef struct lc_jitter {
  lc_random random;
  float width;  // Uniform, this far to either side.
} lc_jitter;

// A row of LC_NODE_WIDTH for each node, by kind.
typedef struct lc_states {
  float *of[LC_NODE_KIND_COUNT];
} lc_states;

// What the forward pass leaves for the backward pass. It lives in an arena.
typedef struct lc_pass {
  const lc_graph *graph;
  lc_jitter *jitter;
  lc_states nodes;  // Each embedded alone.
  struct lc_attention *attention;
  lc_pooling *poolings;
  int pooling_count;
  float *contexts;    // blocks x the hidden layer's inputs
  float *hidden;      // blocks x LC_HIDDEN_WIDTH
  float *embeddings;  // blocks x LC_EMBEDDING_WIDTH; NULL without a network
  float *logits;      // blocks x terms
  float *shifts;      // For each block, what adaptation adds to the logarithms of its factors.
  double *causes;     // blocks x terms, in seconds
  double seconds;
} lc_pass;

typedef struct lc_backward {
  const lc_model *model;
  const float *transposed;
  float *gradient;  // Added to.
  lc_arena *arena;
} lc_backward;

static inline void lc_add_scaled(float *restrict out, const float *restrict in, float scale,
                                 int count) {
  for (int i = 0; i < count; i++) {
    out[i] += scale * in[i];
  }
}

// Each gives rows x outputs (or x inputs) from the arena; NULL if that, or an argument, failed.
float *lc_layer_forward(const lc_model *model, lc_layer layer, const float *in, int rows, bool relu,
                        lc_arena *arena);
// `activations` is the layer's output if it had a ReLU, and then `d_out` is masked in place.
// The gradient of the input is worked out only if `wants_input`.
float *lc_layer_backward(const lc_backward *backward, lc_layer layer, const float *in,
                         const float *activations, float *d_out, int rows, bool wants_input);

// After each of these, the arena's `failed` tells whether it worked.
// Gives the states after all rounds. The backward pass turns their gradient into the nodes' own.
lc_states lc_attention_forward(const lc_model *model, lc_pass *pass, lc_arena *arena);
void lc_attention_backward(const lc_backward *backward, const lc_pass *pass, lc_states d_states);
void lc_encoder_forward(const lc_model *model, lc_pass *pass, lc_arena *arena);
void lc_encoder_backward(const lc_backward *backward, const lc_pass *pass, float *d_embeddings);
// Works out the causes and the time again, from the logits and the model's unit costs.
void lc_head_combine(const lc_model *model, lc_pass *pass);
void lc_head_forward(const lc_model *model, lc_pass *pass, lc_arena *arena);
// Whether the block's shift would take this factor past its bound. It then stays at the bound, and
// depends on neither the shift nor the logit.
bool lc_head_is_clipped(const lc_pass *pass, size_t block, int term);
// Gives the gradient of the embeddings. `d_log_seconds` is the loss's derivative by log(seconds),
// and `restraint * lc_head_penalty(pass)` is added to that loss.
float *lc_head_backward(const lc_backward *backward, const lc_pass *pass, double d_log_seconds,
                        double restraint);
// The mean square of the factors' logits, over the terms with work. It keeps cost from wandering
// between terms that always come together.
double lc_head_penalty(const lc_pass *pass);

// experience.c. The blocks' embeddings, by their shares of the time; zeros without a network.
void lc_pool_embedding(const lc_pass *pass, float *pooled);
bool lc_graph_is_calibrated(const lc_graph *graph);
// The factor on the error of a program that is unlike those of the training data; 1 for the others.
double lc_strangeness(const lc_model *model, const lc_pass *pass);
// The standard deviation of the logarithm of the time.
double lc_deviation(const lc_model *model, const lc_pass *pass);

// Refuses a graph for the other kind of device, which the passes must not be given.
LC_CHECKED lc_status lc_model_accepts(const lc_model *model, const lc_graph *graph,
                                      lc_error *error);

// `jitter` may be NULL.
void lc_network_forward(const lc_model *model, const lc_graph *graph, lc_jitter *jitter,
                        lc_pass *pass, lc_arena *arena);
void lc_network_backward(const lc_backward *backward, const lc_pass *pass, double d_log_seconds,
                         double restraint);

#endif
