#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "bundle/device.h"
#include "bundle/gpu_probes.h"
#include "cuda/timer.h"
#include "loopcast/device.h"

// Of CUfunction_attribute, and of CUresult.
enum { kMostDynamicSharedBytes = 8, kInvalidImage = 200, kNoBinaryForGpu = 209 };
// As a float of any width, it is NaN. So a kernel cannot pass on what another left in a workspace.
enum { kUnwrittenByte = 0xff };

typedef struct ready_launch {
  void *function;
  void **parameters;
} ready_launch;

typedef struct loaded_kernel {
  const lc_plan *plan;
  void *module;
  ready_launch *launches;
  lc_cuda_timer timer;
} loaded_kernel;

typedef struct buffer {
  uint64_t address;
  int64_t bytes;
} buffer;

static lc_cuda_driver driver;
static const lc_cuda_driver *const cuda = &driver;
static lc_named_gpu found;
static lc_heat *heat;
static loaded_kernel *loaded;
static buffer *buffers;  // Each is as large as any kernel's plan needs it.
static int buffer_count;

static lc_status open_gpu(const lc_bundle *bundle, const lc_builder *builder, lc_text *hardware,
                          lc_error *error) {
  LC_TRY(lc_cuda_driver_open(&driver, error));
  if (builder->nvrtc.major > driver.version / 1000) {
    return LC_FAIL(error, LC_IO,
                   "the NVIDIA driver here is for CUDA %d, and cannot load what NVRTC %d.%d "
                   "compiles. Set CUDA_HOME to a toolkit of CUDA %d",
                   driver.version / 1000, builder->nvrtc.major, builder->nvrtc.minor,
                   driver.version / 1000);
  }
  LC_TRY(lc_gpu_local(&found) ? LC_OK : LC_FAIL(error, LC_IO, "the driver describes no GPU"));
  if (strcmp(found.arch, bundle->machine) != 0) {
    return LC_FAIL(error, LC_IO,
                   "the bundle is for %s, and the GPU here is %s (%s). Choose another GPU with "
                   "CUDA_VISIBLE_DEVICES, or write a bundle for this one",
                   bundle->machine, found.name, found.arch);
  }
  lc_text_add(hardware, "\"kind\": \"gpu\", \"arch\": \"%s\", \"name\": ", found.arch);
  lc_text_add_quoted(hardware, found.name);
#define LC_ADD_FIELD(name, least) lc_add_member(hardware, #name, LC_FIELD_DIGITS, found.gpu.name);
  LC_GPU_FIELDS(LC_ADD_FIELD)
  return LC_OK;
}

