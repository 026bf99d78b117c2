// A thread block while it runs, and the functions that carry instructions out on it.
#ifndef LOOPCAST_PTX_MACHINE_H
#define LOOPCAST_PTX_MACHINE_H

#include <string.h>

#include "ptx/program.h"

enum { LC_PTX_MOST_THREADS = 1024, LC_PTX_WIDEST_ACCESS = 16, LC_PTX_MOST_PRODUCTS = 128 };

// NOLINTBEGIN(bugprone-macro-parentheses): `lane` is a name that they declare.
#define LC_PTX_EACH_LANE(lane) for (int lane = 0; lane < LC_PTX_LANES; lane++)
// Only the lanes in `mask`.
#define LC_PTX_EACH_ACTIVE(lane, mask) \
  for (uint32_t rest_ = (mask), lane; rest_ && (lane = __builtin_ctz(rest_), 1); rest_ &= rest_ - 1)
// NOLINTEND(bugprone-macro-parentheses)

// A stamp says who touched a cell of memory, and when: the thread in its low ten bits, then two
// flags, then a clock that every barrier advances. 0 is never.
enum {
  LC_PTX_THREAD_BITS = LC_PTX_MOST_THREADS - 1,
  LC_PTX_WARP_BITS = LC_PTX_MOST_THREADS - LC_PTX_LANES,
  LC_PTX_MANY_LANES = 1 << 10,
  LC_PTX_MANY_WARPS = 1 << 11,
  LC_PTX_ATOMIC = LC_PTX_MANY_LANES | LC_PTX_MANY_WARPS,  // As a write's flags.
  LC_PTX_TICK = 1 << 12,
};
// No barrier makes a write with one of these stamps old.
#define LC_PTX_IN_FLIGHT (UINT32_MAX - 1)
#define LC_PTX_NO_VARIABLE UINT32_MAX

typedef struct lc_ptx_cell {
  uint32_t wrote;
  uint32_t read;
} lc_ptx_cell;

// A cp.async that has not been waited for.
typedef struct lc_ptx_copy {
  uint32_t address;
  int32_t group;
  uint8_t bytes;
  uint8_t lane;
} lc_ptx_copy;

// Lanes of a warp that are at the same instruction.
typedef struct lc_ptx_path {
  int at;
  uint32_t lanes;
  bool is_waiting;
} lc_ptx_path;

// A wgmma that has not been waited for.
typedef struct lc_ptx_product {
  const lc_ptx_instruction *in;
  uint64_t descriptors[2];
  uint32_t fence;  // The block's, when it was issued.
  int32_t group;
} lc_ptx_product;

typedef struct lc_ptx_products {
  lc_ptx_product in_flight[LC_PTX_MOST_PRODUCTS];
  int count;
  int32_t committed;
  bool is_fenced;
} lc_ptx_products;

// wgmma sees a write to shared memory only after a fence.proxy.async: the writer's before a
// barrier, or the reader's after it. These are clocks.
typedef struct lc_ptx_proxy {
  uint32_t fenced;     // At the warp's last such fence,
  uint32_t published;  // at its last before the block's last barrier,
  uint32_t seen;       // and at the block's last barrier before that fence.
} lc_ptx_proxy;

typedef struct lc_ptx_block lc_ptx_block;
typedef struct lc_ptx_launch lc_ptx_launch;

struct lc_ptx_warp {
  lc_ptx_slot *banks[2];  // Its registers, and the constants.
  lc_ptx_block *block;
  uint32_t first_thread;
  uint32_t live;
  uint32_t fence;  // The clock at its last barrier, its own or the block's.
  uint8_t *local;  // Each lane's in turn.
  lc_ptx_path paths[LC_PTX_LANES];
  int path_count;
  lc_ptx_copy *copies;
  int copy_count;
  int copy_capacity;
  int32_t committed[LC_PTX_LANES];  // Groups of copies.
  lc_ptx_products products;
  lc_ptx_proxy proxy;
};

