// Which intrinsics a device has, where there is no TVM to ask.
#ifndef LOOPCAST_TENSORIZE_AVAILABLE_H
#define LOOPCAST_TENSORIZE_AVAILABLE_H

#include <stdint.h>

#include "loopcast/device.h"

// Gives bits by position in lc_intrinsics. `instructions` is as in lc_tuner_options.
LC_CHECKED lc_status lc_find_available(lc_device_kind kind, const char *instructions,
                                       uint64_t *available, lc_error *error);

#endif
