// Explanations, for Python, as JSON text.
#include "loopcast/explain.h"

#include "tvm/device.h"

static void add_member(lc_text *text, const char *opening, const char *key, const char *value) {
  lc_text_add(text, "%s\"%s\":", opening, key);
  lc_text_add_quoted(text, value);
}

static void write_explanation(const lc_explanation *made, lc_text *text) {
  lc_text_add(text, "{\"predicted_seconds\":%.17g,\"causes\":[", made->seconds);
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
  const lc_roofline *roofline = &made->roofline;
  add_member(text, "],\"roofline\":{", "level", roofline->level);
  lc_text_add(text,
              ",\"operations\":%.17g,\"bytes\":%.17g,\"operations_per_second\":%.17g,"
              "\"bytes_per_second\":%.17g}}",
              roofline->operations, roofline->bytes, roofline->operations_per_second,
              roofline->bytes_per_second);
}

// (model, nest, target, device description) -> {predicted_seconds, causes, nest, buffers, roofline}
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
