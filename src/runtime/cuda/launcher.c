// Launches a fixed list of kernels on the caller's stream. An export for CUDA is this text, and
// then its tables. It is both C and C++, and declares what it needs of NVIDIA's driver itself.
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef LC_LAUNCHER
#define LC_LAUNCHER extern
#endif

#ifdef __cplusplus
extern "C" {
#endif
int cuCtxGetId(void *context, unsigned long long *id);
int cuModuleLoadData(void **module, const void *image);
int cuModuleUnload(void *module);
int cuModuleGetFunction(void **function, void *module, const char *name);
int cuFuncSetAttribute(void *function, int attribute, int value);
int cuMemAlloc_v2(uint64_t *address, size_t bytes);
int cuMemFree_v2(uint64_t address);
int cuMemcpyHtoD_v2(uint64_t address, const void *source, size_t bytes);
int cuMemcpyDtoDAsync_v2(uint64_t address, uint64_t source, size_t bytes, void *stream);
int cuStreamSynchronize(void *stream);
int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void *stream, void **parameters, void **extra);
int cuGetErrorName(int code, const char **name);
#ifdef __cplusplus
}
#endif

// As lc_run_status.
enum { kLaunched, kWrongArgument, kWrongValue, kWrongDevice, kNoMemory, kFailed };
// The driver's.
enum { kOutOfMemory = 2, kNoBinaryForGpu = 209, kMostDynamicSharedBytes = 8 };
enum { kTensorAlignment = 16, kWorkspaceAlignment = 256, kMostParameters = 512 };
// An operand's base, if it is not the number of one of the caller's tensors.
enum { kNumber = -3, kWeights, kWorkspace };
enum { kCopy = -1 };

typedef struct lc_gpu_operand {
  int base;
  uint64_t value;  // An offset from the base, or a number's bits.
} lc_gpu_operand;

typedef struct lc_gpu_kernel {
  int image;
  const char *name;
  unsigned most_shared_bytes;
} lc_gpu_kernel;

typedef struct lc_gpu_step {
  int kernel;  // Or kCopy, whose operands are the destination, the source and the bytes.
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  int operand_count;  // They follow those of the step before.
} lc_gpu_step;

typedef struct lc_gpu_tensor {
  const char *name;
  uint64_t bytes;
  int is_written;
} lc_gpu_tensor;

typedef struct lc_gpu_export {
  const char *const *images;
  int image_count;
  const lc_gpu_kernel *kernels;
  int kernel_count;
  const lc_gpu_step *steps;
  int step_count;
  const lc_gpu_operand *operands;
  const lc_gpu_tensor *tensors;
  int tensor_count;
  const char *weights;
  size_t weight_bytes;
  size_t workspace_bytes;  // With room to align it, unless it is 0.
} lc_gpu_export;

// What one context has of the export.
typedef struct lc_gpu_copy {
  struct lc_gpu_copy *next;
  unsigned long long context;
  uint64_t weights;
  void **modules;
  void **functions;
} lc_gpu_copy;

static pthread_mutex_t copies_lock = PTHREAD_MUTEX_INITIALIZER;
static lc_gpu_copy *copies;
static __thread int last_status;
static __thread char last_message[256];

static int refuse(int status, const char *subject, const char *fault) {
  snprintf(last_message, sizeof last_message, "%s %s.", subject, fault);
  last_status = status;
  return status;
}

static int driver_failure(const char *doing, int code) {
  const char *name = NULL;
  const int status = code == kOutOfMemory      ? kNoMemory
                     : code == kNoBinaryForGpu ? kWrongDevice
                                               : kFailed;
  return refuse(status, doing, !cuGetErrorName(code, &name) && name ? name : "an unknown error");
}

// Gives the driver's code.
static int fill_copy(const lc_gpu_export *self, lc_gpu_copy *copy) {
  int code = 0;
  for (int i = 0; !code && i < self->image_count; i++) {
    code = cuModuleLoadData(&copy->modules[i], self->images[i]);
  }
  for (int i = 0; !code && i < self->kernel_count; i++) {
    const lc_gpu_kernel *each = &self->kernels[i];
    code = cuModuleGetFunction(&copy->functions[i], copy->modules[each->image], each->name);
    if (!code && each->most_shared_bytes) {
      code = cuFuncSetAttribute(copy->functions[i], kMostDynamicSharedBytes,
                                (int)each->most_shared_bytes);
    }
  }
  if (!code && self->weight_bytes) {
    code = cuMemAlloc_v2(&copy->weights, self->weight_bytes);
    code = code ? code : cuMemcpyHtoD_v2(copy->weights, self->weights, self->weight_bytes);
    // The copy may still be under way, and the caller's stream need not wait for the default one.
    code = code ? code : cuStreamSynchronize(NULL);
  }
  return code;
}

