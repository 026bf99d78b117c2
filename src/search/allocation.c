#include "search/allocation.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"
#include "search/surrogate.h"

// The standard deviation of log-time, for a first trial that nothing is known of.
static const double kUnknownDeviation = 0.35;
// Ranks tasks that have neither a time nor a prospect.
static const double kAssumedOperationsPerSecond = 1e10;
// GTA's constants: the weight of recent progress, how far the best rate is taken to be beatable,
// the share of arms that are kept, and the chance and size of a bonus.
static const double kBackward = 0.2;
static const double kSimilarSlack = 2;
static const double kKeptShare = 0.2;
static const double kExploration = 0.2;

enum { kWindow = 3, kFirstTries = 3, kMostArms = 1 << 16 };

typedef struct arm {
  double best;  // Seconds. Infinite until a trial has a time, as is a task's.
  lc_prospect prospect;
  int turns;
  bool is_closed;
  bool is_due;  // It is still to get a turn in GTA's present visit to its task.
} arm;

typedef struct task {
  lc_task given;
  arm *arms;
  double best;
  int trials;
  int visits;
  double history[kWindow];  // The best before each of the last visits, the oldest first.
} task;

struct lc_allocator {
  lc_arena arena;
  lc_policy policy;
  lc_random random;
  int64_t left;
  int batch;
  int count;
  task *tasks;
  task *visited;
};

lc_status lc_allocator_create(lc_policy policy, const lc_task *tasks, int count, int64_t budget,
                              int batch, uint64_t seed, lc_allocator **allocator, lc_error *error) {
  if (policy >= LC_POLICY_COUNT || count < 0 || batch < 1) {
    return LC_FAIL(error, LC_INVALID, "an allocator needs a policy, and a batch of at least one");
  }
  for (const lc_task *each = tasks; each < tasks + count; each++) {
    if (!(each->weight >= 0 && each->weight < INFINITY && each->operations >= 0 &&
          each->operations < INFINITY && each->arm_count > 0 && each->arm_count <= kMostArms)) {
      return LC_FAIL(error, LC_INVALID, "task %d needs an arm, and a finite weight of 0 or more",
                     (int)(each - tasks));
    }
  }
  lc_allocator *made = calloc(1, sizeof *made);
  if (!made) {
    return LC_OUT_OF_MEMORY(error);
  }
  *made = (lc_allocator){
      .policy = policy, .random = {seed}, .left = budget, .batch = batch, .count = count};
  made->tasks = LC_NEW(&made->arena, task, count);
  for (int i = 0; made->tasks && i < count; i++) {
    arm *arms = LC_NEW(&made->arena, arm, tasks[i].arm_count);
    made->tasks[i] = (task){tasks[i], arms, .best = INFINITY};
    for (int j = 0; arms && j < tasks[i].arm_count; j++) {
      arms[j].best = INFINITY;
    }
  }
  if (made->arena.failed) {
    lc_allocator_destroy(made);
    return LC_OUT_OF_MEMORY(error);
  }
  *allocator = made;
  return LC_OK;
}

void lc_allocator_destroy(lc_allocator *allocator) {
  if (allocator) {
    lc_arena_release(&allocator->arena);
    free(allocator);
  }
}

static lc_status check(const lc_allocator *allocator, int number, int own, double seconds,
                       lc_error *error) {
  if (number < 0 || number >= allocator->count || own < 0 ||
      own >= allocator->tasks[number].given.arm_count) {
    return LC_FAIL(error, LC_INVALID, "there is no arm %d of task %d", own, number);
  }
  return seconds >= 0 && seconds < INFINITY ? LC_OK
                                            : LC_FAIL(error, LC_INVALID, "%g is no time", seconds);
}

lc_status lc_allocator_offer(lc_allocator *allocator, int number, int own, lc_prospect prospect,
                             lc_error *error) {
  LC_TRY(check(allocator, number, own, prospect.seconds, error));
  LC_TRY(check(allocator, number, own, prospect.deviation, error));
  allocator->tasks[number].arms[own].prospect = prospect;
  return LC_OK;
}

