// Reads the device modules that TVM serializes into a library, and takes over the three calls by
// which its host code reaches the GPU.
#include "tvm/gpu_library.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/narrow.h"

// Host code gets addresses that lead nowhere, as a GPU's would. Each buffer has 2^40 of them.
enum { kBufferBits = 40, kFirstBuffer = 1 << 16, kMostLaunches = 1 << 20 };
// The places of a launch's numbers: the grid, the block, and dynamic shared memory.
enum { kBlockAxes = 3, kSharedBytes = 6, kUnknownTag };

typedef struct kernel {
  const char *name;
  DLDataType *types;
  int type_count;
  int *tags;
  int tag_count;
} kernel;

typedef struct recording {
  lc_arena *arena;
  lc_list buffers;   // Of int64_t, their sizes.
  lc_list launches;  // Of lc_launch.
} recording;

// The host code passes no context to the functions that allocate. So one thread uses this file.
static recording *present;
static lc_list opened;

typedef struct stream {
  const char *at;
  const char *end;
  bool is_short;
} stream;

static const char *take_bytes(stream *in, uint64_t count, uint64_t size) {
  in->is_short |= count > (uint64_t)(in->end - in->at) / size;
  const char *taken = in->at;
  in->at += in->is_short ? 0 : count * size;
  return in->is_short ? NULL : taken;
}

// Each counted thing takes a byte at least.
static uint64_t take_count(stream *in) {
  uint64_t count = 0;
  const char *bytes = take_bytes(in, 1, sizeof count);
  if (!in->is_short) {
    memcpy(&count, bytes, sizeof count);
  }
  in->is_short |= count > (uint64_t)(in->end - in->at);
  return in->is_short ? 0 : count;
}

static stream take_string(stream *in) {
  const uint64_t size = take_count(in);
  const char *begin = in->at;
  take_bytes(in, size, 1);
  return (stream){begin, begin + size, in->is_short};
}

static bool equals(stream text, const char *other) {
  return (size_t)(text.end - text.at) == strlen(other) &&
         memcmp(text.at, other, strlen(other)) == 0;
}

static int tag_of(stream text) {
  static const char *const kTags[] = {"blockIdx.x",
                                      "blockIdx.y",
                                      "blockIdx.z",
                                      "threadIdx.x",
                                      "threadIdx.y",
                                      "threadIdx.z",
                                      "tirx.use_dyn_shared_memory"};
  int tag = 0;
  while (tag < kUnknownTag && !equals(text, kTags[tag])) {
    tag++;
  }
  return tag;
}

static void read_kernel(stream *in, lc_gpu_library *library) {
  lc_arena *arena = &library->arena;
  const stream name = take_string(in);
  take_string(in);
  const int type_count = (int)take_count(in);
  const char *types = take_bytes(in, type_count, sizeof(DLDataType));
  const int tag_count = (int)take_count(in);
  char *text = LC_NEW(arena, char, name.end - name.at + 1);
  kernel *read = LC_NEW(arena, kernel, 1);
  const kernel filled = {text, LC_NEW(arena, DLDataType, type_count + 1), type_count,
                         LC_NEW(arena, int, tag_count + 1), tag_count};
  if (in->is_short || arena->failed) {
    return;
  }
  *read = filled;
  memcpy(text, name.at, name.end - name.at);
  memcpy(read->types, types, type_count * sizeof(DLDataType));
  for (int i = 0; i < tag_count; i++) {
    read->tags[i] = tag_of(take_string(in));
  }
  take_bytes(in, take_count(in), sizeof(int32_t));  // Which arguments are tensor maps.
  lc_list_push(&library->kernels, arena, read);
}

// The tree of imports, and then each module's kind and bytes. The library itself has no bytes.
static bool read_modules(stream *in, lc_gpu_library *library) {
  const uint64_t rows = take_count(in);
  take_bytes(in, rows, sizeof(uint64_t));
  take_bytes(in, take_count(in), sizeof(uint64_t));
  for (uint64_t module = 1; module < rows && !in->is_short; module++) {
    const stream kind = take_string(in);
    stream own = equals(kind, "_lib") ? kind : take_string(in);
    lc_device_code *code = LC_NEW(&library->arena, lc_device_code, 1);
    if (code && equals(kind, "cuda")) {
      take_string(&own);
      for (uint64_t left = take_count(&own); left; left--) {
        read_kernel(&own, library);
      }
      const stream bytes = take_string(&own);
      *code = (lc_device_code){bytes.at, (size_t)(bytes.end - bytes.at)};
      lc_list_push(&library->codes, &library->arena, code);
      in->is_short |= own.is_short;
    }
  }
  return !in->is_short;
}

static void *add_buffer(recording *state, int64_t bytes) {
  int64_t *kept = LC_NEW(state->arena, int64_t, 1);
  const uint64_t address = (uint64_t)(kFirstBuffer + state->buffers.count) << kBufferBits;
  if (kept) {
    *kept = bytes;
    lc_list_push(&state->buffers, state->arena, kept);
  }
  return (void *)(uintptr_t)address;  // NOLINT(performance-no-int-to-ptr)
}

