// The driver is opened at run time, so that the library builds and loads without CUDA.
#include <dlfcn.h>
#include <stdio.h>

#include "loopcast/device.h"

// Of CUdevice_attribute.
enum {
  kWarpSize = 10,
  kClockKhz = 13,
  kSms = 16,
  kMemoryClockKhz = 36,
  kMemoryBusBits = 37,
  kL2Bytes = 38,
  kThreadsPerSm = 39,
  kMajor = 75,
  kMinor = 76,
  kSharedBytesPerSm = 81,
  kRegistersPerSm = 82,
  kBlocksPerSm = 106,
};

// Each function gives 0 on success.
typedef struct driver {
  int (*init)(unsigned flags);
  int (*get_device)(int *device, int ordinal);
  int (*get_name)(char *name, int size, int device);
  int (*get_attribute)(int *value, int attribute, int device);
  int device;
} driver;

// It stays open, as a driver that has started threads cannot be unloaded.
static bool open_driver(driver *cuda) {
  void *library = dlopen("libcuda.so.1", RTLD_LAZY);
  if (!library) {
    return false;
  }
  *(void **)&cuda->init = dlsym(library, "cuInit");
  *(void **)&cuda->get_device = dlsym(library, "cuDeviceGet");
  *(void **)&cuda->get_name = dlsym(library, "cuDeviceGetName");
  *(void **)&cuda->get_attribute = dlsym(library, "cuDeviceGetAttribute");
  return cuda->init && cuda->get_device && cuda->get_name && cuda->get_attribute &&
         cuda->init(0) == 0 && cuda->get_device(&cuda->device, 0) == 0;
}

// 0 if the driver does not tell.
static double ask(const driver *cuda, int attribute) {
  int value = 0;
  return cuda->get_attribute(&value, attribute, cuda->device) == 0 ? value : 0;
}

static void update(double *field, double told) {
  *field = told > 0 ? told : *field;
}

bool lc_gpu_local(lc_named_gpu *found) {
  driver cuda = {0};
  lc_named_gpu local = {0};
  if (!open_driver(&cuda) || cuda.get_name(local.name, sizeof local.name - 1, cuda.device) != 0) {
    return false;
  }
  snprintf(local.arch, sizeof local.arch, "sm_%d%d", (int)ask(&cuda, kMajor) % 100,
           (int)ask(&cuda, kMinor) % 10);
  lc_gpu *gpu = &local.gpu;
  *gpu = lc_gpu_nearest(local.arch)->gpu;
  gpu->reserved_shared_bytes = lc_gpu_reserved_shared_bytes(local.arch);
  const double cache_bytes = gpu->l1_bytes - gpu->shared_bytes_per_sm;
  update(&gpu->sms, ask(&cuda, kSms));
  update(&gpu->clock_hz, 1e3 * ask(&cuda, kClockKhz));
  update(&gpu->warp_size, ask(&cuda, kWarpSize));
  update(&gpu->threads_per_sm, ask(&cuda, kThreadsPerSm));
  update(&gpu->blocks_per_sm, ask(&cuda, kBlocksPerSm));
  update(&gpu->registers_per_sm, ask(&cuda, kRegistersPerSm));
  update(&gpu->shared_bytes_per_sm, ask(&cuda, kSharedBytesPerSm));
  update(&gpu->l1_bytes, gpu->shared_bytes_per_sm + cache_bytes);
  update(&gpu->l2_bytes, ask(&cuda, kL2Bytes));
  // Memory moves data on both edges of its clock.
  update(&gpu->memory_bytes_per_second,
         2e3 * ask(&cuda, kMemoryClockKhz) * ask(&cuda, kMemoryBusBits) / 8);
  *found = local;
  return true;
}
