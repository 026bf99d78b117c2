// cp.async. Its bytes are in flight until its thread waits for its group, and then count as written
// by that thread. So a wait that is too lax shows at the first use, as does a missing barrier.
#include <stdlib.h>

#include "ptx/machine.h"

// Far more than shared memory can hold at once.
enum { kMostCopies = 1 << 20 };

static lc_ptx_copy *new_copy(lc_ptx_warp *warp) {
  if (warp->copy_count == warp->copy_capacity) {
    const int capacity = 2 * warp->copy_capacity + LC_PTX_LANES;
    lc_ptx_copy *copies =
        capacity < kMostCopies ? realloc(warp->copies, capacity * sizeof *copies) : NULL;
    if (!copies) {
      return NULL;
    }
    warp->copies = copies;
    warp->copy_capacity = capacity;
  }
  return &warp->copies[warp->copy_count++];
}

static void stamp_cells(lc_ptx_block *block, const lc_ptx_copy *copy, uint32_t stamp) {
  for (uint32_t at = 0; at < copy->bytes; at += 1U << block->shift) {
    block->cells[(copy->address + at) >> block->shift].wrote = stamp;
  }
}

// What the source does not give is zero.
static bool fetch(lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t lane, uint32_t bytes,
                  uint8_t *data) {
  const uint32_t stamp = lc_ptx_stamp(warp, lane);
  const uint64_t from = lc_ptx_address(warp, &in->operands[1], LC_PTX_GLOBAL, lane);
  const lc_ptx_operand *last = &in->operands[in->operand_count - 1];
  uint32_t given = lc_ptx_lanes(warp, last)[lane];
  if (last->is_predicate) {  // It says to ignore the source.
    given = (given & 1) != last->is_negated ? 0 : bytes;
  }
  if (given == bytes) {
    return lc_ptx_read(warp, in, stamp, from, (int)bytes, data);
  }
  if (given > bytes || (given && from % bytes)) {
    lc_ptx_stop(warp, in, lane, LC_PTX_FAULT, "a cp.async's source is too long, or is misaligned");
    return false;
  }
  bool is_read = true;
  for (uint32_t at = 0; is_read && at < given; at++) {
    is_read = lc_ptx_read(warp, in, stamp, from + at, 1, &data[at]);
  }
  return is_read;
}

static void issue(lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t mask) {
  lc_ptx_block *block = warp->block;
  const uint32_t bytes = lc_ptx_lanes(warp, &in->operands[2])[0];
  if (bytes != 4 && bytes != 8 && bytes != LC_PTX_WIDEST_ACCESS) {
    lc_ptx_stop(warp, in, 0, LC_PTX_FAULT, "a cp.async of %u bytes does not exist", bytes);
    return;
  }
  if (block->bank_report) {
    lc_ptx_count_banks(warp, in, in->operands, mask, (int)bytes);
  }
  LC_PTX_EACH_ACTIVE(lane, mask) {
    const uint64_t to = lc_ptx_address(warp, in->operands, LC_PTX_SHARED, lane);
    uint8_t data[LC_PTX_WIDEST_ACCESS] = {0};
    lc_ptx_copy *copy = new_copy(warp);
    if (!copy) {
      lc_ptx_stop(warp, in, lane, LC_PTX_UNJUDGED, "too many copies are in flight");
      return;
    }
    *copy = (lc_ptx_copy){(uint32_t)to, warp->committed[lane], bytes, lane};
    // It may land at once, so it races with earlier accesses as a store does.
    if (!fetch(warp, in, lane, bytes, data) ||
        !lc_ptx_write(warp, in, lc_ptx_stamp(warp, lane), to, (int)bytes, data)) {
      return;
    }
    stamp_cells(block, copy, LC_PTX_IN_FLIGHT);
  }
}

// All but each lane's latest `pending` groups land. One that is not committed yet is in no group.
static void land(lc_ptx_warp *warp, uint32_t mask, int64_t pending) {
  int kept = 0;
  for (int i = 0; i < warp->copy_count; i++) {
    const lc_ptx_copy *copy = &warp->copies[i];
    if ((mask >> copy->lane & 1) && copy->group < warp->committed[copy->lane] - pending) {
      stamp_cells(warp->block, copy, lc_ptx_stamp(warp, copy->lane));
    } else {
      warp->copies[kept++] = *copy;
    }
  }
  warp->block->work += 2 * (int64_t)warp->copy_count;
  warp->copy_count = kept;
}

LC_PTX_HANDLER(lc_ptx_copy_async) {
  const bool waits_for_all = in->operation == LC_PTX_WAIT && !in->operand_count;
  if (in->operation == LC_PTX_COPY) {
    issue(warp, in, mask);
  }
  if (in->operation == LC_PTX_COMMIT || waits_for_all) {
    LC_PTX_EACH_ACTIVE(lane, mask) {
      warp->committed[lane]++;
    }
  }
  if (in->operation == LC_PTX_WAIT) {
    land(warp, mask, waits_for_all ? 0 : lc_ptx_lanes(warp, in->operands)[0]);
  }
}