struct lc_ptx_block {
  const lc_ptx_kernel *kernel;
  lc_ptx_launch *launch;
  uint32_t number;
  lc_ptx_warp *warps;
  int warp_count;
  int64_t local_stride;
  uint8_t *shared;
  lc_ptx_cell *cells;  // One for each granule of it.
  uint64_t shared_bytes;
  int shift;        // From an address to its cell.
  uint8_t *poison;  // What memory holds before it is written.
  lc_ptx_cell *fresh_cells;
  uint32_t clock;
  uint32_t fence;  // The clock at the last barrier of the whole block.
  int64_t work;
  int64_t most_work;
  lc_ptx_report *bank_report;  // NULL unless this block counts bank conflicts.
  lc_ptx_verdict verdict;
  lc_error reason;
};

// block.c
// NULL if memory runs out. It serves for each of the launch's blocks in turn.
lc_ptx_block *lc_ptx_block_create(lc_ptx_launch *launch);
void lc_ptx_block_destroy(lc_ptx_block *block);
// Runs the kernel's code or its footprint, and sets `verdict` and `work`.
void lc_ptx_block_run(lc_ptx_block *block, const lc_ptx_instruction *code, uint32_t number);
// Ends the run. Only the first reason is kept.
void lc_ptx_stop(lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t lane,
                 lc_ptx_verdict verdict, const char *format, ...)
    __attribute__((format(printf, 5, 6)));
// NaN and huge values of both signs, in every float type. NaN alone would get through a maximum
// unseen, and a huge value through a product with zero.
void lc_ptx_poison(void *memory, size_t bytes);

static inline uint32_t *lc_ptx_lanes(const lc_ptx_warp *warp, const lc_ptx_operand *operand) {
  return warp->banks[operand->is_constant][operand->slot].lanes;
}

// A register may be wider or narrower than the instruction's type. Above that type, a narrow
// register's bits mean nothing.
static inline uint64_t lc_ptx_get(const lc_ptx_warp *warp, const lc_ptx_operand *operand,
                                  uint32_t lane) {
  const lc_ptx_slot *slot = &warp->banks[operand->is_constant][operand->slot];
  return slot[0].lanes[lane] | (operand->is_wide ? (uint64_t)slot[1].lanes[lane] << 32 : 0);
}

static inline void lc_ptx_put(lc_ptx_warp *warp, const lc_ptx_operand *operand, uint32_t lane,
                              uint64_t value) {
  lc_ptx_slot *slot = &warp->banks[0][operand->slot];
  slot[0].lanes[lane] = (uint32_t)value;
  if (operand->is_wide) {
    slot[1].lanes[lane] = (uint32_t)(value >> 32);
  }
}

// The lanes in which a predicate holds.
static inline uint32_t lc_ptx_holds(const lc_ptx_warp *warp, const lc_ptx_operand *predicate) {
  const uint32_t *values = lc_ptx_lanes(warp, predicate);
  uint32_t mask = 0;
  LC_PTX_EACH_LANE(lane) {
    mask |= (values[lane] & 1) << lane;
  }
  return predicate->is_negated ? ~mask : mask;
}

static inline uint64_t lc_ptx_extend(uint64_t value, int bits, bool is_signed) {
  const uint64_t sign = 1ULL << (bits - 1);
  const uint64_t kept = value & (2 * sign - 1);
  return is_signed ? (kept ^ sign) - sign : kept;
}

static inline uint64_t lc_ptx_as(lc_ptx_type type, uint64_t value) {
  return lc_ptx_extend(value, type.bits * type.count, type.kind == LC_PTX_SIGNED);
}

static inline uint32_t lc_ptx_stamp(const lc_ptx_warp *warp, uint32_t lane) {
  return warp->block->clock | warp->first_thread | lane;
}

// Whether the earlier access surely comes before this thread's, on any GPU.
static inline bool lc_ptx_precedes(const lc_ptx_warp *warp, uint32_t earlier, uint32_t stamp) {
  const uint32_t others = (earlier ^ stamp) | ((earlier | stamp) & LC_PTX_ATOMIC);
  const bool is_own_warp = !(others & (LC_PTX_WARP_BITS | LC_PTX_MANY_WARPS));
  return earlier < warp->block->fence || !(others & (LC_PTX_TICK - 1)) ||
         (is_own_warp && earlier < warp->fence);
}

