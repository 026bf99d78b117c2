// Runs an exported model that has one input and one output, both float32 and of fixed sizes, and
// prints its best class. The input is a file of raw floats, as NumPy's `tofile` writes it.
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

static float image[NET_INPUT_0_COUNT];
static float scores[NET_OUTPUT_0_COUNT];

static bool read_image(const char *path) {
  FILE *file = fopen(path, "rb");
  const bool is_read = file && fread(image, sizeof image, 1, file) == 1;
  if (file) {
    fclose(file);
  }
  return is_read;
}

int main(int count, char **words) {
  if (count != 2 || !read_image(words[1])) {
    fprintf(stderr, "Give a file of %zu floats.\n", NET_INPUT_0_COUNT);
    return 2;
  }
  // One workspace serves any number of calls, one after the other.
  void *workspace = malloc(net_workspace_bytes());
  const int status = net_run(image, scores, workspace);
  free(workspace);
  if (status != NET_OK) {
    fprintf(stderr, "%s\n", net_error_message(status));
    return 1;
  }
  size_t best = 0;
  for (size_t i = 1; i < NET_OUTPUT_0_COUNT; i++) {
    best = scores[i] > scores[best] ? i : best;
  }
  printf("The best score is at %zu, with %g.\n", best, scores[best]);
  return 0;
}
