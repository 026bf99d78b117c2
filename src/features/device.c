#include "loopcast/device.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#define LC_CHECK_FIELD(name, least)                                                          \
  if (!(device->name >= (least) && device->name <= 1e15)) {                                  \
    return LC_FAIL(error, LC_INVALID, "the device's " #name " is %g; it must be %d to 1e15", \
                   device->name, least);                                                     \
  }

#define LC_CHECK_COST(name, least)                                                \
  if (device->costs.name != 0 && !lc_is_credible_cost(device->costs.name)) {      \
    return LC_FAIL(error, LC_INVALID,                                             \
                   "the device's " #name " takes %g ns; it must be 0.001 to 1e6", \
                   1e9 * device->costs.name);                                     \
  }

bool lc_is_credible_cost(double seconds) {
  return seconds >= 1e-12 && seconds <= 1e-3;
}

static lc_status check_cpu(const lc_cpu *device, lc_error *error) {
  LC_CPU_FIELDS(LC_CHECK_FIELD)
  LC_CPU_COSTS(LC_CHECK_COST)
  return LC_OK;
}

static lc_status check_gpu(const lc_gpu *device, lc_error *error) {
  LC_GPU_FIELDS(LC_CHECK_FIELD)
  LC_GPU_COSTS(LC_CHECK_COST)
  if (device->warp_size != 32 && device->warp_size != LC_MAX_WARP) {
    return LC_FAIL(error, LC_INVALID, "the device's warp_size is %g; it must be 32 or 64",
                   device->warp_size);
  }
  return LC_OK;
}

lc_status lc_device_check(const lc_device *device, lc_error *error) {
  return device->kind == LC_CPU ? check_cpu(&device->cpu, error) : check_gpu(&device->gpu, error);
}

// What follows the number, as in sm_90a, marks a variant of the same hardware.
static double arch_number(const char *arch) {
  return strtod(arch + strcspn(arch, "0123456789"), NULL);
}

static bool is_nvidia(const char *arch) {
  return strncmp(arch, "sm_", strlen("sm_")) == 0;
}

// Such chips have fast float64 units, and the largest tensor cores and shared memories. Their
// numbers end in 0 up to sm_100, and sm_103 is a variant of that. Graphics chips start at sm_120.
static bool is_for_data_centres(const char *arch) {
  const double number = arch_number(arch);
  return is_nvidia(arch) && number < 110 && (number >= 100 || number <= 37 || !fmod(number, 10));
}

const lc_named_gpu *lc_gpu_nearest(const char *arch) {
  const bool is_amd = strncmp(arch, "gfx", strlen("gfx")) == 0;
  const char *wanted = is_amd || is_nvidia(arch) ? arch : "sm_80";
  const lc_named_gpu *nearest = lc_gpu_table;
  double least = INFINITY;
  for (const lc_named_gpu *entry = lc_gpu_table; entry < lc_gpu_table + lc_gpu_table_size;
       entry++) {
    const double gap = fabs(arch_number(entry->arch) - fmin(arch_number(wanted), 1e6));
    if (entry->arch[0] == wanted[0] && gap < least &&
        is_for_data_centres(entry->arch) == is_for_data_centres(wanted)) {
      nearest = entry;
      least = gap;
    }
  }
  return nearest;
}

double lc_gpu_reserved_shared_bytes(const char *arch) {
  return is_nvidia(arch) && arch_number(arch) >= 80 ? 1024 : 0;
}

double lc_gpu_block_shared_bytes(const char *arch) {
  if (is_nvidia(arch) && arch_number(arch) < 70) {
    return LC_STATIC_SHARED_BYTES;
  }
  const lc_gpu *gpu = &lc_gpu_nearest(arch)->gpu;
  return gpu->shared_bytes_per_sm - gpu->reserved_shared_bytes;
}
