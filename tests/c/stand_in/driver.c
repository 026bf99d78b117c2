// A stand-in for libcuda.so.1, over the PTX interpreter, for testing what calls the driver. Its
// times are made up, and the name of its GPU says so, which keeps them out of data and weights.
//
// It refuses what the driver's documentation forbids: work with no context, a launch with more
// shared memory than was asked for, waiting during a capture, and anything after a fault or a fork.
// STAND_IN_VERSION, STAND_IN_ARCH, STAND_IN_MEMORY, STAND_IN_SMS, STAND_IN_L2 and
// STAND_IN_SLOWDOWN change the machine that it plays.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "bundle/bundle.h"
#include "bundle/gpu_probes.h"
#include "cuda/image.h"
#include "loopcast/device.h"
#include "ptx/ptx.h"

#define EXPORTED __attribute__((visibility("default"))) int

enum { kInvalidValue = 1, kNoMemory = 2, kInvalidImage = 200, kNoContext = 201, kNotFound = 500 };
enum { kNotInitialized = 3, kNotReady = 600, kIllegalAddress = 700, kForbiddenInCapture = 900 };
enum { kMostBuffers = 64, kMostArguments = 32, kBufferBits = 40, kMostFunctions = 32 };
// What the host takes for a launch, and the GPU for a unit of the interpreter's work.
static const double kLaunchSeconds = 5e-6;
static const double kSecondsAUnit = 1e-12;
// A kernel that takes more work hangs.
static const double kMostWork = 2e9;

typedef struct function {
  lc_ptx_module *module;
  char name[256];
  int parameter_bytes[kMostArguments];
  int parameter_count;
  int64_t shared_limit;
  // Timing repeats a launch thousands of times, so it is interpreted again only after a copy, or
  // with other arguments. This is a hash of both.
  uint64_t last_launch;
  double seconds;
} function;

typedef struct module {
  lc_cuda_code code;
  lc_ptx_module *decoded;
  function functions[kMostFunctions];
  int function_count;
} module;

static lc_ptx_tensor tensors[kMostBuffers];
static int64_t sizes[kMostBuffers];
static bool has_context;
static int fault;
static uint64_t epoch = 1;
static double host_clock;
static double gpu_clock;  // When all that is queued will have ended.
static double *captured;  // A graph is only its seconds.

static long setting(const char *name, long otherwise) {
  const char *text = getenv(name);
  return text ? strtol(text, NULL, 10) : otherwise;
}

static int usable(void) {
  return !has_context ? kNoContext : fault;
}

static void queue(double seconds) {
  host_clock += kLaunchSeconds;
  gpu_clock = fmax(gpu_clock, host_clock) + seconds;
}

EXPORTED cuDriverGetVersion(int *version) {
  *version = (int)setting("STAND_IN_VERSION", 13000);
  return 0;
}

EXPORTED cuInit(unsigned flags) {
  static pid_t starter;
  starter = starter ? starter : getpid();
  return flags ? kInvalidValue : starter == getpid() ? 0 : kNotInitialized;
}

EXPORTED cuGetErrorName(int code, const char **name) {
  *name = code == kIllegalAddress ? "CUDA_ERROR_ILLEGAL_ADDRESS" : NULL;
  return *name ? 0 : kInvalidValue;
}

EXPORTED cuDeviceGet(int *device, int ordinal) {
  *device = ordinal;
  return 0;
}

EXPORTED cuDeviceGetName(char *name, int size, int device) {
  snprintf(name, size, "Stand-in GPU %d (simulated)", device);
  return 0;
}

EXPORTED cuDeviceGetAttribute(int *value, int attribute, int device) {
  enum { kSms = 16, kL2Bytes = 38, kMajor = 75, kMinor = 76 };
  const int arch = (int)setting("STAND_IN_ARCH", 90);
  *value = attribute == kMajor     ? arch / 10
           : attribute == kMinor   ? arch % 10
           : attribute == kSms     ? (int)setting("STAND_IN_SMS", 0)
           : attribute == kL2Bytes ? (int)setting("STAND_IN_L2", 0)
                                   : 0;
  return device ? kInvalidValue : 0;
}

