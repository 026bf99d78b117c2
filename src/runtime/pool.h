// Pools of threads, one for each call that is under way. Idle ones are kept for later calls, and
// end as the library is unloaded. A forked child starts with none.
#ifndef LOOPCAST_RUNTIME_POOL_H
#define LOOPCAST_RUNTIME_POOL_H

#include "runtime/runtime.h"

typedef struct lc_thread_pool lc_thread_pool;
typedef void lc_thread_work(int number, void *data);

// The CPUs that this thread may run on.
LC_RUNTIME int lc_usable_cpus(void);

// The caller is one of the `threads`. NULL if the system starts no more of them.
LC_RUNTIME lc_thread_pool *lc_thread_pool_take(int threads);
LC_RUNTIME void lc_thread_pool_give(lc_thread_pool *pool);

// Calls `work` for each number below the pool's size, all at once. The caller has number 0.
LC_RUNTIME void lc_thread_pool_run(lc_thread_pool *pool, lc_thread_work *work, void *data);

// One turn of a loop that waits for another thread. `*turns` starts at 0.
LC_RUNTIME void lc_spin(unsigned *turns);

#endif
