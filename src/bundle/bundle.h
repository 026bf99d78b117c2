// The runner of bundles: a program that compiles, checks and times kernels where there is no TVM.
// It works in the bundle's folder. docs/measuring.md has its use, and docs/formats.md the files.
//
// Reading guide:
// - This header is what a bundle says. read.c reads that, and results.c what has been measured.
// - supervisor.c, which main.c starts, runs no kernel and never starts CUDA. Its children do all
//   that may crash or hang: those of build.c compile, and one at a time measures (measure.c).
// - device.h is what measuring needs of a device. gpu.c and cpu.c give it, and runtime.c stands in
//   for what a CPU kernel calls of TVM.
// - calibration.c keeps the machine's measured costs. gpu_probes.c measures a GPU's.
//
// A kernel is checked against a sample of its reference's outputs. Its inputs must stay as they
// were, and if the reference writes all of a float output, so must it. No final is held, so every
// trial is timed as long as a finalist would be.
#ifndef LOOPCAST_BUNDLE_BUNDLE_H
#define LOOPCAST_BUNDLE_BUNDLE_H

#include "base/arena.h"
#include "base/race.h"
#include "base/text.h"
#include "check/values.h"
#include "cuda/plan.h"

// Keep the format in step with python/loopcast/bundles/folder.py.
enum { LC_BUNDLE_FORMAT = 1, LC_HASH_DIGITS = 16, LC_PATH_BYTES = 256 };

typedef struct lc_bundle_tensor {
  lc_value_type type;
  int rank;
  int64_t *shape;
  int64_t count;
} lc_bundle_tensor;

static inline size_t lc_tensor_bytes(const lc_bundle_tensor *tensor) {
  return (size_t)tensor->count * tensor->type.bytes;
}

// A sample of an output. An input has no file, and must stay as it was.
typedef struct lc_expected {
  const char *file;  // With `count` places of 64 bits, and then their values.
  int64_t count;
  bool is_overwritten;  // The reference writes all of it.
} lc_expected;

// One set of values to check kernels on.
typedef struct lc_check_round {
  bool is_tied;
  lc_expected *expected;  // For each tensor.
} lc_check_round;

typedef struct lc_bundle_kernel {
  const char *code;  // CUDA source, or an object.
  double timeout;    // Of a call.
  // For a GPU. The plan's first launches may pack a constant, and are no part of a time.
  const char *arch;
  lc_plan plan;
  int packing_launches;
  // For a CPU. If `packed` is not negative, the kernel takes that tensor as `packing` rewrites it.
  const char *symbol;
  int packed;
  const char *packing;
  lc_bundle_tensor packed_form;
} lc_bundle_kernel;

// Kernels of one workload, which are timed in turn.
typedef struct lc_batch {
  const char *name;
  const char *series;  // Batches of one series share a reference, so that their times compare.
  int threads;
  lc_race effort;
  double build_timeout;
  double tolerance;
  lc_value_style style;
  lc_bundle_tensor *tensors;
  int tensor_count;
  lc_check_round *rounds;
  int round_count;
  lc_bundle_kernel *kernels;
  int kernel_count;
  // From the results:
  bool is_measured;
  int winner;  // Its fastest kernel, or -1.
} lc_batch;

typedef struct lc_bundle {
  lc_arena arena;
  bool is_gpu;
  const char *machine;  // As in sm_90 or x86_64.
  lc_batch *batches;
  int batch_count;
  int most_kernels;  // In a batch.
} lc_bundle;

// The caller frees `text->data`, also on failure.
LC_CHECKED lc_status lc_read_file(const char *path, lc_text *text, lc_error *error);
// The same for one in files/, whose name is its hash. A damaged one is LC_INVALID.
LC_CHECKED lc_status lc_read_stored(const char *name, lc_text *text, lc_error *error);
// A kill leaves all of the file or none.
LC_CHECKED lc_status lc_write_file(const char *path, const void *bytes, size_t count,
                                   lc_error *error);

// It checks every file. The caller releases the arena, also on failure.
LC_CHECKED lc_status lc_bundle_read(lc_bundle *bundle, lc_error *error);

// Opens the results for this process and its children alone, and marks the batches that they hold.
LC_CHECKED lc_status lc_results_open(lc_bundle *bundle, int *descriptor, lc_error *error);
// Marks the batches that have been added since. `damaged` gets the number of lines that are.
LC_CHECKED lc_status lc_results_read(lc_bundle *bundle, int *damaged, lc_error *error);
// `batch` has its winner.
LC_CHECKED lc_status lc_results_add(int descriptor, const lc_batch *batch, const lc_text *json,
                                    lc_error *error);

#endif
