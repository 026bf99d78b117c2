// What an export for CUDA calls of NVIDIA's driver, on the PTX interpreter. An export's check links
// against these by other names. One thread of a child uses them, and all lasts until that ends.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "cuda/image.h"
#include "ptx/ptx.h"

#define DRIVER(name) __attribute__((visibility("default"))) int lc_interpreted_##name

enum { kInvalidValue = 1, kNoMemory = 2, kInvalidImage = 200, kNotFound = 500, kFault = 700 };
// An address has its buffer's number above these bits, and leads nowhere.
enum { kOffsetBits = 40, kMostBuffers = 4096, kMostParameters = 512 };

typedef struct loaded_module {
  const char *ptx;
  size_t length;
  lc_ptx_module *decoded;
} loaded_module;

typedef struct loaded_kernel {
  lc_ptx_module *module;
  const char *name;
  int64_t shared_limit;
  int parameter_count;
  int parameter_bytes[kMostParameters];
} loaded_kernel;

static lc_ptx_tensor buffers[kMostBuffers];
static int64_t buffer_bytes[kMostBuffers];
static int buffer_count;
static lc_ptx_options options;
static void *expected_stream;
static lc_error complaint;

// With no threads, launches are only checked, and not run.
DRIVER(prepare)(int64_t shared_bytes, int threads, void *stream) {
  options = (lc_ptx_options){INFINITY, 0, INFINITY, shared_bytes, .threads = threads};
  expected_stream = stream;
  return 0;
}

// Gives the caller's memory an address on the GPU.
DRIVER(share)(uint64_t *address, void *memory, size_t bytes) {
  if (buffer_count == kMostBuffers) {
    return kNoMemory;
  }
  buffers[buffer_count] = (lc_ptx_tensor){memory, .element_bytes = 1};
  buffer_bytes[buffer_count++] = (int64_t)bytes;
  *address = (uint64_t)buffer_count << kOffsetBits;
  return 0;
}

static int buffer_at(uint64_t address) {
  const uint64_t number = (address >> kOffsetBits) - 1;
  return number < (uint64_t)buffer_count ? (int)number : LC_SCALAR;
}

static uint64_t offset_of(uint64_t address) {
  return address % (UINT64_C(1) << kOffsetBits);
}

static char *memory_at(uint64_t address, size_t bytes) {
  const int number = buffer_at(address);
  const bool fits =
      number != LC_SCALAR && offset_of(address) + bytes <= (uint64_t)buffer_bytes[number];
  return fits ? (char *)buffers[number].data + offset_of(address) : NULL;
}

DRIVER(cuCtxGetId)(void *context, unsigned long long *id) {
  *id = 1;
  return context ? kInvalidValue : 0;
}

DRIVER(cuModuleLoadData)(loaded_module **module, const char *image) {
  size_t length = 0;
  const char *ptx = lc_cuda_find_ptx(image, lc_cuda_image_bytes(image), &length);
  *module = ptx ? calloc(1, sizeof **module) : NULL;
  if (!*module) {
    return kInvalidImage;
  }
  **module = (loaded_module){ptx, length, NULL};
  return lc_ptx_module_create(ptx, length, &(*module)->decoded, &complaint) ? kInvalidImage : 0;
}

DRIVER(cuModuleUnload)(loaded_module *module) {
  lc_ptx_module_destroy(module->decoded);
  free(module);
  return 0;
}

DRIVER(cuModuleGetFunction)(loaded_kernel **kernel, const loaded_module *module, const char *name) {
  loaded_kernel *made = *kernel = calloc(1, sizeof *made);
  if (!made) {
    return kNoMemory;
  }
  made->module = module->decoded;
  made->name = name;
  made->parameter_count =
      lc_cuda_parameters(module->ptx, module->length, name, made->parameter_bytes, kMostParameters);
  return made->parameter_count < 0 ? kNotFound : 0;
}

DRIVER(cuFuncSetAttribute)(loaded_kernel *kernel, int attribute, int value) {
  (void)attribute;
  kernel->shared_limit = value;
  return value <= options.shared_bytes ? 0 : kInvalidValue;
}

DRIVER(cuMemAlloc_v2)(uint64_t *address, size_t bytes) {
  void *memory = buffer_count < kMostBuffers ? calloc(bytes, 1) : NULL;
  return memory ? lc_interpreted_share(address, memory, bytes) : kNoMemory;
}

DRIVER(cuMemFree_v2)(uint64_t address) {
  return buffer_at(address) == LC_SCALAR ? kInvalidValue : 0;
}

DRIVER(cuMemcpyHtoD_v2)(uint64_t address, const void *source, size_t bytes) {
  char *memory = memory_at(address, bytes);
  return source && memory && memmove(memory, source, bytes) ? 0 : kInvalidValue;
}

DRIVER(cuMemcpyDtoDAsync_v2)(uint64_t address, uint64_t source, size_t bytes, void *stream) {
  return stream == expected_stream
             ? lc_interpreted_cuMemcpyHtoD_v2(address, memory_at(source, bytes), bytes)
             : kInvalidValue;
}

DRIVER(cuStreamSynchronize)(void *stream) {
  return stream ? kInvalidValue : 0;
}

DRIVER(cuLaunchKernel)(loaded_kernel *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                       unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                       void *stream, void **parameters, void **extra) {
  lc_kernel_argument arguments[kMostParameters] = {{0}};
  bool is_valid = stream == expected_stream && !extra && shared_bytes <= kernel->shared_limit;
  for (int i = 0; i < kernel->parameter_count; i++) {
    lc_kernel_argument *each = &arguments[i];
    memcpy(&each->value, parameters[i], each->bytes = kernel->parameter_bytes[i]);
    each->buffer = buffer_at(each->value);
    is_valid &= each->buffer == LC_SCALAR || memory_at(each->value, 0);
    each->value = each->buffer == LC_SCALAR ? each->value : offset_of(each->value);
  }
  if (!is_valid || !options.threads) {
    return is_valid ? 0 : kInvalidValue;
  }
  lc_launch launch = {
      kernel->name, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes,
      arguments,    kernel->parameter_count};
  const lc_plan plan = {buffer_bytes, buffer_count, buffer_count, &launch, 1};
  lc_ptx_report report;
  if (lc_ptx_run(&kernel->module, 1, &plan, buffers, &options, &report, &complaint) != LC_OK) {
    return kFault;
  }
  if (report.verdict != LC_PTX_RAN) {
    complaint = report.reason;
  }
  return report.verdict == LC_PTX_RAN ? 0 : kFault;
}

DRIVER(cuGetErrorName)(int code, const char **name) {
  if (code != kFault) {
    lc_error_format(&complaint, "the driver's error %d", code);
  }
  *name = complaint.message;
  return 0;
}
