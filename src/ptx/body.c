// Reads a kernel's statements. A function that it calls is read in place, once for each call.
#include <string.h>

#include "base/numbers.h"
#include "ptx/names.h"

enum {
  kMostOperands = 160,  // The widest product has 128 registers of sums.
  kLeastOperands = 5,
  kMostArguments = 32,
  kDeepestCall = 8,
  kDeepestScope = 64,
  kMostInstructions = 1 << 21,
  kLargestLocalMemory = 512 << 10,  // CUDA's limit for a thread.
  kQuotedLetters = 80,
};

typedef struct reader {
  lc_ptx_names names;
  lc_list code;      // Of lc_ptx_instruction.
  lc_list branches;  // Of branch.
  lc_error *error;
  int calls;
  int scopes;
} reader;

// Its label may come later in the text.
typedef struct branch {
  lc_ptx_instruction *in;
  const lc_ptx_scope *scope;
  lc_ptx_token label;
} branch;

// Labels that no text can spell.
static const lc_ptx_token kReturn = {" return", 7};
static const lc_ptx_token kExit = {" exit", 5};

static lc_status read_block(reader *state, lc_ptx_cursor *cursor);

static lc_status refuse(const reader *state, lc_ptx_cursor statement) {
  if (state->names.scratch.failed) {
    return LC_OUT_OF_MEMORY(state->error);
  }
  char quoted[kQuotedLetters + 1] = {0};
  const size_t length = strcspn(statement.token.text, ";\n");
  for (size_t from = 0, to = 0; from < length && to < kQuotedLetters; from++) {
    const char letter = statement.token.text[from];
    if (letter > ' ' || (to && quoted[to - 1] != ' ')) {
      quoted[to++] = (char)(letter > ' ' ? letter : ' ');
    }
  }
  return LC_FAIL(state->error, LC_INVALID, "the interpreter does not know `%s` (PTX line %d)",
                 quoted, statement.line);
}

static void define_label(reader *state, lc_ptx_token name) {
  lc_ptx_define(&state->names, (lc_ptx_symbol){LC_PTX_IS_LABEL, name, .value = state->code.count});
}

static lc_ptx_instruction *append(reader *state, lc_ptx_instruction in,
                                  const lc_ptx_operand *operands) {
  lc_arena *scratch = &state->names.scratch;
  lc_ptx_instruction *kept = LC_NEW(scratch, lc_ptx_instruction, 1);
  in.operands =
      LC_NEW(&state->names.module->arena, lc_ptx_operand, lc_max(in.operand_count, kLeastOperands));
  if (!kept || !in.operands || state->code.count == kMostInstructions) {
    scratch->failed |= !in.operands;
    return NULL;
  }
  for (int i = 0; i < in.operand_count; i++) {
    in.operands[i] = operands[i];
  }
  *kept = in;
  lc_list_push(&state->code, scratch, kept);
  return kept;
}

static bool append_branch(reader *state, lc_ptx_instruction in, lc_ptx_token label) {
  in.operation = LC_PTX_BRA;
  branch *pending = LC_NEW(&state->names.scratch, branch, 1);
  lc_ptx_instruction *kept = append(state, in, NULL);
  if (pending && kept) {
    *pending = (branch){kept, state->names.scope, label};
    lc_list_push(&state->branches, &state->names.scratch, pending);
  }
  return pending && kept;
}

static bool read_registers(reader *state, lc_ptx_cursor *cursor) {
  lc_ptx_symbol symbol = {.kind = LC_PTX_IS_REGISTER};
  if (!lc_ptx_take_variable(cursor, &symbol)) {
    return false;
  }
  for (;; symbol.name = lc_ptx_take(cursor)) {
    uint64_t count = 0;
    if (!lc_ptx_accept(cursor, "<")) {
      lc_ptx_allocate(&state->names, symbol);
    } else if (lc_ptx_take_number(cursor, symbol.type, &count) && lc_ptx_accept(cursor, ">")) {
      lc_ptx_define(&state->names, (lc_ptx_symbol){LC_PTX_IS_FAMILY, symbol.name,
                                                   .type = symbol.type, .value = (int64_t)count});
    } else {
      return false;
    }
    if (!lc_ptx_accept(cursor, ",")) {
      return lc_ptx_accept(cursor, ";");
    }
  }
}

