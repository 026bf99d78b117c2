// The steps of lc_nest_finish, in order. A failed allocation shows in the nest's arena.
#ifndef LOOPCAST_NEST_PASSES_H
#define LOOPCAST_NEST_PASSES_H

#include "nest/form.h"

// Trims iterations that no block runs in, and removes loops of one iteration or with no blocks.
void lc_drop_idle_iterations(lc_nest *nest);

// Turns marks into the loop kinds that TVM's lowering makes of them.
void lc_apply_marks(lc_nest *nest);

// Merges loops that a split made for nothing, and splits fused loops back apart.
void lc_normalize_loops(lc_nest *nest);

// Fixes the order of commuting operands and of independent nodes. Needs depths; fills in hashes.
void lc_normalize_order(lc_nest *nest);

// Sizes the program's own buffers and gives each access its address. Needs the lists.
void lc_lay_out_buffers(lc_nest *nest);

#endif
