// A convolution by Winograd's minimal filtering, from `inputs` channels to `outputs`.
//
// The image is cut into tiles. A band of them is transformed, multiplied with the transformed
// weights at each point of a tile, and transformed back, all while it is in cache. Constant weights
// are transformed when the model is compiled, and others at the start of each call.
//
// With a dilation, a tile's pixels and results lie that far apart, and so many tiles interleave.
//
// Ports: padded_image(n, y, x, c), which is 0 outside the image; weights(r, s, c, k) and result(n,
// y, x, k, value).
#include <math.h>

#include "algorithms/products.h"
#include "algorithms/toom_cook.h"
#include "algorithms/work.h"
#include "base/numbers.h"

// A transform takes so many channels at a time, so that its half-done values stay in L1.
enum { kChannels = 64, kLongestStep = 5 };
static const double kMostBandElements = 1 << 26;

typedef struct layout {
  const lc_problem *problem;
  const lc_plan *plan;
  lc_filtering down;
  lc_filtering across;
  int points;
  int tiles_down;
  int tiles_across;
  int tiles;
} layout;

static int tiles_along(const lc_slide *slide, int step) {
  const int interleaved = (int)lc_min(slide->dilation, slide->results);
  return interleaved * lc_pieces_in(lc_pieces_in(slide->results, slide->dilation), step);
}

static bool lay_out(const lc_problem *problem, const lc_plan *plan, layout *state) {
  state->problem = problem;
  state->plan = plan;
  if (!lc_make_filtering(&problem->down, plan->step_down, &state->down) ||
      !lc_make_filtering(&problem->across, plan->step_across, &state->across)) {
    return false;
  }
  state->points = state->down.image.rows * state->across.image.rows;
  state->tiles_down = tiles_along(&problem->down, plan->step_down);
  state->tiles_across = tiles_along(&problem->across, plan->step_across);
  state->tiles = problem->batch * state->tiles_down * state->tiles_across;
  return state->tiles > 0 && problem->inputs > 0 && problem->outputs > 0;
}

static double band_elements(const layout *state) {
  const lc_problem *problem = state->problem;
  return (double)state->points * state->plan->band *
         (lc_row_stride(problem->inputs) + lc_row_stride(problem->outputs));
}

// Of one vector of a tile, down its columns and then along its rows.
static lc_work transform_work(const lc_transform *down, const lc_transform *across) {
  lc_work work = {{0}};
  lc_count_vectors(&work, across->columns, down->columns, lc_transform_operations(down),
                   down->rows);
  lc_count_vectors(&work, down->rows, across->columns, lc_transform_operations(across),
                   across->rows);
  work.of[LC_TERM_BRANCHES] = down->rows * across->rows;  // At the image's edges.
  work.of[LC_TERM_LOOP_STEPS] = across->columns + down->rows;
  return work;
}

static double transform_seconds(const layout *state, const lc_cpu *cpu, const lc_work *of_vector,
                                int channels, double pixels, double working_set) {
  const int vectors = lc_pieces_in(channels, state->plan->lanes);
  lc_work work = {{0}};
  for (int term = 0; term < LC_TERM_COUNT; term++) {
    work.of[term] = of_vector->of[term] * vectors * state->tiles;
  }
  // Nothing else is computed while these lines come and go.
  lc_work moves = {{0}};
  lc_count_traffic(&moves, cpu, (double)state->tiles * state->points * channels, working_set);
  lc_count_traffic(&moves, cpu, pixels * channels, pixels * channels + working_set);
  return lc_seconds_of(&work, cpu) + lc_seconds_of(&moves, cpu);
}

// Of vectors along channels that lie apart.
static void count_gathers(lc_work *work, const lc_problem *problem, int lanes, int vectors) {
  work->of[LC_TERM_LANE_MOVES] += problem->has_channels_first ? 3.0 * lanes * vectors : 0;
}

// It writes to a stream for each point, and so gets little help from prefetching.
static double packing_seconds(const layout *state, const lc_cpu *cpu) {
  const lc_problem *problem = state->problem;
  const int lanes = state->plan->lanes;
  const double vectors = (double)problem->inputs * lc_pieces_in(problem->outputs, lanes);
  const double floats = vectors * lanes * state->points;
  lc_work work = transform_work(&state->down.weights, &state->across.weights);
  count_gathers(&work, problem, lanes, problem->down.taps * problem->across.taps);
  lc_work moves = {{0}};
  lc_count_traffic(&moves, cpu, 2 * floats, 2 * floats);
  const double seconds = vectors * lc_seconds_of(&work, cpu) + lc_seconds_of(&moves, cpu);
  return lc_in_parallel(cpu, seconds, problem->inputs);
}

