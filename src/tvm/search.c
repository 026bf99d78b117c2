// The search, for Python. It holds one as a pointer, from create_search until destroy_search, and
// keeps its space and its model for as long.
#include "search/search.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "tvm/device.h"
#include "tvm/reader.h"
#include "tvm/space.h"

typedef struct searcher {
  lc_search *search;
  const lc_space *space;
  TVMFFIAny replay;
  // An exception belongs to the thread that raised it, so the first is carried over in this.
  _Atomic(TVMFFIObjectHandle) raised;
} searcher;

static void destroy(searcher *self) {
  if (self) {
    lc_search_destroy(self->search);
    lc_ffi_release(&self->replay);
    free(self);
  }
}

static void hold_exception(searcher *self) {
  TVMFFIObjectHandle raised = NULL;
  TVMFFIObjectHandle none = NULL;
  TVMFFIErrorMoveFromRaised(&raised);
  if (raised && !atomic_compare_exchange_strong(&self->raised, &none, raised)) {
    TVMFFIObjectDecRef(raised);
  }
}

// Python's function takes (sketch, decisions, seed), and gives [schedule, decisions] or None.
static lc_status replay(void *context, const lc_sketch *sketch, int64_t seed,
                        lc_application *application, lc_error *error) {
  searcher *self = context;
  int64_t *decisions = application->decisions;
  TVMFFIAny args[] = {lc_ffi_int(sketch - self->space->sketches), {0}, lc_ffi_int(seed + 1)};
  TVMFFIAny result = {0};
  lc_status status = lc_ffi_make_decisions(sketch, decisions, &args[1], error);
  if (status == LC_OK && TVMFFIFunctionCall(self->replay.v_obj, args, 3, &result) != 0) {
    status = LC_FOREIGN;
  }
  const lc_ffi_list_view parts = lc_ffi_as_list(&result);
  application->verdict = parts.count == 2 ? LC_VALID : LC_REJECTED;
  if (status == LC_OK && application->verdict == LC_VALID) {
    lc_read_decisions(sketch, lc_ffi_as_list(&parts.items[1]), decisions);
    status = lc_read_tir_as_built(parts.items[0], false, application->nest, error);
  }
  if (status == LC_FOREIGN) {
    hold_exception(self);
  }
  lc_ffi_release(&args[1]);
  lc_ffi_release(&result);
  return status;
}

static lc_status set_up(searcher *self, const TVMFFIAny *args, lc_error *error) {
  lc_device_source devices = {0};
  lc_status status = lc_device_source_init(&devices, args[2], error);
  status = status == LC_OK ? lc_device_source_aim(&devices, args[3], error) : status;
  lc_search_options options = {.sketches = self->space->sketches,
                               .sketch_count = self->space->sketch_count,
                               .model = args[1].v_ptr,
                               .device = devices.device,
                               .replayer = {replay, self},
                               .seed = (uint64_t)lc_tvm_number(args[5], "seed"),
                               .threads = (int)lc_tvm_number(args[5], "threads"),
                               .effort = lc_tvm_number(args[5], "effort")};
  lc_device_source_release(&devices);
  LC_TRY(status);
  return lc_search_create(&options, &self->search, error);
}

// (space, model, device description, target, function that replays,
//  Map of seed, threads and effort) -> search
LC_EXPORT(create_search, 6) {
  if (args[4].type_index != kTVMFFIFunction) {
    return LC_FAIL(error, LC_INVALID, "expected a function");
  }
  searcher *self = calloc(1, sizeof *self);
  if (!self) {
    return LC_OUT_OF_MEMORY(error);
  }
  self->space = args[0].v_ptr;
  self->replay = args[4];
  TVMFFIObjectIncRef(self->replay.v_obj);
  const lc_status status = set_up(self, args, error);
  if (status == LC_OK) {
    *result = lc_ffi_pointer(self);
  } else {
    destroy(self);
  }
  return status;
}

LC_EXPORT(destroy_search, 1) {
  destroy(args[0].v_ptr);
  return LC_OK;
}

