// Everything goes through the constructors again, so that damaged bytes give a refusal or a sound
// nest, and nothing in between.
#include <string.h>

#include "base/error.h"
#include "nest/expr.h"
#include "nest/packed.h"

typedef struct unpacker {
  lc_nest *nest;
  const unsigned char *next;
  const unsigned char *end;
  lc_node *loops[LC_MAX_HEIGHT];
  int depth;
  int64_t version;
  lc_list exprs;  // Of this block.
} unpacker;

static int64_t bytes_left(const unpacker *in) {
  return in->end - in->next;
}

// Gives `least` once the nest is stuck.
static int64_t take(unpacker *in, int64_t least, int64_t most) {
  uint64_t bits = 0;
  bool is_whole = false;
  for (int shift = 0; !is_whole && shift < 64 && in->next < in->end; shift += 7) {
    bits |= (uint64_t)(*in->next & 127) << shift;
    is_whole = *in->next++ < 128;
  }
  const int64_t value = (int64_t)(bits & 1 ? ~(bits >> 1) : bits >> 1);
  if (!is_whole || value < least || value > most) {
    lc_nest_refuse(in->nest, "its packed nest is damaged");
  }
  return lc_nest_is_stuck(in->nest) ? least : value;
}

static lc_index take_index(unpacker *in, int height) {
  lc_arena *arena = &in->nest->arena;
  lc_index index = lc_index_constant(take(in, -LC_INDEX_LIMIT, LC_INDEX_LIMIT));
  for (int64_t count = take(in, 0, height < LC_MAX_HEIGHT ? LC_MAX_HEIGHT : 0);
       count > 0 && !lc_nest_is_stuck(in->nest); count--) {
    const int64_t scale = take(in, -LC_INDEX_LIMIT, LC_INDEX_LIMIT);
    const int64_t atom = take(in, 0, LC_ATOM_UNKNOWN);
    lc_index value = {0};
    if (atom == LC_ATOM_LOOP) {
      lc_node *loop = in->loops[take(in, 0, in->depth - 1)];
      value = lc_nest_is_stuck(in->nest) ? value : lc_index_loop(arena, loop);
    } else {
      const int64_t divisor = take(in, 1, LC_INDEX_LIMIT);
      const lc_index inner = take_index(in, height + 1);
      value = atom == LC_ATOM_QUOTIENT    ? lc_index_quotient(arena, inner, divisor)
              : atom == LC_ATOM_REMAINDER ? lc_index_remainder(arena, inner, divisor)
                                          : lc_index_unknown(arena, inner, divisor);
    }
    index = lc_index_add(arena, index, scale, value);
  }
  return index;
}

static lc_guard *take_guards(unpacker *in) {
  const int64_t count = take(in, 0, bytes_left(in));
  lc_guard *guards = count ? LC_NEW(&in->nest->arena, lc_guard, count) : NULL;
  for (int64_t i = 0; guards && i < count; i++) {
    guards[i] = (lc_guard){take_index(in, 0), i + 1 < count ? &guards[i + 1] : NULL};
  }
  return guards;
}

static lc_expr *take_access(unpacker *in, bool is_store, int count, lc_expr *const *operands) {
  lc_nest *nest = in->nest;
  const int64_t serial = take(in, 0, count < is_store ? -1 : nest->buffers.count - 1);
  lc_access *access = lc_nest_is_stuck(nest) ? NULL : LC_NEW(&nest->arena, lc_access, 1);
  if (!access) {
    return NULL;
  }
  lc_buffer *buffer = nest->buffers.items[serial];
  *access = (lc_access){.buffer = buffer,
                        .is_store = is_store,
                        .indices = LC_NEW(&nest->arena, lc_index, buffer->rank),
                        .guards = take_guards(in)};
  for (int i = 0; access->indices && i < buffer->rank; i++) {
    access->indices[i] = take_index(in, 0);
  }
  int64_t *tile = take(in, 0, 1) ? LC_NEW(&nest->arena, int64_t, buffer->rank) : NULL;
  for (int i = 0; tile && i < buffer->rank; i++) {
    tile[i] = take(in, 1, buffer->shape[i] ? buffer->shape[i] : 1);
  }
  access->tile = tile;
  return lc_expr_of_access(nest, access, count, operands);
}

static lc_expr *take_detail(unpacker *in, lc_op op, lc_dtype dtype, int count,
                            lc_expr *const *operands) {
  lc_nest *nest = in->nest;
  if (op == LC_OP_INDEX || op == LC_OP_TEST) {
    lc_expr *index = lc_expr_index(nest, take_index(in, 0));
    return op == LC_OP_INDEX
               ? index
               : lc_expr_binary(nest, LC_OP_LT, LC_BOOL, index, lc_expr_integer(nest, 0));
  }
  if (op == LC_OP_CONSTANT || op == LC_OP_SCALAR) {
    const int64_t bits = take(in, INT64_MIN, INT64_MAX);
    lc_expr *leaf =
        op == LC_OP_CONSTANT ? lc_expr_constant(nest, dtype, 0) : lc_expr_scalar(nest, dtype, 0);
    if (leaf) {
      memcpy(&leaf->constant, &bits, sizeof bits);
    }
    return leaf;
  }
  if (op == LC_OP_LOAD || op == LC_OP_STORE) {
    return take_access(in, op == LC_OP_STORE, count, operands);
  }
  const int64_t length = take(in, 0, bytes_left(in) - 1);
  char *callee = length && length <= bytes_left(in) ? LC_NEW(&nest->arena, char, length + 1) : NULL;
  if (callee) {
    memcpy(callee, in->next, length);
    in->next += length;
  }
  return lc_expr_apply(nest, op, dtype, callee, count, operands);
}

