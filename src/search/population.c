#include "search/population.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"

// Annealing temperatures. The survey's stages are too short to recover from a hot start.
static const double kFirstTemperature = 0.15;
static const double kLastTemperature = 0.015;
static const double kFirstSurveyTemperature = 0.03;
static const double kLastSurveyTemperature = 0.004;
static const double kPerturbation = 0.1;

enum {
  kFewestChains = 24,
  kChainsPerSketch = 3,
  kFullChains = 32,  // More chains than this share the steps of this many.
  kSteps = 200,      // For each chain of a later pass.
  kStartingDraws = 8,
  kRandomDraws = 3,     // For each chain of a random pass.
  kSurveySteps = 2200,  // For all chains together.
  kSurveyDraws = 12,    // A cold chain stays near its start, so that must be good.
};

void lc_population_init(lc_population *population, int sketch_count, lc_arena *arena) {
  population->count = (int)lc_max(kFewestChains, (int64_t)kChainsPerSketch * sketch_count);
  population->chains = LC_NEW(arena, lc_chain, population->count);
  population->incumbents = LC_NEW(arena, lc_candidate, population->count);
  population->running = LC_NEW(arena, lc_chain *, population->count);
  for (int i = 0; population->incumbents && i < population->count; i++) {
    population->incumbents[i].sketch = -1;
  }
}

void lc_population_release(lc_population *population) {
  for (int i = 0; i < LC_MAX_THREADS; i++) {
    lc_scorer_release(&population->scorers[i]);
  }
}

// Of all the chains of a sketch, by the surrogate as it is now. NULL if there is none.
static const lc_candidate *best_incumbent(const lc_population *population,
                                          const lc_surrogate *surrogate, int sketch) {
  const lc_candidate *best = NULL;
  double least = INFINITY;
  for (int i = 0; i < population->count; i++) {
    const lc_candidate *each = &population->incumbents[i];
    const double cost = each->sketch == sketch ? lc_surrogate_cost(surrogate, each) : INFINITY;
    if (cost < least) {
      least = cost;
      best = each;
    }
  }
  return best;
}

// Chains take the sketches in turn. Of a sketch's chains, a third start afresh, a third go on from
// an incumbent, and a third start from one of the fastest measured programs.
static void assign(lc_population *population, const lc_pass_plan *plan, int number) {
  lc_chain *chain = &population->chains[number];
  const int sketches = plan->objective.options->sketch_count;
  const int turn = number / sketches;
  const bool is_random = plan->walk == LC_WALK_RANDOM;
  chain->walk = plan->walk;
  chain->start = NULL;
  if (!is_random && turn == 1) {
    chain->start = best_incumbent(population, plan->objective.surrogate, number % sketches);
  } else if (!is_random && turn % 3 == 1 && population->incumbents[number].sketch >= 0) {
    chain->start = &population->incumbents[number];
  }
  chain->may_change_sketch =
      plan->leader_count && !is_random && (turn % 3 == 2 || plan->walk == LC_WALK_NEIGHBOURS);
  if (chain->may_change_sketch) {  // Half of these start from the very fastest.
    chain->start = plan->leaders[number % 2 ? number / 2 % plan->leader_count : 0].candidate;
  }
  chain->sketch = chain->start ? chain->start->sketch : number % sketches;
  chain->perturbation = turn % 2 ? kPerturbation : 0;
  chain->random.state = lc_random_next(plan->random);
}

// Lists those that take part as running, and gives their number.
static int assign_all(lc_population *population, const lc_pass_plan *plan) {
  int count = 0;
  for (int i = 0; i < population->count; i++) {
    assign(population, plan, i);
    if (plan->takes_part[population->chains[i].sketch]) {
      population->running[count++] = &population->chains[i];
    }
  }
  return count;
}

// One parallel loop over the running chains.
typedef struct stage {
  lc_population *population;
  const lc_objective *objective;
  int draws;  // To start each chain from; 0 if they go on from where they are.
  lc_stretch stretch;
} stage;

