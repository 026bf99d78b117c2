// Interprets a model's bytecode: a list of kernels' calls, and of the tensors between them.
#ifndef LOOPCAST_RUNTIME_MACHINE_H
#define LOOPCAST_RUNTIME_MACHINE_H

#include "runtime/builtins.h"

// Once it is open it never changes, so any number of calls may share it.
typedef struct lc_vm {
  lc_bytecode code;
  const lc_vm_function *main;
  struct lc_vm_callee *callees;  // For each function.
  int64_t *results;  // For each instruction: 1 + the result whose storage it makes, or 0.
  int64_t most_operands;
} lc_vm;

typedef struct lc_tensor_list {
  lc_dl_tensor *items;
  int count;
} lc_tensor_list;

// A library's kernel by TVM's name for it, or NULL.
LC_RUNTIME lc_packed_function *lc_find_kernel(lc_symbol_finder *find, void *library,
                                              const char *name);

// Close it afterwards, also on failure.
LC_RUNTIME lc_run_status lc_vm_open(lc_vm *vm, lc_symbol_finder *find, void *library,
                                    lc_run_error *error);
LC_RUNTIME void lc_vm_close(lc_vm *vm);

// Writes the results into the tensors of `results`. If that has no items, it gets the model's own,
// which last until the call ends.
LC_RUNTIME lc_run_status lc_vm_run(const lc_vm *vm, lc_call *call, const lc_packed_value *inputs,
                                   int count, lc_tensor_list *results);

#endif
