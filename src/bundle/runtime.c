#define _GNU_SOURCE  // For affinities.
#include "bundle/runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"

enum { kPageBytes = 4096, kLineBytes = 64 };

// As TVMParallelGroupEnv.
typedef struct group {
  void *unused;
  int32_t tasks;
} group;

static struct {
  pthread_t threads[CPU_SETSIZE];
  int size;
  atomic_int started;
  alignas(kLineBytes) atomic_uint launches;  // Its change hands the next three to the threads.
  int (*task)(int, void *, void *);          // NULL stops them.
  void *data;
  group group;
  alignas(kLineBytes) atomic_int pending;
  atomic_bool has_failed;
  alignas(kLineBytes) atomic_uint arrivals;  // At barriers.
} pool = {.size = 1};

// A free workspace. Each thread keeps its own, as fresh pages would cost more than most kernels.
typedef struct workspace {
  struct workspace *next;
  uint64_t bytes;
} workspace;

static _Thread_local workspace *spare;
static lc_error complaint;

static void release_workspaces(void) {
  while (spare) {
    workspace *next = spare->next;
    free(spare);
    spare = next;
  }
}

static void *take_workspace(int device_type, int device, uint64_t bytes, int code, int bits) {
  (void)device_type;
  (void)device;
  (void)code;
  (void)bits;
  const uint64_t rounded = (bytes / kPageBytes + 1) * kPageBytes;
  workspace **best = NULL;
  for (workspace **link = &spare; *link; link = &(*link)->next) {
    best = (*link)->bytes >= rounded && (!best || (*link)->bytes < (*best)->bytes) ? link : best;
  }
  workspace *taken = best ? *best : NULL;
  if (taken) {
    *best = taken->next;
  } else {
    release_workspaces();
    taken = aligned_alloc(LC_TENSOR_ALIGNMENT, LC_TENSOR_ALIGNMENT + rounded);
    if (!taken) {
      return NULL;
    }
    taken->bytes = rounded;
  }
  return (char *)taken + LC_TENSOR_ALIGNMENT;
}

static int give_workspace(int device_type, int device, void *memory) {
  (void)device_type;
  (void)device;
  workspace *given = (workspace *)((char *)memory - LC_TENSOR_ALIGNMENT);
  given->next = spare;
  spare = given;
  return 0;
}

int lc_allowed_cores(void) {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
}

static void run_task(int number) {
  if (number < pool.group.tasks && pool.task(number, &pool.group, pool.data)) {
    pool.has_failed = true;
  }
}

static void *serve(void *unused) {
  (void)unused;
  const int number = ++pool.started;
  // Each stays on one core, unless the process has been given some of a larger machine.
  if (lc_allowed_cores() == sysconf(_SC_NPROCESSORS_ONLN)) {
    cpu_set_t own;
    CPU_ZERO(&own);
    CPU_SET(number, &own);
    sched_setaffinity(0, sizeof own, &own);
  }
  for (unsigned served = 0;; served++) {
    while (pool.launches == served) {
      sched_yield();
    }
    if (!pool.task) {
      release_workspaces();
      return NULL;
    }
    run_task(number);
    pool.pending--;
  }
}

lc_status lc_pool_start(int threads, lc_error *error) {
  pool.launches = 0;
  pool.started = 0;
  for (; pool.size < threads; pool.size++) {
    if (pthread_create(&pool.threads[pool.size], NULL, serve, NULL)) {
      return LC_FAIL(error, LC_IO, "cannot start %d threads", threads);
    }
  }
  return LC_OK;
}

void lc_pool_stop(void) {
  pool.task = NULL;
  pool.launches++;
  for (; pool.size > 1; pool.size--) {
    pthread_join(pool.threads[pool.size - 1], NULL);
  }
  release_workspaces();
}

int lc_pool_launch(int (*task)(int, void *, void *), void *data, int tasks) {
  if (tasks > pool.size) {
    lc_error_format(&complaint, "it asks for %d threads of %d", tasks, pool.size);
    return -1;
  }
  pool.task = task;
  pool.data = data;
  pool.group.tasks = tasks ? tasks : pool.size;
  atomic_store_explicit(&pool.arrivals, 0, memory_order_relaxed);
  atomic_store_explicit(&pool.pending, pool.size - 1, memory_order_relaxed);
  pool.launches++;
  run_task(0);
  while (pool.pending) {
    sched_yield();
  }
  return pool.has_failed && atomic_exchange(&pool.has_failed, false) ? -1 : 0;
}

static int wait_for_all(int task, const group *all) {
  (void)task;
  const unsigned tasks = (unsigned)all->tasks;
  const unsigned complete = (pool.arrivals++ / tasks + 1) * tasks;
  while (pool.arrivals < complete) {
    sched_yield();
  }
  return 0;
}

// Kernels link against this one by name.
__attribute__((visibility("default"))) void TVMFFIErrorSetRaisedFromCStrParts(
    const char *kind, const char *const *parts, int32_t count) {
  lc_error_format(&complaint, "%s: ", kind);
  for (int i = 0; i < count; i++) {
    const size_t length = strlen(complaint.message);
    snprintf(complaint.message + length, sizeof complaint.message - length, "%s",
             parts[i] ? parts[i] : "");
  }
}

static void complain(const char *kind, const char *message) {
  TVMFFIErrorSetRaisedFromCStrParts(kind, &message, 1);
}

const char *lc_last_complaint(void) {
  return complaint.message;
}

// For the rest, a library has a pointer that its loader sets.
static void point(void *library, const char *name, void (*function)(void)) {
  void (**pointer)(void) = dlsym(library, name);
  if (pointer) {
    *pointer = function;
  }
}

void lc_serve_library(void *library) {
  point(library, "__TVMBackendAllocWorkspace", (void (*)(void))take_workspace);
  point(library, "__TVMBackendFreeWorkspace", (void (*)(void))give_workspace);
  point(library, "__TVMBackendParallelLaunch", (void (*)(void))lc_pool_launch);
  point(library, "__TVMBackendParallelBarrier", (void (*)(void))wait_for_all);
  point(library, "__TVMFFIErrorSetRaisedFromCStr", (void (*)(void))complain);
}
