#include "tvm/space.h"

#include <stdlib.h>

#include "tvm/reflect.h"

static void destroy(lc_space *space) {
  if (space) {
    lc_nest_destroy(space->kernel.nest);
    free(space);
  }
}

static void leave_to_tvm(lc_sketch *sketch, lc_trace *trace, const char *why) {
  trace->obstacle = trace->obstacle ? trace->obstacle : why;
  sketch->kind = &lc_replayed_sketch;
}

// Applies a few random programs, since some uses of a primitive that C cannot follow show only
// then. Sets `*has_program` if one is valid.
static lc_status probe(lc_sketch *sketch, lc_trace *trace, lc_nest *nest, bool *has_program,
                       lc_error *error) {
  enum { kValidDraws = 8, kMostDraws = 2048 };
  lc_random random = {0};
  for (int draw = 0, valid = 0; valid < kValidDraws && draw < kMostDraws; draw++) {
    int64_t decisions[LC_MAX_DECISIONS];
    lc_open_decisions(sketch, decisions);
    lc_application application = {.decisions = decisions, .random = &random, .nest = nest};
    LC_TRY(lc_sketch_apply(sketch, &application, error));
    if (nest->arena.failed) {
      return LC_OUT_OF_MEMORY(error);
    }
    if (application.verdict == LC_UNSUPPORTED) {
      leave_to_tvm(sketch, trace, "it uses a primitive in a way that only TVM can follow");
      break;
    }
    valid += application.verdict == LC_VALID;
    *has_program |= application.verdict == LC_VALID;
  }
  return LC_OK;
}

static lc_status read_space(const TVMFFIAny *args, lc_space *space, lc_nest *scratch,
                            lc_error *error) {
  const char *obstacle = NULL;
  LC_TRY(lc_read_kernel(args[0], &space->kernel, &obstacle, error));
  const lc_ffi_list_view sources = lc_ffi_as_list(&args[1]);
  const lc_gpu_limits limits = {lc_tvm_integer(args[3], 0), lc_tvm_integer(args[4], 0)};
  space->sketches = LC_NEW(&space->kernel.nest->arena, lc_sketch, sources.count);
  lc_trace *traces = LC_NEW(&space->kernel.nest->arena, lc_trace, sources.count);
  if (!space->sketches || !traces) {
    return LC_OUT_OF_MEMORY(error);
  }
  bool has_program = false;
  for (; space->sketch_count < sources.count; space->sketch_count++) {
    lc_sketch *sketch = &space->sketches[space->sketch_count];
    lc_trace *trace = &traces[space->sketch_count];
    sketch->kernel = &space->kernel;
    trace->obstacle = obstacle;
    LC_TRY(lc_read_sketch(lc_ffi_as_list(&sources.items[space->sketch_count]),
                          lc_ffi_as_list(&args[2]), limits, sketch, trace, error));
    LC_TRY(probe(sketch, trace, scratch, &has_program, error));
  }
  for (int i = 0; !has_program && i < space->sketch_count; i++) {  // TVM has the last word.
    leave_to_tvm(&space->sketches[i], &traces[i], "no draw of it was valid");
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

// (space) -> JSON text: for each sketch its `kind`, whether it is `generated`, and what its kind
// says of it
LC_EXPORT(describe_sketches, 1) {
  const lc_space *space = args[0].v_ptr;
  lc_text text = {0};
  lc_text_add(&text, "[");
  for (int i = 0; i < space->sketch_count; i++) {
    const lc_sketch_kind *kind = space->sketches[i].kind;
    lc_text_add(&text, "%s{\"kind\":\"%s\",\"generated\":%s", i ? "," : "", kind->name,
                kind->origin == LC_GENERATED ? "true" : "false");
    kind->describe(&space->sketches[i], &text);
    lc_text_add(&text, "}");
  }
  lc_text_add(&text, "]");
  return lc_ffi_give_text(&text, result, error);
}

static lc_status apply(const TVMFFIAny *args, const lc_sketch *sketch, lc_nest *nest,
                       TVMFFIAny *parts, lc_error *error) {
  int64_t decisions[LC_MAX_DECISIONS];
  lc_random random = {args[3].v_uint64};
  lc_read_decisions(sketch, lc_ffi_as_list(&args[2]), decisions);
  lc_application application = {.decisions = decisions, .random = &random, .nest = nest};
  LC_TRY(lc_sketch_apply(sketch, &application, error));
  if (application.verdict == LC_VALID) {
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
