// A depthwise convolution whose `channels` are planes, with a stride of one across. Vectors run
// along a row, and a run of rows shares each load.
//
// A plane is first copied, with its zeros, into a buffer that stays in cache.
//
// Ports: image(n, y, x, c), filter(r, s, c) and result(n, y, x, c, value).
#include "algorithms/work.h"
#include "base/numbers.h"

enum { kLongestRun = 8, kMostTaps = 7 };

static bool fits(const lc_problem *problem) {
  const lc_slide *slides[] = {&problem->down, &problem->across};
  bool holds = problem->channels > 0 && problem->across.stride == 1;
  for (int i = 0; i < 2; i++) {
    holds &= slides[i]->size > 0 && slides[i]->results > 0 && slides[i]->stride > 0 &&
             slides[i]->dilation > 0 && slides[i]->taps > 0 && slides[i]->taps <= kMostTaps;
  }
  return holds;
}

static int padded_extent(const lc_slide *slide, int unit) {
  const int reached = (lc_round_up(slide->results, unit) - 1) * slide->stride + lc_reach(slide);
  return (int)lc_max(slide->pad + slide->size, reached);
}

static double seconds_of(const lc_problem *problem, const lc_cpu *cpu, const lc_plan *plan,
                         double copies) {
  const lc_slide *down = &problem->down;
  const double planes = (double)problem->batch * problem->channels;
  const double vectors = planes * lc_pieces_in(problem->across.results, plan->lanes);
  const double pixels = planes * down->size * problem->across.size;
  const double whole = pixels + planes * down->results * problem->across.results;
  const int rest = down->results % plan->run;
  lc_work sums = {{0}};
  lc_count_windows(&sums, vectors * (down->results - rest), down, problem->across.taps, plan->run);
  lc_count_windows(&sums, vectors * rest, down, problem->across.taps, (int)lc_max(rest, 1));
  lc_count_traffic(&sums, cpu, whole - pixels, whole);
  lc_work copy = {{0}};
  lc_count_vectors(&copy, copies * vectors * down->size, 1, 0, 1);
  lc_count_traffic(&copy, cpu, pixels, whole);
  return lc_in_parallel(cpu, lc_seconds_of(&sums, cpu) + lc_seconds_of(&copy, cpu), planes);
}

static void list(const lc_problem *problem, const lc_cpu *cpu, lc_plan plan, lc_planner *planner) {
  const int longest = fits(problem) ? (int)lc_min(problem->down.results, kLongestRun) : 0;
  for (plan.run = (int)lc_max((longest + 1) / 2, 1); plan.run <= longest; plan.run++) {
    plan.seconds = seconds_of(problem, cpu, &plan, 1);
    lc_offer_plan(planner, plan);
  }
}

// A searched program writes the zeros anew for each plane, under guards.
static double plain_seconds(const lc_problem *problem, const lc_cpu *cpu) {
  lc_plan plan = lc_start_plan(cpu);
  plan.run = (int)lc_max(lc_min(problem->down.results, kLongestRun) / 2, 1);
  return seconds_of(problem, cpu, &plan, 2);
}

static void write_windows(lc_writer *writer, const lc_problem *problem, const lc_plan *plan,
                          int stride, int start) {
  const lc_slide *down = &problem->down;
  const lc_slide *across = &problem->across;
  const lc_phrase sum = lc_phrase_of("sums[i * %d + lane]", plan->lanes);
  LC_FOR_PIECES(writer, run, "first_y", down->results, plan->run) {
    LC_FOR_PIECES(writer, vector, "first_x", across->results, plan->lanes) {
      lc_registers(writer, "sums", run.length * plan->lanes);
      const int depth = lc_unrolled(writer, "i", run.length);
      lc_vector(writer, plan->lanes);
      lc_line(writer, "%s = T.float32(0)", sum.text);
      lc_close(writer, depth);
      lc_unrolled(writer, "s", across->taps);
      lc_unrolled(writer, "i", run.length);
      lc_unrolled(writer, "r", down->taps);
      lc_vector(writer, plan->lanes);
      lc_line(writer,
              "%s = %s + plane[((first_y + i) * %d + r * %d) * %d + %d + first_x + s * %d + lane]"
              " * filter(r, s, c)",
              sum.text, sum.text, down->stride, down->dilation, stride, start, across->dilation);
      lc_close(writer, depth);
      lc_unrolled(writer, "i", run.length);
      lc_vector(writer, vector.length);
      lc_line(writer, "result(n, first_y + i, first_x + lane, c, %s)", sum.text);
    }
  }
}

static bool write(const lc_problem *problem, const lc_plan *plan, lc_writer *writer) {
  if (!fits(problem)) {
    return false;
  }
  // The copy's stores are aligned.
  const int pad = lc_round_up(problem->across.pad, plan->lanes);
  const int start = pad - problem->across.pad;
  const int stride = lc_round_up(start + padded_extent(&problem->across, plan->lanes), plan->lanes);
  const int elements = padded_extent(&problem->down, 1) * stride;
  const int planes = problem->batch * problem->channels;
  const int own = lc_pieces_in(planes, plan->threads);
  lc_parallel(writer, "task", lc_pieces_in(planes, own));
  lc_scratch(writer, "plane", elements);
  LC_FOR_VECTORS(writer, "place", elements) {
    lc_line(writer, "plane[place] = T.float32(0)");
  }
  lc_serial(writer, "own_plane", own);
  lc_let(writer, "number", "task * %d + own_plane", own);
  lc_open(writer, "if number < %d", planes);
  lc_let(writer, "n", "number // %d", problem->channels);
  lc_let(writer, "c", "number %% %d", problem->channels);
  const int depth = lc_serial(writer, "y", problem->down.size);
  LC_FOR_VECTORS(writer, "x", problem->across.size) {
    lc_line(writer, "plane[(y + %d) * %d + %d + x] = image(n, y, x, c)", problem->down.pad, stride,
            pad);
  }
  lc_close(writer, depth);
  write_windows(writer, problem, plan, stride, start);
  return true;
}

const lc_algorithm lc_planes = {"planes", list, plain_seconds, write};
