#include <pthread.h>
#include <string.h>
#include <time.h>

#include "base/random.h"
#include "check.h"
#include "runtime/module.h"
#include "runtime/sorting.h"

enum { kThreads = 3, kTaskBytes = 1000 };

// A library of one kernel, with the pointers that TVM's have.
static lc_task_launcher *launch;
static int (*barrier)(int, const lc_task_group *);
static lc_workspace_allocator *allocate;
static lc_workspace_releaser *release;

typedef struct job {
  int64_t failing;
  int written[kThreads];
  int seen[kThreads];
} job;

static int count_tasks(int number, const lc_task_group *group, void *data) {
  *(int *)data = number + group->count;
  return 0;
}

static int read_neighbour(int number, const lc_task_group *group, void *data) {
  job *own = data;
  int nested = 0;
  void *memory = memset(allocate(LC_DL_CPU, 0, kTaskBytes, 0, 8), number, kTaskBytes);
  CHECK((uintptr_t)memory % LC_RUN_ALIGNMENT == 0 && !launch(count_tasks, &nested, 0));
  own->written[number] = nested + number;
  barrier(number, group);
  own->seen[number] = own->written[(number + 1) % group->count];
  CHECK(((char *)memory)[0] == number && ((char *)memory)[kTaskBytes - 1] == number);
  if (number == own->failing) {
    TVMFFIErrorSetRaisedFromCStr("ValueError", "An index is out of range.");
    return -1;
  }
  return release(LC_DL_CPU, 0, memory);
}

// (the task that fails)
static int kernel(void *self, const lc_packed_value *given, int32_t count,
                  lc_packed_value *result) {
  CHECK(!self && count == 1 && result);
  job *own = allocate(LC_DL_CPU, 0, sizeof *own, 0, 8);
  *own = (job){.failing = given[0].integer};
  if (launch(read_neighbour, own, 0)) {
    return -1;
  }
  CHECK(own->seen[0] == 2 && own->seen[1] == 3 && own->seen[2] == 1);
  return release(LC_DL_CPU, 0, own);
}

static void *find(void *library, const char *name) {
  (void)library;
  return !strcmp(name, "__tvm_ffi_main")                ? (void *)kernel
         : !strcmp(name, "__TVMBackendParallelLaunch")  ? (void *)&launch
         : !strcmp(name, "__TVMBackendParallelBarrier") ? (void *)&barrier
         : !strcmp(name, "__TVMBackendAllocWorkspace")  ? (void *)&allocate
         : !strcmp(name, "__TVMBackendFreeWorkspace")   ? (void *)&release
                                                        : NULL;
}

static lc_module module;

// The workspace has exactly its size, so that the sanitizer sees any access past it.
static lc_run_status run(lc_memory_plan *plan, int64_t failing, lc_run_error *error) {
  char *workspace = malloc(lc_workspace_bytes(plan) + 1);
  const lc_packed_value argument = lc_packed_integer(failing);
  lc_call call;
  CHECK(workspace && !lc_call_begin(&call, plan, workspace + 1, kThreads, error));
  const lc_run_status status = lc_module_run(&module, &call, &argument, 1, NULL);
  lc_call_end(&call, plan);
  free(workspace);
  return status;
}

static void *run_often(void *unused) {
  lc_memory_plan plan = {0};
  for (int round = 0; round < 12; round++) {
    lc_run_error error = {0};
    const int64_t failing = round % 4 - 1;
    CHECK(run(&plan, failing, &error) == (failing < 0 ? LC_RUN_OK : LC_RUN_WRONG_VALUE));
    CHECK(failing < 0 || !strcmp(error.message, "An index is out of range."));
    CHECK(plan.task_bytes == 64 + 1024 && plan.scratch_bytes == 128 && plan.threads == kThreads);
    if (round % 5 == 0) {  // The pool falls asleep.
      nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
    }
  }
  return unused;
}

