#include <string.h>

#include "base/numbers.h"
#include "nest/expr.h"
#include "tvm/reader.h"

// TVM's ForKind and IterVarType.
enum { kSerial, kParallel, kVectorized, kUnrolled, kThreadBinding };
enum { kReductionAxis = 2 };

static void read_statement(lc_reader *reader, TVMFFIAny statement);

static void add_block(lc_reader *reader, lc_expr *statement) {
  const TVMFFIAny name = lc_reader_name(reader, reader->block, LC_FIELD_BLOCK_name_hint);
  lc_nest_add_block(reader->nest, lc_ffi_as_text(&name), statement);
}

lc_loop_kind lc_read_thread_kind(const char *tag) {
  for (int kind = LC_LOOP_BLOCK_X; kind < LC_LOOP_KIND_COUNT; kind++) {
    if (strncmp(tag, lc_loop_kind_texts[kind], strlen(lc_loop_kind_texts[kind])) == 0) {
      return kind;
    }
  }
  return LC_LOOP_PARALLEL;
}

static lc_loop_kind thread_kind(TVMFFIAny iter_var) {
  const TVMFFIAny tag = LC_GET(iter_var, ITER_VAR, thread_tag);
  return lc_read_thread_kind(lc_ffi_as_text(&tag));
}

static lc_loop_kind loop_kind(TVMFFIAny loop) {
  switch (lc_tvm_integer(LC_GET(loop, FOR, kind), kSerial)) {
    case kParallel:
      return LC_LOOP_PARALLEL;
    case kVectorized:
      return LC_LOOP_VECTOR;
    case kUnrolled:
      return LC_LOOP_UNROLLED;
    case kThreadBinding:
      return thread_kind(LC_GET(loop, FOR, thread_binding));
    default:
      return LC_LOOP_SERIAL;
  }
}

static lc_expr *index_op(lc_reader *reader, lc_op op, lc_expr *left, lc_expr *right) {
  return lc_expr_binary(reader->nest, op, LC_INT64, left, right);
}

int64_t lc_read_pipeline_depth(lc_ffi_list_view stages) {
  int64_t first = INT32_MAX;
  int64_t last = 0;
  for (int i = 0; i < stages.count; i++) {
    const int64_t stage = lc_max(lc_tvm_integer(stages.items[i], 0), 0);
    first = lc_min(first, stage);
    last = lc_max(last, stage);
  }
  return lc_max(last - first, 0);
}

static void read_for(lc_reader *reader, TVMFFIAny loop) {
  lc_nest *nest = reader->nest;
  const TVMFFIAny variable = LC_GET(loop, FOR, loop_var);
  const TVMFFIAny name = lc_reader_name(reader, variable, LC_FIELD_VAR_name);
  const TVMFFIAny annotations = LC_GET(loop, FOR, annotations);
  const TVMFFIAny limit = lc_tvm_lookup(annotations, "pragma_auto_unroll_max_step");
  const TVMFFIAny start = LC_GET(loop, FOR, min);
  const TVMFFIAny stride = LC_GET(loop, FOR, step);
  lc_expr *extent = lc_read_expr(reader, LC_GET(loop, FOR, extent));
  lc_expr *step = lc_ffi_is_object(&stride) ? lc_read_expr(reader, stride) : NULL;
  if (step) {
    lc_expr *slack = index_op(reader, LC_OP_SUB, step, lc_expr_integer(nest, 1));
    extent = index_op(reader, LC_OP_FLOOR_DIV, index_op(reader, LC_OP_ADD, extent, slack), step);
  }
  lc_expr *value = lc_nest_open_loop(nest, lc_ffi_as_text(&name), loop_kind(loop), extent,
                                     lc_tvm_integer(limit, -1));
  const TVMFFIAny stages = lc_tvm_lookup(annotations, "software_pipeline_stage");
  lc_nest_pipeline_loop(nest, lc_read_pipeline_depth(lc_ffi_as_list(&stages)));
  // TVM's own mark does not tell: the public logs have it, and were built without cp.async.
  if (lc_tvm_integer(lc_tvm_lookup(annotations, "loopcast.async_copies"), 0)) {
    lc_nest_copy_asynchronously(nest);
  }
  if (lc_tvm_integer(lc_tvm_lookup(annotations, "pragma_loop_partition_hint"), 0)) {
    lc_nest_partition_loop(nest);
  }
  if (step) {
    value = index_op(reader, LC_OP_MUL, value, step);
  }
  if (lc_tvm_integer(start, 1) != 0) {
    value = index_op(reader, LC_OP_ADD, value, lc_read_expr(reader, start));
  }
  lc_reader_bind(reader, variable, value);
  read_statement(reader, LC_GET(loop, FOR, body));
  lc_nest_close_loop(nest);
}

