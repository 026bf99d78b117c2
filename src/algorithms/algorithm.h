// Ways to compute a kernel that no schedule of its definition reaches: they change its arithmetic,
// or carry a band of values through several sums. Each is written as TVMScript.
//
// Reading guide: an algorithm is one lc_algorithm, in winograd.c, attention.c, separable.c,
// planes.c, phases.c or boxes.c. It lists its plans, each with the seconds that its work terms come
// to (work.h), and writes the program of one (writer.h, products.h). algorithm.c ranks the plans.
//
// Words: a "port" is a function that a program calls to read an operand or to hand on a result. The
// caller defines it from the kernel's element-wise stages, so a program fits any layout and any
// epilogue. A "band" is the part of the work whose intermediate values are kept in cache together.
#ifndef LOOPCAST_ALGORITHMS_ALGORITHM_H
#define LOOPCAST_ALGORITHMS_ALGORITHM_H

#include "algorithms/writer.h"
#include "base/error.h"
#include "loopcast/device.h"

// One direction of a window that slides over an image with zeros around it.
typedef struct lc_slide {
  int size;
  int taps;
  int stride;
  int dilation;
  int pad;  // The zeros before the image.
  int results;
} lc_slide;

// NOLINTBEGIN(bugprone-macro-parentheses): a field's name is also its key.
#define LC_SLIDE_FIELDS(X, side) \
  X(side.size) X(side.taps) X(side.stride) X(side.dilation) X(side.pad) X(side.results)
// NOLINTEND(bugprone-macro-parentheses)
#define LC_PROBLEM_FIELDS(X) \
  X(batch)                   \
  X(inputs)                  \
  X(channels)                \
  X(outputs)                 \
  LC_SLIDE_FIELDS(X, down)   \
  LC_SLIDE_FIELDS(X, across) \
  X(queries)                 \
  X(keys)                    \
  X(reweighs) X(has_channels_first) X(packs_in_call) X(box_count) X(element_bytes) X(needs_boxes)

enum { LC_MOST_BOXES = 64 };

// Results that one expression gives. It has so many loads and operations for each. A contiguous
// box's accesses all run across; a transposed one loads along `down` what it stores along `across`.
#define LC_BOX_FIELDS(X) \
  X(rows) X(down) X(across) X(loads) X(operations) X(is_contiguous) X(is_transposed)

#define LC_DECLARE_SIZE(name) int name;
typedef struct lc_box {
  LC_BOX_FIELDS(LC_DECLARE_SIZE)
} lc_box;
#undef LC_DECLARE_SIZE

// A kernel's sizes. Each algorithm's file says what they mean to it, and the rest are 0.
typedef struct lc_problem {
  int batch;
  int inputs;
  int channels;
  int outputs;
  lc_slide down;
  lc_slide across;
  int queries;
  int keys;
  int reweighs;
  int has_channels_first;
  int packs_in_call;  // Its weights are no constants.
  int box_count;
  int element_bytes;
  int needs_boxes;
  lc_box boxes[LC_MOST_BOXES];
} lc_problem;

// Name, greatest value. The least is 1, which is also that of a decision with no meaning.
#define LC_PLAN_FIELDS(X)                              \
  X(threads, 4096)                                     \
  X(lanes, 64)  /* of a vector */                      \
  X(rows, 16)   /* of the tile of sums in registers */ \
  X(vectors, 8) /* and its width */                    \
  X(band, 1 << 24)                                     \
  X(run, 16)      /* neighbouring sums of a window */  \
  X(step_down, 8) /* results of one Winograd tile */   \
  X(step_across, 8)

// A value for each decision.
#define LC_DECLARE_DECISION(name, most) int name;
typedef struct lc_plan {
  LC_PLAN_FIELDS(LC_DECLARE_DECISION)
  double seconds;
} lc_plan;
#undef LC_DECLARE_DECISION

enum { LC_MOST_PLANS = 24, LC_LARGEST_SIZE = 1 << 24 };

typedef struct lc_planner lc_planner;

typedef struct lc_algorithm {
  const char *name;
  // Offers the planner each plan, made from `start`.
  void (*list)(const lc_problem *problem, const lc_cpu *cpu, lc_plan start, lc_planner *planner);
  // What the best schedules of the plain definition would take, by the same terms.
  double (*plain_seconds)(const lc_problem *problem, const lc_cpu *cpu);
  // False if the plan does not fit the problem.
  bool (*write)(const lc_problem *problem, const lc_plan *plan, lc_writer *writer);
} lc_algorithm;

extern const lc_algorithm lc_winograd, lc_attention, lc_separable, lc_planes, lc_phases, lc_boxes;

// NULL if there is none of that name.
const lc_algorithm *lc_find_algorithm(const char *name);

void lc_offer_plan(lc_planner *planner, lc_plan plan);

// Gives up to LC_MOST_PLANS: the fastest, and then the order in which others are worth a trial.
LC_CHECKED lc_status lc_rank_plans(const lc_algorithm *algorithm, const lc_problem *problem,
                                   const lc_cpu *cpu, lc_plan *plans, int *count, lc_error *error);

// Adds a function with no parameters to `text`. A plan may come from a file, so it is checked.
LC_CHECKED lc_status lc_write_algorithm(const lc_algorithm *algorithm, const lc_problem *problem,
                                        const lc_plan *plan, lc_text *text, lc_error *error);

// The image's elements under one position of the window, from the first to the last.
static inline int lc_reach(const lc_slide *slide) {
  return (slide->taps - 1) * slide->dilation + 1;
}

// The plan with nothing decided.
lc_plan lc_start_plan(const lc_cpu *cpu);

#endif
