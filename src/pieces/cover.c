#include "pieces/pieces.h"

typedef struct cover {
  double cost;
  int64_t counts[LC_PIECE_SIZES];
} cover;

// With the sizes up to `level`. Either that one is not used, or it takes all that it can, and what
// is left goes to one more of its pieces or to the smaller ones.
static cover cheapest(const lc_piece_axis *axis, int level, int64_t extent) {
  const int64_t size = axis->sizes[level];
  const int64_t whole = extent / size;
  cover best = {0};
  best.counts[level] = whole + (extent % size != 0);
  best.cost = (double)best.counts[level] * axis->costs[level];
  if (level == 0 || extent == 0) {
    return best;
  }
  cover mixed = cheapest(axis, level - 1, extent % size);
  mixed.counts[level] = whole;
  mixed.cost += (double)whole * axis->costs[level];
  best = mixed.cost < best.cost ? mixed : best;
  if (whole) {
    const cover smaller = cheapest(axis, level - 1, extent);
    best = smaller.cost < best.cost ? smaller : best;
  }
  return best;
}

void lc_cover(const lc_piece_axis *axis, int64_t extent, int64_t counts[LC_PIECE_SIZES]) {
  const cover best = cheapest(axis, axis->count - 1, extent);
  for (int level = 0; level < LC_PIECE_SIZES; level++) {
    counts[level] = best.counts[level];
  }
}