static lc_status calibrate(const lc_builder *builder, lc_text *costs, lc_error *error) {
  LC_TRY(lc_gpu_calibrate(cuda, &builder->nvrtc, &found, error));
#define LC_ADD_COST(name, least) \
  lc_add_member(costs, #name, LC_COST_DIGITS, 1e9 * found.gpu.costs.name);
  LC_GPU_COSTS(LC_ADD_COST)
  return LC_OK;
}

static lc_status begin(lc_heat *begun, lc_error *error) {
  heat = begun;
  buffer_count = 0;
  int count = heat->batch->tensor_count;
  for (int k = 0; k < heat->count; k++) {
    count = (int)lc_max(count, heat->kernels[k]->plan.buffer_count);
  }
  loaded = LC_NEW(&heat->arena, loaded_kernel, heat->count + 1);
  buffers = LC_NEW(&heat->arena, buffer, count + 1);
  LC_TRY(loaded && buffers ? LC_OK : LC_OUT_OF_MEMORY(error));
  for (; buffer_count < count; buffer_count++) {
    const int i = buffer_count;
    const bool is_tensor = i < heat->batch->tensor_count;
    int64_t bytes = is_tensor ? (int64_t)lc_tensor_bytes(&heat->batch->tensors[i]) : 0;
    for (int k = 0; k < heat->count; k++) {
      const lc_plan *plan = &heat->kernels[k]->plan;
      bytes = i < plan->buffer_count ? lc_max(bytes, plan->buffer_bytes[i]) : bytes;
    }
    buffers[i].bytes = bytes;
    LC_TRY(LC_CUDA(cuda, allocate, &buffers[i].address, lc_max(bytes, 1)));
  }
  return LC_OK;
}

static lc_status launch_from(const loaded_kernel *kernel, int first, lc_error *error) {
  for (int i = first; i < kernel->plan->launch_count; i++) {
    const lc_launch *each = &kernel->plan->launches[i];
    const ready_launch *ready = &kernel->launches[i];
    LC_TRY(LC_CUDA(cuda, launch, ready->function, each->grid[0], each->grid[1], each->grid[2],
                   each->block[0], each->block[1], each->block[2], each->shared_bytes, cuda->stream,
                   ready->parameters, NULL));
  }
  return LC_OK;
}

static lc_status enqueue(void *context, lc_error *error) {
  const loaded_kernel *kernel = context;
  return launch_from(kernel, heat->kernels[kernel - loaded]->packing_launches, error);
}

// The driver reads as many bytes as a parameter has, which are the value's low ones.
static lc_status prepare(const loaded_kernel *kernel, const lc_launch *launch, ready_launch *ready,
                         lc_error *error) {
  uint64_t *values = LC_NEW(&heat->arena, uint64_t, launch->argument_count + 1);
  ready->parameters = LC_NEW(&heat->arena, void *, launch->argument_count + 1);
  LC_TRY(values && ready->parameters ? LC_OK : LC_OUT_OF_MEMORY(error));
  for (int i = 0; i < launch->argument_count; i++) {
    const lc_kernel_argument *each = &launch->arguments[i];
    values[i] = each->value + (each->buffer == LC_SCALAR ? 0 : buffers[each->buffer].address);
    ready->parameters[i] = &values[i];
  }
  LC_TRY(LC_CUDA(cuda, get_function, &ready->function, kernel->module, launch->kernel));
  // A kernel must ask to go past 48 KiB, its static shared memory included.
  int64_t most = 0;
  for (int i = 0; i < kernel->plan->launch_count; i++) {
    const lc_launch *other = &kernel->plan->launches[i];
    most = strcmp(other->kernel, launch->kernel) == 0 ? lc_max(most, other->shared_bytes) : most;
  }
  return most ? LC_CUDA(cuda, set_attribute, ready->function, kMostDynamicSharedBytes, (int)most)
              : LC_OK;
}

static lc_status load(int number, const char *path, lc_error *error) {
  loaded_kernel *kernel = &loaded[number];
  const lc_plan *plan = &heat->kernels[number]->plan;
  *kernel = (loaded_kernel){plan, .timer = {cuda, enqueue, kernel, 0, NULL}};
  kernel->launches = LC_NEW(&heat->arena, ready_launch, plan->launch_count + 1);
  LC_TRY(kernel->launches ? LC_OK : LC_OUT_OF_MEMORY(error));
  const int code = cuda->load_module(&kernel->module, path);
  const lc_status status = lc_cuda_check(cuda, code, "loading what NVRTC has compiled", error);
  LC_TRY(code == kInvalidImage || code == kNoBinaryForGpu ? LC_FOREIGN : status);
  for (int i = 0; i < plan->launch_count; i++) {
    LC_TRY(prepare(kernel, &plan->launches[i], &kernel->launches[i], error));
  }
  return LC_OK;
}

static lc_status write_tensor(int tensor, const void *values, lc_error *error) {
  const size_t bytes = lc_tensor_bytes(&heat->batch->tensors[tensor]);
  return bytes ? LC_CUDA(cuda, upload, buffers[tensor].address, values, bytes) : LC_OK;
}

static lc_status read_tensor(int tensor, void *values, lc_error *error) {
  const size_t bytes = lc_tensor_bytes(&heat->batch->tensors[tensor]);
  return bytes ? LC_CUDA(cuda, download, values, buffers[tensor].address, bytes) : LC_OK;
}

static lc_status call(int number, lc_error *error) {
  const lc_plan *plan = loaded[number].plan;
  for (int i = plan->tensor_count; i < plan->buffer_count; i++) {
    LC_TRY(LC_CUDA(cuda, fill, buffers[i].address, kUnwrittenByte, lc_max(buffers[i].bytes, 1)));
  }
  LC_TRY(launch_from(&loaded[number], 0, error));
  return LC_CUDA(cuda, wait, cuda->stream);
}

static lc_status time_calls(int number, int64_t calls, double *seconds, lc_error *error) {
  LC_TRY(lc_cuda_time(&loaded[number].timer, calls, seconds, error));
  *seconds *= (double)calls;
  return LC_OK;
}

// A busy host does not disturb the GPU's own clock.
static double read_gauge(void) {
  return 1;
}

static void end(void) {
  for (int k = 0; loaded && k < heat->count; k++) {
    lc_cuda_timer_release(&loaded[k].timer);
    if (loaded[k].module) {
      cuda->unload_module(loaded[k].module);
    }
  }
  for (int i = 0; i < buffer_count; i++) {
    cuda->release(buffers[i].address);
  }
}

const lc_bundle_device lc_bundle_gpu = {
    open_gpu, calibrate, begin, load, write_tensor, read_tensor, call, time_calls, read_gauge, end};