static void read_when(lc_reader *reader, lc_expr *condition, TVMFFIAny body) {
  if (lc_ffi_is_object(&body)) {
    lc_nest_open_condition(reader->nest, condition);
    read_statement(reader, body);
    lc_nest_close_condition(reader->nest);
  }
}

static void read_while(lc_reader *reader, TVMFFIAny loop) {
  lc_nest *nest = reader->nest;
  lc_nest_open_loop(nest, "while", LC_LOOP_SERIAL, lc_expr_scalar(nest, LC_INT64, -1), 0);
  read_when(reader, lc_read_expr(reader, LC_GET(loop, WHILE, condition)),
            LC_GET(loop, WHILE, body));
  lc_nest_close_loop(nest);
}

static void read_if(lc_reader *reader, TVMFFIAny statement) {
  lc_expr *condition = lc_read_expr(reader, LC_GET(statement, IF, condition));
  read_when(reader, condition, LC_GET(statement, IF, then_case));
  read_when(reader, lc_expr_apply(reader->nest, LC_OP_NOT, LC_BOOL, NULL, 1, &condition),
            LC_GET(statement, IF, else_case));
}

// T.launch_thread is an attribute, and means a bound loop.
static void read_attribute(lc_reader *reader, TVMFFIAny statement) {
  const TVMFFIAny key = LC_GET(statement, ATTRIBUTE, attr_key);
  const TVMFFIAny node = LC_GET(statement, ATTRIBUTE, node);
  const bool is_launch = lc_tvm_type_of(node) == LC_TVM_ITER_VAR &&
                         (strcmp(lc_ffi_as_text(&key), "thread_extent") == 0 ||
                          strcmp(lc_ffi_as_text(&key), "virtual_thread") == 0);
  if (is_launch) {
    lc_expr *extent = lc_read_expr(reader, LC_GET(statement, ATTRIBUTE, value));
    lc_reader_bind(reader, LC_GET(node, ITER_VAR, var),
                   lc_nest_open_loop(reader->nest, NULL, thread_kind(node), extent, -1));
  }
  read_statement(reader, LC_GET(statement, ATTRIBUTE, body));
  if (is_launch) {
    lc_nest_close_loop(reader->nest);
  }
}

static void read_store(lc_reader *reader, TVMFFIAny store) {
  lc_nest *nest = reader->nest;
  const lc_ffi_list_view indices = LC_GET_LIST(store, STORE, indices);
  const TVMFFIAny last = indices.count ? indices.items[indices.count - 1] : (TVMFFIAny){0};
  const bool is_vector = lc_tvm_type_of(last) == LC_TVM_RAMP;
  if (is_vector) {
    reader->lanes = lc_tvm_integer(LC_GET(last, RAMP, lanes), 1);
    reader->lane =
        lc_nest_open_loop(nest, "lanes", LC_LOOP_VECTOR, lc_expr_integer(nest, reader->lanes), -1);
  }
  lc_expr *value = lc_read_expr(reader, LC_GET(store, STORE, value));
  add_block(reader, lc_read_element(reader, LC_GET(store, STORE, buffer), indices, value));
  if (is_vector) {
    lc_nest_close_loop(nest);
    reader->lane = NULL;
    reader->lanes = 0;
  }
}

// What a call does to memory is known only from the regions that its block declares.
static void read_evaluate(lc_reader *reader, TVMFFIAny statement) {
  lc_nest *nest = reader->nest;
  lc_expr *call = lc_read_expr(reader, LC_GET(statement, EVALUATE, value));
  const lc_ffi_list_view reads = LC_GET_LIST(reader->block, BLOCK, reads);
  const lc_ffi_list_view writes = LC_GET_LIST(reader->block, BLOCK, writes);
  lc_expr **parts = LC_NEW(&nest->arena, lc_expr *, (size_t)reads.count + writes.count);
  if (!call || !parts || call->op != LC_OP_CALL || strstr(call->callee, "prefetch")) {
    return;
  }
  for (int i = 0; i < reads.count; i++) {
    parts[i] = lc_read_region(reader, reads.items[i], NULL);
  }
  if (lc_nest_is_stuck(nest)) {
    return;
  }
  lc_expr *value = NULL;
  if (strstr(call->callee, "mma") && reads.count == 3) {
    value = lc_expr_product_of_tiles(nest, call->callee, parts);
  } else if (strstr(call->callee, "matrix") && reads.count == 1) {  // Moves a fragment.
    value = parts[0];
  } else if (strstr(call->callee, "fill") && reads.count == 0) {
    value = lc_expr_integer(nest, 0);
  } else {
    value = lc_expr_apply(nest, LC_OP_CALL, LC_OTHER, call->callee, reads.count, parts);
  }
  for (int i = 0; i < writes.count; i++) {
    parts[i] = lc_read_region(reader, writes.items[i], value);
  }
  if (writes.count > 1) {
    value = lc_expr_apply(nest, LC_OP_CALL, LC_OTHER, call->callee, writes.count, parts);
  }
  add_block(reader, writes.count == 1 ? parts[0] : value);
}

