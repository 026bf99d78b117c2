// The versions of a buffer in global memory, and races between blocks.
#include <stdlib.h>

#include "ptx/memory.h"

const char lc_ptx_unknown_origin[] = "is through a pointer of unknown origin";
static const char kOtherBlocksWrite[] = "races with another block's write";

lc_ptx_version *lc_ptx_version_create(lc_ptx_launch *launch, lc_ptx_version *previous,
                                      bool is_apart) {
  lc_ptx_version *version = malloc(sizeof *version);
  if (!version) {
    return NULL;
  }
  const int shift = __builtin_ctz(launch->kernel->global_granule);
  const size_t granules = (previous->bytes >> shift) + 1;
  // Pages that no sampled block touches are never mapped.
  *version = (lc_ptx_version){
      .data = is_apart ? calloc(previous->bytes + 1, 1) : previous->data,
      .bytes = previous->bytes,
      .launch = launch,
      .previous = is_apart ? previous : NULL,
      .shift = shift,
      .owners = calloc(granules, sizeof *version->owners),
      .readers = calloc(granules, sizeof *version->readers),
      .cells = calloc(granules, sizeof *version->cells),
      .is_filled = calloc(granules, sizeof *version->is_filled),
  };
  if (!version->data || !version->owners || !version->readers || !version->cells ||
      !version->is_filled) {
    lc_ptx_version_destroy(version);
    return NULL;
  }
  return version;
}

void lc_ptx_version_destroy(lc_ptx_version *version) {
  if (version) {
    free(version->previous ? version->data : NULL);
    free(version->owners);
    free(version->readers);
    free(version->cells);
    free(version->is_filled);
    free(version);
  }
}

static uint32_t owner_of(const lc_ptx_version *version, uint64_t granule) {
  return atomic_load_explicit(&version->owners[granule], memory_order_relaxed);
}

// Gives a granule that the launch has not written the value that it had before.
static bool inherit(lc_ptx_version *version, uint64_t granule) {
  if (!version->previous || version->is_filled[granule]) {
    return true;
  }
  const uint64_t offset = granule << version->shift;
  const uint64_t whole = 1ULL << version->shift;
  const uint64_t bytes = offset + whole <= version->bytes ? whole : version->bytes - offset;
  if (!lc_ptx_settle(version->previous, offset, bytes)) {
    return false;
  }
  memcpy(version->data + offset, version->previous->data + offset, bytes);
  return version->is_filled[granule] = true;
}

bool lc_ptx_settle(lc_ptx_version *version, uint64_t offset, uint64_t bytes) {
  lc_ptx_launch *launch = version->launch;
  const uint64_t last = (offset + bytes - 1) >> version->shift;
  for (uint64_t granule = offset >> version->shift; launch && granule <= last; granule++) {
    const uint32_t owner = owner_of(version, granule);
    const bool is_named = owner && owner != LC_PTX_MANY_BLOCKS;
    const bool has_run = is_named ? lc_ptx_run_block(launch, owner - 1)
                                  : launch->is_mapped || lc_ptx_run_all_blocks(launch);
    if (!has_run || !inherit(version, granule)) {
      return false;
    }
  }
  return true;
}

int lc_ptx_state_of(const lc_ptx_version *version, uint64_t offset, const uint8_t **data) {
  for (;; version = version->previous) {
    const lc_ptx_launch *launch = version->launch;
    const uint32_t owner = launch ? owner_of(version, offset >> version->shift) : 0;
    *data = version->data + offset;
    if (owner && owner != LC_PTX_MANY_BLOCKS) {
      return launch->is_done[owner - 1] ? LC_PTX_WRITTEN : LC_PTX_NOT_RUN;
    }
    if (launch && launch->blocks_left && !launch->is_mapped) {
      return LC_PTX_NOT_RUN;
    }
    if (owner || !version->previous) {
      return owner ? LC_PTX_WRITTEN : LC_PTX_UNTOUCHED;
    }
  }
}

static bool is_atomic(uint32_t stamp) {
  return (stamp & LC_PTX_ATOMIC) == LC_PTX_ATOMIC;
}

const char *lc_ptx_watch_global_read(lc_ptx_warp *warp, lc_ptx_version *version, uint32_t stamp,
                                     uint64_t offset, int bytes) {
  const uint32_t own = warp->block->number + 1;
  if (version->launch->is_parallel) {
    return lc_ptx_unknown_origin;
  }
  const uint64_t last = (offset + bytes - 1) >> version->shift;
  for (uint64_t granule = offset >> version->shift; granule <= last; granule++) {
    const uint32_t owner = owner_of(version, granule);
    if (owner && owner != own && !(owner == LC_PTX_MANY_BLOCKS && is_atomic(stamp))) {
      return kOtherBlocksWrite;
    }
    if (!inherit(version, granule)) {
      return "has no value";
    }
    if (!is_atomic(stamp)) {
      uint32_t *reader = &version->readers[granule];
      *reader = !*reader || *reader == own ? own : LC_PTX_MANY_BLOCKS;
      const char *race = lc_ptx_watch_read(warp, &version->cells[granule], 1, stamp);
      if (race) {
        return race;
      }
    }
  }
  return NULL;
}

const char *lc_ptx_watch_global_write(lc_ptx_warp *warp, lc_ptx_version *version, uint32_t stamp,
                                      uint64_t offset, int bytes, const void *data) {
  const uint32_t own = warp->block->number + 1;
  const uint32_t mark = is_atomic(stamp) ? LC_PTX_MANY_BLOCKS : own;
  const bool changes = data && memcmp(version->data + offset, data, bytes) != 0;
  const uint64_t last = (offset + bytes - 1) >> version->shift;
  for (uint64_t granule = offset >> version->shift; granule <= last; granule++) {
    const uint32_t owner =
        atomic_exchange_explicit(&version->owners[granule], mark, memory_order_relaxed);
    if (owner && owner != own && owner != mark) {
      return "is to an element that another block writes too";
    }
    if (!data) {
      continue;
    }
    const uint32_t reader = version->launch->is_parallel ? 0 : version->readers[granule];
    if (reader && reader != own) {
      return "races with another block's read";
    }
    const char *race = is_atomic(stamp)
                           ? NULL
                           : lc_ptx_watch_write(warp, &version->cells[granule], 1, stamp, changes);
    if (race) {
      return race;
    }
    if (version->previous) {
      version->is_filled[granule] = true;
    }
  }
  return NULL;
}
