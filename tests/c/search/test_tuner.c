#include <pthread.h>
#include <string.h>

#include "check.h"
#include "loopcast/search.h"
#include "programs.h"
#include "schedule/definition.h"
#include "sketches.h"
#include "tensorize/available.h"
#include "tensorize/intrinsics.h"

enum { kSide = 64, kBatch = 4, kTrials = 3 * kBatch };

typedef enum form {
  kStartInside,
  kStartBefore,
  kWithEpilogue,
  kMaximum,
  kDepthOfOne,
  // These are refused:
  kNoStart,
  kStartInSum,
  kTransposedStart,
  kDifference,
  kRecurrence,
  kPartial,
  kParallel,
  kGuarded,
  kGather,
  kForeignLoop,
  kSharedLoop,
  kTwinNames,
  kFinished,
  kLeftOpen,
  kFormCount
} form;

static const char *const reasons[kFormCount] = {[kNoStart] = "does not set",
                                                [kStartInSum] = "does not set",
                                                [kTransposedStart] = "does not set",
                                                [kDifference] = "not as a sum",
                                                [kRecurrence] = "not as a sum",
                                                [kPartial] = "whole buffer",
                                                [kParallel] = "not serial",
                                                [kGuarded] = "under a condition",
                                                [kGather] = "own loops",
                                                [kForeignLoop] = "own loops",
                                                [kSharedLoop] = "shares a loop",
                                                [kTwinNames] = "same name",
                                                [kFinished] = "is finished",
                                                [kLeftOpen] = "open"};

static void put(lc_nest *nest, const char *name, lc_buffer *to, lc_expr *i, lc_expr *j,
                lc_expr *value) {
  lc_nest_add_block(nest, name, lc_expr_store(nest, to, (lc_expr *[]){i, j}, NULL, value));
}

// C = A B, or something near it.
static lc_nest *define(form kind) {
  lc_nest *nest = lc_nest_create();
  lc_buffer *a = add_matrix(nest, LC_SCOPE_PARAMETER, kSide, kSide);
  lc_buffer *b = add_matrix(nest, LC_SCOPE_PARAMETER, kSide, kSide);
  lc_buffer *out = add_matrix(nest, LC_SCOPE_PARAMETER, kSide, kSide);
  const bool has_epilogue = kind == kWithEpilogue || kind == kSharedLoop || kind == kTwinNames;
  lc_buffer *c = has_epilogue ? add_matrix(nest, LC_SCOPE_GLOBAL, kSide, kSide) : out;
  lc_expr *zero = lc_expr_constant(nest, LC_FLOAT32, 0);
  lc_expr *i = open_loop(nest, kind == kParallel ? LC_LOOP_PARALLEL : LC_LOOP_SERIAL, kSide);
  lc_expr *j = open_loop(nest, LC_LOOP_SERIAL, kSide - (kind == kPartial));
  lc_expr *first_row = i;
  if (kind != kNoStart && kind != kStartInSum) {
    put(nest, "start", c, kind == kTransposedStart ? j : i, kind == kTransposedStart ? i : j, zero);
  }
  if (kind == kStartBefore || kind == kForeignLoop) {
    close_loops(nest, 2);
    i = open_loop(nest, LC_LOOP_SERIAL, kSide);
    j = open_loop(nest, LC_LOOP_SERIAL, kSide);
  }
  lc_expr *k = open_loop(nest, LC_LOOP_SERIAL, kind == kDepthOfOne ? 1 : kSide);
  if (kind == kStartInSum) {
    put(nest, "start", c, i, j, zero);
  }
  lc_expr *row = kind == kGather ? load_at(nest, b, i, k) : kind == kForeignLoop ? first_row : i;
  lc_expr *term = lc_expr_binary(nest, LC_OP_MUL, LC_FLOAT32, load_at(nest, a, row, k),
                                 load_at(nest, kind == kRecurrence ? c : b, k, j));
  const lc_op op = kind == kDifference ? LC_OP_SUB : kind == kMaximum ? LC_OP_MAX : LC_OP_ADD;
  lc_nest_open_condition(nest, with_number(nest, k, LC_OP_LT, kSide - (kind == kGuarded)));
  put(nest, "sum", c, i, j, lc_expr_binary(nest, op, LC_FLOAT32, term, load_at(nest, c, i, j)));
  lc_nest_close_condition(nest);
  close_loops(nest, 1);
  if (has_epilogue && kind != kSharedLoop) {
    close_loops(nest, 2);
    i = open_loop(nest, LC_LOOP_SERIAL, kSide);
    j = open_loop(nest, LC_LOOP_SERIAL, kSide);
  }
  if (has_epilogue) {
    put(nest, kind == kTwinNames ? "sum" : "relu", out, i, j,
        lc_expr_binary(nest, LC_OP_MAX, LC_FLOAT32, load_at(nest, c, i, j), zero));
  }
  close_loops(nest, 2 - (kind == kLeftOpen));
  if (kind == kFinished) {
    CHECK_OK(lc_nest_finish(nest, NULL));
  }
  return nest;
}

static const lc_tuner_options quick = {.instructions = "avx2,fma", .effort = 0.02};