static int add_copy(const lc_gpu_export *self, unsigned long long context) {
  const size_t handles = (size_t)self->image_count + (size_t)self->kernel_count;
  lc_gpu_copy *copy = (lc_gpu_copy *)calloc(1, sizeof *copy + handles * sizeof(void *));
  if (!copy) {
    return kOutOfMemory;
  }
  copy->context = context;
  copy->modules = (void **)(copy + 1);
  copy->functions = copy->modules + self->image_count;
  const int code = fill_copy(self, copy);
  if (!code) {
    copy->next = copies;
    copies = copy;
    return 0;
  }
  for (int i = 0; i < self->image_count && copy->modules[i]; i++) {
    cuModuleUnload(copy->modules[i]);
  }
  if (copy->weights) {
    cuMemFree_v2(copy->weights);
  }
  free(copy);
  return code;
}

// A context's number is never used again, as its address may be.
static int find_copy(const lc_gpu_export *self, const lc_gpu_copy **found) {
  unsigned long long context = 0;
  int code = cuCtxGetId(NULL, &context);
  if (code) {
    return driver_failure("This thread has no CUDA context. Call cudaSetDevice first:", code);
  }
  pthread_mutex_lock(&copies_lock);
  const lc_gpu_copy *copy = copies;
  while (copy && copy->context != context) {
    copy = copy->next;
  }
  code = copy ? 0 : add_copy(self, context);
  *found = copy ? copy : copies;
  pthread_mutex_unlock(&copies_lock);
  return code ? driver_failure("It cannot be loaded:", code) : (int)kLaunched;
}

static int share_bytes(uint64_t one, uint64_t bytes, uint64_t other, uint64_t other_bytes) {
  return bytes && other_bytes && (one < other ? other - one < bytes : one - other < other_bytes);
}

static int check_tensors(const lc_gpu_export *self, const uint64_t *tensors, uint64_t workspace) {
  if (self->workspace_bytes && !workspace) {
    return refuse(kWrongArgument, "The workspace", "is a null pointer");
  }
  for (int i = 0; i < self->tensor_count; i++) {
    const lc_gpu_tensor *each = &self->tensors[i];
    int overlaps = share_bytes(tensors[i], each->bytes, workspace, self->workspace_bytes);
    for (int j = 0; each->is_written && j < self->tensor_count; j++) {
      overlaps |=
          j != i && share_bytes(tensors[i], each->bytes, tensors[j], self->tensors[j].bytes);
    }
    const char *fault = each->bytes && !tensors[i]      ? "is a null pointer"
                        : tensors[i] % kTensorAlignment ? "is not aligned to 16 bytes"
                        : overlaps                      ? "overlaps another argument"
                                                        : NULL;
    if (fault) {
      return refuse(kWrongArgument, each->name, fault);
    }
  }
  return kLaunched;
}

static int perform_step(const lc_gpu_step *step, const lc_gpu_copy *copy, uint64_t *values,
                        void *stream) {
  if (step->kernel == kCopy) {
    return cuMemcpyDtoDAsync_v2(values[0], values[1], values[2], stream);
  }
  void *parameters[kMostParameters];
  for (int i = 0; i < step->operand_count; i++) {
    parameters[i] = &values[i];
  }
  return cuLaunchKernel(copy->functions[step->kernel], step->grid[0], step->grid[1], step->grid[2],
                        step->block[0], step->block[1], step->block[2], step->shared_bytes, stream,
                        parameters, NULL);
}

LC_LAUNCHER int lc_gpu_run(const lc_gpu_export *self, const uint64_t *tensors, uint64_t workspace,
                           void *stream) {
  const lc_gpu_copy *copy = NULL;
  if (check_tensors(self, tensors, workspace) || find_copy(self, &copy) || !copy) {
    return last_status;
  }
  workspace += -workspace % kWorkspaceAlignment;
  const lc_gpu_operand *operand = self->operands;
  uint64_t values[kMostParameters] = {0};
  for (const lc_gpu_step *step = self->steps; step < self->steps + self->step_count; step++) {
    for (int i = 0; i < step->operand_count; i++, operand++) {
      values[i] = operand->value + (operand->base == kNumber      ? 0
                                    : operand->base == kWeights   ? copy->weights
                                    : operand->base == kWorkspace ? workspace
                                                                  : tensors[operand->base]);
    }
    const int code = perform_step(step, copy, values, stream);
    if (code) {
      return driver_failure("A launch fails:", code);
    }
  }
  return kLaunched;
}

LC_LAUNCHER const char *lc_gpu_message(int status) {
  static const char *const kMessages[] = {"There is no error.",
                                          "A pointer is wrong.",
                                          "An input holds a value that is not allowed.",
                                          "This GPU cannot run the kernels.",
                                          "There is not enough memory.",
                                          "The driver failed."};
  if (status < kLaunched || status > kFailed) {
    return "That is no status of this library.";
  }
  return status && status == last_status ? last_message : kMessages[status];
}
