// Mappings onto intrinsics, for Python. What they tell, they tell as JSON text.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tvm/device.h"
#include "tvm/reflect.h"
#include "tvm/space.h"

lc_status lc_add_mappings(lc_space *space, lc_ffi_list_view request, lc_gpu_limits limits,
                          lc_error *error) {
  if (request.count != 4) {
    return LC_FAIL(error, LC_INVALID, "a request for mappings has four parts");
  }
  lc_device_source devices = {0};
  lc_status status = lc_device_source_init(&devices, request.items[2], error);
  status = status == LC_OK ? lc_device_source_aim(&devices, request.items[3], error) : status;
  const lc_mapping_options options = {(uint64_t)lc_tvm_integer(request.items[0], 0), devices.device,
                                      limits, (lc_breadth)lc_tvm_integer(request.items[1], 0)};
  lc_device_source_release(&devices);
  LC_TRY(status);
  LC_TRY(lc_find_mappings(&space->kernel, &options, &space->mappings, error));
  const int count = space->sketch_count + space->mappings.sketch_count;
  lc_sketch *all = LC_NEW(&space->kernel.nest->arena, lc_sketch, count);
  if (!all) {
    return LC_OUT_OF_MEMORY(error);
  }
  for (int i = 0; i < count; i++) {
    all[i] = i < space->sketch_count ? space->sketches[i]
                                     : space->mappings.sketches[i - space->sketch_count];
  }
  space->sketches = all;
  space->sketch_count = count;
  return LC_OK;
}

// () -> the records
LC_EXPORT(intrinsics, 0) {
  static const char *const families[] = {[LC_VECTORS] = "vectors",
                                         [LC_WMMA] = "wmma",
                                         [LC_MMA] = "mma",
                                         [LC_WGMMA] = "wgmma",
                                         [LC_FMA] = "fma"};
  lc_text text = {0};
  for (const lc_intrinsic *each = lc_intrinsics; each < lc_intrinsics + lc_intrinsic_count;
       each++) {
    lc_text_add(&text,
                "%s{\"name\":\"%s\",\"family\":\"%s\",\"needs\":\"%s\",\"factors\":[\"%s\",\"%s\"],"
                "\"sum\":\"%s\","
                "\"widened\":\"%s\",\"lanes\":%d,\"depth\":%d,\"callee\":\"%s\",\"evidence\":",
                each == lc_intrinsics ? "[" : ",", each->name, families[each->family], each->needs,
                lc_dtypes[each->factors[0]].text, lc_dtypes[each->factors[1]].text,
                lc_dtypes[each->sum].text,
                each->widened == LC_OTHER ? "" : lc_dtypes[each->widened].text, each->lanes,
                each->depth, each->callee);
    lc_text_add_quoted(&text, each->evidence);
    lc_text_add(&text, "}");
  }
  lc_text_add(&text, "]");
  return lc_ffi_give_text(&text, result, error);
}

// (space) -> {obstacle, block, enumerated, is_exclusive, pruned}
LC_EXPORT(describe_mappings, 1) {
#define LC_RULE_TEXT(name, text) text,
  static const char *const rules[] = {LC_RULES(LC_RULE_TEXT)};
  const lc_space *space = args[0].v_ptr;
  const lc_mappings *mappings = &space->mappings;
  lc_text text = {0};
  if (mappings->obstacle) {
    lc_text_add(&text, "{\"obstacle\":");
    lc_text_add_quoted(&text, mappings->obstacle);
  } else {
    const lc_stage *stage = space->kernel.stages.items[mappings->contraction.stage];
    lc_text_add(&text, "{\"obstacle\":null,\"block\":");
    lc_text_add_quoted(&text, stage->name);
  }
  lc_text_add(&text, ",\"enumerated\":%d,\"is_exclusive\":%s", mappings->enumerated,
              mappings->is_exclusive && mappings->count ? "true" : "false");
  for (int rule = 0; rule < LC_RULE_COUNT; rule++) {
    lc_text_add(&text, "%s\"%s\":%" PRId64, rule ? "," : ",\"pruned\":{", rules[rule],
                mappings->pruned[rule]);
  }
  lc_text_add(&text, "}}");
  return lc_ffi_give_text(&text, result, error);
}

// (space, a generated sketch, decisions) -> {trace, notes}, or None if they make no program
LC_EXPORT(transcribe, 3) {
  const lc_sketch *sketch = NULL;
  LC_TRY(lc_find_sketch(args, &sketch, error));
  if (sketch->kind->origin != LC_GENERATED) {
    return LC_FAIL(error, LC_INVALID, "the sketch is TVM's, which has its trace");
  }
  int64_t decisions[LC_MAX_DECISIONS];
  lc_read_decisions(sketch, lc_ffi_as_list(&args[2]), decisions);
  lc_text text = {0};
  bool is_valid = false;
  lc_text_add(&text, "{");
  const lc_status status = lc_sketch_transcribe(sketch, decisions, &text, &is_valid, error);
  lc_text_add(&text, "}");
  if (status != LC_OK || !is_valid) {
    free(text.data);
    return status;
  }
  return lc_ffi_give_text(&text, result, error);
}
