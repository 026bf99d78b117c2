#include "tensorize/rules.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "tensorize/program.h"

// A tile is dropped if its share of work that is not padding is below these fractions of the best
// mapping's, or of the best tile's of its own mapping.
static const double kLeastUsefulMapping = 0.7;
static const double kLeastUsefulTile = 0.85;
// A copy of this many elements would exhaust memory sooner than save time.
static const double kLargestCopy = 1 << 28;

enum {
  kMostRows = 16,
  kMostVectors = 8,
  kFixedVectors = 2,     // In a panel that serves any number of rows, as it leaves room for most.
  kIndependentSums = 8,  // Sums that hide a multiply-add's latency: 2 start a cycle, and take 4.
  kFewestDots = 16,      // Dot products into one sum, in a block of its terms.
  kMappingsPerClass = 4,
  kMostWarps = 16,
  kMostRegisters = 255,  // Of a GPU's thread.
};

static bool prunes(const lc_mapping *mapping) {
  return mapping->options->breadth != LC_UNPRUNED_MAPPINGS;
}

static double useful_share(const lc_mapping *mapping, lc_tile tile) {
  const uint64_t groups[] = {mapping->rows, mapping->lanes, mapping->depth};
  const double sides[] = {tile.rows, tile.lanes, tile.depth};
  double share = 1;
  for (int i = 0; i < 3; i++) {
    const double extent = lc_group_extent(mapping->contraction, groups[i]);
    share *= extent / (ceil(extent / sides[i]) * sides[i]);
  }
  return share;
}

// Registers must hold all the sums, the operands along the tile's shorter side, and one operand of
// the other side at a time.
static bool fits_registers(const lc_mapping *mapping, int rows, int lanes, int held) {
  const lc_intrinsic *intrinsic = mapping->intrinsic;
  const int vectors = lanes / intrinsic->lanes;
  const int64_t operands = held ? held + vectors : lc_min(rows, vectors) + 1;
  return rows * vectors + operands + intrinsic->temporaries <= intrinsic->registers;
}

static void list_tiles(lc_mapping *mapping, lc_arena *arena, int64_t *pruned) {
  const lc_intrinsic *intrinsic = mapping->intrinsic;
  mapping->tiles = LC_NEW(arena, lc_tile, (size_t)kMostRows * kMostVectors);
  if (!mapping->tiles) {
    return;
  }
  if (intrinsic->family != LC_VECTORS) {  // A warp's tile is a decision of the program.
    mapping->tiles[mapping->tile_count++] =
        (lc_tile){intrinsic->rows, intrinsic->lanes, intrinsic->depth};
    return;
  }
  const double lanes = lc_group_extent(mapping->contraction, mapping->lanes);
  const int most_rows =
      (int)lc_fmin(lc_group_extent(mapping->contraction, mapping->rows), kMostRows);
  const int most_vectors = (int)lc_fmin(ceil(lanes / intrinsic->lanes),
                                        mapping->has_fixed_panels ? kFixedVectors : kMostVectors);
  const int least_vectors = mapping->has_fixed_panels ? most_vectors : 1;
  const int64_t chains = lc_min((int64_t)most_rows * most_vectors, kIndependentSums);
  for (int rows = 1; rows <= most_rows; rows++) {
    for (int vectors = least_vectors; vectors <= most_vectors; vectors++) {
      const lc_tile tile = {rows, vectors * intrinsic->lanes, intrinsic->depth};
      if (prunes(mapping) && !fits_registers(mapping, rows, tile.lanes, 0)) {
        pruned[LC_RULE_REGISTERS]++;
      } else if (prunes(mapping) && (int64_t)rows * vectors < chains) {
        pruned[LC_RULE_LATENCY]++;
      } else {
        mapping->tiles[mapping->tile_count++] = tile;
      }
    }
  }
}

static void drop_wasteful_tiles(lc_mapping *mapping, double least, int64_t *pruned) {
  int kept = 0;
  for (int i = 0; i < mapping->tile_count; i++) {
    if (useful_share(mapping, mapping->tiles[i]) >= least) {
      mapping->tiles[kept++] = mapping->tiles[i];
    }
  }
  pruned[LC_RULE_PADDING] += mapping->tile_count - kept;
  mapping->tile_count = kept;
}

