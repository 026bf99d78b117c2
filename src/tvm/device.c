#include "tvm/device.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tvm/reflect.h"

static bool has_text(TVMFFIAny map, const char *key, const char *text) {
  const TVMFFIAny value = lc_tvm_lookup(map, key);
  return strcmp(lc_ffi_as_text(&value), text) == 0;
}

static lc_device read_description(TVMFFIAny description) {
  lc_device device = {.kind = has_text(description, "kind", "gpu") ? LC_GPU : LC_CPU};
#define LC_READ_CPU_FIELD(name, least) device.cpu.name = lc_tvm_number(description, #name);
#define LC_READ_GPU_FIELD(name, least) device.gpu.name = lc_tvm_number(description, #name);
  if (device.kind == LC_GPU) {
    LC_GPU_FIELDS(LC_READ_GPU_FIELD)
    const TVMFFIAny arch = lc_tvm_lookup(description, "arch");
    device.gpu.reserved_shared_bytes = lc_gpu_reserved_shared_bytes(lc_ffi_as_text(&arch));
  } else {
    LC_CPU_FIELDS(LC_READ_CPU_FIELD)
    device.cpu.threads = 1;
  }
  const TVMFFIAny costs = lc_tvm_lookup(description, "calibration");
#define LC_READ_CPU_COST(name, least) device.cpu.costs.name = 1e-9 * lc_tvm_number(costs, #name);
#define LC_READ_GPU_COST(name, least) device.gpu.costs.name = 1e-9 * lc_tvm_number(costs, #name);
  if (costs.type_index == kTVMFFIMap && device.kind == LC_GPU) {
    LC_GPU_COSTS(LC_READ_GPU_COST)
  } else if (costs.type_index == kTVMFFIMap) {
    LC_CPU_COSTS(LC_READ_CPU_COST)
  }
  return device;
}

