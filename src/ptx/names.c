#include "ptx/names.h"

#include <stdlib.h>

#include "base/numbers.h"

// Shared variables start on a bank's boundary, with a gap before each.
enum { kSharedGap = 128, kDynamicAlignment = 1024 };

static const char *const kSpecialRegisters[] = {
    "%tid.x",   "%tid.y",   "%tid.z",    "%ntid.x",   "%ntid.y",   "%ntid.z", "%ctaid.x",
    "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z", "%laneid", "%warpid"};

static int add_constant(lc_ptx_names *names, uint64_t value) {
  uint64_t *kept = LC_NEW(&names->scratch, uint64_t, 2);
  if (!kept) {
    return 0;
  }
  kept[0] = value;
  kept[1] = 2 * (uint64_t)names->constants.count;
  lc_list_push(&names->constants, &names->scratch, kept);
  return (int)kept[1];
}

static lc_ptx_operand constant_in(int slot) {
  return (lc_ptx_operand){.slot = slot, .is_constant = true, .is_wide = true};
}

static lc_ptx_operand constant(lc_ptx_names *names, uint64_t value) {
  const uint64_t *known = lc_map_get(&names->constant_slots, value);
  if (known) {
    return constant_in((int)known[1]);
  }
  const int slot = add_constant(names, value);
  if (!names->scratch.failed) {
    lc_map_put(&names->constant_slots, &names->scratch, value, names->constants.items[slot / 2]);
  }
  return constant_in(slot);
}

void lc_ptx_names_init(lc_ptx_names *names, lc_ptx_module *module, lc_ptx_kernel *kernel) {
  *names = (lc_ptx_names){.module = module, .kernel = kernel};
  kernel->register_count = LC_PTX_SPECIAL_COUNT;
  names->dynamic_slot = add_constant(names, 0);
  lc_ptx_open_scope(names, NULL);
}

void lc_ptx_open_scope(lc_ptx_names *names, lc_ptx_scope *outer) {
  lc_ptx_scope *scope = LC_NEW(&names->scratch, lc_ptx_scope, 1);
  if (scope) {
    scope->outer = outer;
    names->scope = scope;
  }
}

static lc_ptx_symbol *define_in(lc_ptx_names *names, lc_map *symbols, lc_ptx_symbol symbol) {
  lc_ptx_symbol *kept = LC_NEW(&names->scratch, lc_ptx_symbol, 1);
  if (kept) {
    *kept = symbol;
    // `%r` may name both a register and a family.
    const uint64_t key = lc_ptx_hash(symbol.name) + (symbol.kind == LC_PTX_IS_FAMILY);
    lc_map_put(symbols, &names->scratch, key, kept);
  }
  return kept;
}

void lc_ptx_define(lc_ptx_names *names, lc_ptx_symbol symbol) {
  define_in(names, &names->scope->symbols, symbol);
}

static int64_t place_shared(lc_ptx_names *names, const lc_ptx_symbol *variable) {
  lc_ptx_kernel *kernel = names->kernel;
  const int64_t alignment = lc_max(variable->alignment, kSharedGap);
  const int64_t begin = lc_ptx_aligned(kernel->dynamic_begin + kSharedGap, alignment);
  lc_ptx_span *span = LC_NEW(&names->module->arena, lc_ptx_span, 1);
  if (span) {
    *span = (lc_ptx_span){begin, begin + variable->bytes};
    lc_list_push(&kernel->shared_variables, &names->module->arena, span);
  }
  kernel->dynamic_begin = begin + variable->bytes;
  kernel->static_bytes += variable->bytes;
  return begin;
}

