// The kind of sketch that only TVM can apply.
#include "base/error.h"
#include "schedule/trace.h"

static lc_status apply(const lc_sketch *sketch, lc_application *application, lc_error *error) {
  const lc_trace *trace = sketch->state;
  const lc_replayer *replayer = application->replayer;
  application->verdict = LC_UNSUPPORTED;
  if (!replayer) {
    return LC_OK;
  }
  application->is_replayed = true;
  const int64_t drawn = lc_random_below(application->random, LC_REPLAY_SEEDS);
  if (!trace->has_seed_knob) {
    return replayer->replay(replayer->context, sketch, drawn, application, error);
  }
  int64_t *slot = &application->decisions[sketch->decision_count - 1];
  const int64_t seed = *slot == LC_UNDECIDED ? drawn : *slot;
  // What TVM draws from a seed depends on which other decisions it has to draw. So the first pass
  // settles those, and the second gives the program that this seed will always give.
  for (int pass = 0; pass < 2; pass++) {
    LC_TRY(replayer->replay(replayer->context, sketch, seed, application, error));
    *slot = seed;
  }
  return LC_OK;
}

static void describe(const lc_sketch *sketch, lc_text *text) {
  lc_text_add(text, ",\"obstacle\":");
  lc_text_add_quoted(text, ((const lc_trace *)sketch->state)->obstacle);
}

const lc_sketch_kind lc_replayed_sketch = {
    .name = "replayed", .origin = LC_FROM_TVM, .cost = 64, .apply = apply, .describe = describe};
