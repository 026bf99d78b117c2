// Writes TVMScript line by line. The port `index` gives a number the type of the kernel's indices.
// python/loopcast/lowering/algorithms/script.py builds it, and lists what it may hold.
#ifndef LOOPCAST_ALGORITHMS_WRITER_H
#define LOOPCAST_ALGORITHMS_WRITER_H

#include "base/text.h"

#define LC_PRINTS(format_place) __attribute__((format(printf, format_place, (format_place) + 1)))

// TVM takes a buffer of 1 KiB or more from its workspace pool.
enum { LC_LINE_FLOATS = 16, LC_STACK_FLOATS = 255 };

typedef struct lc_writer {
  lc_text *text;
  int depth;
  int lanes;
  int threads;
  bool is_cut;  // A line was too long.
} lc_writer;

// An expression or a statement. It is a value, so that it can be made where it is passed.
typedef struct lc_phrase {
  char text[512];
} lc_phrase;

lc_phrase lc_phrase_of(const char *format, ...) LC_PRINTS(1);

void lc_line(lc_writer *writer, const char *format, ...) LC_PRINTS(2);
// The head of a loop or a condition. The lines that follow are inside it.
void lc_open(lc_writer *writer, const char *format, ...) LC_PRINTS(2);
// Goes back out to a depth that the writer had before.
void lc_close(lc_writer *writer, int depth);

// A name that stands for an index wherever it is used, so that TVM sees its strides.
void lc_name(lc_writer *writer, const char *name, const char *format, ...) LC_PRINTS(3);
// A value that is computed once, here.
void lc_let(lc_writer *writer, const char *name, const char *format, ...) LC_PRINTS(3);
// Flat buffers of float32. Those that LLVM is to keep in registers hold up to LC_STACK_FLOATS, and
// are only indexed by constants.
void lc_scratch(lc_writer *writer, const char *name, int elements);
void lc_registers(lc_writer *writer, const char *name, int elements);

// Each opens a loop, and gives the depth before it. That of a vector is over `lane`.
int lc_serial(lc_writer *writer, const char *name, int extent);
int lc_unrolled(lc_writer *writer, const char *name, int extent);
int lc_parallel(lc_writer *writer, const char *name, int extent);
int lc_vector(lc_writer *writer, int width);

// Covers an extent with a loop over whole pieces, and then with one piece of what is left. So the
// lines inside are written up to twice, each time for a constant `length`:
//
//   LC_FOR_PIECES(writer, rows, "first_row", 14, 4) { ... rows.length is 4, and then 2 ... }
typedef struct lc_cut {
  const char *name;  // Of a piece's first index.
  int extent;
  int size;
  bool unrolls;
  int length;
  int covered;
  int depth;
} lc_cut;

bool lc_next_piece(lc_writer *writer, lc_cut *cut);
// The same, with a vector over each piece. The name is then that of each lane's index.
bool lc_next_vector(lc_writer *writer, lc_cut *cut);

#define LC_FOR_PIECES(writer, cut, index, count, each)                    \
  for (lc_cut cut = {.name = (index), .extent = (count), .size = (each)}; \
       lc_next_piece(writer, &(cut));)
#define LC_FOR_VECTORS(writer, index, count)                                            \
  for (lc_cut vectors_ = {.name = (index), .extent = (count), .size = (writer)->lanes}; \
       lc_next_vector(writer, &vectors_);)

// For sizes that are known to be small.
static inline int lc_pieces_in(int extent, int size) {
  return size > 0 ? (extent + size - 1) / size : 0;
}

static inline int lc_round_up(int extent, int size) {
  return lc_pieces_in(extent, size) * size;
}

// The stride of rows in a scratch buffer: an odd number of lines, so that they share no cache sets.
static inline int lc_row_stride(int elements) {
  const int lines = lc_pieces_in(elements, LC_LINE_FLOATS);
  return (lines < 4 ? lines : lines | 1) * LC_LINE_FLOATS;
}

#endif
