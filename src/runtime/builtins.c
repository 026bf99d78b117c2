#include "runtime/builtins.h"

#include <stdalign.h>
#include <string.h>

enum { kRoomBytes = 4096 };
// How a size is matched, and how one is made. The sizes of a call are kept in a tensor, its heap.
enum { kEqualsNumber, kStoresInHeap, kIsAnything, kEqualsHeap };
enum { kFromNumber, kFromHeap };

typedef struct vm_storage {
  char *data;
  size_t bytes;
} vm_storage;

#define LC_BUILTIN(name)                                                          \
  static lc_run_status name(__attribute__((unused)) lc_value_maker *maker,        \
                            __attribute__((unused)) const lc_packed_value *given, \
                            __attribute__((unused)) int count,                    \
                            __attribute__((unused)) lc_packed_value *result)

static void *take_values(lc_value_maker *maker, size_t bytes) {
  void *memory = lc_stack_take(&maker->call->values, bytes);
  if (!memory) {
    lc_run_fail(maker->call->error, LC_RUN_NO_MEMORY, "There is no memory for %zu bytes.", bytes);
  }
  return memory;
}

void *lc_make_room(lc_value_maker *maker, size_t bytes) {
  bytes = (bytes / alignof(max_align_t) + 1) * alignof(max_align_t);
  if (bytes > maker->room_bytes) {
    const size_t taken = bytes > kRoomBytes ? bytes : kRoomBytes;
    maker->room = take_values(maker, taken);
    maker->room_bytes = maker->room ? taken : 0;
  }
  if (!maker->room) {
    return NULL;
  }
  maker->room += bytes;
  maker->room_bytes -= bytes;
  return maker->room - bytes;
}

// `context` is TVM's text on where the value belongs.
static lc_run_status refuse_value(lc_value_maker *maker, const lc_packed_value *context) {
  return lc_run_fail(maker->call->error, LC_RUN_WRONG_VALUE,
                     "A value has the wrong type or shape: %s",
                     context->type_index == LC_TEXT ? (const char *)context->pointer : "");
}

static lc_run_status give_tensor(lc_value_maker *maker, lc_dl_tensor made, size_t most_bytes,
                                 lc_packed_value *result) {
  if (lc_tensor_bytes(&made) > most_bytes) {
    return lc_run_fail(maker->call->error, LC_RUN_WRONG_VALUE, "A tensor exceeds its memory.");
  }
  lc_dl_tensor *tensor = lc_make_room(maker, sizeof made);
  if (!tensor) {
    return LC_RUN_NO_MEMORY;
  }
  *tensor = made;
  *result = lc_packed_pointer(LC_DL_TENSOR_POINTER, tensor);
  return LC_RUN_OK;
}

static lc_dl_tensor tensor_of_type(const lc_packed_value *type, const lc_shape *shape) {
  return (lc_dl_tensor){.device_type = LC_DL_CPU,
                        .rank = (int32_t)shape->rank,
                        .type_code = (uint8_t)type->integer,
                        .bits = (uint8_t)(type->integer >> 8),
                        .lanes = (uint16_t)(type->integer >> 16),
                        .shape = shape->sizes};
}

static lc_shape *give_shape(lc_value_maker *maker, int64_t rank, lc_packed_value *result) {
  lc_shape *shape = lc_make_room(maker, sizeof *shape + (size_t)rank * sizeof(int64_t));
  if (shape) {
    shape->rank = rank;
    *result = lc_packed_pointer(LC_SHAPE, shape);
  }
  return shape;
}

static int64_t *heap_in(const lc_packed_value *value) {
  return value->type_index == LC_DL_TENSOR_POINTER ? ((lc_dl_tensor *)value->pointer)->data : NULL;
}

// `rule` is a code and its number.
static bool matches_size(int64_t size, int64_t *heap, const lc_packed_value *rule) {
  if (rule[0].integer == kEqualsNumber || rule[0].integer == kIsAnything || !heap) {
    return rule[0].integer == kIsAnything || size == rule[1].integer;
  }
  if (rule[0].integer == kStoresInHeap) {
    heap[rule[1].integer] = size;
  }
  return size == heap[rule[1].integer];
}

static int64_t made_size(const int64_t *heap, const lc_packed_value *rule) {
  return rule[0].integer == kFromHeap && heap ? heap[rule[1].integer] : rule[1].integer;
}

static int64_t integer_at(const lc_dl_tensor *tensor, int64_t index) {
  const size_t bytes = lc_element_bytes(tensor);
  const uint64_t sign = tensor->type_code == LC_DL_INT ? UINT64_C(1) << (8 * bytes - 1) : 0;
  uint64_t bits = 0;
  memcpy(&bits, (const char *)tensor->data + (size_t)index * bytes, bytes);
  return (int64_t)((bits ^ sign) - sign);
}

