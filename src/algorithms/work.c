#include "algorithms/work.h"

#include <math.h>

#include "base/numbers.h"

// The terms overlap as this norm. The cost model's 2 suits schedules at large; these programs
// prefetch and keep many sums in flight, and so overlap more.
static const double kNorm = 3;
// The share of a cache that holds a working set before it loses lines.
static const double kUsableCache = 0.5;
// Nominal operations of an epilogue, which the plans never see: a bias and an activation.
static const double kEpilogueOperations = 2;
// Multiply-adds that could run while one tile's sums drain and the next one's start. It decides
// for shallow sums, and was fitted to the first layers of networks in the training data.
static const double kTurnoverOperations = 48;

enum { kFewestSums = 8, kMostRows = 8, kMostVectors = 4, kUnrolledSteps = 4 };

double lc_seconds_of(const lc_work *work, const lc_cpu *cpu) {
  double overlapped = 0;
  double added = 0;
  for (int term = 0; term < LC_TERM_COUNT; term++) {
    const double seconds = work->of[term] * lc_unit_seconds(cpu, term);
    overlapped += term < LC_TERM_LAUNCHES ? pow(seconds, kNorm) : 0;
    added += term < LC_TERM_LAUNCHES ? 0 : seconds;
  }
  return pow(overlapped, 1 / kNorm) + added;
}

void lc_count_vectors(lc_work *work, double vectors, double loads, double operations,
                      double stores) {
  work->of[LC_TERM_LOADS] += vectors * loads;
  work->of[LC_TERM_ARITHMETIC] += vectors * operations;
  work->of[LC_TERM_STORES] += vectors * stores;
}

// The share of a working set that a cache loses: none if it fits with room, all at twice the size.
static double lost_share(double bytes, double cache_bytes) {
  return lc_fmax(lc_fmin((bytes / cache_bytes - kUsableCache) / (2 - kUsableCache), 1), 0);
}

void lc_count_traffic(lc_work *work, const lc_cpu *cpu, double floats, double working_set) {
  const double lines = floats * sizeof(float) / cpu->line_bytes;
  const double bytes = working_set * sizeof(float);
  work->of[LC_TERM_L2_LINES] += lines * lost_share(bytes, cpu->l1_bytes);
  work->of[LC_TERM_L3_LINES] += lines * lost_share(bytes, cpu->l2_bytes);
  work->of[LC_TERM_MEMORY_LINES] += lines * lost_share(bytes, cpu->l3_bytes);
}

void lc_count_cold(lc_work *work, const lc_cpu *cpu, double floats) {
  work->of[LC_TERM_COLD_LINES] += floats * sizeof(float) / cpu->line_bytes;
}

// Too few sums wait for each other, which takes as long as more multiply-adds would.
static void count_tiles(lc_work *work, double tiles, int rows, int vectors, double depth) {
  const int sums = rows * vectors;
  tiles = sums ? tiles : 0;
  lc_count_vectors(work, tiles * depth, rows + vectors, lc_fmax(sums, kFewestSums), 0);
  lc_count_vectors(work, tiles, 0, sums * kEpilogueOperations + kTurnoverOperations, sums);
  work->of[LC_TERM_LOOP_STEPS] += tiles * depth / kUnrolledSteps;
}

void lc_count_product(lc_work *work, const lc_plan *plan, int rows, int depth, int columns,
                      double times) {
  const int vectors = lc_pieces_in(columns, plan->lanes);
  const int downs[][2] = {{rows / plan->rows, plan->rows}, {1, rows % plan->rows}};
  const int acrosses[][2] = {{vectors / plan->vectors, plan->vectors},
                             {1, vectors % plan->vectors}};
  for (int i = 0; i < 4; i++) {
    const int *down = downs[i / 2];
    const int *across = acrosses[i % 2];
    count_tiles(work, times * down[0] * across[0], down[1], across[1], depth);
  }
}

void lc_count_searched_product(lc_work *work, const lc_cpu *cpu, double rows, double depth,
                               int columns) {
  const int vectors = lc_pieces_in(columns, lc_start_plan(cpu).lanes);
  count_tiles(work, rows * vectors / 12, 4, 3, depth);
}

void lc_count_windows(lc_work *work, double vectors, const lc_slide *along, int other_taps,
                      int run) {
  const double taps = (double)along->taps * other_taps;
  const double under = lc_fmin((run - 1.0) * along->stride + lc_reach(along), run * along->taps);
  const double waiting = lc_fmax(1, (double)kFewestSums / 2 / run);  // Two runs overlap.
  lc_count_vectors(work, vectors, (under * other_taps + taps) / run + 1,
                   taps * waiting + kEpilogueOperations, 1);
  work->of[LC_TERM_LOOP_STEPS] += vectors * other_taps / run;
}

double lc_in_parallel(const lc_cpu *cpu, double seconds, double tasks) {
  const bool launches = cpu->threads > 1 && tasks > 1;
  return seconds * ceil(tasks / cpu->threads) / tasks +
         (launches ? lc_unit_seconds(cpu, LC_TERM_LAUNCHES) * sqrt(cpu->threads - 1) : 0);
}

bool lc_next_tile(lc_plan *plan, const lc_cpu *cpu) {
  for (;;) {
    if (++plan->rows > kMostRows) {
      plan->rows = 1;
      plan->vectors++;
    }
    // Beside the sums, a row of the panel and one broadcast value.
    const int sums = plan->rows * plan->vectors;
    if (plan->vectors > kMostVectors ||
        (sums >= kFewestSums && sums + plan->vectors + 1 <= cpu->vector_registers)) {
      return plan->vectors <= kMostVectors;
    }
  }
}

// Sizes grow by about a quarter, and stop at those that give each thread as many bands.
bool lc_next_band(lc_plan *plan, int extent) {
  if (plan->band >= extent) {
    return false;
  }
  const int tiles = lc_pieces_in(extent, plan->rows);
  const int before = lc_pieces_in(tiles, plan->band / plan->rows);
  const int fewer = (int)lc_min(before - 1, (int64_t)before * 4 / 5);
  const int threads = plan->threads;
  const int bands = fewer > threads ? fewer / threads * threads : (int)lc_min(threads, before - 1);
  plan->band = plan->rows * (plan->band ? lc_pieces_in(tiles, bands) : 1);
  return true;
}
