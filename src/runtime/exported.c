#include "runtime/exported.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>

static _Thread_local lc_run_error last_error;
static atomic_int chosen_threads;

static struct {
  pthread_once_t once;
  _Atomic(const lc_export *) export;
  lc_module module;
  int threads;
  lc_run_error error;
} loaded = {.once = PTHREAD_ONCE_INIT};

static void load_export(void) {
  const lc_export *self = loaded.export;
  const int cpus = lc_usable_cpus();
  loaded.threads = cpus < self->plan.threads ? cpus : self->plan.threads;
  if (!lc_require_cpu(self->cpu_check, &loaded.error) &&
      !lc_image_load(self->image, &loaded.error)) {
    lc_module_open(&loaded.module, lc_image_find, (void *)self->image, self->kernel, &loaded.error);
  }
}

lc_run_status lc_export_check_sizes(const lc_export *self, const int64_t *sizes) {
  for (int i = 0; i < self->size_count; i++) {
    const lc_export_size *each = &self->sizes[i];
    if (sizes[i] < each->low || sizes[i] > each->high) {
      return lc_run_fail(&last_error, LC_RUN_WRONG_ARGUMENT,
                         "%s must be within %" PRId64 "..%" PRId64 ", and is %" PRId64 ".",
                         each->name, each->low, each->high, sizes[i]);
    }
  }
  return LC_RUN_OK;
}

static lc_dl_tensor *tensor_among(const lc_packed_value *values, int place) {
  return values[place].type_index == LC_DL_TENSOR_POINTER ? values[place].pointer : NULL;
}

static bool has_valid_shape(const lc_dl_tensor *tensor) {
  ptrdiff_t bytes = (ptrdiff_t)lc_element_bytes(tensor);
  for (int i = 0; i < tensor->rank; i++) {
    if (tensor->shape[i] < 0 || __builtin_mul_overflow(bytes, tensor->shape[i], &bytes)) {
      return false;
    }
  }
  return true;
}

static bool overlaps(const lc_dl_tensor *tensor, const void *memory, size_t bytes) {
  const uintptr_t own = (uintptr_t)tensor->data;
  const uintptr_t other = (uintptr_t)memory;
  const size_t own_bytes = lc_tensor_bytes(tensor);
  return bytes && own_bytes && (own < other ? other - own < own_bytes : own - other < bytes);
}

// The end of a sentence on what is wrong with a tensor, or NULL.
static const char *fault_of(const lc_export *self, const lc_packed_value *values, int place,
                            const void *workspace) {
  const lc_dl_tensor *own = tensor_among(values, place);
  if (!has_valid_shape(own)) {
    return "has no shape for these sizes";
  }
  if (!own->data && lc_tensor_bytes(own)) {
    return "is a null pointer";
  }
  if ((uintptr_t)own->data & (lc_element_bytes(own) - 1)) {
    return "is not aligned for its type";
  }
  if (overlaps(own, workspace, lc_workspace_bytes(&self->plan))) {
    return "overlaps the workspace";
  }
  for (int i = 0; self->arguments[place].is_written && i < self->argument_count; i++) {
    const lc_dl_tensor *other = i == place ? NULL : tensor_among(values, i);
    if (other && overlaps(own, other->data, lc_tensor_bytes(other))) {
      return "is written, and overlaps another argument";
    }
  }
  return NULL;
}

static lc_run_status check_arguments(const lc_export *self, const lc_packed_value *values,
                                     const void *workspace) {
  if (!workspace) {
    return lc_run_fail(&last_error, LC_RUN_WRONG_ARGUMENT, "The workspace is a null pointer.");
  }
  for (int i = 0; i < self->argument_count; i++) {
    const char *fault = tensor_among(values, i) ? fault_of(self, values, i, workspace) : NULL;
    if (fault) {
      return lc_run_fail(&last_error, LC_RUN_WRONG_ARGUMENT, "'%s' %s.", self->arguments[i].name,
                         fault);
    }
  }
  return LC_RUN_OK;
}

static lc_run_status run_loaded(const lc_export *self, lc_call *call,
                                const lc_packed_value *values) {
  const int count = self->argument_count - self->result_count;
  lc_tensor_list results = {self->result_count ? values[count].pointer : NULL, self->result_count};
  return lc_module_run(&loaded.module, call, values, count, &results);
}

// Runs with an aligned copy of each argument from `place` on that needs one.
static lc_run_status run_aligned(const lc_export *self, lc_call *call,
                                 const lc_packed_value *values, int place) {
  if (place == self->argument_count) {
    return run_loaded(self, call, values);
  }
  lc_dl_tensor *own = tensor_among(values, place);
  if (!own || (uintptr_t)own->data % LC_RUN_ALIGNMENT == 0) {
    return run_aligned(self, call, values, place + 1);
  }
  void *given = own->data;
  const size_t bytes = lc_tensor_bytes(own);
  own->data = lc_stack_take(&call->values, bytes);
  if (!own->data) {
    return lc_run_fail(call->error, LC_RUN_NO_MEMORY, "There is no memory for an aligned copy.");
  }
  memcpy(own->data, given, bytes);
  const lc_run_status status = run_aligned(self, call, values, place + 1);
  if (self->arguments[place].is_written) {
    memcpy(given, own->data, bytes);
  }
  return status;
}

lc_run_status lc_export_run(const lc_export *self, const lc_packed_value *values, void *workspace) {
  if (!loaded.export) {
    loaded.export = self;
  }
  pthread_once(&loaded.once, load_export);
  if (loaded.error.status) {
    last_error = loaded.error;
    return last_error.status;
  }
  const int chosen = chosen_threads;
  lc_call call;
  if (check_arguments(self, values, workspace) ||
      lc_call_begin(&call, &self->plan, workspace, chosen ? chosen : loaded.threads, &last_error)) {
    return last_error.status;
  }
  const lc_run_status status =
      self->needs_alignment ? run_aligned(self, &call, values, 0) : run_loaded(self, &call, values);
  lc_call_end(&call, NULL);
  return status;
}

lc_run_status lc_export_set_threads(int threads) {
  if (threads < 0 || threads > LC_MOST_THREADS) {
    return lc_run_fail(&last_error, LC_RUN_WRONG_ARGUMENT,
                       "Threads must be within 0..%d, and are %d.", LC_MOST_THREADS, threads);
  }
  chosen_threads = threads;
  return LC_RUN_OK;
}

const char *lc_export_message(int status) {
  static const char *const kMessages[] = {
      [LC_RUN_OK] = "There is no error.",
      [LC_RUN_WRONG_ARGUMENT] = "A size or a pointer is wrong.",
      [LC_RUN_WRONG_VALUE] = "An input holds a value that is not allowed, such as an index.",
      [LC_RUN_WRONG_DEVICE] = "This CPU lacks instructions that the library needs.",
      [LC_RUN_NO_MEMORY] = "There is not enough memory.",
      [LC_RUN_FAILED] = "The library failed.",
  };
  if (status < LC_RUN_OK || status > LC_RUN_FAILED) {
    return "That is no status of this library.";
  }
  return status && status == (int)last_error.status ? last_error.message : kMessages[status];
}
