// The allocator, for Python. It holds one as a pointer, from create_allocator until
// destroy_allocator.
#include "search/allocation.h"

#include <stdlib.h>

#include "tvm/ffi.h"

static int integer_at(const TVMFFIAny *args, int i) {
  return (int)lc_ffi_as_number(&args[i]);
}

// (policy, [weight, operations, arms, least seconds] for each task, budget, batch, seed) ->
// allocator
LC_EXPORT(create_allocator, 5) {
  const lc_ffi_list_view rows = lc_ffi_as_list(&args[1]);
  lc_task *tasks = calloc((size_t)rows.count + 1, sizeof *tasks);
  if (!tasks) {
    return LC_OUT_OF_MEMORY(error);
  }
  for (int i = 0; i < rows.count; i++) {
    const lc_ffi_list_view row = lc_ffi_as_list(&rows.items[i]);
    if (row.count == 4) {
      tasks[i] = (lc_task){lc_ffi_as_number(&row.items[0]), lc_ffi_as_number(&row.items[1]),
                           integer_at(row.items, 2), lc_ffi_as_number(&row.items[3])};
    }
  }
  lc_allocator *allocator = NULL;
  const lc_status status =
      lc_allocator_create((lc_policy)integer_at(args, 0), tasks, rows.count, args[2].v_int64,
                          integer_at(args, 3), args[4].v_uint64, &allocator, error);
  free(tasks);
  if (status == LC_OK) {
    *result = lc_ffi_pointer(allocator);
  }
  return status;
}

LC_EXPORT(destroy_allocator, 1) {
  lc_allocator_destroy(args[0].v_ptr);
  return LC_OK;
}

// (allocator, task, arm, seconds, deviation)
LC_EXPORT(offer, 5) {
  const lc_prospect prospect = {lc_ffi_as_number(&args[3]), lc_ffi_as_number(&args[4])};
  return lc_allocator_offer(args[0].v_ptr, integer_at(args, 1), integer_at(args, 2), prospect,
                            error);
}

// (allocator, task, arm)
LC_EXPORT(close_arm, 3) {
  return lc_allocator_close(args[0].v_ptr, integer_at(args, 1), integer_at(args, 2), error);
}

// (allocator, task, arm, seconds or 0)
LC_EXPORT(charge, 4) {
  return lc_allocator_charge(args[0].v_ptr, integer_at(args, 1), integer_at(args, 2),
                             lc_ffi_as_number(&args[3]), error);
}

// (allocator) -> the fields of lc_turn
LC_EXPORT(next_turn, 1) {
  const lc_turn turn = lc_allocator_next(args[0].v_ptr);
  TVMFFIAny items[] = {lc_ffi_int(turn.task), lc_ffi_int(turn.arm), lc_ffi_int(turn.count),
                       lc_ffi_int(turn.is_free), lc_ffi_float(turn.gain)};
  return lc_ffi_make_list(items, LC_COUNT_OF(items), result, error);
}
