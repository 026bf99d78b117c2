#include "runtime/bytecode.h"

#include <string.h>

enum { kVmFunction = 1 };

typedef struct byte_reader {
  const char *at;
  uint64_t left;
  lc_stack *memory;
  lc_run_status status;  // Once it is set, all reads give zeros or NULL.
} byte_reader;

static const char *read_bytes(byte_reader *in, uint64_t count, size_t size) {
  if (!in->status && count > in->left / size) {
    in->status = LC_RUN_FAILED;
  }
  const char *bytes = in->status ? NULL : in->at;
  const uint64_t taken = in->status ? 0 : count * size;
  in->at += taken;
  in->left -= taken;
  return bytes;
}

static int64_t read_integer(byte_reader *in, size_t size) {
  int64_t integer = 0;
  const char *bytes = read_bytes(in, 1, size);
  if (bytes) {
    memcpy(&integer, bytes, size);
  }
  return integer;
}

// Each counted thing takes a byte at least.
static int64_t read_count(byte_reader *in) {
  const int64_t count = read_integer(in, sizeof count);
  if (!in->status && (uint64_t)count > in->left) {
    in->status = LC_RUN_FAILED;
  }
  return in->status ? 0 : count;
}

static void *reader_memory(byte_reader *in, size_t bytes) {
  void *memory = in->status ? NULL : lc_stack_take(in->memory, bytes);
  if (!memory && !in->status) {
    in->status = LC_RUN_NO_MEMORY;
  }
  return memory ? memset(memory, 0, bytes) : NULL;
}

// An aligned copy, after `before` bytes of room and with a zero behind it.
static void *read_copy(byte_reader *in, int64_t count, size_t size, size_t before) {
  const char *bytes = read_bytes(in, (uint64_t)count, size);
  char *copy = reader_memory(in, before + (size_t)count * size + 1);
  if (copy && bytes) {
    memcpy(copy + before, bytes, (size_t)count * size);
  }
  return copy;
}

static void skip_text(byte_reader *in) {
  read_bytes(in, (uint64_t)read_count(in), 1);
}

static bool read_is_text(byte_reader *in, const char *text) {
  const size_t length = (size_t)read_count(in);
  const char *bytes = read_bytes(in, length, 1);
  return bytes && length == strlen(text) && !memcmp(bytes, text, length);
}

static void read_functions(byte_reader *in, lc_bytecode *code) {
  code->function_count = read_count(in);
  code->functions = reader_memory(in, (size_t)code->function_count * sizeof *code->functions);
  for (int64_t i = 0; code->functions && i < code->function_count; i++) {
    lc_vm_function *each = &code->functions[i];
    each->has_code = read_integer(in, sizeof(int32_t)) == kVmFunction;
    each->name = read_copy(in, read_count(in), 1, 0);
    each->start = read_integer(in, sizeof(int64_t));
    each->end = read_integer(in, sizeof(int64_t));
    each->parameter_count = read_integer(in, sizeof(int64_t));
    each->register_count = read_integer(in, sizeof(int64_t));
    for (int64_t names = read_count(in); names > 0; names--) {
      skip_text(in);
    }
  }
}

static lc_dl_tensor *read_tensor(byte_reader *in) {
  read_bytes(in, 3, sizeof(int64_t));  // A mark, a spare word, and the device.
  lc_dl_tensor read = {.device_type = LC_DL_CPU};
  read.rank = (int32_t)read_integer(in, sizeof read.rank);
  read.type_code = (uint8_t)read_integer(in, sizeof read.type_code);
  read.bits = (uint8_t)read_integer(in, sizeof read.bits);
  read.lanes = (uint16_t)read_integer(in, sizeof read.lanes);
  read.shape = read_copy(in, read.rank, sizeof *read.shape, 0);
  const int64_t bytes = read_count(in);
  read.data = (uintptr_t)in->at % LC_RUN_ALIGNMENT ? read_copy(in, bytes, 1, 0)
                                                   : (void *)read_bytes(in, (uint64_t)bytes, 1);
  lc_dl_tensor *tensor = reader_memory(in, sizeof read);
  return tensor ? memcpy(tensor, &read, sizeof read) : NULL;
}

static lc_packed_value read_constant(byte_reader *in) {
  lc_packed_value value = {.type_index = (int32_t)read_integer(in, sizeof(int32_t))};
  if (value.type_index == LC_TENSOR_OBJECT) {
    value = lc_packed_pointer(LC_DL_TENSOR_POINTER, read_tensor(in));
  } else if (value.type_index == LC_SHAPE) {
    const int64_t rank = read_count(in);
    lc_shape *shape = value.pointer = read_copy(in, rank, sizeof(int64_t), sizeof *shape);
    if (shape) {
      shape->rank = rank;
    }
  } else if (value.type_index == LC_TEXT) {
    value.pointer = read_copy(in, read_count(in), 1, 0);
  } else if (value.type_index == LC_DATA_TYPE) {
    value.integer = read_integer(in, sizeof(int32_t));
  } else if (value.type_index == LC_INTEGER || value.type_index == LC_REAL) {
    value.integer = read_integer(in, sizeof(int64_t));
  } else if (!in->status) {
    in->status = LC_RUN_FAILED;
  }
  return value;
}

static void read_executable(byte_reader *in, lc_bytecode *code) {
  read_bytes(in, 1, sizeof(int64_t));  // A mark, and then the version.
  skip_text(in);
  read_functions(in, code);
  for (int64_t scopes = read_count(in); scopes > 0; scopes--) {
    read_bytes(in, 1, sizeof(int64_t));
    skip_text(in);
  }
  code->constant_count = read_count(in);
  code->constants = reader_memory(in, (size_t)code->constant_count * sizeof *code->constants);
  for (int64_t i = 0; code->constants && i < code->constant_count; i++) {
    code->constants[i] = read_constant(in);
  }
  code->instruction_count = read_count(in);
  code->offsets = read_copy(in, code->instruction_count, sizeof(int64_t), 0);
  code->words = read_copy(in, read_count(in), sizeof(int64_t), 0);
}

// Their size, their tree of imports, and then each one's kind and bytes. The executable is the
// root.
lc_run_status lc_bytecode_read(lc_bytecode *code, const char *modules, lc_run_error *error) {
  *code = (lc_bytecode){0};
  uint64_t size = 0;
  memcpy(&size, modules, sizeof size);
  byte_reader in = {modules + sizeof size, size, &code->memory, LC_RUN_OK};
  read_bytes(&in, (uint64_t)read_count(&in), sizeof(int64_t));
  read_bytes(&in, (uint64_t)read_count(&in), sizeof(int64_t));
  if (!read_is_text(&in, "relax.VMExecutable")) {
    return lc_run_fail(error, LC_RUN_FAILED, "The library holds no model.");
  }
  read_count(&in);
  read_executable(&in, code);
  return in.status ? lc_run_fail(error, in.status, "The model's program cannot be read.")
                   : LC_RUN_OK;
}