lc_status lc_allocator_close(lc_allocator *allocator, int number, int own, lc_error *error) {
  LC_TRY(check(allocator, number, own == LC_ANY_ARM ? 0 : own, 0, error));
  const task *closing = &allocator->tasks[number];
  for (int i = 0; i < closing->given.arm_count; i++) {
    closing->arms[i].is_closed |= own == LC_ANY_ARM || own == i;
  }
  return LC_OK;
}

lc_status lc_allocator_charge(lc_allocator *allocator, int number, int own, double seconds,
                              lc_error *error) {
  LC_TRY(check(allocator, number, own, seconds, error));
  task *charged = &allocator->tasks[number];
  allocator->left--;
  charged->trials++;
  if (seconds > 0) {
    charged->best = lc_fmin(charged->best, seconds);
    charged->arms[own].best = lc_fmin(charged->arms[own].best, seconds);
  }
  return LC_OK;
}

// The share of the task's best time that the arm's next trial is expected to save. With no time
// yet, it only puts the arms in order.
static double gain_of(const task *own, const arm *each, bool has_prospects) {
  if (each->prospect.seconds == 0) {
    return has_prospects
               ? -INFINITY
               : lc_expected_improvement(0, kUnknownDeviation / lc_fmax(sqrt(own->trials), 1));
  }
  if (isinf(own->best)) {
    return -each->prospect.seconds;
  }
  const double deviation = each->prospect.deviation;
  const double gain = lc_expected_improvement(log(own->best / each->prospect.seconds), deviation);
  // What lies past the peak cannot be had. A best that is past it already shows the bound wrong.
  const double least = own->given.least_seconds;
  const bool is_bounded = gain > 0 && least > 0 && least < own->best;
  const double past =
      is_bounded ? lc_expected_improvement(log(least / each->prospect.seconds), deviation) : 0;
  return gain - lc_fmax(past, 0);
}

// The open arm that gains most, or -1.
static int best_arm(const task *own, double *gain) {
  bool has_prospects = false;
  for (int i = 0; i < own->given.arm_count; i++) {
    has_prospects |= !own->arms[i].is_closed && own->arms[i].prospect.seconds > 0;
  }
  int chosen = -1;
  for (int i = 0; i < own->given.arm_count; i++) {
    const double each = gain_of(own, &own->arms[i], has_prospects);
    if (!own->arms[i].is_closed && (chosen < 0 || each > *gain)) {
      chosen = i;
      *gain = each;
    }
  }
  return chosen;
}

static lc_turn turn_by_gain(const lc_allocator *allocator) {
  lc_turn turn = {.task = -1};
  double most[2] = {0};
  double total = 0;
  for (int i = 0; i < allocator->count; i++) {
    const task *each = &allocator->tasks[i];
    total += each->given.weight * (isinf(each->best) ? 0 : each->best);
    double gain = 0;
    const int chosen = best_arm(each, &gain);
    if (chosen < 0) {
      continue;
    }
    const bool is_untimed = isinf(each->best);
    const double expected = each->arms[chosen].prospect.seconds;
    const double seconds = !is_untimed ? each->best
                           : expected > 0
                               ? expected
                               : (each->given.operations + 1) / kAssumedOperationsPerSecond;
    // Tasks are compared by two numbers in turn. The first puts a task with no time yet ahead of
    // all others, for its first few tries. The second is the expected saving, which for a task
    // whose trials all fail shrinks with each.
    const double merit[] = {is_untimed ? (double)lc_max(kFirstTries - each->trials, 0) : 0,
                            each->given.weight * seconds *
                                (is_untimed ? 1 / pow(1 + each->trials, 2) : lc_fmax(gain, 0))};
    if (turn.task < 0 || merit[0] > most[0] || (merit[0] == most[0] && merit[1] > most[1])) {
      turn = (lc_turn){i, chosen, merit[0] > 0 && allocator->count > 1 ? 1 : allocator->batch, true,
                       is_untimed};
      most[0] = merit[0];
      most[1] = merit[1];
    }
  }
  turn.gain = turn.gain > 0 || !(total > 0) ? 1 : most[1] / total;
  return turn;
}

// The open arm with the fewest turns, or -1.
static int least_tried_arm(const task *own, bool must_be_due) {
  int chosen = -1;
  for (int i = 0; i < own->given.arm_count; i++) {
    const arm *each = &own->arms[i];
    if (!each->is_closed && (each->is_due || !must_be_due) &&
        (chosen < 0 || each->turns < own->arms[chosen].turns)) {
      chosen = i;
    }
  }
  return chosen;
}

