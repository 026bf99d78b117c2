#include "check.h"
#include "model/network.h"
#include "programs.h"

// Sanitizers and neighbours change the costs themselves, so only that they exist is checked.
static void every_cost_is_measured(void) {
  lc_device device = {.cpu = lc_cpu_local()};
  device.cpu.l3_bytes = 1 << 20;
  CHECK_OK(lc_cpu_calibrate(&device.cpu, 0.02, NULL));
  device.cpu.costs.launch = 1e-7;  // It needs a second core to be free.
#define CHECK_COST(name, least) CHECK(device.cpu.costs.name > 0);
  LC_CPU_COSTS(CHECK_COST)
  CHECK_OK(lc_device_check(&device, NULL));
  device.cpu.costs.load = -1;
  CHECK(lc_device_check(&device, NULL) == LC_INVALID);
}

static double predicted(const lc_model *model, double cycle) {
  lc_device device = {.cpu = lc_cpu_local()};
  device.cpu.clock_hz = 2e9;
  device.cpu.costs.cycle = cycle;
  lc_nest *nest = make_matmul((matmul){64, 4, 16, LC_LOOP_SERIAL, LC_LOOP_VECTOR, false});
  lc_graph *graph = NULL;
  CHECK_OK(lc_graph_create(nest, &device, &graph, NULL));
  lc_workspace *workspace = lc_workspace_create();
  double seconds = 0;
  CHECK_OK(lc_model_predict(model, workspace, graph, &seconds, NULL, NULL));
  lc_workspace_destroy(workspace);
  lc_graph_destroy(graph);
  lc_nest_destroy(nest);
  return seconds;
}

static void times_follow_the_measured_clock_unless_the_weights_predate_that(void) {
  lc_model *model = lc_model_create(LC_CPU, LC_ENCODER_TERMS, 0);
  CHECK_NEAR(predicted(model, 0.25e-9) / predicted(model, 0), 0.5, 1e-5);
  model->is_calibrated = false;
  CHECK_EQUAL(predicted(model, 0.25e-9), predicted(model, 0));
  lc_model_destroy(model);
}

int main(void) {
  every_cost_is_measured();
  times_follow_the_measured_clock_unless_the_weights_predate_that();
  return 0;
}
