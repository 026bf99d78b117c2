// The time of each kernel in its place in a running model, where its weights are as cold as the
// rest of the model leaves them.
//
// The runtime tells only the name of what it has called, and many layers share one kernel. So the
// calls of a run are matched, in order, against the places from which the model makes them.
#ifndef LOOPCAST_EXPLAIN_PROFILE_H
#define LOOPCAST_EXPLAIN_PROFILE_H

#include <stdbool.h>

#include "loopcast/status.h"

// A kernel is called from one step of the model. A step that is a loop or a branch has
// several sites, whose calls come in any order.
typedef struct lc_profiled_site {
  const char *symbol;
  int step;            // It never falls from one site to the next.
  double calls;        // At most.
  const char *within;  // The function that such a step calls, whose return ends it; or "".
} lc_profiled_site;

// Not thread-safe.
typedef struct lc_profile lc_profile;

// Copies the sites. NULL if there is no memory.
lc_profile *lc_profile_create(const lc_profiled_site *sites, int count);
// Accepts NULL.
void lc_profile_destroy(lc_profile *profile);

// When a call has returned. One that is no site's, such as one that allocates, is left out.
void lc_profile_record(lc_profile *profile, const char *symbol, double seconds);

// Runs the whole model once, and gives the time. If it `is_watched`, each of its calls is recorded.
typedef lc_status (*lc_model_run)(void *context, bool is_watched, double *seconds, lc_error *error);

// Medians over the runs.
typedef struct lc_run_times {
  double seconds;   // Of a plain run.
  double clock_hz;  // Of the calling thread's core just after one. A CPU's own figure leaves out
                    // boosts.
} lc_run_times;

// Watching costs time, so watched runs take turns with plain ones, for about `budget_seconds`.
// `site_seconds` gets each site's median for all its calls, and `site_calls` how many a run made.
LC_CHECKED lc_status lc_profile_measure(lc_profile *profile, lc_model_run run, void *context,
                                        double budget_seconds, double *site_seconds,
                                        double *site_calls, lc_run_times *whole, lc_error *error);

#endif
