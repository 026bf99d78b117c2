#include "model/network.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

struct lc_workspace {
  lc_arena arena;
};

void lc_network_forward(const lc_model *model, const lc_graph *graph, lc_jitter *jitter,
                        lc_pass *pass, lc_arena *arena) {
  *pass = (lc_pass){.graph = graph, .jitter = jitter};
  lc_encoder_forward(model, pass, arena);
  lc_head_forward(model, pass, arena);
}

void lc_network_backward(const lc_backward *backward, const lc_pass *pass, double slope,
                         double restraint) {
  lc_encoder_backward(backward, pass, lc_head_backward(backward, pass, slope, restraint));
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

lc_status lc_model_predict(const lc_model *model, lc_workspace *workspace, const lc_graph *graph,
                           double *seconds, double *causes, lc_error *error) {
  lc_arena_reset(&workspace->arena);
  lc_pass pass;
  lc_network_forward(model, graph, NULL, &pass, &workspace->arena);
  if (workspace->arena.failed) {
    return LC_OUT_OF_MEMORY(error);
  }
  *seconds = pass.seconds;
  if (causes) {
    memcpy(causes, pass.causes, sizeof *causes * graph->counts[LC_NODE_BLOCK] * LC_TERM_COUNT);
  }
  return LC_OK;
}
