#include <string.h>

#include "tvm/reader.h"

// A buffer, or a matched window into one. A window may lack leading dimensions.
typedef struct lc_buffer_view {
  lc_buffer *buffer;
  lc_expr **origin;  // NULL for the whole buffer.
} lc_buffer_view;

lc_dtype lc_read_dtype(TVMFFIAny prim_type) {
  if (lc_tvm_type_of(prim_type) != LC_TVM_PRIM_TYPE) {
    return LC_OTHER;
  }
  const DLDataType dtype = LC_GET(prim_type, PRIM_TYPE, dtype).v_dtype;
  const int width = (dtype.bits > 8) + (dtype.bits > 16) + (dtype.bits > 32);
  switch (dtype.code) {
    case kDLInt:
      return (lc_dtype[]){LC_INT8, LC_INT16, LC_INT32, LC_INT64}[width];
    case kDLUInt:
      return (lc_dtype[]){LC_UINT8, LC_UINT16, LC_UINT32, LC_UINT64}[width];
    case kDLFloat:
      return (lc_dtype[]){LC_FLOAT8, LC_FLOAT16, LC_FLOAT32, LC_FLOAT64}[width];
    case kDLBfloat:
      return LC_BFLOAT16;
    case kDLBool:
      return LC_BOOL;
    default:
      return dtype.code > kDLBool && dtype.bits <= 8 ? LC_FLOAT8 : LC_OTHER;
  }
}

lc_scope lc_read_scope(const char *scope) {
  if (!*scope || strncmp(scope, "global", strlen("global")) == 0) {
    return LC_SCOPE_GLOBAL;
  }
  if (strncmp(scope, "shared", strlen("shared")) == 0) {
    return LC_SCOPE_SHARED;
  }
  return strncmp(scope, "local", strlen("local")) == 0 ? LC_SCOPE_LOCAL : LC_SCOPE_FRAGMENT;
}

static int64_t read_size(lc_reader *reader, TVMFFIAny size) {
  const int64_t plain = lc_tvm_integer(size, -1);
  if (plain >= 0) {
    return plain;
  }
  const lc_expr *expr = lc_read_expr(reader, size);
  if (expr && expr->op == LC_OP_INDEX) {
    return lc_index_range(expr->index).high;
  }
  reader->nest->estimated = true;
  return LC_ASSUMED_EXTENT;
}

static lc_buffer_view *remember(lc_reader *reader, TVMFFIAny variable, lc_buffer_view view) {
  lc_buffer_view *stored = view.buffer ? LC_NEW(&reader->nest->arena, lc_buffer_view, 1) : NULL;
  if (stored) {
    *stored = view;
    lc_map_put(&reader->buffers, &reader->nest->arena, variable.v_uint64, stored);
  }
  return stored;
}

static lc_buffer_view *declare(lc_reader *reader, TVMFFIAny variable, bool is_parameter) {
  const TVMFFIAny type = LC_GET(variable, EXPR, ty);
  if (lc_tvm_type_of(variable) != LC_TVM_VAR || lc_tvm_type_of(type) != LC_TVM_BUFFER_TYPE) {
    return lc_nest_refuse(reader->nest, "it indexes something that is not a buffer");
  }
  const lc_ffi_list_view sizes = LC_GET_LIST(type, BUFFER_TYPE, shape);
  int64_t shape[LC_MAX_RANK];
  for (int i = 0; i < sizes.count && i < LC_MAX_RANK; i++) {
    shape[i] = read_size(reader, sizes.items[i]);
  }
  // A vector element counts as one of its lanes.
  reader->nest->estimated |=
      LC_GET(LC_GET(type, BUFFER_TYPE, dtype), PRIM_TYPE, dtype).v_dtype.lanes > 1;
  const TVMFFIAny name = lc_reader_name(reader, variable, LC_FIELD_VAR_name);
  const TVMFFIAny scope = LC_GET(type, BUFFER_TYPE, storage_scope);
  lc_buffer *buffer = lc_nest_add_buffer(
      reader->nest, lc_ffi_as_text(&name), lc_read_dtype(LC_GET(type, BUFFER_TYPE, dtype)),
      is_parameter ? LC_SCOPE_PARAMETER : lc_read_scope(lc_ffi_as_text(&scope)), sizes.count,
      shape);
  return remember(reader, variable, (lc_buffer_view){buffer, NULL});
}

void lc_read_parameter_buffer(lc_reader *reader, TVMFFIAny buffer, bool is_constant) {
  const lc_buffer_view *view = declare(reader, buffer, true);
  if (view) {
    view->buffer->is_constant = is_constant;
  }
}

void lc_read_parameters(lc_reader *reader, TVMFFIAny function) {
  const lc_ffi_list_view parameters = LC_GET_LIST(function, FUNCTION, params);
  const TVMFFIAny attributes = LC_GET(LC_GET(function, FUNCTION, attrs), ATTRIBUTES, __dict__);
  const TVMFFIAny listed = lc_tvm_lookup(attributes, "loopcast.constants");
  const lc_ffi_list_view constants = lc_ffi_as_list(&listed);
  reader->approximates = lc_tvm_number(attributes, "loopcast.approximate") != 0;
  for (int i = 0; i < parameters.count; i++) {
    const TVMFFIAny type = LC_GET(parameters.items[i], EXPR, ty);
    if (lc_tvm_type_of(type) == LC_TVM_BUFFER_TYPE) {
      const lc_buffer_view *view = declare(reader, parameters.items[i], true);
      for (int j = 0; view && j < constants.count; j++) {
        view->buffer->is_constant |= lc_tvm_integer(constants.items[j], -1) == i;
      }
    } else if (lc_dtypes[lc_read_dtype(type)].is_float) {
      lc_reader_bind(reader, parameters.items[i],
                     lc_expr_scalar(reader->nest, lc_read_dtype(type), i));
    }
  }
}

