#include "bundle/measure.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/error.h"

// For starting CUDA, drawing and copying values, or loading a kernel.
static const double kSetupSeconds = 300;
// A GPU's first timing of a kernel takes several calls.
static const double kCallsInAStep = 3;

typedef struct heat_state {
  lc_run *run;
  lc_heat heat;
  const lc_batch *first;  // Of the series, whose winner is the reference; or NULL.
  int *runners;           // The kernels that have not failed.
  int runner_count;
  double *samples;  // Of each runner, as a race gives them.
  double *seconds;
  lc_error *error;
} heat_state;

static void step(lc_board *board, int kernel, double limit) {
  board->limit = limit;
  board->kernel = kernel;
  board->steps++;
}

static lc_status enter_kernels(heat_state *state, const lc_batch *batch) {
  for (const lc_batch *each = state->run->bundle.batches; each < batch && !state->first; each++) {
    const bool has_winner = each->is_measured && each->winner >= 0;
    state->first = has_winner && strcmp(each->series, batch->series) == 0 ? each : NULL;
  }
  lc_heat *heat = &state->heat;
  *heat = (lc_heat){batch, .count = batch->kernel_count + (state->first != NULL)};
  heat->kernels = LC_NEW(&heat->arena, const lc_bundle_kernel *, heat->count + 1);
  state->runners = LC_NEW(&heat->arena, int, heat->count + 1);
  state->seconds = LC_NEW(&heat->arena, double, heat->count + 1);
  state->samples = LC_NEW(&heat->arena, double, (size_t)(heat->count + 1) * batch->effort.rounds);
  LC_TRY(heat->arena.failed ? LC_OUT_OF_MEMORY(state->error) : LC_OK);
  for (int k = 0; k < batch->kernel_count; k++) {
    heat->kernels[k] = &batch->kernels[k];
  }
  if (state->first) {
    heat->kernels[batch->kernel_count] = &state->first->kernels[state->first->winner];
  }
  return LC_OK;
}

static lc_status load_kernels(const heat_state *state) {
  const lc_run *run = state->run;
  for (int k = 0; k < state->heat.count; k++) {
    lc_outcome *outcome = &run->board->outcomes[k];
    char path[LC_PATH_BYTES];
    lc_built_path(&run->builder, state->heat.kernels[k], path);
    step(run->board, -1, kSetupSeconds);
    if (!*outcome->failure && !lc_find_built(&run->builder, state->heat.kernels[k], outcome)) {
      return LC_FAIL(state->error, LC_IO, "%s has gone", path);
    }
    if (!*outcome->failure) {
      step(run->board, k, kSetupSeconds);
      const lc_status status = run->device->load(k, path, state->error);
      step(run->board, status == LC_FOREIGN || status == LC_NO_MEMORY ? -1 : k, kSetupSeconds);
      LC_TRY(status);
    }
  }
  return LC_OK;
}

static lc_status check_round(const heat_state *state, lc_checker *checker, bool is_last) {
  lc_board *board = state->run->board;
  const double tolerance = state->heat.batch->tolerance;
  for (int k = 0; k < state->heat.count; k++) {
    lc_outcome *outcome = &board->outcomes[k];
    if (*outcome->failure || outcome->is_checked) {
      continue;
    }
    step(board, k, kCallsInAStep * state->heat.kernels[k]->timeout);
    LC_TRY(lc_check_kernel(checker, k, &outcome->error, state->error));
    outcome->is_checked = is_last;
    if (outcome->error > tolerance) {
      lc_outcome_fail(outcome, "wrong_result", "relative error %.3g, tolerance %.3g",
                      outcome->error, tolerance);
    }
  }
  return LC_OK;
}

// The first round comes last, as its values stay for the timing.
static lc_status check_kernels(const heat_state *state) {
  lc_status status = LC_OK;
  for (int round = state->heat.batch->round_count - 1; round >= 0 && status == LC_OK; round--) {
    lc_checker checker;
    step(state->run->board, -1, kSetupSeconds);
    status = lc_checker_begin(&checker, state->run->device, state->heat.batch, round, state->error);
    status = status == LC_OK ? check_round(state, &checker, round == 0) : status;
    lc_checker_end(&checker);
  }
  return status;
}

static lc_status run_kernel(void *context, int runner, int64_t calls, double *seconds) {
  const heat_state *state = context;
  const int kernel = state->runners[runner];
  step(state->run->board, kernel, kCallsInAStep * state->heat.kernels[kernel]->timeout);
  return state->run->device->time(kernel, calls, seconds, state->error);
}

static double read_gauge(void *context) {
  const heat_state *state = context;
  state->run->board->steps++;
  return state->run->device->gauge();
}

static lc_status time_kernels(heat_state *state) {
  lc_board *board = state->run->board;
  const lc_batch *batch = state->heat.batch;
  lc_race race = batch->effort;
  race.reference = -1;
  for (int k = 0; k < state->heat.count; k++) {
    if (!*board->outcomes[k].failure) {
      race.reference = k == batch->kernel_count ? state->runner_count : -1;
      state->runners[state->runner_count++] = k;
    }
  }
  step(board, -1, kSetupSeconds);
  double *probes = LC_NEW(&state->heat.arena, double, state->runner_count + 1);
  LC_TRY(probes ? LC_OK : LC_OUT_OF_MEMORY(state->error));
  race.run = run_kernel;
  race.gauge = read_gauge;
  race.context = state;
  race.kernel_count = state->runner_count;
  // A slow spell can outlast a race.
  race.best_gauge = board->gauged_threads == batch->threads ? board->best_gauge : 0;
  LC_TRY(race.kernel_count
             ? lc_race_time(&race, probes, state->samples, state->seconds, state->error)
             : LC_OK);
  board->best_gauge = race.best_gauge;
  board->gauged_threads = batch->threads;
  return LC_OK;
}

