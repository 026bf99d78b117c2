// What measuring needs of a device. A process has one, with one batch on it at a time.
#ifndef LOOPCAST_BUNDLE_DEVICE_H
#define LOOPCAST_BUNDLE_DEVICE_H

#include "bundle/build.h"

// A batch's kernels, and after them its series' reference, if it has one.
typedef struct lc_heat {
  const lc_batch *batch;
  const lc_bundle_kernel **kernels;
  int count;
  lc_arena arena;  // Lasts until the heat ends.
} lc_heat;

typedef struct lc_bundle_device {
  // Refuses a machine that the bundle is not for. Adds its description, as an object's members in
  // JSON.
  lc_status (*open)(const lc_bundle *bundle, const lc_builder *builder, lc_text *hardware,
                    lc_error *error);
  // Once it is open. Adds its costs in nanoseconds, in the same form.
  lc_status (*calibrate)(const lc_builder *builder, lc_text *costs, lc_error *error);
  // Makes the tensors, which all kernels share, since their placement alone can change a time.
  lc_status (*begin)(lc_heat *heat, lc_error *error);
  // LC_FOREIGN means that the machine is at fault, and not the kernel.
  lc_status (*load)(int kernel, const char *path, lc_error *error);
  lc_status (*write)(int tensor, const void *values, lc_error *error);
  lc_status (*read)(int tensor, void *values, lc_error *error);
  // Once, on the tensors' present values.
  lc_status (*call)(int kernel, lc_error *error);
  // The seconds of so many calls.
  lc_status (*time)(int kernel, int64_t calls, double *seconds, lc_error *error);
  double (*gauge)(void);
  // Also after `begin` has failed.
  void (*end)(void);
} lc_bundle_device;

// Adds a member to an object that has been begun. With these spaces, JSON is also YAML.
static inline void lc_add_member(lc_text *json, const char *name, int digits, double value) {
  const bool is_first = json->length && json->data[json->length - 1] == '{';
  lc_text_add(json, "%s\"%s\": %.*g", is_first ? "" : ", ", name, digits, value);
}

// Of a description's fields, which stay exact, and of a cost.
enum { LC_FIELD_DIGITS = 17, LC_COST_DIGITS = 3 };

extern const lc_bundle_device lc_bundle_cpu;
extern const lc_bundle_device lc_bundle_gpu;

#endif
