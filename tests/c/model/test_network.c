#include <string.h>

#include "check.h"
#include "model/network.h"
#include "programs.h"

static const double kLossGradient = 0.7;
static const double kRestraint = 0.3;

// A copy into a tile of the program's own, then a sum over it: several blocks and shared loops.
static lc_graph *staged_sum(void) {
  lc_nest *nest = lc_nest_create();
  lc_buffer *in = add_matrix(nest, LC_SCOPE_PARAMETER, 600, 400);
  lc_buffer *out = add_matrix(nest, LC_SCOPE_PARAMETER, 400, 1);
  lc_buffer *tile = add_matrix(nest, LC_SCOPE_GLOBAL, 400, 600);
  lc_expr *zero = lc_expr_integer(nest, 0);
  lc_expr *i = open_loop(nest, LC_LOOP_PARALLEL, 400);
  lc_expr *j = open_loop(nest, LC_LOOP_SERIAL, 600);
  store_at(nest, tile, i, j, load_at(nest, in, j, i));
  close_loops(nest, 1);
  j = open_loop(nest, LC_LOOP_SERIAL, 600);
  store_at(nest, out, i, zero,
           lc_expr_binary(nest, LC_OP_ADD, LC_FLOAT32, load_at(nest, out, i, zero),
                          load_at(nest, tile, i, j)));
  close_loops(nest, 2);
  return into_graph(nest, 2);
}

// Five blocks in one kernel, whose terms share pipes.
static lc_graph *example(lc_device_kind kind) {
  const int64_t tiles[] = {2, 4, 2, 1, 1, 8, 1, 2, 4, 2};
  return kind == LC_CPU ? staged_sum()
                        : into_gpu_graph(make_gpu_matmul(256, tiles, 2, 16), "sm_80");
}

static lc_model *random_model(lc_device_kind kind, lc_encoder encoder, lc_kernel_choice kernels) {
  lc_model *model = lc_model_create(kind, encoder, 3);
  lc_random random = {4};
  for (size_t i = 0; i < model->layout.floats; i++) {
    model->parameters[i] += (float)(0.2 * lc_random_uniform(&random) - 0.1);
  }
  for (int i = 0; encoder != LC_ENCODER_TERMS && i < LC_EMBEDDING_WIDTH; i++) {
    model->parameters[model->layout.context_cost + i] *= 0.2F;
  }
  CHECK_OK(lc_model_use_kernels(model, kernels, NULL));
  return model;
}

static double loss(const lc_model *model, const lc_graph *graph, lc_pass *pass, lc_arena *arena) {
  lc_jitter jitter = {{5}, 0.1F};
  lc_arena_reset(arena);
  lc_network_forward(model, graph, &jitter, pass, arena);
  return kLossGradient * log(pass->seconds) + kRestraint * lc_head_penalty(pass);
}

// False where the step crosses a ReLU's kink, which shows as two different one-sided derivatives.
static bool difference(lc_model *model, const lc_graph *graph, size_t parameter, float step,
                       double *derivative) {
  float *value = model->parameters + parameter;
  const float kept = *value;
  lc_arena arena = {0};
  lc_pass pass;
  double losses[3];
  for (int i = 0; i < 3; i++) {
    *value = kept + (float)(i - 1) * step;
    losses[i] = loss(model, graph, &pass, &arena);
  }
  *value = kept;
  lc_arena_release(&arena);
  *derivative = (losses[2] - losses[0]) / (2 * step);
  return fabs(losses[2] - 2 * losses[1] + losses[0]) / step < 2e-3;
}

static double tolerance_at(double derivative) {
  return 1.2e-3 + 0.01 * fabs(derivative);
}

