// The probes of one vector width. calibrate.c includes this once for each, with VECTOR, NAMED,
// ATTRIBUTES, KEEP and MULTIPLY_ADD defined. KEEP hides a value from the compiler, which so has to
// compute each as it is written. Each probe gives the number of units that it has done.

#define FOR_EACH_SUM _Pragma("GCC unroll 12") for (int i = 0; i < kSums; i++)
#define INDEPENDENT(name, operation)                  \
  ATTRIBUTES static double NAMED(name)(span unused) { \
    (void)unused;                                     \
    VECTOR one = (VECTOR){0} + 1;                     \
    VECTOR sums[kSums];                               \
    KEEP(one);                                        \
    FOR_EACH_SUM sums[i] = one;                       \
    for (int turn = 0; turn < kTurns; turn++) {       \
      FOR_EACH_SUM {                                  \
        VECTOR own = sums[i];                         \
        own = operation;                              \
        KEEP(own);                                    \
        sums[i] = own;                                \
      }                                               \
    }                                                 \
    return (double)kTurns * kSums;                    \
  }

INDEPENDENT(multiply_adds, MULTIPLY_ADD(one, one, own))
INDEPENDENT(divisions, own / one)
INDEPENDENT(shuffles, SHUFFLE(own, one))

ATTRIBUTES static double NAMED(dependent_sums)(span unused) {
  (void)unused;
  VECTOR one = (VECTOR){0} + 1;
  VECTOR sum = one;
  KEEP(one);
  for (int turn = 0; turn < kTurns; turn++) {
    sum = MULTIPLY_ADD(one, one, sum);
    KEEP(sum);
  }
  return kTurns;
}

ATTRIBUTES static double NAMED(loads)(span memory) {
  const VECTOR *end = (const VECTOR *)(memory.start + memory.bytes) - kSums;
  double count = 0;
  for (int pass = 0; pass < memory.passes; pass++) {
    const VECTOR *next = (const VECTOR *)memory.start;
    for (; next <= end; next += kSums) {
      FOR_EACH_SUM {
        VECTOR own = *(const volatile VECTOR *)(next + i);
        KEEP(own);
      }
    }
    count += (double)(next - (const VECTOR *)memory.start);
  }
  return count;
}

ATTRIBUTES static double NAMED(stores)(span memory) {
  VECTOR *end = (VECTOR *)(memory.start + memory.bytes) - kSums;
  double count = 0;
  for (int pass = 0; pass < memory.passes; pass++) {
    VECTOR *next = (VECTOR *)memory.start;
    for (; next <= end; next += kSums) {
      FOR_EACH_SUM *(volatile VECTOR *)(next + i) = (VECTOR){0};
    }
    count += (double)(next - (VECTOR *)memory.start);
  }
  return count;
}

static const vector_probes NAMED(probes) = {
    sizeof(VECTOR),        NAMED(multiply_adds), NAMED(divisions), NAMED(shuffles),
    NAMED(dependent_sums), NAMED(loads),         NAMED(stores)};

#undef FOR_EACH_SUM
#undef INDEPENDENT
#undef VECTOR
#undef NAMED
#undef ATTRIBUTES
#undef MULTIPLY_ADD
#undef SHUFFLE
