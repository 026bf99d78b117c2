// Writes a mapping's programs, by rule, in TVM's own primitives.
//
// Reading guide: every program starts in operands.c, which fuses each group of axes, pads it and
// gives operands copies of their own. Then comes one kind of loop nest: register_tiles.h or
// partial_sums.c for CPUs, block_tiles.h for GPUs, or fragments.c for tensor cores before sm_80.
// copies.h schedules the copies. A kernel with no mapping gets the program of rows.c on a CPU, and
// those of thread_rows.c and thread_vectors.c on a GPU.
#ifndef LOOPCAST_TENSORIZE_PROGRAM_H
#define LOOPCAST_TENSORIZE_PROGRAM_H

#include "schedule/script.h"
#include "tensorize/mapping.h"

// Rows in shared memory are this far off a multiple of 32 elements, which spreads them over banks.
enum { LC_WARP_SIZE = 32, LC_ROW_OFFSET_BYTES = 16 };
// One pass over all banks of shared memory, and a thread's widest load or store.
enum { LC_BANK_ROW_BYTES = 128, LC_GPU_VECTOR_BYTES = 16 };
// The widest store of a kernel that prepares a factor. If all accesses to a buffer of its own have
// one width, TVM makes its elements vectors, and then fails to copy it asynchronously.
enum { LC_SCRATCH_VECTOR_BYTES = 8 };

// One for each generated kind of sketch. It sets the sketch's kind, state and knobs, and notes in
// the mapping which knob tiles each axis.
void lc_sketch_register_tiles(lc_mapping *mapping, lc_sketch *sketch);
void lc_sketch_partial_sums(lc_mapping *mapping, lc_sketch *sketch);
void lc_sketch_fragments(lc_mapping *mapping, lc_sketch *sketch);
void lc_sketch_warp_tiles(lc_mapping *mapping, lc_sketch *sketch);
void lc_sketch_warpgroup_tiles(lc_mapping *mapping, lc_sketch *sketch);
void lc_sketch_thread_tiles(lc_mapping *mapping, lc_sketch *sketch);
// These borrow their first argument.
void lc_sketch_rows(const lc_cpu *cpu, lc_sketch *sketch);
void lc_sketch_thread_rows(const lc_mapping_options *options, lc_sketch *sketch);
void lc_sketch_thread_vectors(const lc_mapping_options *options, lc_sketch *sketch);

// `describe`, for the kinds whose state is an lc_mapping.
void lc_describe_mapped_sketch(const lc_sketch *sketch, lc_text *text);

static inline int lc_add_choice(lc_sketch *sketch, int count) {
  return lc_sketch_add_knob(
      sketch, (lc_knob){LC_KNOB_CHOICE, sketch->knob_count, .size = 1, .limit = count});
}

// A choice among the rising values of an array, which the sketch borrows.
#define LC_ADD_VALUES(sketch, text, array)                                              \
  lc_sketch_add_knob(sketch, (lc_knob){LC_KNOB_CHOICE, (sketch)->knob_count, .size = 1, \
                                       .limit = sizeof(array) / sizeof *(array),        \
                                       .values = (array), .name = (text)})

static inline int lc_add_tiling(lc_sketch *sketch, int levels, int64_t innermost) {
  return lc_sketch_add_knob(
      sketch, (lc_knob){LC_KNOB_TILES, sketch->knob_count, .size = levels, .limit = innermost});
}

// operands.c

typedef struct lc_operands {
  lc_item *sum;
  // The stage that fills each factor's copy, and that which empties the result's; NULL in place.
  lc_item *copies[LC_OPERAND_COUNT];
  lc_item *producers[2];  // Element-wise stages that serve nothing but a factor, or NULL.
  lc_item *epilogue;      // One that can join the result's copy, or NULL.
} lc_operands;

// Inlines the element-wise stages around the contraction into one on each side.
lc_operands lc_find_operands(lc_script *script, const lc_mapping *mapping);
// Whether the tile runs past the end of one of the operand's axes.
bool lc_is_padded(const lc_mapping *mapping, lc_tile tile, int operand);
// Gives the sum the mapping's axes, padded to the tile. An operand gets a copy if `wanted` says so
// or if it is padded; the result also if any other is, or if it has an epilogue.
void lc_fuse_and_pad(lc_script *script, const lc_mapping *mapping, lc_tile tile, const bool *wanted,
                     lc_operands *operands);
// Starts the transcript's notes, if there is one.
void lc_note_tile(lc_script *script, const lc_mapping *mapping, lc_tile tile);

// copies.c, cpu_copies.c and gpu_copies.c

typedef struct lc_copy_style {
  int64_t vector_bytes;
  double threads;
  bool walks_source;  // Its outer loops follow what it reads, and not what it writes.
  bool gathers;       // It collects scattered elements into vectors, and does not store each.
  // The loop inside which all are its own; or NULL if it has one for each axis.
  const lc_item *under;
} lc_copy_style;

static inline lc_copy_style lc_copy_style_of(const lc_mapping *mapping, bool walks_source,
                                             bool gathers) {
  const lc_intrinsic *intrinsic = mapping->intrinsic;
  return (lc_copy_style){(int64_t)intrinsic->lanes * lc_dtypes[intrinsic->sum].bytes,
                         mapping->options->device.cpu.threads, walks_source, gathers, NULL};
}

// Orders, vectorizes and unrolls a stage's own loops, and at the root runs them in parallel.
void lc_schedule_cpu_copy(lc_script *script, lc_item *item, lc_copy_style style);
// Makes the stage a GPU kernel of its own. Each thread takes a vector of up to `most_bytes`.
void lc_launch_stage(lc_script *script, lc_item *item, int64_t most_bytes);
// The same for a stage that packs a factor, which may have to transpose it.
void lc_launch_packing(lc_script *script, lc_item *item);
// Does that for each of the kernel's stages that is not yet launched, but for the sum.
void lc_launch_others(lc_script *script, const lc_item *sum);
// The first load of the largest buffer that the stage reads, or NULL.
const lc_access *lc_largest_load(const lc_stage *stage);
// Whether the stage only moves elements, or pads them, so that TVM can take vectors of any width.
bool lc_is_wide_move(const lc_stage *stage);
// The elements along its innermost loop that one instruction of a GPU can move.
int64_t lc_gpu_vector_width(lc_script *script, lc_item *item, int64_t most_bytes);
// Whether TVM still joins the dimensions that the stage's last axis runs through, once a pipeline
// has shifted that. It reduces the shift in each remainder alone, and needs them to agree.
bool lc_joins_when_shifted(const lc_stage *stage, int64_t shift);
// Deals a loop's iterations out to a block's threads, `width` at a time. Gives the loop over turns.
lc_item *lc_deal_to_threads(lc_script *script, lc_item *loop, int64_t warps, int64_t width);
// Shares a stage's own loops among a block's warps.
void lc_schedule_gpu_copy(lc_script *script, lc_item *item, int64_t warps, int64_t most_bytes);

// vector_moves.c

// Unrolls a stage's own loops in a GPU's thread, and a move's innermost in vectors. TVM gets vector
// arithmetic on registers wrong: it may cast what they held in an earlier statement.
void lc_write_out(lc_script *script, lc_item *item, int64_t most_bytes);

#endif
