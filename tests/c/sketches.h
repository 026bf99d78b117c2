// A matrix product and TVM's kind of sketches for it, built without TVM.
#ifndef LOOPCAST_TESTS_SKETCHES_H
#define LOOPCAST_TESTS_SKETCHES_H

#include "schedule/trace.h"

// Adds the stage out = a b.
void add_product(lc_kernel *kernel, lc_buffer *a, lc_buffer *b, lc_buffer *out);
// Sums of x[i, k] * exp(w)[k, j]: a spatial stage, and then a reduction. Destroy its nest.
lc_kernel make_product(int64_t rows, int64_t columns, int64_t depth);

typedef enum sketch_style { kTiled, kCached, kFactored, kStyleCount } sketch_style;

// It lives in the kernel's arena.
lc_sketch make_sketch(const lc_kernel *kernel, sketch_style style);

// With no TVM to fall back on.
lc_verdict apply_sketch(const lc_sketch *sketch, int64_t *decisions, lc_random *random,
                        lc_nest *nest);

#endif