static void *allocate_workspace(int device_type, int device, uint64_t bytes, int code, int bits) {
  (void)device;
  (void)code;
  (void)bits;
  return device_type == kDLCUDA && present ? add_buffer(present, (int64_t)bytes)
                                           : aligned_alloc(64, (bytes / 64 + 1) * 64);
}

static int free_workspace(int device_type, int device, void *workspace) {
  (void)device;
  if (device_type != kDLCUDA || !present) {
    free(workspace);
  }
  return 0;
}

// As TVM's runtime packs it. False for what is neither a buffer nor a number.
static bool pack_argument(DLDataType type, const TVMFFIAny *value, lc_kernel_argument *argument) {
  *argument = (lc_kernel_argument){LC_SCALAR, (type.bits + 7) / 8, value->v_uint64};
  if (type.code == kDLOpaqueHandle) {
    const uint64_t buffer = (value->v_uint64 >> kBufferBits) - kFirstBuffer;
    argument->buffer = (int)buffer;
    argument->value &= (1ULL << kBufferBits) - 1;
    return buffer < (uint64_t)present->buffers.count;
  }
  if (type.code == kDLFloat && type.bits == 32) {
    argument->value = lc_bits_of_float((float)value->v_float64);
  }
  return type.bits >= 32 || type.code == kDLBool || type.code == kDLInt || type.code == kDLUInt;
}

static lc_status add_launch(const kernel *launched, const TVMFFIAny *args, int count,
                            lc_error *error) {
  if (!present || count != launched->type_count + launched->tag_count ||
      present->launches.count == kMostLaunches) {
    return LC_FAIL(error, LC_INVALID, "the launch of %s cannot be recorded", launched->name);
  }
  lc_launch *launch = LC_NEW(present->arena, lc_launch, 1);
  lc_kernel_argument *arguments = LC_NEW(present->arena, lc_kernel_argument, count + 1);
  if (!launch || !arguments) {
    return LC_OUT_OF_MEMORY(error);
  }
  *launch = (lc_launch){launched->name, {1, 1, 1}, {1, 1, 1}, 0, arguments, launched->type_count};
  bool is_known = true;
  for (int i = 0; i < launched->type_count; i++) {
    is_known &= pack_argument(launched->types[i], &args[i], &arguments[i]);
  }
  for (int i = 0; i < launched->tag_count; i++) {
    const int tag = launched->tags[i];
    const int64_t value = args[launched->type_count + i].v_int64;
    is_known &= tag != kUnknownTag;
    if (tag == kSharedBytes) {
      launch->shared_bytes = value;
    } else if (tag < kSharedBytes && value) {  // TVM launches one where none is asked for.
      (tag < kBlockAxes ? launch->grid : launch->block)[tag % kBlockAxes] = value;
    }
  }
  lc_list_push(&present->launches, present->arena, launch);
  return is_known ? LC_OK
                  : LC_FAIL(error, LC_INVALID, "%s has an argument that cannot be recorded",
                            launched->name);
}

static int record_launch(void *launched, const TVMFFIAny *args, int32_t count, TVMFFIAny *result) {
  (void)result;
  lc_error error;
  return lc_ffi_raise(add_launch(launched, args, count, &error), &error);
}

static int skip_call(void *self, const TVMFFIAny *args, int32_t count, TVMFFIAny *result) {
  (void)self;
  (void)args;
  (void)count;
  (void)result;
  return 0;
}

typedef int (*look_up)(TVMFFIObjectHandle context, const char *name, TVMFFIObjectHandle *function);
static look_up look_up_in_tvm;

static int look_up_function(TVMFFIObjectHandle context, const char *name,
                            TVMFFIObjectHandle *function) {
  if (strcmp(name, "__tvm_set_device") == 0) {
    return TVMFFIFunctionCreate(NULL, skip_call, NULL, function);
  }
  for (int i = 0; i < opened.count; i++) {
    const lc_gpu_library *library = opened.items[i];
    for (int j = 0; library->context == context && j < library->kernels.count; j++) {
      kernel *each = library->kernels.items[j];
      if (strcmp(each->name, name) == 0) {
        return TVMFFIFunctionCreate(each, record_launch, NULL, function);
      }
    }
  }
  return look_up_in_tvm(context, name, function);
}

// A library has a pointer for each of TVM's functions that it calls, which TVM sets on loading it.
static void take_over(void *handle) {
  look_up *lookup = dlsym(handle, "__TVMFFIEnvModLookupFromImports");
  void *(**allocate)(int, int, uint64_t, int, int) = dlsym(handle, "__TVMBackendAllocWorkspace");
  int (**release)(int, int, void *) = dlsym(handle, "__TVMBackendFreeWorkspace");
  if (lookup && *lookup != look_up_function) {
    look_up_in_tvm = *lookup;
    *lookup = look_up_function;
  }
  if (allocate && release) {
    *allocate = allocate_workspace;
    *release = free_workspace;
  }
}