static void add_samples(const heat_state *state, int runner, lc_text *json) {
  const int rounds = state->heat.batch->effort.rounds;
  const double *samples = state->samples + (size_t)runner * rounds;
  lc_text_add(json, "\"samples\":[%.6g", isnan(samples[0]) ? state->seconds[runner] : samples[0]);
  for (int round = 1; round < rounds && !isnan(samples[round]); round++) {
    lc_text_add(json, ",%.6g", samples[round]);
  }
  lc_text_add(json, "]");
}

static void add_outcomes(const heat_state *state, lc_text *json) {
  lc_text_add(json, "\"kernels\":[");
  for (int k = 0, runner = 0; k < state->heat.count; k++) {
    const lc_outcome *outcome = &state->run->board->outcomes[k];
    lc_text_add(json, "%s{\"build_seconds\":%.3g,", k ? "," : "", outcome->build_seconds);
    if (*outcome->failure) {
      lc_text_add(json, "\"failure\":\"%s\",\"detail\":", outcome->failure);
      lc_text_add_quoted(json, outcome->detail.message);
    } else {
      lc_text_add(json, "\"error\":%.3g,", outcome->error);
      add_samples(state, runner++, json);
    }
    lc_text_add(json, "}");
  }
  lc_text_add(json, "]");
}

static lc_status report(const heat_state *state, lc_batch *batch, const char *hardware) {
  const lc_run *run = state->run;
  int timed = 0;
  double best = INFINITY;
  batch->winner = -1;
  for (; timed < state->runner_count && state->runners[timed] < batch->kernel_count; timed++) {
    batch->winner = state->seconds[timed] < best ? state->runners[timed] : batch->winner;
    best = fmin(best, state->seconds[timed]);
  }
  lc_text json = {0};
  lc_text_add(&json, "{\"format\":%d,\"hardware\":%s,", LC_BUNDLE_FORMAT, hardware);
  if (run->bundle.is_gpu) {
    lc_text_add(&json, "\"nvrtc\":\"%d.%d\",", run->builder.nvrtc.major, run->builder.nvrtc.minor);
  }
  if (state->first) {
    lc_text_add(&json, "\"reference\":[\"%s\",%d],", state->first->name, state->first->winner);
  }
  add_outcomes(state, &json);
  lc_text_add(&json, "}");
  const lc_status status = lc_results_add(run->results, batch, &json, state->error);
  free(json.data);
  batch->is_measured = status == LC_OK;
  if (batch->is_measured) {
    printf("Batch %d of %d: %d kernels timed, %d failed.\n", run->board->batch + 1,
           run->bundle.batch_count, timed, batch->kernel_count - timed);
  }
  return status;
}

static lc_status measure_heat(heat_state *state, lc_batch *batch, const char *hardware) {
  const lc_run *run = state->run;
  // Such a batch is left for a run that has more memory, or more cores.
  if (run->device->begin(&state->heat, state->error) != LC_OK) {
    printf("Batch %d cannot run here: %s.\n", run->board->batch + 1, state->error->message);
    return LC_OK;
  }
  LC_TRY(load_kernels(state));
  LC_TRY(check_kernels(state));
  LC_TRY(time_kernels(state));
  step(run->board, -1, kSetupSeconds);
  return report(state, batch, hardware);
}

static lc_status measure_batch(lc_run *run, lc_batch *batch, const char *hardware,
                               lc_error *error) {
  while (run->board->compiled <= run->board->batch) {
    step(run->board, -1, kSetupSeconds);
    nanosleep(&(struct timespec){0, 10000000}, NULL);
  }
  heat_state state = {run, .error = error};
  lc_status status = enter_kernels(&state, batch);
  if (status == LC_OK) {
    status = measure_heat(&state, batch, hardware);
    if (status == LC_OK) {  // Otherwise the process ends.
      run->device->end();
    }
  }
  lc_arena_release(&state.heat.arena);
  return status;
}

static lc_status measure_all(lc_run *run, lc_text *hardware, lc_error *error) {
  lc_board *board = run->board;
  int damaged = 0;
  step(board, -1, kSetupSeconds);
  LC_TRY(lc_results_read(&run->bundle, &damaged, error));
  LC_TRY(lc_open_described(run, hardware, error));
  board->is_open = true;
  for (; board->batch < run->bundle.batch_count; board->batch++) {
    lc_batch *batch = &run->bundle.batches[board->batch];
    LC_TRY(batch->is_measured ? LC_OK : measure_batch(run, batch, hardware->data, error));
    memset(board->outcomes, 0, (run->bundle.most_kernels + 1) * sizeof *board->outcomes);
  }
  return LC_OK;
}

int lc_measure_batches(lc_run *run) {
  lc_board *board = run->board;
  lc_text hardware = {0};
  lc_error error;
  const lc_status status = measure_all(run, &hardware, &error);
  free(hardware.data);
  if (status == LC_OK) {
    return LC_CHILD_DONE;
  }
  if (board->kernel < 0) {
    board->stop = error;
    return LC_CHILD_STOPPED;
  }
  lc_outcome_fail(&board->outcomes[board->kernel], "run_error", "%s", error.message);
  return LC_CHILD_SPOILED;
}