EXPORTED cuDevicePrimaryCtxRetain(void **context, int device) {
  *context = &has_context;
  return device ? kInvalidValue : 0;
}

EXPORTED cuCtxGetId(void *context, unsigned long long *id) {
  *id = 1;
  return context ? kInvalidValue : usable();
}

EXPORTED cuCtxSetCurrent(void *context) {
  has_context = context == &has_context;
  return 0;
}

// The interpreter cannot run machine code. So the source, which a bundle's cubin is named after, is
// compiled again, and must give the very same cubin.
EXPORTED cuModuleLoad(module **loaded, const char *path) {
  static lc_cuda_compiler nvrtc;
  char name[64];
  char arch[16];
  if (usable() || sscanf(path, "built/%63[^-]-%15[^-]", name, arch) != 2) {
    return usable() ? usable() : kNotFound;
  }
  module *made = calloc(1, sizeof *made);
  lc_text source = {0};
  lc_text cubin = {0};
  const lc_status read = strcmp(name, "probes") == 0
                             ? lc_read_file(LC_GPU_PROBES_PATH, &source, NULL)
                             : lc_read_stored(name, &source, NULL);
  const bool is_loaded = made && read == LC_OK && lc_read_file(path, &cubin, NULL) == LC_OK &&
                         lc_cuda_compiler_open(&nvrtc, NULL, NULL) == LC_OK &&
                         lc_cuda_compile(&nvrtc, source.data, arch, &made->code, NULL) == LC_OK &&
                         cubin.length == made->code.cubin.length &&
                         memcmp(cubin.data, made->code.cubin.data, cubin.length) == 0 &&
                         lc_ptx_module_create(made->code.ptx.data, made->code.ptx.length,
                                              &made->decoded, NULL) == LC_OK;
  free(source.data);
  free(cubin.data);
  *loaded = made;
  return is_loaded ? 0 : kInvalidImage;
}

// As TVM loads a library's image. Like the driver, it finds the size in the image itself.
EXPORTED cuModuleLoadData(module **loaded, const char *image) {
  size_t length = 0;
  const char *ptx = lc_cuda_find_ptx(image, lc_cuda_image_bytes(image), &length);
  module *made = *loaded = ptx && !usable() ? calloc(1, sizeof *made) : NULL;
  if (!made) {
    return usable() ? usable() : kInvalidImage;
  }
  lc_text_add_bytes(&made->code.ptx, ptx, length);
  return lc_ptx_module_create(ptx, length, &made->decoded, NULL) == LC_OK ? 0 : kNoMemory;
}

EXPORTED cuModuleUnload(module *loaded) {
  lc_ptx_module_destroy(loaded->decoded);
  lc_cuda_code_release(&loaded->code);
  free(loaded);
  return 0;
}

EXPORTED cuModuleGetFunction(function **found, module *loaded, const char *name) {
  for (*found = loaded->functions; *found < loaded->functions + loaded->function_count; ++*found) {
    if (strcmp((*found)->name, name) == 0) {
      return usable();
    }
  }
  if (loaded->function_count == kMostFunctions) {
    return kNotFound;
  }
  function *made = *found = &loaded->functions[loaded->function_count];
  *made = (function){loaded->decoded, .shared_limit = LC_STATIC_SHARED_BYTES};
  snprintf(made->name, sizeof made->name, "%s", name);
  made->parameter_count = lc_cuda_parameters(loaded->code.ptx.data, loaded->code.ptx.length, name,
                                             made->parameter_bytes, kMostArguments);
  if (made->parameter_count < 0) {
    return kNotFound;
  }
  loaded->function_count++;
  return usable();
}

static int64_t block_shared_bytes(void) {
  char arch[32];
  snprintf(arch, sizeof arch, "sm_%ld", setting("STAND_IN_ARCH", 90));
  return (int64_t)lc_gpu_block_shared_bytes(arch);
}

EXPORTED cuFuncSetAttribute(function *kernel, int attribute, int value) {
  enum { kMostDynamicSharedBytes = 8 };
  kernel->shared_limit = value;
  return attribute == kMostDynamicSharedBytes && value <= block_shared_bytes() ? 0 : kInvalidValue;
}

