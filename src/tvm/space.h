// A workload and its sketches, read from TVM: the workload in read_kernel.c, and the traces in
// read_sketch.c. mappings.c adds our own. Python holds a space as a pointer, from create_space
// until destroy_space.
#ifndef LOOPCAST_TVM_SPACE_H
#define LOOPCAST_TVM_SPACE_H

#include "schedule/trace.h"
#include "tensorize/mapping.h"
#include "tvm/ffi.h"

typedef struct lc_space {
  lc_kernel kernel;     // Its nest's arena holds the sketches too.
  lc_sketch *sketches;  // TVM's, then the mappings'.
  int sketch_count;
  lc_mappings mappings;
} lc_space;

// `*obstacle` gets the reason if the primitives cannot take the workload, and else NULL.
LC_CHECKED lc_status lc_read_kernel(TVMFFIAny source, lc_kernel *kernel, const char **obstacle,
                                    lc_error *error);

// Fills a sketch and its trace in, from instructions in TVM's JSON form and the names of
// post-processors. Both come zeroed, but for the sketch's kernel and that kernel's obstacle.
LC_CHECKED lc_status lc_read_sketch(lc_ffi_list_view instructions, lc_ffi_list_view postprocessors,
                                    lc_gpu_limits limits, lc_sketch *sketch, lc_trace *trace,
                                    lc_error *error);

// Appends the mappings' sketches. `request` is [bits of the intrinsics that the target has,
// breadth, device description, target].
LC_CHECKED lc_status lc_add_mappings(lc_space *space, lc_ffi_list_view request,
                                     lc_gpu_limits limits, lc_error *error);
// The sketch of the first two arguments: a space, and a number.
LC_CHECKED lc_status lc_find_sketch(const TVMFFIAny *args, const lc_sketch **sketch,
                                    lc_error *error);

// Decisions in TVM's JSON form: pairs of an instruction's position and its decision.
LC_CHECKED lc_status lc_ffi_make_decisions(const lc_sketch *sketch, const int64_t *decisions,
                                           TVMFFIAny *result, lc_error *error);
// Those that are not listed become undecided.
void lc_read_decisions(const lc_sketch *sketch, lc_ffi_list_view pairs, int64_t *decisions);

#endif
