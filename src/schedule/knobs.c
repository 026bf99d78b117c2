// Draws the decisions that are open, and mends the others as TVM does.
#include <inttypes.h>

#include "schedule/sketch.h"

int lc_factorize(int64_t number, int64_t *primes) {
  // A larger factor is left whole: it would take long to find, and makes no useful tile.
  enum { kLargestTried = 4096 };
  int count = 0;
  for (int64_t prime = 2; prime <= kLargestTried && prime * prime <= number;
       prime += 1 + (prime > 2)) {
    for (; number % prime == 0; number /= prime) {
      primes[count++] = prime;
    }
  }
  if (number > 1) {
    primes[count++] = number;
  }
  return count;
}

static void draw_tiles(lc_random *random, const lc_knob *knob, int64_t extent, int64_t *tiles) {
  int64_t primes[64];
  const int count = lc_factorize(extent, primes);
  // Random odds for each level make lopsided tiles as common as they are among all tilings.
  int urn[LC_MAX_DECISIONS + 64];
  int balls = 0;
  for (; balls < knob->size; balls++) {
    urn[balls] = balls;
    tiles[balls] = 1;
  }
  for (int i = 0; i < count; i++) {
    balls = i > 0 && primes[i] == primes[i - 1] ? balls : knob->size;
    int level = urn[lc_random_below(random, balls)];
    if (level > 0 && level == knob->size - 1 && tiles[level] > knob->limit / primes[i]) {
      level = lc_random_below(random, level);
    }
    tiles[level] *= primes[i];
    // NOLINTNEXTLINE(*ArrayBound): a knob has at least one level.
    urn[balls++] = level;
  }
}

void lc_settle_tiles(const lc_knob *knob, int64_t extent, lc_random *random, int64_t *tiles) {
  if (tiles[0] == LC_UNDECIDED) {
    draw_tiles(random, knob, extent, tiles);
  }
  for (int level = knob->size - 1; level >= 0; level--) {
    if (tiles[level] != 1 || level == 0) {
      tiles[level] =
          level == 0 || tiles[level] < 1 || extent % tiles[level] ? extent : tiles[level];
      extent /= tiles[level];
    }
  }
}

void lc_settle_choice(const lc_knob *knob, lc_random *random, int64_t *choice) {
  if (*choice < 0 || *choice >= knob->limit) {
    *choice = lc_random_below(random, (int)knob->limit);
  }
}

int lc_sketch_add_knob(lc_sketch *sketch, lc_knob knob) {
  knob.first = sketch->decision_count;
  sketch->decision_count += knob.size;
  sketch->knobs[sketch->knob_count] = knob;
  return sketch->knob_count++;
}

void lc_describe_knobs(const lc_sketch *sketch, lc_text *text) {
  const char *separator = "";
  lc_text_add(text, ",\"knobs\":{");
  for (const lc_knob *knob = sketch->knobs; knob < sketch->knobs + sketch->knob_count; knob++) {
    if (knob->name) {
      lc_text_add(text, "%s\"%s\":[", separator, knob->name);
      for (int i = 0; i < knob->limit; i++) {
        lc_text_add(text, "%" PRId64 "%s", knob->values[i], i + 1 < knob->limit ? "," : "]");
      }
      separator = ",";
    }
  }
  lc_text_add(text, "}");
}

void lc_open_decisions(const lc_sketch *sketch, int64_t *decisions) {
  for (int i = 0; i < sketch->decision_count; i++) {
    decisions[i] = LC_UNDECIDED;
  }
}