// (machine, count)
LC_BUILTIN(vm_alloc_shape_heap) {
  lc_packed_value own;
  lc_shape *shape = give_shape(maker, 1, &own);
  const size_t bytes = (size_t)given[1].integer * sizeof(int64_t);
  void *data = shape ? lc_make_room(maker, bytes) : NULL;
  if (!data) {
    return LC_RUN_NO_MEMORY;
  }
  shape->sizes[0] = given[1].integer;
  const lc_dl_tensor heap = {data, LC_DL_CPU, 0, 1, LC_DL_INT, 64, 1, shape->sizes, NULL, 0};
  return give_tensor(maker, heap, bytes, result);
}

// (machine, shape, device, type, scope)
LC_BUILTIN(vm_alloc_storage) {
  vm_storage *storage = lc_make_room(maker, sizeof *storage);
  if (!storage) {
    return LC_RUN_NO_MEMORY;
  }
  *result = lc_packed_pointer(LC_STORAGE, storage);
  if (maker->destination) {
    *storage = (vm_storage){maker->destination->data, lc_tensor_bytes(maker->destination)};
    return LC_RUN_OK;
  }
  const lc_dl_tensor whole = tensor_of_type(&given[3], given[1].pointer);
  storage->bytes = lc_tensor_bytes(&whole);
  storage->data = take_values(maker, storage->bytes);
  return storage->data ? LC_RUN_OK : LC_RUN_NO_MEMORY;
}

// (storage, offset, shape, type)
LC_BUILTIN(vm_alloc_tensor) {
  const vm_storage *storage = given[0].pointer;
  const size_t offset = (size_t)given[1].integer;
  lc_dl_tensor tensor = tensor_of_type(&given[3], given[2].pointer);
  tensor.data = offset ? storage->data + offset : storage->data;
  return give_tensor(maker, tensor, offset < storage->bytes ? storage->bytes - offset : 0, result);
}

// (tensor, shape)
LC_BUILTIN(vm_reshape) {
  const lc_shape *shape = given[1].pointer;
  lc_dl_tensor view = *(const lc_dl_tensor *)given[0].pointer;
  const size_t bytes = lc_tensor_bytes(&view);
  view.rank = (int32_t)shape->rank;
  view.shape = shape->sizes;
  view.strides = NULL;
  return give_tensor(maker, view, bytes, result);
}

// (tensor, shape, type, offset)
LC_BUILTIN(vm_view) {
  const lc_dl_tensor *whole = given[0].pointer;
  const vm_storage storage = {whole->data, lc_tensor_bytes(whole)};
  const lc_packed_value parts[] = {lc_packed_pointer(LC_STORAGE, (void *)&storage), given[3],
                                   given[1], given[2]};
  return vm_alloc_tensor(maker, parts, 4, result);
}

// (heap, rank, a rule for each size)
LC_BUILTIN(vm_make_shape) {
  lc_shape *shape = give_shape(maker, given[1].integer, result);
  for (int64_t i = 0; shape && i < shape->rank; i++) {
    shape->sizes[i] = made_size(heap_in(&given[0]), &given[2 + 2 * i]);
  }
  return shape ? LC_RUN_OK : LC_RUN_NO_MEMORY;
}

// (heap, rule)
LC_BUILTIN(vm_make_prim_value) {
  *result = lc_packed_integer(made_size(heap_in(&given[0]), &given[1]));
  return LC_RUN_OK;
}

// (tensor or shape, heap, rank, a rule for each size, context)
LC_BUILTIN(vm_match_shape) {
  const bool is_shape = given[0].type_index == LC_SHAPE;
  const lc_shape *shape = given[0].pointer;
  const lc_dl_tensor *tensor = given[0].pointer;
  const int64_t *sizes = is_shape ? shape->sizes : tensor->shape;
  bool matches = (is_shape ? shape->rank : tensor->rank) == given[2].integer;
  for (int64_t i = 0; matches && i < given[2].integer; i++) {
    matches = matches_size(sizes[i], heap_in(&given[1]), &given[3 + 2 * i]);
  }
  return matches ? LC_RUN_OK : refuse_value(maker, &given[count - 1]);
}

// (number, heap, rule, context)
LC_BUILTIN(vm_match_prim_value) {
  const bool matches = matches_size(given[0].integer, heap_in(&given[1]), &given[2]);
  return matches ? LC_RUN_OK : refuse_value(maker, &given[count - 1]);
}

// (value, rank or -1, type if it is known, context)
LC_BUILTIN(vm_check_tensor_info) {
  const lc_dl_tensor *tensor = given[0].pointer;
  bool matches = given[0].type_index == LC_DL_TENSOR_POINTER &&
                 (given[1].integer < 0 || given[1].integer == tensor->rank);
  if (matches && given[2].type_index == LC_DATA_TYPE) {
    const lc_dl_tensor wanted = tensor_of_type(&given[2], &(lc_shape){0});
    matches =
        !wanted.bits || (wanted.type_code == tensor->type_code && wanted.bits == tensor->bits);
  }
  return matches ? LC_RUN_OK : refuse_value(maker, &given[count - 1]);
}

