// One flat block of parameters, cut by one table. Gradients share its layout.
#ifndef LOOPCAST_MODEL_PARAMETERS_H
#define LOOPCAST_MODEL_PARAMETERS_H

#include "features/vocabulary.h"
#include "loopcast/model.h"
#include "model/kernels.h"

enum {
  LC_HIDDEN_WIDTH = 128,
  LC_EMBEDDING_WIDTH = 64,
  LC_ROUNDS = 2,  // Of attention.
  // What a node offers to one relation: a message, and for each head a key and a query.
  LC_SLOT_WIDTH = LC_NODE_WIDTH + 2 * LC_HEADS,
  LC_MAX_TENSORS = 40,
};

// A dense layer. Matrices are row-major and tight.
typedef struct lc_layer {
  int inputs;
  int outputs;
  size_t weight;  // Offsets in floats.
  size_t bias;
} lc_layer;

// What the first entries along one axis of a tensor stand for. Any after those are the network's
// own units. The last three are in the order of lc_node_kind.
typedef enum lc_tensor_axis {
  LC_ALONG_UNITS,
  LC_ALONG_TERMS,
  LC_ALONG_BLOCK,  // The features of that kind of node.
  LC_ALONG_LOOP,
  LC_ALONG_BUFFER,
  LC_TENSOR_AXIS_COUNT
} lc_tensor_axis;

typedef struct lc_tensor_layout {
  char name[32];
  size_t offset;  // In floats.
  int rows;       // 0 for a vector.
  int columns;
  lc_tensor_axis row_axis;
  lc_tensor_axis column_axis;
} lc_tensor_layout;

// A layer that the encoder lacks has no outputs.
typedef struct lc_layout {
  lc_layer nodes[LC_NODE_KIND_COUNT];
  lc_layer rounds[LC_ROUNDS][LC_NODE_KIND_COUNT];
  lc_layer hidden;
  lc_layer embedding;
  lc_layer factor;
  // The device's part: the log of each term's cost against the nominal one, and how the log of a
  // block's costs moves with its embedding. Only adaptation sets the second.
  size_t log_unit_cost;
  size_t context_cost;
  // What it was trained on: the mean and the spread of the programs' embeddings, the mean logarithm
  // of the devices' calibration, and its error. Files may lack these, and then the error is 0.
  size_t seen_embedding;
  size_t seen_spread;
  size_t seen_calibration;
  size_t seen_error;
  size_t floats;  // Alignment leaves gaps, which stay zero.
  int tensor_count;
  lc_tensor_layout tensors[LC_MAX_TENSORS];
} lc_layout;

struct lc_model {
  lc_device_kind device_kind;
  lc_encoder encoder;
  int terms;
  bool is_calibrated;  // Its unit costs are ratios to a device's measured ones, where it has any.
  const lc_kernels *kernels;
  lc_layout layout;
  float *parameters;
};

static inline size_t lc_tensor_floats(const lc_tensor_layout *tensor) {
  return (size_t)(tensor->rows ? tensor->rows : 1) * tensor->columns;
}

// `count` blocks in the layout, zeroed and aligned; released with free().
float *lc_parameters_create(const lc_layout *layout, int count);

// Transposes each weight matrix, as the backward pass needs them.
void lc_parameters_transpose(const lc_model *model, float *transposed);

// The relations that a kind of node takes part in, its own included.
int lc_slot_count(lc_node_kind kind);

#endif
