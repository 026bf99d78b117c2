// A program that the search considers: a sketch, its decisions, and what the model makes of it.
#ifndef LOOPCAST_SEARCH_CANDIDATE_H
#define LOOPCAST_SEARCH_CANDIDATE_H

#include <math.h>
#include <stddef.h>
#include <string.h>

#include "search/search.h"

// Room for a block's row of features and a loop's, on either kind of device.
enum { LC_DESCRIPTOR_SIZE = 136, LC_DESCRIPTOR_LANES = 8 };

typedef struct lc_candidate {
  int sketch;
  int decision_count;
  uint64_t fingerprint;
  double predicted;    // The logarithm of the model's time.
  double strangeness;  // How many times the usual error to expect of that.
  double build_seconds;
  // Where it spends its time: the features of its blocks and of their inner loops, by their shares.
  // Programs that are close in these tend to share the model's error.
  float descriptor[LC_DESCRIPTOR_SIZE];
  int64_t decisions[LC_MAX_DECISIONS];
} lc_candidate;

static inline void lc_candidate_copy(lc_candidate *to, const lc_candidate *from) {
  memcpy(to, from, offsetof(lc_candidate, decisions) + from->decision_count * sizeof(int64_t));
}

// The Euclidean distance between descriptors. Several running sums let the compiler vectorize it.
static inline double lc_candidate_distance(const lc_candidate *a, const lc_candidate *b) {
  float sums[LC_DESCRIPTOR_LANES] = {0};
  for (int i = 0; i < LC_DESCRIPTOR_SIZE; i += LC_DESCRIPTOR_LANES) {
    for (int lane = 0; lane < LC_DESCRIPTOR_LANES; lane++) {
      const float gap = a->descriptor[i + lane] - b->descriptor[i + lane];
      sums[lane] += gap * gap;
    }
  }
  float total = 0;
  for (int lane = 0; lane < LC_DESCRIPTOR_LANES; lane++) {
    total += sums[lane];
  }
  return sqrtf(total);
}

// moves.c

// Leaves every decision open.
void lc_candidate_open(lc_candidate *candidate, const lc_search_options *options, int sketch);
// Changes a decision or two. With `may_change_sketch`, it may instead take them to a sketch with
// like knobs.
void lc_candidate_move(lc_candidate *candidate, const lc_search_options *options,
                       bool may_change_sketch, lc_random *random);
uint64_t lc_candidate_key(const lc_candidate *candidate);
bool lc_candidate_is_open(const lc_candidate *candidate);

// score.c

// One thread's means of scoring. A zeroed struct is ready.
typedef struct lc_scorer {
  lc_nest *nest;
  lc_arena arena;
  lc_search_counts counts;
} lc_scorer;

void lc_scorer_release(lc_scorer *scorer);
// Sets the candidate's `predicted` and `descriptor`. The graph is for the model's kind of device.
LC_CHECKED lc_status lc_score_graph(lc_scorer *scorer, const lc_model *model, const lc_graph *graph,
                                    lc_candidate *candidate, lc_error *error);
// Settles the decisions, and fills in the rest if the program is valid. `known` is NULL, or a
// scored candidate that may turn out to be the same program, which saves asking the model.
LC_CHECKED lc_status lc_score(lc_scorer *scorer, const lc_search_options *options,
                              lc_random *random, const lc_candidate *known, lc_candidate *candidate,
                              bool *is_valid, lc_error *error);

#endif
