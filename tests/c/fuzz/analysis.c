#include "base/random.h"
#include "fuzz.h"
#include "loopcast/explain.h"
#include "programs.h"

long accepted_inputs;

static lc_device device_of(lc_device_kind kind) {
  return kind == LC_CPU ? test_device(2) : (lc_device){.kind = LC_GPU, .gpu = lc_gpu_table[0].gpu};
}

void check_explanation(const lc_model *model, const lc_nest *nest) {
  const lc_device device = device_of(lc_model_device_kind(model));
  lc_explanation *made = NULL;
  CHECK_OK(lc_explain(model, nest, &device, &made, NULL));
  CHECK(made->seconds > 0 && isfinite(made->seconds));
  double shares = 0;
  for (int i = 0; i < made->cause_count; i++) {
    shares += made->causes[i].seconds / made->seconds;
  }
  CHECK_NEAR(shares, 1, 1e-6);
  lc_explanation_destroy(made);
}

bool check_nest(lc_nest *nest) {
  static lc_model *models[LC_DEVICE_KIND_COUNT];
  if (lc_nest_finish(nest, NULL) != LC_OK) {
    return false;
  }
  for (int kind = 0; kind < LC_DEVICE_KIND_COUNT; kind++) {
    const lc_device device = device_of(kind);
    lc_graph *graph = NULL;
    CHECK_OK(lc_graph_create(nest, &device, &graph, NULL));
    check_finite(graph);
    models[kind] = models[kind] ? models[kind] : lc_model_create(kind, LC_ENCODER_TERMS, 0);
    check_explanation(models[kind], nest);
  }
  free(lc_nest_dump(nest, true));
  accepted_inputs++;
  return true;
}

char *make_noise(size_t *size) {
  *size = 192;
  char *bytes = malloc(*size);
  lc_random random = {1};
  for (size_t i = 0; bytes && i < *size; i++) {
    bytes[i] = (char)lc_random_below(&random, 256);
  }
  return bytes;
}
