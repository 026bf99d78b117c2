// A round runs the chains, pools what they kept, and chooses a batch. Four things set its course:
// - The fourth proposal is a random program, as a control. Without it a model that is wrong would
//   never be found out, as its favourites all look alike to it.
// - TVM's own space then gets a trial, if it has had none. An error that all mappings share would
//   otherwise look like the machine's.
// - While the model is doubted, part of every batch is random.
// - The end of the budget goes to the neighbours of the fastest programs.
#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/parallel.h"
#include "search/chain.h"

static const double kDescentFrom = 0.75;
static const double kLeastTrust = 0.5;
static const double kTilt = 0.1;
// A failure counts as this much slower than the slowest, in log-time.
static const double kFailure = 0.3;

enum {
  kFewestChains = 24,
  kFullChains = 32,
  kChainsPerSketch = 3,
  kFirstSteps = 800,
  kLaterSteps = 200,
  kRandomDraws = 3,  // For each random chain.
  kLeaders = 4,      // Measured programs that chains start from.
  kControl = 3,      // The number of that proposal.
};

typedef struct trial {
  lc_candidate candidate;
  double expected;  // Log-time, when it was proposed.
  bool is_told;
  double seconds;
} trial;

struct lc_search {
  lc_search_options options;
  lc_random random;
  lc_arena arena;    // Of the trials and the two containers.
  lc_arena scratch;  // Of one round.
  lc_list trials;
  lc_map excluded;
  lc_belief belief;
  lc_observation observed[LC_BELIEF_POINTS];  // The fastest first.
  int chain_count;
  lc_chain *chains;
  // Each chain's best from its last free walk; -1 for its sketch if none.
  lc_candidate *favourites;
  lc_draft *drafts;  // For each sketch.
  int *arms;         // For each sketch; -1 once it is retired.
  int arm_count;
  int arm;  // That this round is for.
  bool has_walked;
  bool is_surveyed;  // The chains hold a first round over all arms, and nothing has changed since.
  lc_scorer scorers[LC_MAX_THREADS];
};

lc_status lc_search_create(const lc_search_options *options, lc_search **search, lc_error *error) {
  LC_TRY(lc_device_check(&options->device, error));
  if (lc_model_device_kind(options->model) != options->device.kind) {
    return LC_FAIL(error, LC_INVALID, "the weights are not for a %s, which the target is",
                   options->device.kind == LC_GPU ? "GPU" : "CPU");
  }
  if (options->sketch_count < 1 || !(options->effort > 0 && options->effort <= 1e4)) {
    return LC_FAIL(error, LC_INVALID, "a search needs a sketch, and an effort from 0 to 10,000");
  }
  lc_search *made = calloc(1, sizeof *made);
  if (!made) {
    return LC_OUT_OF_MEMORY(error);
  }
  made->options = *options;
  made->random.state = options->seed;
  made->chain_count = (int)lc_max(kFewestChains, (int64_t)kChainsPerSketch * options->sketch_count);
  made->chains = LC_NEW(&made->arena, lc_chain, made->chain_count);
  made->favourites = LC_NEW(&made->arena, lc_candidate, made->chain_count);
  made->drafts = LC_NEW(&made->arena, lc_draft, options->sketch_count);
  made->arms = LC_NEW(&made->arena, int, options->sketch_count);
  if (made->arena.failed) {
    lc_search_destroy(made);
    return LC_OUT_OF_MEMORY(error);
  }
  for (int i = 0; i < made->chain_count; i++) {
    made->favourites[i].sketch = -1;
  }
  for (int i = 0; i < options->sketch_count; i++) {
    made->arms[i] = lc_search_arm_of(made, i);
    made->arm_count = (int)lc_max(made->arm_count, made->arms[i] + 1);
  }
  *search = made;
  return LC_OK;
}

int lc_search_arm_count(const lc_search *search) {
  return search->arm_count;
}

int lc_search_arm_of(const lc_search *search, int sketch) {
  const lc_sketch *sketches = search->options.sketches;
  int arm = 0;
  for (int i = 0; i < (sketches[sketch].write ? sketch : search->options.sketch_count); i++) {
    arm += sketches[i].write != NULL;
  }
  return arm;
}

void lc_search_retire(lc_search *search, int sketch) {
  if (sketch >= 0 && sketch < search->options.sketch_count) {
    search->arms[sketch] = -1;
  }
}

static bool takes_part(const lc_search *search, int sketch) {
  return search->arms[sketch] >= 0 &&
         (search->arm == LC_ANY_ARM || search->arm == search->arms[sketch]);
}

