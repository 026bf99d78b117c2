// Two exports in one program, used in ways that Python cannot show. It prints what fails.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ranker.h"
#include "net.h"

#define REQUIRE(condition) ((condition) ? (void)0 : (puts(#condition), exit(1)))

enum { kMostTokens = 20, kResults = RANKER_OUTPUT_0_COUNT(kMostTokens) };

// The linker sends the exports' calls here.
static atomic_int allocations;
void *__real_aligned_alloc(size_t alignment, size_t bytes);
void *__wrap_aligned_alloc(size_t alignment, size_t bytes) {
  allocations++;
  return __real_aligned_alloc(alignment, bytes);
}

static int64_t ids[RANKER_INPUT_0_COUNT(kMostTokens)];
static float expected[kResults];

static int run_ranker(float *scores, int64_t tokens, void *workspace) {
  int64_t best[RANKER_OUTPUT_1_COUNT(kMostTokens)];
  return ranker_run(ids, scores, best, tokens, workspace);
}

static void *run_often(void *unused) {
  void *workspace = malloc(ranker_workspace_bytes());
  for (int round = 0; round < 20; round++) {
    float scores[kResults];
    REQUIRE(run_ranker(scores, kMostTokens, workspace) == RANKER_OK);
    REQUIRE(!memcmp(scores, expected, sizeof expected));
  }
  free(workspace);
  return unused;
}

int main(void) {
  for (size_t i = 0; i < sizeof ids / sizeof *ids; i++) {
    ids[i] = (int64_t)i * 7 % 50;
  }
  void *workspace = malloc(ranker_workspace_bytes());
  REQUIRE(run_ranker(expected, kMostTokens, workspace) == RANKER_OK);
  const int before = allocations;
  for (int tokens = 1; tokens <= kMostTokens; tokens++) {
    float scores[kResults];
    REQUIRE(run_ranker(scores, tokens, workspace) == RANKER_OK);
  }
  REQUIRE(allocations == before);

  static float x[NET_INPUT_0_COUNT];
  static float y[NET_OUTPUT_0_COUNT];
  REQUIRE(net_run(x, y, malloc(net_workspace_bytes())) == NET_OK && y[0] == 1.0f / 32);

  pthread_t others[3];
  for (int i = 0; i < 3; i++) {
    REQUIRE(!pthread_create(&others[i], NULL, run_often, NULL));
  }
  for (int i = 0; i < 3; i++) {
    pthread_join(others[i], NULL);
  }
  int status = 0;
  if (!fork()) {
    alarm(60);
    exit(run_often(NULL) != NULL);
  }
  REQUIRE(wait(&status) > 0 && status == 0);
  for (int threads = 5; threads >= 0; threads -= 2) {
    REQUIRE(ranker_set_threads(threads) == RANKER_OK);
    run_often(NULL);
  }
  return 0;
}
