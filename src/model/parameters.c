#include "model/parameters.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/random.h"

enum { kAlignedFloats = 16 };

const char *const lc_encoder_names[] = {"terms", "node-mlp", "r-gat"};

typedef struct dimension {
  int size;
  lc_tensor_axis axis;
} dimension;

static dimension units(int size) {
  return (dimension){size, LC_ALONG_UNITS};
}

static size_t add_tensor(lc_layout *layout, const char *name, const char *part, dimension rows,
                         dimension columns) {
  lc_tensor_layout *tensor = &layout->tensors[layout->tensor_count++];
  *tensor =
      (lc_tensor_layout){"", layout->floats, rows.size, columns.size, rows.axis, columns.axis};
  snprintf(tensor->name, sizeof tensor->name, "%.20s%.8s", name, part);
  layout->floats +=
      (lc_tensor_floats(tensor) + kAlignedFloats - 1) / kAlignedFloats * kAlignedFloats;
  return tensor->offset;
}

static lc_layer add_layer(lc_layout *layout, const char *name, dimension inputs,
                          dimension outputs) {
  const size_t weight = add_tensor(layout, name, ".weight", inputs, outputs);
  return (lc_layer){inputs.size, outputs.size, weight,
                    add_tensor(layout, name, ".bias", units(0), outputs)};
}

static void lay_out(lc_model *model) {
#define LC_KIND_TEXT(name, text) text,
  static const char *const kinds[] = {LC_NODE_KINDS(LC_KIND_TEXT)};
  lc_layout *layout = &model->layout;
  const dimension terms = {model->terms, LC_ALONG_TERMS};
  layout->log_unit_cost = add_tensor(layout, "log_unit_cost", "", units(0), terms);
  const dimension embedding = units(LC_EMBEDDING_WIDTH);
  layout->seen_embedding = add_tensor(layout, "seen", ".mean", units(0), embedding);
  layout->seen_spread = add_tensor(layout, "seen", ".spread", units(0), embedding);
  layout->seen_calibration = add_tensor(layout, "seen", ".costs", units(0), terms);
  layout->seen_error = add_tensor(layout, "seen", ".error", units(0), units(1));
  if (model->encoder == LC_ENCODER_TERMS) {
    return;
  }
  layout->context_cost =
      add_tensor(layout, "context_cost", "", units(0), units(LC_EMBEDDING_WIDTH));
  const bool attends = model->encoder == LC_ENCODER_RGAT;
  dimension context = {lc_feature_count(model->device_kind, LC_NODE_BLOCK), LC_ALONG_BLOCK};
  for (int kind = attends ? LC_NODE_BLOCK : LC_NODE_LOOP; kind < LC_NODE_KIND_COUNT; kind++) {
    const dimension features = {lc_feature_count(model->device_kind, kind), LC_ALONG_BLOCK + kind};
    layout->nodes[kind] = add_layer(layout, kinds[kind], features, units(LC_NODE_WIDTH));
    context.size += LC_NODE_WIDTH;
    for (int round = 0; attends && round < LC_ROUNDS; round++) {
      char name[32];
      snprintf(name, sizeof name, "attention%d.%s", round, kinds[kind]);
      layout->rounds[round][kind] =
          add_layer(layout, name, units(LC_NODE_WIDTH), units(lc_slot_count(kind) * LC_SLOT_WIDTH));
    }
  }
  layout->hidden = add_layer(layout, "hidden", context, units(LC_HIDDEN_WIDTH));
  layout->embedding =
      add_layer(layout, "embedding", units(LC_HIDDEN_WIDTH), units(LC_EMBEDDING_WIDTH));
  layout->factor = add_layer(layout, "factor", units(LC_EMBEDDING_WIDTH), terms);
}

float *lc_parameters_create(const lc_layout *layout, int count) {
  const size_t bytes = count * layout->floats * sizeof(float);
  float *memory = aligned_alloc(kAlignedFloats * sizeof(float), bytes);
  return memory ? memset(memory, 0, bytes) : NULL;
}

void lc_parameters_transpose(const lc_model *model, float *transposed) {
  for (int i = 0; i < model->layout.tensor_count; i++) {
    const lc_tensor_layout *tensor = &model->layout.tensors[i];
    const float *source = model->parameters + tensor->offset;
    float *target = transposed + tensor->offset;
    for (int column = 0; column < tensor->columns; column++) {
      for (int row = 0; row < tensor->rows; row++) {
        target[column * tensor->rows + row] = source[row * tensor->columns + column];
      }
    }
  }
}

static const lc_kernels *best_kernels(void) {
  const lc_kernels *avx2 = lc_find_avx2_kernels();
  return avx2 ? avx2 : &lc_plain_kernels;
}

// With zeroed parameters of its own.
static lc_model *shaped_like(const lc_model *shape) {
  lc_model *model = malloc(sizeof *model);
  float *parameters = lc_parameters_create(&shape->layout, 1);
  if (!model || !parameters) {
    free(model);
    free(parameters);
    return NULL;
  }
  *model = *shape;
  model->parameters = parameters;
  return model;
}

lc_model *lc_model_create(lc_device_kind device_kind, lc_encoder encoder, uint64_t seed) {
  lc_model shape = {.device_kind = device_kind,
                    .encoder = encoder,
                    .terms = lc_term_count(device_kind),
                    .is_calibrated = true,
                    .kernels = best_kernels()};
  lay_out(&shape);
  lc_model *model = shaped_like(&shape);
  lc_random random = {seed};
  for (int i = 0; model && i < shape.layout.tensor_count; i++) {
    const lc_tensor_layout *tensor = &shape.layout.tensors[i];
    // The last layer stays zero, so that every factor starts at one.
    if (tensor->rows && tensor->offset != shape.layout.factor.weight) {
      float *weights = model->parameters + tensor->offset;
      for (size_t j = 0; j < lc_tensor_floats(tensor); j++) {
        weights[j] = (float)((2 * lc_random_uniform(&random) - 1) * sqrt(6.0 / tensor->rows));
      }
    }
  }
  return model;
}

lc_model *lc_model_copy(const lc_model *model) {
  lc_model *copy = shaped_like(model);
  if (copy) {
    memcpy(copy->parameters, model->parameters, model->layout.floats * sizeof(float));
  }
  return copy;
}

void lc_model_destroy(lc_model *model) {
  if (model) {
    free(model->parameters);
    free(model);
  }
}

lc_device_kind lc_model_device_kind(const lc_model *model) {
  return model->device_kind;
}

lc_status lc_model_use_kernels(lc_model *model, lc_kernel_choice choice, lc_error *error) {
  if (choice == LC_KERNELS_AVX2 && !lc_find_avx2_kernels()) {
    return LC_FAIL(error, LC_INVALID, "this CPU has no AVX2 and FMA");
  }
  model->kernels = choice == LC_KERNELS_PLAIN ? &lc_plain_kernels : best_kernels();
  return LC_OK;
}
