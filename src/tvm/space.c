#include "tvm/space.h"

#include <stdlib.h>

#include "tvm/reflect.h"

static void destroy(lc_space *space) {
  if (space) {
    lc_nest_destroy(space->kernel.nest);
    free(space);
  }
}

// Some uses of a primitive that we lack show only when it is applied.
static lc_status probe(lc_sketch *sketch, lc_nest *nest, bool *has_program, lc_error *error) {
  enum { kValidDraws = 8, kMostDraws = 2048 };
  lc_random random = {0};
  for (int draw = 0, valid = 0; !sketch->obstacle && valid < kValidDraws && draw < kMostDraws;
       draw++) {
    int64_t decisions[LC_MAX_DECISIONS];
    lc_read_decisions(sketch, (lc_ffi_list_view){0}, decisions);
    const lc_verdict verdict = lc_sketch_apply(sketch, decisions, &random, nest);
    if (nest->arena.failed) {
      return LC_OUT_OF_MEMORY(error);
    }
    valid += verdict == LC_VALID;
    *has_program |= verdict == LC_VALID;
    if (verdict == LC_UNSUPPORTED) {
      sketch->obstacle = "it uses a primitive in a way that only TVM can follow";
    }
  }
  return LC_OK;
}

static lc_status read_space(const TVMFFIAny *args, lc_space *space, lc_nest *scratch,
                            lc_error *error) {
  const char *obstacle = NULL;
  LC_TRY(lc_read_kernel(args[0], &space->kernel, &obstacle, error));
  const lc_ffi_list_view traces = lc_ffi_as_list(&args[1]);
  const lc_gpu_limits limits = {lc_tvm_integer(args[3], 0), lc_tvm_integer(args[4], 0)};
  space->sketches = LC_NEW(&space->kernel.nest->arena, lc_sketch, traces.count);
  if (!space->sketches) {
    return LC_OUT_OF_MEMORY(error);
  }
  bool has_program = false;
  for (; space->sketch_count < traces.count; space->sketch_count++) {
    lc_sketch *sketch = &space->sketches[space->sketch_count];
    *sketch = (lc_sketch){.kernel = &space->kernel, .obstacle = obstacle};
    LC_TRY(lc_read_sketch(lc_ffi_as_list(&traces.items[space->sketch_count]),
                          lc_ffi_as_list(&args[2]), limits, sketch, error));
    LC_TRY(probe(sketch, scratch, &has_program, error));
  }
  for (int i = 0; !has_program && i < space->sketch_count; i++) {  // TVM has the last word.
    lc_sketch *sketch = &space->sketches[i];
    sketch->obstacle = sketch->obstacle ? sketch->obstacle : "no draw of it was valid";
  }
  const lc_ffi_list_view request = lc_ffi_as_list(&args[5]);
  space->mappings.obstacle = request.count ? obstacle : "it was not asked for";
  return space->mappings.obstacle ? LC_OK : lc_add_mappings(space, request, limits, error);
}

// (workload, each sketch's instructions, names of post-processors, most threads in a GPU block,
//  its most shared bytes, the request of lc_add_mappings or None) -> space
LC_EXPORT(create_space, 6) {
  lc_space *space = calloc(1, sizeof *space);
  lc_nest *scratch = lc_nest_create();
  if (space) {
    space->kernel.nest = lc_nest_create();
  }
  const lc_status status = space && space->kernel.nest && scratch
                               ? read_space(args, space, scratch, error)
                               : LC_OUT_OF_MEMORY(error);
  lc_nest_destroy(scratch);
  if (status == LC_OK) {
    *result = lc_ffi_pointer(space);
  } else {
    destroy(space);
  }
  return status;
}

LC_EXPORT(destroy_space, 1) {
  destroy(args[0].v_ptr);
  return LC_OK;
}

lc_status lc_find_sketch(const TVMFFIAny *args, const lc_sketch **sketch, lc_error *error) {
  const lc_space *space = args[0].v_ptr;
  const int64_t number = lc_tvm_integer(args[1], -1);
  if (number < 0 || number >= space->sketch_count) {
    return LC_FAIL(error, LC_INVALID, "there is no such sketch");
  }
  *sketch = &space->sketches[number];
  return LC_OK;
}

// (space, sketch) -> why only TVM can apply it, or None
LC_EXPORT(sketch_obstacle, 2) {
  const lc_sketch *sketch = NULL;
  LC_TRY(lc_find_sketch(args, &sketch, error));
  return sketch->obstacle ? lc_ffi_make_text(sketch->obstacle, result) : LC_OK;
}

static lc_status apply(const TVMFFIAny *args, const lc_sketch *sketch, lc_nest *nest,
                       TVMFFIAny *parts, lc_error *error) {
  int64_t decisions[LC_MAX_DECISIONS];
  lc_random random = {args[3].v_uint64};
  lc_read_decisions(sketch, lc_ffi_as_list(&args[2]), decisions);
  const lc_verdict verdict = lc_sketch_apply(sketch, decisions, &random, nest);
  if (verdict == LC_VALID) {
    LC_TRY(lc_nest_finish(nest, error));
    parts[1] = lc_ffi_pointer(nest);
  }
  return lc_ffi_make_decisions(sketch, decisions, &parts[0], error);
}

// (space, sketch, decisions, seed) -> [the decisions taken, a nest as from read_nest or else None]
LC_EXPORT(apply_sketch, 4) {
  const lc_sketch *sketch = NULL;
  LC_TRY(lc_find_sketch(args, &sketch, error));
  lc_nest *nest = lc_nest_create();
  TVMFFIAny parts[2] = {{0}};
  lc_status status = nest ? apply(args, sketch, nest, parts, error) : LC_OUT_OF_MEMORY(error);
  const bool is_given = parts[1].v_ptr != NULL;
  status = status == LC_OK ? lc_ffi_make_list(parts, 2, result, error) : status;
  if (status != LC_OK || !is_given) {
    lc_nest_destroy(nest);
  }
  return status;
}