static lc_expr *take_expr(unpacker *in, int height) {
  lc_nest *nest = in->nest;
  const int64_t op = take(in, -in->exprs.count, height <= LC_MAX_HEIGHT ? LC_OP_COUNT - 1 : -1);
  if (op < 0 || lc_nest_is_stuck(nest)) {
    return lc_nest_is_stuck(nest) ? NULL : in->exprs.items[-op - 1];
  }
  const lc_dtype dtype = (lc_dtype)take(in, 0, LC_DTYPE_COUNT - 1);
  const int64_t count = take(in, 0, bytes_left(in) < LC_MAX_EXPRS ? bytes_left(in) : LC_MAX_EXPRS);
  lc_expr **operands = LC_NEW(&nest->arena, lc_expr *, count);
  for (int64_t i = 0; operands && i < count; i++) {
    operands[i] = take_expr(in, height + 1);
  }
  lc_expr *expr = take_detail(in, (lc_op)op, dtype, (int)count, operands);
  lc_list_push(&in->exprs, &nest->arena, expr);
  return expr;
}

static void take_block(unpacker *in) {
  lc_nest *nest = in->nest;
  lc_guard *guards = take_guards(in);
  in->exprs.count = 0;
  lc_expr *statement = take_expr(in, 0);
  lc_nest_open_condition(nest, lc_expr_integer(nest, 1));
  if (!lc_nest_is_stuck(nest)) {
    nest->frame->guards = guards;
  }
  lc_nest_add_block(nest, NULL, statement);
  lc_nest_close_condition(nest);
}

static void take_nodes(unpacker *in) {
  lc_nest *nest = in->nest;
  for (int64_t tag = 0; (tag = take(in, LC_PACKED_END, LC_PACKED_BLOCK)) != LC_PACKED_END;) {
    if (tag == LC_PACKED_BLOCK) {
      take_block(in);
      continue;
    }
    const lc_loop_kind kind = (lc_loop_kind)take(in, 0, LC_LOOP_KIND_COUNT - 1);
    lc_expr *extent = lc_expr_integer(nest, take(in, 0, LC_INDEX_LIMIT));
    if (!lc_nest_open_loop(nest, NULL, kind, extent, take(in, 0, INT64_MAX))) {
      return;
    }
    in->loops[in->depth++] = nest->frame->loop;  // The builder has bounded the depth.
    lc_nest_pipeline_loop(nest, take(in, 0, INT32_MAX));
    if (in->version > 1 && take(in, 0, 1)) {
      lc_nest_copy_asynchronously(nest);
    }
    take_nodes(in);
    in->depth--;
    lc_nest_close_loop(nest);
  }
}

static void take_buffer(unpacker *in) {
  const lc_dtype dtype = (lc_dtype)take(in, 0, LC_DTYPE_COUNT - 1);
  const lc_scope scope = (lc_scope)take(in, 0, LC_SCOPE_COUNT - 1);
  const int64_t row_factor = take(in, 0, INT32_MAX);
  const int64_t row_offset = take(in, 0, INT32_MAX);
  const bool is_swizzled = in->version > 1 && take(in, 0, 1);
  const bool is_constant = in->version > 2 && take(in, 0, 1);
  const int rank = (int)take(in, 0, LC_MAX_RANK);
  int64_t shape[LC_MAX_RANK] = {0};
  for (int i = 0; i < rank; i++) {
    shape[i] = take(in, 0, LC_INDEX_LIMIT);
  }
  lc_buffer *buffer = lc_nest_add_buffer(in->nest, NULL, dtype, scope, rank, shape);
  lc_nest_align_rows(in->nest, buffer, row_factor, row_offset);
  if (buffer) {
    buffer->is_constant = is_constant;
  }
  if (is_swizzled) {
    lc_nest_swizzle_rows(in->nest, buffer);
  }
}

lc_status lc_nest_unpack(lc_nest *nest, const char *bytes, size_t size, lc_error *error) {
  lc_nest_reset(nest);
  unpacker in = {.nest = nest, .next = (const void *)bytes, .end = (const void *)(bytes + size)};
  in.version = take(&in, 0, INT64_MAX);
  if (in.version < 1 || in.version > LC_PACKED_VERSION) {
    lc_nest_refuse(nest, "its nest was packed by another version");
  }
  nest->estimated = take(&in, 0, 1);
  for (int64_t count = take(&in, 0, bytes_left(&in)); count > 0; count--) {
    take_buffer(&in);
  }
  take_nodes(&in);
  if (bytes_left(&in) > 0) {
    lc_nest_refuse(nest, "its packed nest is damaged");
  }
  return lc_nest_status(nest, error);
}