static double seconds_of(const layout *state, const lc_cpu *cpu, const lc_work *transforms) {
  const lc_problem *problem = state->problem;
  const lc_plan *plan = state->plan;
  const int rows = lc_round_up(state->tiles, plan->rows);
  const int bands = lc_pieces_in(rows, plan->band);
  const double weights = (double)state->points * problem->inputs * problem->outputs;
  // With one band, the threads share each stage of it.
  const double held = band_elements(state) / (bands == 1 ? plan->threads : 1);
  const double moved = (double)rows * state->points * (problem->inputs + problem->outputs);

  lc_work first = {{0}};
  lc_count_product(&first, plan, plan->band, problem->inputs, problem->outputs, state->points);
  lc_count_traffic(&first, cpu, moved / bands, held);
  // Each tile reads its rows and its panel again.
  const double tiles = (double)state->points * plan->band / plan->rows *
                       lc_pieces_in(problem->outputs, lc_panel_width(plan));
  lc_count_traffic(&first, cpu, tiles * problem->inputs * (plan->rows + lc_panel_width(plan)),
                   (double)problem->inputs * (plan->band + lc_panel_width(plan)));
  lc_work later = first;
  if (problem->packs_in_call) {
    lc_count_traffic(&first, cpu, weights, weights + held);
  } else {
    lc_count_cold(&first, cpu, weights);
  }
  lc_count_traffic(&later, cpu, weights, weights + held);

  const double images = problem->batch;
  const double ends =
      transform_seconds(state, cpu, &transforms[0], problem->inputs,
                        images * problem->down.size * problem->across.size, held) +
      transform_seconds(state, cpu, &transforms[1], problem->outputs,
                        images * problem->down.results * problem->across.results, held);
  if (bands == 1) {
    return 2 * lc_in_parallel(cpu, ends / 2, state->tiles) +
           lc_in_parallel(cpu, lc_seconds_of(&first, cpu), state->points);
  }
  // The first thread has only whole bands, unless it is the only one.
  const double own =
      plan->threads > 1 ? lc_pieces_in(bands, plan->threads) : (double)rows / plan->band;
  return lc_seconds_of(&first, cpu) + (own - 1) * lc_seconds_of(&later, cpu) +
         ends * own * plan->band / rows + lc_in_parallel(cpu, 0, bands);
}

static void list_bands(layout *state, const lc_cpu *cpu, lc_plan *plan, lc_planner *planner) {
  lc_work transforms[] = {transform_work(&state->down.image, &state->across.image),
                          transform_work(&state->down.results, &state->across.results)};
  count_gathers(&transforms[0], state->problem, plan->lanes, state->points);
  count_gathers(&transforms[1], state->problem, plan->lanes, plan->step_down * plan->step_across);
  const double packing = state->problem->packs_in_call ? packing_seconds(state, cpu) : 0;
  while (lc_next_tile(plan, cpu)) {
    plan->band = 0;
    while (lc_next_band(plan, state->tiles) && band_elements(state) <= kMostBandElements) {
      plan->seconds = packing + seconds_of(state, cpu, transforms);
      lc_offer_plan(planner, *plan);
    }
  }
}

static void list(const lc_problem *problem, const lc_cpu *cpu, lc_plan start, lc_planner *planner) {
  for (int i = 1; i < kLongestStep * kLongestStep; i++) {
    lc_plan plan = start;
    plan.step_down = 1 + i / kLongestStep;
    plan.step_across = 1 + i % kLongestStep;
    layout state;
    if (lay_out(problem, &plan, &state) && state.points < problem->down.taps *
                                                              problem->across.taps *
                                                              plan.step_down * plan.step_across) {
      list_bands(&state, cpu, &plan, planner);
    }
  }
}

static double plain_seconds(const lc_problem *problem, const lc_cpu *cpu) {
  const double pixels = (double)problem->batch * problem->down.results * problem->across.results;
  const double depth = (double)problem->down.taps * problem->across.taps * problem->inputs;
  const double image =
      (double)problem->batch * problem->down.size * problem->across.size * problem->inputs;
  lc_work sums = {{0}};
  lc_count_searched_product(&sums, cpu, pixels, depth, problem->outputs);
  const double weights = depth * problem->outputs;
  lc_work padding = {{0}};
  if (problem->packs_in_call) {
    count_gathers(&padding, problem, 1, (int)lc_fmin(weights / 2, INT32_MAX));
    lc_count_traffic(&padding, cpu, weights, weights);
  } else {
    lc_count_cold(&sums, cpu, weights);
  }
  lc_count_traffic(&padding, cpu, 2 * image, 2 * image);
  const lc_plan start = lc_start_plan(cpu);
  return lc_in_parallel(cpu, lc_seconds_of(&sums, cpu) + lc_seconds_of(&padding, cpu),
                        start.threads);
}

