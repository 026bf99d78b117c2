// Resource rules: what is not worth scoring, let alone building.
#ifndef LOOPCAST_TENSORIZE_RULES_H
#define LOOPCAST_TENSORIZE_RULES_H

#include "schedule/schedule.h"

// Name, text. The first four judge a mapping's tiles; the first two also whole candidates, as do
// the rest.
#define LC_RULES(X)                 \
  X(REGISTERS, "registers")         \
  X(LATENCY, "latency")             \
  X(PADDING, "padding")             \
  X(RANK, "rank")                   \
  X(CACHE, "cache")                 \
  X(SHARED_MEMORY, "shared_memory") \
  X(WARPS, "warps")                 \
  X(BANKS, "banks")

#define LC_DECLARE_RULE(name, text) LC_RULE_##name,
typedef enum lc_rule { LC_RULES(LC_DECLARE_RULE) LC_RULE_COUNT } lc_rule;

typedef struct lc_mapping lc_mapping;
struct lc_mapped_axis;
typedef struct lc_mapping_options lc_mapping_options;

// Fills in each mapping's tiles, and leaves the list with those that are kept. `pruned` counts.
void lc_prune_mappings(lc_list *mappings, lc_arena *arena, int64_t *pruned);

// These stop the schedule if it breaks a rule.

// `held` counts the vectors of a factor that an unrolled window keeps for its later steps.
void lc_check_registers(lc_schedule *schedule, const lc_mapping *mapping, int rows, int lanes,
                        int held);
// The block of the lanes' factor that all rows pass over, and the number of its panels.
void lc_check_cache(lc_schedule *schedule, const lc_mapping *mapping, double block_bytes,
                    int64_t panels);
// `steps` of a mapped axis, if that is the depth, make one block of the sum.
void lc_check_stretch(lc_schedule *schedule, const lc_mapping *mapping,
                      const struct lc_mapped_axis *axis, int64_t steps);
void lc_check_copy_size(lc_schedule *schedule, const lc_item *copy);

// `registers` are those of one thread.
void lc_check_threads(lc_schedule *schedule, const lc_mapping_options *options, double threads,
                      double registers);
void lc_check_warps(lc_schedule *schedule, const lc_mapping *mapping, double warps,
                    double registers);
// In dynamic shared memory. The rule is that one does.
int64_t lc_count_stages_that_fit(lc_schedule *schedule, const lc_mapping *mapping,
                                 int64_t stage_bytes);
// While one step's wgmma starts, the last one's may still run, and the next one's factors arrive.
enum { LC_FEWEST_WARPGROUP_STAGES = 3 };
void lc_check_stages(lc_schedule *schedule, const lc_mapping *mapping, int64_t stages);
// A tile's rows in shared memory must be such that they can be filled without bank conflicts.
void lc_check_banks(lc_schedule *schedule, int64_t row_bytes);

// Of a WMMA program's thread block, in tiles of the intrinsic.
typedef struct lc_block_shape {
  int64_t warps[2];      // Along the rows and the lanes,
  int64_t fragments[2];  // and the same within a warp.
  int64_t depth;
} lc_block_shape;

void lc_check_thread_block(lc_schedule *schedule, const lc_mapping *mapping, lc_block_shape shape);

#endif
