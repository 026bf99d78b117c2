// Keeps compilers at work, and a measuring child alive. A GPU is measured while later batches
// compile, and a CPU only once all have.
#define _GNU_SOURCE  // For anonymous mappings.
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"
#include "bundle/measure.h"

static const struct timespec kTick = {0, 100000000};
// Time spent suspended is no kernel's fault, so no more than this counts from tick to tick.
static const double kLongestTick = 0.5;

typedef struct compilation {
  pid_t child;  // 0 while the slot is free.
  int batch;
  const lc_bundle_kernel *kernel;
} compilation;

typedef struct supervisor {
  lc_run *run;
  compilation *slots;
  int slot_count;
  int next_batch;  // The next kernel to compile.
  int next_kernel;
  pid_t measurer;
  bool is_done;
  unsigned seen_steps;
  double stalled_seconds;
} supervisor;

// A measured batch's winner may be the reference of one that is not.
static const lc_bundle_kernel *next_to_compile(supervisor *all) {
  const lc_bundle *bundle = &all->run->bundle;
  for (; all->next_batch < bundle->batch_count; all->next_batch++, all->next_kernel = 0) {
    const lc_batch *batch = &bundle->batches[all->next_batch];
    while (all->next_kernel < batch->kernel_count) {
      const int number = all->next_kernel++;
      if ((!batch->is_measured || number == batch->winner) &&
          !lc_find_built(&all->run->builder, &batch->kernels[number], &(lc_outcome){0})) {
        return &batch->kernels[number];
      }
    }
  }
  return NULL;
}

// Two linkers must not write one library.
static bool is_under_way(const supervisor *all, const lc_bundle_kernel *kernel) {
  char paths[2][LC_PATH_BYTES];
  lc_built_path(&all->run->builder, kernel, paths[0]);
  for (const compilation *slot = all->slots; slot < all->slots + all->slot_count; slot++) {
    if (slot->child) {
      lc_built_path(&all->run->builder, slot->kernel, paths[1]);
      if (strcmp(paths[0], paths[1]) == 0) {
        return true;
      }
    }
  }
  return false;
}

static lc_status cannot_fork(lc_error *error) {
  return LC_FAIL(error, LC_IO, "cannot start a process: %s", strerror(errno));
}

static lc_status start_compilers(supervisor *all, lc_error *error) {
  const lc_run *run = all->run;
  int compiled = run->bundle.batch_count;
  for (compilation *slot = all->slots; slot < all->slots + all->slot_count; slot++) {
    const lc_bundle_kernel *kernel = slot->child ? NULL : next_to_compile(all);
    while (kernel && is_under_way(all, kernel)) {
      kernel = next_to_compile(all);
    }
    if (kernel) {
      const pid_t child = lc_start_child();
      if (child == 0) {
        _exit(lc_build(&run->builder, kernel, run->bundle.batches[all->next_batch].build_timeout));
      }
      LC_TRY(child < 0 ? cannot_fork(error) : LC_OK);
      *slot = (compilation){child, all->next_batch, kernel};
    }
    compiled = slot->child ? (int)lc_min(compiled, slot->batch) : compiled;
  }
  run->board->compiled = run->bundle.is_gpu || compiled == run->bundle.batch_count ? compiled : 0;
  return LC_OK;
}

static lc_status start_measurer(supervisor *all, lc_error *error) {
  all->run->board->kernel = -1;
  all->stalled_seconds = 0;
  const pid_t child = lc_start_child();
  if (child == 0) {
    _exit(lc_measure_batches(all->run));
  }
  all->measurer = child < 0 ? 0 : child;
  return child < 0 ? cannot_fork(error) : LC_OK;
}

