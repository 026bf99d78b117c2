// Compiling kernels into built/, each in a child of its own. What is there is not compiled again.
#ifndef LOOPCAST_BUNDLE_BUILD_H
#define LOOPCAST_BUNDLE_BUILD_H

#include <sys/types.h>

#include "bundle/bundle.h"
#include "cuda/compiler.h"

typedef struct lc_builder {
  bool is_gpu;
  lc_cuda_compiler nvrtc;
} lc_builder;

// How a kernel has fared. It has a fixed size, so that processes can share it.
typedef struct lc_outcome {
  char failure[16];  // Empty, or as a measurement's.
  lc_error detail;
  double build_seconds;
  bool is_checked;
  double error;
} lc_outcome;

void lc_outcome_fail(lc_outcome *outcome, const char *failure, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// For a child's status from `wait`, as in "killed by Segmentation fault".
void lc_outcome_crash(lc_outcome *outcome, const char *failure, int status);

// Forks a child that ends when its parent does.
pid_t lc_start_child(void);

// It tries the compiler out, so that a broken one is not taken for bad kernels.
LC_CHECKED lc_status lc_builder_open(lc_builder *builder, const lc_bundle *bundle, lc_error *error);

// Of the machine code: a cubin, or a shared library.
void lc_built_path(const lc_builder *builder, const lc_bundle_kernel *kernel,
                   char path[LC_PATH_BYTES]);
// False if it has yet to be compiled. Otherwise `outcome` gets the time and any failure.
bool lc_find_built(const lc_builder *builder, const lc_bundle_kernel *kernel, lc_outcome *outcome);

// A child's whole work. Gives its exit status, which is 0 for a kernel that does not compile too.
int lc_build(const lc_builder *builder, const lc_bundle_kernel *kernel, double timeout);
// Once that child has ended with this status from `wait`.
LC_CHECKED lc_status lc_build_ended(const lc_builder *builder, const lc_bundle_kernel *kernel,
                                    int status, lc_error *error);

#endif
