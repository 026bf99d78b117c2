// softmax(queries @ keys) @ values, for a `batch` of heads. Queries and keys have `inputs` elements
// each, and values `outputs`.
//
// A task packs one head's keys and values, and then takes a band of queries at a time through both
// products, so that the scores never leave the cache. The softmax's division is left for the
// result, unless the kernel `reweighs`: it then changes the softmax's result, or hands it out too.
//
// Ports: query(head, row, k), key(head, column, k), value(head, column, output), result(head, row,
// output, value); and score and weight, which give what the stages before and after the softmax
// make of (head, row, column, value). expect_weight(head, row, column) prefetches where that is
// handed out.
#include "algorithms/products.h"
#include "algorithms/work.h"
#include "base/numbers.h"

// Operations of exp as lowering approximates it. Its steps depend on each other, so several vectors
// go at once.
enum { kExpOperations = 13, kRowVectors = 4, kLargestBand = 192 };

// The tasks among which a head's bands are shared out, so that all threads get as many tasks.
static int count_shares(const lc_problem *problem, const lc_plan *plan) {
  const int even = plan->threads / (int)lc_gcd(problem->batch, plan->threads);
  const bool has_plenty = problem->batch >= 8 * plan->threads;
  return has_plenty ? 1 : (int)lc_min(even, lc_pieces_in(problem->queries, plan->band));
}

static double softmax_seconds(const lc_problem *problem, const lc_cpu *cpu, double rows,
                              double working_set) {
  const int lanes = lc_start_plan(cpu).lanes;
  lc_work work = {{0}};
  lc_count_vectors(&work, rows * lc_pieces_in(problem->keys, lanes), 2, kExpOperations + 3, 1);
  lc_count_traffic(&work, cpu, rows * problem->keys, working_set);
  work.of[LC_TERM_LATENCY] = rows * 8;
  return lc_seconds_of(&work, cpu);
}

// The keys are transposed on the way.
static double packing_seconds(const lc_problem *problem, const lc_cpu *cpu) {
  const double floats = (double)problem->keys * (problem->inputs + problem->outputs);
  lc_work work = {{0}};
  lc_count_vectors(&work, floats / lc_start_plan(cpu).lanes, 1, 0, 1);
  lc_count_traffic(&work, cpu, floats, floats * problem->batch);
  work.of[LC_TERM_LANE_MOVES] = (double)problem->keys * problem->inputs;
  return lc_seconds_of(&work, cpu);
}

static double seconds_of(const lc_problem *problem, const lc_cpu *cpu, const lc_plan *plan) {
  const int rows = lc_round_up(problem->queries, plan->rows);
  const int bands = lc_pieces_in(rows, plan->band);
  const int shares = count_shares(problem, plan);
  const double scores = (double)plan->band * problem->keys;
  const double packed = (double)problem->keys * (problem->inputs + problem->outputs);
  const int width = lc_panel_width(plan);
  lc_work work = {{0}};
  lc_count_product(&work, plan, plan->band, problem->inputs, problem->keys, 1);
  lc_count_product(&work, plan, plan->band, problem->keys, problem->outputs, 1);
  lc_count_traffic(&work, cpu, packed + scores, packed + scores);
  // The second product passes over the scores for each panel, and over that for each tile.
  const double panels = lc_pieces_in(problem->outputs, width);
  lc_count_traffic(&work, cpu, panels * scores * (1 + (double)width / plan->rows),
                   scores + (double)problem->keys * width);
  const double band = lc_seconds_of(&work, cpu) + softmax_seconds(problem, cpu, plan->band, scores);
  const double own = shares > 1 ? lc_pieces_in(bands, shares) : (double)rows / plan->band;
  const double tasks = (double)problem->batch * shares;
  return lc_in_parallel(cpu, tasks * (packing_seconds(problem, cpu) + own * band), tasks);
}

static bool is_whole(const lc_problem *problem) {
  return problem->queries > 0 && problem->keys > 0 && problem->inputs > 0 && problem->outputs > 0;
}

static void list(const lc_problem *problem, const lc_cpu *cpu, lc_plan plan, lc_planner *planner) {
  while (is_whole(problem) && lc_next_tile(&plan, cpu)) {
    plan.band = 0;
    while (lc_next_band(&plan, problem->queries) && plan.band <= kLargestBand) {
      plan.seconds = seconds_of(problem, cpu, &plan);
      lc_offer_plan(planner, plan);
    }
  }
}

