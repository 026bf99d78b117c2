// PTX as text: its tokens, and the declarations that a module and a function have in common.
#ifndef LOOPCAST_PTX_TEXT_H
#define LOOPCAST_PTX_TEXT_H

#include "ptx/program.h"

// A word, such as `ld.global.f32` or `%r12`, or one other character. It is empty at the end.
typedef struct lc_ptx_token {
  const char *text;
  size_t length;
} lc_ptx_token;

// It is copied to look ahead, or to come back.
typedef struct lc_ptx_cursor {
  lc_ptx_token token;
  int line;
} lc_ptx_cursor;

lc_ptx_cursor lc_ptx_start(const char *text);
// Gives the present token, and moves on.
lc_ptx_token lc_ptx_take(lc_ptx_cursor *cursor);
bool lc_ptx_is(lc_ptx_token token, const char *text);
// Moves on if the present token is this one.
bool lc_ptx_accept(lc_ptx_cursor *cursor, const char *text);
void lc_ptx_skip_past(lc_ptx_cursor *cursor, const char *text);
// For directives that end with their line.
void lc_ptx_skip_line(lc_ptx_cursor *cursor);
uint64_t lc_ptx_hash(lc_ptx_token token);
// A number with its sign, as the bits that it has in an instruction of this type.
bool lc_ptx_take_number(lc_ptx_cursor *cursor, lc_ptx_type type, uint64_t *bits);

typedef enum lc_ptx_symbol_kind {
  LC_PTX_IS_VARIABLE,
  LC_PTX_IS_REGISTER,
  LC_PTX_IS_FAMILY,  // As in `%r<9>`.
  LC_PTX_IS_KERNEL_PARAMETER,
  LC_PTX_IS_LABEL,
  LC_PTX_IS_KERNEL,
  LC_PTX_IS_FUNCTION,
} lc_ptx_symbol_kind;

typedef struct lc_ptx_symbol {
  lc_ptx_symbol_kind kind;
  lc_ptx_token name;
  lc_ptx_space space;
  lc_ptx_type type;
  int64_t bytes;  // 0 for dynamic shared memory.
  int64_t alignment;
  // An address, the number of a register or an instruction, a slot, or the size of a family.
  int64_t value;
  lc_ptx_cursor definition;  // Of a kernel or a function: just after `.entry` or `.func`.
  lc_ptx_kernel *kernel;     // Once it is decoded.
} lc_ptx_symbol;

// Reads what follows a state space, as in `.align 4 .b8 name[64]`.
bool lc_ptx_take_variable(lc_ptx_cursor *cursor, lc_ptx_symbol *variable);

// body.c. The kernel lives in the module's arena.
LC_CHECKED lc_status lc_ptx_read_kernel(lc_ptx_module *module, const lc_ptx_symbol *entry,
                                        lc_ptx_kernel *kernel, lc_error *error);

static inline int64_t lc_ptx_aligned(int64_t offset, int64_t alignment) {
  return (offset + alignment - 1) / alignment * alignment;
}

#endif
