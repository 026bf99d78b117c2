// Measures what the units of work cost on this CPU.
//
// A neighbour can only make a probe slower. So each is short, all take turns for many rounds, and
// each one's best round counts.
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/race.h"
#include "loopcast/device.h"

// Twelve sums hide the latency of any core's multiply-add, and fit 16 registers.
enum { kSums = 12, kTurns = 1 << 12, kLeastRounds = 3, kPlaces = 16, kPageBytes = 4096 };
// Memory is read in stretches of this, out of a buffer that is several times the last cache.
enum { kStretchBytes = 4 << 20, kLargestBufferBytes = 512 << 20 };

typedef struct span {
  char *start;
  size_t bytes;
  int passes;
} span;

typedef double probe(span memory);

typedef struct vector_probes {
  size_t bytes;
  probe *multiply_adds;
  probe *divisions;
  probe *shuffles;
  probe *dependent_sums;
  probe *loads;
  probe *stores;
} vector_probes;

typedef float four_floats __attribute__((vector_size(16)));

#if defined(__x86_64__)
#include <immintrin.h>
#define KEEP(value) __asm__ volatile("" : "+v"(value))

#define VECTOR __m512
#define NAMED(name) avx512_##name
#define ATTRIBUTES __attribute__((target("avx512f")))
#define MULTIPLY_ADD _mm512_fmadd_ps
#define SHUFFLE _mm512_unpacklo_ps
#include "calibrate/vector_probes.h"

#define VECTOR __m256
#define NAMED(name) avx2_##name
#define ATTRIBUTES __attribute__((target("avx2,fma")))
#define MULTIPLY_ADD _mm256_fmadd_ps
#define SHUFFLE _mm256_unpacklo_ps
#include "calibrate/vector_probes.h"

#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#define SHUFFLE _mm_unpacklo_ps
#else
#include <arm_neon.h>
#define KEEP(value) __asm__ volatile("" : "+w"(value))
#define MULTIPLY_ADD(a, b, c) vfmaq_f32(c, a, b)
#define SHUFFLE vzip1q_f32
#endif

#define VECTOR four_floats
#define NAMED(name) baseline_##name
#define ATTRIBUTES
#include "calibrate/vector_probes.h"

static const vector_probes *widest_probes(void) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) {
    return &avx512_probes;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return &avx2_probes;
  }
#endif
  return &baseline_probes;
}

// An addition of registers that needs the one before takes one cycle. The empty assembly keeps the
// compiler from merging them, and from making constants, which some cores add in no time.
static double cycles(span unused) {
  enum { kAdditions = 16 };
  (void)unused;
  uint64_t sum = 0;
  uint64_t step = 1;
  __asm__ volatile("" : "+r"(step));
  for (int turn = 0; turn < kTurns; turn++) {
#pragma GCC unroll 16
    for (int i = 0; i < kAdditions; i++) {
      sum += step;
      __asm__ volatile("" : "+r"(sum));
    }
  }
  return (double)kTurns * kAdditions;
}

double lc_cpu_read_clock_hz(void) {
  const double start = lc_now();
  const double count = cycles((span){0});
  return count / lc_fmax(lc_now() - start, 1e-9);
}

static double math_calls(span unused) {
  (void)unused;
  for (int turn = 0; turn < kTurns; turn++) {
    float value = (float)turn / kTurns;
    KEEP(value);
    value = expf(value);
    KEEP(value);
  }
  return kTurns;
}

// `*cost` becomes the seconds of `per` units, if that is less.
static void sample(probe *run, span memory, double per, double *cost) {
  const double start = lc_now();
  const double units = run(memory);
  const double seconds = (lc_now() - start) * per / lc_fmax(units, 1);
  *cost = *cost > 0 && *cost < seconds ? *cost : seconds;
}

// Of a working set that has just been read, and so lies in the first cache that holds it.
static void sample_warm(probe *run, char *buffer, double bytes, double per, double *cost) {
  const span memory = {buffer, (size_t)bytes, (int)lc_fmax(1e6 / bytes, 1)};
  run(memory);
  run(memory);
  sample(run, memory, per, cost);
}

// TVM's workers spin for a while, so starting a parallel loop is handing a line over and back.
enum { kHandOvers = 64, kStop = -1 };

