// Runs an export once on a file of values, as the least considerate caller may: every pointer has
// only its natural alignment, and the workspace is full of NaN. Nothing beside them may be written.
// It prints the size of the workspace.
#include "runtime/programs/check_export.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/programs/values_file.h"

enum { kGuardBytes = 4096, kFilling = 0xFF };

// It stays until the program ends.
static char *guarded(size_t bytes, size_t misalignment) {
  const size_t whole = lc_aligned_bytes(bytes + misalignment + 2 * kGuardBytes);
  char *memory = aligned_alloc(LC_RUN_ALIGNMENT, whole);
  if (!memory) {
    fputs("There is not enough memory.\n", stderr);
    exit(1);
  }
  return (char *)memset(memory, kFilling, whole) + kGuardBytes + misalignment;
}

static bool are_guards_whole(const char *memory, size_t bytes) {
  bool is_whole = true;
  for (size_t i = 0; i < kGuardBytes; i++) {
    is_whole &= *(memory - 1 - i) == (char)kFilling && memory[bytes + i] == (char)kFilling;
  }
  return is_whole;
}

int main(int count, char **words) {
  static lc_values_file file;
  static lc_packed_value *passed;
  static char *workspace;
  if (count != 2 || !lc_map_values(words[1], &file)) {
    fputs("Give a file of values.\n", stderr);
    return 1;
  }
  passed = (lc_packed_value *)guarded((size_t)file.count * sizeof *passed, 0);
  for (int i = 0; i < file.count; i++) {
    passed[i] = file.values[i];
    if (passed[i].type_index == LC_DL_TENSOR_POINTER) {
      const lc_dl_tensor *own = passed[i].pointer;
      passed[i].pointer = guarded(lc_tensor_bytes(own), lc_element_bytes(own));
      memcpy(passed[i].pointer, own->data, lc_tensor_bytes(own));
    }
  }
  workspace = guarded(lc_checked_workspace_bytes(), 1);
  const int status = lc_checked_run(passed, workspace);
  bool is_tidy = are_guards_whole(workspace, lc_checked_workspace_bytes());
  for (int i = 0; i < file.count; i++) {
    if (passed[i].type_index == LC_DL_TENSOR_POINTER) {
      const lc_dl_tensor *own = file.values[i].pointer;
      is_tidy &= are_guards_whole(passed[i].pointer, lc_tensor_bytes(own));
      memcpy(own->data, passed[i].pointer, lc_tensor_bytes(own));
    }
  }
  printf("%zu\n", lc_checked_workspace_bytes());
  if (status || !is_tidy) {
    fputs(status ? lc_checked_message(status) : "It writes outside its arguments.", stderr);
  }
  return status || !is_tidy;
}
