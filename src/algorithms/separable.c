// A depthwise convolution over `channels`, which lie last. If it has `inputs`, a pointwise one
// first expands those into the channels. If it has `outputs`, one then projects onto those.
//
// A task takes a band of rows, one at a time, through all three. Only the expanded rows under the
// window exist, in a ring, and only one row of the depthwise result.
//
// Ports: image(n, y, x, c) and padded_image, which is 0 outside it; the weights expansion(k,
// column), filter(r, s, c) and projection(k, column); result(n, y, x, c, value); and expanded and
// filtered, which give what the stages after those sums make of the same.
#include "algorithms/products.h"
#include "algorithms/work.h"
#include "base/numbers.h"

enum { kLongestRun = 8, kMostUnrolledTaps = 9, kMostTaps = 15 };

// Of a row in the ring, with its zeros.
static int padded_width(const lc_slide *across) {
  return (int)lc_max(across->pad + across->size,
                     (across->results - 1) * across->stride + lc_reach(across));
}

// Of a panel's rows in the ring, for each of its channels.
static int ring_pixels(const lc_problem *problem) {
  return lc_reach(&problem->down) * padded_width(&problem->across);
}

static double count_pixels(const lc_problem *problem, bool of_result) {
  return (double)problem->batch * (of_result ? problem->down.results : problem->down.size) *
         (of_result ? problem->across.results : problem->across.size);
}

static bool is_whole(const lc_problem *problem) {
  const lc_slide *slides[] = {&problem->down, &problem->across};
  bool holds = problem->channels > 0;
  for (int i = 0; i < 2; i++) {
    holds &= slides[i]->size > 0 && slides[i]->results > 0 && slides[i]->stride > 0 &&
             slides[i]->dilation > 0 && slides[i]->taps > 0 && slides[i]->taps <= kMostTaps;
  }
  return holds;
}

static double seconds_of(const lc_problem *problem, const lc_cpu *cpu, const lc_plan *plan) {
  const lc_slide *down = &problem->down;
  const lc_slide *across = &problem->across;
  const double rows = plan->band;
  const double fresh = lc_reach(down) + (rows - 1) * lc_fmin(down->stride, lc_reach(down));
  const double channels = lc_round_up(problem->channels, plan->lanes);
  const double weights = channels * (problem->inputs + problem->outputs);
  const double ring = problem->inputs ? channels * ring_pixels(problem) : 0;
  const double line = problem->outputs ? channels * across->results : 0;
  const double held = weights + ring + line;
  const double sources = problem->inputs ? problem->inputs : channels;
  const double results = problem->outputs ? problem->outputs : channels;
  const double whole =
      count_pixels(problem, false) * sources + count_pixels(problem, true) * results;

  lc_work products = {{0}};
  lc_count_product(&products, plan, across->size, problem->inputs, problem->channels,
                   problem->inputs ? lc_fmin(fresh, down->size) : 0);
  lc_count_product(&products, plan, across->results, problem->channels, problem->outputs, rows);
  lc_count_traffic(&products, cpu, rows * held, held);
  lc_work windows = {{0}};
  const double vectors = rows * channels / plan->lanes;
  const int rest = across->results % plan->run;
  lc_count_windows(&windows, vectors * (across->results - rest), across, down->taps, plan->run);
  lc_count_windows(&windows, vectors * rest, across, down->taps, (int)lc_max(rest, 1));
  lc_count_traffic(&windows, cpu, rows * down->taps * across->size * channels,
                   lc_fmax(held, down->taps * across->size * channels));
  lc_count_traffic(problem->inputs ? &products : &windows, cpu, fresh * across->size * sources,
                   whole);
  lc_count_traffic(problem->outputs ? &products : &windows, cpu, rows * across->results * results,
                   whole);
  lc_work start = {{0}};
  lc_count_vectors(&start, (weights + ring) / plan->lanes, 1, 0, 1);
  lc_count_cold(&start, cpu, weights);

  const double bands = (double)problem->batch * lc_pieces_in(down->results, plan->band);
  const double band = lc_seconds_of(&products, cpu) + lc_seconds_of(&windows, cpu);
  return lc_seconds_of(&start, cpu) + lc_in_parallel(cpu, band * bands, bands);
}

static void list_runs(const lc_problem *problem, const lc_cpu *cpu, lc_plan plan,
                      lc_planner *planner) {
  // Threads share the images, and the rows of each as far as that leaves some idle.
  const int shares = plan.threads / (int)lc_gcd(problem->batch, plan.threads);
  plan.band = lc_pieces_in(problem->down.results, shares);
  const int longest = (int)lc_min(problem->across.results, kLongestRun);
  for (plan.run = (longest + 1) / 2; plan.run <= longest; plan.run++) {
    plan.seconds = seconds_of(problem, cpu, &plan);
    lc_offer_plan(planner, plan);
  }
}

