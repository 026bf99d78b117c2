// Searches for the best schedule of a matrix product on this CPU.
//
//   cc search_matmul.c $(pkg-config --cflags --libs loopcast) -o search_matmul
//   ./search_matmul $(pkg-config --variable=weights loopcast)/cpu.safetensors "python
//   time_matmul.py"
//
// The command gets a trial's JSON in the variable TRIAL, and prints its time in seconds. Without
// one, nothing is measured and the cost model alone chooses.
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L  // NOLINT(*reserved-identifier*): for popen and setenv.
#endif
#include <loopcast/explain.h>
#include <loopcast/search.h>
#include <stdio.h>
#include <stdlib.h>

enum { kSize = 256, kRounds = 3, kBatch = 2 };

static lc_buffer *add_matrix(lc_nest *nest, const char *name) {
  const int64_t shape[] = {kSize, kSize};
  return lc_nest_add_buffer(nest, name, LC_FLOAT32, LC_SCOPE_PARAMETER, 2, shape);
}

static lc_expr *open_loop(lc_nest *nest, const char *name) {
  return lc_nest_open_loop(nest, name, LC_LOOP_SERIAL, lc_expr_integer(nest, kSize), -1);
}

// C = A B, as it is defined.
static void define_product(lc_nest *nest) {
  lc_buffer *a = add_matrix(nest, "A");
  lc_buffer *b = add_matrix(nest, "B");
  lc_buffer *c = add_matrix(nest, "C");
  lc_expr *i = open_loop(nest, "i");
  lc_expr *j = open_loop(nest, "j");
  lc_expr *element[] = {i, j};
  lc_expr *zero = lc_expr_constant(nest, LC_FLOAT32, 0);
  lc_nest_add_block(nest, "start", lc_expr_store(nest, c, element, NULL, zero));
  lc_expr *k = open_loop(nest, "k");
  lc_expr *product =
      lc_expr_binary(nest, LC_OP_MUL, LC_FLOAT32, lc_expr_load(nest, a, (lc_expr *[]){i, k}, NULL),
                     lc_expr_load(nest, b, (lc_expr *[]){k, j}, NULL));
  lc_expr *sum =
      lc_expr_binary(nest, LC_OP_ADD, LC_FLOAT32, lc_expr_load(nest, c, element, NULL), product);
  lc_nest_add_block(nest, "C", lc_expr_store(nest, c, element, NULL, sum));
  for (int depth = 0; depth < 3; depth++) {
    lc_nest_close_loop(nest);
  }
}

// Gives 0 if the command fails.
static double time_with(const char *command, const char *json) {
  // NOLINTNEXTLINE(*GenericTaint,*command-processor): running the user's command is its job.
  FILE *output = setenv("TRIAL", json, 1) == 0 ? popen(command, "r") : NULL;
  char line[64];
  const double seconds = output && fgets(line, sizeof line, output) ? strtod(line, NULL) : 0;
  return output && pclose(output) == 0 ? seconds : 0;
}

static lc_status measure(lc_tuner *tuner, int number, const char *command, lc_error *error) {
  char *json = NULL;
  const lc_status status = lc_tuner_transcribe(tuner, number, &json, error);
  if (status != LC_OK) {
    return status;
  }
  const double seconds = time_with(command, json);
  free(json);
  printf("Trial %d: %.3g ms predicted, ", number,
         1e3 * lc_tuner_trial(tuner, number).predicted_seconds);
  printf(seconds > 0 ? "%.3g ms measured\n" : "and it failed\n", 1e3 * seconds);
  return lc_tuner_report(tuner, number, seconds > 0 ? LC_TIMED : LC_FAILED, seconds, error);
}

static lc_status search(lc_tuner *tuner, const char *command, lc_error *error) {
  lc_status status = LC_OK;
  for (int round = 0; status == LC_OK && round < (command ? kRounds : 1); round++) {
    int number = lc_tuner_trial_count(tuner);
    status = lc_tuner_propose(tuner, kBatch, error);
    for (; command && status == LC_OK && number < lc_tuner_trial_count(tuner); number++) {
      status = measure(tuner, number, command, error);
    }
  }
  return status;
}

static bool show_best(const lc_tuner *tuner, const lc_model *model, const lc_device *device,
                      lc_nest *nest, lc_error *error) {
  int best = 0;
  if (!lc_tuner_rank(tuner, &best, 1)) {
    *error = (lc_error){"every trial failed"};
    return false;
  }
  lc_explanation *made = NULL;
  if (lc_tuner_apply(tuner, best, nest, error) != LC_OK ||
      lc_explain(model, nest, device, &made, error) != LC_OK) {
    return false;
  }
  printf("The best is trial %d:\n", best);
  for (int n = 0; n < made->line_count; n++) {
    printf("%*s%s\n", 2 + 2 * made->lines[n].depth, "", made->lines[n].text);
  }
  lc_explanation_destroy(made);
  return true;
}

int main(int count, char **arguments) {
  if (count != 2 && count != 3) {
    fprintf(stderr, "Usage: search_matmul PREFIX/share/loopcast/cpu.safetensors [COMMAND]\n");
    return EXIT_FAILURE;
  }
  const char *command = arguments[2];
  const lc_device device = {.kind = LC_CPU, .cpu = lc_cpu_local()};
  const lc_tuner_options options = {.budget = command ? kRounds * kBatch : 0};
  lc_error error = {"out of memory"};
  lc_model *model = NULL;
  lc_tuner *tuner = NULL;
  lc_nest *nest = lc_nest_create();
  if (nest) {
    define_product(nest);
  }
  const bool succeeded = nest && lc_model_load(arguments[1], &model, &error) == LC_OK &&
                         lc_tuner_create(nest, &device, model, &options, &tuner, &error) == LC_OK &&
                         search(tuner, command, &error) == LC_OK &&
                         show_best(tuner, model, &device, nest, &error);
  if (!succeeded) {
    fprintf(stderr, "%s\n", error.message);
  }
  lc_tuner_destroy(tuner);
  lc_model_destroy(model);
  lc_nest_destroy(nest);
  return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
