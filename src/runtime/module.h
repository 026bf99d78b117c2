// A tuned library that is loaded, whether it holds kernels or a model.
#ifndef LOOPCAST_RUNTIME_MODULE_H
#define LOOPCAST_RUNTIME_MODULE_H

#include "runtime/machine.h"

// Once it is open, any number of threads may run it.
typedef struct lc_module {
  lc_packed_function *kernel;  // NULL for a model.
  lc_vm vm;
} lc_module;

// `kernel` names the function to call, or is NULL for a model. Close it, also on failure.
LC_RUNTIME lc_run_status lc_module_open(lc_module *module, lc_symbol_finder *find, void *library,
                                        const char *kernel, lc_run_error *error);
LC_RUNTIME void lc_module_close(lc_module *module);

// Calls a library's check of the CPU, which may be NULL.
LC_RUNTIME lc_run_status lc_require_cpu(lc_packed_function *check, lc_run_error *error);

// A kernel writes among its arguments. A model's `results` are as for lc_vm_run.
LC_RUNTIME lc_run_status lc_module_run(const lc_module *module, lc_call *call,
                                       const lc_packed_value *arguments, int count,
                                       lc_tensor_list *results);

#endif
