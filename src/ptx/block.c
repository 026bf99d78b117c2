// Schedules a block's warps. Each runs until all its lanes have exited or wait at a barrier. Lanes
// that have diverged run in the order of their places in the code, which brings them together
// again.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "ptx/memory.h"
#include "ptx/text.h"

// Starting a warp, and merging or splitting its paths.
enum { kWarpWork = 60, kPathWork = 10 };

void lc_ptx_stop(lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t lane,
                 lc_ptx_verdict verdict, const char *format, ...) {
  lc_ptx_block *block = warp->block;
  if (block->verdict == LC_PTX_RAN) {
    char what[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    block->verdict = verdict;
    lc_error_format(&block->reason, "%s (block %u, thread %u, PTX line %d)", what, block->number,
                    warp->first_thread + lane % LC_PTX_LANES, in->line);
  }
}

void lc_ptx_poison(void *memory, size_t bytes) {
  static const uint32_t kWords[] = {0x7ffc7ffc, 0x7b7b7b7b, 0xfb7bfb7b};
  for (size_t at = 0; at < bytes; at += sizeof *kWords) {
    const size_t word = at / sizeof *kWords;
    memcpy((uint8_t *)memory + at, &kWords[(word ^ word >> 5 ^ word >> 10) % 3],
           bytes - at < sizeof *kWords ? bytes - at : sizeof *kWords);
  }
}

static int64_t cell_count(const lc_ptx_block *block) {
  return (int64_t)(block->shared_bytes >> block->shift) + 1;
}

static void allow(lc_ptx_block *block, lc_ptx_span span) {
  for (int64_t at = span.begin; at < span.end; at += 1LL << block->shift) {
    block->fresh_cells[at >> block->shift].wrote = 0;
  }
}

static bool create_memories(lc_ptx_block *block) {
  const lc_ptx_kernel *kernel = block->kernel;
  const int64_t dynamic = block->launch->planned->shared_bytes;
  const bool has_shared = dynamic || kernel->static_bytes;
  block->shared_bytes = has_shared ? kernel->dynamic_begin + dynamic : 0;
  block->shift = __builtin_ctz(kernel->shared_granule);
  block->local_stride = lc_ptx_aligned(kernel->local_bytes, LC_PTX_WIDEST_ACCESS);
  const size_t poisoned = lc_max((int64_t)block->shared_bytes, LC_PTX_LANES * block->local_stride);
  block->shared = malloc(block->shared_bytes + 1);
  block->poison = malloc(poisoned + 1);
  block->cells = calloc(cell_count(block), sizeof(lc_ptx_cell));
  block->fresh_cells = calloc(cell_count(block), sizeof(lc_ptx_cell));
  if (!block->shared || !block->poison || !block->cells || !block->fresh_cells) {
    return false;
  }
  lc_ptx_poison(block->poison, poisoned);
  for (int64_t i = 0; i < cell_count(block); i++) {
    block->fresh_cells[i].wrote = LC_PTX_NO_VARIABLE;
  }
  for (int i = 0; i < kernel->shared_variables.count; i++) {
    allow(block, *(const lc_ptx_span *)kernel->shared_variables.items[i]);
  }
  allow(block, (lc_ptx_span){kernel->dynamic_begin, kernel->dynamic_begin + dynamic});
  return true;
}

static bool create_warp(lc_ptx_block *block, int number) {
  const lc_launch *planned = block->launch->planned;
  lc_ptx_warp *warp = &block->warps[number];
  const size_t bytes = block->kernel->slot_count * sizeof(lc_ptx_slot);
  lc_ptx_slot *slots = aligned_alloc(sizeof(lc_ptx_slot), bytes);
  *warp = (lc_ptx_warp){{slots, block->launch->constants},
                        block,
                        number * LC_PTX_LANES,
                        .local = malloc(LC_PTX_LANES * block->local_stride + 1)};
  if (!slots || !warp->local) {
    return false;
  }
  lc_ptx_poison(slots, bytes);
  LC_PTX_EACH_LANE(lane) {
    int64_t rest = warp->first_thread + lane;
    for (int axis = 0; axis < 3; rest /= planned->block[axis++]) {
      slots[LC_PTX_TID + axis].lanes[lane] = rest % planned->block[axis];
      slots[LC_PTX_NTID + axis].lanes[lane] = planned->block[axis];
      slots[LC_PTX_NCTAID + axis].lanes[lane] = planned->grid[axis];
    }
    slots[LC_PTX_LANEID].lanes[lane] = lane;
    slots[LC_PTX_WARPID].lanes[lane] = number;
  }
  return true;
}

static int64_t thread_count(const lc_launch *planned) {
  return planned->block[0] * planned->block[1] * planned->block[2];
}

lc_ptx_block *lc_ptx_block_create(lc_ptx_launch *launch) {
  lc_ptx_block *block = calloc(1, sizeof *block);
  if (!block) {
    return NULL;
  }
  const int warps = (int)lc_ceil_div(thread_count(launch->planned), LC_PTX_LANES);
  block->launch = launch;
  block->kernel = launch->kernel;
  block->warps = calloc(warps, sizeof *block->warps);
  bool is_made = block->warps && create_memories(block);
  while (is_made && block->warp_count < warps) {
    is_made = create_warp(block, block->warp_count++);
  }
  if (!is_made) {
    lc_ptx_block_destroy(block);
  }
  return is_made ? block : NULL;
}

void lc_ptx_block_destroy(lc_ptx_block *block) {
  if (!block) {
    return;
  }
  for (int i = 0; i < block->warp_count; i++) {
    free(block->warps[i].banks[0]);
    free(block->warps[i].local);
    free(block->warps[i].copies);
  }
  free(block->warps);
  free(block->shared);
  free(block->poison);
  free(block->cells);
  free(block->fresh_cells);
  free(block);
}

// Lanes that arrive where others wait join them, and all try again.
static void add_path(lc_ptx_warp *warp, lc_ptx_path path) {
  for (int i = 0; path.lanes && i < warp->path_count; i++) {
    if (warp->paths[i].at == path.at) {
      warp->paths[i] = (lc_ptx_path){path.at, path.lanes | warp->paths[i].lanes, false};
      return;
    }
  }
  if (path.lanes) {
    // NOLINTNEXTLINE(*ArrayBound): each path has a lane of its own.
    warp->paths[warp->path_count++] = path;
  }
}

static void tick(lc_ptx_warp *warp, const lc_ptx_instruction *in) {
  if (warp->block->clock >= UINT32_MAX - 2 * LC_PTX_TICK) {
    lc_ptx_stop(warp, in, 0, LC_PTX_UNJUDGED, "a block passes more than a million barriers");
  } else {
    warp->block->clock += LC_PTX_TICK;
  }
}

// The lanes that must arrive before `active` ones can carry the instruction out.
static uint32_t members_of(const lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t active) {
  uint32_t members = 0;
  if (in->operation >= LC_PTX_LDMATRIX || in->operation == LC_PTX_ACTIVEMASK) {
    return active ? warp->live : 0;
  }
  const uint32_t *named = lc_ptx_lanes(warp, &in->operands[in->operand_count - 1]);
  LC_PTX_EACH_ACTIVE(lane, active) {
    members |= named[lane];
  }
  return members & warp->live;
}

static void run_collective(lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t active) {
  if (in->operation >= LC_PTX_LDMATRIX && active != LC_PTX_ALL_LANES) {
    lc_ptx_stop(warp, in, 0, LC_PTX_FAULT, "only part of a warp runs a matrix instruction");
  } else if (in->operation != LC_PTX_WARP_BARRIER) {
    in->run(warp, in, active);
  } else if (active == warp->live) {
    tick(warp, in);
    warp->fence = warp->block->clock;
  }
}

static void fence_proxy(lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t active) {
  if (active != warp->live) {
    lc_ptx_stop(warp, in, 0, LC_PTX_UNJUDGED, "only part of a warp runs a fence.proxy.async");
  }
  tick(warp, in);
  warp->proxy.fenced = warp->block->clock;
  warp->proxy.seen = warp->block->fence;
}

static void exit_lanes(lc_ptx_warp *warp, const lc_ptx_instruction *code, uint32_t lanes) {
  warp->live &= ~lanes;
  for (int i = 0; i < warp->path_count; i++) {  // They may have been waited for.
    warp->paths[i].is_waiting &= code[warp->paths[i].at].operation == LC_PTX_BARRIER;
  }
}

// Runs until the path splits, waits, ends, or comes to the place of another. With `is_forced`, it
// does not wait at its first instruction.
static void run_path(lc_ptx_warp *warp, const lc_ptx_instruction *code, lc_ptx_path path,
                     bool is_forced) {
  lc_ptx_block *block = warp->block;
  int next_other = INT32_MAX;
  for (int i = 0; i < warp->path_count; i++) {
    const int at = warp->paths[i].at;
    next_other = at > path.at && at < next_other ? at : next_other;
  }
  for (; path.at < next_other && block->verdict == LC_PTX_RAN; is_forced = false) {
    const lc_ptx_instruction *in = &code[path.at++];
    const uint32_t active = path.lanes & (in->is_guarded ? lc_ptx_holds(warp, &in->guard) : ~0U);
    block->work += in->work;
    if (!active) {
      continue;
    }
    if (in->operation < LC_PTX_BRA) {
      in->run(warp, in, active);
    } else if (in->operation == LC_PTX_BRA) {
      if (block->work > block->most_work) {
        lc_ptx_stop(warp, in, 0, LC_PTX_UNJUDGED, "it takes too long to interpret");
      }
      if (active != path.lanes || warp->path_count) {
        add_path(warp, (lc_ptx_path){in->target, active, false});
        path.lanes &= ~active;
        break;
      }
      path.at = in->target;
    } else if (in->operation == LC_PTX_EXIT) {
      exit_lanes(warp, code, active);
      return;
    } else if (in->operation == LC_PTX_PROXY_FENCE) {
      fence_proxy(warp, in, active);
    } else if (in->operation == LC_PTX_BARRIER ||
               (!is_forced && members_of(warp, in, active) & ~path.lanes)) {
      add_path(warp, (lc_ptx_path){path.at - 1, active, true});
      path.lanes &= ~active;
      break;
    } else {
      run_collective(warp, in, active);
    }
  }
  add_path(warp, path);
}

// Those that wait only in the hope of more lanes go on once no others can. -1 if there is none.
static int next_path(const lc_ptx_warp *warp, const lc_ptx_instruction *code) {
  int best = -1;
  int64_t least = INT64_MAX;
  for (int i = 0; i < warp->path_count; i++) {
    const lc_ptx_path *path = &warp->paths[i];
    const int64_t order = path->at + (path->is_waiting ? INT32_MAX : 0LL);
    if (order < least && (!path->is_waiting || code[path->at].operation == LC_PTX_ACTIVEMASK)) {
      best = i;
      least = order;
    }
  }
  return best;
}

static void run_warp(lc_ptx_warp *warp, const lc_ptx_instruction *code) {
  for (int i; warp->block->verdict == LC_PTX_RAN && (i = next_path(warp, code)) >= 0;) {
    const lc_ptx_path path = warp->paths[i];
    warp->paths[i] = warp->paths[--warp->path_count];
    warp->block->work += kPathWork;
    run_path(warp, code, (lc_ptx_path){path.at, path.lanes, false}, path.is_waiting);
  }
}

// Every thread that has not exited must wait at the same barrier. False if none is left.
static bool pass_barrier(lc_ptx_block *block, const lc_ptx_instruction *code) {
  int barrier = -1;
  for (lc_ptx_warp *warp = block->warps; warp < block->warps + block->warp_count; warp++) {
    for (lc_ptx_path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
      const uint32_t lane = __builtin_ctz(path->lanes);
      if (code[path->at].operation != LC_PTX_BARRIER) {
        lc_ptx_stop(warp, &code[path->at], lane, LC_PTX_FAULT,
                    "it waits for lanes of its warp that never come");
      } else if (barrier >= 0 && barrier != path->at) {
        lc_ptx_stop(warp, &code[path->at], lane, LC_PTX_FAULT,
                    "threads wait at different barriers");
      }
      barrier = path->at;
      warp->proxy.published = warp->proxy.fenced;
      *path = (lc_ptx_path){barrier + 1, path->lanes, false};
    }
  }
  if (barrier >= 0) {
    tick(block->warps, &code[barrier]);
  }
  return barrier >= 0;
}

static void start(lc_ptx_block *block, bool is_footprint) {
  const lc_launch *planned = block->launch->planned;
  block->clock = LC_PTX_TICK;
  block->verdict = LC_PTX_RAN;
  block->work = (int64_t)kWarpWork * block->warp_count;
  if (!is_footprint) {
    memcpy(block->shared, block->poison, block->shared_bytes);
    memcpy(block->cells, block->fresh_cells, cell_count(block) * sizeof(lc_ptx_cell));
    block->work += cell_count(block) / 4;
  }
  for (lc_ptx_warp *warp = block->warps; warp < block->warps + block->warp_count; warp++) {
    const int64_t lanes = lc_min(thread_count(planned) - warp->first_thread, LC_PTX_LANES);
    warp->live = LC_PTX_ALL_LANES >> (LC_PTX_LANES - lanes);
    warp->paths[0] = (lc_ptx_path){0, warp->live, false};
    warp->path_count = 1;
    warp->copy_count = warp->products.count = warp->products.committed = 0;
    warp->products.is_fenced = false;
    warp->proxy = (lc_ptx_proxy){0};
    memset(warp->committed, 0, sizeof warp->committed);
    memcpy(warp->local, block->poison, is_footprint ? 0 : LC_PTX_LANES * block->local_stride);
    uint32_t rest = block->number;
    for (int axis = 0; axis < 3; rest /= (uint32_t)planned->grid[axis++]) {
      const uint32_t index = rest % (uint32_t)planned->grid[axis];
      LC_PTX_EACH_LANE(lane) {
        warp->banks[0][LC_PTX_CTAID + axis].lanes[lane] = index;
      }
    }
  }
}

void lc_ptx_block_run(lc_ptx_block *block, const lc_ptx_instruction *code, uint32_t number) {
  block->number = number;
  start(block, code != block->kernel->code);
  do {
    block->fence = block->clock;
    for (int i = 0; i < block->warp_count; i++) {
      block->warps[i].fence = block->fence;
      run_warp(&block->warps[i], code);
    }
  } while (block->verdict == LC_PTX_RAN && pass_barrier(block, code));
}
