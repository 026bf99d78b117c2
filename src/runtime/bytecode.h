// The program of TVM's virtual machine, as a model's library holds it.
#ifndef LOOPCAST_RUNTIME_BYTECODE_H
#define LOOPCAST_RUNTIME_BYTECODE_H

#include "runtime/stack.h"

// Values that only the machine sees, beside those of lc_packed_value. A data type is in `integer`.
enum { LC_DATA_TYPE = 5, LC_TEXT = 65, LC_SHAPE = 69, LC_TUPLE = 71, LC_STORAGE = 128 };

typedef struct lc_shape {
  int64_t rank;
  int64_t sizes[];
} lc_shape;

// The words of each: destination, function, count, operands; register; offset; register, offset.
enum { LC_OP_CALL = 1, LC_OP_RETURN, LC_OP_GOTO, LC_OP_IF };
// An operand's top byte. Registers past a function's own are for no value.
enum { LC_IN_REGISTER, LC_IMMEDIATE, LC_IN_CONSTANTS };

static inline int lc_operand_kind(int64_t word) {
  return (int)((uint64_t)word >> 56);
}

static inline int64_t lc_operand_value(int64_t word) {
  return (int64_t)((uint64_t)word << 8) / 256;
}

typedef struct lc_vm_function {
  const char *name;
  bool has_code;  // Otherwise it is a kernel, or one of the machine's own.
  int64_t start;
  int64_t end;
  int64_t parameter_count;
  int64_t register_count;
} lc_vm_function;

typedef struct lc_bytecode {
  lc_stack memory;
  lc_vm_function *functions;
  int64_t function_count;
  lc_packed_value *constants;
  int64_t constant_count;
  int64_t *offsets;  // Of each instruction, among the words.
  int64_t instruction_count;
  int64_t *words;
} lc_bytecode;

// From a library's `__tvm_ffi__library_bin`, into which aligned tensors go on pointing. Clear the
// code's `memory` afterwards, also on failure.
LC_RUNTIME lc_run_status lc_bytecode_read(lc_bytecode *code, const char *modules,
                                          lc_run_error *error);

#endif
