#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "bundle/measure.h"

// No right kernel gives so many random bytes back by chance.
enum { kUntouchedBytes = 16 };

static lc_status read_expected(lc_checker *checker, int tensor, lc_error *error) {
  const lc_expected *expected = &checker->round->expected[tensor];
  LC_TRY(lc_read_stored(expected->file, &checker->expected[tensor], error));
  const int64_t *places = (const int64_t *)checker->expected[tensor].data;
  for (int64_t i = 0; i < expected->count; i++) {
    if (places[i] < (i ? places[i - 1] + 1 : 0) ||
        places[i] >= checker->batch->tensors[tensor].count) {
      return LC_FAIL(error, LC_INVALID, "%s is not as loopcast writes it", expected->file);
    }
  }
  return LC_OK;
}

lc_status lc_checker_begin(lc_checker *checker, const lc_bundle_device *device,
                           const lc_batch *batch, int round, lc_error *error) {
  *checker = (lc_checker){device, batch, &batch->rounds[round], .arena = {0}};
  checker->drawn = LC_NEW(&checker->arena, void *, batch->tensor_count + 1);
  checker->expected = LC_NEW(&checker->arena, lc_text, batch->tensor_count + 1);
  LC_TRY(checker->drawn && checker->expected ? LC_OK : LC_OUT_OF_MEMORY(error));
  size_t most = 0;
  for (int i = 0; i < batch->tensor_count; i++) {
    const lc_bundle_tensor *tensor = &batch->tensors[i];
    most = lc_tensor_bytes(tensor) > most ? lc_tensor_bytes(tensor) : most;
    checker->drawn[i] = malloc(lc_tensor_bytes(tensor) + 1);
    LC_TRY(checker->drawn[i] ? LC_OK : LC_OUT_OF_MEMORY(error));
    lc_value_style style = batch->style;
    style.seed = i;
    style.is_tied = checker->round->is_tied;
    lc_draw_values(tensor->type, style, tensor->count, checker->drawn[i]);
    LC_TRY(device->write(i, checker->drawn[i], error));
    LC_TRY(checker->round->expected[i].file ? read_expected(checker, i, error) : LC_OK);
  }
  checker->scratch = malloc(most + 1);
  return checker->scratch ? LC_OK : LC_OUT_OF_MEMORY(error);
}

// A sample may miss a small tile that a kernel leaves out. Its random first values show it, unless
// the reference leaves elements as they were too.
static bool leaves_a_gap(const lc_checker *checker, int number) {
  const lc_bundle_tensor *tensor = &checker->batch->tensors[number];
  const lc_expected *expected = &checker->round->expected[number];
  const char *drawn = checker->drawn[number];
  const bool is_telling = expected->is_overwritten && tensor->type.kind >= LC_VALUE_FLOAT &&
                          !checker->round->is_tied && expected->count < tensor->count;
  for (size_t at = 0; is_telling && at + kUntouchedBytes <= lc_tensor_bytes(tensor);
       at += kUntouchedBytes) {
    if (memcmp((const char *)checker->scratch + at, drawn + at, kUntouchedBytes) == 0) {
      return true;
    }
  }
  return false;
}

// The places ascend, so the sample can be gathered at the start of the scratch memory.
static double sample_error(const lc_checker *checker, int number) {
  const lc_value_type type = checker->batch->tensors[number].type;
  const int64_t count = checker->round->expected[number].count;
  const int64_t *places = (const int64_t *)checker->expected[number].data;
  char *actual = checker->scratch;
  for (int64_t i = 0; i < count; i++) {
    memmove(actual + i * type.bytes, actual + places[i] * type.bytes, type.bytes);
  }
  return lc_relative_error(type, actual, places + count, count, 0);
}

lc_status lc_check_kernel(lc_checker *checker, int kernel, double *worst, lc_error *error) {
  LC_TRY(checker->device->call(kernel, error));
  for (int i = 0; i < checker->batch->tensor_count; i++) {
    LC_TRY(checker->device->read(i, checker->scratch, error));
    if (checker->round->expected[i].file) {
      *worst = fmax(*worst, leaves_a_gap(checker, i) ? INFINITY : sample_error(checker, i));
    } else if (memcmp(checker->scratch, checker->drawn[i],
                      lc_tensor_bytes(&checker->batch->tensors[i])) != 0) {
      *worst = INFINITY;
    } else {
      continue;
    }
    LC_TRY(checker->device->write(i, checker->drawn[i], error));
  }
  return LC_OK;
}

void lc_checker_end(lc_checker *checker) {
  for (int i = 0; checker->drawn && checker->expected && i < checker->batch->tensor_count; i++) {
    free(checker->drawn[i]);
    free(checker->expected[i].data);
  }
  free(checker->scratch);
  lc_arena_release(&checker->arena);
}