EXPORTED cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  int slot = 0;
  while (slot < kMostBuffers && tensors[slot].data) {
    slot++;
  }
  if (usable() || !bytes) {
    return usable() ? usable() : kInvalidValue;
  }
  if (slot == kMostBuffers || (long)bytes > setting("STAND_IN_MEMORY", 1L << 30)) {
    return kNoMemory;
  }
  tensors[slot] = (lc_ptx_tensor){calloc(bytes, 1), .element_bytes = 1};
  sizes[slot] = (int64_t)bytes;
  *address = (uint64_t)(slot + 1) << kBufferBits;
  return tensors[slot].data ? 0 : kNoMemory;
}

static int slot_of(uint64_t address) {
  const uint64_t slot = (address >> kBufferBits) - 1;
  return slot < kMostBuffers && tensors[slot].data ? (int)slot : LC_SCALAR;
}

EXPORTED cuMemFree_v2(uint64_t address) {
  const int slot = slot_of(address);
  if (slot == LC_SCALAR) {
    return kInvalidValue;
  }
  free(tensors[slot].data);
  tensors[slot] = (lc_ptx_tensor){0};
  sizes[slot] = 0;
  return 0;
}

// Copies `bytes` to or from the buffer; or, with neither, fills it.
static int transfer(uint64_t address, const void *from, void *to, int value, size_t bytes) {
  const int slot = slot_of(address);
  const uint64_t offset = address % (1ULL << kBufferBits);
  if (usable() || captured || slot == LC_SCALAR || (int64_t)(offset + bytes) > sizes[slot]) {
    return usable() ? usable() : captured ? kForbiddenInCapture : kInvalidValue;
  }
  epoch++;
  char *own = (char *)tensors[slot].data + offset;
  if (to || from) {
    memcpy(to ? to : own, to ? own : from, bytes);
  } else {
    memset(own, value, bytes);
  }
  return 0;
}

EXPORTED cuMemcpyHtoD_v2(uint64_t address, const void *source, size_t bytes) {
  return transfer(address, source, NULL, 0, bytes);
}

EXPORTED cuMemcpyDtoH_v2(void *destination, uint64_t address, size_t bytes) {
  return transfer(address, NULL, destination, 0, bytes);
}

EXPORTED cuMemcpyDtoDAsync_v2(uint64_t address, uint64_t source, size_t bytes, void *stream) {
  void *passing = stream == &gpu_clock || !stream ? malloc(bytes) : NULL;
  int failed = passing ? transfer(source, NULL, passing, 0, bytes) : kInvalidValue;
  failed = failed ? failed : transfer(address, passing, NULL, 0, bytes);
  free(passing);
  return failed;
}

EXPORTED cuMemsetD8_v2(uint64_t address, unsigned char value, size_t bytes) {
  return transfer(address, NULL, NULL, value, bytes);
}

static void interpret(function *kernel, lc_launch launch, void **parameters) {
  lc_kernel_argument arguments[kMostArguments] = {{0}};
  int count = kMostBuffers;
  while (count > 0 && !tensors[count - 1].data) {
    count--;
  }
  for (int i = 0; i < kernel->parameter_count; i++) {
    lc_kernel_argument *each = &arguments[i];
    memcpy(&each->value, parameters[i], each->bytes = kernel->parameter_bytes[i]);
    each->buffer = slot_of(each->value);
    each->value &= each->buffer == LC_SCALAR ? UINT64_MAX : (1ULL << kBufferBits) - 1;
  }
  launch.arguments = arguments;
  const lc_plan plan = {sizes, count, count, &launch, 1};
  const lc_ptx_options options = {INFINITY, 0, kMostWork, block_shared_bytes(), .threads = 1};
  lc_ptx_report report;
  if (lc_ptx_run(&kernel->module, 1, &plan, tensors, &options, &report, NULL) != LC_OK) {
    abort();
  }
  if (report.verdict != LC_PTX_RAN) {
    fprintf(stderr, "stand-in: %s\n", report.reason.message);
    fault = kIllegalAddress;
  }
  while (report.verdict == LC_PTX_UNJUDGED) {
    pause();
  }
  kernel->seconds = kSecondsAUnit * (double)setting("STAND_IN_SLOWDOWN", 1) * report.work;
}

