// Reads an unscheduled function as stages, which unlike a nest keep their axes.
#include <string.h>

#include "nest/expr.h"
#include "tvm/reader.h"
#include "tvm/space.h"

static bool is_unmarked(TVMFFIAny annotations) {
  TVMFFIAny size = {0};
  return lc_ffi_call("ffi.MapSize", &annotations, 1, &size, NULL) == LC_OK && size.v_int64 == 0;
}

static bool is_plain_loop(TVMFFIAny loop) {
  const TVMFFIAny step = LC_GET(loop, FOR, step);
  return lc_tvm_integer(LC_GET(loop, FOR, kind), -1) == 0 && !lc_ffi_is_object(&step) &&
         lc_tvm_integer(LC_GET(loop, FOR, min), -1) == 0 &&
         is_unmarked(LC_GET(loop, FOR, annotations));
}

// Takes each axis for the loop in its position, which must run over just its domain.
static bool read_axes(lc_reader *reader, const TVMFFIAny *loops, TVMFFIAny realize,
                      lc_stage *stage) {
  enum { kSpatialAxis = 0, kReductionAxis = 2 };
  const lc_ffi_list_view axes = LC_GET_LIST(reader->block, BLOCK, iter_vars);
  const lc_ffi_list_view values = LC_GET_LIST(realize, REALIZE, iter_values);
  stage->axes = LC_NEW(&reader->nest->arena, lc_replacement, stage->rank);
  if (!stage->axes || axes.count != stage->rank || values.count != stage->rank) {
    return false;
  }
  for (int i = 0; i < stage->rank; i++) {
    const TVMFFIAny domain = LC_GET(axes.items[i], ITER_VAR, dom);
    const int64_t type = lc_tvm_integer(LC_GET(axes.items[i], ITER_VAR, iter_type), -1);
    const int64_t extent = lc_tvm_integer(LC_GET(loops[i], FOR, extent), 0);
    const TVMFFIAny name = LC_GET(LC_GET(loops[i], FOR, loop_var), VAR, name);
    lc_node *axis = lc_node_create(reader->nest, true,
                                   lc_arena_copy_text(&reader->nest->arena, lc_ffi_as_text(&name)));
    if (!axis || !is_plain_loop(loops[i]) || extent < 1 || extent > INT32_MAX ||
        (type != kSpatialAxis && type != kReductionAxis) ||
        values.items[i].v_obj != LC_GET(loops[i], FOR, loop_var).v_obj ||
        lc_tvm_integer(LC_GET(domain, RANGE, min), -1) != 0 ||
        lc_tvm_integer(LC_GET(domain, RANGE, extent), 0) != extent) {
      return false;
    }
    axis->loop.extent = extent;
    stage->axes[i].loop = axis;
    stage->reductions |= (uint64_t)(type == kReductionAxis) << i;
    lc_reader_bind(reader, LC_GET(axes.items[i], ITER_VAR, var),
                   lc_expr_index(reader->nest, lc_index_variable(&reader->nest->arena, axis)));
  }
  return true;
}

static lc_expr *read_store(lc_reader *reader, TVMFFIAny store) {
  lc_expr *value = lc_tvm_type_of(store) == LC_TVM_STORE
                       ? lc_read_expr(reader, LC_GET(store, STORE, value))
                       : NULL;
  return value ? lc_read_element(reader, LC_GET(store, STORE, buffer),
                                 LC_GET_LIST(store, STORE, indices), value)
               : NULL;
}

// Traces name a buffer by its place among a block's reads, and we by the order of its loads.
static bool reads_in_order(lc_reader *reader, const lc_stage *stage) {
  const lc_ffi_list_view reads = LC_GET_LIST(reader->block, BLOCK, reads);
  for (int i = 0; i < reads.count; i++) {
    const lc_expr *region = lc_read_region(reader, reads.items[i], NULL);
    const lc_access *load = lc_stage_read(stage, i);
    if (!region || !load || !lc_same_buffer(load, region->access)) {
      return false;
    }
  }
  return true;
}

static bool read_stage(lc_reader *reader, TVMFFIAny statement, lc_kernel *kernel) {
  lc_stage *stage = LC_NEW(&reader->nest->arena, lc_stage, 1);
  TVMFFIAny loops[LC_MAX_AXES] = {0};
  while (stage && stage->rank < LC_MAX_AXES && lc_tvm_type_of(statement) == LC_TVM_FOR) {
    loops[stage->rank++] = statement;
    statement = LC_GET(statement, FOR, body);
  }
  if (!stage || lc_tvm_type_of(statement) != LC_TVM_REALIZE) {
    return false;
  }
  const TVMFFIAny block = reader->block = LC_GET(statement, REALIZE, block);
  if (lc_tvm_integer(LC_GET(statement, REALIZE, predicate), 0) != 1 ||
      LC_GET_LIST(block, BLOCK, match_buffers).count ||
      !read_axes(reader, loops, statement, stage)) {
    return false;
  }
  const TVMFFIAny name = LC_GET(block, BLOCK, name_hint);
  const TVMFFIAny init = LC_GET(block, BLOCK, init);
  const lc_expr *start = read_store(reader, init);
  stage->name = lc_arena_copy_text(&reader->nest->arena, lc_ffi_as_text(&name));
  stage->bounds_pairs =
      lc_tvm_number(LC_GET(block, BLOCK, annotations), "loopcast.bounds_pairs") != 0;
  stage->initial = start ? start->operands[0] : NULL;
  stage->store = read_store(reader, LC_GET(block, BLOCK, body));
  return stage->store && lc_ffi_is_object(&init) == (start != NULL) &&
         lc_kernel_add_stage(kernel, stage) && reads_in_order(reader, stage);
}

static bool read_stages(lc_reader *reader, TVMFFIAny root, lc_kernel *kernel) {
  if (lc_tvm_type_of(root) != LC_TVM_REALIZE) {
    return false;
  }
  const TVMFFIAny block = LC_GET(root, REALIZE, block);
  const TVMFFIAny body = LC_GET(block, BLOCK, body);
  const lc_ffi_list_view statements = lc_tvm_type_of(body) == LC_TVM_SEQUENCE
                                          ? LC_GET_LIST(body, SEQUENCE, seq)
                                          : (lc_ffi_list_view){&body, 1};
  bool is_plain = is_unmarked(LC_GET(block, BLOCK, annotations));
  for (int i = 0; is_plain && i < statements.count; i++) {
    is_plain = read_stage(reader, statements.items[i], kernel);
  }
  return is_plain;
}

lc_status lc_read_kernel(TVMFFIAny source, lc_kernel *kernel, const char **obstacle,
                         lc_error *error) {
  TVMFFIAny function = {0};
  LC_TRY(lc_tvm_find_kernel(source, &function, error));
  lc_reader reader = {.nest = kernel->nest};
  lc_read_parameters(&reader, function);
  const bool is_plain = read_stages(&reader, LC_GET(function, FUNCTION, body), kernel);
  kernel->has_divisions = reader.has_divided;
  const TVMFFIAny attributes = LC_GET(LC_GET(function, FUNCTION, attrs), ATTRIBUTES, __dict__);
  kernel->shares_packing = lc_tvm_number(attributes, "loopcast.shares_packing") != 0;
  *obstacle =
      is_plain ? NULL : "the function is not a row of plain loop nests, each with one store";
  lc_ffi_release(&function);
  return kernel->nest->arena.failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}
