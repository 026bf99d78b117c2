// The search's Gaussian process on stored measurements, so that it can be evaluated with no search.
#include "search/surrogate.h"

#include <stdlib.h>

#include "model/network.h"
#include "tvm/corpus.h"

typedef struct evaluation {
  const lc_model *model;
  const lc_corpus *corpus;
  lc_scorer scorer;
  lc_candidate shown[LC_SURROGATE_POINTS];
  lc_surrogate surrogate;
} evaluation;

static lc_status score(evaluation *state, const TVMFFIAny *number, lc_candidate *candidate,
                       double *seconds, lc_error *error) {
  lc_measured item = {0};
  LC_TRY(lc_corpus_find(state->corpus, number, &item, error));
  LC_TRY(lc_model_accepts(state->model, item.graph, error));
  *seconds = item.seconds;
  return lc_score_graph(&state->scorer, state->model, item.graph, candidate, error);
}

static lc_status evaluate(evaluation *state, lc_ffi_list_view shown, lc_ffi_list_view asked,
                          double *predicted, lc_error *error) {
  lc_observation observations[LC_SURROGATE_POINTS];
  double seconds = 0;
  for (int i = 0; i < shown.count; i++) {
    LC_TRY(score(state, &shown.items[i], &state->shown[i], &seconds, error));
    if (!(seconds > 0)) {
      return LC_FAIL(error, LC_INVALID, "a program that is shown needs a time");
    }
    observations[i] = (lc_observation){&state->shown[i], log(seconds)};
  }
  lc_surrogate_fit(&state->surrogate, observations, shown.count);
  for (int i = 0; i < asked.count; i++) {
    lc_candidate candidate;
    LC_TRY(score(state, &asked.items[i], &candidate, &seconds, error));
    predicted[i] = exp(lc_surrogate_mean(&state->surrogate, &candidate));
  }
  return LC_OK;
}

// (model, corpus, numbers whose times are shown, numbers to predict, their seconds out)
LC_EXPORT(predict_with_surrogate, 5) {
  const lc_ffi_list_view shown = lc_ffi_as_list(&args[2]);
  const lc_ffi_list_view asked = lc_ffi_as_list(&args[3]);
  if (shown.count > LC_SURROGATE_POINTS) {
    return LC_FAIL(error, LC_INVALID, "the surrogate holds at most %d times", LC_SURROGATE_POINTS);
  }
  double *predicted = NULL;
  LC_TRY(lc_ffi_as_doubles(&args[4], asked.count, &predicted, error));
  evaluation *state = calloc(1, sizeof *state);
  if (!state) {
    return LC_OUT_OF_MEMORY(error);
  }
  state->model = args[0].v_ptr;
  state->corpus = args[1].v_ptr;
  const lc_status status = evaluate(state, shown, asked, predicted, error);
  lc_scorer_release(&state->scorer);
  free(state);
  return status;
}
