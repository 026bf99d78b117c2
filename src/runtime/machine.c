#include "runtime/machine.h"

#include <stdio.h>
#include <string.h>

// A call's words.
enum { kDestination = 1, kCallee, kOperandCount, kOperands };
enum { kLongestSymbol = 4096 };

// With neither, it is a function of the bytecode.
typedef struct lc_vm_callee {
  lc_builtin *builtin;
  lc_packed_function *kernel;
} lc_vm_callee;

typedef struct vm_run {
  const lc_vm *vm;
  lc_value_maker maker;
  lc_tensor_list destinations;
} vm_run;

lc_packed_function *lc_find_kernel(lc_symbol_finder *find, void *library, const char *name) {
  char symbol[kLongestSymbol];
  snprintf(symbol, sizeof symbol, "__tvm_ffi_%s", name);
  return (lc_packed_function *)find(library, symbol);
}

static const int64_t *words_of(const lc_vm *vm, int64_t instruction) {
  return &vm->code.words[vm->code.offsets[instruction]];
}

static bool calls_builtin(const lc_vm *vm, int64_t instruction, const char *name) {
  return instruction >= 0 && words_of(vm, instruction)[0] == LC_OP_CALL &&
         !strcmp(vm->code.functions[words_of(vm, instruction)[kCallee]].name, name);
}

// The instruction of `main` that fills an operand's register; or -1. Later ones only empty it.
static int64_t maker_of(const lc_vm *vm, int64_t operand) {
  for (int64_t i = vm->main->start; i < vm->main->end; i++) {
    if (words_of(vm, i)[0] == LC_OP_CALL && words_of(vm, i)[kDestination] == operand) {
      return i;
    }
  }
  return -1;
}

static int64_t uses_of(const lc_vm *vm, int64_t operand) {
  int64_t uses = 0;
  for (int64_t i = vm->main->start; i < vm->main->end; i++) {
    const int64_t *words = words_of(vm, i);
    for (int64_t j = 0; words[0] == LC_OP_CALL && j < words[kOperandCount]; j++) {
      uses += words[kOperands + j] == operand;
    }
  }
  return uses;
}

// A result that has a storage to itself is computed in the caller's memory, and so never copied.
static void place_result(lc_vm *vm, int64_t operand, int64_t number) {
  int64_t made = maker_of(vm, operand);
  while (calls_builtin(vm, made, "vm.builtin.reshape")) {
    made = maker_of(vm, words_of(vm, made)[kOperands]);
  }
  if (!calls_builtin(vm, made, "vm.builtin.alloc_tensor")) {
    return;
  }
  const int64_t *operands = &words_of(vm, made)[kOperands];
  const int64_t storage = maker_of(vm, operands[0]);
  const bool is_at_start =
      lc_operand_kind(operands[1]) == LC_IMMEDIATE && !lc_operand_value(operands[1]);
  if (calls_builtin(vm, storage, "vm.builtin.alloc_storage") && is_at_start &&
      uses_of(vm, operands[0]) == 1) {
    vm->results[storage] = number + 1;
  }
}

static void place_results(lc_vm *vm) {
  const int64_t *last = words_of(vm, vm->main->end - 1);
  const int64_t made = last[0] == LC_OP_RETURN ? maker_of(vm, last[1]) : -1;
  if (!calls_builtin(vm, made, "vm.builtin.make_tuple")) {
    place_result(vm, last[1], 0);
    return;
  }
  const int64_t *words = words_of(vm, made);
  for (int64_t i = 0; i < words[kOperandCount]; i++) {
    const int64_t item = maker_of(vm, words[kOperands + i]);
    // What may be a tuple itself would shift the numbers of all that follow.
    if (item >= 0 && !calls_builtin(vm, item, "vm.builtin.alloc_tensor") &&
        !calls_builtin(vm, item, "vm.builtin.reshape")) {
      return;
    }
    place_result(vm, words[kOperands + i], i);
  }
}