static inline void lc_ptx_note_read(const lc_ptx_warp *warp, lc_ptx_cell *cell, uint32_t stamp) {
  const uint32_t earlier = cell->read;
  if (earlier >= warp->block->fence) {
    const uint32_t others = earlier ^ stamp;
    if ((others & LC_PTX_WARP_BITS) || (earlier & LC_PTX_MANY_WARPS)) {
      stamp |= LC_PTX_MANY_WARPS;
    } else if (earlier >= warp->fence && (others & (LC_PTX_THREAD_BITS | LC_PTX_MANY_LANES))) {
      stamp |= LC_PTX_MANY_LANES;
    }
  }
  cell->read = stamp;
}

// races.c. Each checks an access to `count` cells, notes it, and gives the race that it found, or
// NULL. A write that leaves the bytes as they are races with nothing that has already happened.
const char *lc_ptx_watch_read(const lc_ptx_warp *warp, lc_ptx_cell *cells, int count,
                              uint32_t stamp);
const char *lc_ptx_watch_write(const lc_ptx_warp *warp, lc_ptx_cell *cells, int count,
                               uint32_t stamp, bool changes);

// access.c. An address is generic, or of the instruction's space. These give false after a stop.
uint64_t lc_ptx_address(const lc_ptx_warp *warp, const lc_ptx_operand *operand, lc_ptx_space space,
                        uint32_t lane);
// `stamp` is the thread's, with any flags.
bool lc_ptx_read(lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t stamp, uint64_t address,
                 int bytes, void *data);
// With no data, it only claims the place if that is global.
bool lc_ptx_write(lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t stamp, uint64_t address,
                  int bytes, const void *data);
// Of one lane, in one piece.
int lc_ptx_stored_bytes(const lc_ptx_instruction *in);
// Adds a request of `bytes` for each lane in `mask`, if it goes to shared memory.
void lc_ptx_count_banks(const lc_ptx_warp *warp, const lc_ptx_instruction *in,
                        const lc_ptx_operand *address, uint32_t mask, int bytes);

// floats.c
double lc_ptx_decode_float(lc_ptx_type type, uint64_t bits);
uint64_t lc_ptx_encode_float(lc_ptx_type type, double value);

// matrices.c
bool lc_ptx_is_known_matrix(const lc_ptx_instruction *in);
// Stores a fragment, or with no `values` only claims its place.
void lc_ptx_store_fragment(lc_ptx_warp *warp, const lc_ptx_instruction *in, bool has_values);

// warpgroups.c
bool lc_ptx_is_known_warpgroup_product(const lc_ptx_instruction *in);
// Has each use of a wgmma's sums check for its wait. `products` has a zero for each register.
void lc_ptx_guard_sums(lc_ptx_kernel *kernel, uint64_t *products);

// hot.c. A quicker handler for a common form, or NULL. The general one is its peer in tests.
lc_ptx_handler lc_ptx_hot_handler(const lc_ptx_instruction *in);
lc_ptx_handler lc_ptx_hot_handler_avx2(const lc_ptx_instruction *in);
// handlers.c
lc_ptx_handler lc_ptx_general_handler(const lc_ptx_instruction *in);

#define LC_PTX_HANDLER(name) \
  void name(lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t mask)
LC_PTX_HANDLER(lc_ptx_integer);  // integers.c
LC_PTX_HANDLER(lc_ptx_move);
LC_PTX_HANDLER(lc_ptx_float);  // floats.c
LC_PTX_HANDLER(lc_ptx_convert);
LC_PTX_HANDLER(lc_ptx_compare);
LC_PTX_HANDLER(lc_ptx_load);  // access.c
LC_PTX_HANDLER(lc_ptx_store);
LC_PTX_HANDLER(lc_ptx_claim);  // Stands for a store in a footprint.
LC_PTX_HANDLER(lc_ptx_atomic);
LC_PTX_HANDLER(lc_ptx_copy_async);  // copies.c
LC_PTX_HANDLER(lc_ptx_exchange);    // exchanges.c
LC_PTX_HANDLER(lc_ptx_matrix);      // matrices.c
LC_PTX_HANDLER(lc_ptx_warpgroup);   // warpgroups.c

#endif
