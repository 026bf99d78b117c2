// What the GPU programs of kernels with no mapping share. A thread moves whole vectors between
// global memory and its registers, and computes on single elements there. So any operation and any
// type will do, where TVM's vector arithmetic has only some, on up to four elements.
#ifndef LOOPCAST_TENSORIZE_VECTOR_MOVES_H
#define LOOPCAST_TENSORIZE_VECTOR_MOVES_H

#include "tensorize/program.h"

// The last of the stage's axes that has several iterations and is, or is not, summed over; or -1.
int lc_last_long_axis(const lc_stage *stage, bool reduces);
int lc_count_long_axes(const lc_stage *stage, bool reduces);
// Whether all the stage's loads of the buffer are of one element, which no condition guards and
// which the axis moves along the last dimension alone, one by one.
bool lc_reads_along(const lc_stage *stage, const lc_access *load, int axis);
// The same, of the largest buffer that it reads.
bool lc_mainly_reads_along(const lc_stage *stage, int axis);
// The neighbouring elements that a thread takes at a time are a sketch's first knob. They divide
// the `width`, and fill at most one vector of the narrowest argument.
void lc_add_run_knob(lc_sketch *sketch);
int64_t lc_choose_run(lc_script *script, int64_t width);

// Whether threads can each take a part of the reduction. TVM demands that it starts from nothing.
bool lc_can_be_shared(const lc_stage *stage);

// Whether the buffer is an argument, of which TVM would copy just what a thread needs.
bool lc_can_copy(const lc_script *script, const lc_access *load);
// Gives the stage a copy in registers of each global buffer that it alone reads, along the axis.
void lc_load_into_registers(lc_script *script, lc_item *item, int axis, lc_items *copies);
// Unrolls a loop over a run of elements. With a `width` over 1, it goes by vectors that wide.
void lc_move_run(lc_script *script, lc_item *run, int64_t width);
// Unrolls a short loop, and a long one in part. Gives the innermost loop of those that it became.
lc_item *lc_unroll_turns(lc_script *script, lc_item *loop);

#endif