// With no kernel, it plays one of `grid_x` nanoseconds.
EXPORTED cuLaunchKernel(function *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        void *stream, void **parameters, void **extra) {
  if (usable() || extra || (stream != &gpu_clock && (stream || captured)) ||
      (kernel && shared_bytes > kernel->shared_limit)) {
    return usable() ? usable() : kInvalidValue;
  }
  uint64_t launch = epoch;
  for (int i = 0; kernel && i < kernel->parameter_count; i++) {
    uint64_t value = 0;
    memcpy(&value, parameters[i], kernel->parameter_bytes[i]);
    launch = lc_hash_mix(launch, value);
  }
  if (kernel && kernel->last_launch != launch) {
    kernel->last_launch = launch;
    interpret(kernel,
              (lc_launch){kernel->name,
                          {grid_x, grid_y, grid_z},
                          {block_x, block_y, block_z},
                          shared_bytes,
                          NULL,
                          kernel->parameter_count},
              parameters);
  }
  const double seconds = kernel ? kernel->seconds : 1e-9 * grid_x;
  if (captured) {
    *captured += seconds;
  } else {
    queue(seconds);
  }
  return 0;  // A fault shows only in later calls.
}

// The start of CUlaunchConfig.
typedef struct configuration {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  void *stream;
} configuration;

EXPORTED cuLaunchKernelEx(const configuration *launch, function *kernel, void **parameters,
                          void **extra) {
  return cuLaunchKernel(kernel, launch->grid[0], launch->grid[1], launch->grid[2], launch->block[0],
                        launch->block[1], launch->block[2], launch->shared_bytes, launch->stream,
                        parameters, extra);
}

EXPORTED cuStreamCreate(void **stream, unsigned flags) {
  *stream = &gpu_clock;
  return flags ? kInvalidValue : usable();
}

EXPORTED cuStreamDestroy_v2(void *stream) {
  return stream == &gpu_clock ? 0 : kInvalidValue;
}

EXPORTED cuStreamSynchronize(void *stream) {
  host_clock = fmax(host_clock, gpu_clock);
  return captured                          ? kForbiddenInCapture
         : stream == &gpu_clock || !stream ? usable()
                                           : kInvalidValue;
}

EXPORTED cuEventCreate(double **event, unsigned flags) {
  *event = calloc(1, sizeof **event);
  return flags ? kInvalidValue : usable();
}

EXPORTED cuEventDestroy_v2(double *event) {
  free(event);
  return 0;
}

EXPORTED cuEventRecord(double *event, void *stream) {
  *event = fmax(gpu_clock, host_clock);
  return captured ? kForbiddenInCapture : stream == &gpu_clock ? usable() : kInvalidValue;
}

EXPORTED cuEventElapsedTime(float *milliseconds, const double *start, const double *end) {
  *milliseconds = (float)(1e3 * (*end - *start));
  return *end > host_clock ? kNotReady : usable();
}

EXPORTED cuStreamBeginCapture_v2(void *stream, int mode) {
  if (captured || stream != &gpu_clock || mode < 0 || mode > 2 || getenv("STAND_IN_NO_GRAPHS")) {
    return kInvalidValue;
  }
  captured = calloc(1, sizeof *captured);
  return usable();
}

EXPORTED cuStreamEndCapture(void *stream, double **graph) {
  *graph = captured;
  captured = NULL;
  return *graph && stream == &gpu_clock ? usable() : kInvalidValue;
}

EXPORTED cuGraphInstantiateWithFlags(double **runnable, const double *graph, uint64_t flags) {
  *runnable = malloc(sizeof **runnable);
  if (!*runnable) {
    return kNoMemory;
  }
  **runnable = *graph;
  return flags ? kInvalidValue : usable();
}

EXPORTED cuGraphLaunch(const double *runnable, void *stream) {
  queue(*runnable);
  return stream == &gpu_clock ? usable() : kInvalidValue;
}

EXPORTED cuGraphDestroy(double *graph) {
  free(graph);
  return 0;
}

EXPORTED cuGraphExecDestroy(double *runnable) {
  free(runnable);
  return 0;
}