// The nest is gone before the tuner is used.
static lc_status create(form kind, lc_device device, const lc_model *model,
                        lc_tuner_options options, lc_tuner **tuner, lc_error *error) {
  lc_nest *nest = define(kind);
  const lc_status status = lc_tuner_create(nest, &device, model, &options, tuner, error);
  lc_nest_destroy(nest);
  return status;
}

static uint64_t unscheduled_fingerprint(lc_kernel *kernel) {
  lc_nest *nest = lc_nest_create();
  lc_schedule schedule;
  lc_schedule_start(&schedule, kernel, nest);
  lc_schedule_emit(&schedule);
  CHECK_OK(lc_nest_finish(nest, NULL));
  const uint64_t fingerprint = lc_nest_fingerprint(nest);
  lc_nest_destroy(nest);
  lc_nest_destroy(kernel->nest);
  return fingerprint;
}

static void test_a_definition_is_the_kernel_that_tvm_would_give(void) {
  lc_kernel expected = {.nest = lc_nest_create()};
  lc_buffer *matrices[3];
  for (int i = 0; i < 3; i++) {
    matrices[i] = add_matrix(expected.nest, LC_SCOPE_PARAMETER, kSide, kSide);
  }
  add_product(&expected, matrices[0], matrices[1], matrices[2]);
  const uint64_t fingerprint = unscheduled_fingerprint(&expected);
  for (form kind = kStartInside; kind <= kStartBefore; kind++) {
    lc_nest *nest = define(kind);
    lc_kernel kernel = {.nest = lc_nest_create()};
    CHECK_OK(lc_read_definition(nest, 0, &kernel, NULL));
    lc_nest_destroy(nest);
    CHECK(unscheduled_fingerprint(&kernel) == fingerprint);
  }
}

static void check_first_trial(form kind, lc_device device, const lc_model *model,
                              lc_tuner_options options, const char *in_json) {
  lc_tuner *tuner = NULL;
  CHECK_OK(create(kind, device, model, options, &tuner, NULL));
  CHECK_OK(lc_tuner_propose(tuner, 1, NULL));
  CHECK_EQUAL(lc_tuner_trial_count(tuner), 1);
  char *json = NULL;
  CHECK_OK(lc_tuner_transcribe(tuner, 0, &json, NULL));
  CHECK(strstr(json, in_json) && strstr(json, "\"trace\":[[["));
  free(json);
  lc_nest *nest = lc_nest_create();
  CHECK_OK(lc_tuner_apply(tuner, 0, nest, NULL));
  CHECK(lc_nest_fingerprint(nest) == lc_tuner_trial(tuner, 0).fingerprint);
  lc_tuner_destroy(tuner);
  const double products = (double)kSide * kSide * (kind == kDepthOfOne ? 1 : kSide);
  CHECK(lc_nest_count(nest).operations[LC_FLOAT32] >= products);
  lc_nest_destroy(nest);
}

static void test_each_form_is_searched_or_refused(const lc_model *model) {
  for (form kind = 0; kind < kFormCount; kind++) {
    if (!reasons[kind]) {
      check_first_trial(kind, test_device(2), model, quick,
                        kind < kMaximum ? "\"block\":\"sum\"" : "\"block\":null");
      continue;
    }
    lc_tuner *tuner = NULL;
    lc_error error;
    CHECK(create(kind, test_device(2), model, quick, &tuner, &error) == LC_INVALID && !tuner);
    CHECK(strstr(error.message, reasons[kind]));
  }
}

static void test_a_gpu_is_searched(void) {
  lc_model *model = lc_model_create(LC_GPU, LC_ENCODER_TERMS, 0);
  const lc_device device = {.kind = LC_GPU, .gpu = lc_gpu_nearest("sm_80")->gpu};
  lc_tuner_options options = quick;
  lc_tuner *tuner = NULL;
  CHECK(create(kStartInside, device, model, options, &tuner, NULL) == LC_INVALID);
  CHECK(create(kStartInside, test_device(1), model, options, &tuner, NULL) == LC_INVALID);
  options.instructions = "sm_80";
  check_first_trial(kWithEpilogue, device, model, options, "threadIdx.x");
  lc_model_destroy(model);
}

static void test_constants_are_parameters_that_are_only_read(const lc_model *model) {
  lc_tuner_options options = quick;
  for (int buffer = 1; buffer < 5; buffer++) {
    lc_tuner *tuner = NULL;
    options.constants = 1 << buffer;
    const lc_status status = create(kWithEpilogue, test_device(1), model, options, &tuner, NULL);
    CHECK(status == (buffer == 1 ? LC_OK : LC_INVALID));
    lc_tuner_destroy(tuner);
  }
}

static bool has(lc_device_kind kind, const char *instructions, const char *name) {
  uint64_t available = 0;
  CHECK_OK(lc_find_available(kind, instructions, &available, NULL));
  int i = 0;
  while (strcmp(lc_intrinsics[i].name, name) != 0) {
    CHECK(++i < lc_intrinsic_count);
  }
  return available >> i & 1;
}