// Reads a block that holds one of our CPU intrinsics from its declared regions, since its body only
// reinterprets bytes. False for any other block.
static bool read_dot(lc_reader *reader) {
  const lc_ffi_list_view reads = LC_GET_LIST(reader->block, BLOCK, reads);
  const lc_ffi_list_view writes = LC_GET_LIST(reader->block, BLOCK, writes);
  if (reads.count != 3 || writes.count != 1 ||
      !LC_GET_LIST(reader->block, BLOCK, match_buffers).count ||
      !lc_tvm_integer(lc_tvm_lookup(LC_GET(reader->block, BLOCK, annotations), "loopcast.dot"),
                      0)) {
    return false;
  }
  lc_expr *tiles[3];
  for (int i = 0; i < 3; i++) {
    tiles[i] = lc_read_region(reader, reads.items[i], NULL);
  }
  lc_expr *product = lc_expr_product_of_tiles(reader->nest, "dot", tiles);
  const TVMFFIAny name = lc_reader_name(reader, reader->block, LC_FIELD_BLOCK_name_hint);
  lc_nest_add_dot(reader->nest, lc_ffi_as_text(&name),
                  lc_read_region(reader, writes.items[0], product));
  return true;
}

// Reads a block that holds one of our intrinsics for tensor cores from its declared regions: a
// fill, a copy or a product. False for any other block.
static bool read_tile_step(lc_reader *reader) {
  const lc_ffi_list_view reads = LC_GET_LIST(reader->block, BLOCK, reads);
  const lc_ffi_list_view writes = LC_GET_LIST(reader->block, BLOCK, writes);
  const TVMFFIAny marks = LC_GET(reader->block, BLOCK, annotations);
  const bool writes_fragment = lc_tvm_number(marks, "loopcast.writes_fragment") != 0;
  if (!(writes_fragment || lc_tvm_number(marks, "loopcast.reads_fragment")) || writes.count != 1 ||
      reads.count == 2 || reads.count > 3) {
    return false;
  }
  lc_expr *tiles[3] = {lc_expr_integer(reader->nest, 0)};
  for (int i = 0; i < reads.count; i++) {
    tiles[i] = lc_read_region(reader, reads.items[i], NULL);
  }
  lc_expr *value =
      reads.count == 3 ? lc_expr_product_of_tiles(reader->nest, "tvm_mma_sync", tiles) : tiles[0];
  lc_expr *store = value ? lc_read_region(reader, writes.items[0], value) : NULL;
  // To TVM it is a thread's own array of the whole tile's shape, of which nvcc keeps what is used.
  if (store && writes_fragment && store->access->buffer->scope == LC_SCOPE_LOCAL) {
    store->access->buffer->scope = LC_SCOPE_FRAGMENT;
  }
  add_block(reader, store);
  return true;
}

// The repacking of a weight, stock's or ours, is left out of what is built and timed, and its
// result comes in as a parameter.
static bool skip_repacking(lc_reader *reader, TVMFFIAny block) {
  const TVMFFIAny marks = LC_GET(block, BLOCK, annotations);
  const bool is_ours = lc_tvm_number(marks, "loopcast.prepacked") != 0;
  if (!is_ours && !lc_tvm_number(marks, "meta_schedule.layout_rewrite_preproc")) {
    return false;
  }
  const lc_ffi_list_view writes = LC_GET_LIST(block, BLOCK, writes);
  for (int i = 0; i < writes.count; i++) {
    lc_read_parameter_buffer(reader, LC_GET(writes.items[i], REGION, source), is_ours);
  }
  return true;
}

// The init statement runs when every reduction axis is at its start.
static void read_init(lc_reader *reader, TVMFFIAny init, lc_ffi_list_view axes) {
  lc_expr *is_first = lc_expr_integer(reader->nest, 1);
  for (int i = 0; i < axes.count; i++) {
    const TVMFFIAny axis = axes.items[i];
    if (lc_tvm_integer(LC_GET(axis, ITER_VAR, iter_type), 0) == kReductionAxis) {
      lc_expr *value = lc_read_expr(reader, LC_GET(axis, ITER_VAR, var));
      lc_expr *start = lc_read_expr(reader, LC_GET(LC_GET(axis, ITER_VAR, dom), RANGE, min));
      is_first = index_op(reader, LC_OP_AND, is_first, index_op(reader, LC_OP_LE, value, start));
    }
  }
  read_when(reader, is_first, init);
}

