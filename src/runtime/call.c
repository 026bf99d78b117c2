#include "runtime/call.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/sorting.h"

_Static_assert(sizeof(lc_stack) <= LC_RUN_ALIGNMENT, "a task's stack fits before its memory");

typedef struct thread_role {
  lc_call *call;
  lc_stack *stack;
} thread_role;

static _Thread_local thread_role role;

lc_run_status lc_run_fail(lc_run_error *error, lc_run_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
  error->status = status;
  return status;
}

static size_t task_stride_of(const lc_memory_plan *plan) {
  return LC_RUN_ALIGNMENT + plan->task_bytes;
}

static lc_stack *task_stack(const lc_call *call, int number) {
  return (lc_stack *)(call->tasks + (size_t)number * call->task_stride);
}

size_t lc_workspace_bytes(const lc_memory_plan *plan) {
  const size_t tasks = (size_t)plan->threads * task_stride_of(plan);
  return LC_RUN_ALIGNMENT + plan->value_bytes + plan->scratch_bytes + tasks;
}

lc_run_status lc_call_begin(lc_call *call, const lc_memory_plan *plan, void *workspace, int threads,
                            lc_run_error *error) {
  char *values = (char *)workspace + -(uintptr_t)workspace % LC_RUN_ALIGNMENT;
  char *scratch = values + plan->value_bytes;
  *call = (lc_call){.values = {.memory = values, .capacity = plan->value_bytes},
                    .error = error,
                    .scratch = {.memory = scratch, .capacity = plan->scratch_bytes},
                    .tasks = scratch + plan->scratch_bytes,
                    .task_stride = task_stride_of(plan),
                    .are_tasks_on_heap = threads > plan->threads,
                    .threads = threads};
  if (call->are_tasks_on_heap) {
    call->tasks = aligned_alloc(LC_RUN_ALIGNMENT, (size_t)threads * call->task_stride);
  }
  if (!call->tasks) {
    return lc_run_fail(error, LC_RUN_NO_MEMORY, "There is no memory for %d threads.", threads);
  }
  for (int i = 0; i < threads; i++) {
    lc_stack *own = task_stack(call, i);
    *own = (lc_stack){.memory = (char *)own + LC_RUN_ALIGNMENT, .capacity = plan->task_bytes};
  }
  role = (thread_role){call, &call->scratch};
  return LC_RUN_OK;
}

void lc_call_end(lc_call *call, lc_memory_plan *needed) {
  size_t task_bytes = 0;
  for (int i = 0; i < call->threads; i++) {
    lc_stack *own = task_stack(call, i);
    task_bytes = own->peak > task_bytes ? own->peak : task_bytes;
    lc_stack_clear(own);
  }
  if (needed) {
    *needed = (lc_memory_plan){call->values.peak, call->scratch.peak, task_bytes, call->threads};
  }
  lc_stack_clear(&call->values);
  lc_stack_clear(&call->scratch);
  if (call->are_tasks_on_heap) {
    free(call->tasks);
  }
  if (call->pool) {
    lc_thread_pool_give(call->pool);
  }
  role = (thread_role){0};
}

void TVMFFIErrorSetRaisedFromCStrParts(const char *kind, const char *const *parts, int32_t count) {
  if (!role.call || atomic_exchange(&role.call->has_failed, true)) {
    return;
  }
  lc_run_error *error = role.call->error;
  error->status = !strcmp(kind, "ValueError")    ? LC_RUN_WRONG_VALUE
                  : !strcmp(kind, "MemoryError") ? LC_RUN_NO_MEMORY
                                                 : LC_RUN_FAILED;
  *error->message = '\0';
  for (int i = 0; i < count; i++) {
    const size_t length = strlen(error->message);
    snprintf(error->message + length, sizeof error->message - length, "%s",
             parts[i] ? parts[i] : "");
  }
}

void TVMFFIErrorSetRaisedFromCStr(const char *kind, const char *message) {
  TVMFFIErrorSetRaisedFromCStrParts(kind, &message, 1);
}

lc_run_status lc_call_function(lc_call *call, lc_packed_function *function,
                               const lc_packed_value *arguments, int count,
                               lc_packed_value *result) {
  lc_packed_value returned = {0};
  if (function(NULL, arguments, count, &returned)) {
    TVMFFIErrorSetRaisedFromCStr("RuntimeError", "A kernel failed, and did not say why.");
    return call->error->status;
  }
  if (result) {
    *result = returned;
  }
  return LC_RUN_OK;
}

