#ifndef LOOPCAST_NEST_EXPR_H
#define LOOPCAST_NEST_EXPR_H

#include "nest/form.h"

// These give NULL if the nest is stuck.
lc_expr *lc_expr_index(lc_nest *nest, lc_index index);
lc_expr *lc_expr_is_negative(lc_nest *nest, lc_index index);
// The same, but it stays a test even if the ranges of its variables decide it.
lc_expr *lc_expr_test(lc_nest *nest, lc_index index);

// Of three loads: the sum so far, and the two factors.
lc_expr *lc_expr_product_of_tiles(lc_nest *nest, const char *callee, lc_expr *const *tiles);

// A load or store as it is, which then belongs to the nest. NULL if the nest is stuck.
lc_expr *lc_expr_of_access(lc_nest *nest, lc_access *access, int count, lc_expr *const *operands);

static inline bool lc_expr_is_integer(const lc_expr *expr) {
  return expr && expr->op == LC_OP_INDEX && expr->index.count == 0;
}

#endif