static void read_realize(lc_reader *reader, TVMFFIAny realize) {
  const TVMFFIAny block = LC_GET(realize, REALIZE, block);
  if (skip_repacking(reader, block)) {
    return;
  }
  const lc_ffi_list_view axes = LC_GET_LIST(block, BLOCK, iter_vars);
  const lc_ffi_list_view values = LC_GET_LIST(realize, REALIZE, iter_values);
  for (int i = 0; i < axes.count && i < values.count; i++) {
    lc_reader_bind(reader, LC_GET(axes.items[i], ITER_VAR, var),
                   lc_read_expr(reader, values.items[i]));
  }
  const lc_ffi_list_view matches = LC_GET_LIST(block, BLOCK, match_buffers);
  for (int i = 0; i < matches.count; i++) {
    lc_read_match(reader, matches.items[i]);
  }
  lc_read_alignments(reader, block);
  const TVMFFIAny outer_block = reader->block;
  reader->block = block;
  lc_nest_open_condition(reader->nest, lc_read_expr(reader, LC_GET(realize, REALIZE, predicate)));
  const TVMFFIAny init = LC_GET(block, BLOCK, init);
  if (lc_ffi_is_object(&init)) {
    read_init(reader, init, axes);
  }
  if (!read_dot(reader) && !read_tile_step(reader)) {
    read_statement(reader, LC_GET(block, BLOCK, body));
  }
  lc_nest_close_condition(reader->nest);
  reader->block = outer_block;
}

static void read_sequence(lc_reader *reader, TVMFFIAny statement) {
  const lc_ffi_list_view statements = LC_GET_LIST(statement, SEQUENCE, seq);
  for (int i = 0; i < statements.count; i++) {
    read_statement(reader, statements.items[i]);
  }
}

// Another view of some buffer's memory counts as a parameter of its own.
static void read_declaration(lc_reader *reader, TVMFFIAny statement) {
  lc_read_parameter_buffer(reader, LC_GET(statement, DECLARE, buffer), false);
  reader->nest->estimated = true;
}

static void read_bind(lc_reader *reader, TVMFFIAny statement) {
  lc_reader_bind(reader, LC_GET(statement, BIND, var),
                 lc_read_expr(reader, LC_GET(statement, BIND, value)));
}

static void read_statement(lc_reader *reader, TVMFFIAny statement) {
  static void (*const readers[LC_TVM_TYPE_COUNT])(lc_reader *, TVMFFIAny) = {
      [LC_TVM_FOR] = read_for,
      [LC_TVM_REALIZE] = read_realize,
      [LC_TVM_STORE] = read_store,
      [LC_TVM_SEQUENCE] = read_sequence,
      [LC_TVM_IF] = read_if,
      [LC_TVM_WHILE] = read_while,
      [LC_TVM_BIND] = read_bind,
      [LC_TVM_ATTRIBUTE] = read_attribute,
      [LC_TVM_EVALUATE] = read_evaluate,
      [LC_TVM_DECLARE] = read_declaration,
  };
  if (!lc_reader_descend(reader)) {
    return;
  }
  const lc_tvm_type type = lc_tvm_type_of(statement);
  if (readers[type]) {
    readers[type](reader, statement);
  } else if (type != LC_TVM_ALLOCATE && type != LC_TVM_ASSERT) {
    add_block(reader, lc_expr_apply(reader->nest, LC_OP_CALL, LC_OTHER, "unknown", 0, NULL));
  }
  reader->depth--;
}

lc_status lc_read_tir_as_built(TVMFFIAny source, bool with_names, lc_nest *nest, lc_error *error) {
  TVMFFIAny function = {0};
  LC_TRY(lc_tvm_find_kernel(source, &function, error));
  lc_nest_reset(nest);
  lc_reader reader = {.nest = nest, .with_names = with_names};
  lc_read_parameters(&reader, function);
  read_statement(&reader, LC_GET(function, FUNCTION, body));
  lc_ffi_release(&function);
  return LC_OK;
}

lc_status lc_read_tir(TVMFFIAny source, bool with_names, lc_nest *nest, lc_error *error) {
  LC_TRY(lc_read_tir_as_built(source, with_names, nest, error));
  return lc_nest_finish(nest, error);
}
