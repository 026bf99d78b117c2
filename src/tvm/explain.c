// Explanations, for Python, as JSON text.
#include "loopcast/explain.h"

#include "explain/layers.h"
#include "tvm/device.h"

static void add_member(lc_text *text, const char *opening, const char *key, const char *value) {
  lc_text_add(text, "%s\"%s\":", opening, key);
  lc_text_add_quoted(text, value);
}

static void write_roofline(const lc_roofline *roofline, lc_text *text) {
  add_member(text, "\"roofline\":{", "level", roofline->level);
  lc_text_add(text,
              ",\"operations\":%.17g,\"bytes\":%.17g,\"operations_per_second\":%.17g,"
              "\"bytes_per_second\":%.17g}",
              roofline->operations, roofline->bytes, roofline->operations_per_second,
              roofline->bytes_per_second);
}

static void write_explanation(const lc_explanation *made, lc_text *text) {
  const lc_interval_seconds interval = lc_interval_around(made->seconds, made->deviation);
  lc_text_add(text, "{\"predicted_seconds\":%.17g,\"interval_seconds\":[%.6g,%.6g],\"causes\":[",
              made->seconds, interval.low, interval.high);
  for (const lc_cause *each = made->causes; each < made->causes + made->cause_count; each++) {
    add_member(text, each == made->causes ? "{" : ",{", "block", each->block);
    add_member(text, ",", "term", each->term);
    add_member(text, ",", "group", lc_cause_group_names[each->group]);
    lc_text_add(text, ",\"seconds\":%.17g", each->seconds);
    add_member(text, ",", "text", each->text);
    lc_text_add(text, "}");
  }
  lc_text_add(text, "],\"nest\":[");
  for (const lc_nest_line *each = made->lines; each < made->lines + made->line_count; each++) {
    add_member(text, each == made->lines ? "{" : ",{", "name", each->name);
    add_member(text, ",", "text", each->text);
    lc_text_add(text, ",\"depth\":%d,\"node\":%d,\"seconds\":%.17g}", each->depth, each->node,
                each->seconds);
  }
  lc_text_add(text, "],\"buffers\":[");
  for (int i = 0; i < made->buffer_count; i++) {
    lc_text_add(text, "%s", i ? "," : "");
    lc_text_add_quoted(text, made->buffers[i]);
  }
  lc_text_add(text, "],");
  write_roofline(&made->roofline, text);
  lc_text_add(text, "}");
}

// (model, nest, target, device description) -> {predicted_seconds, interval_seconds, causes, nest,
// buffers, roofline}
LC_EXPORT(explain, 4) {
  lc_device_source devices;
  LC_TRY(lc_device_source_init(&devices, args[3], error));
  lc_explanation *made = NULL;
  lc_status status = lc_device_source_aim(&devices, args[2], error);
  if (status == LC_OK) {
    status = lc_explain(args[0].v_ptr, args[1].v_ptr, &devices.device, &made, error);
  }
  lc_device_source_release(&devices);
  LC_TRY(status);
  lc_text text = {0};
  write_explanation(made, &text);
  lc_explanation_destroy(made);
  return lc_ffi_give_text(&text, result, error);
}

static double share(double part, double whole) {
  return whole > 0 ? part / whole : 0;
}

static void write_gains(const lc_tally *tally, lc_text *text) {
  bool is_written[LC_REMEDY_COUNT] = {0};
  for (int count = 0;; count++) {
    int largest = -1;
    for (int i = 0; i < LC_REMEDY_COUNT; i++) {
      largest = !is_written[i] && tally->gains[i] > (largest < 0 ? 0 : tally->gains[largest])
                    ? i
                    : largest;
    }
    if (largest < 0) {
      return;
    }
    is_written[largest] = true;
    add_member(text, count ? ",{" : "{", "remedy", lc_remedies[largest].name);
    add_member(text, ",", "text", lc_remedies[largest].text);
    lc_text_add(text, ",\"seconds\":%.17g,\"lowers_roof\":%s}", tally->gains[largest],
                lc_remedies[largest].lowers_roof ? "true" : "false");
  }
}