void lc_search_destroy(lc_search *search) {
  if (search) {
    for (int i = 0; i < LC_MAX_THREADS; i++) {
      lc_scorer_release(&search->scorers[i]);
    }
    lc_arena_release(&search->arena);
    lc_arena_release(&search->scratch);
    free(search);
  }
}

static int by_time(const void *a, const void *b) {
  const lc_observation *pair[] = {a, b};
  if (pair[0]->log_seconds != pair[1]->log_seconds) {
    return pair[0]->log_seconds < pair[1]->log_seconds ? -1 : 1;
  }
  const uint64_t keys[] = {pair[0]->candidate->fingerprint, pair[1]->candidate->fingerprint};
  return (keys[0] > keys[1]) - (keys[0] < keys[1]);
}

// Of too many measurements it takes the fastest, and an even sample of the rest.
static void update_belief(lc_search *search) {
  lc_observation *all = LC_NEW(&search->scratch, lc_observation, search->trials.count);
  double slowest = 0;
  for (int i = 0; i < search->trials.count; i++) {
    slowest = lc_fmax(slowest, ((const trial *)search->trials.items[i])->seconds);
  }
  int count = 0;
  for (int i = 0; all && slowest > 0 && i < search->trials.count; i++) {
    const trial *each = search->trials.items[i];
    if (each->is_told) {
      const double seconds = each->seconds > 0 ? log(each->seconds) : log(slowest) + kFailure;
      all[count++] = (lc_observation){&each->candidate, seconds};
    }
  }
  if (count) {
    qsort(all, count, sizeof *all, by_time);
  }
  const int kept = (int)lc_min(count, LC_BELIEF_POINTS);
  const int64_t half = LC_BELIEF_POINTS / 2;
  for (int i = 0; i < kept; i++) {
    search->observed[i] = all[i < half ? i : half + (i - half) * (count - half) / (kept - half)];
  }
  lc_belief_fit(&search->belief, search->observed, kept);
}

static lc_status run_chain(void *context, int item, int thread, lc_error *error) {
  lc_search *search = context;
  if (!takes_part(search, search->chains[item].sketch)) {
    return LC_OK;  // What it kept before still shows the arm's prospects.
  }
  return lc_chain_run(&search->chains[item], &search->options, &search->belief, &search->excluded,
                      &search->scorers[thread], error);
}

// Chains take the sketches in turn, which gives each its quota. Once there are times, a third of
// them start afresh, a third go on from their favourite, and a third start from the fastest.
static void prepare_chain(lc_search *search, int number, lc_walk walk) {
  lc_chain *chain = &search->chains[number];
  const int sketches = search->options.sketch_count;
  const int turn = number / sketches;
  const int leaders = search->arm == LC_ANY_ARM ? (int)lc_min(search->belief.count, kLeaders) : 0;
  const bool is_first = search->trials.count == 0;
  chain->walk = walk;
  chain->start =
      turn % 3 == 1 && search->favourites[number].sketch >= 0 ? &search->favourites[number] : NULL;
  chain->may_jump =
      leaders && walk != LC_WALK_RANDOM && (turn % 3 == 2 || walk == LC_WALK_NEIGHBOURS);
  if (chain->may_jump) {  // Half of these are the fastest's.
    chain->start = search->observed[number % 2 ? number / 2 % leaders : 0].candidate;
  }
  chain->sketch = chain->start && walk != LC_WALK_RANDOM ? chain->start->sketch : number % sketches;
  // Each contraction triples the sketches, and a round must not grow with them.
  const double share = lc_fmin((double)kFullChains / search->chain_count, 1);
  const double steps = share * search->options.effort * (is_first ? kFirstSteps : kLaterSteps);
  chain->steps = walk == LC_WALK_RANDOM ? kRandomDraws
                                        : (int)ceil(walk == LC_WALK_ANNEALING ? steps : steps / 4);
  chain->tilt = turn % 2 ? kTilt : 0;
  chain->random.state = lc_random_next(&search->random);
  chain->draft = search->drafts[chain->sketch];
}

// Each sketch's draft becomes the mean of its chains'.
static void merge_drafts(lc_search *search) {
  for (int sketch = 0; sketch < search->options.sketch_count; sketch++) {
    float *mean = search->drafts[sketch].weights;
    for (int i = 0, merged = 0; i < search->chain_count; i++) {
      const lc_chain *chain = &search->chains[i];
      const float share = chain->sketch == sketch ? 1.0F / (float)++merged : 0;
      for (int j = 0; share > 0 && j < LC_DRAFT_WEIGHTS; j++) {
        mean[j] += share * (chain->draft.weights[j] - mean[j]);
      }
    }
  }
}