static void gradients_match_finite_differences(lc_device_kind kind, lc_encoder encoder,
                                               lc_kernel_choice kernels) {
  lc_graph *graph = example(kind);
  lc_model *model = random_model(kind, encoder, kernels);
  const lc_layout *layout = &model->layout;
  float *blocks = lc_parameters_create(layout, 2);
  float *gradient = blocks + layout->floats;
  lc_parameters_transpose(model, blocks);
  lc_arena arena = {0};
  lc_pass pass;
  loss(model, graph, &pass, &arena);
  lc_network_backward(&(lc_backward){model, blocks, gradient, &arena}, &pass, kLossGradient,
                      kRestraint);
  for (int t = 0; t < layout->tensor_count; t++) {
    const lc_tensor_layout *tensor = &layout->tensors[t];
    const bool is_note = strncmp(tensor->name, "seen.", strlen("seen.")) == 0;
    if (is_note || (t > 0 && tensor->offset == layout->context_cost)) {  // No step changes these.
      continue;
    }
    const size_t count = lc_tensor_floats(tensor);
    int telling = 0;
    for (size_t i = 0; i < count; i += count > 1000 ? 71 : 1) {
      const size_t parameter = tensor->offset + i;
      double derivative = 0;
      if (difference(model, graph, parameter, 2e-3F, &derivative)) {
        // A kink on either side can hide the other, and half the step stays between them.
        if (fabs(gradient[parameter] - derivative) > tolerance_at(derivative)) {
          CHECK(difference(model, graph, parameter, 1e-3F, &derivative));
        }
        CHECK_NEAR(gradient[parameter], derivative, tolerance_at(derivative));
        telling += fabs(derivative) > 0.004;
      }
    }
    CHECK(telling > 0);
  }
  lc_arena_release(&arena);
  free(blocks);
  lc_model_destroy(model);
  lc_graph_destroy(graph);
}

// Once adaptation's shift holds every factor at its bound, only the unit costs move the time.
static void clipped_factors_have_no_gradient(void) {
  lc_graph *graph = example(LC_CPU);
  lc_model *model = random_model(LC_CPU, LC_ENCODER_NODE_MLP, LC_KERNELS_BEST);
  const lc_layout *layout = &model->layout;
  for (int i = 0; i < LC_EMBEDDING_WIDTH; i++) {
    model->parameters[layout->context_cost + i] = 100;
  }
  float *blocks = lc_parameters_create(layout, 2);
  float *gradient = blocks + layout->floats;
  lc_parameters_transpose(model, blocks);
  lc_arena arena = {0};
  lc_pass pass;
  lc_network_forward(model, graph, NULL, &pass, &arena);
  lc_network_backward(&(lc_backward){model, blocks, gradient, &arena}, &pass, 1, 0);
  double by_costs = 0;
  for (int term = 0; term < model->terms; term++) {
    by_costs += gradient[layout->log_unit_cost + term];
  }
  CHECK_NEAR(by_costs, 1, 1e-5);
  for (size_t i = layout->context_cost; i < layout->floats; i++) {
    CHECK_EQUAL(gradient[i], 0);
  }
  lc_arena_release(&arena);
  free(blocks);
  lc_model_destroy(model);
  lc_graph_destroy(graph);
}

static double predict_with_causes(lc_device_kind kind, lc_encoder encoder,
                                  lc_kernel_choice kernels) {
  lc_graph *graph = example(kind);
  lc_model *model = random_model(kind, encoder, kernels);
  lc_workspace *workspace = lc_workspace_create();
  double seconds = 0;
  double causes[5 * LC_MAX_TERMS];
  CHECK_EQUAL(graph->counts[LC_NODE_BLOCK], kind == LC_CPU ? 2 : 5);
  CHECK_OK(lc_model_predict(model, workspace, graph, &seconds, causes, NULL));
  double sum = 0;
  for (int i = 0; i < graph->counts[LC_NODE_BLOCK] * lc_term_count(kind); i++) {
    CHECK((causes[i] > 0) == (graph->work[i] > 0));
    sum += causes[i];
  }
  CHECK_NEAR(sum / seconds, 1, 1e-12);
  lc_graph *other = example(kind == LC_CPU ? LC_GPU : LC_CPU);
  CHECK(lc_model_predict(model, workspace, other, &sum, NULL, NULL) == LC_INVALID);
  lc_graph_destroy(other);
  lc_workspace_destroy(workspace);
  lc_model_destroy(model);
  lc_graph_destroy(graph);
  return seconds;
}

int main(void) {
  clipped_factors_have_no_gradient();
  gradients_match_finite_differences(LC_CPU, LC_ENCODER_NODE_MLP, LC_KERNELS_PLAIN);
  for (int kind = 0; kind < LC_DEVICE_KIND_COUNT; kind++) {
    for (int encoder = 0; encoder < LC_ENCODER_COUNT; encoder++) {
      gradients_match_finite_differences(kind, encoder, LC_KERNELS_BEST);
      CHECK_NEAR(predict_with_causes(kind, encoder, LC_KERNELS_PLAIN) /
                     predict_with_causes(kind, encoder, LC_KERNELS_BEST),
                 1, 1e-5);
    }
  }
}
