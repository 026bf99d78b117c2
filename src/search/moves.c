// The steps from one set of decisions to a neighbouring one.
#include "base/numbers.h"
#include "search/candidate.h"

// The probabilities that a move changes two knobs, draws a tiling afresh, and changes the sketch.
static const double kDoubleMoves = 0.3;
static const double kRedraws = 0.08;
static const double kSketchChanges = 0.08;
// The probability that a choice among rising values goes to any, and not to the next.
static const double kLeaps = 0.3;

void lc_candidate_open(lc_candidate *candidate, const lc_search_options *options, int sketch) {
  candidate->sketch = sketch;
  candidate->decision_count = options->sketches[sketch].decision_count;
  lc_open_decisions(&options->sketches[sketch], candidate->decisions);
}

static int floor_log2(int64_t positive) {
  return 63 - __builtin_clzll(positive);
}

// The knob's weight when one is drawn for a move. It grows with the number of values that the knob
// can take, and is 0 if there is only one.
static int freedom_of(const lc_knob *knob, const int64_t *slots) {
  enum { kLocationWeight = 3, kMostChoices = 64 };
  if (knob->kind == LC_KNOB_LOCATION) {
    return kLocationWeight;
  }
  if (knob->kind == LC_KNOB_CHOICE) {
    return 2 * floor_log2(lc_max(lc_min(knob->limit, kMostChoices), 1));
  }
  int bits = 0;
  for (int level = 0; slots[0] != LC_UNDECIDED && level < knob->size; level++) {
    if (slots[level] < 1) {  // TVM's tiles of a loop with no constant extent.
      return 0;
    }
    bits += floor_log2(slots[level]);
  }
  return knob->size > 1 ? (bits > 8 ? 8 : bits) : 0;
}

// Moves a prime factor from one level of a tiling to another. One time in six it moves two, and one
// time in six it swaps the levels.
static void move_factor(const lc_knob *knob, int64_t *tiles, lc_random *random) {
  enum { kTries = 8 };
  for (int try = 0; try < kTries; try++) {
    int from = lc_random_below(random, knob->size);
    while (tiles[from] == 1) {
      from = (from + 1) % knob->size;
    }
    const int to = (from + 1 + lc_random_below(random, knob->size - 1)) % knob->size;
    int64_t primes[64];
    const int count = lc_factorize(tiles[from], primes);
    const int pick = lc_random_below(random, count);
    const int style = lc_random_below(random, 6);
    const int64_t factor =
        primes[pick] * (style == 0 && count > 1 ? primes[(pick + 1) % count] : 1);
    const int64_t left = style == 1 ? tiles[to] : tiles[from] / factor;
    const int64_t arrived = style == 1 ? tiles[from] : tiles[to] * factor;
    const int last = knob->size - 1;
    if (left != tiles[from] && (to != last || arrived <= knob->limit) &&
        (from != last || left <= knob->limit)) {
      tiles[from] = left;
      tiles[to] = arrived;
      return;
    }
  }
}

static void turn_knob(const lc_sketch *sketch, int64_t *decisions, lc_random *random) {
  int ends[LC_MAX_DECISIONS];
  int total = 0;
  for (int i = 0; i < sketch->knob_count; i++) {
    ends[i] = total += freedom_of(&sketch->knobs[i], decisions + sketch->knobs[i].first);
  }
  if (total == 0) {
    return;
  }
  const int drawn = lc_random_below(random, total);
  int chosen = 0;
  while (chosen + 1 < sketch->knob_count && ends[chosen] <= drawn) {
    chosen++;
  }
  const lc_knob *knob = &sketch->knobs[chosen];
  int64_t *slots = decisions + knob->first;
  if (knob->name && lc_random_uniform(random) >= kLeaps) {
    const bool rises = *slots == 0 || (*slots < knob->limit - 1 && lc_random_below(random, 2));
    *slots += rises ? 1 : -1;
  } else if (knob->kind == LC_KNOB_CHOICE) {
    *slots = (*slots + 1 + lc_random_below(random, (int)knob->limit - 1)) % knob->limit;
  } else if (knob->kind == LC_KNOB_LOCATION || lc_random_uniform(random) < kRedraws) {
    *slots = LC_UNDECIDED;  // Which locations are legal shows only when the sketch is applied.
  } else {
    move_factor(knob, slots, random);
  }
}

static bool have_like_knobs(const lc_sketch *a, const lc_sketch *b) {
  bool alike = a->knob_count == b->knob_count;
  for (int i = 0; alike && i < a->knob_count; i++) {
    alike = a->knobs[i].kind == b->knobs[i].kind && a->knobs[i].size == b->knobs[i].size &&
            a->knobs[i].limit == b->knobs[i].limit;
  }
  return alike;
}

void lc_candidate_move(lc_candidate *candidate, const lc_search_options *options,
                       bool may_change_sketch, lc_random *random) {
  const lc_sketch *sketch = &options->sketches[candidate->sketch];
  if (may_change_sketch && lc_random_uniform(random) < kSketchChanges) {
    const int other = lc_random_below(random, options->sketch_count);
    if (other != candidate->sketch && have_like_knobs(sketch, &options->sketches[other])) {
      candidate->sketch = other;
      return;
    }
  }
  turn_knob(sketch, candidate->decisions, random);
  if (lc_random_uniform(random) < kDoubleMoves) {
    turn_knob(sketch, candidate->decisions, random);
  }
}

uint64_t lc_candidate_key(const lc_candidate *candidate) {
  uint64_t key = candidate->sketch;
  for (int i = 0; i < candidate->decision_count; i++) {
    key = key * 0x9e3779b97f4a7c15ULL + (uint64_t)candidate->decisions[i];
  }
  return lc_hash_mix(key, 0);
}

bool lc_candidate_is_open(const lc_candidate *candidate) {
  bool is_open = false;
  for (int i = 0; i < candidate->decision_count; i++) {
    is_open |= candidate->decisions[i] == LC_UNDECIDED;
  }
  return is_open;
}
