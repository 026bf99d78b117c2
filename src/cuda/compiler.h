// NVRTC, of CUDA 12 or 13. It is opened at run time, so all else builds and loads without CUDA.
// Every kernel that is checked, timed or published is compiled here, with the same options.
#ifndef LOOPCAST_CUDA_COMPILER_H
#define LOOPCAST_CUDA_COMPILER_H

#include <stddef.h>

#include "base/text.h"
#include "loopcast/status.h"

enum { LC_MOST_CUDA_FOLDERS = 8, LC_CUDA_PATH_BYTES = 4096 };

// It needs no release: NVRTC stays loaded. Any number of threads may compile with it.
typedef struct lc_cuda_compiler {
  void *library;
  int major;
  int minor;
  char includes[LC_MOST_CUDA_FOLDERS][LC_CUDA_PATH_BYTES];  // Options that name its headers.
  int include_count;
} lc_cuda_compiler;

// Takes the installation in CUDA_HOME, if that is set. Otherwise it tries `folder` unless that is
// NULL, that of the nvcc on the PATH, the loader's own search, and /usr/local/cuda. An installation
// has `lib` or `lib64`, and `include`.
LC_CHECKED lc_status lc_cuda_compiler_open(lc_cuda_compiler *compiler, const char *folder,
                                           lc_error *error);

// Fails unless it compiles for `arch`, which is such as "sm_90". CUDA 13 has dropped sm_70.
LC_CHECKED lc_status lc_cuda_compiler_require(const lc_cuda_compiler *compiler, const char *arch,
                                              lc_error *error);

// The owner frees each with lc_cuda_code_release.
typedef struct lc_cuda_code {
  lc_text cubin;
  lc_text ptx;
  lc_text log;  // With what ptxas says of registers, stack and spills.
} lc_cuda_code;

// `source` is as TVM writes it, and `arch` is such as "sm_90". On failure `code` is empty, and the
// message has the compiler's first error.
LC_CHECKED lc_status lc_cuda_compile(const lc_cuda_compiler *compiler, const char *source,
                                     const char *arch, lc_cuda_code *code, lc_error *error);
void lc_cuda_code_release(lc_cuda_code *code);

#endif