static void note_favourites(lc_search *search) {
  for (int i = 0; i < search->chain_count; i++) {
    const lc_chain *chain = &search->chains[i];
    int best = 0;
    for (int j = 1; j < chain->kept_count; j++) {
      best = chain->kept_costs[j] < chain->kept_costs[best] ? j : best;
    }
    if (chain->kept_count && !chain->may_jump) {
      lc_candidate_copy(&search->favourites[i], &chain->kept[best]);
    }
  }
}

static lc_status run_chains(lc_search *search, lc_walk walk, lc_error *error) {
  for (int i = 0; i < search->chain_count; i++) {
    prepare_chain(search, i, walk);
  }
  LC_TRY(lc_parallel_for(search->chain_count, search->options.threads, run_chain, search, error));
  if (walk == LC_WALK_ANNEALING) {
    merge_drafts(search);
    note_favourites(search);
  }
  search->has_walked = true;
  return LC_OK;
}

// What the chains kept and has not been proposed, each program once.
static lc_status list_kept(lc_search *search, lc_list *pool, lc_error *error) {
  lc_map pooled = {0};
  for (int i = 0; i < search->chain_count; i++) {
    for (int j = 0; j < search->chains[i].kept_count; j++) {
      lc_candidate *each = &search->chains[i].kept[j];
      if (takes_part(search, each->sketch) && !lc_map_get(&pooled, each->fingerprint) &&
          !lc_map_get(&search->excluded, each->fingerprint)) {
        lc_map_put(&pooled, &search->scratch, each->fingerprint, each);
        lc_list_push(pool, &search->scratch, each);
      }
    }
  }
  return search->scratch.failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}

static lc_status gather(lc_search *search, lc_walk walk, lc_list *pool, lc_error *error) {
  if (!search->is_surveyed || walk != LC_WALK_ANNEALING) {
    LC_TRY(run_chains(search, walk, error));
  }
  search->is_surveyed = false;
  return list_kept(search, pool, error);
}

lc_status lc_search_prospects(lc_search *search, lc_prospect *prospects, lc_error *error) {
  lc_arena_reset(&search->scratch);
  update_belief(search);
  search->arm = LC_ANY_ARM;
  if (!search->has_walked) {
    LC_TRY(run_chains(search, LC_WALK_ANNEALING, error));
    search->is_surveyed = true;
  }
  lc_list pool = {0};
  LC_TRY(list_kept(search, &pool, error));
  // A random walk leaves nothing good but the favourites.
  for (int i = 0; i < search->chain_count; i++) {
    lc_candidate *favourite = &search->favourites[i];
    if (favourite->sketch >= 0 && takes_part(search, favourite->sketch) &&
        !lc_map_get(&search->excluded, favourite->fingerprint)) {
      lc_list_push(&pool, &search->scratch, favourite);
    }
  }
  double *gains = LC_NEW(&search->scratch, double, search->arm_count);
  if (search->scratch.failed) {
    return LC_OUT_OF_MEMORY(error);
  }
  memset(prospects, 0, search->arm_count * sizeof *prospects);
  const double best = search->observed[0].log_seconds;
  for (int i = 0; i < pool.count; i++) {
    const lc_candidate *each = pool.items[i];
    const double mean = lc_belief_mean(&search->belief, each);
    const double spread = lc_belief_spread(&search->belief, each);
    const double gain = search->belief.count ? lc_expected_gain(best - mean, spread) : -mean;
    const int arm = search->arms[each->sketch];
    if (prospects[arm].seconds == 0 || gain > gains[arm]) {
      gains[arm] = gain;
      prospects[arm] = (lc_prospect){exp(mean), spread};
    }
  }
  return LC_OK;
}

static lc_status add_trial(lc_search *search, const lc_candidate *candidate, lc_error *error) {
  trial *made = LC_NEW(&search->arena, trial, 1);
  if (made) {
    lc_candidate_copy(&made->candidate, candidate);
    made->expected = lc_belief_mean(&search->belief, candidate);
    lc_list_push(&search->trials, &search->arena, made);
  }
  return lc_search_exclude(search, candidate->fingerprint, error);
}

static bool is_mapped(const lc_search *search, const lc_candidate *candidate) {
  return search->options.sketches[candidate->sketch].write != NULL;
}

// Its position in the pool, if the search is past its control and has measured only mappings'
// programs beside that; else -1.
static int find_default_contender(const lc_search *search, const lc_list *pool) {
  bool is_due = search->trials.count > kControl;
  for (int i = 0; is_due && i < search->trials.count; i++) {
    is_due =
        i == kControl || is_mapped(search, &((const trial *)search->trials.items[i])->candidate);
  }
  int best = -1;
  for (int i = 0; is_due && i < pool->count; i++) {
    const lc_candidate *each = pool->items[i];
    if (!is_mapped(search, each) &&
        (best < 0 || each->predicted < ((const lc_candidate *)pool->items[best])->predicted)) {
      best = i;
    }
  }
  return best;
}

