// A search's chains: where each starts, and how many steps it gets. They run in parallel, and each
// has random numbers of its own, so the results do not depend on the number of threads.
#ifndef LOOPCAST_SEARCH_POPULATION_H
#define LOOPCAST_SEARCH_POPULATION_H

#include "base/parallel.h"
#include "search/chain.h"

typedef struct lc_population {
  int count;
  lc_chain *chains;
  // For each chain, the best program of its last annealing within its own sketch. Its sketch is -1
  // until there is one.
  lc_candidate *incumbents;
  lc_chain **running;  // The chains of the pass in hand.
  lc_scorer scorers[LC_MAX_THREADS];
} lc_population;

// What one pass of the chains is to do.
typedef struct lc_pass_plan {
  lc_objective objective;
  lc_walk walk;
  const bool *takes_part;  // For each sketch. The other sketches' chains keep what they had.
  // Measured programs that some chains start from, the fastest first.
  const lc_observation *leaders;
  int leader_count;
  lc_random *random;  // Seeds the chains.
} lc_pass_plan;

// Into a zeroed struct. A failure shows in the arena.
void lc_population_init(lc_population *population, int sketch_count, lc_arena *arena);
// Frees what is not in the arena.
void lc_population_release(lc_population *population);

// The first pass, which anneals. Nothing is known of the sketches yet and most are hopeless, so it
// shares its steps out by successive halving.
LC_CHECKED lc_status lc_population_survey(lc_population *population, const lc_pass_plan *plan,
                                          lc_error *error);
// A later pass. Measurements may have changed the order of the sketches, so all get equal steps.
LC_CHECKED lc_status lc_population_run(lc_population *population, const lc_pass_plan *plan,
                                       lc_error *error);

#endif
