// Why a program takes the time that a model predicts. The causes are the model's own forward pass,
// so they add up to its prediction. Thread-safe.
#ifndef LOOPCAST_EXPLAIN_H
#define LOOPCAST_EXPLAIN_H

#include "loopcast/model.h"

typedef enum lc_cause_group {
  LC_GROUP_COMPUTE,
  LC_GROUP_MEMORY,
  LC_GROUP_OVERHEAD,
  LC_GROUP_COUNT
} lc_cause_group;

extern const char *const lc_cause_group_names[LC_GROUP_COUNT];

typedef struct lc_cause {
  const char *block;
  // A work term's name; or idle_lanes, idle_cores or low_occupancy, for the part of a block's terms
  // that it would not take if it used the whole device.
  const char *term;
  lc_cause_group group;
  double seconds;
  const char *text;
} lc_cause;

// A loop or a block of the canonical nest, under the program's own names.
typedef struct lc_nest_line {
  int depth;
  int node;  // In the nest's graph.
  const char *name;
  const char *text;
  double seconds;  // With all that is inside it.
} lc_nest_line;

// The roofs are from the device's numbers: measured for a calibrated CPU, and else nominal.
typedef struct lc_roofline {
  double operations;
  double bytes;  // Of the parameters, each touched once.
  double operations_per_second;
  double bytes_per_second;
  const char *level;  // The nearest memory that holds them all, and so has that rate.
} lc_roofline;

typedef struct lc_explanation {
  double seconds;
  double deviation;  // Of the logarithm of that; see lc_interval_around.
  lc_cause *causes;  // The largest first.
  int cause_count;
  lc_nest_line *lines;  // In program order.
  int line_count;
  const char **buffers;  // Their names, in the graph's order.
  int buffer_count;
  lc_roofline roofline;
} lc_explanation;

// The nest is finished. The explanation is independent of the arguments, and the caller destroys
// it.
LC_CHECKED lc_status lc_explain(const lc_model *model, const lc_nest *nest, const lc_device *device,
                                lc_explanation **explanation, lc_error *error);
// Accepts NULL.
void lc_explanation_destroy(lc_explanation *explanation);

#endif
