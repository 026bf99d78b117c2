#include "ptx/text.h"

#include <stdlib.h>
#include <string.h>

#include "base/narrow.h"
#include "base/random.h"

// No variable of a real kernel is larger, and sums of such sizes cannot overflow.
enum { kLargestVariable = 1 << 28 };

static bool is_digit(char letter) {
  return letter >= '0' && letter <= '9';
}

static bool is_in_word(char letter) {
  const bool is_letter = (letter | 32) >= 'a' && (letter | 32) <= 'z';
  return is_letter || is_digit(letter) || (letter && strchr("_$%.", letter));
}

static const char *skip_blanks(const char *at, int *line) {
  for (;;) {
    if (at[0] == '/' && at[1] == '/') {
      at += strcspn(at, "\n");
    } else if (at[0] == '/' && at[1] == '*') {
      for (at += 2; *at && !(at[0] == '*' && at[1] == '/'); at++) {
        *line += *at == '\n';
      }
      at += *at ? 2 : 0;
    } else if (*at && strchr(" \t\r\n", *at)) {
      *line += *at++ == '\n';
    } else {
      return at;
    }
  }
}

lc_ptx_token lc_ptx_take(lc_ptx_cursor *cursor) {
  const lc_ptx_token taken = cursor->token;
  const char *begin = skip_blanks(taken.text + taken.length, &cursor->line);
  const char *end = begin;
  while (is_in_word(*end) || (end > begin && end[0] == ':' && end[1] == ':')) {
    end += *end == ':' ? 2 : 1;
  }
  if (*begin == '"') {
    end += 1 + strcspn(begin + 1, "\"\n");
    end += *end == '"';
  }
  cursor->token = (lc_ptx_token){begin, end > begin ? (size_t)(end - begin) : *begin != 0};
  return taken;
}

lc_ptx_cursor lc_ptx_start(const char *text) {
  lc_ptx_cursor cursor = {{text, 0}, 1};
  lc_ptx_take(&cursor);
  return cursor;
}

bool lc_ptx_is(lc_ptx_token token, const char *text) {
  return token.length && token.text[0] == text[0] && strncmp(token.text, text, token.length) == 0 &&
         text[token.length] == 0;
}

bool lc_ptx_accept(lc_ptx_cursor *cursor, const char *text) {
  const bool matches = lc_ptx_is(cursor->token, text);
  if (matches) {
    lc_ptx_take(cursor);
  }
  return matches;
}

void lc_ptx_skip_past(lc_ptx_cursor *cursor, const char *text) {
  while (cursor->token.length && !lc_ptx_accept(cursor, text)) {
    lc_ptx_take(cursor);
  }
}

void lc_ptx_skip_line(lc_ptx_cursor *cursor) {
  const int line = cursor->line;
  while (cursor->token.length && cursor->line == line) {
    lc_ptx_take(cursor);
  }
}

uint64_t lc_ptx_hash(lc_ptx_token token) {
  uint64_t hash = token.length;
  for (size_t i = 0; i < token.length; i += sizeof(uint64_t)) {
    uint64_t word = 0;
    memcpy(&word, token.text + i, token.length - i < sizeof word ? token.length - i : sizeof word);
    hash = lc_hash_mix(hash, word);
  }
  return hash;
}

static uint64_t bits_in(lc_ptx_type type, double value) {
  return type.bits == 64 ? lc_bits_of_double(value) : lc_bits_of_float((float)value);
}

bool lc_ptx_take_number(lc_ptx_cursor *cursor, lc_ptx_type type, uint64_t *bits) {
  const bool is_negative = lc_ptx_accept(cursor, "-");
  if (!is_digit(cursor->token.text[0])) {
    return false;
  }
  const lc_ptx_token word = lc_ptx_take(cursor);
  const int base_letter = word.text[0] == '0' && word.length > 2 ? word.text[1] | 32 : 0;
  const double sign = is_negative ? -1 : 1;
  char *end = NULL;
  if (base_letter == 'f' || base_letter == 'd') {
    *bits = strtoull(word.text + 2, &end, 16);
    const bool is_double = base_letter == 'd';
    if (is_negative || (type.kind == LC_PTX_FLOAT && is_double != (type.bits == 64))) {
      const double value = is_double ? lc_double_of_bits(*bits) : lc_float_of_bits((uint32_t)*bits);
      *bits = bits_in(type, sign * value);
    }
  } else if (memchr(word.text, '.', word.length)) {
    *bits = bits_in(type, sign * strtod(word.text, &end));
  } else {
    *bits = base_letter == 'b' ? strtoull(word.text + 2, &end, 2) : strtoull(word.text, &end, 0);
    *bits = is_negative ? -*bits : *bits;
    end += *end == 'U';
  }
  return end == word.text + word.length;
}

static bool take_size(lc_ptx_cursor *cursor, int64_t *size) {
  uint64_t bits = 0;
  const bool is_read = lc_ptx_take_number(cursor, (lc_ptx_type){0}, &bits);
  *size = (int64_t)bits;
  return is_read && bits >= 1 && bits <= kLargestVariable;
}

bool lc_ptx_take_variable(lc_ptx_cursor *cursor, lc_ptx_symbol *variable) {
  bool is_pointer = false;  // What follows .ptr describes what it points to.
  int64_t ignored = 0;
  while (cursor->token.text[0] == '.') {
    const lc_ptx_token word = lc_ptx_take(cursor);
    is_pointer |= lc_ptx_is(word, ".ptr");
    if (lc_ptx_is(word, ".align")) {
      if (!take_size(cursor, is_pointer ? &ignored : &variable->alignment)) {
        return false;
      }
    } else if (!is_pointer && !lc_ptx_type_named(word.text + 1, word.length - 1, &variable->type)) {
      return false;
    }
  }
  variable->name = lc_ptx_take(cursor);
  variable->bytes = lc_ptx_type_bytes(variable->type);
  if (variable->alignment < variable->bytes || variable->alignment == 0) {
    variable->alignment = variable->bytes ? variable->bytes : 1;
  }
  while (lc_ptx_accept(cursor, "[")) {
    int64_t count = 0;
    if (!(lc_ptx_is(cursor->token, "]") || take_size(cursor, &count)) ||
        !lc_ptx_accept(cursor, "]") || variable->bytes * count > kLargestVariable) {
      return false;
    }
    variable->bytes *= count;
  }
  return variable->type.kind && variable->name.length;
}
