// Runs a tuned library once, without TVM, and so also under an emulator.
//
//   run_library VALUES LIBRARY THREADS kernel NAME    calls a kernel on the values
//   run_library VALUES LIBRARY THREADS model FILE     writes a model's results to the file
//   run_library VALUES LIBRARY THREADS placed COUNT   the last so many values are for its results
//
// It prints the parts of the workspace that the call needed.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/module.h"
#include "runtime/programs/values_file.h"

enum { kValues = 1, kLibrary, kThreads, kMode, kDetail, kWordCount };

static bool write_results(const char *path, lc_tensor_list results) {
  FILE *file = fopen(path, "wb");
  bool is_written = file != NULL;
  for (int i = 0; is_written && i < results.count; i++) {
    is_written = lc_write_tensor(file, &results.items[i]);
  }
  return file && !fclose(file) && is_written;
}

static lc_run_status run_once(const lc_module *module, lc_values_file file, char **words,
                              lc_run_error *error) {
  const long wanted = strcmp(words[kMode], "placed") ? 0 : strtol(words[kDetail], NULL, 10);
  int placed = 0;
  while (placed < wanted && placed < file.count) {
    placed++;
  }
  const int count = file.count - placed;
  lc_tensor_list results = {placed ? file.values[count].pointer : NULL, placed};
  char workspace[LC_RUN_ALIGNMENT];
  lc_memory_plan plan = {0};
  lc_call call;
  if (lc_call_begin(&call, &plan, workspace, (int)strtol(words[kThreads], NULL, 10), error)) {
    return error->status;
  }
  lc_run_status status = lc_module_run(module, &call, file.values, count, &results);
  if (!status && !strcmp(words[kMode], "model") && !write_results(words[kDetail], results)) {
    status = lc_run_fail(error, LC_RUN_FAILED, "Cannot write %s.", words[kDetail]);
  }
  lc_call_end(&call, &plan);
  printf("%zu %zu %zu\n", plan.value_bytes, plan.scratch_bytes, plan.task_bytes);
  return status;
}

int main(int count, char **words) {
  static lc_values_file file;
  if (count != kWordCount || !lc_map_values(words[kValues], &file)) {
    fputs("Give a file of values, a library, its threads, and what to run.\n", stderr);
    return 1;
  }
  // NOLINTNEXTLINE(*GenericTaint): running the caller's library is this program's job.
  void *library = dlopen(words[kLibrary], RTLD_LAZY);
  if (!library) {
    fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  lc_module module;
  lc_run_error error = {0};
  const char *kernel = strcmp(words[kMode], "kernel") ? NULL : words[kDetail];
  const bool has_failed = lc_module_open(&module, dlsym, library, kernel, &error) ||
                          run_once(&module, file, words, &error);
  lc_module_close(&module);
  fputs(error.message, stderr);
  return has_failed;
}