static lc_status describe(const searcher *self, int number, TVMFFIAny *result, lc_error *error) {
  const lc_proposal proposal = lc_search_proposal(self->search, number);
  TVMFFIAny parts[] = {lc_ffi_int(number),
                       lc_ffi_int(proposal.sketch),
                       lc_ffi_int(lc_search_arm_of(self->search, proposal.sketch)),
                       {0},
                       lc_ffi_int((int64_t)proposal.fingerprint),
                       lc_ffi_float(proposal.seconds)};
  LC_TRY(lc_ffi_make_decisions(&self->space->sketches[proposal.sketch], proposal.decisions,
                               &parts[3], error));
  return lc_ffi_make_list(parts, LC_COUNT_OF(parts), result, error);
}

// False if the function that replays raised nothing.
static bool pass_exception_on(searcher *self) {
  TVMFFIObjectHandle raised = atomic_exchange(&self->raised, NULL);
  if (raised) {
    TVMFFIErrorSetRaised(raised);
    TVMFFIObjectDecRef(raised);
  }
  return raised != NULL;
}

// (search, count, share of the budget spent, arm) -> for each proposal
// [number, sketch, arm, decisions, fingerprint, seconds]
LC_EXPORT(propose, 4) {
  searcher *self = args[0].v_ptr;
  const int first = lc_search_proposal_count(self->search);
  lc_status status =
      lc_search_propose(self->search, (int)lc_ffi_as_number(&args[1]), lc_ffi_as_number(&args[2]),
                        (int)lc_ffi_as_number(&args[3]), error);
  if (pass_exception_on(self)) {
    return LC_FOREIGN;
  }
  TVMFFIAny items[LC_MAX_BATCH] = {{0}};
  const int count = lc_search_proposal_count(self->search) - first;
  for (int i = 0; status == LC_OK && i < count; i++) {
    status = describe(self, first + i, &items[i], error);
  }
  status = status == LC_OK ? lc_ffi_make_list(items, count, result, error) : status;
  lc_ffi_release_all(items, count);
  return status;
}

// (search) -> a row of seconds and deviation for each arm
LC_EXPORT(prospects, 1) {
  searcher *self = args[0].v_ptr;
  void *rows = NULL;
  LC_TRY(lc_ffi_make_matrix(LC_FFI_FLOAT64, lc_search_arm_count(self->search), 2, &rows, result,
                            error));
  lc_status status = lc_search_prospects(self->search, rows, error);
  status = pass_exception_on(self) ? LC_FOREIGN : status;
  if (status != LC_OK) {
    lc_ffi_release(result);
  }
  return status;
}

// (search, sketch)
LC_EXPORT(retire, 2) {
  lc_search_retire(((const searcher *)args[0].v_ptr)->search, (int)lc_ffi_as_number(&args[1]));
  return LC_OK;
}

// (search, number, seconds or 0 if it has no time, whether its run timed out)
LC_EXPORT(tell, 4) {
  const searcher *self = args[0].v_ptr;
  const double seconds = lc_ffi_as_number(&args[2]);
  const lc_outcome untimed = lc_ffi_as_number(&args[3]) != 0 ? LC_TIMED_OUT : LC_FAILED;
  return lc_search_tell(self->search, (int)lc_ffi_as_number(&args[1]),
                        seconds != 0 ? LC_TIMED : untimed, seconds, error);
}

// (search, fingerprint)
LC_EXPORT(exclude, 2) {
  return lc_search_exclude(((const searcher *)args[0].v_ptr)->search, args[1].v_uint64, error);
}

// (search) -> the numbers of lc_search_counts
LC_EXPORT(search_counts, 1) {
  const lc_search_counts counts = lc_search_count(((const searcher *)args[0].v_ptr)->search);
  TVMFFIAny items[3 + LC_RULE_COUNT] = {lc_ffi_int(counts.rejected), lc_ffi_int(counts.scored),
                                        lc_ffi_int(counts.replayed)};
  for (int rule = 0; rule < LC_RULE_COUNT; rule++) {
    items[3 + rule] = lc_ffi_int(counts.pruned[rule]);
  }
  return lc_ffi_make_list(items, LC_COUNT_OF(items), result, error);
}
