// Chooses which schedules to measure, and learns from their times.
//
// Reading guide: search.c holds the rounds. In each, a population (population.c) of simulated
// annealing chains (chain.c) walks over decisions by the moves of moves.c, and score.c puts each
// program to the cost model. surrogate.c corrects the model by this task's measurements, and picks
// a batch from what the chains kept. tuner.c is the public API over it.
//
// A search serves one thread at a time. Several searches may run at once and share their sketches
// and model, which they only read. The results depend on the seed and on the times that a search is
// told, and not on the number of threads that it works on.
#ifndef LOOPCAST_SEARCH_SEARCH_H
#define LOOPCAST_SEARCH_SEARCH_H

#include "loopcast/search.h"
#include "schedule/sketch.h"
#include "tensorize/rules.h"

// Trials are shared out among arms, as in a multi-armed bandit. Each generated sketch is an arm, in
// their order, and TVM's own sketches together are the last.
enum { LC_ANY_ARM = -1 };

typedef struct lc_search lc_search;

// The search borrows what these point to.
typedef struct lc_search_options {
  const lc_sketch *sketches;
  int sketch_count;
  const lc_model *model;
  lc_device device;
  lc_replayer replayer;  // Zeros if there is no TVM.
  uint64_t seed;
  int threads;
  double effort;  // Scales the length of every chain; 1 is usual.
} lc_search_options;

typedef struct lc_proposal {
  int sketch;
  const int64_t *decisions;
  uint64_t fingerprint;
  double seconds;  // By the model, as corrected so far.
} lc_proposal;

// What is expected of the program that an arm would try next. Zeros if it has none.
typedef struct lc_prospect {
  double seconds;
  double deviation;  // The deviation of its log-time.
} lc_prospect;

typedef struct lc_search_counts {
  int64_t rejected;  // Applied, and found invalid.
  int64_t scored;    // By the cost model.
  int64_t replayed;  // Of those two kinds, those that TVM applied.
  int64_t pruned[LC_RULE_COUNT];
} lc_search_counts;

LC_CHECKED lc_status lc_search_create(const lc_search_options *options, lc_search **search,
                                      lc_error *error);
// Accepts NULL.
void lc_search_destroy(lc_search *search);

// Adds up to `count` proposals, and at most LC_MAX_BATCH, which are numbered in the order in which
// they are made. None means that it finds no other program. `spent` is the share of the budget that
// is used. If it is negative, no trial goes to a control or to a final descent.
// With LC_ANY_ARM, each goes to the arm where it is expected to gain most.
LC_CHECKED lc_status lc_search_propose(lc_search *search, int count, double spent, int arm,
                                       lc_error *error);
int lc_search_proposal_count(const lc_search *search);
lc_proposal lc_search_proposal(const lc_search *search, int number);
lc_trial lc_search_trial(const lc_search *search, int number);

// `seconds` counts only with LC_TIMED.
LC_CHECKED lc_status lc_search_tell(lc_search *search, int number, lc_outcome outcome,
                                    double seconds, lc_error *error);
// The program with this fingerprint is never proposed.
LC_CHECKED lc_status lc_search_exclude(lc_search *search, uint64_t fingerprint, lc_error *error);

// Nothing more of this sketch is proposed.
void lc_search_retire(lc_search *search, int sketch);

int lc_search_arm_count(const lc_search *search);
int lc_search_arm_of(const lc_search *search, int sketch);
// One for each arm. It searches only if it has not yet done so.
LC_CHECKED lc_status lc_search_prospects(lc_search *search, lc_prospect *prospects,
                                         lc_error *error);

lc_search_counts lc_search_count(const lc_search *search);

#endif
