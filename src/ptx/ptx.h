// Runs CUDA kernels on the CPU, from their PTX, to find out whether they are right. It gives no
// times. A race shows whatever the order of the threads, because every cell of memory remembers who
// touched it since the last barrier.
//
// Reading guide:
// - program.h is the decoded form. module.c finds the kernels in the text, body.c reads one,
//   opcodes.c says which instructions are known, and registers.c packs its registers.
// - machine.h is the state of a thread block. block.c schedules its warps, and each other file that
//   includes it carries out one family of instructions.
// - memory.h is global memory. launch.c runs a launch's blocks, and run.c decides which, with the
//   help of footprint.c.
#ifndef LOOPCAST_PTX_PTX_H
#define LOOPCAST_PTX_PTX_H

#include <stdbool.h>
#include <stddef.h>

#include "cuda/plan.h"
#include "loopcast/status.h"

typedef struct lc_ptx_module lc_ptx_module;

// Copies the text. A kernel is decoded when it is first launched, so a module serves one thread at
// a time. The caller destroys it.
LC_CHECKED lc_status lc_ptx_module_create(const char *text, size_t length, lc_ptx_module **module,
                                          lc_error *error);
void lc_ptx_module_destroy(lc_ptx_module *module);
bool lc_ptx_has_kernel(const lc_ptx_module *module, const char *name);

typedef enum lc_ptx_verdict {
  LC_PTX_RAN,       // No fault was seen. Whether the values are right is for the caller to see.
  LC_PTX_FAULT,     // A race, a bad access, or a launch that a GPU would refuse.
  LC_PTX_UNJUDGED,  // It has an unknown instruction, or takes too long.
} lc_ptx_verdict;

// What is known of an element after a run.
enum { LC_PTX_NOT_RUN, LC_PTX_UNTOUCHED, LC_PTX_WRITTEN };

typedef struct lc_ptx_tensor {
  void *data;
  int element_bytes;
  int rank;  // The shape only tells which blocks are at its edges. It may be left out.
  const int64_t *shape;
  uint8_t *states;  // If it is not NULL, it gets one of the above for each element.
} lc_ptx_tensor;

// Work is counted in units of about a nanosecond, so the same blocks run on every machine.
typedef struct lc_ptx_options {
  double whole_work;     // Launches run whole while they fit in this,
  double sample_work;    // and this is spent on a sample of the blocks of those that follow.
  double most_work;      // Past this, the verdict is LC_PTX_UNJUDGED.
  int64_t shared_bytes;  // The most that the GPU gives a block.
  int threads;
  uint64_t seed;
  bool counts_banks;
} lc_ptx_options;

// Requests to shared memory, in the first block of each launch. One with no bank conflict takes one
// pass.
typedef struct lc_ptx_banks {
  int64_t requests;
  int64_t passes;
} lc_ptx_banks;

typedef struct lc_ptx_report {
  lc_ptx_verdict verdict;
  lc_error reason;  // For a verdict other than LC_PTX_RAN.
  int64_t blocks;
  int64_t blocks_run;
  double work;
  lc_ptx_banks matrix_banks;  // Of ldmatrix and stmatrix.
  lc_ptx_banks other_banks;
} lc_ptx_report;

// Carries the plan out on `tensors`. Each kernel is taken from the first module that has it. What
// is wrong with a kernel is a verdict, and no error.
LC_CHECKED lc_status lc_ptx_run(lc_ptx_module *const *modules, int module_count,
                                const lc_plan *plan, const lc_ptx_tensor *tensors,
                                const lc_ptx_options *options, lc_ptx_report *report,
                                lc_error *error);

#endif
