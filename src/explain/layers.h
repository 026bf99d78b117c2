// A whole model's time: by layer, by kernel and by cause; against the roofline; and what could
// still be gained. Thread-safe.
//
// Reading guide: layers.c places each site on the roofline and adds the sites up. gains.c divides a
// site's time above its roof among the remedies.
#ifndef LOOPCAST_EXPLAIN_LAYERS_H
#define LOOPCAST_EXPLAIN_LAYERS_H

#include "base/arena.h"
#include "loopcast/explain.h"

// Name, whether it lowers the roof, and what it is. The others share the time above the roof.
#define LC_REMEDIES(X)                                                                          \
  X(ARITHMETIC, "arithmetic", false, "Less padding, and cheaper divisions and math functions")  \
  X(VECTORS, "vectors", false, "Full vectors, of elements that lie side by side")               \
  X(REGISTERS, "registers", false, "Register tiles that load less, and have more sums at once") \
  X(CACHES, "caches", false, "Tiles that stay in the caches")                                   \
  X(PARALLELISM, "parallelism", false, "Work for the whole device, in even shares")             \
  X(LOOPS, "loops", false, "Loops with fewer steps, conditions and indices")                    \
  X(LAUNCHES, "launches", false, "Fewer and larger calls, as with a larger batch")              \
  X(PREFETCHING, "prefetching", false, "Fetching cold weights while the arithmetic goes on")    \
  X(UNEXPLAINED, "unexplained", false, "Measured and not predicted. Trials may find it")        \
  X(RUNTIME, "runtime", false, "Less time between the kernels")                                 \
  X(FUSION, "fusion", true, "Fusing the kernels that only move data, or keeping one layout")    \
  X(NARROW_WEIGHTS, "narrow_weights", true, "Weights of 16 bits, where their loading is the roof")

#define LC_DECLARE_REMEDY(id, name, lowers_roof, text) LC_REMEDY_##id,
typedef enum lc_remedy { LC_REMEDIES(LC_DECLARE_REMEDY) LC_REMEDY_COUNT } lc_remedy;
#undef LC_DECLARE_REMEDY

typedef struct lc_remedy_info {
  const char *name;
  bool lowers_roof;
  const char *text;
} lc_remedy_info;

extern const lc_remedy_info lc_remedies[LC_REMEDY_COUNT];

typedef struct lc_model_kernel {
  const lc_explanation *explanation;
  // Of its function before it was scheduled, if that is known. Padding adds none that count.
  double defined_operations;
} lc_model_kernel;

// A place from which a layer calls a kernel.
typedef struct lc_site {
  int layer;
  int kernel;
  double calls;
  double weight_bytes;  // Of one call's constants.
  int weight_bits;
  double measured_seconds;  // Of all its calls.
} lc_site;

typedef struct lc_model_view {
  const lc_model_kernel *kernels;
  int kernel_count;
  const lc_site *sites;
  int site_count;
  int layer_count;
  double measured_seconds;  // Of a whole run; or 0, and then no site is measured.
  double clock_hz;          // A CPU's in those runs, which then sets its peak; or 0.
} lc_model_view;

// One term, over all blocks and kernels. `largest` is borrowed from a kernel's explanation.
typedef struct lc_term_sum {
  double seconds;
  const lc_cause *largest;
  double largest_seconds;
} lc_term_sum;

// The sum of some sites. Its `seconds` are the measured ones if there are any, else the predicted.
typedef struct lc_tally {
  double calls;
  double seconds;
  double predicted_seconds;
  // Each prediction times its deviation. They add up, as one model's errors are alike.
  double doubt_seconds;
  double operations;
  double bytes;
  double weight_bytes;
  double compute_seconds;  // What the operations take at the peak,
  double memory_seconds;   // and the bytes at their memories' rates.
  double roof_seconds;     // The longer of the two, site by site.
  lc_term_sum *terms;      // The largest first. They add up to the prediction.
  int term_count;
  double gains[LC_REMEDY_COUNT];
} lc_tally;

typedef struct lc_model_account {
  lc_tally whole;  // Its `seconds` include those between the kernels.
  lc_tally *layers;
  lc_tally *kernels;
  double kernel_seconds;
  // The peak of all the operations together, and the nearest memory that holds all the weights.
  lc_roofline roofline;
} lc_model_account;

// The account lives in the arena, and borrows from the kernels' explanations.
LC_CHECKED lc_status lc_account_for_model(const lc_model_view *model, const lc_device *device,
                                          lc_arena *arena, lc_model_account *account,
                                          lc_error *error);

// gains.c. Fills in the `gains` of one site's tally. `cold_seconds` is how much longer its weights
// take to come than they would if the kernel ran alone, and `weight_seconds` all that they take.
void lc_find_gains(lc_tally *site, const lc_explanation *kernel, double weight_seconds,
                   double cold_seconds, int weight_bits);

#endif
