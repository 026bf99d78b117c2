#include <stdlib.h>

#include "base/error.h"
#include "schedule/sketch.h"

lc_status lc_sketch_transcribe(const lc_sketch *sketch, int64_t *decisions, lc_text *text,
                               bool *is_valid, lc_error *error) {
  lc_nest *nest = lc_nest_create();
  if (!nest) {
    return LC_OUT_OF_MEMORY(error);
  }
  lc_transcript transcript = {0};
  lc_random random = {0};
  lc_application application = {.random = &random, .nest = nest, .transcript = &transcript};
  application.decisions = decisions;
  const lc_status status = lc_sketch_apply(sketch, &application, error);
  text->failed |= nest->arena.failed;
  lc_nest_destroy(nest);
  const lc_text parts[] = {transcript.instructions, transcript.decisions, transcript.notes};
  const char *const openings[] = {"\"trace\":[[", "],[", "]],\"notes\":{"};
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
    lc_text_add(text, "%s%s", openings[i], parts[i].length ? parts[i].data : "");
    text->failed |= parts[i].failed;
    free(parts[i].data);
  }
  lc_text_add(text, "}");
  *is_valid = application.verdict == LC_VALID;
  return status == LC_OK && text->failed ? LC_OUT_OF_MEMORY(error) : status;
}