lc_status lc_device_source_init(lc_device_source *source, TVMFFIAny description, lc_error *error) {
  LC_TRY(lc_reflect_init(error));
  const bool is_given = description.type_index == kTVMFFIMap;
  const lc_device hardware =
      is_given ? read_description(description) : (lc_device){.cpu = lc_cpu_local()};
  // The kind "local" is this machine's CPU, which still gives way to a GPU's target.
  const bool is_described = is_given && !has_text(description, "kind", "local");
  *source = (lc_device_source){is_described, hardware, {0}, hardware};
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
static lc_status narrow_vectors(TVMFFIAny target, lc_cpu *cpu, lc_error *error) {
  bool has = true;
  if (cpu->vector_bytes > 32) {
    LC_TRY(has_feature(target, "avx512f", &has, error));
    cpu->vector_bytes = has ? cpu->vector_bytes : 32;
    cpu->vector_registers = has ? cpu->vector_registers : 16;
  }
  if (cpu->vector_bytes == 32) {
    LC_TRY(has_feature(target, "avx", &has, error));
    cpu->vector_bytes = has ? 32 : 16;
  }
  return LC_OK;
}

// A Target forgets its tag, so only the architecture is left to go by.
static lc_gpu find_gpu(const char *kind, TVMFFIAny attributes) {
  static _Atomic(const lc_named_gpu *) last_assumed;
  const bool is_cuda = strcmp(kind, "cuda") == 0;
  const TVMFFIAny field = lc_tvm_lookup(attributes, is_cuda ? "arch" : "mcpu");
  const char *arch = lc_ffi_as_text(&field);
  const lc_named_gpu *nearest = lc_gpu_nearest(arch);
  lc_named_gpu local;
  if (is_cuda && lc_gpu_local(&local) && lc_gpu_nearest(local.arch) == nearest) {
    return local.gpu;
  }
  if (atomic_exchange(&last_assumed, nearest) != nearest) {
    fprintf(stderr,
            "loopcast: no GPU here fits the %s target, so the model takes it for %s. "
            "Name a device to choose another.\n",
            *arch ? arch : kind, nearest->name);
  }
  return nearest->gpu;
}

static lc_status device_under(const lc_device_source *source, TVMFFIAny target, lc_device *device,
                              lc_error *error) {
  const TVMFFIAny name = LC_GET(LC_GET(target, TARGET, kind), TARGET_KIND, name);
  const TVMFFIAny attributes = LC_GET(target, TARGET, attrs);
  const char *kind = lc_ffi_as_text(&name);
  const bool is_gpu = lc_tvm_number(attributes, "max_num_threads") > 0;
  if (source->is_described && is_gpu != (device->kind == LC_GPU)) {
    return LC_FAIL(error, LC_INVALID, "the device is a %s, which does not fit a %s target",
                   is_gpu ? "CPU" : "GPU", kind);
  }
  if (is_gpu) {
    if (!source->is_described) {
      *device = (lc_device){.kind = LC_GPU, .gpu = find_gpu(kind, attributes)};
    }
    return LC_OK;
  }
  const double cores = lc_tvm_number(attributes, "num-cores");
  device->cpu.threads = cores > 1 ? cores : 1;
  return strcmp(kind, "llvm") == 0 ? narrow_vectors(target, &device->cpu, error) : LC_OK;
}

lc_status lc_device_source_aim(lc_device_source *source, TVMFFIAny target, lc_error *error) {
  if (target.v_obj == source->target.v_obj) {
    return LC_OK;
  }
  lc_device device = source->hardware;
  if (lc_tvm_type_of(target) == LC_TVM_TARGET) {
    LC_TRY(device_under(source, target, &device, error));
    TVMFFIObjectIncRef(target.v_obj);
  } else if (target.type_index != kTVMFFINone) {
    return LC_FAIL(error, LC_INVALID, "expected a Target");
  }
  lc_ffi_release(&source->target);
  source->target = target;
  source->device = device;
  return LC_OK;
}

// (description): refuses a wrong one
LC_EXPORT(check_device, 1) {
  lc_device_source source;
  return lc_device_source_init(&source, args[0], error);
}

#define LC_PAIR(name, least) lc_ffi_text(#name), lc_ffi_float(device.name),

// () -> {field: number}, of this machine's CPU
LC_EXPORT(local_device, 0) {
  const lc_cpu device = lc_cpu_local();
  TVMFFIAny pairs[] = {LC_CPU_FIELDS(LC_PAIR)};
  return lc_ffi_make_map(pairs, LC_COUNT_OF(pairs), result, error);
}

// (seconds to take) -> {cost: nanoseconds}, of this machine's CPU
LC_EXPORT(calibrate, 1) {
  lc_cpu device = lc_cpu_local();
  LC_TRY(lc_cpu_calibrate(&device, lc_ffi_as_number(&args[0]), error));
#define LC_COST_PAIR(name, least) lc_ffi_text(#name), lc_ffi_float(1e9 * device.costs.name),
  TVMFFIAny pairs[] = {LC_CPU_COSTS(LC_COST_PAIR)};
  return lc_ffi_make_map(pairs, LC_COUNT_OF(pairs), result, error);
}

static lc_status export_gpu(const lc_named_gpu *named, TVMFFIAny *result, lc_error *error) {
  const lc_gpu device = named->gpu;
  TVMFFIAny pairs[] = {lc_ffi_text("name"), lc_ffi_text(named->name), lc_ffi_text("arch"),
                       lc_ffi_text(named->arch), LC_GPU_FIELDS(LC_PAIR)};
  return lc_ffi_make_map(pairs, LC_COUNT_OF(pairs), result, error);
}

// () -> {field: value}, or None
LC_EXPORT(local_gpu, 0) {
  lc_named_gpu local;
  return lc_gpu_local(&local) ? export_gpu(&local, result, error) : LC_OK;
}

// (arch) -> {field: value}
LC_EXPORT(nearest_gpu, 1) {
  return export_gpu(lc_gpu_nearest(lc_ffi_as_text(&args[0])), result, error);
}

// (arch) -> bytes
LC_EXPORT(block_shared_bytes, 1) {
  *result = lc_ffi_float(lc_gpu_block_shared_bytes(lc_ffi_as_text(&args[0])));
  return LC_OK;
}

// () -> [{field: value}]
LC_EXPORT(gpu_table, 0) {
  TVMFFIAny *entries = calloc(lc_gpu_table_size, sizeof *entries);
  if (!entries) {
    return LC_OUT_OF_MEMORY(error);
  }
  lc_status status = LC_OK;
  for (int i = 0; status == LC_OK && i < lc_gpu_table_size; i++) {
    status = export_gpu(&lc_gpu_table[i], &entries[i], error);
  }
  status = status == LC_OK ? lc_ffi_make_list(entries, lc_gpu_table_size, result, error) : status;
  lc_ffi_release_all(entries, lc_gpu_table_size);
  free(entries);
  return status;
}
