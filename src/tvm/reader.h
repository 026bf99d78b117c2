// Reads TIR into a nest: statements in read_statement.c, expressions in read_expr.c and buffers in
// read_buffer.c. Block variables and lets are substituted away, so indices speak only of loops.
#ifndef LOOPCAST_TVM_READER_H
#define LOOPCAST_TVM_READER_H

#include "nest/form.h"
#include "tvm/reflect.h"

// Empties the nest, reads whatever lc_tvm_find_kernel accepts into it, and finishes it. Names are
// for people, and leaving them out saves time.
LC_CHECKED lc_status lc_read_tir(TVMFFIAny source, bool with_names, lc_nest *nest, lc_error *error);
// The same, but leaves the nest unfinished, as packing needs it.
LC_CHECKED lc_status lc_read_tir_as_built(TVMFFIAny source, bool with_names, lc_nest *nest,
                                          lc_error *error);

typedef struct lc_reader {
  lc_nest *nest;
  bool with_names;
  bool approximates;  // Polynomials will stand in for some of the math library.
  bool has_divided;   // It has met an index with a quotient or a remainder.
  lc_map values;      // From the address of a variable to its lc_expr.
  lc_map buffers;     // From the address of a buffer's variable to its lc_buffer_view.
  TVMFFIAny block;    // The innermost one, or None.
  lc_expr *lane;      // Within a statement written with explicit vectors; else NULL.
  int64_t lanes;
  int depth;
} lc_reader;

// Each gives NULL once the nest is stuck.
lc_expr *lc_read_expr(lc_reader *reader, TVMFFIAny expr);
// A load if `value` is NULL, else a store.
lc_expr *lc_read_element(lc_reader *reader, TVMFFIAny buffer, lc_ffi_list_view indices,
                         lc_expr *value);
lc_expr *lc_read_region(lc_reader *reader, TVMFFIAny region, lc_expr *value);

// Reads the parameters, and the function's attributes on constant parameters and approximate math.
void lc_read_parameters(lc_reader *reader, TVMFFIAny function);
void lc_read_parameter_buffer(lc_reader *reader, TVMFFIAny buffer, bool is_constant);
// From the block's storage_align marks.
void lc_read_alignments(lc_reader *reader, TVMFFIAny block);
void lc_read_match(lc_reader *reader, TVMFFIAny match);

lc_dtype lc_read_dtype(TVMFFIAny prim_type);
lc_scope lc_read_scope(const char *scope);
// Parallel, for a tag that names no GPU thread.
lc_loop_kind lc_read_thread_kind(const char *tag);
// How many iterations lie between a software pipeline's first stage and its last.
int64_t lc_read_pipeline_depth(lc_ffi_list_view stages);

static inline void lc_reader_bind(lc_reader *reader, TVMFFIAny variable, lc_expr *value) {
  lc_map_put(&reader->values, &reader->nest->arena, variable.v_uint64, value);
}

// The object's name, or None if names are not being read.
static inline TVMFFIAny lc_reader_name(const lc_reader *reader, TVMFFIAny object,
                                       lc_tvm_field field) {
  return reader->with_names ? lc_tvm_get(object, field) : (TVMFFIAny){0};
}

// Bounds the recursion. Whoever gets true decrements `depth` afterwards.
static inline bool lc_reader_descend(lc_reader *reader) {
  if (reader->depth >= LC_MAX_HEIGHT) {
    lc_nest_refuse(reader->nest, "it is nested over 1000 deep");
  }
  reader->depth += !lc_nest_is_stuck(reader->nest);
  return !lc_nest_is_stuck(reader->nest);
}

#endif