static void list(const lc_problem *problem, const lc_cpu *cpu, lc_plan plan, lc_planner *planner) {
  if (is_whole(problem) && !problem->inputs && !problem->outputs) {
    list_runs(problem, cpu, plan, planner);
    return;
  }
  while (is_whole(problem) && lc_next_tile(&plan, cpu)) {
    list_runs(problem, cpu, plan, planner);
  }
}

// As kernels of their own. A searched depthwise one first copies its image, to pad it.
static double plain_seconds(const lc_problem *problem, const lc_cpu *cpu) {
  const lc_plan start = lc_start_plan(cpu);
  const double pixels[] = {count_pixels(problem, false), count_pixels(problem, true)};
  const double channels = lc_round_up(problem->channels, start.lanes);
  const double whole = (pixels[0] + pixels[1]) * channels;
  lc_work stages[4] = {{{0}}};
  lc_count_windows(&stages[0], pixels[1] * channels / start.lanes, &problem->across,
                   problem->down.taps, kLongestRun);
  lc_count_traffic(&stages[0], cpu, whole, whole);
  if (!problem->inputs && !problem->outputs) {
    lc_count_vectors(&stages[1], pixels[0] * channels / start.lanes, 1, 0, 1);
  }
  const int others[] = {problem->inputs, problem->outputs};
  for (int i = 0; i < 2; i++) {
    if (others[i]) {
      lc_count_searched_product(&stages[2 + i], cpu, pixels[i], i ? problem->channels : others[i],
                                i ? others[i] : problem->channels);
      lc_count_cold(&stages[2 + i], cpu, channels * others[i]);
      lc_count_traffic(&stages[2 + i], cpu, pixels[i] * (channels + others[i]), whole);
    }
  }
  double seconds = 0;
  for (int i = 0; i < 4; i++) {
    const double own = lc_seconds_of(&stages[i], cpu);
    seconds += own > 0 ? lc_in_parallel(cpu, own, start.threads) : 0;
  }
  return seconds;
}

// In the ring, for a panel of so many channels.
static lc_phrase in_ring(const lc_problem *problem, const lc_plan *plan, int channels,
                         const char *row, const char *x, const char *place) {
  return lc_phrase_of("ring[first_column * %d + ((%s) %% %d * %d + %s) * %d + %s]",
                      ring_pixels(problem), row, lc_reach(&problem->down),
                      padded_width(&problem->across), x, lc_round_up(channels, plan->lanes), place);
}

// The rows that the window newly reaches, for one panel.
static void write_expansion(lc_writer *writer, const lc_problem *problem, const lc_plan *plan,
                            const lc_panels *weights, int channels) {
  const lc_slide *down = &problem->down;
  const int outside = lc_serial(writer, "fresh", lc_reach(down));
  lc_open(writer, "if T.Or(y == first, fresh >= %d)", lc_reach(down) - down->stride);
  lc_let(writer, "source", "y * %d + fresh - %d", down->stride, down->pad);
  const lc_phrase row = lc_phrase_of("source + %d", down->pad);
  const lc_phrase x = lc_phrase_of("row + %d", problem->across.pad);
  const lc_phrase element = in_ring(problem, plan, channels, row.text, x.text, "place");
  const lc_product product = {
      *weights, problem->across.size, .left = {"image(n, source, row, k)"},
      .store = lc_phrase_of("%s = expanded(n, source, row, column, total)", element.text),
      .taps = 1};
  const int depth = writer->depth;
  lc_open(writer, "if T.And(source >= 0, source < %d)", down->size);
  lc_write_tiles(writer, &product, plan, channels);
  lc_close(writer, depth);
  lc_open(writer, "else");
  lc_serial(writer, "row", problem->across.size);
  LC_FOR_VECTORS(writer, "place", channels) {
    lc_line(writer, "%s = T.float32(0)", element.text);
  }
  lc_close(writer, outside);
}

// Opens the loops over a run's sums.
static int open_run(lc_writer *writer, int run, int width) {
  const int depth = lc_unrolled(writer, "i", run);
  lc_vector(writer, width);
  lc_line(writer, "place, total = T.meta_var((first_place + lane, sums[i * %d + lane]))",
          writer->lanes);
  lc_line(writer, "x, column = T.meta_var((first_x + i, first_column + place))");
  return depth;
}

