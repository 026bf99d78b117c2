#include "algorithms/products.h"

#include "base/numbers.h"

enum { kUnrolledSteps = 4, kPageFloats = 1024 };

static lc_phrase panel_start(const lc_panels *panels) {
  return lc_phrase_of("%s%sfirst_column * %d", panels->origin.text,
                      *panels->origin.text ? " + " : "", panels->depth);
}

lc_phrase lc_in_panel(const lc_writer *writer, const lc_panels *panels, int columns, const char *k,
                      const char *place) {
  return lc_phrase_of("%s[%s + (%s) * %d + %s]", panels->buffer, panel_start(panels).text, k,
                      lc_round_up(columns, writer->lanes), place);
}

// Stale values would never reach a result, but a subnormal among them would be slow.
void lc_write_panel_padding(lc_writer *writer, const lc_panels *panels, int columns) {
  const int spare = lc_round_up(columns, writer->lanes) - columns;
  if (spare) {
    const int depth = lc_serial(writer, "k", panels->depth);
    lc_vector(writer, spare);
    const lc_phrase place = lc_phrase_of("%d + lane", columns);
    lc_line(writer, "%s = T.float32(0)",
            lc_in_panel(writer, panels, columns, "k", place.text).text);
    lc_close(writer, depth);
  }
}

void lc_write_packing(lc_writer *writer, const lc_panels *panels, const lc_plan *plan,
                      const char *source) {
  LC_FOR_PANELS(writer, panel, panels, plan) {
    lc_write_panel_padding(writer, panels, panel.length);
    lc_serial(writer, "k", panels->depth);
    LC_FOR_VECTORS(writer, "place", panel.length) {
      lc_name(writer, "column", "first_column + place");
      lc_line(writer, "%s = %s", lc_in_panel(writer, panels, panel.length, "k", "place").text,
              source);
    }
  }
}

// Each tile asks for its share of the next panel, so that memory is busy all the time.
static void write_prefetches(lc_writer *writer, const lc_product *product, const lc_plan *plan,
                             int width, int steps) {
  const lc_panels *right = &product->right;
  const int tiles = lc_pieces_in(product->rows, plan->rows);
  const int pace = lc_pieces_in(steps * width, tiles);
  const int distance = (int)lc_max((int64_t)right->depth * width, kPageFloats);
  for (int line = 0; line < pace; line += LC_LINE_FLOATS) {
    lc_line(writer,
            "prefetch(%s, %s + %d + first_row // %d * %d + (first_tap + first_k) // %d * %d)",
            right->buffer, panel_start(right).text, distance + line, plan->rows,
            right->depth * width / tiles, steps, pace);
  }
}

// A tile's rows, in groups that each fit a buffer of registers.
typedef struct group {
  int first;
  int rows;
  lc_phrase buffer;
  lc_phrase sum;  // Of row `i` in the group, at `place`.
} group;

// Start from a zeroed one.
static bool next_group(group *own, int rows, int width) {
  own->first += own->rows;
  own->rows = (int)lc_min(rows - own->first, lc_max(LC_STACK_FLOATS / lc_max(width, 1), 1));
  own->buffer = lc_phrase_of("sums%d", own->first);
  own->sum = lc_phrase_of("%s[i * %d + place]", own->buffer.text, width);
  return own->rows > 0;
}

// Opens loops over the group's vectors.
static int open_sums(lc_writer *writer, const group *own, int width) {
  const int depth = lc_unrolled(writer, "i", own->rows);
  lc_unrolled(writer, "j", width / writer->lanes);
  lc_vector(writer, writer->lanes);
  lc_name(writer, "place", "j * %d + lane", writer->lanes);
  return depth;
}

static void write_sums(lc_writer *writer, const lc_product *product, const lc_plan *plan, int rows,
                       int columns) {
  const int width = lc_round_up(columns, writer->lanes);
  const lc_phrase right = lc_in_panel(writer, &product->right, columns, "first_tap + k", "place");
  const int length = product->right.depth / product->taps;
  const int outside = lc_serial(writer, "tap", product->taps);
  lc_name(writer, "first_tap", "tap * %d", length);
  LC_FOR_PIECES(writer, steps, "first_k", length, kUnrolledSteps) {
    if (product->right.are_far && steps.length == kUnrolledSteps) {
      write_prefetches(writer, product, plan, width, steps.length);
    }
    lc_unrolled(writer, "step", steps.length);
    for (group own = {0}; next_group(&own, rows, width);) {
      const int depth = open_sums(writer, &own, width);
      lc_line(writer, "row, k = T.meta_var((first_row + %d + i, first_k + step))", own.first);
      lc_line(writer, "%s = %s + %s * %s", own.sum.text, own.sum.text, product->left.text,
              right.text);
      lc_close(writer, depth);
    }
  }
  lc_close(writer, outside);
}

static void write_tile(lc_writer *writer, const lc_product *product, const lc_plan *plan, int rows,
                       int columns) {
  const int width = lc_round_up(columns, writer->lanes);
  const int depth = writer->depth;
  for (group own = {0}; next_group(&own, rows, width);) {
    lc_registers(writer, own.buffer.text, own.rows * width);
    open_sums(writer, &own, width);
    lc_line(writer, "%s = T.float32(0)", own.sum.text);
    lc_close(writer, depth);
  }
  write_sums(writer, product, plan, rows, columns);
  for (group own = {0}; next_group(&own, rows, width);) {
    lc_unrolled(writer, "i", own.rows);
    lc_cut vectors = {.name = "place", .extent = columns, .size = writer->lanes, .unrolls = true};
    while (lc_next_vector(writer, &vectors)) {
      lc_line(writer,
              "row, column, total = T.meta_var((first_row + %d + i, first_column + place, %s))",
              own.first, own.sum.text);
      lc_line(writer, "%s", product->store.text);
    }
    lc_close(writer, depth);
  }
}

void lc_write_tiles(lc_writer *writer, const lc_product *product, const lc_plan *plan,
                    int columns) {
  LC_FOR_PIECES(writer, rows, "first_row", product->rows, plan->rows) {
    if (*product->is_wanted.text) {
      lc_open(writer, "if %s", product->is_wanted.text);
    }
    write_tile(writer, product, plan, rows.length, columns);
  }
}

void lc_write_product(lc_writer *writer, const lc_product *product, const lc_plan *plan) {
  LC_FOR_PANELS(writer, panel, &product->right, plan) {
    lc_write_tiles(writer, product, plan, panel.length);
  }
}
