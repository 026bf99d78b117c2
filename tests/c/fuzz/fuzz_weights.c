// Files of weights, and with them the JSON reader.
#include <string.h>
#include <unistd.h>

#include "fuzz.h"
#include "programs.h"

enum { kSeedRoom = 4096 };

char *make_seed(size_t *size) {
  char path[] = "seed-XXXXXX";
  close(mkstemp(path));
  lc_model *model = lc_model_create(LC_CPU, LC_ENCODER_TERMS, 0);
  CHECK_OK(lc_model_save(model, path, NULL));
  lc_model_destroy(model);
  char *bytes = malloc(kSeedRoom);
  FILE *file = fopen(path, "rb");
  CHECK(bytes && file);
  *size = fread(bytes, 1, kSeedRoom, file);
  fclose(file);
  remove(path);
  return bytes;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static FILE *file;
  static lc_nest *nest;
  if (!file) {
    file = tmpfile();
    nest = make_matmul((matmul){64, 4, 16, LC_LOOP_PARALLEL, LC_LOOP_VECTOR, false});
  }
  CHECK(file && ftruncate(fileno(file), 0) == 0);
  CHECK(pwrite(fileno(file), data, size, 0) == (ssize_t)size);
  char path[32];
  snprintf(path, sizeof path, "/dev/fd/%d", fileno(file));
  lc_model *model = NULL;
  lc_error error;
  if (lc_model_load(path, &model, &error) == LC_OK) {
    check_explanation(model, nest);
    accepted_inputs++;
  } else {
    CHECK(!model && strstr(error.message, path));
  }
  lc_model_destroy(model);
  return 0;
}
