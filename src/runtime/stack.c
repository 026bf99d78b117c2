#include "runtime/stack.h"

#include <stdlib.h>

// It lies LC_RUN_ALIGNMENT bytes before the memory that is handed out.
typedef struct lc_stack_block {
  struct lc_stack_block *below;
  size_t start;
  bool is_on_heap;
  bool is_free;
} lc_stack_block;

void *lc_stack_take(lc_stack *stack, size_t bytes) {
  if (bytes > SIZE_MAX / 4) {
    return NULL;
  }
  const size_t whole = LC_RUN_ALIGNMENT + lc_aligned_bytes(bytes);
  const bool is_on_heap = stack->used + whole > stack->capacity;
  lc_stack_block *block =
      is_on_heap ? aligned_alloc(LC_RUN_ALIGNMENT, whole) : (void *)(stack->memory + stack->used);
  if (!block) {
    return NULL;
  }
  *block = (lc_stack_block){stack->top, stack->used, is_on_heap, false};
  stack->top = block;
  stack->used += whole;
  stack->peak = stack->used > stack->peak ? stack->used : stack->peak;
  return (char *)block + LC_RUN_ALIGNMENT;
}

static void pop_block(lc_stack *stack) {
  lc_stack_block *block = stack->top;
  stack->top = block->below;
  stack->used = block->start;
  if (block->is_on_heap) {
    free(block);
  }
}

void lc_stack_give(lc_stack *stack, void *memory) {
  ((lc_stack_block *)((char *)memory - LC_RUN_ALIGNMENT))->is_free = true;
  while (stack->top && stack->top->is_free) {
    pop_block(stack);
  }
}

void lc_stack_clear(lc_stack *stack) {
  while (stack->top) {
    pop_block(stack);
  }
}