static lc_status propose_best(lc_search *search, lc_walk walk, int count, bool tries_default,
                              lc_error *error) {
  lc_list pool = {0};
  LC_TRY(gather(search, walk, &pool, error));
  const int contender = tries_default ? find_default_contender(search, &pool) : -1;
  if (contender >= 0 && contender < pool.count) {
    LC_TRY(add_trial(search, pool.items[contender], error));
    pool.items[contender] = pool.items[--pool.count];
    count--;
  }
  count = lc_belief_choose(&search->belief, (const lc_candidate **)pool.items, pool.count, count,
                           &search->scratch);
  for (int i = 0; i < count && i < pool.count; i++) {
    LC_TRY(add_trial(search, pool.items[i], error));
  }
  return count < 0 ? LC_OUT_OF_MEMORY(error) : LC_OK;
}

// Each is the quickest to build of a few draws.
static lc_status propose_random(lc_search *search, int count, lc_error *error) {
  enum { kDraws = 3 };
  lc_list pool = {0};
  LC_TRY(gather(search, LC_WALK_RANDOM, &pool, error));
  for (; count > 0 && pool.count > 0; count--) {
    int chosen = lc_random_below(&search->random, pool.count);
    for (int draw = 1; draw < kDraws; draw++) {
      const int other = lc_random_below(&search->random, pool.count);
      const lc_candidate *pair[] = {pool.items[chosen], pool.items[other]};
      chosen = pair[1]->build_seconds < pair[0]->build_seconds / 2 ? other : chosen;
    }
    LC_TRY(add_trial(search, pool.items[chosen], error));
    pool.items[chosen] = pool.items[--pool.count];
  }
  return LC_OK;
}

lc_status lc_search_propose(lc_search *search, int count, double spent, int arm, lc_error *error) {
  if (count < 1) {
    return LC_FAIL(error, LC_INVALID, "a batch needs at least one candidate");
  }
  count = (int)lc_min(count, LC_MAX_BATCH);
  lc_arena_reset(&search->scratch);
  update_belief(search);
  const int before = search->trials.count;
  search->arm = arm;
  if (arm != LC_ANY_ARM) {
    return propose_best(search, LC_WALK_ANNEALING, count, false, error);
  }
  const bool has_times = search->belief.count > 0;
  const bool descends = has_times && spent >= kDescentFrom;
  int random = spent >= 0 && !descends && before <= kControl && kControl < before + count;
  if (!descends && (search->belief.trust < kLeastTrust || (spent > 0 && !has_times))) {
    random = (before + count) / 2 - before / 2;
  }
  if (random < count) {
    const lc_walk walk = descends ? LC_WALK_NEIGHBOURS : LC_WALK_ANNEALING;
    LC_TRY(propose_best(search, walk, count - random, spent >= 0, error));
  }
  if (descends && search->trials.count == before) {
    LC_TRY(propose_best(search, LC_WALK_ANNEALING, count, true, error));
  }
  random = search->trials.count == before ? count : random;
  return random ? propose_random(search, random, error) : LC_OK;
}

int lc_search_proposal_count(const lc_search *search) {
  return search->trials.count;
}

lc_proposal lc_search_proposal(const lc_search *search, int number) {
  const trial *each = search->trials.items[number];
  const lc_candidate *candidate = &each->candidate;
  return (lc_proposal){candidate->sketch, candidate->decisions, candidate->fingerprint,
                       exp(each->expected)};
}

lc_status lc_search_tell(lc_search *search, int number, double seconds, lc_error *error) {
  if (number < 0 || number >= search->trials.count || !(seconds >= 0 && seconds < INFINITY)) {
    return LC_FAIL(error, LC_INVALID, "proposal %d cannot have taken %g s", number, seconds);
  }
  trial *each = search->trials.items[number];
  each->is_told = true;
  each->seconds = seconds;
  return LC_OK;
}

lc_status lc_search_exclude(lc_search *search, uint64_t fingerprint, lc_error *error) {
  lc_map_put(&search->excluded, &search->arena, fingerprint, search);
  return search->arena.failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}

lc_search_counts lc_search_count(const lc_search *search) {
  lc_search_counts total = {0};
  for (int i = 0; i < LC_MAX_THREADS; i++) {
    const lc_search_counts *own = &search->scorers[i].counts;
    total.drafted += own->drafted;
    total.rejected += own->rejected;
    total.scored += own->scored;
    total.replayed += own->replayed;
    for (int rule = 0; rule < LC_RULE_COUNT; rule++) {
      total.pruned[rule] += own->pruned[rule];
    }
  }
  return total;
}
