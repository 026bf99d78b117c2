#include "model/network.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

struct lc_workspace {
  lc_arena arena;
  lc_pass last;
};

lc_status lc_model_accepts(const lc_model *model, const lc_graph *graph, lc_error *error) {
  static const char *const kinds[] = {"CPU", "GPU"};
  return graph->device_kind == model->device_kind
             ? LC_OK
             : LC_FAIL(error, LC_INVALID, "the weights are for a %s, and the program is for a %s",
                       kinds[model->device_kind], kinds[graph->device_kind]);
}

void lc_network_forward(const lc_model *model, const lc_graph *graph, lc_jitter *jitter,
                        lc_pass *pass, lc_arena *arena) {
  *pass = (lc_pass){.graph = graph, .jitter = jitter};
  if (model->encoder != LC_ENCODER_TERMS) {
    lc_encoder_forward(model, pass, arena);
  }
  lc_head_forward(model, pass, arena);
}

void lc_network_backward(const lc_backward *backward, const lc_pass *pass, double d_log_seconds,
                         double restraint) {
  float *d_embeddings = lc_head_backward(backward, pass, d_log_seconds, restraint);
  if (d_embeddings) {
    lc_encoder_backward(backward, pass, d_embeddings);
  }
}

lc_workspace *lc_workspace_create(void) {
  return calloc(1, sizeof(lc_workspace));
}

void lc_workspace_destroy(lc_workspace *workspace) {
  if (workspace) {
    lc_arena_release(&workspace->arena);
    free(workspace);
  }
}

double lc_model_deviation(const lc_model *model, const lc_workspace *workspace) {
  return lc_deviation(model, &workspace->last);
}

lc_status lc_model_predict(const lc_model *model, lc_workspace *workspace, const lc_graph *graph,
                           double *seconds, double *causes, lc_error *error) {
  LC_TRY(lc_model_accepts(model, graph, error));
  lc_arena_reset(&workspace->arena);
  lc_pass pass;
  lc_network_forward(model, graph, NULL, &pass, &workspace->arena);
  if (workspace->arena.failed) {
    return LC_OUT_OF_MEMORY(error);
  }
  workspace->last = pass;
  *seconds = pass.seconds;
  if (causes) {
    memcpy(causes, pass.causes, sizeof *causes * graph->counts[LC_NODE_BLOCK] * model->terms);
  }
  return LC_OK;
}