static void test_instructions_choose_intrinsics(void) {
  CHECK(has(LC_CPU, "+fma,+sse2,+avx2", "avx2_fma") && !has(LC_CPU, "avx2,-fma", "avx2_fma"));
  CHECK(!has(LC_CPU, "avx512fp16", "avx512_fma") && !has(LC_CPU, "", "cuda_fma"));
  CHECK(has(LC_GPU, "sm_120", "mma_f16_f32") && !has(LC_GPU, "sm_75", "mma_f16_f32"));
  CHECK(has(LC_GPU, "sm_90a", "wgmma_f16_f32") && !has(LC_GPU, "sm_90", "wgmma_f16_f32"));
  CHECK(has(LC_CPU, NULL, "avx512_fma") == (lc_cpu_local().vector_bytes == 64));
}

typedef struct run {
  const lc_model *model;
  int threads;
  uint64_t fingerprints[kTrials];
} run;

// The machine is a thousand times slower than the model thinks.
static void *search(void *context) {
  run *own = context;
  lc_tuner_options options = quick;
  options.threads = own->threads;
  options.budget = kTrials;
  lc_tuner *tuner = NULL;
  CHECK_OK(create(kStartInside, test_device(2), own->model, options, &tuner, NULL));
  for (int number = 0; number < kTrials; number++) {
    if (number == lc_tuner_trial_count(tuner)) {
      CHECK_OK(lc_tuner_propose(tuner, kBatch, NULL));
    }
    const lc_trial trial = lc_tuner_trial(tuner, number);
    own->fingerprints[number] = trial.fingerprint;
    CHECK((trial.predicted_seconds > 1e-3) == (number >= kBatch));
    const double seconds = 1e-2 * (double)(1 + trial.fingerprint % 3);
    CHECK_OK(lc_tuner_report(tuner, number, LC_TIMED, seconds, NULL));
  }
  lc_tuner_destroy(tuner);
  return NULL;
}

static void test_tuners_learn_alike_on_any_threads(const lc_model *model) {
  run runs[] = {{.model = model, .threads = 1}, {.model = model, .threads = 3}};
  pthread_t other;
  CHECK(pthread_create(&other, NULL, search, &runs[0]) == 0);
  search(&runs[1]);
  CHECK(pthread_join(other, NULL) == 0);
  CHECK(memcmp(runs[0].fingerprints, runs[1].fingerprints, sizeof runs[0].fingerprints) == 0);
}

static void test_times_rank_before_predictions(const lc_model *model) {
  lc_tuner *tuner = NULL;
  CHECK_OK(create(kStartInside, test_device(2), model, quick, &tuner, NULL));
  int order[6] = {0};
  CHECK_EQUAL(lc_tuner_rank(tuner, order, 6), 0);
  CHECK_OK(lc_tuner_propose(tuner, 6, NULL));
  CHECK_OK(lc_tuner_report(tuner, 0, LC_FAILED, 0, NULL));
  CHECK_OK(lc_tuner_report(tuner, 1, LC_TIMED, 1, NULL));
  CHECK_OK(lc_tuner_report(tuner, 1, LC_TIMED, 3, NULL));
  CHECK_OK(lc_tuner_report(tuner, 2, LC_TIMED_OUT, 0, NULL));
  CHECK_OK(lc_tuner_report(tuner, 5, LC_TIMED, 2, NULL));
  CHECK(lc_tuner_report(tuner, 5, LC_TIMED, NAN, NULL) == LC_INVALID);
  CHECK(lc_tuner_report(tuner, 6, LC_TIMED, 1, NULL) == LC_INVALID);
  CHECK(lc_tuner_transcribe(tuner, -1, NULL, NULL) == LC_INVALID);
  CHECK(lc_tuner_propose(tuner, 0, NULL) == LC_INVALID);
  CHECK_EQUAL(lc_tuner_trial(tuner, 6).predicted_seconds, 0);
  CHECK_EQUAL(lc_tuner_rank(tuner, order, 6), 4);
  CHECK(order[0] == 5 && order[1] == 1 && order[2] + order[3] == 3 + 4);
  CHECK(lc_tuner_trial(tuner, order[2]).predicted_seconds <=
        lc_tuner_trial(tuner, order[3]).predicted_seconds);
  int best = -1;
  CHECK(lc_tuner_rank(tuner, &best, 0) == 0 && best == -1);
  CHECK(lc_tuner_rank(tuner, &best, 1) == 1 && best == 5);
  lc_tuner_destroy(tuner);
}

int main(int count, char **arguments) {
  lc_model *model = lc_model_create(LC_CPU, LC_ENCODER_TERMS, 0);
  if (count > 1 && strcmp(arguments[1], "threads") == 0) {
    test_tuners_learn_alike_on_any_threads(model);
    lc_model_destroy(model);
    return 0;
  }
  test_a_definition_is_the_kernel_that_tvm_would_give();
  test_each_form_is_searched_or_refused(model);
  test_a_gpu_is_searched();
  test_constants_are_parameters_that_are_only_read(model);
  test_instructions_choose_intrinsics();
  test_times_rank_before_predictions(model);
  lc_model_destroy(model);
  return 0;
}