static void *answer(void *shared) {
  atomic_int *turn = shared;
  for (int seen = 0; seen != kStop; seen = atomic_load(turn)) {
    if (seen % 2) {
      atomic_compare_exchange_strong(turn, &seen, seen + 1);
    }
  }
  return NULL;
}

// Leaves the cost alone if the other thread gets no core in time.
static void sample_launches(double *cost) {
  static const double kPatienceSeconds = 2e-3;
  _Alignas(64) atomic_int turn = 0;
  pthread_t other;
  if (pthread_create(&other, NULL, answer, &turn) != 0) {
    return;
  }
  const double deadline = lc_now() + kPatienceSeconds;
  double start = 0;
  int done = 0;
  for (bool is_late = false; done <= kHandOvers && !is_late; done += !is_late) {
    start = done == 1 ? lc_now() : start;
    atomic_store(&turn, 2 * done + 1);
    for (int spins = 1; atomic_load(&turn) % 2 && !is_late; spins++) {
      is_late = spins % 4096 == 0 && lc_now() > deadline;
    }
  }
  const double seconds = (lc_now() - start) / kHandOvers;
  *cost = done <= kHandOvers || (*cost > 0 && *cost < seconds) ? *cost : seconds;
  atomic_store(&turn, kStop);
  pthread_join(other, NULL);
}

static void take_round(const lc_cpu *cpu, span buffer, int round, lc_cpu_costs *costs) {
  const vector_probes *probes = widest_probes();
  const double line = cpu->line_bytes / (double)probes->bytes;
  sample(cycles, buffer, 1, &costs->cycle);
  sample(math_calls, buffer, 1, &costs->math_call);
  sample(probes->multiply_adds, buffer, 1, &costs->multiply_add);
  sample(probes->dependent_sums, buffer, 1, &costs->dependent_sum);
  sample(probes->divisions, buffer, 1, &costs->division);
  sample(probes->shuffles, buffer, 1, &costs->shuffle);
  // Each working set is well past the cache before, and well within its own.
  const double room = (double)buffer.bytes / 4;
  const double in_l1 = lc_fmin(cpu->l1_bytes / 4, room);
  const double in_l2 = lc_fmin(sqrt(cpu->l1_bytes * cpu->l2_bytes), room);
  const double in_l3 = lc_fmin(lc_fmin(4 * cpu->l2_bytes, cpu->l3_bytes), room);
  // Each round has other pages. AMD's L1 tells lines apart by a hash of their address, and two
  // pages that it confuses evict each other.
  char *pages = buffer.start + (size_t)(round % kPlaces) * kPageBytes;
  sample_warm(probes->loads, pages, in_l1, 1, &costs->load);
  sample_warm(probes->stores, pages, in_l1, 1, &costs->store);
  sample_warm(probes->loads, buffer.start, in_l2, line, &costs->l2_line);
  sample_warm(probes->loads, buffer.start, in_l3, line, &costs->l3_line);
  // The stretches go round the rest of the buffer, so each was last touched a whole buffer ago.
  const size_t first = (size_t)room / kStretchBytes + 1;
  const size_t stretch = first + round % (buffer.bytes / kStretchBytes - first);
  sample(probes->loads, (span){buffer.start + stretch * kStretchBytes, kStretchBytes, 1}, line,
         &costs->memory_line);
  sample_launches(&costs->launch);
}

lc_status lc_cpu_calibrate(lc_cpu *cpu, double seconds, lc_error *error) {
  LC_TRY(lc_device_check(&(lc_device){.cpu = *cpu}, error));
  const double start = lc_now();
  const double wanted =
      lc_fmin(lc_fmax(4 * cpu->l3_bytes, 16 * kStretchBytes), kLargestBufferBytes);
  const size_t bytes = (size_t)wanted / kStretchBytes * kStretchBytes;
  char *buffer = aligned_alloc(kPageBytes, bytes);
  if (!buffer) {
    return LC_OUT_OF_MEMORY(error);
  }
  memset(buffer, 1, bytes);
  lc_cpu_costs costs = {0};
  for (int round = 0; round < kLeastRounds || lc_now() - start < seconds; round++) {
    take_round(cpu, (span){buffer, bytes, 1}, round, &costs);
  }
  free(buffer);
  cpu->costs = costs;
  return LC_OK;
}
