#include "algorithms/writer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// NOLINTBEGIN(bugprone-macro-parentheses)
#define LC_FORMAT_INTO(phrase, format)                                 \
  lc_phrase phrase;                                                    \
  va_list arguments;                                                   \
  va_start(arguments, format);                                         \
  (void)vsnprintf(phrase.text, sizeof phrase.text, format, arguments); \
  va_end(arguments)
// NOLINTEND(bugprone-macro-parentheses)

lc_phrase lc_phrase_of(const char *format, ...) {
  LC_FORMAT_INTO(phrase, format);
  return phrase;
}

void lc_line(lc_writer *writer, const char *format, ...) {
  LC_FORMAT_INTO(line, format);
  // A phrase that was cut fills each one that holds it.
  writer->is_cut |= strlen(line.text) == sizeof line.text - 1;
  lc_text_add(writer->text, "%*s%s\n", 2 * writer->depth, "", line.text);
}

void lc_open(lc_writer *writer, const char *format, ...) {
  LC_FORMAT_INTO(head, format);
  lc_line(writer, "%s:", head.text);
  writer->depth++;
}

void lc_close(lc_writer *writer, int depth) {
  writer->depth = depth;
}

void lc_name(lc_writer *writer, const char *name, const char *format, ...) {
  LC_FORMAT_INTO(value, format);
  lc_line(writer, "%s = T.meta_var(%s)", name, value.text);
}

void lc_let(lc_writer *writer, const char *name, const char *format, ...) {
  LC_FORMAT_INTO(value, format);
  lc_line(writer, "%s: T.let = %s", name, value.text);
}

// TVM has buffers of one scope share memory, which would take a tile's sums out of the registers.
void lc_scratch(lc_writer *writer, const char *name, int elements) {
  lc_line(writer, "%s = T.alloc_buffer([index(%d)], scope=\"local\")", name, elements);
}

void lc_registers(lc_writer *writer, const char *name, int elements) {
  lc_line(writer, "%s = T.alloc_buffer([index(%d)])", name, elements);
}

static int open_loop(lc_writer *writer, const char *kind, const char *name, int extent) {
  lc_open(writer, "for %s in T.%s(index(%d))", name, kind, extent);
  return writer->depth - 1;
}

int lc_serial(lc_writer *writer, const char *name, int extent) {
  return open_loop(writer, "serial", name, extent);
}

int lc_unrolled(lc_writer *writer, const char *name, int extent) {
  return open_loop(writer, "unroll", name, extent);
}

int lc_parallel(lc_writer *writer, const char *name, int extent) {
  return open_loop(writer, writer->threads > 1 && extent > 1 ? "parallel" : "serial", name, extent);
}

int lc_vector(lc_writer *writer, int width) {
  return open_loop(writer, "vectorized", "lane", width);
}

// Opens the loop of the next pieces, and gives their first index.
static bool advance(lc_writer *writer, lc_cut *cut, lc_phrase *first) {
  cut->depth = cut->covered ? cut->depth : writer->depth;
  lc_close(writer, cut->depth);
  const int left = cut->extent - cut->covered;
  if (left <= 0) {
    return false;
  }
  cut->length = left < cut->size ? left : cut->size;
  const lc_phrase counter = lc_phrase_of("%s_piece", cut->name);
  (cut->unrolls ? lc_unrolled : lc_serial)(writer, counter.text, left / cut->length);
  *first = left < 2 * cut->length
               ? lc_phrase_of("index(%d)", cut->covered)
               : lc_phrase_of("%d + %s * %d", cut->covered, counter.text, cut->length);
  cut->covered += left / cut->length * cut->length;
  return true;
}

bool lc_next_piece(lc_writer *writer, lc_cut *cut) {
  lc_phrase first;
  if (!advance(writer, cut, &first)) {
    return false;
  }
  lc_name(writer, cut->name, "%s", first.text);
  return true;
}

bool lc_next_vector(lc_writer *writer, lc_cut *cut) {
  lc_phrase first;
  if (!advance(writer, cut, &first)) {
    return false;
  }
  lc_vector(writer, cut->length);
  lc_name(writer, cut->name, "%s + lane", first.text);
  return true;
}
