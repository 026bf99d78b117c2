#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void lc_text_add(lc_text *text, const char *format, ...) {
  while (!text->failed) {
    const size_t room = text->capacity - text->length;
    va_list arguments;
    va_start(arguments, format);
    const size_t added =
        vsnprintf(room ? text->data + text->length : NULL, room, format, arguments);
    va_end(arguments);
    if (added < room) {
      text->length += added;
      return;
    }
    const size_t capacity = 2 * (text->length + added + 1);
    char *grown = realloc(text->data, capacity);
    text->failed = !grown;
    if (grown) {
      text->data = grown;
      text->capacity = capacity;
    }
  }
}
