// A device is a short record of published or probed numbers. The model sees a program's sizes as
// ratios against them, and never the device's name.
#ifndef LOOPCAST_DEVICE_H
#define LOOPCAST_DEVICE_H

#include "loopcast/status.h"

#define LC_DEVICE_FIELDS(X)                \
  X(threads) /* that the kernel runs on */ \
  X(clock_hz)                              \
  X(vector_bytes)                          \
  X(vector_registers)                      \
  X(line_bytes)                            \
  X(l1_bytes) /* data cache of one core */ \
  X(l2_bytes) /* of one core */            \
  X(l3_bytes) /* shared by all; the L2 size if there is no L3 */

typedef struct lc_device {
#define LC_DECLARE_FIELD(name) double name;
  LC_DEVICE_FIELDS(LC_DECLARE_FIELD)
#undef LC_DECLARE_FIELD
} lc_device;

// Describes this machine's CPU, with one thread. A number that the system does not tell is taken
// from a typical desktop core. Thread-safe.
lc_device lc_device_local(void);

// Refuses a record with a number that is not finite, or is under 1 or absurdly large.
LC_CHECKED lc_status lc_device_check(const lc_device *device, lc_error *error);

#endif
