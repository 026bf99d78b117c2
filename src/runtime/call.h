// One call of a library: its workspace, its threads, and its first error. Kernels pass no context
// to the functions that they call back, so each thread knows which call it is working for.
#ifndef LOOPCAST_RUNTIME_CALL_H
#define LOOPCAST_RUNTIME_CALL_H

#include <stdatomic.h>

#include "runtime/pool.h"
#include "runtime/stack.h"

// The parts of a workspace. Each is a multiple of LC_RUN_ALIGNMENT.
typedef struct lc_memory_plan {
  size_t value_bytes;    // A model's tensors.
  size_t scratch_bytes;  // What a kernel takes outside its parallel loops.
  size_t task_bytes;     // What one thread takes inside them.
  int threads;
} lc_memory_plan;

typedef struct lc_call {
  lc_stack values;
  lc_run_error *error;
  // Private:
  lc_stack scratch;
  char *tasks;  // For each thread a stack, and then its memory.
  size_t task_stride;
  bool are_tasks_on_heap;
  int threads;
  lc_thread_pool *pool;
  atomic_bool has_failed;
} lc_call;

// With room to align it.
LC_RUNTIME size_t lc_workspace_bytes(const lc_memory_plan *plan);

// From here to lc_call_end, this thread may call kernels. What the plan has too little for, or
// more threads than it has, come from the heap. If it fails, there is nothing to end.
LC_RUNTIME lc_run_status lc_call_begin(lc_call *call, const lc_memory_plan *plan, void *workspace,
                                       int threads, lc_run_error *error);

// `needed` gets the plan that would have sufficed, unless it is NULL.
LC_RUNTIME void lc_call_end(lc_call *call, lc_memory_plan *needed);

// Calls a kernel. `result` may be NULL.
LC_RUNTIME lc_run_status lc_call_function(lc_call *call, lc_packed_function *function,
                                          const lc_packed_value *arguments, int count,
                                          lc_packed_value *result);

// Memory for a kernel on this thread, or NULL.
LC_RUNTIME void *lc_take_scratch(size_t bytes);
LC_RUNTIME void lc_give_scratch(void *memory);

// A library has a pointer for each of TVM's functions that it calls. This sets them.
LC_RUNTIME void lc_serve_kernels(lc_symbol_finder *find, void *library);

// For these two it has none, and links against them by name.
LC_RUNTIME void TVMFFIErrorSetRaisedFromCStr(const char *kind, const char *message);
LC_RUNTIME void TVMFFIErrorSetRaisedFromCStrParts(const char *kind, const char *const *parts,
                                                  int32_t count);

#endif
