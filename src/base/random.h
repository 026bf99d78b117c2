// Seeded random numbers and hashing (SplitMix64): the same on every platform.
#ifndef LOOPCAST_BASE_RANDOM_H
#define LOOPCAST_BASE_RANDOM_H

#include <stddef.h>
#include <stdint.h>

typedef struct lc_random {
  uint64_t state;
} lc_random;

static inline uint64_t lc_hash_mix(uint64_t hash, uint64_t value) {
  uint64_t bits = (hash ^ (hash >> 29)) * 0xff51afd7ed558ccdULL + value + 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

// It shows damage, and is no defence against forgery.
uint64_t lc_hash_bytes(const void *bytes, size_t count);

uint64_t lc_random_next(lc_random *random);

// In [0, bound), for a positive bound.
int lc_random_below(lc_random *random, int bound);

// In [0, 1).
double lc_random_uniform(lc_random *random);

void lc_random_shuffle(lc_random *random, int *items, int count);

#endif