static bool read_directive(reader *state, lc_ptx_cursor *cursor) {
  if (lc_ptx_is(cursor->token, ".loc")) {
    lc_ptx_skip_line(cursor);
    return true;
  }
  const lc_ptx_token word = lc_ptx_take(cursor);
  if (lc_ptx_is(word, ".pragma")) {
    lc_ptx_skip_past(cursor, ";");
    return true;
  }
  if (word.length > 4 && strncmp(word.text, ".reg.", 5) == 0) {  // Inline assembly drops the blank.
    cursor->token = (lc_ptx_token){word.text + 4, word.length - 4};
    return read_registers(state, cursor);
  }
  if (lc_ptx_is(word, ".reg")) {
    return read_registers(state, cursor);
  }
  const bool is_shared = lc_ptx_is(word, ".shared");
  lc_ptx_symbol variable = {LC_PTX_IS_VARIABLE, .space = is_shared ? LC_PTX_SHARED : LC_PTX_LOCAL};
  if (!(is_shared || lc_ptx_is(word, ".local") || lc_ptx_is(word, ".param")) ||
      !lc_ptx_take_variable(cursor, &variable)) {
    return false;
  }
  lc_ptx_allocate(&state->names, variable);
  return lc_ptx_accept(cursor, ";") && state->names.kernel->local_bytes <= kLargestLocalMemory;
}

static bool read_operands(reader *state, lc_ptx_cursor *cursor, lc_ptx_instruction *in,
                          lc_ptx_operand *operands) {
  while (!lc_ptx_accept(cursor, ";")) {
    if (in->group_count == LC_PTX_MOST_GROUPS || (in->group_count && !lc_ptx_accept(cursor, ","))) {
      return false;
    }
    const bool is_vector = lc_ptx_accept(cursor, "{");
    do {
      if (in->operand_count == kMostOperands ||
          !lc_ptx_take_operand(&state->names, cursor, in, &operands[in->operand_count])) {
        return false;
      }
      in->operand_count++;
      in->groups[in->group_count]++;
    } while (lc_ptx_accept(cursor, is_vector ? "," : "|"));
    if (is_vector && !lc_ptx_accept(cursor, "}")) {
      return false;
    }
    in->group_count++;
  }
  return true;
}

// Adds the variables in a pair of parentheses, if one follows.
static bool read_arguments(reader *state, lc_ptx_cursor *cursor, const lc_ptx_symbol **arguments,
                           int *count) {
  for (bool goes_on = lc_ptx_accept(cursor, "("); goes_on && !lc_ptx_accept(cursor, ")");) {
    const lc_ptx_symbol *argument = lc_ptx_look_up(state->names.scope, lc_ptx_take(cursor));
    if (!argument || argument->space != LC_PTX_LOCAL || *count == kMostArguments) {
      return false;
    }
    arguments[(*count)++] = argument;
    lc_ptx_accept(cursor, ",");
  }
  lc_ptx_accept(cursor, ",");
  return true;
}

// A function's parameters become other names for the caller's variables.
static bool bind_parameters(reader *state, lc_ptx_cursor *cursor,
                            const lc_ptx_symbol *const *arguments, int count) {
  int bound = 0;
  while (cursor->token.length && !lc_ptx_accept(cursor, "{")) {
    lc_ptx_symbol formal = {.kind = LC_PTX_IS_VARIABLE, .space = LC_PTX_LOCAL};
    if (lc_ptx_is(lc_ptx_take(cursor), ".param")) {
      if (bound == count || !lc_ptx_take_variable(cursor, &formal)) {
        return false;
      }
      formal.value = arguments[bound++]->value;
      lc_ptx_define(&state->names, formal);
    }
  }
  return bound == count;
}