static void test_calls_side_by_side_have_their_own_threads_memory_and_errors(void) {
  lc_run_error error;
  CHECK(lc_module_open(&module, find, NULL, NULL, &error) == LC_RUN_FAILED);
  CHECK(lc_module_open(&module, find, NULL, "main", &error) == LC_RUN_OK);
  pthread_t other;
  CHECK(!pthread_create(&other, NULL, run_often, NULL));
  run_often(NULL);
  pthread_join(other, NULL);
}

static void test_a_stack_overflows_to_the_heap_and_takes_blocks_back_in_any_order(void) {
  _Alignas(LC_RUN_ALIGNMENT) static char memory[512];
  lc_stack stack = {.memory = memory, .capacity = sizeof memory};
  char *first = lc_stack_take(&stack, 1);
  char *second = lc_stack_take(&stack, 320);
  char *third = memset(lc_stack_take(&stack, 64), 1, 64);
  CHECK(first == memory + 64 && second == memory + 192 && stack.peak == 640);
  lc_stack_give(&stack, second);
  CHECK(stack.used == 640);
  lc_stack_give(&stack, third);
  CHECK(stack.used == 128 && !lc_stack_take(&stack, SIZE_MAX - 8));
  lc_stack_clear(&stack);
  CHECK(stack.used == 0 && stack.peak == 640);
}

static void test_the_first_few_of_a_sort_are_stable(void) {
  enum { kExtent = 13, kInner = 2 };
  lc_random random = {1};
  for (int round = 0; round < 4 * kExtent; round++) {
    const int64_t kept = 1 + round / 4;
    const bool is_rising = round % 2;
    float input[kExtent][kInner];
    float values[kExtent][kInner];
    int64_t places[kExtent][kInner];
    for (int i = 0; i < kExtent * kInner; i++) {  // With zeros of both signs.
      input[i / kInner][i % kInner] = (float)lc_random_below(&random, 4) * (i % 3 ? 1.f : -1.f);
    }
    const int64_t whole[] = {kExtent, kInner};
    const int64_t part[] = {kept, kInner};
    lc_dl_tensor tensors[] = {{input, LC_DL_CPU, 0, 2, LC_DL_FLOAT, 32, 1, whole, NULL, 0},
                              {values, LC_DL_CPU, 0, 2, LC_DL_FLOAT, 32, 1, part, NULL, 0},
                              {places, LC_DL_CPU, 0, 2, LC_DL_INT, 64, 1, part, NULL, 0}};
    const lc_packed_value given[] = {lc_packed_pointer(LC_DL_TENSOR_POINTER, &tensors[0]),
                                     lc_packed_pointer(LC_DL_TENSOR_POINTER, &tensors[1]),
                                     lc_packed_pointer(LC_DL_TENSOR_POINTER, &tensors[2]),
                                     lc_packed_integer(kept),
                                     lc_packed_integer(-2),
                                     lc_packed_pointer(0, "both"),
                                     lc_packed_integer(is_rising)};
    char workspace[LC_RUN_ALIGNMENT];
    lc_run_error error;
    lc_call call;
    CHECK(!lc_call_begin(&call, &(lc_memory_plan){0}, workspace, 1, &error));
    CHECK(!lc_call_function(&call, lc_sorting_function("tvm.contrib.sort.topk"), given, 7, NULL));
    lc_call_end(&call, NULL);
    for (int i = 0; i < kExtent * kInner; i++) {
      const int place = i / kInner;
      const float own = input[place][i % kInner];
      int rank = 0;
      for (int j = 0; j < kExtent; j++) {
        const float other = input[j][i % kInner];
        rank += other == own ? j < place : (other < own) == is_rising;
      }
      CHECK(rank >= kept || (places[rank][i % kInner] == place && values[rank][i % kInner] == own));
    }
  }
}

int main(void) {
  test_a_stack_overflows_to_the_heap_and_takes_blocks_back_in_any_order();
  test_calls_side_by_side_have_their_own_threads_memory_and_errors();
  test_the_first_few_of_a_sort_are_stable();
  return 0;
}
