// A transposed convolution from `inputs` channels to `outputs`. Its definition slides the window
// over the image with `stride` - 1 zeros between its pixels, and `pad` zeros before it.
//
// A result meets pixels only under the taps of one phase of the stride. So each phase is a small
// dense convolution, and no product is with an inserted zero.
//
// Ports: padded_image(n, y, x, c), which is 0 outside the image; weights(r, s, c, k) and result(n,
// y, x, k, value).
#include "algorithms/products.h"
#include "algorithms/work.h"
#include "base/numbers.h"

enum { kLongestStride = 4 };

// Along one axis, of the results `offset`, `offset + stride` and so on.
typedef struct phase {
  int offset;
  int results;
  int first_tap;
  int taps;
  int first_pixel;  // Under the first tap, for the first result. It counts from the padded start.
} phase;

// The zeros that the image needs before it.
static int lead_of(const lc_slide *slide) {
  return slide->pad / slide->stride;
}

static phase phase_of(const lc_slide *slide, int offset) {
  const int first_tap = (int)lc_floor_mod(slide->pad - offset, slide->stride);
  return (phase){offset, lc_pieces_in(slide->results - offset, slide->stride), first_tap,
                 lc_pieces_in(slide->taps - first_tap, slide->stride),
                 lead_of(slide) + (offset + first_tap - slide->pad) / slide->stride};
}

static int padded_extent(const lc_slide *slide) {
  return lead_of(slide) + (slide->results + slide->taps - 2 - slide->pad) / slide->stride + 1;
}

static bool fits(const lc_problem *problem) {
  const lc_slide *slides[] = {&problem->down, &problem->across};
  bool holds = problem->inputs > 0 && problem->outputs > 0;
  for (int i = 0; i < 2; i++) {
    const lc_slide *slide = slides[i];
    holds &= slide->dilation == 1 && slide->stride > 0 && slide->stride <= kLongestStride &&
             slide->taps >= slide->stride && slide->results >= slide->stride &&
             slide->pad < slide->taps;
  }
  return holds;
}

static double seconds_of(const lc_problem *problem, const lc_cpu *cpu, const lc_plan *plan) {
  const double window = (double)problem->down.taps * problem->across.taps;
  const double weights = window * problem->inputs * problem->outputs;
  const double image = (double)problem->down.size * problem->across.size * problem->inputs;
  const double results = (double)problem->down.results * problem->across.results * problem->outputs;
  lc_work sums = {{0}};
  for (int i = 0; i < problem->down.stride * problem->across.stride; i++) {
    const phase down = phase_of(&problem->down, i / problem->across.stride);
    const phase across = phase_of(&problem->across, i % problem->across.stride);
    lc_count_product(&sums, plan, across.results, down.taps * across.taps * problem->inputs,
                     problem->outputs, (double)problem->batch * down.results);
  }
  lc_count_traffic(&sums, cpu, weights * problem->batch * problem->down.size, weights);
  // The ports may lie with their channels first.
  lc_work moves = {{0}};
  moves.of[LC_TERM_LANE_MOVES] = weights + problem->batch * (image + results);
  const double rows = (double)problem->batch * problem->down.size;
  return lc_in_parallel(cpu, lc_seconds_of(&sums, cpu), rows) +
         2 * lc_in_parallel(cpu, lc_seconds_of(&moves, cpu) / 2, rows);
}

static void list(const lc_problem *problem, const lc_cpu *cpu, lc_plan plan, lc_planner *planner) {
  while (fits(problem) && lc_next_tile(&plan, cpu)) {
    plan.seconds = seconds_of(problem, cpu, &plan);
    lc_offer_plan(planner, plan);
  }
}

static double plain_seconds(const lc_problem *problem, const lc_cpu *cpu) {
  const double pixels = (double)problem->batch * problem->down.results * problem->across.results;
  const double depth = (double)problem->down.taps * problem->across.taps * problem->inputs;
  lc_work sums = {{0}};
  lc_count_searched_product(&sums, cpu, pixels, depth, problem->outputs);
  const lc_plan start = lc_start_plan(cpu);
  return lc_in_parallel(cpu, lc_seconds_of(&sums, cpu), start.threads);
}

static lc_panels panels_of(const lc_problem *problem, phase down, phase across, const char *name) {
  return (lc_panels){name, .depth = down.taps * across.taps * problem->inputs,
                     .columns = problem->outputs};
}

