// Reads a nest that was built as a kernel's definition. src/tvm/read_kernel.c does that for TIR.
#ifndef LOOPCAST_SCHEDULE_DEFINITION_H
#define LOOPCAST_SCHEDULE_DEFINITION_H

#include "schedule/schedule.h"

// loopcast/search.h says which nests it takes. The kernel must have an empty nest, and nothing in
// it points to the source afterwards. `constants` has bits by buffer.
LC_CHECKED lc_status lc_read_definition(const lc_nest *source, uint64_t constants,
                                        lc_kernel *kernel, lc_error *error);

#endif