// Its members, with no braces. `total` is what its share is of.
static void write_tally(const lc_tally *tally, double total, bool is_measured, lc_text *text) {
  const struct {
    const char *key;
    double value;
  } numbers[] = {
      {"calls", tally->calls},
      {"predicted_seconds", tally->predicted_seconds},
      {"share", share(tally->seconds, total)},
      {"operations", tally->operations},
      {"bytes", tally->bytes},
      {"weight_bytes", tally->weight_bytes},
      {"roof_seconds", tally->roof_seconds},
      {"share_of_peak", share(tally->compute_seconds, tally->seconds)},
      {"share_of_roof", share(tally->roof_seconds, tally->seconds)},
  };
  for (int i = 0; i < LC_COUNT_OF(numbers); i++) {
    lc_text_add(text, "\"%s\":%.17g,", numbers[i].key, numbers[i].value);
  }
  const lc_interval_seconds interval = lc_interval_around(
      tally->predicted_seconds, share(tally->doubt_seconds, tally->predicted_seconds));
  lc_text_add(text, "\"interval_seconds\":[%.6g,%.6g],", interval.low, interval.high);
  if (is_measured) {
    lc_text_add(text, "\"measured_seconds\":%.17g", tally->seconds);
  } else {
    lc_text_add(text, "\"measured_seconds\":null");
  }
  add_member(text, ",", "bound",
             tally->compute_seconds >= tally->memory_seconds ? "compute" : "memory");
  lc_text_add(text, ",\"causes\":[");
  for (const lc_term_sum *each = tally->terms; each < tally->terms + tally->term_count; each++) {
    add_member(text, each == tally->terms ? "{" : ",{", "term", each->largest->term);
    add_member(text, ",", "group", lc_cause_group_names[each->largest->group]);
    lc_text_add(text, ",\"seconds\":%.17g", each->seconds);
    add_member(text, ",", "text", each->largest->text);
    lc_text_add(text, "}");
  }
  lc_text_add(text, "],\"gains\":[");
  write_gains(tally, text);
  lc_text_add(text, "]");
}

static void write_model(const lc_model_view *model, const lc_model_account *made, lc_text *text) {
  const bool is_measured = model->measured_seconds > 0;
  lc_text_add(text, "{\"kernel_seconds\":%.17g,", made->kernel_seconds);
  write_tally(&made->whole, made->whole.seconds, is_measured, text);
  for (int list = 0; list < 2; list++) {
    lc_text_add(text, ",\"%s\":[", list ? "kernels" : "layers");
    for (int i = 0; i < (list ? model->kernel_count : model->layer_count); i++) {
      lc_text_add(text, "%s", i ? ",{" : "{");
      write_tally(list ? &made->kernels[i] : &made->layers[i], made->kernel_seconds, is_measured,
                  text);
      lc_text_add(text, "}");
    }
    lc_text_add(text, "]");
  }
  lc_text_add(text, ",");
  write_roofline(&made->roofline, text);
  lc_text_add(text, "}");
}

static double number_in(const TVMFFIAny *row, int place) {
  const lc_ffi_list_view list = lc_ffi_as_list(row);
  return place < list.count ? lc_ffi_as_number(&list.items[place]) : 0;
}

// -1 for what is no index.
static int index_in(const TVMFFIAny *row, int place) {
  const double number = number_in(row, place);
  return number >= 0 && number < 1e9 ? (int)number : -1;
}

// (model, [nest], target, device description, [the operations that each nest was defined with],
//  [(layer, kernel, calls, weight bytes, weight bits, measured seconds)], layers,
//  (a run's measured seconds, the clock)) -> the whole model's tally, with kernel_seconds, layers,
//  kernels and roofline
LC_EXPORT(explain_model, 8) {
  const lc_ffi_list_view nests = lc_ffi_as_list(&args[1]);
  const lc_ffi_list_view rows = lc_ffi_as_list(&args[5]);
  lc_device_source devices;
  LC_TRY(lc_device_source_init(&devices, args[3], error));
  lc_arena arena = {0};
  lc_model_kernel *kernels = LC_NEW(&arena, lc_model_kernel, nests.count);
  lc_site *sites = LC_NEW(&arena, lc_site, rows.count);
  lc_model_view model = {kernels,
                         0,
                         sites,
                         rows.count,
                         (int)lc_ffi_as_number(&args[6]),
                         number_in(&args[7], 0),
                         number_in(&args[7], 1)};
  lc_status status =
      arena.failed ? LC_OUT_OF_MEMORY(error) : lc_device_source_aim(&devices, args[2], error);
  for (; status == LC_OK && model.kernel_count < nests.count; model.kernel_count++) {
    const int i = model.kernel_count;
    lc_explanation *made = NULL;
    status = lc_explain(args[0].v_ptr, nests.items[i].v_ptr, &devices.device, &made, error);
    kernels[i] = (lc_model_kernel){made, number_in(&args[4], i)};
  }
  for (int i = 0; status == LC_OK && i < rows.count; i++) {
    const TVMFFIAny *row = &rows.items[i];
    sites[i] = (lc_site){index_in(row, 0),  index_in(row, 1), number_in(row, 2),
                         number_in(row, 3), index_in(row, 4), number_in(row, 5)};
  }
  lc_model_account account;
  if (status == LC_OK) {
    status = lc_account_for_model(&model, &devices.device, &arena, &account, error);
  }
  if (status == LC_OK) {
    lc_text text = {0};
    write_model(&model, &account, &text);
    status = lc_ffi_give_text(&text, result, error);
  }
  for (int i = 0; i < model.kernel_count; i++) {
    lc_explanation_destroy((lc_explanation *)kernels[i].explanation);
  }
  lc_arena_release(&arena);
  lc_device_source_release(&devices);
  return status;
}
