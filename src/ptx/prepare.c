// From a kernel as it was read to one that can run.
#include "base/numbers.h"
#include "ptx/machine.h"

static uint64_t origin_of(const lc_ptx_kernel *kernel, const lc_ptx_operand *operand,
                          const uint64_t *origins) {
  if (!operand->is_constant) {
    return origins[operand->slot];
  }
  for (int i = 0; i < kernel->parameters.count; i++) {
    if (((const lc_ptx_parameter *)kernel->parameters.items[i])->slot == operand->slot) {
      return 1ULL << lc_min(i, 63);
    }
  }
  return 0;
}

// Finds for each register the parameters that its value may be computed from.
static void trace_origins(const lc_ptx_kernel *kernel, uint64_t *origins) {
  for (bool changed = true; changed;) {
    changed = false;
    for (const lc_ptx_instruction *in = kernel->code; in->operation != LC_PTX_EXIT; in++) {
      uint64_t sources = 0;
      for (int i = in->writes; in->operation < LC_PTX_LD && i < in->operand_count; i++) {
        sources |= origin_of(kernel, &in->operands[i], origins);
      }
      for (int i = 0; i < in->writes; i++) {
        changed |= (sources & ~origins[in->operands[i].slot]) != 0;
        origins[in->operands[i].slot] |= sources;
      }
    }
  }
}

static void note_accesses(lc_ptx_kernel *kernel, const lc_ptx_instruction *in,
                          const uint64_t *origins) {
  const lc_ptx_operand *stored = lc_ptx_stored_address(in);
  for (const lc_ptx_operand *each = in->operands; each < in->operands + in->operand_count; each++) {
    const bool is_copied = in->operation == LC_PTX_COPY && each != stored;
    if (each->is_address && (is_copied || lc_ptx_may_be_in(in, LC_PTX_GLOBAL))) {
      // A pointer that was itself loaded may point anywhere.
      const uint64_t origin = origin_of(kernel, each, origins);
      const bool is_lost = !origin && each == stored && in->space == LC_PTX_GLOBAL;
      *(each == stored ? &kernel->stored : &kernel->loaded) |= is_lost ? UINT64_MAX : origin;
    }
  }
  if (stored) {
    const int bytes = in->operation == LC_PTX_COPY
                          ? (int)kernel->constants[in->operands[2].slot].lanes[0]
                          : lc_ptx_stored_bytes(in);
    const int granule = bytes > 0 ? bytes & -bytes : 1;
    if (lc_ptx_may_be_in(in, LC_PTX_SHARED)) {
      kernel->shared_granule = (int)lc_min(kernel->shared_granule, granule);
    }
    if (lc_ptx_may_be_in(in, LC_PTX_GLOBAL)) {
      kernel->global_granule = (int)lc_min(kernel->global_granule, granule);
      kernel->has_atomics |= in->operation == LC_PTX_ATOM;
    }
  }
}

// Each kept instruction is followed by a jump to the next that runs.
static void write_footprint(lc_ptx_kernel *kernel, const bool *is_kept, const int *onward,
                            lc_arena *arena, lc_arena *scratch) {
  int *places = LC_NEW(scratch, int, kernel->length);
  int count = 1;
  for (int at = 0; places && at < kernel->length; at++) {
    places[at] = count;
    count += is_kept[at] ? 2 : 0;
  }
  lc_ptx_instruction *code = LC_NEW(arena, lc_ptx_instruction, count);
  if (!places || !code) {
    return;
  }
  for (int at = 0; at < kernel->length; at++) {
    places[at] = places[is_kept[at] ? at : onward[at]];
  }
  const lc_ptx_instruction jump = {.operation = LC_PTX_BRA, .target = places[0], .work = 1};
  code[0] = jump;
  for (int at = 0; at < kernel->length; at++) {
    if (is_kept[at]) {
      lc_ptx_instruction *in = &code[places[at]];
      in[0] = kernel->code[at];
      in[0].target = places[in->target];
      in[0].run = lc_ptx_stored_address(in) ? lc_ptx_claim : in->run;
      in[1] = jump;
      in[1].target = places[lc_min(at + 1, kernel->length - 1)];
    }
  }
  kernel->footprint = code;
}

static void prepare(lc_ptx_kernel *kernel, lc_arena *arena, lc_arena *scratch) {
  uint64_t *origins = LC_NEW(scratch, uint64_t, kernel->register_count);
  uint64_t *products = LC_NEW(scratch, uint64_t, kernel->register_count);
  bool *is_kept = LC_NEW(scratch, bool, kernel->length);
  int *onward = LC_NEW(scratch, int, kernel->length);
  if (scratch->failed) {
    return;
  }
  for (lc_ptx_instruction *in = kernel->code; in->operation != LC_PTX_EXIT; in++) {
    if (in->operation == LC_PTX_LD && in->space == LC_PTX_PARAMETER) {
      in->operation = LC_PTX_MOV;
      in->operands[1].is_address = false;
    }
  }
  trace_origins(kernel, origins);
  kernel->shared_granule = kernel->global_granule = LC_PTX_WIDEST_ACCESS;
  for (int at = 0; at < kernel->length; at++) {
    note_accesses(kernel, &kernel->code[at], origins);
    lc_ptx_choose_handler(&kernel->code[at]);
  }
  lc_ptx_guard_sums(kernel, products);
  const bool has_footprint = lc_ptx_slice(kernel, scratch, is_kept, onward);
  lc_ptx_pack_registers(kernel, scratch);
  if (has_footprint) {
    write_footprint(kernel, is_kept, onward, arena, scratch);
  }
}

lc_status lc_ptx_prepare(lc_ptx_kernel *kernel, lc_arena *arena, lc_error *error) {
  lc_arena scratch = {0};
  prepare(kernel, arena, &scratch);
  const bool failed = scratch.failed || arena->failed;
  lc_arena_release(&scratch);
  return failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}