void *lc_take_scratch(size_t bytes) {
  void *memory = lc_stack_take(role.stack, bytes);
  if (!memory) {
    TVMFFIErrorSetRaisedFromCStr("MemoryError", "There is no memory for a kernel's buffer.");
  }
  return memory;
}

void lc_give_scratch(void *memory) {
  lc_stack_give(role.stack, memory);
}

static void *allocate_for_kernel(int device_type, int device, uint64_t bytes, int code, int bits) {
  (void)device_type;
  (void)device;
  (void)code;
  (void)bits;
  return lc_take_scratch(bytes);
}

static int release_for_kernel(int device_type, int device, void *memory) {
  (void)device_type;
  (void)device;
  lc_give_scratch(memory);
  return 0;
}

typedef struct parallel_loop {
  lc_call *call;
  lc_parallel_task *task;
  void *data;
  lc_task_group group;
  atomic_uint arrivals;  // At barriers.
  atomic_bool has_failed;
} parallel_loop;

static void run_share(int number, void *data) {
  parallel_loop *loop = data;
  const thread_role before = role;
  role = (thread_role){loop->call, task_stack(loop->call, number)};
  if (number < loop->group.count && loop->task(number, &loop->group, loop->data)) {
    loop->has_failed = true;
  }
  role = before;
}

// A loop within a parallel one, or one for which the system has no threads, runs on its caller's.
static int launch_for_kernel(lc_parallel_task *task, void *data, int count) {
  lc_call *call = role.call;
  parallel_loop loop = {.call = call, .task = task, .data = data};
  loop.group = (lc_task_group){&loop.arrivals, 1};
  if (role.stack != &call->scratch) {
    return task(0, &loop.group, data);
  }
  if (!call->pool && call->threads > 1) {
    call->pool = lc_thread_pool_take(call->threads);
  }
  if (call->pool) {
    loop.group.count = count > 0 && count < call->threads ? count : call->threads;
    lc_thread_pool_run(call->pool, run_share, &loop);
  } else {
    run_share(0, &loop);
  }
  return loop.has_failed ? -1 : 0;
}

static int barrier_for_kernel(int number, const lc_task_group *group) {
  (void)number;
  atomic_uint *arrivals = group->barrier;
  const unsigned count = (unsigned)group->count;
  const unsigned complete = ((*arrivals)++ / count + 1) * count;
  for (unsigned turns = 0; *arrivals < complete;) {
    lc_spin(&turns);
  }
  return 0;
}

static int look_up_for_kernel(void *library, const char *name, lc_packed_function **function) {
  (void)library;
  *function = lc_sorting_function(name);
  if (!*function) {
    const char *const parts[] = {"It calls ", name, ", which only TVM's runtime has."};
    TVMFFIErrorSetRaisedFromCStrParts("RuntimeError", parts, 3);
  }
  return *function ? 0 : -1;
}

static int call_for_kernel(lc_packed_function *function, const lc_packed_value *arguments,
                           int32_t count, lc_packed_value *result) {
  return function(NULL, arguments, count, result);
}

// Threads that come at once all find the same function.
static int initialize_for_kernel(_Atomic(void *) *handle, int (*find)(void **)) {
  void *found = *handle;
  if (!found && find(&found)) {
    return -1;
  }
  *handle = found;
  return 0;
}

void lc_serve_kernels(lc_symbol_finder *find, void *library) {
  typedef void any_function(void);
  static const struct {
    const char *name;
    any_function *function;
  } kServices[] = {
      {"__TVMBackendAllocWorkspace", (any_function *)allocate_for_kernel},
      {"__TVMBackendFreeWorkspace", (any_function *)release_for_kernel},
      {"__TVMBackendParallelLaunch", (any_function *)launch_for_kernel},
      {"__TVMBackendParallelBarrier", (any_function *)barrier_for_kernel},
      {"__TVMFFIErrorSetRaisedFromCStr", (any_function *)TVMFFIErrorSetRaisedFromCStr},
      {"__TVMFFIEnvModLookupFromImports", (any_function *)look_up_for_kernel},
      {"__TVMFFIFunctionCall", (any_function *)call_for_kernel},
      {"__TVMFFIHandleInitOnce", (any_function *)initialize_for_kernel},
  };
  for (size_t i = 0; i < sizeof kServices / sizeof *kServices; i++) {
    any_function **pointer = find(library, kServices[i].name);
    if (pointer) {
      *pointer = kServices[i].function;
    }
  }
}
