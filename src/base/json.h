// Looks values up in JSON text without building anything. A view that is not found is empty, and
// every function accepts an empty or damaged one.
#ifndef LOOPCAST_BASE_JSON_H
#define LOOPCAST_BASE_JSON_H

#include <stdbool.h>
#include <stdint.h>

typedef struct lc_json_view {
  const char *begin;
  const char *end;
} lc_json_view;

// Keys and strings are compared as they are written, so they must need no escapes.
lc_json_view lc_json_member(lc_json_view object, const char *key);
lc_json_view lc_json_item(lc_json_view array, int position);
bool lc_json_is_string(lc_json_view value, const char *text);
// What a string has between its quotes.
lc_json_view lc_json_letters(lc_json_view value);
// Digits, bare or as a string; -1 for anything else.
int64_t lc_json_count(lc_json_view value);

#endif
