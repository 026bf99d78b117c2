// What check_export.c needs of an export. These are generated beside it, from its header.
#ifndef LOOPCAST_RUNTIME_PROGRAMS_CHECK_EXPORT_H
#define LOOPCAST_RUNTIME_PROGRAMS_CHECK_EXPORT_H

#include "runtime/runtime.h"

// `values` has one for each parameter but the workspace. A tensor's `pointer` is its data.
int lc_checked_run(const lc_packed_value *values, void *workspace);
size_t lc_checked_workspace_bytes(void);
const char *lc_checked_message(int status);

#endif
