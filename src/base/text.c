#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Makes room for `count` more bytes and a final zero.
static bool reserve(lc_text *text, size_t count) {
  if (!text->failed && text->length + count >= text->capacity) {
    const size_t capacity = 2 * (text->length + count) + 64;
    char *data = realloc(text->data, capacity);
    text->failed = !data;
    text->data = data ? data : text->data;
    text->capacity = data ? capacity : text->capacity;
  }
  return !text->failed;
}

void lc_text_add(lc_text *text, const char *format, ...) {
  // Most additions are short, and so are formatted only once.
  for (size_t needed = 32; reserve(text, needed);) {
    const size_t room = text->capacity - text->length;
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(text->data + text->length, room, format, arguments);
    va_end(arguments);
    text->failed = length < 0;
    needed = (size_t)length;
    if (needed < room) {
      text->length += needed;
      return;
    }
  }
}

void lc_text_add_bytes(lc_text *text, const void *bytes, size_t count) {
  if (reserve(text, count)) {
    memcpy(text->data + text->length, bytes, count);
    text->length += count;
    text->data[text->length] = 0;
  }
}

void lc_text_add_quoted(lc_text *text, const char *plain) {
  lc_text_add(text, "\"");
  for (; *plain; plain++) {
    const unsigned char letter = (unsigned char)*plain;
    if (letter < ' ' || letter == '"' || letter == '\\') {
      lc_text_add(text, "\\u%04x", letter);
    } else {
      lc_text_add_bytes(text, plain, 1);
    }
  }
  lc_text_add(text, "\"");
}