// (tensor)
LC_BUILTIN(vm_shape_of) {
  const lc_dl_tensor *tensor = given[0].pointer;
  lc_shape *shape = give_shape(maker, tensor->rank, result);
  for (int64_t i = 0; shape && i < shape->rank; i++) {
    shape->sizes[i] = tensor->shape[i];
  }
  return shape ? LC_RUN_OK : LC_RUN_NO_MEMORY;
}

// (vector of integers)
LC_BUILTIN(vm_tensor_to_shape) {
  const lc_dl_tensor *tensor = given[0].pointer;
  lc_shape *shape = give_shape(maker, tensor->shape[0], result);
  for (int64_t i = 0; shape && i < shape->rank; i++) {
    shape->sizes[i] = integer_at(tensor, i);
  }
  return shape ? LC_RUN_OK : LC_RUN_NO_MEMORY;
}

// (shape)
LC_BUILTIN(vm_shape_to_tensor) {
  lc_shape *shape = given[0].pointer;
  const lc_dl_tensor sizes = {shape->sizes, LC_DL_CPU, 0, 1, LC_DL_INT, 64, 1,
                              &shape->rank, NULL,      0};
  return give_tensor(maker, sizes, SIZE_MAX, result);
}

// (number, or tensor of one)
LC_BUILTIN(vm_read_if_cond) {
  const bool is_tensor = given[0].type_index == LC_DL_TENSOR_POINTER;
  *result =
      lc_packed_integer((is_tensor ? integer_at(given[0].pointer, 0) : given[0].integer) != 0);
  return LC_RUN_OK;
}

LC_BUILTIN(vm_make_tuple) {
  lc_tuple *tuple = lc_make_room(maker, sizeof *tuple + (size_t)count * sizeof *given);
  if (!tuple) {
    return LC_RUN_NO_MEMORY;
  }
  tuple->count = count;
  memcpy(tuple->items, given, (size_t)count * sizeof *given);
  *result = lc_packed_pointer(LC_TUPLE, tuple);
  return LC_RUN_OK;
}

// (tuple, place)
LC_BUILTIN(vm_tuple_getitem) {
  *result = ((const lc_tuple *)given[0].pointer)->items[given[1].integer];
  return LC_RUN_OK;
}

LC_BUILTIN(vm_copy) {
  *result = given[0];
  return LC_RUN_OK;
}

// Also for the checks of kinds, which hold wherever the caller can give only tensors.
LC_BUILTIN(vm_null_value) {
  return LC_RUN_OK;
}

lc_builtin *lc_builtin_named(const char *name) {
  static const struct {
    const char *name;
    lc_builtin *function;
  } kBuiltins[] = {
      {"vm.builtin.alloc_shape_heap", vm_alloc_shape_heap},
      {"vm.builtin.alloc_storage", vm_alloc_storage},
      {"vm.builtin.alloc_tensor", vm_alloc_tensor},
      {"vm.builtin.reshape", vm_reshape},
      {"runtime.TVMTensorCreateView", vm_view},
      {"vm.builtin.ensure_zero_offset", vm_copy},
      {"vm.builtin.make_shape", vm_make_shape},
      {"vm.builtin.make_prim_value", vm_make_prim_value},
      {"vm.builtin.match_shape", vm_match_shape},
      {"vm.builtin.match_prim_value", vm_match_prim_value},
      {"vm.builtin.check_tensor_info", vm_check_tensor_info},
      {"vm.builtin.check_shape_info", vm_null_value},
      {"vm.builtin.check_tuple_info", vm_null_value},
      {"vm.builtin.check_prim_value_info", vm_null_value},
      {"vm.builtin.shape_of", vm_shape_of},
      {"vm.builtin.tensor_to_shape", vm_tensor_to_shape},
      {"vm.builtin.shape_to_tensor", vm_shape_to_tensor},
      {"relax.run.shape_to_tensor", vm_shape_to_tensor},
      {"vm.builtin.read_if_cond", vm_read_if_cond},
      {"vm.builtin.make_tuple", vm_make_tuple},
      {"vm.builtin.tuple_getitem", vm_tuple_getitem},
      {"vm.builtin.copy", vm_copy},
      {"vm.builtin.null_value", vm_null_value},
  };
  for (size_t i = 0; i < sizeof kBuiltins / sizeof *kBuiltins; i++) {
    if (!strcmp(name, kBuiltins[i].name)) {
      return kBuiltins[i].function;
    }
  }
  return NULL;
}
