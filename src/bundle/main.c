// run [--time SECONDS] [--jobs COUNT], in a bundle's folder.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "bundle/measure.h"
#include "bundle/runtime.h"

enum { kMeasured, kCannotRun, kRefused, kUnfinished };
enum { kMostJobs = 4096 };

static lc_status read_options(char **words, double *seconds, double *jobs, lc_error *error) {
  for (; *words; words += 2) {
    double *option = strcmp(*words, "--time") == 0   ? seconds
                     : strcmp(*words, "--jobs") == 0 ? jobs
                                                     : NULL;
    char *rest = NULL;
    const double value = option && words[1] ? strtod(words[1], &rest) : 0;
    if (!rest || *rest || !(value > 0)) {
      return LC_FAIL(error, LC_INVALID, "the options are --time SECONDS and --jobs COUNT");
    }
    *option = value;
  }
  return LC_OK;
}

static int count_waiting(const lc_bundle *bundle) {
  int count = 0;
  for (int i = 0; i < bundle->batch_count; i++) {
    count += !bundle->batches[i].is_measured;
  }
  return count;
}

static lc_status run_bundle(lc_run *run, char **words, lc_error *error) {
  const double start = lc_now();
  double seconds = INFINITY;
  double jobs = lc_allowed_cores();
  LC_TRY(read_options(words, &seconds, &jobs, error));
  LC_TRY(lc_bundle_read(&run->bundle, error));
  LC_TRY(lc_results_open(&run->bundle, &run->results, error));
  if (!count_waiting(&run->bundle)) {
    return LC_OK;
  }
  run->device = run->bundle.is_gpu ? &lc_bundle_gpu : &lc_bundle_cpu;
  LC_TRY(lc_builder_open(&run->builder, &run->bundle, error));
  lc_calibrate_once(run);
  LC_TRY(lc_supervise(run, (int)ceil(fmin(jobs, kMostJobs)), start + seconds - lc_now(), error));
  int damaged = 0;
  return lc_results_read(&run->bundle, &damaged, error);
}

int main(int count, char **words) {
  static lc_run run;
  lc_error error;
  setvbuf(stdout, NULL, _IOLBF, 0);
  const lc_status status = run_bundle(&run, words + (count > 0), &error);
  const int waiting = status == LC_OK ? count_waiting(&run.bundle) : 0;
  if (status != LC_OK) {
    fprintf(stderr, "run: %s.\n", error.message);
  } else {
    printf(
        "%d of %d batches are measured.%s Copy the file `results` back into the bundle that "
        "loopcast wrote, and give loopcast the same command again.\n",
        run.bundle.batch_count - waiting, run.bundle.batch_count,
        waiting ? " Run again for the rest." : "");
  }
  lc_arena_release(&run.bundle.arena);
  return status == LC_INVALID ? kRefused
         : status != LC_OK    ? kCannotRun
         : waiting            ? kUnfinished
                              : kMeasured;
}
