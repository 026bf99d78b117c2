// The forward and backward passes for one graph: the encoder (node_mlp.c), then the head (head.c).
#ifndef LOOPCAST_MODEL_NETWORK_H
#define LOOPCAST_MODEL_NETWORK_H

#include "base/arena.h"
#include "base/random.h"
#include "model/parameters.h"

// A share of one loop's or buffer's embedding that goes into a block's context.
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

// What the forward pass leaves for the backward pass. It lives in an arena.
typedef struct lc_pass {
  const lc_graph *graph;
  lc_jitter *jitter;
  lc_pooling *poolings;
  int pooling_count;
  float *loops;       // loops x LC_LOOP_WIDTH
  float *buffers;     // buffers x LC_BUFFER_WIDTH
  float *contexts;    // blocks x LC_CONTEXT_WIDTH
  float *hidden;      // blocks x LC_HIDDEN_WIDTH
  float *embeddings;  // blocks x LC_EMBEDDING_WIDTH
  float *logits;      // blocks x LC_TERM_COUNT
  double *causes;     // blocks x LC_TERM_COUNT, in seconds
  double seconds;
} lc_pass;

typedef struct lc_backward {
  lc_multiply multiply;
  const lc_parameters *transposed;
  lc_parameters *gradient;  // Added to.
  lc_arena *arena;
} lc_backward;

// A dense layer. Matrices are row-major and tight.
typedef struct lc_layer {
  int inputs;
  int outputs;
  size_t weight;  // Offsets in floats.
  size_t bias;
} lc_layer;

#define LC_LAYER(name, inputs, outputs)                                                \
  ((lc_layer){inputs, outputs, offsetof(lc_parameters, name##_weight) / sizeof(float), \
              offsetof(lc_parameters, name##_bias) / sizeof(float)})

// Each gives rows x outputs (or x inputs) from the arena; NULL if that, or an argument, failed.
float *lc_layer_forward(const lc_model *model, lc_layer layer, const float *in, int rows, bool relu,
                        lc_arena *arena);
// `activations` is the layer's output if it had a ReLU, and then `d_out` is masked in place.
// The gradient of the input is worked out only if `wants_input`.
float *lc_layer_backward(const lc_backward *backward, lc_layer layer, const float *in,
                         const float *activations, float *d_out, int rows, bool wants_input);

// After each of these, the arena's `failed` tells whether it worked.
void lc_encoder_forward(const lc_model *model, lc_pass *pass, lc_arena *arena);
void lc_encoder_backward(const lc_backward *backward, const lc_pass *pass, float *d_embeddings);
void lc_head_forward(const lc_model *model, lc_pass *pass, lc_arena *arena);
// Gives the gradient of the embeddings. The loss is `slope * log(seconds)` plus
// `restraint * lc_head_penalty(pass)`.
float *lc_head_backward(const lc_backward *backward, const lc_pass *pass, double slope,
                        double restraint);
// The mean square of the factors' logits, over the terms with work. It keeps cost from wandering
// between terms that always come together.
double lc_head_penalty(const lc_pass *pass);

// `jitter` may be NULL.
void lc_network_forward(const lc_model *model, const lc_graph *graph, lc_jitter *jitter,
                        lc_pass *pass, lc_arena *arena);
void lc_network_backward(const lc_backward *backward, const lc_pass *pass, double slope,
                         double restraint);

#endif