// Ranks a mapping, mostly by how little it pads. Beyond that, packing is cheapest if each group has
// the last axis of its class, and is either one axis or the whole class.
static double priority_of(const lc_mapping *mapping) {
  const uint64_t groups[] = {mapping->rows, mapping->lanes, mapping->depth};
  double priority = mapping->useful;
  for (int i = 0; i < 3; i++) {
    for (int kind = 0; kind < LC_AXIS_CLASS_COUNT; kind++) {
      const uint64_t whole = mapping->contraction->classes[kind];
      if (groups[i] & whole) {
        priority *= kind == LC_SUMMED || groups[i] >> lc_last_axis(whole) ? 1 : 0.8;
        priority *= groups[i] == whole || !(groups[i] & (groups[i] - 1)) ? 1 : 0.95;
      }
    }
  }
  return priority;
}

// Whether enough better mappings have their lanes in the same class. A tie goes to the one that was
// found later, which fuses more axes.
static bool is_outranked(const lc_list *mappings, int number) {
  const lc_mapping *mapping = mappings->items[number];
  const double priority = priority_of(mapping);
  int better = 0;
  for (int i = 0; i < mappings->count; i++) {
    const lc_mapping *other = mappings->items[i];
    if (other->tile_count && other->lane_class == mapping->lane_class &&
        other->contraction == mapping->contraction && other->intrinsic == mapping->intrinsic) {
      const double lead = priority_of(other) - priority;
      better += lead > 0 || (lead == 0 && i > number);
    }
  }
  return better >= kMappingsPerClass;
}

void lc_prune_mappings(lc_list *mappings, lc_arena *arena, int64_t *pruned) {
  double best = 0;
  for (int i = 0; i < mappings->count; i++) {
    lc_mapping *mapping = mappings->items[i];
    list_tiles(mapping, arena, pruned);
    for (int j = 0; j < mapping->tile_count; j++) {
      mapping->useful = lc_fmax(mapping->useful, useful_share(mapping, mapping->tiles[j]));
    }
    best = lc_fmax(best, mapping->useful);
  }
  for (int i = 0; i < mappings->count; i++) {
    lc_mapping *mapping = mappings->items[i];
    if (prunes(mapping)) {
      drop_wasteful_tiles(
          mapping, lc_fmax(kLeastUsefulMapping * best, kLeastUsefulTile * mapping->useful), pruned);
    }
  }
  lc_list kept = {0};
  for (int i = 0; i < mappings->count; i++) {
    lc_mapping *mapping = mappings->items[i];
    if (prunes(mapping) && is_outranked(mappings, i)) {
      pruned[LC_RULE_RANK] += mapping->tile_count;
    } else if (mapping->tile_count) {
      lc_list_push(&kept, arena, mapping);
    }
  }
  *mappings = kept;
}

static void require(lc_schedule *schedule, bool holds, lc_rule rule) {
  if (!holds) {
    lc_schedule_stop(schedule, LC_PRUNED + (int)rule);
  }
}

void lc_check_registers(lc_schedule *schedule, const lc_mapping *mapping, int rows, int lanes,
                        int held) {
  require(schedule, !prunes(mapping) || fits_registers(mapping, rows, lanes, held),
          LC_RULE_REGISTERS);
}

// LLVM passes a copy of a few words through scalar registers, and the sums are stored too often.
void lc_check_stretch(lc_schedule *schedule, const lc_mapping *mapping, const lc_mapped_axis *axis,
                      int64_t steps) {
  const int64_t all = lc_ceil_div(axis->extent, mapping->intrinsic->depth);
  require(schedule,
          !prunes(mapping) || axis->role != LC_MAPPED_DEPTH || steps >= lc_min(all, kFewestDots),
          LC_RULE_LATENCY);
}

// One panel is always allowed, since a prime depth may leave no other choice.
void lc_check_cache(lc_schedule *schedule, const lc_mapping *mapping, double block_bytes,
                    int64_t panels) {
  const bool fits = block_bytes <= mapping->options->device.cpu.l2_bytes;
  require(schedule, !prunes(mapping) || fits || panels == 1, LC_RULE_CACHE);
}