static const lc_buffer_view *find_view(lc_reader *reader, TVMFFIAny variable) {
  const lc_buffer_view *view = lc_map_get(&reader->buffers, variable.v_uint64);
  return view ? view : declare(reader, variable, false);
}

// An element or a tile, in the dimensions of the buffer behind any window.
typedef struct place {
  lc_buffer *buffer;
  lc_expr *indices[LC_MAX_RANK];
  int64_t tile[LC_MAX_RANK];
  bool is_tile;
} place;

// `items` are indices or ranges. False if the nest is stuck.
static bool locate(lc_reader *reader, TVMFFIAny variable, lc_ffi_list_view items, place *found) {
  lc_nest *nest = reader->nest;
  const lc_buffer_view *view = find_view(reader, variable);
  if (!view) {
    return false;
  }
  found->buffer = view->buffer;
  found->is_tile = false;
  const int missing = view->buffer->rank - items.count;
  for (int i = 0; i < view->buffer->rank; i++) {
    TVMFFIAny item = i < missing ? (TVMFFIAny){0} : items.items[i - missing];
    found->tile[i] = 1;
    if (lc_tvm_type_of(item) == LC_TVM_RANGE) {
      found->tile[i] = read_size(reader, LC_GET(item, RANGE, extent));
      item = LC_GET(item, RANGE, min);
    } else if (lc_tvm_type_of(item) == LC_TVM_RAMP &&
               lc_tvm_integer(LC_GET(item, RAMP, lanes), 1) != reader->lanes) {
      found->tile[i] = lc_tvm_integer(LC_GET(item, RAMP, lanes), 1);
      item = LC_GET(item, RAMP, base);
    }
    found->is_tile |= found->tile[i] != 1;
    lc_expr *index = i < missing ? lc_expr_integer(nest, 0) : lc_read_expr(reader, item);
    found->indices[i] =
        view->origin ? lc_expr_binary(nest, LC_OP_ADD, LC_INT64, view->origin[i], index) : index;
  }
  return !lc_nest_is_stuck(nest);
}

lc_expr *lc_read_element(lc_reader *reader, TVMFFIAny buffer, lc_ffi_list_view indices,
                         lc_expr *value) {
  place at;
  if (!locate(reader, buffer, indices, &at)) {
    return NULL;
  }
  const int64_t *tile = at.is_tile ? at.tile : NULL;
  return value ? lc_expr_store(reader->nest, at.buffer, at.indices, tile, value)
               : lc_expr_load(reader->nest, at.buffer, at.indices, tile);
}

lc_expr *lc_read_region(lc_reader *reader, TVMFFIAny region, lc_expr *value) {
  return lc_read_element(reader, LC_GET(region, REGION, source),
                         LC_GET_LIST(region, REGION, region), value);
}

static void read_swizzle(lc_reader *reader, TVMFFIAny block) {
  const TVMFFIAny mark = lc_tvm_lookup(LC_GET(block, BLOCK, annotations), "permuted_layout");
  const bool is_marked = lc_tvm_integer(mark, 0) || *lc_ffi_as_text(&mark);
  const lc_ffi_list_view writes = LC_GET_LIST(block, BLOCK, writes);
  for (int i = 0; is_marked && i < writes.count; i++) {
    const lc_buffer_view *view = find_view(reader, LC_GET(writes.items[i], REGION, source));
    if (view && view->buffer->scope == LC_SCOPE_SHARED) {
      lc_nest_swizzle_rows(reader->nest, view->buffer);
    }
  }
}

void lc_read_alignments(lc_reader *reader, TVMFFIAny block) {
  read_swizzle(reader, block);
  enum { kWritten, kAxis, kFactor, kOffset, kParts };
  const TVMFFIAny field = lc_tvm_lookup(LC_GET(block, BLOCK, annotations), "buffer_dim_align");
  const lc_ffi_list_view marks = lc_ffi_as_list(&field);
  for (int i = 0; i < marks.count; i++) {
    const lc_ffi_list_view writes = LC_GET_LIST(block, BLOCK, writes);
    const lc_ffi_list_view mark = lc_ffi_as_list(&marks.items[i]);
    const int64_t written = mark.count == kParts ? lc_tvm_integer(mark.items[kWritten], -1) : -1;
    if (written < 0 || written >= writes.count) {
      continue;
    }
    const lc_buffer_view *view = find_view(reader, LC_GET(writes.items[written], REGION, source));
    if (view && lc_tvm_integer(mark.items[kAxis], -1) == view->buffer->rank - 2) {
      lc_nest_align_rows(reader->nest, view->buffer, lc_tvm_integer(mark.items[kFactor], 0),
                         lc_tvm_integer(mark.items[kOffset], 0));
    }
  }
}

void lc_read_match(lc_reader *reader, TVMFFIAny match) {
  const TVMFFIAny region = LC_GET(match, MATCH, source);
  place at;
  if (!locate(reader, LC_GET(region, REGION, source), LC_GET_LIST(region, REGION, region), &at)) {
    return;
  }
  lc_expr **origin = LC_NEW(&reader->nest->arena, lc_expr *, at.buffer->rank);
  for (int i = 0; origin && i < at.buffer->rank; i++) {
    origin[i] = at.indices[i];
  }
  remember(reader, LC_GET(match, MATCH, buffer), (lc_buffer_view){at.buffer, origin});
}
