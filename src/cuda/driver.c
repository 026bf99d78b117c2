#include "cuda/driver.h"

#include <dlfcn.h>

#include "base/error.h"

enum { kOldestVersion = 12000 };

lc_status lc_cuda_check(const lc_cuda_driver *cuda, int code, const char *action, lc_error *error) {
  const char *name = NULL;
  if (code == 0) {
    return LC_OK;
  }
  cuda->error_name(code, &name);
  return LC_FAIL(error, LC_IO, "%s (%d) in %s", name ? name : "a CUDA error", code, action);
}

static lc_status find_functions(lc_cuda_driver *cuda, lc_error *error) {
  // It stays open, as a driver that has started threads cannot be unloaded.
  void *library = dlopen("libcuda.so.1", RTLD_LAZY);
  int (*get_version)(int *version) = NULL;
  *(void **)&get_version = library ? dlsym(library, "cuDriverGetVersion") : NULL;
  if (!get_version || get_version(&cuda->version)) {
    return LC_FAIL(error, LC_IO, "there is no NVIDIA driver here (libcuda.so.1)");
  }
  if (cuda->version < kOldestVersion) {
    return LC_FAIL(error, LC_IO,
                   "the NVIDIA driver here is for CUDA %d.%d; one for CUDA 12 (525 or later) is "
                   "needed",
                   cuda->version / 1000, cuda->version % 1000 / 10);
  }
  const char *missing = NULL;
#define LC_FIND_FUNCTION(name, symbol, parameters) \
  *(void **)&cuda->name = dlsym(library, #symbol); \
  missing = cuda->name ? missing : #symbol;
  LC_CUDA_FUNCTIONS(LC_FIND_FUNCTION)
  return missing ? LC_FAIL(error, LC_IO, "the NVIDIA driver here lacks %s", missing) : LC_OK;
}

lc_status lc_cuda_driver_open(lc_cuda_driver *cuda, lc_error *error) {
  *cuda = (lc_cuda_driver){0};
  LC_TRY(find_functions(cuda, error));
  lc_error cause;
  if (lc_cuda_check(cuda, cuda->init(0), "init", &cause) != LC_OK) {
    return LC_FAIL(error, LC_IO, "the NVIDIA driver finds no GPU: %s", cause.message);
  }
  int device = 0;
  void *context = NULL;
  LC_TRY(LC_CUDA(cuda, get_device, &device, 0));
  LC_TRY(LC_CUDA(cuda, retain_context, &context, device));
  LC_TRY(LC_CUDA(cuda, set_context, context));
  LC_TRY(LC_CUDA(cuda, create_stream, &cuda->stream, 0));
  LC_TRY(LC_CUDA(cuda, create_event, &cuda->start, 0));
  return LC_CUDA(cuda, create_event, &cuda->end, 0);
}

void lc_cuda_driver_close(lc_cuda_driver *cuda) {
  if (cuda->end) {
    cuda->destroy_event(cuda->end);
  }
  if (cuda->start) {
    cuda->destroy_event(cuda->start);
  }
  if (cuda->stream) {
    cuda->destroy_stream(cuda->stream);
  }
  *cuda = (lc_cuda_driver){0};
}
