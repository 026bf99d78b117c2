#include "explain/layers.h"

#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "explain/account.h"
#include "features/cpu/vocabulary.h"

// Beside its device's terms, a cause may be idle_lanes and idle_cores, or low_occupancy.
enum { kIdleTerms = 2 };

static const lc_roofline *roofline_of(const lc_model_view *model, const lc_site *site) {
  return &model->kernels[site->kernel].explanation->roofline;
}

// A call may read only a part of a constant, as of a table of embeddings.
static double weight_bytes_of(const lc_model_view *model, const lc_site *site) {
  return lc_fmin(site->weight_bytes, roofline_of(model, site)->bytes);
}

// What a run goes through before it comes to the same weights again.
static double working_bytes(const lc_model_view *model) {
  double weights = 0;
  double most_values = 0;
  for (const lc_site *site = model->sites; site < model->sites + model->site_count; site++) {
    const double own = weight_bytes_of(model, site);
    weights += own;
    most_values = lc_fmax(most_values, roofline_of(model, site)->bytes - own);
  }
  return weights + most_values;
}

// `boost` is the measured clock over the device's own.
static lc_tally tally_site(const lc_model_view *model, const lc_site *site, double cold_rate,
                           double boost) {
  const lc_model_kernel *kernel = &model->kernels[site->kernel];
  const lc_roofline *roofs = roofline_of(model, site);
  const double operations = kernel->defined_operations > 0
                                ? lc_fmin(kernel->defined_operations, roofs->operations)
                                : roofs->operations;
  lc_tally own = {
      .calls = site->calls,
      .predicted_seconds = site->calls * kernel->explanation->seconds,
      .doubt_seconds = site->calls * kernel->explanation->seconds * kernel->explanation->deviation,
      .operations = site->calls * operations,
      .bytes = site->calls * roofs->bytes,
      .weight_bytes = site->calls * weight_bytes_of(model, site)};
  own.seconds = model->measured_seconds > 0 ? site->measured_seconds : own.predicted_seconds;
  // Its values were just made, and in a loop only the first call finds the weights cold.
  const double warm_seconds = own.weight_bytes / roofs->bytes_per_second;
  const double cold_seconds = lc_fmin(site->calls, 1) * weight_bytes_of(model, site) *
                              lc_fmax(1 / cold_rate - 1 / roofs->bytes_per_second, 0);
  own.compute_seconds = own.operations / (boost * roofs->operations_per_second);
  own.memory_seconds = own.bytes / roofs->bytes_per_second + cold_seconds;
  own.roof_seconds = lc_fmax(own.compute_seconds, own.memory_seconds);
  lc_find_gains(&own, kernel->explanation, warm_seconds + cold_seconds, cold_seconds,
                site->weight_bits);
  return own;
}

// Keeps the largest first.
static void add_cause(lc_tally *sum, const lc_cause *cause, double calls) {
  int place = 0;
  while (place < sum->term_count && strcmp(sum->terms[place].largest->term, cause->term) != 0) {
    place++;
  }
  sum->term_count += place == sum->term_count;
  lc_term_sum term = sum->terms[place];
  term.seconds += calls * cause->seconds;
  if (!term.largest || calls * cause->seconds > term.largest_seconds) {
    term.largest = cause;
    term.largest_seconds = calls * cause->seconds;
  }
  for (; place > 0 && sum->terms[place - 1].seconds < term.seconds; place--) {
    sum->terms[place] = sum->terms[place - 1];
  }
  sum->terms[place] = term;
}

static void add_site(lc_tally *sum, const lc_tally *site, const lc_explanation *kernel) {
  sum->calls += site->calls;
  sum->seconds += site->seconds;
  sum->predicted_seconds += site->predicted_seconds;
  sum->doubt_seconds += site->doubt_seconds;
  sum->operations += site->operations;
  sum->bytes += site->bytes;
  sum->weight_bytes += site->weight_bytes;
  sum->compute_seconds += site->compute_seconds;
  sum->memory_seconds += site->memory_seconds;
  sum->roof_seconds += site->roof_seconds;
  for (int remedy = 0; remedy < LC_REMEDY_COUNT; remedy++) {
    sum->gains[remedy] += site->gains[remedy];
  }
  for (int i = 0; i < kernel->cause_count; i++) {
    add_cause(sum, &kernel->causes[i], site->calls);
  }
}

static lc_tally *new_tallies(int count, const lc_device *device, lc_arena *arena) {
  lc_tally *made = LC_NEW(arena, lc_tally, count);
  for (int i = 0; made && i < count; i++) {
    made[i].terms = LC_NEW(arena, lc_term_sum, lc_term_count(device->kind) + kIdleTerms);
  }
  return made;
}

static lc_status check_sites(const lc_model_view *model, lc_error *error) {
  for (int i = 0; i < model->site_count; i++) {
    const lc_site *site = &model->sites[i];
    const bool is_known = site->layer >= 0 && site->layer < model->layer_count &&
                          site->kernel >= 0 && site->kernel < model->kernel_count;
    if (!is_known || !(site->calls >= 0 && site->weight_bytes >= 0)) {
      return LC_FAIL(error, LC_INVALID, "site %d is no call of one of the model's kernels", i);
    }
  }
  return LC_OK;
}

lc_status lc_account_for_model(const lc_model_view *model, const lc_device *device, lc_arena *arena,
                               lc_model_account *account, lc_error *error) {
  LC_TRY(check_sites(model, error));
  lc_tally *whole = new_tallies(1, device, arena);
  lc_model_account made = {.layers = new_tallies(model->layer_count, device, arena),
                           .kernels = new_tallies(model->kernel_count, device, arena),
                           .roofline.bytes = working_bytes(model)};
  if (arena->failed) {
    return LC_OUT_OF_MEMORY(error);
  }
  const bool has_clock = device->kind == LC_CPU && model->clock_hz > 0;
  const double boost = has_clock ? model->clock_hz * lc_cycle_seconds(&device->cpu) : 1;
  if (device->kind == LC_GPU) {
    lc_find_gpu_memory_roof(&made.roofline, &device->gpu);
  } else {
    lc_find_cpu_memory_roof(&made.roofline, &device->cpu);
  }
  for (const lc_site *site = model->sites; site < model->sites + model->site_count; site++) {
    const lc_tally own = tally_site(model, site, made.roofline.bytes_per_second, boost);
    const lc_explanation *kernel = model->kernels[site->kernel].explanation;
    add_site(whole, &own, kernel);
    add_site(&made.layers[site->layer], &own, kernel);
    add_site(&made.kernels[site->kernel], &own, kernel);
  }
  made.kernel_seconds = whole->seconds;
  if (model->measured_seconds > 0) {
    whole->gains[LC_REMEDY_RUNTIME] = lc_fmax(model->measured_seconds - whole->seconds, 0);
    whole->seconds = model->measured_seconds;
  }
  made.roofline.operations = whole->operations;
  made.roofline.operations_per_second =
      whole->operations > 0 ? whole->operations / whole->compute_seconds : 0;
  made.whole = *whole;
  *account = made;
  return LC_OK;
}
