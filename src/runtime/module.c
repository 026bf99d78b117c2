#include "runtime/module.h"

lc_run_status lc_require_cpu(lc_packed_function *check, lc_run_error *error) {
  char workspace[2 * LC_RUN_ALIGNMENT];
  lc_call call;
  if (!check) {
    return LC_RUN_OK;
  }
  if (lc_call_begin(&call, &(lc_memory_plan){.threads = 1}, workspace, 1, error)) {
    return error->status;
  }
  const bool has_failed = lc_call_function(&call, check, NULL, 0, NULL);
  lc_call_end(&call, NULL);
  if (has_failed) {
    error->status = LC_RUN_WRONG_DEVICE;
  }
  return has_failed ? LC_RUN_WRONG_DEVICE : LC_RUN_OK;
}

lc_run_status lc_module_open(lc_module *module, lc_symbol_finder *find, void *library,
                             const char *kernel, lc_run_error *error) {
  *module = (lc_module){0};
  lc_serve_kernels(find, library);
  if (lc_require_cpu(lc_find_kernel(find, library, "loopcast_require_cpu"), error)) {
    return error->status;
  }
  if (!kernel) {
    return lc_vm_open(&module->vm, find, library, error);
  }
  module->kernel = lc_find_kernel(find, library, kernel);
  return module->kernel ? LC_RUN_OK
                        : lc_run_fail(error, LC_RUN_FAILED, "It has no function %s.", kernel);
}

void lc_module_close(lc_module *module) {
  lc_vm_close(&module->vm);
}

lc_run_status lc_module_run(const lc_module *module, lc_call *call,
                            const lc_packed_value *arguments, int count, lc_tensor_list *results) {
  return module->kernel ? lc_call_function(call, module->kernel, arguments, count, NULL)
                        : lc_vm_run(&module->vm, call, arguments, count, results);
}
