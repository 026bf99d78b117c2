// Text that grows as it is written.
#ifndef LOOPCAST_BASE_TEXT_H
#define LOOPCAST_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

// A zeroed struct is empty. The owner frees `data`, and checks `failed` once at the end.
typedef struct lc_text {
  char *data;
  size_t length;
  size_t capacity;
  bool failed;
} lc_text;

void lc_text_add(lc_text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

// As a JSON string.
void lc_text_add_quoted(lc_text *text, const char *plain);

// Any bytes, zeros included.
void lc_text_add_bytes(lc_text *text, const void *bytes, size_t count);

#endif