static lc_status measurer_ended(supervisor *all, int status, lc_error *error) {
  lc_board *board = all->run->board;
  all->measurer = 0;
  if (*board->stop.message) {
    return LC_FAIL(error, LC_IO, "%s", board->stop.message);
  }
  if (board->kernel < 0) {
    lc_outcome cause;
    lc_outcome_crash(&cause, "", status);
    all->is_done = board->batch == all->run->bundle.batch_count;
    return all->is_done ? LC_OK
                        : LC_FAIL(error, LC_IO, "measuring has ended outside of any kernel: %s",
                                  cause.detail.message);
  }
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGILL) {
    return LC_FAIL(error, LC_IO,
                   "this CPU lacks instructions that the kernels use. Write a bundle whose "
                   "--target names its mcpu");
  }
  if (!*board->outcomes[board->kernel].failure) {
    lc_outcome_crash(&board->outcomes[board->kernel], "run_crash", status);
  }
  return LC_OK;
}

// A batch queue ends a job by signalling its processes one by one. No kernel is to blame for that,
// so the supervisor waits for its own signal.
static void await_own_end(int status) {
  const int cause = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  if (cause == SIGKILL || cause == SIGTERM || cause == SIGINT || cause == SIGHUP) {
    sleep(1);
  }
}

static lc_status reap(supervisor *all, lc_error *error) {
  int status = 0;
  for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
    await_own_end(status);
    LC_TRY(child == all->measurer ? measurer_ended(all, status, error) : LC_OK);
    for (compilation *slot = all->slots; slot < all->slots + all->slot_count; slot++) {
      if (slot->child == child) {
        slot->child = 0;
        LC_TRY(lc_build_ended(&all->run->builder, slot->kernel, status, error));
      }
    }
  }
  return LC_OK;
}

static void end_child(pid_t *child) {
  if (*child) {
    kill(*child, SIGKILL);
    waitpid(*child, NULL, 0);
  }
  *child = 0;
}

static lc_status watch(supervisor *all, double elapsed, lc_error *error) {
  lc_board *board = all->run->board;
  const unsigned steps = board->steps;
  all->stalled_seconds = steps == all->seen_steps ? all->stalled_seconds + elapsed : 0;
  all->seen_steps = steps;
  if (!all->measurer || !steps || all->stalled_seconds <= board->limit) {
    return LC_OK;
  }
  end_child(&all->measurer);
  if (board->steps != steps) {  // It went on at the last moment.
    return LC_OK;
  }
  if (board->kernel < 0) {
    return LC_FAIL(error, LC_IO, "the device has not answered for %g s", board->limit);
  }
  lc_outcome_fail(&board->outcomes[board->kernel], "run_timeout", "stopped after %g s",
                  board->limit);
  return LC_OK;
}

static lc_status keep_going(supervisor *all, double seconds, lc_error *error) {
  sigset_t endings;
  sigemptyset(&endings);
  sigaddset(&endings, SIGCHLD);
  signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &endings, NULL);
  for (double now = lc_now(), deadline = now + seconds; !all->is_done && now < deadline;) {
    LC_TRY(all->measurer ? LC_OK : start_measurer(all, error));
    // The wrong machine is refused before anything is compiled for it.
    LC_TRY(all->run->board->is_open ? start_compilers(all, error) : LC_OK);
    sigtimedwait(&endings, NULL, &kTick);
    LC_TRY(reap(all, error));
    const double before = now;
    now = lc_now();
    LC_TRY(watch(all, lc_fmin(now - before, kLongestTick), error));
  }
  return LC_OK;
}

lc_status lc_supervise(lc_run *run, int jobs, double seconds, lc_error *error) {
  const size_t bytes = sizeof(lc_board) + (run->bundle.most_kernels + 1) * sizeof(lc_outcome);
  supervisor all = {run, LC_NEW(&run->bundle.arena, compilation, jobs), .slot_count = jobs};
  LC_TRY(all.slots ? LC_OK : LC_OUT_OF_MEMORY(error));
  run->board = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  LC_TRY(run->board == MAP_FAILED ? LC_OUT_OF_MEMORY(error) : LC_OK);
  const lc_status status = keep_going(&all, seconds, error);
  end_child(&all.measurer);
  for (int i = 0; i < jobs; i++) {
    end_child(&all.slots[i].child);
  }
  munmap(run->board, bytes);
  return status;
}