static lc_status run_chain(void *context, int item, int thread, lc_error *error) {
  const stage *job = context;
  lc_chain *chain = job->population->running[item];
  lc_scorer *scorer = &job->population->scorers[thread];
  if (job->draws) {
    LC_TRY(lc_chain_start(chain, job->objective, job->draws, scorer, error));
  }
  return lc_chain_walk(chain, job->objective, job->stretch, scorer, error);
}

static lc_status run_stage(stage job, int chains, lc_error *error) {
  return lc_parallel_for(chains, job.objective->options->threads, run_chain, &job, error);
}

static void note_incumbents(lc_population *population) {
  for (int i = 0; i < population->count; i++) {
    const lc_chain *chain = &population->chains[i];
    if (chain->kept_count && !chain->may_change_sketch) {
      lc_candidate_copy(&population->incumbents[i], &chain->kept[lc_chain_best(chain)]);
    }
  }
}

lc_status lc_population_run(lc_population *population, const lc_pass_plan *plan, lc_error *error) {
  // Each contraction in a kernel triples TVM's sketches, and a pass must not grow with them.
  const double share = lc_fmin((double)kFullChains / population->count, 1);
  const double steps = share * plan->objective.options->effort * kSteps;
  const bool anneals = plan->walk == LC_WALK_ANNEALING;
  const stage job = {population,
                     &plan->objective,
                     plan->walk == LC_WALK_RANDOM ? kRandomDraws : kStartingDraws,
                     {(int)ceil(anneals ? steps : steps / 4), kFirstTemperature, kLastTemperature}};
  LC_TRY(run_stage(job, assign_all(population, plan), error));
  if (anneals) {
    note_incumbents(population);
  }
  return LC_OK;
}

static double least_cost(const lc_chain *chain) {
  return chain->kept_count ? chain->kept_costs[lc_chain_best(chain)] : INFINITY;
}

static int by_least_cost(const void *a, const void *b) {
  const lc_chain *first = *(lc_chain *const *)a;
  const lc_chain *second = *(lc_chain *const *)b;
  const double costs[] = {least_cost(first), least_cost(second)};
  return costs[0] != costs[1] ? (costs[0] < costs[1] ? -1 : 1)
                              : (first > second) - (first < second);
}

// The running chains are sorted, and the first `kept` of `count` are to go on. If none of those is
// in TVM's own space, the best that is takes the last place. That space is far larger than a
// generated sketch and its random programs are far worse, so it is the last to show its worth.
static void keep_one_of_tvms(lc_population *population, const lc_sketch *sketches, int kept,
                             int count) {
  lc_chain **running = population->running;
  int best = 0;
  while (best < count && sketches[running[best]->sketch].kind->origin != LC_FROM_TVM) {
    best++;
  }
  if (best >= kept && best < count) {
    running[kept - 1] = running[best];
  }
}

// Every stage has the same number of steps, and only the better half of its chains go on to the
// next. The last stage has two.
lc_status lc_population_survey(lc_population *population, const lc_pass_plan *plan,
                               lc_error *error) {
  int chains = assign_all(population, plan);
  for (int i = 0; i < chains; i++) {
    population->running[i]->perturbation = 0;  // Their costs must be comparable.
  }
  const int stages = chains > 2 ? (int)ceil(log2(chains)) : 1;
  const double steps = plan->objective.options->effort * kSurveySteps / stages;
  for (int i = 0; i < stages && chains; i++) {
    const stage job = {
        population,
        &plan->objective,
        i ? 0 : kSurveyDraws,
        {(int)ceil(steps / chains), kFirstSurveyTemperature, kLastSurveyTemperature}};
    LC_TRY(run_stage(job, chains, error));
    qsort((void *)population->running, chains, sizeof(lc_chain *), by_least_cost);
    const int kept = (chains + 1) / 2;
    if (kept > 2) {
      keep_one_of_tvms(population, plan->objective.options->sketches, kept, chains);
    }
    chains = kept;
  }
  note_incumbents(population);
  return LC_OK;
}