void lc_ptx_allocate(lc_ptx_names *names, lc_ptx_symbol symbol) {
  lc_ptx_kernel *kernel = names->kernel;
  if (symbol.kind == LC_PTX_IS_REGISTER) {
    symbol.value = kernel->register_count++;
  } else if (symbol.kind == LC_PTX_IS_KERNEL_PARAMETER) {
    symbol.value = add_constant(names, 0);
    lc_ptx_parameter *parameter = LC_NEW(&names->module->arena, lc_ptx_parameter, 1);
    if (parameter) {
      *parameter = (lc_ptx_parameter){(int)symbol.value, (int)symbol.bytes};
      lc_list_push(&kernel->parameters, &names->module->arena, parameter);
    }
  } else if (symbol.space == LC_PTX_SHARED) {
    symbol.value = place_shared(names, &symbol);
  } else {
    symbol.value = lc_ptx_aligned(kernel->local_bytes, symbol.alignment);
    kernel->local_bytes = symbol.value + symbol.bytes;
  }
  lc_ptx_define(names, symbol);
}

void lc_ptx_names_finish(lc_ptx_names *names) {
  lc_ptx_kernel *kernel = names->kernel;
  kernel->dynamic_begin = lc_ptx_aligned(kernel->dynamic_begin + kSharedGap, kDynamicAlignment);
  // After static variables, a GPU aligns it no further than it is declared.
  kernel->dynamic_begin += kernel->static_bytes ? names->dynamic_alignment % kDynamicAlignment : 0;
  kernel->constant_count = 2 * names->constants.count;
  kernel->constants = LC_NEW(&names->module->arena, lc_ptx_slot, kernel->constant_count);
  for (int slot = 0; kernel->constants && slot < kernel->constant_count; slot += 2) {
    const uint64_t value = slot == names->dynamic_slot
                               ? (uint64_t)kernel->dynamic_begin
                               : *(const uint64_t *)names->constants.items[slot / 2];
    for (int lane = 0; lane < LC_PTX_LANES; lane++) {
      kernel->constants[slot].lanes[lane] = (uint32_t)value;
      kernel->constants[slot + 1].lanes[lane] = (uint32_t)(value >> 32);
    }
  }
}

const lc_ptx_symbol *lc_ptx_look_up(const lc_ptx_scope *scope, lc_ptx_token name) {
  const uint64_t key = lc_ptx_hash(name);
  const lc_ptx_symbol *found = NULL;
  for (; scope && !found; scope = scope->outer) {
    found = lc_map_get(&scope->symbols, key);
  }
  return found;
}

// A member of a family gets its register when it is first named.
static const lc_ptx_symbol *find_in_function(lc_ptx_names *names, lc_ptx_token name) {
  lc_ptx_token stem = name;
  while (stem.length && stem.text[stem.length - 1] >= '0' && stem.text[stem.length - 1] <= '9') {
    stem.length--;
  }
  const uint64_t key = lc_ptx_hash(name);
  for (lc_ptx_scope *scope = names->scope; scope; scope = scope->outer) {
    const lc_ptx_symbol *found = lc_map_get(&scope->symbols, key);
    if (found) {
      return found;
    }
    const lc_ptx_symbol *family = lc_map_get(&scope->symbols, lc_ptx_hash(stem) + 1);
    if (family && stem.length < name.length &&
        strtoll(name.text + stem.length, NULL, 10) < family->value) {
      const lc_ptx_symbol member = {LC_PTX_IS_REGISTER, name, .type = family->type,
                                    .value = names->kernel->register_count++};
      return define_in(names, &scope->symbols, member);
    }
  }
  return NULL;
}

static const lc_ptx_symbol *find_in_module(lc_ptx_names *names, lc_ptx_token name) {
  const lc_ptx_symbol *found = lc_map_get(&names->module->symbols, lc_ptx_hash(name));
  if (!found || found->space != LC_PTX_SHARED || !found->bytes) {
    return found;
  }
  const lc_ptx_symbol *placed = lc_map_get(&names->placed, lc_ptx_hash(name));
  if (placed) {
    return placed;
  }
  lc_ptx_symbol own = *found;
  own.value = place_shared(names, found);
  return define_in(names, &names->placed, own);
}

