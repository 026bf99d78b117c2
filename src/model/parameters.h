// One flat block of parameters, cut by one table. Gradients share its layout.
#ifndef LOOPCAST_MODEL_PARAMETERS_H
#define LOOPCAST_MODEL_PARAMETERS_H

#include <stdalign.h>

#include "features/vocabulary.h"
#include "loopcast/model.h"
#include "model/kernels.h"

enum {
  LC_LOOP_WIDTH = 32,
  LC_BUFFER_WIDTH = 16,
  LC_CONTEXT_WIDTH = LC_BLOCK_COLUMNS + LC_LOOP_WIDTH + LC_BUFFER_WIDTH,
  LC_HIDDEN_WIDTH = 128,
  LC_EMBEDDING_WIDTH = 64,
};

// Name, inputs, outputs.
#define LC_LAYERS(X)                                \
  X(loop, LC_LOOP_COLUMNS, LC_LOOP_WIDTH)           \
  X(buffer, LC_BUFFER_COLUMNS, LC_BUFFER_WIDTH)     \
  X(hidden, LC_CONTEXT_WIDTH, LC_HIDDEN_WIDTH)      \
  X(embedding, LC_HIDDEN_WIDTH, LC_EMBEDDING_WIDTH) \
  X(factor, LC_EMBEDDING_WIDTH, LC_TERM_COUNT)

typedef struct lc_parameters {
#define LC_DECLARE_LAYER(name, inputs, outputs)          \
  alignas(64) float name##_weight[(inputs) * (outputs)]; \
  float name##_bias[outputs];
  LC_LAYERS(LC_DECLARE_LAYER)
#undef LC_DECLARE_LAYER
  float log_unit_cost[LC_TERM_COUNT];  // Against the nominal cycles.
} lc_parameters;

// Alignment leaves gaps, which stay zero.
enum { LC_PARAMETER_FLOATS = sizeof(lc_parameters) / sizeof(float) };

typedef struct lc_tensor_layout {
  const char *name;
  size_t offset;  // In floats.
  int rows;       // 0 for a vector.
  int columns;
} lc_tensor_layout;

extern const lc_tensor_layout lc_tensors[];
extern const int lc_tensor_count;

static inline size_t lc_tensor_floats(const lc_tensor_layout *tensor) {
  return (size_t)(tensor->rows ? tensor->rows : 1) * tensor->columns;
}

struct lc_model {
  lc_parameters parameters;
  lc_multiply multiply;
};

// Zeroed and aligned; released with free().
lc_parameters *lc_parameters_create(int count);

// Transposes each weight matrix, as the backward pass needs them.
void lc_parameters_transpose(const lc_parameters *parameters, lc_parameters *transposed);

#endif
