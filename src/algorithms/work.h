// The work of one stage of a plan, in the cost model's terms, and the seconds that it comes to.
#ifndef LOOPCAST_ALGORITHMS_WORK_H
#define LOOPCAST_ALGORITHMS_WORK_H

#include "algorithms/algorithm.h"
#include "features/cpu/vocabulary.h"

typedef struct lc_work {
  double of[LC_TERM_COUNT];
} lc_work;

double lc_seconds_of(const lc_work *work, const lc_cpu *cpu);

// Vectors that are loaded, computed on and stored, each so many times.
void lc_count_vectors(lc_work *work, double vectors, double loads, double operations,
                      double stores);

// Floats that pass through the core, and were last touched a `working_set` of floats ago.
void lc_count_traffic(lc_work *work, const lc_cpu *cpu, double floats, double working_set);
// A model's weights: the other layers have driven them out of all caches.
void lc_count_cold(lc_work *work, const lc_cpu *cpu, double floats);

// A product in the plan's tiles, as products.h writes it.
void lc_count_product(lc_work *work, const lc_plan *plan, int rows, int depth, int columns,
                      double times);
// One that the search schedules, which finds a tile with no waste but for the lanes.
void lc_count_searched_product(lc_work *work, const lc_cpu *cpu, double rows, double depth,
                               int columns);
// Sums over a window, `run` neighbours at a time, which share the loads along it.
void lc_count_windows(lc_work *work, double vectors, const lc_slide *along, int other_taps,
                      int run);

// The time of `seconds` of work, in equal tasks that the plan's threads share.
double lc_in_parallel(const lc_cpu *cpu, double seconds, double tasks);

// Steps through the tiles that fit the registers. The plan starts undecided; false after the last.
bool lc_next_tile(lc_plan *plan, const lc_cpu *cpu);

// Steps through bands of whole tiles, from a band of 0; false after the one that covers `extent`.
bool lc_next_band(lc_plan *plan, int extent);

#endif
