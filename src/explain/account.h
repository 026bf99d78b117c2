// Turns the model's seconds for each block and term into causes with words.
//
// Reading guide: explain.c runs the model and puts the result together. cpu.c and gpu.c look into
// their device's analysis for the numbers behind each term, and words.c spells those.
#ifndef LOOPCAST_EXPLAIN_ACCOUNT_H
#define LOOPCAST_EXPLAIN_ACCOUNT_H

#include "loopcast/explain.h"
#include "nest/form.h"

typedef struct lc_account {
  lc_arena *arena;  // The explanation's.
  const lc_nest *nest;
  double *seconds;  // Blocks x terms. Each is passed on as a cause, or as parts of several.
  const float *nominal_seconds;  // The same, by the device's numbers alone.
  lc_list causes;
  lc_roofline roofline;  // With its operations and bytes.
} lc_account;

// A failed allocation shows in one of the arenas.
void lc_account_for_cpu(lc_account *account, const lc_cpu *device, lc_arena *scratch);
void lc_account_for_gpu(lc_account *account, const lc_gpu *device, lc_arena *scratch);

// Each sets the roofline's level and its rate, by its bytes.
void lc_find_cpu_memory_roof(lc_roofline *roofline, const lc_cpu *device);
void lc_find_gpu_memory_roof(lc_roofline *roofline, const lc_gpu *device);

// Nothing is added for no time.
void lc_add_cause(lc_account *account, const lc_node *block, const char *term, lc_cause_group group,
                  double seconds, const char *text);

// The share of `total` that is due to using only 1 / `factor` of the device. Inefficiencies
// multiply, so the time lost beyond the `needed` seconds is divided among them by their logarithms.
double lc_idle_share(double total, double needed, double factor);

// words.c. The texts are in the account's arena, and empty if that has failed.

const char *lc_say(lc_account *account, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
const char *lc_say_count(lc_account *account, double count);
const char *lc_say_bytes(lc_account *account, double bytes);
// The reason, which may be NULL, and then the count unless that is 0.
const char *lc_say_cause(lc_account *account, const char *reason, double count, const char *unit);
// As in "B is read".
const char *lc_say_access(lc_account *account, const lc_access *access);

#endif
