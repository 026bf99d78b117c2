// A Markov chain over one sketch's decisions, which keeps the best programs that it meets. It
// writes only to itself and to its thread's scorer, so its result does not depend on the thread.
#ifndef LOOPCAST_SEARCH_CHAIN_H
#define LOOPCAST_SEARCH_CHAIN_H

#include "search/surrogate.h"

enum { LC_CHAIN_KEEPS = 12, LC_CHAIN_MEMORY = 2048 };

typedef enum lc_walk {
  LC_WALK_ANNEALING,   // Simulated annealing.
  LC_WALK_NEIGHBOURS,  // Every step is a move away from the start, and none is accepted.
  LC_WALK_RANDOM,      // There are only random draws, which are kept whatever their score.
} lc_walk;

// What all chains read. None of it changes while they run.
typedef struct lc_objective {
  const lc_search_options *options;
  const lc_surrogate *surrogate;
  const lc_map *excluded;  // Fingerprints of programs that chains pass through, but do not keep.
} lc_objective;

// A stretch of an annealing schedule. A temperature is in log-time: a move that makes the program
// that much slower is accepted with probability 1/e.
typedef struct lc_stretch {
  int steps;
  double first_temperature;
  double last_temperature;
} lc_stretch;

typedef struct lc_chain {
  // Set before lc_chain_start:
  lc_walk walk;
  int sketch;
  const lc_candidate *start;  // NULL to start from the best of a few random draws.
  bool may_change_sketch;
  // The deviation of a random linear term in the chain's cost, which sends chains different ways.
  double perturbation;
  lc_random random;
  // Its state:
  float perturbation_weights[LC_DESCRIPTOR_SIZE];
  uint64_t visited[LC_CHAIN_MEMORY];  // Keys of decisions, each in the slot that it hashes to.
  double cost;                        // Of `current`. Infinite if no valid program has been found.
  lc_candidate current;
  // Its results, in no order, and no two alike:
  int kept_count;
  double kept_costs[LC_CHAIN_KEEPS];
  lc_candidate kept[LC_CHAIN_KEEPS];
} lc_chain;

// Forgets any earlier walk, and goes to the start, or else to the best of `draws` valid programs.
LC_CHECKED lc_status lc_chain_start(lc_chain *chain, const lc_objective *objective, int draws,
                                    lc_scorer *scorer, lc_error *error);
// Walks on from where it is. It stops early once it has visited all its neighbours.
LC_CHECKED lc_status lc_chain_walk(lc_chain *chain, const lc_objective *objective,
                                   lc_stretch stretch, lc_scorer *scorer, lc_error *error);
// The position of the kept program with the least cost, or -1 if it has kept none.
int lc_chain_best(const lc_chain *chain);

#endif
