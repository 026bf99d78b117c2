#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "nest/form.h"
#include "nest/packed.h"

typedef struct packer {
  lc_nest *nest;
  lc_text bytes;
  int exprs;  // In this block so far.
} packer;

static void put(packer *out, int64_t value) {
  unsigned char groups[10];
  size_t count = 0;
  uint64_t bits = value < 0 ? ~((uint64_t)value << 1) : (uint64_t)value << 1;
  for (; bits > 127; bits >>= 7) {
    groups[count++] = (unsigned char)(bits | 128);
  }
  groups[count++] = (unsigned char)bits;
  lc_text_add_bytes(&out->bytes, groups, count);
}

static void put_index(packer *out, lc_index index) {
  put(out, index.constant);
  put(out, index.count);
  for (const lc_term *term = index.terms; index.count-- > 0; term++) {
    put(out, term->scale);
    put(out, term->atom);
    put(out, term->loop ? term->loop->depth : term->divisor);
    if (!term->loop) {
      put_index(out, term->inner);
    }
  }
}

static void put_guards(packer *out, const lc_guard *guards) {
  int count = 0;
  for (const lc_guard *guard = guards; guard; guard = guard->next) {
    count++;
  }
  put(out, count);
  for (const lc_guard *guard = guards; guard; guard = guard->next) {
    put_index(out, guard->index);
  }
}

static void put_access(packer *out, const lc_access *access) {
  put(out, access->buffer->serial);
  put_guards(out, access->guards);
  for (int i = 0; i < access->buffer->rank; i++) {
    put_index(out, access->indices[i]);
  }
  put(out, access->tile != NULL);
  for (int i = 0; access->tile && i < access->buffer->rank; i++) {
    put(out, access->tile[i]);
  }
}

static void put_expr(packer *out, lc_expr *expr) {
  if (expr->visit == out->nest->visits) {
    put(out, -expr->position);
    return;
  }
  put(out, expr->op);
  put(out, expr->dtype);
  put(out, expr->count);
  for (int i = 0; i < expr->count; i++) {
    put_expr(out, expr->operands[i]);
  }
  if (expr->op == LC_OP_INDEX || expr->op == LC_OP_TEST) {
    put_index(out, expr->index);
  } else if (expr->op == LC_OP_CONSTANT || expr->op == LC_OP_SCALAR) {
    int64_t bits = 0;
    memcpy(&bits, &expr->constant, sizeof bits);
    put(out, bits);
  } else if (expr->access) {
    put_access(out, expr->access);
  } else {
    const char *callee = expr->callee ? expr->callee : "";
    put(out, (int64_t)strlen(callee));
    lc_text_add_bytes(&out->bytes, callee, strlen(callee));
  }
  expr->visit = out->nest->visits;
  expr->position = ++out->exprs;
}

static void put_nodes(packer *out, const lc_node *parent) {
  for (lc_node *node = parent->first_child; node; node = node->next) {
    node->depth = parent->depth + 1;
    put(out, node->is_loop ? LC_PACKED_LOOP : LC_PACKED_BLOCK);
    if (node->is_loop) {
      put(out, node->loop.kind);
      put(out, node->loop.extent);
      put(out, node->loop.unroll_limit);
      put(out, node->loop.ahead);
      put(out, node->loop.is_asynchronous);
      put_nodes(out, node);
    } else {
      out->nest->visits++;
      out->exprs = 0;
      put_guards(out, node->block.guards);
      put_expr(out, node->block.statement);
    }
  }
  put(out, LC_PACKED_END);
}

lc_status lc_nest_pack(lc_nest *nest, char **bytes, size_t *size, lc_error *error) {
  LC_TRY(lc_nest_status(nest, error));
  if (nest->finished) {
    return LC_FAIL(error, LC_INVALID, "a finished nest cannot be packed");
  }
  packer out = {.nest = nest};
  put(&out, LC_PACKED_VERSION);
  put(&out, nest->estimated);
  put(&out, nest->buffers.count);
  for (int i = 0; i < nest->buffers.count; i++) {
    const lc_buffer *buffer = nest->buffers.items[i];
    put(&out, buffer->dtype);
    put(&out, buffer->scope);
    put(&out, buffer->row_factor);
    put(&out, buffer->row_offset);
    put(&out, buffer->is_swizzled);
    put(&out, buffer->is_constant);
    put(&out, buffer->rank);
    for (int dimension = 0; dimension < buffer->rank; dimension++) {
      put(&out, buffer->shape[dimension]);
    }
  }
  put_nodes(&out, &nest->root);
  if (out.bytes.failed) {
    free(out.bytes.data);
    return LC_OUT_OF_MEMORY(error);
  }
  *bytes = out.bytes.data;
  *size = out.bytes.length;
  return LC_OK;
}
