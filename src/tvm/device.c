#include "tvm/device.h"

#include <string.h>

#include "tvm/reflect.h"

// With no GPU terms yet, a GPU is a CPU of this many threads. That keeps scores finite and favours
// schedules that bind threads at all; it does not rank them.
static const double kGpuThreads = 4096;

lc_status lc_device_source_init(lc_device_source *source, TVMFFIAny description, lc_error *error) {
  LC_TRY(lc_reflect_init(error));
  lc_device hardware = {0};
  if (description.type_index == kTVMFFIMap) {
#define LC_READ_FIELD(name)                                 \
  const TVMFFIAny name = lc_tvm_lookup(description, #name); \
  hardware.name = lc_ffi_as_number(&(name));
    LC_DEVICE_FIELDS(LC_READ_FIELD)
#undef LC_READ_FIELD
    hardware.threads = 1;
  } else {
    hardware = lc_device_local();
  }
  *source = (lc_device_source){.hardware = hardware, .device = hardware};
  return lc_device_check(&hardware, error);
}

void lc_device_source_release(lc_device_source *source) {
  lc_ffi_release(&source->target);
}

static lc_status has_feature(TVMFFIAny target, const char *feature, bool *has, lc_error *error) {
  TVMFFIAny args[] = {lc_ffi_text(feature), target};
  TVMFFIAny result = {0};
  LC_TRY(lc_ffi_call("target.llvm_cpu_has_feature", args, 2, &result, error));
  *has = lc_ffi_as_number(&result) != 0;
  return LC_OK;
}

// An x86 target that names no CPU gets SSE code, whatever the hardware could do.
static lc_status narrow_vectors(TVMFFIAny target, lc_device *device, lc_error *error) {
  bool has = true;
  if (device->vector_bytes > 32) {
    LC_TRY(has_feature(target, "avx512f", &has, error));
    device->vector_bytes = has ? device->vector_bytes : 32;
    device->vector_registers = has ? device->vector_registers : 16;
  }
  if (device->vector_bytes == 32) {
    LC_TRY(has_feature(target, "avx", &has, error));
    device->vector_bytes = has ? 32 : 16;
  }
  return LC_OK;
}

lc_status lc_device_source_aim(lc_device_source *source, TVMFFIAny target, lc_error *error) {
  if (target.v_obj == source->target.v_obj) {
    return LC_OK;
  }
  lc_device device = source->hardware;
  bool is_gpu = false;
  if (lc_tvm_type_of(target) == LC_TVM_TARGET) {
    const TVMFFIAny kind = LC_GET(LC_GET(target, TARGET, kind), TARGET_KIND, name);
    const TVMFFIAny attributes = LC_GET(target, TARGET, attrs);
    const int64_t cores = lc_tvm_integer(lc_tvm_lookup(attributes, "num-cores"), 1);
    is_gpu = lc_tvm_integer(lc_tvm_lookup(attributes, "thread_warp_size"), 0) > 0;
    device.threads = is_gpu ? kGpuThreads : (double)(cores > 1 ? cores : 1);
    if (strcmp(lc_ffi_as_text(&kind), "llvm") == 0) {
      LC_TRY(narrow_vectors(target, &device, error));
    }
    TVMFFIObjectIncRef(target.v_obj);
  } else if (target.type_index != kTVMFFINone) {
    return LC_FAIL(error, LC_INVALID, "expected a Target");
  }
  lc_ffi_release(&source->target);
  *source = (lc_device_source){source->hardware, target, device, is_gpu};
  return LC_OK;
}

// () -> {field: number}
LC_EXPORT(local_device, 0) {
  const lc_device device = lc_device_local();
#define LC_PAIR(name) lc_ffi_text(#name), lc_ffi_float(device.name),
  TVMFFIAny pairs[] = {LC_DEVICE_FIELDS(LC_PAIR)};
#undef LC_PAIR
  return lc_ffi_make_map(pairs, LC_COUNT_OF(pairs), result, error);
}