// As three kernels. With few queries they read the keys and values where they lie.
static double plain_seconds(const lc_problem *problem, const lc_cpu *cpu) {
  const lc_plan start = lc_start_plan(cpu);
  const double rows = (double)problem->batch * problem->queries;
  const double scores = rows * problem->keys;
  const double operands =
      (double)problem->batch * problem->keys * (problem->inputs + problem->outputs);
  lc_work work = {{0}};
  lc_count_searched_product(&work, cpu, rows, problem->inputs, problem->keys);
  lc_count_searched_product(&work, cpu, rows, problem->keys, problem->outputs);
  lc_count_traffic(&work, cpu, operands, operands);
  // The scores are written, normalized into a second buffer, and read.
  lc_work moves = {{0}};
  lc_count_vectors(&moves, scores / start.lanes, 2, 1, 2);
  lc_count_traffic(&moves, cpu, 3 * scores, 2 * scores);
  const double packing = problem->queries < start.lanes ? 0 : packing_seconds(problem, cpu);
  const double seconds = lc_seconds_of(&work, cpu) + lc_seconds_of(&moves, cpu) +
                         softmax_seconds(problem, cpu, rows, scores) + 2 * problem->batch * packing;
  return 3 * lc_in_parallel(cpu, seconds / 3, start.threads);
}

// Folds the vector `parts` into its first lane. `combined` is of two of its elements, a and b.
static void write_folding(lc_writer *writer, const char *parts, int width, const char *combined) {
  while (width > 1) {
    const int half = width / 2;
    width -= half;
    const int depth = lc_vector(writer, half);
    lc_line(writer, "a, b = T.meta_var((%s[lane], %s[lane + %d]))", parts, parts, width);
    lc_line(writer, "%s[lane] = %s", parts, combined);
    lc_close(writer, depth);
  }
}

// A loop over a row's scores, which are padded to whole vectors.
#define LC_FOR_SCORES(writer, cut, problem)                                                 \
  LC_FOR_PIECES(writer, cut, "first_column", lc_round_up((problem)->keys, (writer)->lanes), \
                kRowVectors *(writer)->lanes)

// Opens a loop over the band's rows. Each pass takes them all, so that one row's folding overlaps
// with the next row.
static int open_rows(lc_writer *writer, const lc_problem *problem, const lc_plan *plan,
                     int stride) {
  const int depth = lc_serial(writer, "row", plan->band);
  lc_open(writer, "if first + row < %d", lc_round_up(problem->queries, plan->rows));
  lc_name(writer, "start", "row * %d", stride);
  lc_name(writer, "own_row", "T.min(first + row, %d)", problem->queries - 1);
  return depth;
}

static int write_parts(lc_writer *writer, const lc_problem *problem, const char *start) {
  const int width =
      (int)lc_min(kRowVectors, lc_pieces_in(problem->keys, writer->lanes)) * writer->lanes;
  lc_registers(writer, "parts", width);
  const int depth = lc_vector(writer, width);
  lc_line(writer, "parts[lane] = %s", start);
  lc_close(writer, depth);
  return width;
}

// A NaN may be passed over, as it spoils the row's sum anyway.
static void write_maxima(lc_writer *writer, const lc_problem *problem, const lc_plan *plan,
                         int stride) {
  const int spare = lc_round_up(problem->keys, writer->lanes) - problem->keys;
  const int outside = writer->depth;
  if (spare) {
    open_rows(writer, problem, plan, stride);
    lc_vector(writer, spare);
    lc_line(writer, "scores[start + %d + lane] = T.float32(\"-inf\")", problem->keys);
    lc_close(writer, outside);
  }
  open_rows(writer, problem, plan, stride);
  const int width = write_parts(writer, problem, "T.min_value(\"float32\")");
  LC_FOR_SCORES(writer, columns, problem) {
    lc_vector(writer, columns.length);
    lc_line(writer, "parts[lane] = T.max(parts[lane], scores[start + first_column + lane])");
  }
  write_folding(writer, "parts", width, "T.max(a, b)");
  lc_line(writer, "factors[row] = parts[0]");
  lc_close(writer, outside);
}

