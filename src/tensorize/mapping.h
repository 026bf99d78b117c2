// Maps a contraction onto an intrinsic in every way that is worth a search, as GTA (Xie et al.,
// 2025) does, and gives a sketch for each.
//
// Reading guide: contraction.c classifies the axes, and intrinsics.c lists the instructions.
// mapping.c enumerates which axes feed which of an instruction's, and rules.c finds each mapping's
// tiles and prunes. program.h describes the functions that write the programs.
#ifndef LOOPCAST_TENSORIZE_MAPPING_H
#define LOOPCAST_TENSORIZE_MAPPING_H

#include "base/text.h"
#include "loopcast/device.h"
#include "schedule/sketch.h"
#include "tensorize/contraction.h"
#include "tensorize/intrinsics.h"
#include "tensorize/rules.h"

typedef enum lc_breadth {
  LC_PRUNED_MAPPINGS,
  LC_UNPRUNED_MAPPINGS,  // No resource rule applies, but for what a GPU would refuse to launch.
  LC_WHOLE_MAPPING,      // Just the one that fuses each class of axes whole, as TVM's rule does.
} lc_breadth;

struct lc_mapping_options {
  uint64_t available;  // Bits by position in lc_intrinsics.
  lc_device device;
  lc_gpu_limits limits;
  lc_breadth breadth;
};

// What an axis of the mapped program does. The last three are the intrinsic's own axes. The others
// stay loops around the tile: OUTER indexes both factors or neither, ROW_SIDE only the factor of
// the rows, LANE_SIDE only that of the lanes, and SUM is summed over.
typedef enum lc_mapped_role {
  LC_MAPPED_OUTER,
  LC_MAPPED_ROW_SIDE,
  LC_MAPPED_LANE_SIDE,
  LC_MAPPED_SUM,
  LC_MAPPED_ROWS,
  LC_MAPPED_LANES,
  LC_MAPPED_DEPTH,
} lc_mapped_role;

typedef struct lc_mapped_axis {
  uint64_t group;  // The contraction's axes that it fuses.
  int64_t extent;
  lc_mapped_role role;
  int knob;  // The number of the knob that tiles it, or -1.
} lc_mapped_axis;

// The block of results that stays in registers, in elements. Each side is a multiple of the
// intrinsic's.
typedef struct lc_tile {
  int rows;
  int lanes;
  int depth;  // The sum is padded to a multiple of this.
} lc_tile;

struct lc_mapping {
  const lc_mapping_options *options;
  const lc_contraction *contraction;
  const lc_intrinsic *intrinsic;
  // The groups that feed the intrinsic's axes. Rows and depth may be empty. If the lanes are summed
  // axes, each lane holds a partial sum.
  uint64_t rows;
  uint64_t lanes;
  uint64_t depth;
  lc_axis_class lane_class;
  // Its constant's layout follows from the constant alone, whatever the rows and the decisions. So
  // the pieces of a kernel share it, and a product with no rows can read several panels at once.
  bool has_fixed_panels;
  int rank;
  lc_mapped_axis axes[LC_MAX_CONTRACTION_RANK];  // Their order is that of every copy's dimensions.
  lc_tile *tiles;
  int tile_count;
  double useful;  // The share of the work that is not padding, with the best tile.
};

typedef struct lc_mappings {
  const char *obstacle;  // Why there are none, or NULL.
  bool is_exclusive;     // They have fixed panels, which no other program can have.
  lc_mapping_options options;
  lc_contraction contraction;
  int enumerated;
  int count;
  // One for each mapping, which is its state. With no mapping, those that need none.
  lc_sketch *sketches;
  int sketch_count;
  int64_t pruned[LC_RULE_COUNT];  // Pairs of a mapping and a tile.
} lc_mappings;

// All that they point to is in the kernel's arena, or in `mappings`, which must stay where it is.
LC_CHECKED lc_status lc_find_mappings(const lc_kernel *kernel, const lc_mapping_options *options,
                                      lc_mappings *mappings, lc_error *error);

// Adds a JSON array of the axes' names.
void lc_describe_group(const lc_contraction *contraction, uint64_t group, lc_text *text);
// Adds the members of a JSON object.
void lc_describe_mapping(const lc_mapping *mapping, lc_text *text);

#endif