void lc_check_copy_size(lc_schedule *schedule, const lc_item *copy) {
  require(schedule, !copy || copy->stage->tile_elements <= kLargestCopy, LC_RULE_CACHE);
}

void lc_check_threads(lc_schedule *schedule, const lc_mapping_options *options, double threads,
                      double registers) {
  require(schedule, threads <= (double)options->limits.threads, LC_RULE_WARPS);
  const double room = lc_fmin(kMostRegisters, options->device.gpu.registers_per_sm / threads);
  require(schedule, options->breadth == LC_UNPRUNED_MAPPINGS || registers <= room,
          LC_RULE_REGISTERS);
}

void lc_check_warps(lc_schedule *schedule, const lc_mapping *mapping, double warps,
                    double registers) {
  require(schedule, !prunes(mapping) || warps <= kMostWarps, LC_RULE_WARPS);
  lc_check_threads(schedule, mapping->options, warps * LC_WARP_SIZE, registers);
}

int64_t lc_count_stages_that_fit(lc_schedule *schedule, const lc_mapping *mapping,
                                 int64_t stage_bytes) {
  const lc_gpu *gpu = &mapping->options->device.gpu;
  const int64_t room = lc_min(mapping->options->limits.shared_bytes,
                              (int64_t)(gpu->shared_bytes_per_sm - gpu->reserved_shared_bytes));
  require(schedule, stage_bytes <= room, LC_RULE_SHARED_MEMORY);
  return room / stage_bytes;
}

void lc_check_stages(lc_schedule *schedule, const lc_mapping *mapping, int64_t stages) {
  require(schedule, mapping->intrinsic->family != LC_WGMMA || stages >= LC_FEWEST_WARPGROUP_STAGES,
          LC_RULE_LATENCY);
}

void lc_check_banks(lc_schedule *schedule, int64_t row_bytes) {
  require(schedule, row_bytes % LC_BANK_ROW_BYTES == 0 || LC_BANK_ROW_BYTES % row_bytes == 0,
          LC_RULE_BANKS);
}

void lc_check_thread_block(lc_schedule *schedule, const lc_mapping *mapping, lc_block_shape shape) {
  const lc_intrinsic *intrinsic = mapping->intrinsic;
  const lc_gpu_limits limits = mapping->options->limits;
  const double factor_bytes = lc_dtypes[intrinsic->factors[0]].bytes;
  const double sum_bytes = lc_dtypes[intrinsic->sum].bytes;
  const double warps = (double)shape.warps[0] * (double)shape.warps[1];

  const double fragments[] = {(double)shape.fragments[0], (double)shape.fragments[1]};
  // A fragment's registers in one thread, for each byte of an element.
  const double words = intrinsic->rows * intrinsic->lanes / (4.0 * LC_WARP_SIZE);
  const double registers =
      intrinsic->temporaries + words * (fragments[0] * fragments[1] * sum_bytes +
                                        (fragments[0] + fragments[1]) * factor_bytes);
  lc_check_warps(schedule, mapping, warps, registers);

  // An upper bound on the padding of a row in shared memory, in elements. Either side of a factor's
  // tile may be the one that is padded.
  const double slack = 2.0 * LC_ROW_OFFSET_BYTES / factor_bytes + intrinsic->lanes;
  const double depth = (double)shape.depth * intrinsic->depth;
  const double rows = (double)shape.warps[0] * fragments[0] * intrinsic->rows;
  const double lanes = (double)shape.warps[1] * fragments[1] * intrinsic->lanes;
  const double factors =
      (rows + lanes) * depth + slack * (lc_fmax(rows, depth) + lc_fmax(lanes, depth));
  // The sums are in static shared memory. TVM's runtime lifts CUDA's limit only if the dynamic part
  // alone reaches it, so a mixture must stay below it.
  require(schedule,
          factors * factor_bytes + rows * lanes * sum_bytes <=
              (double)lc_min(limits.shared_bytes, LC_STATIC_SHARED_BYTES),
          LC_RULE_SHARED_MEMORY);
}