static bool name_built_in(lc_ptx_names *names, lc_ptx_token name, lc_ptx_operand *operand) {
  for (int i = 0; i < LC_PTX_CARRY; i++) {
    if (lc_ptx_is(name, kSpecialRegisters[i])) {
      *operand = (lc_ptx_operand){.slot = i};
      return true;
    }
  }
  if (lc_ptx_is(name, "_")) {
    *operand = (lc_ptx_operand){.slot = names->kernel->register_count++};
    return true;
  }
  *operand = constant(names, LC_PTX_LANES);
  return lc_ptx_is(name, "WARP_SZ");
}

// A kernel's parameter is a constant, so loading it is a move. A function's is in local memory.
static bool name_parameter(const lc_ptx_symbol *symbol, lc_ptx_instruction *in,
                           lc_ptx_operand *operand) {
  const bool is_load = in->operation == LC_PTX_LD && in->space == LC_PTX_PARAMETER;
  *operand = constant_in((int)symbol->value);
  return is_load && in->vector == 1 && lc_ptx_type_bytes(in->types[0]) <= symbol->bytes;
}

static bool take_name(lc_ptx_names *names, lc_ptx_cursor *cursor, lc_ptx_instruction *in,
                      bool is_address, lc_ptx_operand *operand) {
  const lc_ptx_token name = lc_ptx_take(cursor);
  const lc_ptx_symbol *symbol = find_in_function(names, name);
  symbol = symbol ? symbol : find_in_module(names, name);
  if (!symbol) {
    return name_built_in(names, name, operand);
  }
  if (symbol->kind == LC_PTX_IS_KERNEL_PARAMETER) {
    return is_address && name_parameter(symbol, in, operand);
  }
  if (is_address && in->space == LC_PTX_PARAMETER) {
    in->space = LC_PTX_LOCAL;
  }
  if (symbol->kind == LC_PTX_IS_REGISTER) {
    *operand = (lc_ptx_operand){(int)symbol->value, .is_wide = symbol->type.bits == 64,
                                .is_predicate = symbol->type.kind == LC_PTX_PREDICATE};
    return true;
  }
  const bool is_dynamic = symbol->space == LC_PTX_SHARED && !symbol->bytes;
  names->dynamic_alignment = lc_max(names->dynamic_alignment, is_dynamic ? symbol->alignment : 0);
  *operand = is_dynamic ? constant_in(names->dynamic_slot) : constant(names, symbol->value);
  if (is_address && in->space == LC_PTX_GENERIC) {
    in->space = symbol->space;
  }
  return symbol->kind == LC_PTX_IS_VARIABLE;
}

bool lc_ptx_take_operand(lc_ptx_names *names, lc_ptx_cursor *cursor, lc_ptx_instruction *in,
                         lc_ptx_operand *operand) {
  const bool is_address = lc_ptx_accept(cursor, "[");
  const bool is_negated = lc_ptx_accept(cursor, "!");
  const char first = cursor->token.text[0];
  uint64_t bits = 0;
  if (first == '-' || (first >= '0' && first <= '9')) {
    // A source's type is written last.
    if (!lc_ptx_take_number(cursor, in->types[lc_max(in->type_count - 1, 0)], &bits)) {
      return false;
    }
    *operand = constant(names, bits);
  } else if (!take_name(names, cursor, in, is_address, operand)) {
    return false;
  }
  operand->is_negated = is_negated;
  operand->is_address = is_address;
  if (is_address && (lc_ptx_accept(cursor, "+") || lc_ptx_is(cursor->token, "-"))) {
    if (!lc_ptx_take_number(cursor, (lc_ptx_type){0}, &bits)) {
      return false;
    }
    operand->offset = (int64_t)bits;
  }
  return !is_address || lc_ptx_accept(cursor, "]");
}
