// A matrix product in tiles of sums that stay in registers, as all algorithms need one.
//
// Its right factor lies in panels. Each is `depth` rows of a tile's width, and the last has only as
// many vectors as the columns need.
#ifndef LOOPCAST_ALGORITHMS_PRODUCTS_H
#define LOOPCAST_ALGORITHMS_PRODUCTS_H

#include "algorithms/algorithm.h"

typedef struct lc_panels {
  const char *buffer;
  lc_phrase origin;  // Of the first panel, if it is not 0.
  int depth;
  int columns;
  bool are_far;  // They are not in L2, so each is prefetched while the one before is in use.
} lc_panels;

typedef struct lc_product {
  lc_panels right;
  int rows;
  lc_phrase left;       // Of `row` and `k`.
  lc_phrase is_wanted;  // Of `first_row`; or empty, if all tiles are.
  lc_phrase store;      // Of `row`, `column` and `total`.
  // A sum over several rows of the left factor, as a window's is, has an outer loop `tap`. The
  // depth is then that of all taps, and `k` counts within one.
  int taps;
} lc_product;

static inline int lc_panel_width(const lc_plan *plan) {
  return plan->vectors * plan->lanes;
}

static inline int lc_panel_elements(const lc_panels *panels, const lc_plan *plan) {
  return panels->depth * lc_round_up(panels->columns, plan->lanes);
}

// Loops over the panels, each from `first_column` on.
#define LC_FOR_PANELS(writer, cut, panels, plan) \
  LC_FOR_PIECES(writer, cut, "first_column", (panels)->columns, lc_panel_width(plan))

// Within that loop: the element of row `k` at `place`, in a panel of so many columns.
lc_phrase lc_in_panel(const lc_writer *writer, const lc_panels *panels, int columns, const char *k,
                      const char *place);
// And the zeros that fill up its last vector.
void lc_write_panel_padding(lc_writer *writer, const lc_panels *panels, int columns);
// And all tiles of the product that need this panel.
void lc_write_tiles(lc_writer *writer, const lc_product *product, const lc_plan *plan, int columns);

// Fills the panels from `source`, an expression of `k` and `column`.
void lc_write_packing(lc_writer *writer, const lc_panels *panels, const lc_plan *plan,
                      const char *source);
void lc_write_product(lc_writer *writer, const lc_product *product, const lc_plan *plan);

#endif