static lc_run_status find_callees(lc_vm *vm, lc_symbol_finder *find, void *library,
                                  lc_run_error *error) {
  for (int64_t i = 0; i < vm->code.function_count; i++) {
    const lc_vm_function *each = &vm->code.functions[i];
    lc_vm_callee *callee = &vm->callees[i];
    *callee = (lc_vm_callee){0};
    if (each->has_code) {
      vm->main = strcmp(each->name, "main") ? vm->main : each;
      continue;
    }
    callee->builtin = lc_builtin_named(each->name);
    callee->kernel = callee->builtin ? NULL : lc_find_kernel(find, library, each->name);
    if (!callee->builtin && !callee->kernel) {
      return lc_run_fail(error, LC_RUN_FAILED, "It calls %s, which only TVM's runtime has.",
                         each->name);
    }
  }
  return vm->main ? LC_RUN_OK : lc_run_fail(error, LC_RUN_FAILED, "It has no function main.");
}

lc_run_status lc_vm_open(lc_vm *vm, lc_symbol_finder *find, void *library, lc_run_error *error) {
  *vm = (lc_vm){0};
  lc_bytecode *code = &vm->code;
  const char *modules = find(library, "__tvm_ffi__library_bin");
  if (!modules) {
    return lc_run_fail(error, LC_RUN_FAILED, "The library holds no model.");
  }
  if (lc_bytecode_read(code, modules, error)) {
    return error->status;
  }
  vm->callees = lc_stack_take(&code->memory, (size_t)code->function_count * sizeof *vm->callees);
  vm->results = lc_stack_take(&code->memory, (size_t)code->instruction_count * sizeof(int64_t));
  if (!vm->callees || !vm->results) {
    return lc_run_fail(error, LC_RUN_NO_MEMORY, "There is no memory for the model's program.");
  }
  for (int64_t i = 0; i < code->instruction_count; i++) {
    const int64_t *words = words_of(vm, i);
    vm->results[i] = 0;
    if (words[0] == LC_OP_CALL && words[kOperandCount] > vm->most_operands) {
      vm->most_operands = words[kOperandCount];
    }
  }
  const lc_run_status status = find_callees(vm, find, library, error);
  if (!status && vm->main) {
    place_results(vm);
  }
  return status;
}

void lc_vm_close(lc_vm *vm) {
  lc_stack_clear(&vm->code.memory);
}

static lc_packed_value operand_value(const lc_vm *vm, const lc_vm_function *function,
                                     const lc_packed_value *registers, int64_t word) {
  const int64_t value = lc_operand_value(word);
  switch (lc_operand_kind(word)) {
    case LC_IN_REGISTER:
      return value < function->register_count ? registers[value] : (lc_packed_value){0};
    case LC_IMMEDIATE:
      return lc_packed_integer(value);
    case LC_IN_CONSTANTS:
      return vm->code.constants[value];
    default:
      return (lc_packed_value){0};
  }
}

static lc_run_status interpret(vm_run *run, const lc_vm_function *function,
                               const lc_packed_value *given, int count, lc_packed_value *result);

static lc_run_status perform_call(vm_run *run, int64_t instruction, const lc_packed_value *operands,
                                  lc_packed_value *result) {
  const lc_vm *vm = run->vm;
  const int64_t *words = words_of(vm, instruction);
  const lc_vm_callee *callee = &vm->callees[words[kCallee]];
  const int count = (int)words[kOperandCount];
  if (callee->kernel) {
    return lc_call_function(run->maker.call, callee->kernel, operands, count, result);
  }
  if (!callee->builtin) {
    return interpret(run, &vm->code.functions[words[kCallee]], operands, count, result);
  }
  const int64_t number = vm->results[instruction];
  const bool is_placed = number && number <= run->destinations.count;
  run->maker.destination = is_placed ? &run->destinations.items[number - 1] : NULL;
  return callee->builtin(&run->maker, operands, count, result);
}