static lc_status read_call(reader *state, lc_ptx_cursor *cursor, lc_ptx_instruction in,
                           lc_ptx_cursor statement) {
  const lc_ptx_symbol *arguments[kMostArguments];
  int count = 0;
  bool is_known = read_arguments(state, cursor, arguments, &count);
  const lc_ptx_symbol *function =
      lc_map_get(&state->names.module->symbols, lc_ptx_hash(lc_ptx_take(cursor)));
  lc_ptx_accept(cursor, ",");
  is_known &= read_arguments(state, cursor, arguments, &count) && lc_ptx_accept(cursor, ";");
  if (!is_known || !function || function->kind != LC_PTX_IS_FUNCTION ||
      state->calls == kDeepestCall) {
    return refuse(state, statement);
  }
  lc_ptx_scope *caller = state->names.scope;
  lc_ptx_open_scope(&state->names, caller);
  lc_ptx_cursor callee = function->definition;
  in.guard.is_negated = !in.guard.is_negated;
  if (!bind_parameters(state, &callee, arguments, count) ||
      (in.is_guarded && !append_branch(state, in, kReturn))) {
    return refuse(state, statement);
  }
  state->calls++;
  LC_TRY(read_block(state, &callee));
  state->calls--;
  define_label(state, kReturn);
  state->names.scope = caller;
  return LC_OK;
}

static bool is_mnemonic(lc_ptx_token word, const char *name) {
  const size_t length = strlen(name);
  return word.length >= length && strncmp(word.text, name, length) == 0 &&
         (word.length == length ||
          lc_ptx_is((lc_ptx_token){word.text + length, word.length - length}, ".uni"));
}

static lc_status read_instruction(reader *state, lc_ptx_cursor *cursor) {
  const lc_ptx_cursor statement = *cursor;
  lc_ptx_instruction in = {.line = cursor->line, .vector = 1};
  in.is_guarded = lc_ptx_accept(cursor, "@");
  if (in.is_guarded && !lc_ptx_take_operand(&state->names, cursor, &in, &in.guard)) {
    return refuse(state, statement);
  }
  const lc_ptx_token word = lc_ptx_take(cursor);
  lc_ptx_operand operands[kMostOperands];
  bool is_known = true;
  if (lc_ptx_accept(cursor, ":")) {
    define_label(state, word);
  } else if (is_mnemonic(word, "call")) {
    return read_call(state, cursor, in, statement);
  } else if (is_mnemonic(word, "bra")) {
    is_known = append_branch(state, in, lc_ptx_take(cursor)) && lc_ptx_accept(cursor, ";");
  } else if (is_mnemonic(word, "ret") || is_mnemonic(word, "exit")) {
    is_known = append_branch(state, in, word.text[0] == 'r' ? kReturn : kExit) &&
               lc_ptx_accept(cursor, ";");
  } else {
    lc_ptx_instruction *kept = NULL;
    is_known = lc_ptx_decode_opcode(word.text, word.length, &in) &&
               read_operands(state, cursor, &in, operands);
    kept = is_known ? append(state, in, operands) : NULL;
    is_known = kept && lc_ptx_complete(kept);
  }
  return is_known ? LC_OK : refuse(state, statement);
}

