#include <stdarg.h>
#include <stdio.h>

#include "explain/account.h"
#include "nest/dump.h"

const char *lc_say(lc_account *account, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  char *text = length < 0 ? NULL : LC_NEW(account->arena, char, (size_t)length + 1);
  if (!text) {
    return "";
  }
  va_start(arguments, format);
  vsnprintf(text, (size_t)length + 1, format, arguments);
  va_end(arguments);
  return text;
}

// With three digits at most, unless it is past the last unit.
static const char *in_units(lc_account *account, double value, double step,
                            const char *const *units, int count) {
  int unit = 0;
  for (; unit + 1 < count && value >= 999.5; unit++) {
    value /= step;
  }
  return lc_say(account, "%.3g%s", value, units[unit]);
}

const char *lc_say_count(lc_account *account, double count) {
  static const char *const units[] = {"", " thousand", " million", " billion", " trillion"};
  return in_units(account, count, 1000, units, sizeof units / sizeof *units);
}

const char *lc_say_bytes(lc_account *account, double bytes) {
  static const char *const units[] = {" B", " KiB", " MiB", " GiB", " TiB"};
  return in_units(account, bytes, 1024, units, sizeof units / sizeof *units);
}

const char *lc_say_cause(lc_account *account, const char *reason, double count, const char *unit) {
  const char *work = lc_say(account, "%s %s", lc_say_count(account, count), unit);
  return !reason ? work : count > 0 ? lc_say(account, "%s; %s", reason, work) : reason;
}

const char *lc_say_access(lc_account *account, const lc_access *access) {
  return lc_say(account, "%s is %s", lc_buffer_name(access->buffer, account->arena),
                access->is_store ? "written" : "read");
}
