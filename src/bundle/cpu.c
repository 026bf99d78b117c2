// Calls the functions that TVM compiles, by their C ABI.
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/error.h"
#include "base/numbers.h"
#include "bundle/device.h"
#include "bundle/runtime.h"
#include "loopcast/device.h"

// As DLTensor and TVMFFIAny, whose headers a bundle does without.
typedef struct tensor_view {
  void *data;
  int32_t device_type;
  int32_t device;
  int32_t rank;
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
  int64_t *shape;
  int64_t *strides;
  uint64_t offset;
} tensor_view;

typedef struct argument {
  int32_t type;
  uint32_t zero;
  const tensor_view *tensor;
} argument;

enum { kCpu = 1, kTensorPointer = 7 };
static const uint8_t kTypeCodes[] = {[LC_VALUE_SIGNED] = 0,
                                     [LC_VALUE_UNSIGNED] = 1,
                                     [LC_VALUE_FLOAT] = 2,
                                     [LC_VALUE_BFLOAT] = 4,
                                     [LC_VALUE_BOOL] = 6};

typedef int (*function)(void *self, const argument *arguments, int32_t count, argument *result);

typedef struct loaded_kernel {
  void *library;
  function main;
  function pack;
  argument *arguments;
  argument packing[2];
} loaded_kernel;

static lc_heat *heat;
static loaded_kernel *loaded;
static void **memory;  // Of each tensor, and last of whichever a kernel packs.

static void add_cpu_name(lc_text *hardware, const char *otherwise) {
  lc_text info;
  char *name =
      lc_read_file("/proc/cpuinfo", &info, NULL) == LC_OK ? strstr(info.data, "model name") : NULL;
  name = name ? strstr(name, ": ") : NULL;
  if (name) {
    name[strcspn(name, "\n")] = 0;
  }
  lc_text_add_quoted(hardware, name ? name + 2 : otherwise);
  free(info.data);
}

