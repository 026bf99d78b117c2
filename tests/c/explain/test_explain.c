#include <string.h>

#include "base/parallel.h"
#include "check.h"
#include "loopcast/explain.h"
#include "programs.h"

static lc_model *model;

static lc_explanation *explain(matmul shape, int threads) {
  lc_nest *nest = make_matmul(shape);
  const lc_device device = test_device(threads);
  lc_explanation *made = NULL;
  CHECK_OK(lc_explain(model, nest, &device, &made, NULL));
  lc_nest_destroy(nest);
  return made;
}

static double share_of(matmul shape, int threads, const char *term, const char *words) {
  lc_explanation *made = explain(shape, threads);
  double share = 0;
  for (const lc_cause *each = made->causes; each < made->causes + made->cause_count; each++) {
    const bool matches = strcmp(each->term, term) == 0 && strstr(each->text, words);
    share += matches ? each->seconds / made->seconds : 0;
  }
  lc_explanation_destroy(made);
  return share;
}

static void each_flaw_gets_its_cause(void) {
  const matmul sound = {256, 4, 16, LC_LOOP_PARALLEL, LC_LOOP_VECTOR, false};
  matmul serial = sound;
  matmul gathering = sound;
  matmul spilling = sound;
  serial.outer_kind = LC_LOOP_SERIAL;
  gathering.transposes_b = true;
  spilling.rows = 32;
  CHECK_EQUAL(share_of(sound, 2, "idle_cores", "") + share_of(sound, 2, "spills", ""), 0);
  CHECK(share_of(serial, 2, "idle_cores", "1 of 2 cores is busy") > 0.3);
  CHECK(share_of(gathering, 2, "lane_moves", "1 KiB stride: 1 useful float32") > 0.3);
  CHECK(share_of(spilling, 2, "spills", "64 vectors of sums") > 0.1);
}

// On several threads at once, which share the model.
static lc_status causes_and_lines_add_up(void *context, int item, int thread, lc_error *error) {
  (void)context, (void)thread, (void)error;
  const matmul shape = {64 << item % 3,
                        1 << item % 5,
                        2 << item % 4,
                        item % 2,
                        item % 7 ? LC_LOOP_VECTOR : LC_LOOP_SERIAL,
                        item % 11 == 0};
  lc_explanation *made = explain(shape, 2);
  lc_graph *graph = into_graph(make_matmul(shape), 2);
  lc_workspace *workspace = lc_workspace_create();
  double predicted = 0;
  CHECK_OK(lc_model_predict(model, workspace, graph, &predicted, NULL, NULL));
  double causes = 0;
  for (int i = 0; i < made->cause_count; i++) {
    CHECK(i == 0 || made->causes[i].seconds <= made->causes[i - 1].seconds);
    causes += made->causes[i].seconds;
  }
  CHECK_NEAR(causes / predicted, 1, 1e-9);
  CHECK_NEAR(made->lines[0].seconds / predicted, 1, 1e-9);
  CHECK_EQUAL(made->roofline.operations, 2 * pow((double)shape.size, 3));
  CHECK_EQUAL(made->roofline.bytes, 3 * 4 * shape.size * shape.size);
  lc_workspace_destroy(workspace);
  lc_graph_destroy(graph);
  lc_explanation_destroy(made);
  return LC_OK;
}

int main(void) {
  model = lc_model_create(LC_CPU, LC_ENCODER_NODE_MLP, 0);
  each_flaw_gets_its_cause();
  CHECK_OK(lc_parallel_for(120, 3, causes_and_lines_add_up, NULL, NULL));
  lc_model_destroy(model);
}
