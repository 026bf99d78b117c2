#include "base/parallel.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct shared_work {
  lc_task task;
  void *context;
  int count;
  atomic_int next_item;
  atomic_int next_thread;
  atomic_int status;
  lc_error *error;
} shared_work;

static void *take_items(void *argument) {
  shared_work *work = argument;
  const int thread = work->next_thread++;
  lc_error error = {{0}};
  for (int item = work->next_item++; item < work->count && work->status == LC_OK;
       item = work->next_item++) {
    const lc_status status = work->task(work->context, item, thread, &error);
    int expected = LC_OK;
    if (status != LC_OK && atomic_compare_exchange_strong(&work->status, &expected, status) &&
        work->error) {
      *work->error = error;
    }
  }
  return NULL;
}

lc_status lc_parallel_for(int count, int threads, lc_task task, void *context, lc_error *error) {
  shared_work work = {.task = task, .context = context, .count = count, .error = error};
  pthread_t helpers[LC_MAX_THREADS];
  int started = 0;
  // If a thread cannot start, the others do its share.
  while (started + 1 < threads && started + 1 < count && started + 1 < LC_MAX_THREADS &&
         pthread_create(&helpers[started], NULL, take_items, &work) == 0) {
    started++;
  }
  take_items(&work);
  for (int i = 0; i < started; i++) {
    pthread_join(helpers[i], NULL);
  }
  return (lc_status)work.status;
}
