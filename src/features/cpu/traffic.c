// Misses at each level of memory, from the inside out. If one iteration of a loop fits in a cache,
// the loop fetches each of its lines once; if not, every iteration misses again. Calls are timed
// back to back, so a whole program that fits never misses.
#include "base/numbers.h"
#include "features/cpu/analysis.h"
#include "nest/region.h"

// Entries in the first-level TLB, on cores of the last ten years.
static const double kTlbPages = 64;

// The kinds of miss: lines in each cache, pages in the TLB, and contiguous runs of lines, each of
// which the prefetcher has to start anew.
enum { kL1Lines, kL2Lines, kL3Lines, kPages, kL1Runs, kL2Runs, kMissKinds };

// The size of what an access touches, or the sum or maximum of several.
typedef struct extent {
  double lines;
  double runs;
  double pages;
  double crowded_bytes;  // Cache that it needs, given that a stride may use few of the sets.
} extent;

typedef struct stream {
  const lc_access *access;
  extent touched;
  double misses[kMissKinds];
} stream;

typedef struct buffer_use {
  extent largest;
  double summed_lines;
} buffer_use;

typedef struct traffic {
  lc_analysis *analysis;
  stream *streams;
  buffer_use *uses;
} traffic;

static extent measure(const lc_access *access, lc_loop_set varying, double line_bytes) {
  const int element_bytes = lc_dtypes[access->buffer->dtype].bytes;
  lc_region region;
  lc_region_init_stored(&region, access, varying);
  extent size = {.runs = 1};
  int first_apart = 0;
  double run_bytes = 0;
  size.pages = lc_count_units(&region, element_bytes, LC_PAGE_BYTES, &first_apart, &run_bytes);
  size.lines = lc_count_units(&region, element_bytes, line_bytes, &first_apart, &run_bytes);
  // A line's set is fixed by its offset in the page. Find how much of a page the offsets cover.
  const double run = lc_fmax(run_bytes, line_bytes);
  double offsets = 1;
  double finest_step = LC_PAGE_BYTES;
  for (int side = first_apart; side < region.rank; side++) {
    const int64_t step = region.sides[side].stride % LC_PAGE_BYTES * element_bytes | LC_PAGE_BYTES;
    const double count = (double)region.sides[side].count;
    size.runs *= count;
    offsets *= lc_fmin(count, LC_PAGE_BYTES / (double)(step & -step));
    finest_step = lc_fmin(finest_step, (double)(step & -step));
  }
  size.runs = lc_fmin(size.runs, size.lines);
  const double covered =
      lc_fmin(run * lc_fmin(offsets, LC_PAGE_BYTES / finest_step), LC_PAGE_BYTES);
  const double bytes = size.lines * line_bytes;
  size.crowded_bytes = bytes > covered ? covered + (bytes / covered - 1) * LC_PAGE_BYTES : bytes;
  return size;
}

// Accesses to one buffer mostly cover the same elements, so a buffer counts as its largest.
static extent working_set(traffic *state, const lc_node *loop) {
  for (int i = loop->first_access; i < loop->access_end; i++) {
    state->uses[state->streams[i].access->buffer->id] = (buffer_use){0};
  }
  extent total = {0};
  for (int i = loop->first_access; i < loop->access_end; i++) {
    const extent *size = &state->streams[i].touched;
    buffer_use *use = &state->uses[state->streams[i].access->buffer->id];
    const extent largest = {
        .lines = lc_fmax(use->largest.lines, size->lines),
        .pages = lc_fmax(use->largest.pages, size->pages),
        .crowded_bytes = lc_fmax(use->largest.crowded_bytes, size->crowded_bytes)};
    total.lines += largest.lines - use->largest.lines;
    total.pages += largest.pages - use->largest.pages;
    total.crowded_bytes += largest.crowded_bytes - use->largest.crowded_bytes;
    use->largest = largest;
    use->summed_lines += size->lines;
  }
  return total;
}

// For each kind of miss, the share of reuse that is lost. Private caches split a set among `cores`.
static void find_overflow(const lc_cpu *device, extent set, double cores, double *lost) {
  const double bytes = set.lines * device->line_bytes;
  lost[kL1Lines] = lc_overflow(set.crowded_bytes / cores, device->l1_bytes);
  lost[kL2Lines] = lc_overflow(set.crowded_bytes / cores, device->l2_bytes);
  lost[kL3Lines] = lc_overflow(bytes, device->l3_bytes);
  lost[kPages] = lc_overflow(set.pages / cores, kTlbPages);
  lost[kL1Runs] = lost[kL1Lines];
  lost[kL2Runs] = lost[kL2Lines];
}

static void list_units(const extent *size, double *units) {
  units[kL1Lines] = units[kL2Lines] = units[kL3Lines] = size->lines;
  units[kPages] = size->pages;
  units[kL1Runs] = units[kL2Runs] = size->runs;
}