static void write_weights(lc_writer *writer, const lc_problem *problem, const lc_plan *plan) {
  const int phases = problem->down.stride * problem->across.stride;
  const int outside = writer->depth;
  for (int pass = 0; pass < 2; pass++) {
    for (int i = 0; i < phases; i++) {
      const phase down = phase_of(&problem->down, i / problem->across.stride);
      const phase across = phase_of(&problem->across, i % problem->across.stride);
      const lc_phrase name = lc_phrase_of("phase%d", i);
      const lc_panels panels = panels_of(problem, down, across, name.text);
      if (pass == 0) {
        lc_scratch(writer, name.text, lc_panel_elements(&panels, plan));
        continue;
      }
      lc_open(writer, "if phase == %d", i);
      const lc_phrase source = lc_phrase_of(
          "weights(%d + k // %d * %d, %d + k // %d %% %d * %d, k %% %d, column)", down.first_tap,
          across.taps * problem->inputs, problem->down.stride, across.first_tap, problem->inputs,
          across.taps, problem->across.stride, problem->inputs);
      lc_write_packing(writer, &panels, plan, source.text);
      lc_close(writer, outside + 1);
    }
    if (pass == 0) {
      lc_parallel(writer, "phase", phases);
    }
  }
  lc_close(writer, outside);
}

// One row of the result, if it is of the phase `down`. Its phases across are interleaved in `line`,
// which is then handed on by channels.
static void write_row(lc_writer *writer, const lc_problem *problem, const lc_plan *plan, phase down,
                      int stride) {
  const int width = padded_extent(&problem->across);
  const int outside = writer->depth;
  lc_open(writer, "if y %% %d == %d", problem->down.stride, down.offset);
  lc_let(writer, "top", "n * %d + y // %d + %d", padded_extent(&problem->down),
         problem->down.stride, down.first_pixel);
  for (int offset = 0; offset < problem->across.stride; offset++) {
    const phase across = phase_of(&problem->across, offset);
    const lc_phrase name = lc_phrase_of("phase%d", down.offset * problem->across.stride + offset);
    const lc_product product = {
        panels_of(problem, down, across, name.text), across.results,
        lc_phrase_of("pixels[((top + tap // %d) * %d + %d + row + tap %% %d) * %d + k]",
                     across.taps, width, across.first_pixel, across.taps, stride),
        .store = lc_phrase_of("line[(row * %d + %d) * %d + column] = total", problem->across.stride,
                              offset, lc_row_stride(problem->outputs)),
        .taps = down.taps * across.taps};
    lc_write_product(writer, &product, plan);
  }
  lc_close(writer, outside);
}

static bool write(const lc_problem *problem, const lc_plan *plan, lc_writer *writer) {
  const int stride = lc_row_stride(problem->inputs);
  const int height = fits(problem) ? padded_extent(&problem->down) : 0;
  const int width = height ? padded_extent(&problem->across) : 0;
  if (!height || (double)problem->batch * height * width * stride > INT32_MAX) {
    return false;
  }
  write_weights(writer, problem, plan);
  lc_scratch(writer, "pixels", problem->batch * height * width * stride);
  const int outside = lc_parallel(writer, "task", problem->batch * height);
  lc_serial(writer, "x", width);
  LC_FOR_VECTORS(writer, "c", problem->inputs) {
    lc_line(
        writer,
        "pixels[(task * %d + x) * %d + c] = padded_image(task // %d, task %% %d - %d, x - %d, c)",
        width, stride, height, height, lead_of(&problem->down), lead_of(&problem->across));
  }
  lc_close(writer, outside);

  lc_parallel(writer, "task", problem->batch * problem->down.results);
  lc_let(writer, "n", "task // %d", problem->down.results);
  lc_let(writer, "y", "task %% %d", problem->down.results);
  lc_scratch(writer, "line", problem->across.results * lc_row_stride(problem->outputs));
  for (int offset = 0; offset < problem->down.stride; offset++) {
    write_row(writer, problem, plan, phase_of(&problem->down, offset), stride);
  }
  lc_serial(writer, "column", problem->outputs);
  LC_FOR_VECTORS(writer, "x", problem->across.results) {
    lc_line(writer, "result(n, y, x, column, line[x * %d + column])",
            lc_row_stride(problem->outputs));
  }
  return true;
}

const lc_algorithm lc_phases = {"phases", list, plain_seconds, write};
