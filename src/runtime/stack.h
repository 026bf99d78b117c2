// One thread's memory within a workspace. What does not fit comes from the heap, and counts toward
// the peak all the same, so a run with no memory at all tells how much to plan.
#ifndef LOOPCAST_RUNTIME_STACK_H
#define LOOPCAST_RUNTIME_STACK_H

#include "runtime/runtime.h"

// Set `memory`, which is aligned to LC_RUN_ALIGNMENT, and `capacity`. The rest starts as zero.
typedef struct lc_stack {
  char *memory;
  size_t capacity;
  size_t used;
  size_t peak;
  struct lc_stack_block *top;
} lc_stack;

// Aligned to LC_RUN_ALIGNMENT. NULL if the heap has no room either.
LC_RUNTIME void *lc_stack_take(lc_stack *stack, size_t bytes);

// In any order, but a block is used again only once all later ones are given back too.
LC_RUNTIME void lc_stack_give(lc_stack *stack, void *memory);

// Gives all back. The peak stays.
LC_RUNTIME void lc_stack_clear(lc_stack *stack);

#endif
