#include "model/parameters.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/random.h"

#define LC_OFFSET(member) (offsetof(lc_parameters, member) / sizeof(float))
#define LC_LAYER_TENSORS(name, inputs, outputs)                 \
  {#name ".weight", LC_OFFSET(name##_weight), inputs, outputs}, \
      {#name ".bias", LC_OFFSET(name##_bias), 0, outputs},

const lc_tensor_layout lc_tensors[] = {
    {"log_unit_cost", LC_OFFSET(log_unit_cost), 0, LC_TERM_COUNT}, LC_LAYERS(LC_LAYER_TENSORS)};
const int lc_tensor_count = sizeof lc_tensors / sizeof *lc_tensors;

static void *zeroed(size_t bytes) {
  void *memory = aligned_alloc(alignof(lc_parameters), bytes);
  return memory ? memset(memory, 0, bytes) : NULL;
}

lc_parameters *lc_parameters_create(int count) {
  return zeroed(count * sizeof(lc_parameters));
}

void lc_parameters_transpose(const lc_parameters *parameters, lc_parameters *transposed) {
  for (int i = 0; i < lc_tensor_count; i++) {
    const lc_tensor_layout *tensor = &lc_tensors[i];
    const float *source = (const float *)parameters + tensor->offset;
    float *target = (float *)transposed + tensor->offset;
    for (int column = 0; column < tensor->columns; column++) {
      for (int row = 0; row < tensor->rows; row++) {
        target[column * tensor->rows + row] = source[row * tensor->columns + column];
      }
    }
  }
}

static lc_multiply best_multiply(void) {
  const lc_multiply avx2 = lc_find_avx2_multiply();
  return avx2 ? avx2 : lc_multiply_plain;
}

lc_model *lc_model_create(uint64_t seed) {
  lc_model *model = zeroed(sizeof *model);
  if (!model) {
    return NULL;
  }
  model->multiply = best_multiply();
  lc_random random = {seed};
  for (int i = 0; i < lc_tensor_count; i++) {
    const lc_tensor_layout *tensor = &lc_tensors[i];
    // The last layer stays zero, so that every factor starts at one.
    if (tensor->rows && tensor->offset != LC_OFFSET(factor_weight)) {
      float *weights = (float *)&model->parameters + tensor->offset;
      for (size_t j = 0; j < lc_tensor_floats(tensor); j++) {
        weights[j] = (float)((2 * lc_random_uniform(&random) - 1) * sqrt(6.0 / tensor->rows));
      }
    }
  }
  return model;
}

lc_model *lc_model_copy(const lc_model *model) {
  lc_model *copy = aligned_alloc(alignof(lc_model), sizeof *copy);
  return copy ? memcpy(copy, model, sizeof *copy) : NULL;
}

void lc_model_destroy(lc_model *model) {
  free(model);
}

lc_status lc_model_use_kernels(lc_model *model, lc_kernel_choice choice, lc_error *error) {
  if (choice == LC_KERNELS_AVX2 && !lc_find_avx2_multiply()) {
    return LC_FAIL(error, LC_INVALID, "this CPU has no AVX2 and FMA");
  }
  model->multiply = choice == LC_KERNELS_PLAIN ? lc_multiply_plain : best_multiply();
  return LC_OK;
}