static lc_run_status interpret(vm_run *run, const lc_vm_function *function,
                               const lc_packed_value *given, int count, lc_packed_value *result) {
  const lc_vm *vm = run->vm;
  if (count != function->parameter_count) {
    return lc_run_fail(run->maker.call->error, LC_RUN_WRONG_ARGUMENT, "%s takes %d arguments.",
                       function->name, (int)function->parameter_count);
  }
  const size_t bytes = (size_t)(function->register_count + vm->most_operands) * sizeof *given;
  lc_packed_value *registers = lc_make_room(&run->maker, bytes);
  if (!registers) {
    return LC_RUN_NO_MEMORY;
  }
  lc_packed_value *operands = registers + function->register_count;
  memset(registers, 0, bytes);
  for (int i = 0; i < count; i++) {
    registers[i] = given[i];
  }
  for (int64_t at = function->start;;) {
    const int64_t *words = words_of(vm, at);
    if (words[0] == LC_OP_RETURN) {
      *result = operand_value(vm, function, registers, words[1]);
      return LC_RUN_OK;
    }
    if (words[0] != LC_OP_CALL) {
      at += words[0] == LC_OP_GOTO ? words[1] : registers[words[1]].integer ? 1 : words[2];
      continue;
    }
    for (int64_t i = 0; i < words[kOperandCount]; i++) {
      operands[i] = operand_value(vm, function, registers, words[kOperands + i]);
    }
    lc_packed_value made = {0};
    const lc_run_status status = perform_call(run, at++, operands, &made);
    if (status) {
      return status;
    }
    if (words[kDestination] < function->register_count) {
      registers[words[kDestination]] = made;
    }
  }
}

// Counts the tensors in a value, and lists them unless `into` is NULL. Sizes become tensors too.
static int flatten(const lc_packed_value *value, lc_dl_tensor *into) {
  if (value->type_index == LC_TUPLE) {
    const lc_tuple *tuple = value->pointer;
    int count = 0;
    for (int64_t i = 0; i < tuple->count; i++) {
      count += flatten(&tuple->items[i], into ? into + count : NULL);
    }
    return count;
  }
  if (into && value->type_index == LC_DL_TENSOR_POINTER) {
    *into = *(const lc_dl_tensor *)value->pointer;
  } else if (into && value->type_index == LC_SHAPE) {
    lc_shape *shape = value->pointer;
    *into = (lc_dl_tensor){shape->sizes, LC_DL_CPU, 0, 1, LC_DL_INT, 64, 1, &shape->rank, NULL, 0};
  } else if (into) {
    const uint8_t code = value->type_index == LC_REAL ? LC_DL_FLOAT : LC_DL_INT;
    *into = (lc_dl_tensor){(void *)&value->integer, LC_DL_CPU, 0, 0, code, 64, 1, NULL, NULL, 0};
  }
  return 1;
}

static lc_run_status deliver(lc_tensor_list made, lc_tensor_list wanted, lc_run_error *error) {
  bool fits = made.count == wanted.count;
  for (int i = 0; fits && i < made.count; i++) {
    const lc_dl_tensor *own = &made.items[i];
    const size_t bytes = lc_tensor_bytes(own);
    fits = bytes == lc_tensor_bytes(&wanted.items[i]);
    if (fits && bytes && own->data != wanted.items[i].data) {
      memcpy(wanted.items[i].data, (const char *)own->data + own->byte_offset, bytes);
    }
  }
  return fits ? LC_RUN_OK
              : lc_run_fail(error, LC_RUN_WRONG_VALUE, "A result has an unexpected shape.");
}

lc_run_status lc_vm_run(const lc_vm *vm, lc_call *call, const lc_packed_value *inputs, int count,
                        lc_tensor_list *results) {
  vm_run run = {.vm = vm, .maker = {.call = call}, .destinations = *results};
  lc_packed_value *result = lc_make_room(&run.maker, sizeof *result);
  if (!result || interpret(&run, vm->main, inputs, count, result)) {
    return call->error->status;
  }
  lc_tensor_list made = {.count = flatten(result, NULL)};
  made.items = lc_make_room(&run.maker, (size_t)made.count * sizeof *made.items);
  if (!made.items) {
    return LC_RUN_NO_MEMORY;
  }
  flatten(result, made.items);
  if (results->items) {
    return deliver(made, *results, call->error);
  }
  *results = made;
  return LC_RUN_OK;
}