static lc_panels panels_at(const layout *state, const char *point) {
  lc_panels panels = {"packed", .depth = state->problem->inputs, .columns = state->problem->outputs,
                      .are_far = true};
  panels.origin = lc_phrase_of("(%s) * %d", point, lc_panel_elements(&panels, state->plan));
  return panels;
}

// For `share` of the inputs, from that of the task on.
static void write_weights(lc_writer *writer, const layout *state, const char *dtype, int share) {
  const lc_panels panels = panels_at(state, "point");
  const lc_panels of_row =
      panels_at(state, lc_phrase_of("i * %d + #", state->across.image.rows).text);
  const int taps = state->problem->across.taps;
  const int width = lc_panel_width(state->plan);
  lc_line(writer, "half = T.alloc_buffer([index(%d)], \"%s\")",
          state->down.image.rows * taps * width, dtype);
  LC_FOR_PANELS(writer, panel, &panels, state->plan) {
    if (panel.length % writer->lanes) {
      const int depth = writer->depth;
      lc_open(writer, "if task == 0");
      lc_serial(writer, "point", state->points);
      lc_write_panel_padding(writer, &panels, panel.length);
      lc_close(writer, depth);
    }
    lc_serial(writer, "own_k", share);
    lc_name(writer, "k", "task * %d + own_k", share);
    lc_open(writer, "if k < %d", panels.depth);
    const int depth = lc_serial(writer, "j", taps);
    LC_FOR_VECTORS(writer, "place", panel.length) {
      lc_write_transform(writer, &state->down.weights, dtype,
                         lc_phrase_of("T.%s(weights(#, j, k, first_column + place))", dtype).text,
                         lc_phrase_of("half[(# * %d + j) * %d + place] = @", taps, width).text);
    }
    lc_close(writer, depth);
    lc_serial(writer, "i", state->down.image.rows);
    LC_FOR_VECTORS(writer, "place", panel.length) {
      const lc_phrase element = lc_in_panel(writer, &of_row, panel.length, "k", "place");
      lc_write_transform(writer, &state->across.weights, dtype,
                         lc_phrase_of("half[(i * %d + #) * %d + place]", taps, width).text,
                         lc_phrase_of("%s = T.float32(@)", element.text).text);
    }
  }
}

// Ahead of time it is done in float64, so that the weights are rounded once.
static void write_packing(lc_writer *writer, const layout *state) {
  const lc_panels panels = panels_at(state, "point");
  const int elements = state->points * lc_panel_elements(&panels, state->plan);
  const int outside = writer->depth;
  lc_line(writer, "packed = T.sblock_alloc_buffer([index(%d)])", elements);
  if (state->problem->packs_in_call) {
    lc_parallel(writer, "task", writer->threads);
    write_weights(writer, state, "float32", lc_pieces_in(panels.depth, writer->threads));
  } else {
    lc_open(writer, "with T.sblock(\"pack\")");
    lc_line(writer, "prepacked(packed)");
    lc_name(writer, "task", "index(0)");
    write_weights(writer, state, "float64", panels.depth);
  }
  lc_close(writer, outside);
}

// Names the first result of a tile, given its number along the slide.
static void name_corner(lc_writer *writer, const char *name, const char *number,
                        const lc_slide *slide, int step) {
  const int apart = slide->dilation;
  lc_let(writer, name, "%s // %d * %d + %s %% %d", number, apart, apart * step, number, apart);
}

// Opens a loop over the band's first `count` tiles, and names each one's image and corner.
static int open_tiles(lc_writer *writer, const layout *state, int count) {
  const bool is_alone = state->plan->band >= state->tiles;
  const int depth = (is_alone ? lc_parallel : lc_serial)(writer, "row", state->plan->band);
  lc_open(writer, "if first + row < %d", count);
  lc_let(writer, "tile", "T.min(first + row, %d)", state->tiles - 1);
  lc_let(writer, "n", "tile // %d", state->tiles_down * state->tiles_across);
  const lc_phrase down = lc_phrase_of("tile // %d %% %d", state->tiles_across, state->tiles_down);
  const lc_phrase across = lc_phrase_of("tile %% %d", state->tiles_across);
  name_corner(writer, "top", down.text, &state->problem->down, state->plan->step_down);
  name_corner(writer, "left", across.text, &state->problem->across, state->plan->step_across);
  lc_scratch(writer, "half", state->points * kChannels);
  return depth;
}

// In a band's buffer, the element of `row` at a point.
static lc_phrase in_band(const layout *state, const char *buffer, int channels, const char *point,
                         const char *channel) {
  return lc_phrase_of("%s[((%s) * %d + row) * %d + %s]", buffer, point, state->plan->band,
                      lc_row_stride(channels), channel);
}

