// What a site could still gain, and by what. Each gain is an upper bound.
#include <string.h>

#include "base/numbers.h"
#include "explain/layers.h"

#define LC_DESCRIBE_REMEDY(id, name, lowers_roof, text) {name, lowers_roof, text},
const lc_remedy_info lc_remedies[] = {LC_REMEDIES(LC_DESCRIBE_REMEDY)};

// The terms of CPUs and GPUs whose remedy is not their group's, each between spaces.
static const char *const kTermsOf[LC_REMEDY_COUNT] = {
    [LC_REMEDY_VECTORS] =
        " idle_lanes lane_moves split_vectors line_crossings forwarding_stalls"
        " memory_instructions global_lines global_sectors bank_conflicts ",
    [LC_REMEDY_REGISTERS] =
        " loads stores spills latency shared_loads shared_stores shared_waits unmarked_arrays"
        " l2_spills memory_spills dependencies ",
    [LC_REMEDY_PARALLELISM] =
        " idle_cores low_occupancy waves serial_issue serial_products barriers ",
    [LC_REMEDY_LAUNCHES] = " launches call allocations block_starts cold_code ",
    [LC_REMEDY_PREFETCHING] = " cold_lines global_waits pipeline_waits ",
};

static bool is_listed(const char *word, const char *list) {
  const size_t length = strlen(word);
  for (const char *at = list && length ? strstr(list, word) : NULL; at; at = strstr(at + 1, word)) {
    if (at[-1] == ' ' && at[length] == ' ') {
      return true;
    }
  }
  return false;
}

static lc_remedy remedy_of(const lc_cause *cause) {
  for (int remedy = 0; remedy < LC_REMEDY_COUNT; remedy++) {
    if (is_listed(cause->term, kTermsOf[remedy])) {
      return remedy;
    }
  }
  return cause->group == LC_GROUP_COMPUTE  ? LC_REMEDY_ARITHMETIC
         : cause->group == LC_GROUP_MEMORY ? LC_REMEDY_CACHES
                                           : LC_REMEDY_LOOPS;
}

// Divides `seconds` by the predicted causes, less the work that the roof itself stands for.
static void divide_by_causes(lc_tally *site, const lc_explanation *kernel, double seconds) {
  double parts[LC_REMEDY_COUNT] = {0};
  for (int i = 0; i < kernel->cause_count; i++) {
    parts[remedy_of(&kernel->causes[i])] += site->calls * kernel->causes[i].seconds;
  }
  const lc_remedy needed =
      site->compute_seconds >= site->memory_seconds ? LC_REMEDY_ARITHMETIC : LC_REMEDY_CACHES;
  parts[needed] = lc_fmax(parts[needed] - site->roof_seconds, 0);
  double total = 0;
  for (int remedy = 0; remedy < LC_REMEDY_COUNT; remedy++) {
    total += parts[remedy];
  }
  for (int remedy = 0; total > 0 && remedy < LC_REMEDY_COUNT; remedy++) {
    site->gains[remedy] += seconds * parts[remedy] / total;
  }
}

void lc_find_gains(lc_tally *site, const lc_explanation *kernel, double weight_seconds,
                   double cold_seconds, int weight_bits) {
  // The roofs are estimates, and a kernel may pass them.
  const double roof = lc_fmin(site->roof_seconds, site->seconds);
  const double foreseen = lc_fmax(lc_fmin(site->predicted_seconds, site->seconds) - roof, 0);
  const double unforeseen = lc_fmax(site->seconds - roof - foreseen, 0);
  divide_by_causes(site, kernel, foreseen);
  // Cold weights may take longer than was predicted. Where memory is the roof, that has the cold
  // time.
  const bool could_hide = site->compute_seconds >= site->memory_seconds;
  const double waiting = could_hide ? lc_fmin(unforeseen, cold_seconds) : 0;
  site->gains[LC_REMEDY_PREFETCHING] += waiting;
  site->gains[LC_REMEDY_UNEXPLAINED] = unforeseen - waiting;
  if (site->operations == 0) {
    site->gains[LC_REMEDY_FUSION] = lc_fmax(roof - weight_seconds, 0);
  } else if (weight_bits > 16) {
    const double saved = weight_seconds * (1 - 16.0 / weight_bits);
    const double lower = lc_fmax(site->compute_seconds, site->memory_seconds - saved);
    site->gains[LC_REMEDY_NARROW_WEIGHTS] = lc_fmax(roof - lower, 0);
  }
}
