// Global memory, and the launches that change it.
//
// A launch that is too large to run whole is deferred: its footprint says which block writes what,
// and a block runs only when it is sampled, or when a later launch reads its results. From then on
// each launch writes a new version of a buffer, so that a block which runs late still reads what it
// would have read.
#ifndef LOOPCAST_PTX_MEMORY_H
#define LOOPCAST_PTX_MEMORY_H

#include <stdatomic.h>

#include "base/parallel.h"
#include "ptx/machine.h"

// Owners and readers are numbers of blocks plus one, or 0 for none, or this.
#define LC_PTX_MANY_BLOCKS UINT32_MAX

typedef struct lc_ptx_version {
  uint8_t *data;
  uint64_t bytes;
  lc_ptx_launch *launch;  // That writes it; NULL once `data` is final, with no shadow.
  // If it is not NULL, `data` is the version's own, and starts out empty.
  struct lc_ptx_version *previous;
  int shift;  // From an offset to its granule, for which each of these has an entry.
  atomic_uint_least32_t *owners;
  uint32_t *readers;
  lc_ptx_cell *cells;
  bool *is_filled;
} lc_ptx_version;

typedef struct lc_ptx_run_state {
  const lc_ptx_options *options;
  lc_ptx_report *report;
  int buffer_count;
} lc_ptx_run_state;

struct lc_ptx_launch {
  lc_ptx_run_state *run;
  const lc_launch *planned;
  const lc_ptx_kernel *kernel;
  lc_ptx_slot *constants;     // The kernel's, with the arguments put in.
  lc_ptx_version **versions;  // By buffer; NULL for one that is not among its arguments.
  int64_t block_count;
  int64_t blocks_left;
  bool *is_done;
  bool is_mapped;    // Every owner is known.
  bool is_parallel;  // No block reads what any block writes, so they may run side by side.
  lc_ptx_block *blocks[LC_MAX_THREADS];  // One for each thread.
};

// An argument points into the middle of its buffer's window, so an address before it shows as such.
static inline uint64_t lc_ptx_buffer_address(int buffer) {
  return (2 * (uint64_t)(LC_PTX_GLOBAL + buffer) + 1) << (LC_PTX_WINDOW_BITS - 1);
}

// versions.c
// A reason that is no fault, but leaves the kernel unjudged.
extern const char lc_ptx_unknown_origin[];
// NULL if memory runs out. With `is_apart` it leaves the previous version as it is.
lc_ptx_version *lc_ptx_version_create(lc_ptx_launch *launch, lc_ptx_version *previous,
                                      bool is_apart);
void lc_ptx_version_destroy(lc_ptx_version *version);
// Makes these bytes final, by running the blocks that they wait for. False if the run has ended.
bool lc_ptx_settle(lc_ptx_version *version, uint64_t offset, uint64_t bytes);
// What is known of a byte without running anything. Unless that is nothing, `*data` gets its place.
int lc_ptx_state_of(const lc_ptx_version *version, uint64_t offset, const uint8_t **data);
// These two check and note an access of a launch to the version that it writes. They give the fault
// that they found, or NULL.
const char *lc_ptx_watch_global_read(lc_ptx_warp *warp, lc_ptx_version *version, uint32_t stamp,
                                     uint64_t offset, int bytes);
const char *lc_ptx_watch_global_write(lc_ptx_warp *warp, lc_ptx_version *version, uint32_t stamp,
                                      uint64_t offset, int bytes, const void *data);

// launch.c. Each gives false once the run has its verdict.
// Checks what a GPU would check, and takes the arguments from `versions`.
bool lc_ptx_launch_init(lc_ptx_launch *launch, lc_ptx_version *const *versions);
void lc_ptx_launch_release(lc_ptx_launch *launch);
bool lc_ptx_run_block(lc_ptx_launch *launch, int64_t number);
bool lc_ptx_run_all_blocks(lc_ptx_launch *launch);
// Runs the footprint of every block, if there is one and it takes at most this much work.
bool lc_ptx_map_blocks(lc_ptx_launch *launch, double most_work);
bool lc_ptx_end_run(lc_ptx_launch *launch, lc_ptx_verdict verdict, const char *reason);

#endif