// From just after its opening brace.
static lc_status read_block(reader *state, lc_ptx_cursor *cursor) {
  lc_ptx_scope *outer = state->names.scope;
  lc_ptx_open_scope(&state->names, outer);
  state->scopes++;
  while (!lc_ptx_accept(cursor, "}")) {
    const lc_ptx_cursor statement = *cursor;
    if (!cursor->token.length || state->scopes > kDeepestScope || state->names.scratch.failed) {
      return refuse(state, statement);
    }
    if (lc_ptx_accept(cursor, "{")) {
      LC_TRY(read_block(state, cursor));
    } else if (cursor->token.text[0] == '.') {
      LC_TRY(read_directive(state, cursor) ? LC_OK : refuse(state, statement));
    } else if (!lc_ptx_accept(cursor, ";")) {
      LC_TRY(read_instruction(state, cursor));
    }
  }
  state->scopes--;
  state->names.scope = outer;
  return LC_OK;
}

// Its parameters and its limits, up to its opening brace.
static lc_status read_heading(reader *state, lc_ptx_cursor *cursor) {
  lc_ptx_kernel *kernel = state->names.kernel;
  kernel->most_threads = INT64_MAX;
  while (cursor->token.length && !lc_ptx_accept(cursor, "{")) {
    const lc_ptx_cursor statement = *cursor;
    const lc_ptx_token word = lc_ptx_take(cursor);
    lc_ptx_symbol parameter = {.kind = LC_PTX_IS_KERNEL_PARAMETER};
    if (lc_ptx_is(word, ".param")) {
      if (!lc_ptx_take_variable(cursor, &parameter) || parameter.bytes > 8) {
        return refuse(state, statement);
      }
      lc_ptx_allocate(&state->names, parameter);
    } else if (lc_ptx_is(word, ".maxntid") || lc_ptx_is(word, ".reqntid")) {
      uint64_t extent = 0;
      kernel->most_threads = 1;
      for (int i = 0; i < 3 && lc_ptx_take_number(cursor, parameter.type, &extent); i++) {
        kernel->most_threads *= (int64_t)(extent & 0xffff);
        lc_ptx_accept(cursor, ",");
      }
    } else if (lc_ptx_is(word, ".reqnctapercluster") || lc_ptx_is(word, ".explicitcluster")) {
      return refuse(state, statement);
    }
  }
  return LC_OK;
}

static lc_status read_kernel(reader *state, lc_ptx_cursor cursor) {
  lc_ptx_kernel *kernel = state->names.kernel;
  LC_TRY(state->names.scratch.failed ? LC_OUT_OF_MEMORY(state->error) : LC_OK);
  LC_TRY(read_heading(state, &cursor));
  LC_TRY(read_block(state, &cursor));
  define_label(state, kReturn);
  define_label(state, kExit);
  if (!append(state, (lc_ptx_instruction){.operation = LC_PTX_EXIT, .line = cursor.line}, NULL)) {
    return refuse(state, cursor);
  }
  lc_ptx_names_finish(&state->names);
  kernel->length = state->code.count;
  kernel->code = LC_NEW(&state->names.module->arena, lc_ptx_instruction, kernel->length);
  if (state->names.scratch.failed || state->names.module->arena.failed) {
    return LC_OUT_OF_MEMORY(state->error);
  }
  for (int i = 0; i < state->branches.count; i++) {
    const branch *each = state->branches.items[i];
    const lc_ptx_symbol *label = lc_ptx_look_up(each->scope, each->label);
    if (!label || label->kind != LC_PTX_IS_LABEL) {
      return refuse(state, (lc_ptx_cursor){each->label, each->in->line});
    }
    each->in->target = (int)label->value;
  }
  for (int i = 0; i < kernel->length; i++) {
    kernel->code[i] = *(const lc_ptx_instruction *)state->code.items[i];
  }
  return LC_OK;
}

lc_status lc_ptx_read_kernel(lc_ptx_module *module, const lc_ptx_symbol *entry,
                             lc_ptx_kernel *kernel, lc_error *error) {
  reader state = {.error = error};
  lc_ptx_names_init(&state.names, module, kernel);
  const lc_status status = read_kernel(&state, entry->definition);
  lc_arena_release(&state.names.scratch);
  return status;
}