lc_status lc_gpu_library_open(const char *path, lc_gpu_library **library, lc_error *error) {
  void *handle = dlopen(path, RTLD_LAZY);
  if (!handle) {
    return LC_FAIL(error, LC_IO, "%s", dlerror());
  }
  lc_gpu_library *made = calloc(1, sizeof *made);
  if (!made) {
    return LC_OUT_OF_MEMORY(error);
  }
  const char *blob = dlsym(handle, "__tvm_ffi__library_bin");
  void *const *context = dlsym(handle, "__tvm_ffi__library_ctx");
  made->context = context ? *context : NULL;
  uint64_t size = 0;
  if (blob) {
    memcpy(&size, blob, sizeof size);
  }
  const bool is_read =
      !blob || read_modules(&(stream){blob + sizeof size, blob + sizeof size + size, false}, made);
  if (is_read && !made->arena.failed) {
    lc_list_push(&opened, &made->arena, made);
  }
  if (!is_read || made->arena.failed) {
    lc_arena_release(&made->arena);
    free(made);
    return is_read ? LC_OUT_OF_MEMORY(error) : LC_FAIL(error, LC_INVALID, "%s is damaged", path);
  }
  take_over(handle);
  *library = made;
  return LC_OK;
}

static const DLTensor *tensor_of(const TVMFFIAny *value) {
  return value->type_index == kTVMFFITensor && value->v_obj ? (const DLTensor *)(value->v_obj + 1)
         : value->type_index == kTVMFFIDLTensorPtr          ? value->v_ptr
                                                            : NULL;
}

static int64_t bytes_of(const DLTensor *tensor) {
  int64_t bits = (int64_t)tensor->dtype.bits * tensor->dtype.lanes;
  for (int i = 0; i < tensor->ndim; i++) {
    bits *= tensor->shape[i];
  }
  return (bits + 7) / 8;
}

static bool is_same_buffer(const DLTensor *one, const DLTensor *other) {
  return one->data == other->data && one->byte_offset == other->byte_offset &&
         bytes_of(one) == bytes_of(other);
}

// Gives each tensor a twin on the GPU.
static void disguise(recording *state, lc_ffi_list_view arguments, const DLTensor **tensors,
                     TVMFFIAny *passed, DLTensor *twins) {
  for (int i = 0; i < arguments.count; i++) {
    const DLTensor *tensor = tensor_of(&arguments.items[i]);
    passed[i] = arguments.items[i];
    if (!tensor) {
      continue;
    }
    twins[i] = *tensor;
    twins[i].data = NULL;
    twins[i].byte_offset = 0;
    twins[i].device = (DLDevice){kDLCUDA, 0};
    for (int j = 0; j < i; j++) {
      const DLTensor *earlier = tensor_of(&arguments.items[j]);
      twins[i].data = earlier && is_same_buffer(earlier, tensor) ? twins[j].data : twins[i].data;
    }
    if (!twins[i].data) {
      tensors[state->buffers.count] = tensor;
      twins[i].data = add_buffer(state, bytes_of(tensor));
    }
    passed[i] = (TVMFFIAny){.type_index = kTVMFFIDLTensorPtr, .v_ptr = &twins[i]};
  }
}

lc_status lc_record_plan(const TVMFFIAny *function, lc_ffi_list_view arguments, lc_arena *arena,
                         lc_plan *plan, const DLTensor **tensors, lc_error *error) {
  recording state = {.arena = arena};
  TVMFFIAny *passed = LC_NEW(arena, TVMFFIAny, arguments.count + 1);
  DLTensor *twins = LC_NEW(arena, DLTensor, arguments.count + 1);
  LC_TRY(arena->failed ? LC_OUT_OF_MEMORY(error) : LC_OK);
  if (function->type_index != kTVMFFIFunction) {
    return LC_FAIL(error, LC_INVALID, "only a function's launches can be recorded");
  }
  disguise(&state, arguments, tensors, passed, twins);
  *plan = (lc_plan){.tensor_count = state.buffers.count};
  TVMFFIAny returned = {0};
  present = &state;
  const int failed = TVMFFIFunctionCall(function->v_obj, passed, arguments.count, &returned);
  present = NULL;
  lc_ffi_release(&returned);
  LC_TRY(failed ? LC_FOREIGN : LC_OK);
  plan->buffer_bytes = LC_NEW(arena, int64_t, state.buffers.count + 1);
  plan->launches = LC_NEW(arena, lc_launch, state.launches.count + 1);
  LC_TRY(arena->failed ? LC_OUT_OF_MEMORY(error) : LC_OK);
  for (; plan->buffer_count < state.buffers.count; plan->buffer_count++) {
    plan->buffer_bytes[plan->buffer_count] = *(int64_t *)state.buffers.items[plan->buffer_count];
  }
  for (; plan->launch_count < state.launches.count; plan->launch_count++) {
    plan->launches[plan->launch_count] = *(lc_launch *)state.launches.items[plan->launch_count];
  }
  return LC_OK;
}
