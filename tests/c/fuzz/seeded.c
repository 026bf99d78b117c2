// Runs a fuzz target on damaged copies of its seed. Given a path, it only writes the seed there.
#include <string.h>

#include "base/random.h"
#include "fuzz.h"

enum { kInputs = 4000 };

static void run_damaged(const char *seed, size_t size, lc_random *random) {
  const size_t kept =
      lc_random_below(random, 8) ? size : (size_t)lc_random_below(random, (int)size);
  uint8_t *input = malloc(kept + 1);
  CHECK(input);
  memcpy(input, seed, kept);
  for (int n = 1 << lc_random_below(random, 8); n > 0 && kept; n--) {
    input[lc_random_below(random, (int)kept)] = (uint8_t)lc_random_below(random, n % 2 ? 16 : 256);
  }
  LLVMFuzzerTestOneInput(input, kept);
  free(input);
}

int main(int count, char **arguments) {
  size_t size = 0;
  char *seed = make_seed(&size);
  CHECK(seed);
  if (count > 1) {
    FILE *file = fopen(arguments[1], "wb");
    CHECK(file && fwrite(seed, 1, size, file) == size && fclose(file) == 0);
  } else {
    lc_random random = {1};
    for (int i = 0; i < kInputs; i++) {
      run_damaged(seed, size, &random);
    }
    CHECK(accepted_inputs > kInputs / 200);
  }
  free(seed);
}
