#include "base/json.h"

#include <stddef.h>
#include <string.h>

static bool is_space(char character) {
  return character == ' ' || character == '\t' || character == '\n' || character == '\r';
}

static lc_json_view trim(lc_json_view view) {
  while (view.begin < view.end && is_space(*view.begin)) {
    view.begin++;
  }
  while (view.begin < view.end && is_space(view.end[-1])) {
    view.end--;
  }
  return view;
}

static lc_json_view inside(lc_json_view view, char open, char close) {
  view = trim(view);
  if (view.end - view.begin < 2 || *view.begin != open || view.end[-1] != close) {
    return (lc_json_view){view.end, view.end};
  }
  return (lc_json_view){view.begin + 1, view.end - 1};
}

// Cuts off what stands before the first `separator` outside strings and brackets.
static lc_json_view take_until(lc_json_view *rest, char separator) {
  const char *start = rest->begin;
  bool in_string = false;
  bool is_escaped = false;
  ptrdiff_t depth = 0;
  while (rest->begin < rest->end) {
    const char character = *rest->begin++;
    if (in_string) {
      in_string = is_escaped || character != '"';
      is_escaped = !is_escaped && character == '\\';
    } else if (character == separator && depth == 0) {
      return trim((lc_json_view){start, rest->begin - 1});
    } else {
      in_string = character == '"';
      depth += (character == '{' || character == '[') - (character == '}' || character == ']');
    }
  }
  return trim((lc_json_view){start, rest->end});
}

lc_json_view lc_json_member(lc_json_view object, const char *key) {
  lc_json_view rest = inside(object, '{', '}');
  while (rest.begin < rest.end) {
    lc_json_view member = take_until(&rest, ',');
    if (lc_json_is_string(take_until(&member, ':'), key)) {
      return trim(member);
    }
  }
  return rest;
}

lc_json_view lc_json_item(lc_json_view array, int position) {
  lc_json_view rest = inside(array, '[', ']');
  for (int i = 0; i < position; i++) {
    take_until(&rest, ',');
  }
  return take_until(&rest, ',');
}

lc_json_view lc_json_letters(lc_json_view value) {
  return inside(value, '"', '"');
}

bool lc_json_is_string(lc_json_view value, const char *text) {
  const lc_json_view letters = lc_json_letters(value);
  const size_t length = strlen(text);
  return (size_t)(letters.end - letters.begin) == length &&
         memcmp(letters.begin, text, length) == 0;
}

int64_t lc_json_count(lc_json_view value) {
  const bool is_quoted = value.begin < value.end && *value.begin == '"';
  const lc_json_view digits = is_quoted ? lc_json_letters(value) : value;
  if (digits.begin == digits.end || digits.end - digits.begin > 18) {
    return -1;
  }
  int64_t count = 0;
  for (const char *digit = digits.begin; digit < digits.end; digit++) {
    if (*digit < '0' || *digit > '9') {
      return -1;
    }
    count = 10 * count + (*digit - '0');
  }
  return count;
}
