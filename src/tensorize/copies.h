// How an element-wise stage runs through its buffers: the packing or padding of an operand, or the
// store of a result. cpu_copies.c and gpu_copies.c vectorize it as widely as that allows.
//
// A "run" of a loop is an aligned stretch of iterations within which every address is linear and no
// condition changes.
#ifndef LOOPCAST_TENSORIZE_COPIES_H
#define LOOPCAST_TENSORIZE_COPIES_H

#include "tensorize/program.h"

// No limit on a run. Limits combine by gcd, which 0 leaves alone.
enum { LC_ANY_RUN = 0 };

typedef struct lc_copy {
  lc_script *script;
  lc_stage *stage;
  lc_items loops;     // The stage's own loops, without those of one iteration.
  lc_list addresses;  // Of lc_index: the store's first, then the largest buffer's load.
  lc_list tests;      // Of lc_index: its conditions, each true where it is negative.
  uint64_t peeled;    // Bits of the loops whose first and last iterations TVM is to peel off.
  int element_bytes;
  bool is_at_root;
} lc_copy;

static inline const lc_node *lc_digit_of(const lc_item *loop) {
  return &loop->digits[0]->node;
}

static inline lc_index lc_index_at(const lc_list *list, int i) {
  return i < list->count ? *(const lc_index *)list->items[i] : lc_index_constant(0);
}

// Fills the state in. False if there is nothing to schedule.
bool lc_start_copy(lc_copy *state, lc_script *script, lc_item *item, const lc_item *under);
// Finds the addresses and tests in terms of the loops as they are now.
void lc_find_copy_indices(lc_copy *state);
int64_t lc_copy_stride(const lc_copy *state, int address, const lc_item *loop);
// Orders the loops by falling stride: the store's, or with `walks_source` the main load's. The
// innermost loop always goes by the store's.
void lc_order_copy_loops(lc_copy *state, bool walks_source);
// The greatest common divisor of the index's constant and of all its terms but the loop's.
int64_t lc_alignment_beside(lc_index index, const lc_node *digit);
// The longest run of the loop within which no quotient in the index changes.
int64_t lc_run_between_divisions(lc_index index, const lc_node *digit);
// The loops that the condition depends on, as bits by their position in `state->loops`.
uint64_t lc_loops_of_test(const lc_copy *state, lc_index test);
int64_t lc_run_of_addresses(const lc_copy *state, const lc_item *loop);
int64_t lc_longest_run(const lc_copy *state, const lc_item *loop);

#endif
