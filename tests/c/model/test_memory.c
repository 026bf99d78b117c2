// A long tuning run scores millions of programs with the same few objects.
#include <malloc.h>

#include "check.h"
#include "loopcast/model.h"
#include "programs.h"
#include "sketches.h"

#ifdef __SANITIZE_ADDRESS__
enum { kPredictions = 2000 };  // Here the leak checker is the judge.
#else
enum { kPredictions = 100000 };
#endif

static size_t bytes_in_use(void) {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

int main(void) {
  const lc_kernel kernel = make_product(48, 64, 36);
  const lc_sketch sketches[] = {make_sketch(&kernel, kTiled), make_sketch(&kernel, kCached)};
  const lc_device device = test_device(2);
  lc_model *model = lc_model_create(LC_CPU, LC_ENCODER_NODE_MLP, 0);
  lc_workspace *workspace = lc_workspace_create();
  lc_nest *nest = lc_nest_create();
  lc_random random = {1};
  size_t warm = 0;
  for (int done = 0; done < kPredictions; done++) {
    int64_t decisions[LC_MAX_DECISIONS];
    for (int i = 0; i < LC_MAX_DECISIONS; i++) {
      decisions[i] = LC_UNDECIDED;
    }
    CHECK(apply_sketch(&sketches[done % 2], decisions, &random, nest) == LC_VALID);
    CHECK_OK(lc_nest_finish(nest, NULL));
    lc_graph *graph = NULL;
    double seconds = 0;
    CHECK_OK(lc_graph_create(nest, &device, &graph, NULL));
    CHECK_OK(lc_model_predict(model, workspace, graph, &seconds, NULL, NULL));
    lc_graph_destroy(graph);
    warm = done == 1000 ? bytes_in_use() : warm;
  }
  printf("Bytes in use: %zu when warm, %zu at the end.\n", warm, bytes_in_use());
  CHECK(bytes_in_use() <= warm + (256 << 10));  // An arena may still double once.
  lc_nest_destroy(nest);
  lc_nest_destroy(kernel.nest);
  lc_workspace_destroy(workspace);
  lc_model_destroy(model);
}
