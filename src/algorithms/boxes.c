// A kernel with no sum, whose results are cut into boxes. Within a box no index is tested or
// divided, as those of a concatenation, a pad or a shuffle are. TVM would make scalar code of that.
//
// Ports: box0(row, y, x), box1(row, y, x) and so on. Each computes and stores one element.
#include "algorithms/work.h"
#include "base/numbers.h"

// A task finds its place by divisions, once for so many values of y. A transposed box loads one
// line for each x of a strip, and uses it up while it is in L1.
enum { kBand = 16, kStrip = 64 };
// Below this, starting threads takes longer than they save.
static const double kLeastSharedElements = 1 << 14;

static double elements_of(const lc_box *box) {
  return (double)box->rows * box->down * box->across;
}

static bool fits(const lc_problem *problem) {
  bool holds = problem->box_count > 0 && problem->box_count <= LC_MOST_BOXES &&
               problem->element_bytes > 0 && problem->element_bytes <= 8;
  for (int i = 0; holds && i < problem->box_count; i++) {
    const lc_box *box = &problem->boxes[i];
    holds = box->rows > 0 && box->down > 0 && box->across > 0 && elements_of(box) <= 1 << 30;
  }
  return holds;
}

static int vector_width(const lc_problem *problem, const lc_plan *plan) {
  return (int)lc_max(plan->lanes * (int)sizeof(float) / problem->element_bytes, 1);
}

static int tasks_of(const lc_problem *problem, const lc_plan *plan) {
  double elements = 0;
  for (int i = 0; i < problem->box_count; i++) {
    elements += elements_of(&problem->boxes[i]);
  }
  return elements < kLeastSharedElements ? 1 : plan->threads;
}

static double seconds_of(const lc_problem *problem, const lc_cpu *cpu, const lc_plan *plan,
                         bool is_cut) {
  lc_work work = {{0}};
  double floats = 0;
  for (int i = 0; i < problem->box_count; i++) {
    const lc_box *box = &problem->boxes[i];
    const int width = is_cut && box->is_contiguous ? vector_width(problem, plan) : 1;
    const double steps = (double)box->rows * box->down * lc_pieces_in(box->across, width);
    lc_count_vectors(&work, steps, box->loads, box->operations, 1);
    work.of[LC_TERM_LOOP_STEPS] += (double)box->rows * box->down;
    work.of[LC_TERM_BRANCHES] += is_cut ? 0 : steps;
    floats += 2 * elements_of(box) * problem->element_bytes / sizeof(float);
  }
  // What it reads was written by the kernel before it, and it keeps none of that for itself.
  lc_count_traffic(&work, cpu, floats, 2 * floats);
  return lc_in_parallel(cpu, lc_seconds_of(&work, cpu), tasks_of(problem, plan));
}

// Where there was nothing to cut, the search does as well, and has more to choose from.
static void list(const lc_problem *problem, const lc_cpu *cpu, lc_plan plan, lc_planner *planner) {
  if (fits(problem) && problem->needs_boxes) {
    plan.seconds = seconds_of(problem, cpu, &plan, true);
    lc_offer_plan(planner, plan);
  }
}

static double plain_seconds(const lc_problem *problem, const lc_cpu *cpu) {
  const lc_plan plan = lc_start_plan(cpu);
  return seconds_of(problem, cpu, &plan, false);
}

// Loops that are not contiguous are left to LLVM, which may interleave vectors.
static void write_band(lc_writer *writer, const lc_box *box, int number, int band) {
  LC_FOR_PIECES(writer, strip, "first_x", box->across, box->is_transposed ? kStrip : box->across) {
    lc_serial(writer, "i", band);
    if (box->is_contiguous) {
      LC_FOR_VECTORS(writer, "place", strip.length) {
        lc_line(writer, "box%d(row, first_y + i, first_x + place)", number);
      }
    } else {
      lc_serial(writer, "place", strip.length);
      lc_line(writer, "box%d(row, first_y + i, first_x + place)", number);
    }
  }
}

// Writes the task's share of `count` bands of each row, which start at `first`.
static void write_bands(lc_writer *writer, const lc_box *box, int number, int tasks, int first,
                        int count, int band) {
  if (count == 0 || band == 0) {
    return;
  }
  const int own = lc_pieces_in(box->rows * count, tasks);
  const int depth = lc_serial(writer, "own_band", own);
  lc_let(writer, "number", "task * %d + own_band", own);
  lc_open(writer, "if number < %d", box->rows * count);
  lc_let(writer, "row", "number // %d", count);
  lc_let(writer, "first_y", "%d + number %% %d * %d", first, count, band);
  write_band(writer, box, number, band);
  lc_close(writer, depth);
}

static bool write(const lc_problem *problem, const lc_plan *plan, lc_writer *writer) {
  if (!fits(problem)) {
    return false;
  }
  const int tasks = tasks_of(problem, plan);
  writer->lanes = vector_width(problem, plan);
  lc_parallel(writer, "task", tasks);
  for (int i = 0; i < problem->box_count; i++) {
    const lc_box *box = &problem->boxes[i];
    // Short rows get long bands, so that the divisions stay rare. A lone row is shared too.
    const int longest = box->rows >= tasks ? box->down : lc_pieces_in(box->down, tasks);
    const int wanted = box->is_transposed ? kBand : (int)lc_max(kBand * kStrip / box->across, 1);
    const int band = (int)lc_max(lc_min(wanted, longest), 1);
    const int whole = box->down / band;
    write_bands(writer, box, i, tasks, 0, whole, band);
    write_bands(writer, box, i, tasks, whole * band, 1, box->down - whole * band);
  }
  return true;
}

const lc_algorithm lc_boxes = {"boxes", list, plain_seconds, write};