// The last tile is repeated to fill up the product's rows.
static void write_image(lc_writer *writer, const layout *state) {
  const lc_problem *problem = state->problem;
  const int span = state->across.image.rows;
  const int outside = open_tiles(writer, state, lc_round_up(state->tiles, state->plan->rows));
  lc_let(writer, "y", "top * %d - %d", problem->down.stride, problem->down.pad);
  LC_FOR_PIECES(writer, channels, "first_channel", problem->inputs, kChannels) {
    const int depth = lc_serial(writer, "j", span);
    lc_let(writer, "x", "left * %d - %d + j * %d", problem->across.stride, problem->across.pad,
           problem->across.dilation);
    LC_FOR_VECTORS(writer, "place", channels.length) {
      const lc_phrase pixel = lc_phrase_of("padded_image(n, y + # * %d, x, first_channel + place)",
                                           problem->down.dilation);
      lc_write_transform(writer, &state->down.image, "float32", pixel.text,
                         lc_phrase_of("half[(# * %d + j) * %d + place] = @", span, kChannels).text);
    }
    lc_close(writer, depth);
    lc_serial(writer, "i", state->down.image.rows);
    LC_FOR_VECTORS(writer, "place", channels.length) {
      const lc_phrase element =
          in_band(state, "tiles", problem->inputs, lc_phrase_of("i * %d + #", span).text,
                  "first_channel + place");
      lc_write_transform(writer, &state->across.image, "float32",
                         lc_phrase_of("half[(i * %d + #) * %d + place]", span, kChannels).text,
                         lc_phrase_of("%s = @", element.text).text);
    }
  }
  lc_close(writer, outside);
}

static void write_products(lc_writer *writer, const layout *state) {
  const lc_problem *problem = state->problem;
  const bool is_alone = state->plan->band >= state->tiles;
  // A function of their own, or LLVM may keep the transforms' constants in the sums' registers.
  const int depth = writer->depth;
  lc_open(writer, "with T.attr(0, \"compute_scope\", \"products\")");
  (is_alone ? lc_parallel : lc_serial)(writer, "point", state->points);
  const lc_product product = {
      panels_at(state, "point"),
      state->plan->band,
      in_band(state, "tiles", problem->inputs, "point", "k"),
      lc_phrase_of("first + first_row < %d", state->tiles),
      lc_phrase_of("%s = total",
                   in_band(state, "products", problem->outputs, "point", "column").text),
      .taps = 1};
  lc_write_product(writer, &product, state->plan);
  lc_close(writer, depth);
}

static void write_results(lc_writer *writer, const layout *state) {
  const lc_problem *problem = state->problem;
  const int span = state->across.image.rows;
  const int outside = open_tiles(writer, state, state->tiles);
  const lc_phrase x = lc_phrase_of("left + # * %d", problem->across.dilation);
  LC_FOR_PIECES(writer, channels, "first_channel", problem->outputs, kChannels) {
    const int depth = lc_serial(writer, "j", span);
    LC_FOR_VECTORS(writer, "place", channels.length) {
      const lc_phrase element =
          in_band(state, "products", problem->outputs, lc_phrase_of("# * %d + j", span).text,
                  "first_channel + place");
      lc_write_transform(writer, &state->down.results, "float32", element.text,
                         lc_phrase_of("half[(# * %d + j) * %d + place] = @", span, kChannels).text);
    }
    lc_close(writer, depth);
    lc_serial(writer, "i", state->plan->step_down);
    lc_name(writer, "result_y", "top + i * %d", problem->down.dilation);
    lc_open(writer, "if result_y < %d", problem->down.results);
    LC_FOR_VECTORS(writer, "place", channels.length) {
      lc_write_transform(
          writer, &state->across.results, "float32",
          lc_phrase_of("half[(i * %d + #) * %d + place]", span, kChannels).text,
          lc_phrase_of("if %s < %d: result(n, result_y, %s, first_channel + place, @)", x.text,
                       problem->across.results, x.text)
              .text);
    }
  }
  lc_close(writer, outside);
}

static bool write(const lc_problem *problem, const lc_plan *plan, lc_writer *writer) {
  layout state;
  if (!lay_out(problem, plan, &state) || plan->band % plan->rows ||
      band_elements(&state) > kMostBandElements) {
    return false;
  }
  write_packing(writer, &state);
  lc_parallel(writer, "band", lc_pieces_in(state.tiles, plan->band));
  lc_name(writer, "first", "band * %d", plan->band);
  lc_scratch(writer, "tiles", state.points * plan->band * lc_row_stride(problem->inputs));
  lc_scratch(writer, "products", state.points * plan->band * lc_row_stride(problem->outputs));
  write_image(writer, &state);
  write_products(writer, &state);
  write_results(writer, &state);
  return true;
}

const lc_algorithm lc_winograd = {"winograd", list, plain_seconds, write};
