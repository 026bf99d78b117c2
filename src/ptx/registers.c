// An unrolled kernel names tens of thousands of registers, which for all its warps would not fit in
// any cache. Most live for a few instructions, with no branch between, and those share slots.
#include "ptx/program.h"

typedef struct lifetime {
  int stretch;  // The run of instructions with no branch in which it was first seen, from 1.
  int last;
  int slot;
  bool is_lasting;  // It carries a value from one stretch to another.
} lifetime;

static lc_ptx_operand *operand_of(lc_ptx_instruction *in, int position) {
  lc_ptx_operand *operand = position < in->operand_count ? &in->operands[position] : &in->guard;
  return operand->is_constant || (operand == &in->guard && !in->is_guarded) ? NULL : operand;
}

static void find_lifetimes(lc_ptx_kernel *kernel, const bool *starts_stretch, lifetime *lives) {
  for (int at = 0, stretch = 1; at < kernel->length; at++) {
    lc_ptx_instruction *in = &kernel->code[at];
    stretch += starts_stretch[at];
    for (int i = in->operand_count; i >= 0; i--) {  // Sources come before destinations.
      const lc_ptx_operand *operand = operand_of(in, i);
      if (operand) {
        lifetime *life = &lives[operand->slot];
        // Under a guard, a destination may keep its old value; and a wgmma adds to it.
        const bool is_defined = i < in->writes && !in->is_guarded && in->operation != LC_PTX_WGMMA;
        life->is_lasting |= life->stretch ? life->stretch != stretch : !is_defined;
        life->stretch = stretch;
        life->last = at;
      }
    }
  }
}

// Slots that are free again, for narrow and for wide registers.
typedef struct free_slots {
  int *slots[2];
  int counts[2];
} free_slots;

static void assign(lc_ptx_kernel *kernel, int at, lifetime *lives, free_slots *spare) {
  lc_ptx_instruction *in = &kernel->code[at];
  for (int i = 0; i <= in->operand_count; i++) {
    const lc_ptx_operand *operand = operand_of(in, i);
    lifetime *life = operand ? &lives[operand->slot] : NULL;
    if (life && !life->slot && operand->slot >= LC_PTX_SPECIAL_COUNT) {
      int *count = &spare->counts[operand->is_wide];
      const bool reuses = !life->is_lasting && *count;
      life->slot = reuses ? spare->slots[operand->is_wide][--*count] : kernel->slot_count;
      kernel->slot_count += reuses ? 0 : 1 + operand->is_wide;
    }
  }
  for (int i = 0; i <= in->operand_count; i++) {
    lc_ptx_operand *operand = operand_of(in, i);
    if (operand && operand->slot >= LC_PTX_SPECIAL_COUNT) {
      lifetime *life = &lives[operand->slot];
      operand->slot = life->slot;
      if (!life->is_lasting && life->last == at) {
        spare->slots[operand->is_wide][spare->counts[operand->is_wide]++] = life->slot;
        life->last = -1;
      }
    }
  }
}

void lc_ptx_pack_registers(lc_ptx_kernel *kernel, lc_arena *scratch) {
  bool *starts_stretch = LC_NEW(scratch, bool, kernel->length + 1);
  lifetime *lives = LC_NEW(scratch, lifetime, kernel->register_count);
  free_slots spare = {.slots = {LC_NEW(scratch, int, kernel->register_count),
                                LC_NEW(scratch, int, kernel->register_count)}};
  if (scratch->failed) {
    return;
  }
  for (int at = 0; at < kernel->length; at++) {
    if (kernel->code[at].operation == LC_PTX_BRA) {
      starts_stretch[at + 1] = starts_stretch[kernel->code[at].target] = true;
    }
  }
  find_lifetimes(kernel, starts_stretch, lives);
  kernel->slot_count = LC_PTX_SPECIAL_COUNT;
  for (int at = 0; at < kernel->length; at++) {
    assign(kernel, at, lives, &spare);
  }
}
