// Races among the threads of one block.
#include "ptx/machine.h"

static const char *race_with_write(const lc_ptx_warp *warp, uint32_t wrote, uint32_t stamp) {
  if (wrote == LC_PTX_NO_VARIABLE) {
    return "is outside every variable";
  }
  if (wrote == LC_PTX_IN_FLIGHT) {
    return "comes before the wait for a cp.async to it";
  }
  const bool are_atomic = (wrote & stamp & LC_PTX_ATOMIC) == LC_PTX_ATOMIC;
  return are_atomic || lc_ptx_precedes(warp, wrote, stamp)
             ? NULL
             : "races with another thread's write: no barrier is between them";
}

const char *lc_ptx_watch_read(const lc_ptx_warp *warp, lc_ptx_cell *cells, int count,
                              uint32_t stamp) {
  const bool is_atomic = (stamp & LC_PTX_ATOMIC) == LC_PTX_ATOMIC;
  for (lc_ptx_cell *cell = cells; cell < cells + count; cell++) {
    // A compiler widens the load of a variable's last elements to a whole vector.
    const bool is_spare = cell > cells && cell->wrote == LC_PTX_NO_VARIABLE;
    const char *race = is_spare ? NULL : race_with_write(warp, cell->wrote, stamp);
    if (race) {
      return race;
    }
    if (!is_atomic) {  // Its write follows, and stands for both.
      lc_ptx_note_read(warp, cell, stamp);
    }
  }
  return NULL;
}

const char *lc_ptx_watch_write(const lc_ptx_warp *warp, lc_ptx_cell *cells, int count,
                               uint32_t stamp, bool changes) {
  for (lc_ptx_cell *cell = cells; cell < cells + count; cell++) {
    const char *race = race_with_write(warp, cell->wrote, stamp);
    if (race && (changes || cell->wrote >= LC_PTX_IN_FLIGHT)) {
      return race;
    }
    if (changes && !lc_ptx_precedes(warp, cell->read, stamp)) {
      return "races with another thread's read: no barrier is between them";
    }
    cell->wrote = stamp;
  }
  return NULL;
}