// Replaces each row's maximum by the inverse of its sum.
static void write_powers(lc_writer *writer, const lc_problem *problem, const lc_plan *plan,
                         int stride) {
  const int outside = open_rows(writer, problem, plan, stride);
  const int width = write_parts(writer, problem, "T.float32(0)");
  lc_let(writer, "largest", "factors[row]");
  LC_FOR_SCORES(writer, columns, problem) {
    for (int line = 0; problem->reweighs && line < columns.length; line += LC_LINE_FLOATS) {
      lc_line(writer, "expect_weight(head, own_row, first_column + %d)", line);
    }
    lc_vector(writer, columns.length);
    lc_let(writer, "power", "T.exp(scores[start + first_column + lane] - largest)");
    lc_line(writer, "scores[start + first_column + lane] = power");
    lc_line(writer, "parts[lane] = parts[lane] + power");
  }
  write_folding(writer, "parts", width, "a + b");
  lc_let(writer, "share", "T.float32(1) / parts[0]");
  lc_line(writer, "factors[row] = share");
  LC_FOR_VECTORS(writer, "column", problem->reweighs ? problem->keys : 0) {
    lc_line(
        writer,
        "scores[start + column] = weight(head, own_row, column, scores[start + column] * share)");
  }
  lc_close(writer, outside);
}

static bool write(const lc_problem *problem, const lc_plan *plan, lc_writer *writer) {
  if (!is_whole(problem) || plan->band % plan->rows || plan->band > kLargestBand) {
    return false;
  }
  const int shares = count_shares(problem, plan);
  const int bands = lc_pieces_in(lc_pieces_in(problem->queries, plan->band), shares);
  const int stride = lc_row_stride(lc_round_up(problem->keys, plan->lanes));
  // The last query is repeated to fill up a tile.
  const lc_phrase own_row = lc_phrase_of("T.min(first + row, %d)", problem->queries - 1);
  const lc_phrase is_wanted = lc_phrase_of("first + first_row < %d", problem->queries);
  const lc_product scores = {
      {"keys", .depth = problem->inputs, .columns = problem->keys, .are_far = true},
      plan->band,
      lc_phrase_of("queries[row * %d + k]", problem->inputs),
      is_wanted,
      lc_phrase_of("scores[row * %d + column] = score(head, %s, column, total)", stride,
                   own_row.text),
      .taps = 1};
  const lc_product results = {
      {"values", .depth = problem->keys, .columns = problem->outputs, .are_far = true},
      plan->band,
      lc_phrase_of("scores[row * %d + k]", stride),
      is_wanted,
      lc_phrase_of("if first + row < %d: result(head, first + row, column, total%s)",
                   problem->queries, problem->reweighs ? "" : " * factors[row]"),
      .taps = 1};

  lc_parallel(writer, "task", problem->batch * shares);
  lc_let(writer, "head", "task // %d", shares);
  lc_scratch(writer, "keys", lc_panel_elements(&scores.right, plan));
  lc_scratch(writer, "values", lc_panel_elements(&results.right, plan));
  lc_scratch(writer, "queries", plan->band * problem->inputs);
  lc_scratch(writer, "scores", plan->band * stride);
  lc_scratch(writer, "factors", plan->band);
  lc_write_packing(writer, &scores.right, plan, "key(head, column, k)");
  lc_write_packing(writer, &results.right, plan, "value(head, k, column)");

  lc_serial(writer, "band", bands);
  lc_let(writer, "first", "(task %% %d * %d + band) * %d", shares, bands, plan->band);
  lc_open(writer, "if first < %d", problem->queries);
  const int depth = lc_serial(writer, "row", plan->band);
  LC_FOR_VECTORS(writer, "k", problem->inputs) {
    lc_line(writer, "%s = query(head, %s, k)", scores.left.text, own_row.text);
  }
  lc_close(writer, depth);
  lc_write_product(writer, &scores, plan);
  write_maxima(writer, problem, plan, stride);
  write_powers(writer, problem, plan, stride);
  lc_write_product(writer, &results, plan);
  return true;
}

const lc_algorithm lc_attention = {"attention", list, plain_seconds, write};
