// Runs a few lines of PTX as the body of a kernel with two buffers of words.
#ifndef LOOPCAST_TESTS_PTX_KERNELS_H
#define LOOPCAST_TESTS_PTX_KERNELS_H

#include <string.h>

#include "base/text.h"
#include "check.h"
#include "ptx/ptx.h"

enum { kWords = 4096 };

// A body finds its thread in %t, its block in %b, and its place among all threads in %i. It finds
// the addresses of that word of each buffer in %in and %out, and its own word of `tile` in %s.
static inline void add_kernel(lc_text *text, const char *name, const char *body) {
  lc_text_add(text,
              ".visible .entry %s(.param .u64 from, .param .u64 to) {\n"
              ".reg .b32 %%t, %%b, %%i, %%s, %%r<16>; .reg .b64 %%in, %%out, %%d<8>;\n"
              ".reg .b16 %%h<8>; .reg .pred %%p<4>; .shared .align 16 .b8 tile[1024];\n"
              "mov.u32 %%t, %%tid.x; mov.u32 %%b, %%ctaid.x; mov.u32 %%i, %%ntid.x;\n"
              "mad.lo.u32 %%i, %%i, %%b, %%t; mul.wide.u32 %%d0, %%i, 4;\n"
              "ld.param.u64 %%in, [from]; add.u64 %%in, %%in, %%d0;\n"
              "ld.param.u64 %%out, [to]; add.u64 %%out, %%out, %%d0;\n"
              "mov.u32 %%s, tile; mad.lo.u32 %%s, %%t, 4, %%s;\n%s\nret;\n}\n",
              name, body);
}

typedef struct trial {
  uint32_t in[kWords];
  uint32_t out[kWords];
  uint8_t states[kWords];  // Of `out`.
  lc_ptx_report report;
} trial;

static const lc_ptx_options kWhole = {1e18, 0, 1e8, 48 << 10, 2, 0, true};

// Buffer 0 is `in`, 1 is `out`, and 2 is a workspace of the same size.
static inline void run_text(const char *text, size_t length, lc_launch *launches, int count,
                            lc_ptx_options options, trial *run) {
  int64_t sizes[] = {sizeof run->in, sizeof run->out, sizeof run->out};
  const int64_t shape[] = {kWords};
  const lc_ptx_tensor tensors[] = {{run->in, 4, 1, shape, NULL},
                                   {run->out, 4, 1, shape, run->states}};
  lc_ptx_module *module = NULL;
  CHECK_OK(lc_ptx_module_create(text, length, &module, NULL));
  CHECK_OK(lc_ptx_run(&module, 1, &(lc_plan){sizes, 2, 3, launches, count}, tensors, &options,
                      &run->report, NULL));
  lc_ptx_module_destroy(module);
}

static inline void run_body(const char *body, int blocks, int threads, lc_ptx_options options,
                            trial *run) {
  lc_text text = {0};
  add_kernel(&text, "only", body);
  lc_kernel_argument arguments[] = {{0, 8, 0}, {1, 8, 0}};
  lc_launch launch = {"only", {blocks, 1, 1}, {threads, 1, 1}, 0, arguments, 2};
  run_text(text.data, text.length, &launch, 1, options, run);
  free(text.data);
}

// With each word of `in` set to its place plus one.
static inline trial *fresh_trial(void) {
  static trial run;
  memset(&run, 0, sizeof run);
  for (int i = 0; i < kWords; i++) {
    run.in[i] = i + 1;
  }
  return &run;
}

static inline void check_verdict(const trial *run, lc_ptx_verdict verdict, const char *reason,
                                 const char *body) {
  if (run->report.verdict != verdict || !strstr(run->report.reason.message, reason)) {
    fprintf(stderr, "%s\ngives verdict %d: %s\n", body, run->report.verdict,
            run->report.reason.message);
    abort();
  }
}

#endif
