#include "base/random.h"

#include <string.h>

uint64_t lc_hash_bytes(const void *bytes, size_t count) {
  uint64_t hash = lc_hash_mix(0, count);
  for (size_t at = 0; at < count; at += sizeof hash) {
    uint64_t word = 0;
    memcpy(&word, (const char *)bytes + at, count - at < sizeof word ? count - at : sizeof word);
    hash = lc_hash_mix(hash, word);
  }
  return hash;
}

uint64_t lc_random_next(lc_random *random) {
  random->state += 0x9e3779b97f4a7c15ULL;
  return lc_hash_mix(0, random->state);
}

int lc_random_below(lc_random *random, int bound) {
  return (int)(lc_random_next(random) % (uint64_t)bound);
}

double lc_random_uniform(lc_random *random) {
  return (double)(lc_random_next(random) >> 11) * 0x1p-53;
}

void lc_random_shuffle(lc_random *random, int *items, int count) {
  for (int last = count - 1; last > 0; last--) {
    const int other = lc_random_below(random, last + 1);
    const int item = items[last];
    items[last] = items[other];
    items[other] = item;
  }
}
