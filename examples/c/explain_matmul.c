// Scores and explains two loop orders of a matrix product on this CPU, with no Python and no TVM.
//
//   cc explain_matmul.c $(pkg-config --cflags --libs loopcast) -o explain_matmul
//   ./explain_matmul $(pkg-config --variable=weights loopcast)/cpu.safetensors
#include <loopcast/explain.h>
#include <stdio.h>
#include <stdlib.h>

enum { kSize = 512, kCausesShown = 3 };

static lc_buffer *add_matrix(lc_nest *nest, const char *name) {
  const int64_t shape[] = {kSize, kSize};
  return lc_nest_add_buffer(nest, name, LC_FLOAT32, LC_SCOPE_PARAMETER, 2, shape);
}

static lc_expr *load(lc_nest *nest, lc_buffer *matrix, lc_expr *row, lc_expr *column) {
  return lc_expr_load(nest, matrix, (lc_expr *[]){row, column}, NULL);
}

// C += A B. `order` has the letters i, j and k, from the outside in.
static void build_product(lc_nest *nest, const char *order) {
  lc_buffer *a = add_matrix(nest, "A");
  lc_buffer *b = add_matrix(nest, "B");
  lc_buffer *c = add_matrix(nest, "C");
  lc_expr *loops[3] = {NULL};
  for (int depth = 0; depth < 3; depth++) {
    const char name[] = {order[depth], '\0'};
    loops[order[depth] - 'i'] =
        lc_nest_open_loop(nest, name, LC_LOOP_SERIAL, lc_expr_integer(nest, kSize), -1);
  }
  lc_expr *i = loops[0];
  lc_expr *j = loops[1];
  lc_expr *k = loops[2];
  lc_expr *product =
      lc_expr_binary(nest, LC_OP_MUL, LC_FLOAT32, load(nest, a, i, k), load(nest, b, k, j));
  lc_expr *sum = lc_expr_binary(nest, LC_OP_ADD, LC_FLOAT32, load(nest, c, i, j), product);
  lc_nest_add_block(nest, "product", lc_expr_store(nest, c, (lc_expr *[]){i, j}, NULL, sum));
  for (int depth = 0; depth < 3; depth++) {
    lc_nest_close_loop(nest);
  }
}

static lc_status explain(const lc_model *model, lc_nest *nest, const char *order, lc_error *error) {
  lc_nest_reset(nest);
  build_product(nest, order);
  const lc_device device = {.kind = LC_CPU, .cpu = lc_cpu_local()};
  lc_explanation *made = NULL;
  lc_status status = lc_nest_finish(nest, error);
  status = status == LC_OK ? lc_explain(model, nest, &device, &made, error) : status;
  if (status == LC_OK) {
    printf("Loops in the order %s: %.3g ms predicted\n", order, 1e3 * made->seconds);
    for (int n = 0; n < made->cause_count && n < kCausesShown; n++) {
      printf("  %3.0f%%  %s\n", 100 * made->causes[n].seconds / made->seconds,
             made->causes[n].text);
    }
  }
  lc_explanation_destroy(made);
  return status;
}

int main(int count, char **arguments) {
  if (count != 2) {
    fprintf(stderr, "Usage: explain_matmul PREFIX/share/loopcast/cpu.safetensors\n");
    return EXIT_FAILURE;
  }
  lc_error error = {"out of memory"};
  lc_model *model = NULL;
  lc_nest *nest = lc_nest_create();
  const bool succeeded = nest && lc_model_load(arguments[1], &model, &error) == LC_OK &&
                         explain(model, nest, "ijk", &error) == LC_OK &&
                         explain(model, nest, "ikj", &error) == LC_OK;
  if (!succeeded) {
    fprintf(stderr, "%s\n", error.message);
  }
  lc_model_destroy(model);
  lc_nest_destroy(nest);
  return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
