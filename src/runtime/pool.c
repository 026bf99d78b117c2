#ifndef _GNU_SOURCE
#define _GNU_SOURCE  // For affinities.
#endif
#include "runtime/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

// Some ten microseconds. After that, the awaited thread may be in need of this very core.
enum { kPauses = 512 };
// Calls that follow each other this closely find the threads awake.
static const double kAwakeSeconds = 1e-3;

struct lc_thread_pool {
  lc_thread_pool *next_idle;
  int size;
  pthread_mutex_t lock;
  pthread_cond_t wake;
  alignas(LC_RUN_ALIGNMENT) atomic_uint launches;  // Its change hands the next two to the threads.
  lc_thread_work *work;                            // NULL ends them.
  void *data;
  atomic_bool is_taken;
  atomic_int sleepers;
  alignas(LC_RUN_ALIGNMENT) atomic_int pending;
  atomic_int numbered;
  pthread_t threads[];
};

static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;
static lc_thread_pool *idle_pools;

int lc_usable_cpus(void) {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) ? CPU_SETSIZE : CPU_COUNT(&allowed);
}

void lc_spin(unsigned *turns) {
  if (*turns == kPauses) {
    sched_yield();
    return;
  }
  ++*turns;
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");  // Most cores take no time over `yield`.
#endif
}

static double clock_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void await_launch(lc_thread_pool *pool, unsigned served) {
  double bedtime = 0;
  for (unsigned turns = 0; pool->launches == served; lc_spin(&turns)) {
    if (turns < kPauses || pool->is_taken) {
      bedtime = 0;
    } else if (bedtime == 0) {
      bedtime = clock_seconds() + kAwakeSeconds;
    } else if (clock_seconds() > bedtime) {
      pthread_mutex_lock(&pool->lock);
      pool->sleepers++;
      while (pool->launches == served) {
        pthread_cond_wait(&pool->wake, &pool->lock);
      }
      pool->sleepers--;
      pthread_mutex_unlock(&pool->lock);
    }
  }
}

static void *serve_pool(void *own) {
  lc_thread_pool *pool = own;
  const int number = ++pool->numbered;
  for (unsigned served = 0;; served++) {
    await_launch(pool, served);
    if (!pool->work) {
      return NULL;
    }
    pool->work(number, pool->data);
    pool->pending--;
  }
}

// A sleeper counts itself before it looks at `launches`, so one of the two sees the other.
static void announce_launch(lc_thread_pool *pool, lc_thread_work *work, void *data) {
  pool->work = work;
  pool->data = data;
  atomic_store_explicit(&pool->pending, pool->size - 1, memory_order_relaxed);
  pool->launches++;
  if (pool->sleepers) {
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
  }
}

void lc_thread_pool_run(lc_thread_pool *pool, lc_thread_work *work, void *data) {
  announce_launch(pool, work, data);
  work(0, data);
  for (unsigned turns = 0; pool->pending;) {
    lc_spin(&turns);
  }
}

static void end_pool(lc_thread_pool *pool) {
  announce_launch(pool, NULL, NULL);
  for (int i = 1; i < pool->size; i++) {
    pthread_join(pool->threads[i], NULL);
  }
  pthread_cond_destroy(&pool->wake);
  pthread_mutex_destroy(&pool->lock);
  free(pool);
}

static void lock_idle_pools(void) {
  pthread_mutex_lock(&idle_lock);
}

static void unlock_idle_pools(void) {
  pthread_mutex_unlock(&idle_lock);
}

// Their threads did not come along.
static void forget_idle_pools(void) {
  while (idle_pools) {
    lc_thread_pool *next = idle_pools->next_idle;
    free(idle_pools);
    idle_pools = next;
  }
  unlock_idle_pools();
}

static void watch_forks(void) {
  pthread_atfork(lock_idle_pools, unlock_idle_pools, forget_idle_pools);
}

static lc_thread_pool *start_pool(int threads) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  const size_t bytes = sizeof(lc_thread_pool) + (size_t)threads * sizeof(pthread_t);
  lc_thread_pool *pool = aligned_alloc(LC_RUN_ALIGNMENT, lc_aligned_bytes(bytes));
  if (!pool) {
    return NULL;
  }
  *pool = (lc_thread_pool){.size = 1};
  pthread_mutex_init(&pool->lock, NULL);
  pthread_cond_init(&pool->wake, NULL);
  // The program's signals stay with its own threads.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  while (pool->size < threads &&
         !pthread_create(&pool->threads[pool->size], NULL, serve_pool, pool)) {
    pool->size++;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (pool->size < threads) {
    end_pool(pool);
    return NULL;
  }
  return pool;
}

static lc_thread_pool *take_idle_pool(void) {
  lock_idle_pools();
  lc_thread_pool *pool = idle_pools;
  idle_pools = pool ? pool->next_idle : NULL;
  unlock_idle_pools();
  return pool;
}

lc_thread_pool *lc_thread_pool_take(int threads) {
  lc_thread_pool *pool = take_idle_pool();
  for (; pool && pool->size != threads; pool = take_idle_pool()) {
    end_pool(pool);
  }
  pool = pool ? pool : start_pool(threads);
  if (pool) {
    pool->is_taken = true;
  }
  return pool;
}

void lc_thread_pool_give(lc_thread_pool *pool) {
  pool->is_taken = false;
  lock_idle_pools();
  pool->next_idle = idle_pools;
  idle_pools = pool;
  unlock_idle_pools();
}

// Or they would run on in code that dlclose has taken away.
__attribute__((destructor)) static void end_idle_pools(void) {
  for (lc_thread_pool *pool = take_idle_pool(); pool; pool = take_idle_pool()) {
    end_pool(pool);
  }
}
