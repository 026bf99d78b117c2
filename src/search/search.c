// A round runs the chains, pools what they kept, and chooses a batch. Four rules guard against a
// model that is wrong:
// - The fourth proposal is a random program, as a control. The model's favourites all look alike to
//   it, so their times alone would never show it up.
// - TVM's own space then gets a trial, if it has had none. An error that all generated sketches
//   share would otherwise pass for the speed of the machine.
// - While the surrogate distrusts the model, half of every batch is random.
// - The end of the budget goes to the neighbours of the fastest programs.
#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"
#include "search/population.h"

// The share of the budget after which only neighbours are proposed.
static const double kDescentFrom = 0.75;
static const double kLeastTrust = 0.5;
// A run that timed out took at least this much longer than the slowest, in log-time.
static const double kTimeoutMargin = 0.3;

enum {
  kLeaders = 4,  // The fastest measured programs, which chains start from.
  kControl = 3,  // The number of the random proposal.
};

typedef struct trial {
  lc_candidate candidate;
  double expected;  // Log-time, when it was proposed.
  bool is_told;
  lc_outcome outcome;
  double seconds;  // 0 unless it was timed.
} trial;

struct lc_search {
  lc_search_options options;
  lc_random random;
  lc_arena arena;    // For what lasts as long as the search.
  lc_arena scratch;  // For one round.
  lc_list trials;
  lc_map excluded;
  lc_surrogate surrogate;
  lc_observation observed[LC_SURROGATE_POINTS];  // The fastest first.
  lc_population population;
  int *arms;  // For each sketch; -1 once it is retired.
  int arm_count;
  int arm;           // That this round is for.
  bool *takes_part;  // In this round, for each sketch.
  bool has_walked;
  bool is_survey_unused;  // The chains hold the survey's results, and no batch has come from them.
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
  lc_population_init(&made->population, options->sketch_count, &made->arena);
  made->takes_part = LC_NEW(&made->arena, bool, options->sketch_count);
  made->arms = LC_NEW(&made->arena, int, options->sketch_count);
  if (made->arena.failed) {
    lc_search_destroy(made);
    return LC_OUT_OF_MEMORY(error);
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

static bool is_generated(const lc_search *search, int sketch) {
  return search->options.sketches[sketch].kind->origin == LC_GENERATED;
}

int lc_search_arm_of(const lc_search *search, int sketch) {
  const int end = is_generated(search, sketch) ? sketch : search->options.sketch_count;
  int arm = 0;
  for (int i = 0; i < end; i++) {
    arm += is_generated(search, i);
  }
  return arm;
}

void lc_search_retire(lc_search *search, int sketch) {
  if (sketch >= 0 && sketch < search->options.sketch_count) {
    search->arms[sketch] = -1;
  }
}

void lc_search_destroy(lc_search *search) {
  if (search) {
    lc_population_release(&search->population);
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

// Gives the number of trials that say something of a time, which are put in `all`.
static int list_observations(const lc_search *search, lc_observation *all) {
  int count = 0;
  double slowest = -INFINITY;
  double summed_error = 0;
  for (int i = 0; i < search->trials.count; i++) {
    const trial *each = search->trials.items[i];
    if (each->is_told && each->outcome == LC_TIMED) {
      all[count++] = (lc_observation){&each->candidate, log(each->seconds)};
      slowest = lc_fmax(slowest, log(each->seconds));
      summed_error += log(each->seconds) - each->candidate.predicted;
    }
  }
  // A timeout is only a lower bound, so it corrects the model only if that expected less.
  for (int i = 0, timed = count; timed && i < search->trials.count; i++) {
    const trial *each = search->trials.items[i];
    if (each->is_told && each->outcome == LC_TIMED_OUT) {
      const double expected = each->candidate.predicted + summed_error / timed;
      all[count++] =
          (lc_observation){&each->candidate, lc_fmax(slowest + kTimeoutMargin, expected)};
    }
  }
  return count;
}

// Of too many measurements it takes the fastest, and an even sample of the rest.
static void update_surrogate(lc_search *search) {
  lc_observation *all = LC_NEW(&search->scratch, lc_observation, search->trials.count);
  const int count = all ? list_observations(search, all) : 0;
  if (count) {
    qsort(all, count, sizeof *all, by_time);
  }
  const int kept = (int)lc_min(count, LC_SURROGATE_POINTS);
  const int64_t half = LC_SURROGATE_POINTS / 2;
  for (int i = 0; i < kept; i++) {
    search->observed[i] = all[i < half ? i : half + (i - half) * (count - half) / (kept - half)];
  }
  lc_surrogate_fit(&search->surrogate, search->observed, kept);
  for (int i = search->trials.count; i-- > 0;) {
    const trial *each = search->trials.items[i];
    if (each->is_told && each->outcome == LC_FAILED) {
      lc_surrogate_add_failure(&search->surrogate, &each->candidate);
    }
  }
}

static void begin_round(lc_search *search, int arm) {
  lc_arena_reset(&search->scratch);
  update_surrogate(search);
  search->arm = arm;
  for (int i = 0; i < search->options.sketch_count; i++) {
    search->takes_part[i] = search->arms[i] >= 0 && (arm == LC_ANY_ARM || arm == search->arms[i]);
  }
}

static lc_status run_chains(lc_search *search, lc_walk walk, lc_error *error) {
  const int leaders =
      search->arm == LC_ANY_ARM ? (int)lc_min(search->surrogate.count, kLeaders) : 0;
  const lc_pass_plan plan = {.objective = {&search->options, &search->surrogate, &search->excluded},
                             .walk = walk,
                             .takes_part = search->takes_part,
                             .leaders = search->observed,
                             .leader_count = leaders,
                             .random = &search->random};
  const bool is_survey = !search->has_walked && walk == LC_WALK_ANNEALING;
  search->has_walked = true;
  return is_survey ? lc_population_survey(&search->population, &plan, error)
                   : lc_population_run(&search->population, &plan, error);
}

// What the chains kept and has not been proposed, each program once.
static lc_status list_kept(lc_search *search, lc_list *pool, lc_error *error) {
  lc_map pooled = {0};
  for (int i = 0; i < search->population.count; i++) {
    for (int j = 0; j < search->population.chains[i].kept_count; j++) {
      lc_candidate *each = &search->population.chains[i].kept[j];
      if (search->takes_part[each->sketch] && !lc_map_get(&pooled, each->fingerprint) &&
          !lc_map_get(&search->excluded, each->fingerprint)) {
        lc_map_put(&pooled, &search->scratch, each->fingerprint, each);
        lc_list_push(pool, &search->scratch, each);
      }
    }
  }
  return search->scratch.failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}

static lc_status gather(lc_search *search, lc_walk walk, lc_list *pool, lc_error *error) {
  if (!search->is_survey_unused || walk != LC_WALK_ANNEALING) {
    LC_TRY(run_chains(search, walk, error));
  }
  search->is_survey_unused = false;
  return list_kept(search, pool, error);
}

lc_status lc_search_prospects(lc_search *search, lc_prospect *prospects, lc_error *error) {
  begin_round(search, LC_ANY_ARM);
  if (!search->has_walked) {
    LC_TRY(run_chains(search, LC_WALK_ANNEALING, error));
    search->is_survey_unused = true;
  }
  lc_list pool = {0};
  LC_TRY(list_kept(search, &pool, error));
  // After a random pass, the chains have kept nothing good.
  for (int i = 0; i < search->population.count; i++) {
    lc_candidate *incumbent = &search->population.incumbents[i];
    if (incumbent->sketch >= 0 && search->takes_part[incumbent->sketch] &&
        !lc_map_get(&search->excluded, incumbent->fingerprint)) {
      lc_list_push(&pool, &search->scratch, incumbent);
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
    const double mean = lc_surrogate_mean(&search->surrogate, each);
    const double deviation = lc_surrogate_deviation(&search->surrogate, each);
    const double gain =
        search->surrogate.count ? lc_expected_improvement(best - mean, deviation) : -mean;
    const int arm = search->arms[each->sketch];
    if (prospects[arm].seconds == 0 || gain > gains[arm]) {
      gains[arm] = gain;
      prospects[arm] = (lc_prospect){exp(mean), deviation};
    }
  }
  return LC_OK;
}

static lc_status add_trial(lc_search *search, const lc_candidate *candidate, lc_error *error) {
  trial *made = LC_NEW(&search->arena, trial, 1);
  if (made) {
    lc_candidate_copy(&made->candidate, candidate);
    made->expected = lc_surrogate_mean(&search->surrogate, candidate);
    lc_list_push(&search->trials, &search->arena, made);
  }
  return lc_search_exclude(search, candidate->fingerprint, error);
}

// The position in the pool of the best program of TVM's own space, if that space is due a trial:
// the search is past its control, and all its other trials were of generated sketches. Else -1.
static int find_default_contender(const lc_search *search, const lc_list *pool) {
  bool is_due = search->trials.count > kControl;
  for (int i = 0; is_due && i < search->trials.count; i++) {
    is_due = i == kControl ||
             is_generated(search, ((const trial *)search->trials.items[i])->candidate.sketch);
  }
  int best = -1;
  for (int i = 0; is_due && i < pool->count; i++) {
    const lc_candidate *each = pool->items[i];
    if (!is_generated(search, each->sketch) &&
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
  count = lc_surrogate_choose(&search->surrogate, (const lc_candidate **)pool.items, pool.count,
                              count, &search->scratch);
  for (int i = 0; i < count && i < pool.count; i++) {
    LC_TRY(add_trial(search, pool.items[i], error));
  }
  return count < 0 ? LC_OUT_OF_MEMORY(error) : LC_OK;
}

// Proposes random programs. Of a few draws, a later one wins only if it should build in half the
// time.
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
  begin_round(search, arm);
  const int before = search->trials.count;
  if (arm != LC_ANY_ARM) {
    return propose_best(search, LC_WALK_ANNEALING, count, false, error);
  }
  const bool has_times = search->surrogate.count > 0;
  const bool descends = has_times && spent >= kDescentFrom;
  int random = spent >= 0 && !descends && before <= kControl && kControl < before + count;
  if (!descends && (search->surrogate.trust < kLeastTrust || (spent > 0 && !has_times))) {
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

lc_trial lc_search_trial(const lc_search *search, int number) {
  const trial *each = search->trials.items[number];
  return (lc_trial){each->candidate.fingerprint, exp(each->expected), each->is_told, each->outcome,
                    each->seconds};
}

lc_status lc_search_tell(lc_search *search, int number, lc_outcome outcome, double seconds,
                         lc_error *error) {
  if (number < 0 || number >= search->trials.count ||
      (outcome == LC_TIMED && !(seconds > 0 && seconds < INFINITY))) {
    return LC_FAIL(error, LC_INVALID, "proposal %d cannot have taken %g s", number, seconds);
  }
  trial *each = search->trials.items[number];
  each->is_told = true;
  each->outcome = outcome;
  each->seconds = outcome == LC_TIMED ? seconds : 0;
  return LC_OK;
}

lc_status lc_search_exclude(lc_search *search, uint64_t fingerprint, lc_error *error) {
  lc_map_put(&search->excluded, &search->arena, fingerprint, search);
  return search->arena.failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}

lc_search_counts lc_search_count(const lc_search *search) {
  lc_search_counts total = {0};
  for (int i = 0; i < LC_MAX_THREADS; i++) {
    const lc_search_counts *own = &search->population.scorers[i].counts;
    total.rejected += own->rejected;
    total.scored += own->scored;
    total.replayed += own->replayed;
    for (int rule = 0; rule < LC_RULE_COUNT; rule++) {
      total.pruned[rule] += own->pruned[rule];
    }
  }
  return total;
}
