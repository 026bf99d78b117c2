// The top level of a PTX file: where its kernels and functions are, and its variables.
#include <stdlib.h>
#include <string.h>

#include "ptx/text.h"

static void skip_braces(lc_ptx_cursor *cursor) {
  int depth = 0;
  do {
    const lc_ptx_token token = lc_ptx_take(cursor);
    depth += lc_ptx_is(token, "{") - lc_ptx_is(token, "}");
  } while (depth > 0 && cursor->token.length);
}

static void define(lc_ptx_module *module, lc_ptx_symbol symbol) {
  lc_ptx_symbol *kept = LC_NEW(&module->arena, lc_ptx_symbol, 1);
  if (kept) {
    *kept = symbol;
    lc_map_put(&module->symbols, &module->arena, lc_ptx_hash(symbol.name), kept);
  }
}

// One that is only declared stays unknown, which matters only to a kernel that calls it.
static void note_function(lc_ptx_module *module, lc_ptx_cursor *cursor, lc_ptx_symbol_kind kind) {
  lc_ptx_symbol symbol = {.kind = kind, .definition = *cursor};
  if (lc_ptx_is(cursor->token, "(")) {
    lc_ptx_skip_past(cursor, ")");
  }
  symbol.name = lc_ptx_take(cursor);
  while (cursor->token.length && !lc_ptx_is(cursor->token, "{")) {
    if (lc_ptx_accept(cursor, ".pragma")) {
      lc_ptx_skip_past(cursor, ";");
    } else if (lc_ptx_is(lc_ptx_take(cursor), ";")) {
      return;
    }
  }
  skip_braces(cursor);
  define(module, symbol);
}

// False if it has anything but numbers, such as another variable's address.
static bool take_initializer(lc_ptx_cursor *cursor, const lc_ptx_symbol *variable, uint8_t *data) {
  const int size = lc_ptx_type_bytes(variable->type);
  for (int64_t at = 0; !lc_ptx_is(cursor->token, ";");) {
    uint64_t bits = 0;
    if (lc_ptx_accept(cursor, "{") || lc_ptx_accept(cursor, "}") || lc_ptx_accept(cursor, ",")) {
      continue;
    }
    if (at + size > variable->bytes || !lc_ptx_take_number(cursor, variable->type, &bits)) {
      return false;
    }
    memcpy(data + at, &bits, size);
    at += size;
  }
  return true;
}

static bool place_data(lc_ptx_module *module, lc_ptx_cursor *cursor, lc_ptx_symbol *variable) {
  const int64_t begin = lc_ptx_aligned(module->data_bytes, variable->alignment);
  uint8_t *data = realloc(module->data, begin + variable->bytes + 1);
  if (!data) {
    module->arena.failed = true;
    return false;
  }
  memset(data + module->data_bytes, 0, begin + variable->bytes - module->data_bytes);
  module->data = data;
  module->data_bytes = begin + variable->bytes;
  variable->value = ((int64_t)LC_PTX_CONSTANT << LC_PTX_WINDOW_BITS) + begin;
  return !lc_ptx_accept(cursor, "=") || take_initializer(cursor, variable, data + begin);
}

static void note_variable(lc_ptx_module *module, lc_ptx_cursor *cursor, lc_ptx_space space) {
  lc_ptx_symbol variable = {.kind = LC_PTX_IS_VARIABLE, .space = space};
  if (lc_ptx_take_variable(cursor, &variable) &&
      (space == LC_PTX_SHARED || place_data(module, cursor, &variable))) {
    define(module, variable);
  }
  lc_ptx_skip_past(cursor, ";");
}

static void scan(lc_ptx_module *module) {
  lc_ptx_cursor cursor = lc_ptx_start(module->text);
  while (cursor.token.length) {
    if (lc_ptx_accept(&cursor, ".entry")) {
      note_function(module, &cursor, LC_PTX_IS_KERNEL);
    } else if (lc_ptx_accept(&cursor, ".func")) {
      note_function(module, &cursor, LC_PTX_IS_FUNCTION);
    } else if (lc_ptx_accept(&cursor, ".shared")) {
      note_variable(module, &cursor, LC_PTX_SHARED);
    } else if (lc_ptx_accept(&cursor, ".global") || lc_ptx_accept(&cursor, ".const")) {
      note_variable(module, &cursor, LC_PTX_CONSTANT);
    } else {
      skip_braces(&cursor);
    }
  }
}

lc_status lc_ptx_module_create(const char *text, size_t length, lc_ptx_module **module,
                               lc_error *error) {
  lc_ptx_module *made = calloc(1, sizeof *made);
  char *copy = made ? LC_NEW(&made->arena, char, length + 1) : NULL;
  if (copy) {
    made->text = memcpy(copy, text, length);
    scan(made);
  }
  if (!copy || made->arena.failed) {
    lc_ptx_module_destroy(made);
    return LC_OUT_OF_MEMORY(error);
  }
  *module = made;
  return LC_OK;
}

void lc_ptx_module_destroy(lc_ptx_module *module) {
  if (module) {
    lc_arena_release(&module->arena);
    free(module->data);
    free(module);
  }
}

static lc_ptx_symbol *entry_named(const lc_ptx_module *module, const char *name) {
  lc_ptx_symbol *symbol =
      lc_map_get(&module->symbols, lc_ptx_hash((lc_ptx_token){name, strlen(name)}));
  return symbol && symbol->kind == LC_PTX_IS_KERNEL ? symbol : NULL;
}

bool lc_ptx_has_kernel(const lc_ptx_module *module, const char *name) {
  return entry_named(module, name) != NULL;
}

lc_status lc_ptx_find_kernel(lc_ptx_module *module, const char *name, const lc_ptx_kernel **kernel,
                             lc_error *error) {
  lc_ptx_symbol *entry = entry_named(module, name);
  if (!entry) {
    return LC_FAIL(error, LC_INVALID, "the PTX has no such kernel");
  }
  if (!entry->kernel) {
    lc_ptx_kernel *read = LC_NEW(&module->arena, lc_ptx_kernel, 1);
    if (!read) {
      return LC_OUT_OF_MEMORY(error);
    }
    read->name = lc_arena_copy_text(&module->arena, name);
    read->module = module;
    LC_TRY(lc_ptx_read_kernel(module, entry, read, error));
    LC_TRY(lc_ptx_prepare(read, &module->arena, error));
    entry->kernel = read;
  }
  *kernel = entry->kernel;
  return LC_OK;
}
