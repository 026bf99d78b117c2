// The public search: a kernel that is read from a nest, its generated sketches, and one lc_search.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "schedule/definition.h"
#include "search/search.h"
#include "tensorize/available.h"
#include "tensorize/mapping.h"

// Of a thread block, on every CUDA GPU.
enum { kMostGpuThreads = 1024 };

struct lc_tuner {
  lc_kernel kernel;
  lc_mappings mappings;
  lc_search *search;
  int budget;
};

static lc_status start(lc_tuner *tuner, const lc_nest *nest, const lc_device *device,
                       const lc_model *model, const lc_tuner_options *options, lc_error *error) {
  LC_TRY(lc_device_check(device, error));
  if (options->budget < 0 || options->threads < 0) {
    return LC_FAIL(error, LC_INVALID, "the budget and the threads cannot be negative");
  }
  lc_mapping_options wanted = {.device = *device};
  LC_TRY(lc_find_available(device->kind, options->instructions, &wanted.available, error));
  if (device->kind == LC_GPU) {
    wanted.limits.threads = kMostGpuThreads;
    wanted.limits.shared_bytes = (int64_t)lc_gpu_block_shared_bytes(options->instructions);
  }
  LC_TRY(lc_read_definition(nest, options->constants, &tuner->kernel, error));
  if (lc_has_twin_names(&tuner->kernel)) {
    return LC_FAIL(error, LC_INVALID, "two blocks have the same name");
  }
  LC_TRY(lc_find_mappings(&tuner->kernel, &wanted, &tuner->mappings, error));
  if (!tuner->mappings.sketch_count) {
    return LC_FAIL(error, LC_INVALID, "no sketch suits the nest: %s", tuner->mappings.obstacle);
  }
  tuner->budget = options->budget;
  const lc_search_options search = {.sketches = tuner->mappings.sketches,
                                    .sketch_count = tuner->mappings.sketch_count,
                                    .model = model,
                                    .device = *device,
                                    .seed = options->seed,
                                    .threads = options->threads ? options->threads : 1,
                                    .effort = options->effort == 0 ? 1 : options->effort};
  return lc_search_create(&search, &tuner->search, error);
}

lc_status lc_tuner_create(const lc_nest *nest, const lc_device *device, const lc_model *model,
                          const lc_tuner_options *options, lc_tuner **tuner, lc_error *error) {
  static const lc_tuner_options defaults = {0};
  lc_tuner *made = calloc(1, sizeof *made);
  if (made) {
    made->kernel.nest = lc_nest_create();
  }
  const lc_status status = made && made->kernel.nest ? start(made, nest, device, model,
                                                             options ? options : &defaults, error)
                                                     : LC_OUT_OF_MEMORY(error);
  if (status == LC_OK) {
    *tuner = made;
  } else {
    lc_tuner_destroy(made);
  }
  return status;
}

void lc_tuner_destroy(lc_tuner *tuner) {
  if (tuner) {
    lc_search_destroy(tuner->search);
    lc_nest_destroy(tuner->kernel.nest);
    free(tuner);
  }
}

lc_status lc_tuner_propose(lc_tuner *tuner, int count, lc_error *error) {
  const double spent = tuner->budget ? (double)lc_tuner_trial_count(tuner) / tuner->budget : -1;
  return lc_search_propose(tuner->search, count, spent, LC_ANY_ARM, error);
}

int lc_tuner_trial_count(const lc_tuner *tuner) {
  return lc_search_proposal_count(tuner->search);
}

static lc_status require_trial(const lc_tuner *tuner, int number, lc_error *error) {
  return number >= 0 && number < lc_tuner_trial_count(tuner)
             ? LC_OK
             : LC_FAIL(error, LC_INVALID, "there is no trial %d", number);
}

lc_trial lc_tuner_trial(const lc_tuner *tuner, int number) {
  return require_trial(tuner, number, NULL) == LC_OK ? lc_search_trial(tuner->search, number)
                                                     : (lc_trial){0};
}

lc_status lc_tuner_report(lc_tuner *tuner, int number, lc_outcome outcome, double seconds,
                          lc_error *error) {
  LC_TRY(require_trial(tuner, number, error));
  if (outcome != LC_TIMED && outcome != LC_TIMED_OUT && outcome != LC_FAILED) {
    return LC_FAIL(error, LC_INVALID, "%d is no outcome", (int)outcome);
  }
  return lc_search_tell(tuner->search, number, outcome, seconds, error);
}

static bool ranks_before(lc_trial a, lc_trial b) {
  if (a.is_reported != b.is_reported) {
    return a.is_reported;
  }
  return a.is_reported ? a.seconds < b.seconds : a.predicted_seconds < b.predicted_seconds;
}

int lc_tuner_rank(const lc_tuner *tuner, int *numbers, int count) {
  int ranked = 0;
  for (int number = 0; number < lc_tuner_trial_count(tuner); number++) {
    const lc_trial trial = lc_tuner_trial(tuner, number);
    if (trial.is_reported && trial.outcome != LC_TIMED) {
      continue;
    }
    int place = ranked;
    for (; place > 0 && ranks_before(trial, lc_tuner_trial(tuner, numbers[place - 1])); place--) {
      if (place < count) {
        numbers[place] = numbers[place - 1];
      }
    }
    if (place < count) {
      numbers[place] = number;
    }
    ranked += ranked < count;
  }
  return ranked;
}

// Applying a sketch writes to its decisions, so it gets a copy.
static const lc_sketch *recall(const lc_tuner *tuner, int number, int64_t *decisions) {
  const lc_proposal proposal = lc_search_proposal(tuner->search, number);
  const lc_sketch *sketch = &tuner->mappings.sketches[proposal.sketch];
  memcpy(decisions, proposal.decisions, sketch->decision_count * sizeof *decisions);
  return sketch;
}

lc_status lc_tuner_apply(const lc_tuner *tuner, int number, lc_nest *nest, lc_error *error) {
  LC_TRY(require_trial(tuner, number, error));
  int64_t decisions[LC_MAX_DECISIONS];
  lc_random random = {0};
  lc_application application = {.decisions = decisions, .random = &random, .nest = nest};
  LC_TRY(lc_sketch_apply(recall(tuner, number, decisions), &application, error));
  // The search keeps no names, which would slow it down.
  for (int i = 0; i < lc_min(tuner->kernel.nest->buffers.count, nest->buffers.count); i++) {
    const lc_buffer *own = tuner->kernel.nest->buffers.items[i];
    ((lc_buffer *)nest->buffers.items[i])->name = lc_arena_copy_text(&nest->arena, own->name);
  }
  return lc_nest_finish(nest, error);
}

lc_status lc_tuner_transcribe(const lc_tuner *tuner, int number, char **json, lc_error *error) {
  LC_TRY(require_trial(tuner, number, error));
  lc_text text = {0};
  lc_text_add(&text, "{\"block\":%s", tuner->mappings.count ? "" : "null");
  if (tuner->mappings.count) {
    const lc_stage *stage = tuner->kernel.stages.items[tuner->mappings.contraction.stage];
    lc_text_add_quoted(&text, stage->name);
  }
  lc_text_add(&text, ",");
  int64_t decisions[LC_MAX_DECISIONS];
  bool is_valid = false;
  const lc_status status =
      lc_sketch_transcribe(recall(tuner, number, decisions), decisions, &text, &is_valid, error);
  lc_text_add(&text, "}");
  if (status != LC_OK || text.failed) {
    free(text.data);
    return status == LC_OK ? LC_OUT_OF_MEMORY(error) : status;
  }
  *json = text.data;
  return LC_OK;
}
