// What the fuzz targets share. Each is built with libFuzzer, and with seeded.c as a plain test.
#ifndef LOOPCAST_TESTS_FUZZ_H
#define LOOPCAST_TESTS_FUZZ_H

#include "check.h"
#include "loopcast/model.h"

// Each target defines these two. The seed is an input that it accepts, which the caller frees.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
char *make_seed(size_t *size);

// Inputs that got past all refusals.
extern long accepted_inputs;

// Finishes the nest. If that succeeds, it must be sound on a CPU and a GPU.
bool check_nest(lc_nest *nest);
// The time is finite and positive, and its causes add up to it.
void check_explanation(const lc_model *model, const lc_nest *nest);

// An input, as a row of choices. Past its end, each is 0.
typedef struct choices {
  const uint8_t *next;
  size_t left;
} choices;

static inline int choose(choices *from, int count) {
  if (!from->left) {
    return 0;
  }
  from->left--;
  return *from->next++ % count;
}

// For targets that take any bytes.
char *make_noise(size_t *size);

#endif
