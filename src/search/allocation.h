// Dual-task scheduling: shares one budget of trials out among tasks, and within each among its arms
// (see search.h). The aim is the least weighted sum of the tasks' best times.
//
// The caller keeps each arm's prospect up to date, asks for a turn, and charges every trial that it
// then makes. An allocator serves one thread at a time.
#ifndef LOOPCAST_SEARCH_ALLOCATION_H
#define LOOPCAST_SEARCH_ALLOCATION_H

#include "search/search.h"

typedef struct lc_allocator lc_allocator;

typedef enum lc_policy {
  // One trial for every task, the heaviest first; then each turn goes where the weighted time is
  // expected to fall most.
  LC_POLICY_GAIN,
  LC_POLICY_UNIFORM,  // Tasks in turn, and each one's arms in turn.
  // Ansor's gradient among tasks, which ignores weights. A first visit tries every arm, and later
  // ones the best fifth. Unlike GTA's own code, it ranks by each arm's best and charges every
  // trial.
  LC_POLICY_GTA,
  LC_POLICY_COUNT
} lc_policy;

typedef struct lc_task {
  double weight;
  double operations;
  int arm_count;
  double least_seconds;  // That no program can beat, by the device's peak; or 0.
} lc_task;

typedef struct lc_turn {
  int task;  // -1 once the budget or every task is used up.
  int arm;
  int count;
  // The search need not keep to `arm`, which is only the best for the first trial. It may choose
  // again for each trial, by the same expected improvement.
  bool is_free;
  // The share of all tasks' time that the trial is expected to save; 1 if that is not known.
  double gain;
} lc_turn;

// `batch` is the most trials of a turn.
LC_CHECKED lc_status lc_allocator_create(lc_policy policy, const lc_task *tasks, int count,
                                         int64_t budget, int batch, uint64_t seed,
                                         lc_allocator **allocator, lc_error *error);
// Accepts NULL.
void lc_allocator_destroy(lc_allocator *allocator);

// Sets an arm's prospect. An arm with none, or with zeros, is expected to match the task's best
// time, with a deviation that shrinks as the task gets trials.
LC_CHECKED lc_status lc_allocator_offer(lc_allocator *allocator, int task, int arm,
                                        lc_prospect prospect, lc_error *error);
// The arm, or with LC_ANY_ARM the task, gets no more turns.
LC_CHECKED lc_status lc_allocator_close(lc_allocator *allocator, int task, int arm,
                                        lc_error *error);
lc_turn lc_allocator_next(lc_allocator *allocator);
// Counts one trial against the budget. 0 seconds means that it failed.
LC_CHECKED lc_status lc_allocator_charge(lc_allocator *allocator, int task, int arm, double seconds,
                                         lc_error *error);

#endif