static lc_status open_cpu(const lc_bundle *bundle, const lc_builder *builder, lc_text *hardware,
                          lc_error *error) {
  (void)builder;
  struct utsname system;
  if (uname(&system) == 0 && strcmp(system.machine, bundle->machine) != 0) {
    return LC_FAIL(error, LC_IO, "the bundle is for %s, and this machine is %s", bundle->machine,
                   system.machine);
  }
  const lc_cpu cpu = lc_cpu_local();
  lc_text_add(hardware, "\"name\": ");
  add_cpu_name(hardware, bundle->machine);
  // The threads are each batch's own.
#define LC_ADD_FIELD(name, least)                                     \
  if (&cpu.name != &cpu.threads) {                                    \
    lc_add_member(hardware, #name, LC_FIELD_DIGITS, round(cpu.name)); \
  }
  LC_CPU_FIELDS(LC_ADD_FIELD)
  return LC_OK;
}

static lc_status calibrate(const lc_builder *builder, lc_text *costs, lc_error *error) {
  static const double kSeconds = 1;
  (void)builder;
  lc_cpu cpu = lc_cpu_local();
  LC_TRY(lc_cpu_calibrate(&cpu, kSeconds, error));
  LC_TRY(lc_device_check(&(lc_device){.cpu = cpu}, error));
#define LC_ADD_COST(name, least) lc_add_member(costs, #name, LC_COST_DIGITS, 1e9 * cpu.costs.name);
  LC_CPU_COSTS(LC_ADD_COST)
  return LC_OK;
}

static lc_status begin(lc_heat *begun, lc_error *error) {
  heat = begun;
  const lc_batch *batch = heat->batch;
  loaded = LC_NEW(&heat->arena, loaded_kernel, heat->count + 1);
  memory = LC_NEW(&heat->arena, void *, batch->tensor_count + 1);
  LC_TRY(loaded && memory ? LC_OK : LC_OUT_OF_MEMORY(error));
  if (batch->threads > lc_allowed_cores()) {
    return LC_FAIL(error, LC_IO, "it is for %d threads, and the cores here are %d", batch->threads,
                   lc_allowed_cores());
  }
  int64_t packed_bytes = 0;
  for (int k = 0; k < heat->count; k++) {
    packed_bytes = lc_max(packed_bytes, (int64_t)lc_tensor_bytes(&heat->kernels[k]->packed_form));
  }
  for (int i = 0; i <= batch->tensor_count; i++) {
    const size_t bytes =
        i < batch->tensor_count ? lc_tensor_bytes(&batch->tensors[i]) : (size_t)packed_bytes;
    LC_TRY(posix_memalign(&memory[i], LC_TENSOR_ALIGNMENT, bytes + 1) ? LC_OUT_OF_MEMORY(error)
                                                                      : LC_OK);
    memset(memory[i], 0, bytes);
  }
  return lc_pool_start(batch->threads, error);
}

static argument as_argument(const lc_bundle_tensor *tensor, void *data) {
  tensor_view *view = LC_NEW(&heat->arena, tensor_view, 1);
  if (view) {
    *view = (tensor_view){data, kCpu, .rank = tensor->rank, .lanes = 1, .shape = tensor->shape};
    view->code = kTypeCodes[tensor->type.kind];
    view->bits = 8 * tensor->type.bytes;
  }
  return (argument){kTensorPointer, 0, view};
}

static function find_function(void *library, const char *symbol, const char *suffix) {
  char name[LC_PATH_BYTES];
  function found = NULL;
  snprintf(name, sizeof name, "__tvm_ffi_%s%s", symbol, suffix);
  *(void **)&found = dlsym(library, name);
  return found;
}

static lc_status load(int number, const char *path, lc_error *error) {
  const lc_bundle_kernel *given = heat->kernels[number];
  const lc_batch *batch = heat->batch;
  loaded_kernel *kernel = &loaded[number];
  kernel->library = dlopen(path, RTLD_NOW);
  LC_TRY(kernel->library ? LC_OK : LC_FAIL(error, LC_IO, "%s", dlerror()));
  lc_serve_library(kernel->library);
  kernel->main = find_function(kernel->library, given->symbol, "");
  kernel->pack = given->packing ? find_function(kernel->library, given->symbol, "_pack") : NULL;
  if (!kernel->main || (given->packing && !kernel->pack)) {
    return LC_FAIL(error, LC_INVALID, "%s lacks the function %s", path, given->symbol);
  }
  kernel->arguments = LC_NEW(&heat->arena, argument, batch->tensor_count + 1);
  LC_TRY(kernel->arguments ? LC_OK : LC_OUT_OF_MEMORY(error));
  for (int i = 0; i < batch->tensor_count; i++) {
    kernel->arguments[i] = as_argument(&batch->tensors[i], memory[i]);
    if (i == given->packed) {
      kernel->packing[0] = kernel->arguments[i];
      kernel->packing[1] = as_argument(&given->packed_form, memory[batch->tensor_count]);
      kernel->arguments[i] = kernel->packing[1];
    }
  }
  return heat->arena.failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}

static lc_status write_tensor(int tensor, const void *values, lc_error *error) {
  (void)error;
  memcpy(memory[tensor], values, lc_tensor_bytes(&heat->batch->tensors[tensor]));
  return LC_OK;
}

static lc_status read_tensor(int tensor, void *values, lc_error *error) {
  (void)error;
  memcpy(values, memory[tensor], lc_tensor_bytes(&heat->batch->tensors[tensor]));
  return LC_OK;
}

static lc_status invoke(function called, const argument *arguments, int count, lc_error *error) {
  return called(NULL, arguments, count, &(argument){0})
             ? LC_FAIL(error, LC_INVALID, "%s", lc_last_complaint())
             : LC_OK;
}

// A model packs its constants ahead, so that is no part of a time.
static lc_status time_calls(int number, int64_t calls, double *seconds, lc_error *error) {
  const loaded_kernel *kernel = &loaded[number];
  const double start = lc_now();
  for (int64_t i = 0; i < calls; i++) {
    LC_TRY(invoke(kernel->main, kernel->arguments, heat->batch->tensor_count, error));
  }
  *seconds = lc_now() - start;
  return LC_OK;
}

static lc_status call(int number, lc_error *error) {
  const loaded_kernel *kernel = &loaded[number];
  LC_TRY(kernel->pack ? invoke(kernel->pack, kernel->packing, 2, error) : LC_OK);
  return invoke(kernel->main, kernel->arguments, heat->batch->tensor_count, error);
}

static double read_gauge(void) {
  return lc_read_gauge(lc_pool_launch);
}

static void end(void) {
  lc_pool_stop();
  for (int k = 0; loaded && k < heat->count; k++) {
    if (loaded[k].library) {
      dlclose(loaded[k].library);
    }
  }
  for (int i = 0; memory && i <= heat->batch->tensor_count; i++) {
    free(memory[i]);
  }
}

const lc_bundle_device lc_bundle_cpu = {
    open_cpu, calibrate, begin, load, write_tensor, read_tensor, call, time_calls, read_gauge, end};
