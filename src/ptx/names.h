// What the names in a kernel's text stand for, while it is being read.
#ifndef LOOPCAST_PTX_NAMES_H
#define LOOPCAST_PTX_NAMES_H

#include "ptx/text.h"

// A pair of braces.
typedef struct lc_ptx_scope {
  struct lc_ptx_scope *outer;
  lc_map symbols;
} lc_ptx_scope;

typedef struct lc_ptx_names {
  lc_ptx_module *module;
  lc_ptx_kernel *kernel;
  lc_arena scratch;
  lc_ptx_scope *scope;
  lc_list constants;      // Of uint64_t. Each gets two slots.
  lc_map constant_slots;  // By value.
  lc_map placed;          // The module's shared variables that this kernel uses.
  int dynamic_slot;       // The constant that will hold where dynamic shared memory begins.
  int64_t dynamic_alignment;
} lc_ptx_names;

// When memory runs out these do nothing, and the scratch arena's `failed` is set.
void lc_ptx_names_init(lc_ptx_names *names, lc_ptx_module *module, lc_ptx_kernel *kernel);
void lc_ptx_open_scope(lc_ptx_names *names, lc_ptx_scope *outer);
void lc_ptx_define(lc_ptx_names *names, lc_ptx_symbol symbol);
// Defines a register, a kernel's parameter, or a variable in local or shared memory.
void lc_ptx_allocate(lc_ptx_names *names, lc_ptx_symbol symbol);
// Gives the kernel its constants, once all of it is read.
void lc_ptx_names_finish(lc_ptx_names *names);

const lc_ptx_symbol *lc_ptx_look_up(const lc_ptx_scope *scope, lc_ptx_token name);
// Reads a register, a number, a variable's address, or one of those in brackets.
bool lc_ptx_take_operand(lc_ptx_names *names, lc_ptx_cursor *cursor, lc_ptx_instruction *in,
                         lc_ptx_operand *operand);

#endif
