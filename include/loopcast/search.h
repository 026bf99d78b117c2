// The search: from an unscheduled nest and a device to its best schedules.
//
// A tuner proposes trials, the caller builds and times them, and reports each time back. Later
// proposals learn from those times. With none reported, they are the cost model's best.
//
//   lc_tuner_create(nest, &device, model, &options, &tuner, error);
//   while there is time:
//     lc_tuner_propose(tuner, 4, error);
//     for each new trial: lc_tuner_transcribe, build and time it, lc_tuner_report
//   lc_tuner_rank(tuner, &best, 1);
//
// A call that takes a tuner without `const` must be the only call on it. The others may run in any
// number of threads at once. Tuners are independent of each other, and may share a model.
// Proposals depend on the seed and on what is reported, and not on the number of threads.
#ifndef LOOPCAST_SEARCH_H
#define LOOPCAST_SEARCH_H

#include "loopcast/model.h"

typedef struct lc_tuner lc_tuner;

// The most trials that one call proposes.
enum { LC_MAX_BATCH = 64 };

// A zeroed struct gives the defaults.
typedef struct lc_tuner_options {
  // For a CPU, LLVM's features with commas between, as in "avx2,fma"; NULL for this machine's.
  // For a GPU, its architecture, as in "sm_80". Only "sm_90a" brings wgmma.
  const char *instructions;
  // Bits, by the order in which buffers were added, of parameters whose values are known when the
  // kernel is built. Packing those costs a schedule nothing.
  uint64_t constants;
  // The number of trials that the caller means to time, or 0. Given that, one trial is a random
  // control, and the last ones try the neighbours of the fastest. It is no limit.
  int budget;
  int threads;    // That the search itself runs on; 0 for one. They end before each call returns.
  double effort;  // Scales the time that a proposal takes, up to 10,000; 0 for 1.
  uint64_t seed;
} lc_tuner_options;

// How the measuring of a trial ended.
typedef enum lc_outcome {
  LC_TIMED,
  LC_TIMED_OUT,  // Its run was stopped for taking too long, which bounds its time from below.
  LC_FAILED,     // It did not build, crashed or was wrong. That says nothing of its time.
} lc_outcome;

typedef struct lc_trial {
  uint64_t fingerprint;      // Of its nest. No two trials of a tuner have the same.
  double predicted_seconds;  // By the model, as the reports before its proposal corrected it.
  bool is_reported;
  lc_outcome outcome;  // Once it is reported.
  double seconds;      // 0 unless it was timed.
} lc_trial;

// The nest is a definition, and is not finished yet, since the canonical form merges its axes:
// - Each block stores a whole buffer, which no other does, in serial loops of its own with fixed
//   extents. A loop of one iteration is no axis. Blocks have different names.
// - A reduction is a block that stores a constant, and then one that adds to that element, or takes
//   a product, minimum or maximum with it. These two may share outer loops.
// - No block is under a condition, and no index depends on data. LC_OP_BRANCH gives padding.
// Any other nest is refused, with the reason.
//
// The tuner borrows the model, which must not change while the tuner lasts, and copies the other
// arguments. `options` may be NULL. On failure `*tuner` is left alone.
LC_CHECKED lc_status lc_tuner_create(const lc_nest *nest, const lc_device *device,
                                     const lc_model *model, const lc_tuner_options *options,
                                     lc_tuner **tuner, lc_error *error);
// Accepts NULL.
void lc_tuner_destroy(lc_tuner *tuner);

// Adds up to `count` trials, which are promising and unlike each other. If it adds none, it finds
// no other program. Trials are numbered from 0. After LC_NO_MEMORY, only destroy the tuner.
LC_CHECKED lc_status lc_tuner_propose(lc_tuner *tuner, int count, lc_error *error);
int lc_tuner_trial_count(const lc_tuner *tuner);
// Zeros if there is no such trial.
lc_trial lc_tuner_trial(const lc_tuner *tuner, int number);

// Trials may be reported in any order, or never, and a second report replaces the first. `seconds`
// counts only with LC_TIMED, and must then be finite and positive. A refusal changes nothing.
LC_CHECKED lc_status lc_tuner_report(lc_tuner *tuner, int number, lc_outcome outcome,
                                     double seconds, lc_error *error);

// Writes the numbers of up to `count` trials, and gives how many. The timed ones come first, from
// the fastest on, and then the unreported ones by their predictions. Failures are left out.
int lc_tuner_rank(const lc_tuner *tuner, int *numbers, int count);

// Replaces what the caller's nest holds with the trial's program, finished, for lc_explain or
// lc_nest_dump. It is independent of the tuner. On failure it is fit only to reset or destroy.
LC_CHECKED lc_status lc_tuner_apply(const lc_tuner *tuner, int number, lc_nest *nest,
                                    lc_error *error);
// The trial as JSON text, which the caller frees: its `trace` of TVM's primitives, `notes` on its
// tiles and layouts, and the `block` of its contraction or null. docs/c-api.md shows how to build
// it. On failure `*json` is left alone.
LC_CHECKED lc_status lc_tuner_transcribe(const lc_tuner *tuner, int number, char **json,
                                         lc_error *error);

#endif