// The open task with the fewest visits, or NULL.
static task *least_visited_task(const lc_allocator *allocator) {
  task *chosen = NULL;
  for (int i = 0; i < allocator->count; i++) {
    task *each = &allocator->tasks[i];
    chosen = least_tried_arm(each, false) >= 0 && (!chosen || each->visits < chosen->visits)
                 ? each
                 : chosen;
  }
  return chosen;
}

static double gradient_of(const task *own, double best_rate) {
  if (isinf(own->best)) {
    return 0;
  }
  const double before = own->history[0];
  const double backward =
      own->visits > kWindow && before < INFINITY ? (own->best - before) / kWindow : 0;
  const double by_rate =
      own->given.operations > 0 ? kSimilarSlack * own->given.operations / best_rate : INFINITY;
  const double next = lc_fmin(own->best - own->best / own->visits, by_rate);
  return kBackward * backward + (1 - kBackward) * (next - own->best);
}

// The open task whose time is expected to fall fastest. `fallback` is an open task that has had its
// first visit.
static task *steepest_task(const lc_allocator *allocator, task *fallback) {
  task *end = allocator->tasks + allocator->count;
  double best_rate = 0;
  for (const task *each = allocator->tasks; each < end; each++) {
    best_rate = lc_fmax(best_rate, each->given.operations / each->best);
  }
  task *chosen = fallback;
  for (task *each = allocator->tasks; each < end; each++) {
    const bool is_open = least_tried_arm(each, false) >= 0;
    chosen =
        is_open && gradient_of(each, best_rate) < gradient_of(chosen, best_rate) ? each : chosen;
  }
  return chosen;
}

// Chooses the arms of GTA's next visit: all at first, and then the best few. An arm's score is its
// share of the arms' summed speeds, plus a random bonus for exploration.
static void choose_due_arms(lc_allocator *allocator, task *own) {
  const int count = own->given.arm_count;
  double speeds = 0;
  for (int i = 0; i < count; i++) {
    speeds += 1 / own->arms[i].best;
    own->arms[i].is_due = own->visits == 0;
  }
  const uint64_t seed = lc_random_next(&allocator->random);
  for (int64_t kept = own->visits ? lc_max((int64_t)(kKeptShare * count), 1) : 0; kept > 0;
       kept--) {
    lc_random bonuses = {seed};
    arm *chosen = NULL;
    double most = -1;
    for (arm *each = own->arms; each < own->arms + count; each++) {
      const double bonus = lc_random_uniform(&bonuses) < kExploration ? kExploration / count : 0;
      const double score = (speeds > 0 ? 1 / each->best / speeds : 0) + bonus;
      if (!each->is_closed && !each->is_due && score > most) {
        chosen = each;
        most = score;
      }
    }
    if (chosen) {
      chosen->is_due = true;
    }
  }
}

static lc_turn turn_by_visits(lc_allocator *allocator) {
  const bool is_gta = allocator->policy == LC_POLICY_GTA;
  task *own = allocator->visited;
  if (!is_gta || !own || least_tried_arm(own, true) < 0) {
    own = least_visited_task(allocator);
    if (!own) {
      return (lc_turn){.task = -1};
    }
    if (is_gta) {
      own = allocator->visited = own->visits ? steepest_task(allocator, own) : own;
      choose_due_arms(allocator, own);
      memmove(own->history, own->history + 1, sizeof own->history - sizeof *own->history);
      own->history[kWindow - 1] = own->best;
    }
    own->visits++;
  }
  const int chosen = least_tried_arm(own, is_gta);
  own->arms[chosen].turns++;
  own->arms[chosen].is_due = false;
  return (lc_turn){(int)(own - allocator->tasks), chosen, allocator->batch, false, 1};
}

lc_turn lc_allocator_next(lc_allocator *allocator) {
  if (allocator->left <= 0) {
    return (lc_turn){.task = -1};
  }
  lc_turn turn =
      allocator->policy == LC_POLICY_GAIN ? turn_by_gain(allocator) : turn_by_visits(allocator);
  turn.count = (int)lc_min(turn.count, allocator->left);
  return turn;
}