// One row of the depthwise result, for so many channels from `first_column` on.
static void write_windows(lc_writer *writer, const lc_problem *problem, const lc_plan *plan,
                          int channels) {
  const lc_slide *down = &problem->down;
  const lc_slide *across = &problem->across;
  const lc_phrase row = lc_phrase_of("y * %d + r * %d", down->stride, down->dilation);
  const lc_phrase x = lc_phrase_of("x * %d + s * %d", across->stride, across->dilation);
  const lc_phrase pixel =
      problem->inputs
          ? in_ring(problem, plan, channels, row.text, x.text, "place")
          : lc_phrase_of("padded_image(n, source, %s - %d, column)", x.text, across->pad);
  LC_FOR_PIECES(writer, run, "first_x", across->results, plan->run) {
    LC_FOR_PIECES(writer, vector, "first_place", channels, plan->lanes) {
      lc_registers(writer, "sums", run.length * plan->lanes);
      const int depth = open_run(writer, run.length, vector.length);
      lc_line(writer, "sums[i * %d + lane] = T.float32(0)", plan->lanes);
      lc_close(writer, depth);
      const bool unrolls = down->taps * across->taps <= kMostUnrolledTaps;
      (unrolls ? lc_unrolled : lc_serial)(writer, "r", down->taps);
      if (!problem->inputs) {
        lc_let(writer, "source", "%s - %d", row.text, down->pad);
        lc_open(writer, "if T.And(source >= 0, source < %d)", down->size);
      }
      lc_unrolled(writer, "i", run.length);
      lc_unrolled(writer, "s", across->taps);
      lc_vector(writer, vector.length);
      lc_line(writer, "x, place = T.meta_var((first_x + i, first_place + lane))");
      lc_name(writer, "column", "first_column + place");
      lc_line(writer, "sums[i * %d + lane] = sums[i * %d + lane] + %s * filter(r, s, column)",
              plan->lanes, plan->lanes, pixel.text);
      lc_close(writer, depth);
      open_run(writer, run.length, vector.length);
      if (problem->outputs) {
        lc_line(writer, "line[x * %d + column] = filtered(n, y, x, column, total)",
                lc_row_stride(problem->channels));
      } else {
        lc_line(writer, "result(n, y, x, column, total)");
      }
    }
  }
}

static void write_weights(lc_writer *writer, const lc_panels *weights, const lc_plan *plan,
                          const char *source) {
  if (weights->depth && weights->columns) {
    lc_scratch(writer, weights->buffer, lc_panel_elements(weights, plan));
    lc_write_packing(writer, weights, plan, source);
  }
}

static bool write(const lc_problem *problem, const lc_plan *plan, lc_writer *writer) {
  if (!is_whole(problem)) {
    return false;
  }
  const lc_panels expansion = {"expanding", .depth = problem->inputs, .columns = problem->channels};
  const int stride = lc_row_stride(problem->channels);
  const lc_product projection = {
      {"projecting", .depth = problem->channels, .columns = problem->outputs},
      problem->across.results,
      lc_phrase_of("line[row * %d + k]", stride),
      .store = {"result(n, y, row, column, total)"},
      .taps = 1};
  write_weights(writer, &expansion, plan, "expansion(k, column)");
  write_weights(writer, &projection.right, plan, "projection(k, column)");

  const int bands = lc_pieces_in(problem->down.results, plan->band);
  lc_parallel(writer, "task", problem->batch * bands);
  lc_let(writer, "n", "task // %d", bands);
  lc_let(writer, "first", "task %% %d * %d", bands, plan->band);
  if (problem->inputs) {  // The zeros left and right of the rows are never overwritten.
    const int elements = ring_pixels(problem) * lc_round_up(problem->channels, plan->lanes);
    lc_scratch(writer, "ring", elements);
    LC_FOR_VECTORS(writer, "place", elements) {
      lc_line(writer, "ring[place] = T.float32(0)");
    }
  }
  if (problem->outputs) {
    lc_scratch(writer, "line", problem->across.results * stride);
  }
  lc_serial(writer, "own_row", plan->band);
  lc_let(writer, "y", "first + own_row");
  lc_open(writer, "if y < %d", problem->down.results);
  const int width = problem->inputs ? lc_panel_width(plan) : problem->channels;
  LC_FOR_PIECES(writer, panel, "first_column", problem->channels, width) {
    if (problem->inputs) {
      write_expansion(writer, problem, plan, &expansion, panel.length);
    }
    write_windows(writer, problem, plan, panel.length);
  }
  lc_write_product(writer, &projection, plan);
  return true;
}

const lc_algorithm lc_separable = {"separable", list, plain_seconds, write};
