// Parts of a finished nest as text, under the program's own names. The texts are in the arena.
#ifndef LOOPCAST_NEST_DUMP_H
#define LOOPCAST_NEST_DUMP_H

#include "nest/form.h"

const char *lc_buffer_name(const lc_buffer *buffer, lc_arena *arena);
// A loop's head, or a block's statement.
const char *lc_node_text(const lc_node *node, lc_arena *arena);

#endif
