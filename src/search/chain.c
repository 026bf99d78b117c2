#include "search/chain.h"

#include "base/error.h"
#include "base/numbers.h"

// Programs whose descriptors are this close mostly differ in outer loops that do not matter.
static const double kTwinDistance = 0.15;

enum {
  kTriesPerDraw = 64,  // About 97 in 100 draws of a GPU's tiles are invalid.
  kTriesPerMove = 16,
  kIdleSteps = 8,  // In a row with no new move, after which the neighbourhood is used up.
};

// Replaces a twin of the candidate if there is one, and else the worst, if the candidate is better.
static void keep(lc_chain *chain, const lc_candidate *candidate, double cost) {
  int place = chain->kept_count < LC_CHAIN_KEEPS ? chain->kept_count : 0;
  for (int i = 1; chain->kept_count == LC_CHAIN_KEEPS && i < LC_CHAIN_KEEPS; i++) {
    place = chain->kept_costs[i] > chain->kept_costs[place] ? i : place;
  }
  if (place < chain->kept_count && cost >= chain->kept_costs[place]) {
    return;
  }
  for (int i = 0; i < chain->kept_count; i++) {
    if (lc_candidate_distance(candidate, &chain->kept[i]) < kTwinDistance) {
      place = i;
      break;
    }
  }
  if (place == chain->kept_count || cost < chain->kept_costs[place]) {
    chain->kept_count += place == chain->kept_count;
    chain->kept_costs[place] = cost;
    lc_candidate_copy(&chain->kept[place], candidate);
  }
}

int lc_chain_best(const lc_chain *chain) {
  int best = chain->kept_count ? 0 : -1;
  for (int i = 1; i < chain->kept_count; i++) {
    best = chain->kept_costs[i] < chain->kept_costs[best] ? i : best;
  }
  return best;
}

static double cost_of(const lc_chain *chain, const lc_objective *objective,
                      const lc_candidate *candidate) {
  float perturbation = 0;
  for (int i = 0; chain->perturbation > 0 && i < LC_DESCRIPTOR_SIZE; i++) {
    perturbation += chain->perturbation_weights[i] * candidate->descriptor[i];
  }
  return lc_surrogate_cost(objective->surrogate, candidate) + perturbation;
}

static bool has_visited(const lc_chain *chain, const lc_candidate *candidate) {
  const uint64_t key = lc_candidate_key(candidate);
  return chain->visited[key % LC_CHAIN_MEMORY] == key;
}

static void visit(lc_chain *chain, const lc_candidate *candidate) {
  const uint64_t key = lc_candidate_key(candidate);
  chain->visited[key % LC_CHAIN_MEMORY] = key;
}

// Settles and scores the candidate, and keeps it if it is good. An invalid one costs infinity.
static lc_status evaluate(lc_chain *chain, const lc_objective *objective, lc_scorer *scorer,
                          lc_candidate *candidate, double *cost, lc_error *error) {
  bool is_valid = false;
  // Many moves change nothing, as when they turn a knob that other decisions leave unused.
  const lc_candidate *known = chain->cost < INFINITY ? &chain->current : NULL;
  LC_TRY(lc_score(scorer, objective->options, &chain->random, known, candidate, &is_valid, error));
  *cost = is_valid ? cost_of(chain, objective, candidate) : INFINITY;
  if (is_valid && !lc_map_get(objective->excluded, candidate->fingerprint)) {
    keep(chain, candidate,
         chain->walk == LC_WALK_RANDOM ? lc_random_uniform(&chain->random) : *cost);
  }
  return LC_OK;
}

static void go_to(lc_chain *chain, const lc_candidate *candidate, double cost) {
  lc_candidate_copy(&chain->current, candidate);
  visit(chain, candidate);
  chain->cost = cost;
}

static const lc_sketch *sketch_of(const lc_chain *chain, const lc_objective *objective) {
  return &objective->options->sketches[chain->sketch];
}

lc_status lc_chain_start(lc_chain *chain, const lc_objective *objective, int draws,
                         lc_scorer *scorer, lc_error *error) {
  for (int i = 0; chain->perturbation > 0 && i < LC_DESCRIPTOR_SIZE; i++) {
    const double unit = sqrt(12) * (lc_random_uniform(&chain->random) - 0.5);  // Of variance 1.
    chain->perturbation_weights[i] = (float)(chain->perturbation * unit);
  }
  memset(chain->visited, 0, sizeof chain->visited);
  chain->kept_count = 0;
  chain->cost = INFINITY;
  if (chain->start) {
    go_to(chain, chain->start, cost_of(chain, objective, chain->start));
    return LC_OK;
  }
  const lc_sketch *sketch = sketch_of(chain, objective);
  int wanted = (int)lc_ceil_div(draws, sketch->kind->cost);
  for (int tries = sketch->knob_count ? wanted * kTriesPerDraw : 1; wanted && tries; tries--) {
    lc_candidate drawn;
    double cost = 0;
    lc_candidate_open(&drawn, objective->options, chain->sketch);
    LC_TRY(evaluate(chain, objective, scorer, &drawn, &cost, error));
    wanted -= cost < INFINITY;
    if (cost < chain->cost) {
      go_to(chain, &drawn, cost);
    }
  }
  return LC_OK;
}

// Sets `next` to a neighbour that the chain has not visited. False if it finds none.
static bool find_move(lc_chain *chain, const lc_search_options *options, lc_candidate *next) {
  for (int i = 0; i < kTriesPerMove; i++) {
    next->sketch = chain->current.sketch;
    next->decision_count = chain->current.decision_count;
    memcpy(next->decisions, chain->current.decisions, next->decision_count * sizeof(int64_t));
    lc_candidate_move(next, options, chain->may_change_sketch, &chain->random);
    if (!has_visited(chain, next)) {
      return true;
    }
  }
  return false;
}

// The Metropolis rule.
static bool accepts(lc_chain *chain, double cost, double temperature) {
  return cost - chain->cost < -temperature * log(1 - lc_random_uniform(&chain->random));
}

lc_status lc_chain_walk(lc_chain *chain, const lc_objective *objective, lc_stretch stretch,
                        lc_scorer *scorer, lc_error *error) {
  if (isinf(chain->cost) || chain->walk == LC_WALK_RANDOM) {
    return LC_OK;
  }
  const int steps = (int)lc_ceil_div(stretch.steps, sketch_of(chain, objective)->kind->cost);
  const double cooling = pow(stretch.last_temperature / stretch.first_temperature, 1.0 / steps);
  double temperature = stretch.first_temperature;
  for (int step = 0, idle = 0; step < steps && idle < kIdleSteps; step++) {
    temperature *= cooling;
    lc_candidate next;
    if (!find_move(chain, objective->options, &next)) {
      idle++;
      continue;
    }
    // A move that leaves a knob open shows only once it is settled whether it is new.
    const bool was_open = lc_candidate_is_open(&next);
    if (!was_open) {
      visit(chain, &next);
    }
    double cost = 0;
    LC_TRY(evaluate(chain, objective, scorer, &next, &cost, error));
    idle = was_open && has_visited(chain, &next) ? idle : 0;
    visit(chain, &next);
    if (chain->walk == LC_WALK_ANNEALING && accepts(chain, cost, temperature)) {
      go_to(chain, &next, cost);
    }
  }
  return LC_OK;
}
