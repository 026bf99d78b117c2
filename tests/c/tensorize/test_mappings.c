#include <string.h>

#include "check.h"
#include "programs.h"
#include "schedule/script.h"
#include "sketches.h"
#include "tensorize/mapping.h"

static lc_mapping_options options_for(const char *intrinsic, lc_breadth breadth) {
  lc_mapping_options options = {.device = test_device(2), .breadth = breadth};
  for (int i = 0; i < lc_intrinsic_count; i++) {
    options.available |= (uint64_t)(strcmp(lc_intrinsics[i].name, intrinsic) == 0) << i;
  }
  return options;
}

static bool has_tile(const lc_mapping *mapping, int rows, int lanes) {
  bool found = false;
  for (int i = 0; i < mapping->tile_count; i++) {
    found |= mapping->tiles[i].rows == rows && mapping->tiles[i].lanes == lanes;
  }
  return found;
}

static void test_rules_keep_the_tiles_that_fill_the_registers(void) {
  const lc_kernel kernel = make_product(336, 96, 64);
  lc_mappings pruned;
  lc_mappings all;
  lc_mapping_options options = options_for("avx2_fma", LC_PRUNED_MAPPINGS);
  CHECK_OK(lc_find_mappings(&kernel, &options, &pruned, NULL));
  options.breadth = LC_UNPRUNED_MAPPINGS;
  CHECK_OK(lc_find_mappings(&kernel, &options, &all, NULL));
  CHECK(pruned.count == 2 && all.count == 2);
  const lc_mapping *mapping = pruned.sketches[0].state;
  CHECK(has_tile(mapping, 6, 16) && has_tile(mapping, 4, 24) && has_tile(mapping, 4, 16));
  CHECK(!has_tile(mapping, 7, 16) && !has_tile(mapping, 4, 8) && !has_tile(mapping, 2, 40));
  int64_t removed = 0;
  for (int i = 0; i < 2; i++) {
    removed += ((const lc_mapping *)all.sketches[i].state)->tile_count -
               ((const lc_mapping *)pruned.sketches[i].state)->tile_count;
  }
  CHECK_EQUAL(removed, pruned.pruned[LC_RULE_REGISTERS] + pruned.pruned[LC_RULE_LATENCY] +
                           pruned.pruned[LC_RULE_PADDING]);
  lc_nest_destroy(kernel.nest);
}

static lc_verdict run(const lc_sketch *sketch, int64_t *decisions, lc_random *random, lc_nest *nest,
                      lc_transcript *transcript, uint64_t *fingerprint) {
  lc_application application = {.random = random, .nest = nest, .transcript = transcript};
  application.decisions = decisions;
  CHECK_OK(lc_sketch_apply(sketch, &application, NULL));
  if (application.verdict == LC_VALID) {
    CHECK_OK(lc_nest_finish(nest, NULL));
    *fingerprint = lc_nest_fingerprint(nest);
  }
  return application.verdict;
}

// Gives how many draws the cache rule removed. Each trace must have the `primitive`.
static int check_draws(const lc_sketch *sketch, double operations, const char *primitive,
                       lc_random *random, lc_nest *nest) {
  int too_large = 0;
  for (int draw = 0; draw < 40; draw++) {
    int64_t decisions[LC_MAX_DECISIONS];
    for (int i = 0; i < sketch->decision_count; i++) {
      decisions[i] = LC_UNDECIDED;
    }
    uint64_t fingerprints[2] = {0};
    const lc_verdict verdict = run(sketch, decisions, random, nest, NULL, &fingerprints[0]);
    too_large += verdict == LC_PRUNED + LC_RULE_CACHE;
    if (verdict != LC_VALID) {
      CHECK(verdict >= LC_PRUNED);
      continue;
    }
    CHECK(lc_nest_count(nest).operations[LC_FLOAT32] >= operations);
    lc_transcript transcript = {0};
    CHECK(run(sketch, decisions, NULL, nest, &transcript, &fingerprints[1]) == LC_VALID);
    CHECK(fingerprints[0] == fingerprints[1] && strstr(transcript.instructions.data, primitive));
    free(transcript.instructions.data);
    free(transcript.decisions.data);
    free(transcript.notes.data);
  }
  return too_large;
}

// Running it again with no random numbers shows that every decision was settled.
static void test_every_draw_is_a_program_that_does_all_the_work(void) {
  const int64_t shapes[][3] = {{13, 37, 19}, {2, 1, 67}, {1, 40, 2}, {29, 1, 48}, {96, 1024, 2048}};
  lc_nest *nest = lc_nest_create();
  lc_random random = {3};
  int too_large = 0;
  for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
    const lc_kernel kernel = make_product(shapes[i][0], shapes[i][1], shapes[i][2]);
    const lc_mapping_options options =
        options_for(i % 2 ? "neon_fma" : "avx512_fma", LC_PRUNED_MAPPINGS);
    lc_mappings mappings;
    CHECK_OK(lc_find_mappings(&kernel, &options, &mappings, NULL));
    CHECK(mappings.count > 0 && !mappings.obstacle);
    for (int j = 0; j < mappings.count; j++) {
      too_large += check_draws(&mappings.sketches[j],
                               2.0 * (double)(shapes[i][0] * shapes[i][1] * shapes[i][2]),
                               "Vectorize", &random, nest);
    }
    lc_nest_destroy(kernel.nest);
  }
  CHECK(too_large > 0);
  lc_nest_destroy(nest);
}

static void test_a_gpu_has_programs_for_products_and_for_vectors(void) {
  const struct {
    int64_t shape[3];
    const char *kind;
  } cases[] = {{{13, 37, 19}, "thread_tiles"},
               {{512, 256, 96}, "thread_tiles"},
               {{1, 64, 256}, "thread_vectors"},
               {{48, 1, 1000}, "thread_rows"}};
  lc_nest *nest = lc_nest_create();
  lc_random random = {5};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    const int64_t *shape = cases[i].shape;
    const lc_kernel kernel = make_product(shape[0], shape[1], shape[2]);
    lc_mapping_options options = options_for("cuda_fma_async", LC_PRUNED_MAPPINGS);
    options.device = (lc_device){.kind = LC_GPU, .gpu = lc_gpu_nearest("sm_80")->gpu};
    options.limits = (lc_gpu_limits){1024, LC_STATIC_SHARED_BYTES};
    lc_mappings mappings;
    CHECK_OK(lc_find_mappings(&kernel, &options, &mappings, NULL));
    CHECK(mappings.sketch_count > 0);
    for (int j = 0; j < mappings.sketch_count; j++) {
      CHECK(strcmp(mappings.sketches[j].kind->name, cases[i].kind) == 0);
      check_draws(&mappings.sketches[j], 2.0 * (double)(shape[0] * shape[1] * shape[2]), "Bind",
                  &random, nest);
    }
    lc_nest_destroy(kernel.nest);
  }
  lc_nest_destroy(nest);
}

int main(void) {
  test_a_gpu_has_programs_for_products_and_for_vectors();
  test_rules_keep_the_tiles_that_fill_the_registers();
  test_every_draw_is_a_program_that_does_all_the_work();
  return 0;
}
