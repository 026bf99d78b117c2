#include "algorithms/algorithm.h"

#include <math.h>
#include <string.h>

#include "base/containers.h"
#include "base/numbers.h"

// A plan's trial teaches less if an earlier one shares its decisions. Each costs it this share.
static const double kSharedDecision = 0.004;
// No scratch buffer may have more elements, which also keeps their offsets within an int.
static const double kMostElements = 1 << 28;

struct lc_planner {
  lc_arena arena;
  lc_list plans;
};

const lc_algorithm *lc_find_algorithm(const char *name) {
  const lc_algorithm *const all[] = {&lc_winograd, &lc_attention, &lc_separable, &lc_planes,
                                     &lc_phases,   &lc_boxes,     NULL};
  const lc_algorithm *const *each = all;
  while (*each && strcmp((*each)->name, name) != 0) {
    each++;
  }
  return *each;
}

lc_plan lc_start_plan(const lc_cpu *cpu) {
#define LC_UNDECIDED(name, most) .name = 1,
  lc_plan plan = {LC_PLAN_FIELDS(LC_UNDECIDED)};
  plan.threads = (int)lc_fmin(cpu->threads, 4096);
  plan.lanes = (int)lc_fmax(lc_fmin(cpu->vector_bytes / sizeof(float), 64), 1);
  return plan;
}

void lc_offer_plan(lc_planner *planner, lc_plan plan) {
  lc_plan *kept = LC_NEW(&planner->arena, lc_plan, 1);
  if (kept) {
    *kept = plan;
    lc_list_push(&planner->plans, &planner->arena, kept);
  }
}

// Bounds the largest scratch buffers of all algorithms: weights, rows of an image, and scores.
static bool is_within_limits(const lc_problem *problem) {
  bool holds = problem->batch > 0;
#define LC_CHECK_SIZE(name) holds &= problem->name >= 0 && problem->name <= LC_LARGEST_SIZE;
  LC_PROBLEM_FIELDS(LC_CHECK_SIZE)
  const lc_slide *down = &problem->down;
  const lc_slide *across = &problem->across;
  const double widths[] = {problem->inputs + 64.0, problem->channels + 64.0,
                           problem->outputs + 64.0};
  const double widest = lc_fmax(widths[0], lc_fmax(widths[1], widths[2]));
  const double points =
      (down->taps + 8.0 * down->stride + 1) * (across->taps + 8.0 * across->stride + 1);
  const double window = ((double)down->taps * down->dilation + 8.0 * down->stride + 1) *
                        ((double)across->taps * across->dilation + 8.0 * across->stride + 1);
  const double pixels = ((double)down->size + down->results + down->pad + 1) *
                        ((double)across->size + across->results + across->pad + 1);
  return holds && points * widths[0] * widths[2] <= 4 * kMostElements &&
         widths[1] * widest <= kMostElements && (pixels + window) * widest <= 4 * kMostElements &&
         (pixels + problem->queries) * problem->batch <= kMostElements &&
         (problem->keys + 64.0) * (widest + 256) <= kMostElements;
}

static int count_shared(const lc_plan *a, const lc_plan *b) {
  int shared = 0;
#define LC_COUNT_SHARED(name, most) shared += a->name == b->name;
  LC_PLAN_FIELDS(LC_COUNT_SHARED)
  return shared;
}

lc_status lc_rank_plans(const lc_algorithm *algorithm, const lc_problem *problem, const lc_cpu *cpu,
                        lc_plan *plans, int *count, lc_error *error) {
  lc_planner planner = {0};
  if (is_within_limits(problem)) {
    algorithm->list(problem, cpu, lc_start_plan(cpu), &planner);
  }
  lc_list *left = &planner.plans;
  for (*count = 0; *count < LC_MOST_PLANS && left->count > 0; ++*count) {
    int best = 0;
    double least = INFINITY;
    for (int i = 0; i < left->count; i++) {
      const lc_plan *plan = left->items[i];
      int shared = 0;
      for (int j = 0; j < *count; j++) {
        shared += count_shared(plan, &plans[j]);
      }
      const double cost = log(plan->seconds) + kSharedDecision * shared;
      best = cost < least ? i : best;
      least = lc_fmin(cost, least);
    }
    plans[*count] = *(lc_plan *)left->items[best];
    left->items[best] = left->items[--left->count];
  }
  const bool failed = planner.arena.failed;
  lc_arena_release(&planner.arena);
  return failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}

lc_status lc_write_algorithm(const lc_algorithm *algorithm, const lc_problem *problem,
                             const lc_plan *plan, lc_text *text, lc_error *error) {
  bool fits = is_within_limits(problem);
#define LC_CHECK_DECISION(name, most) fits &= plan->name >= 1 && plan->name <= (most);
  LC_PLAN_FIELDS(LC_CHECK_DECISION)
  lc_writer writer = {.text = text, .lanes = plan->lanes, .threads = plan->threads};
  lc_line(&writer, "@T.prim_func(s_tir=True)");
  lc_open(&writer, "def main()");
  lc_open(&writer, "with T.sblock(\"root\")");
  if (!fits || !algorithm->write(problem, plan, &writer) || writer.is_cut) {
    return LC_FAIL(error, LC_INVALID, "this plan for %s does not fit the kernel", algorithm->name);
  }
  return text->failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}