// How many iterations of the loop execute the access anew, and do not find its value in a register.
static double repeats(const lc_analysis *analysis, const lc_access *access, const lc_node *loop) {
  const lc_block_analysis *block = &analysis->blocks[access->block->id];
  const double iterations = (double)loop->loop.extent;
  if (!loop->parent) {
    return 1;
  }
  if (block->plan.loops & access->address_loops & lc_loop_bit(loop)) {
    const bool is_contiguous =
        (double)lc_index_scale_of(access->address, loop) == lc_access_elements(access);
    return is_contiguous ? iterations / block->plan.native_lanes : iterations;
  }
  const lc_loop_set changes = access->loops | ~lc_loops_from(access->buffer->home->depth + 1);
  const bool is_held =
      !(changes & lc_loop_bit(loop)) && !(changes & ~block->body & lc_loops_from(loop->depth));
  return is_held ? lc_fmin(iterations, 1) : iterations;
}

// Gives the working set of one whole run of the loop.
static extent visit(traffic *state, const lc_node *loop) {
  const lc_cpu *device = state->analysis->device;
  extent iteration = {0};
  bool holds_one_loop = false;
  for (const lc_node *child = loop->first_child; child; child = child->next) {
    holds_one_loop = child->is_loop && child == loop->first_child;
    iteration = child->is_loop ? visit(state, child) : iteration;
  }
  if (!holds_one_loop) {
    iteration = working_set(state, loop);
  }
  for (int i = loop->first_access; loop->parent && i < loop->access_end; i++) {
    stream *item = &state->streams[i];
    if (item->access->address_loops & lc_loop_bit(loop)) {
      item->touched = measure(item->access, lc_loops_from(loop->depth), device->line_bytes);
    }
  }
  const extent whole = working_set(state, loop);
  lc_analysis_of(state->analysis, loop)->footprint_bytes = whole.lines * device->line_bytes;
  lc_analysis_of(state->analysis, loop)->crowded_bytes = iteration.crowded_bytes;
  double lost[kMissKinds];
  find_overflow(device, iteration, loop->parent ? 1 : device->threads, lost);
  for (int i = loop->first_access; i < loop->access_end; i++) {
    stream *item = &state->streams[i];
    const buffer_use *use = &state->uses[item->access->buffer->id];
    const double share = loop->parent ? use->largest.lines / use->summed_lines : 0;
    double once[kMissKinds];
    list_units(&item->touched, once);
    const double times = repeats(state->analysis, item->access, loop);
    for (int kind = 0; kind < kMissKinds; kind++) {
      const double first =
          lc_fmin(once[kind] * share, item->misses[kind] * (double)loop->loop.extent);
      const double again = lc_fmax(lc_fmin(item->misses[kind] * times, 1e30), first);
      item->misses[kind] = first + lost[kind] * (again - first);
    }
  }
  return whole;
}

static void add_misses(lc_block_analysis *block, int term, const lc_access *access, double misses) {
  block->work[term] += misses;
  if (misses > block->culprits[term].misses) {
    block->culprits[term] = (lc_culprit){access, misses};
  }
}

void lc_analyse_traffic(lc_analysis *analysis) {
  const lc_nest *nest = analysis->nest;
  traffic state = {analysis, LC_NEW(analysis->arena, stream, nest->accesses.count),
                   LC_NEW(analysis->arena, buffer_use, nest->buffers.count)};
  if (!state.streams || !state.uses) {
    return;
  }
  for (int i = 0; i < nest->accesses.count; i++) {
    stream *item = &state.streams[i];
    item->access = nest->accesses.items[i];
    item->touched = measure(item->access, 0, analysis->device->line_bytes);
    list_units(&item->touched, item->misses);
  }
  visit(&state, &nest->root);
  for (int i = 0; i < nest->accesses.count; i++) {
    const stream *item = &state.streams[i];
    lc_block_analysis *block = &analysis->blocks[item->access->block->id];
    add_misses(block, LC_TERM_L2_LINES, item->access, item->misses[kL1Lines]);
    add_misses(block, LC_TERM_L3_LINES, item->access, item->misses[kL2Lines]);
    add_misses(block, LC_TERM_MEMORY_LINES, item->access, item->misses[kL3Lines]);
    if (item->access->buffer->is_constant) {
      const buffer_use *use = &state.uses[item->access->buffer->id];
      block->work[LC_TERM_COLD_LINES] +=
          item->touched.lines * use->largest.lines / use->summed_lines;
    }
    add_misses(block, LC_TERM_PAGE_WALKS, item->access, item->misses[kPages]);
    block->l1_jumps += item->misses[kL1Runs];
    block->l2_jumps += item->misses[kL2Runs];
    add_misses(block, LC_TERM_WRITE_BACKS, item->access,
               item->access->is_store ? item->misses[kL1Lines] : 0);
  }
}
