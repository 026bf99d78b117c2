// A schedule that C code drives, as Python drives TVM's. Each call applies a primitive, and can
// also write it down as an instruction that TVM replays.
//
// A call does nothing, and gives NULL, once the schedule is stuck or if its subject is NULL. So
// NULL can stand for a loop of one iteration that was never made, or for a stage that is not
// needed.
#ifndef LOOPCAST_SCHEDULE_SCRIPT_H
#define LOOPCAST_SCHEDULE_SCRIPT_H

#include "schedule/sketch.h"

typedef struct lc_script {
  lc_schedule schedule;
  lc_items stages;  // The kernel's.
  const lc_sketch *sketch;
  int64_t *decisions;
  lc_random *random;
  lc_transcript *transcript;  // NULL if nothing is written down.
  int instruction_count;
  int variable_count;
} lc_script;

// The body of `apply` for a generated kind of sketch. `write` schedules the kernel by the calls
// below, and gets the sketch's state.
lc_status lc_script_apply(void (*write)(lc_script *script, const void *state),
                          const lc_sketch *sketch, lc_application *application);

static inline bool lc_script_is_stuck(const lc_script *script) {
  return lc_schedule_is_stuck(&script->schedule);
}

// The settled decision of a knob. The function may write a mended choice back.
int64_t *lc_script_choice(lc_script *script, int knob);
const int64_t *lc_script_tiles(lc_script *script, int knob, int64_t extent);
// The value of a knob with rising ones. The choice is lowered until that is at most `most`, or is
// the first.
int64_t lc_script_value(lc_script *script, int knob, int64_t most);

// None if the item is NULL.
void lc_script_loops(lc_script *script, lc_item *item, lc_items *loops);
// The stage's only one.
lc_item *lc_script_consumer(lc_script *script, lc_item *item);

// `parts` gets a loop for each level of the knob, which is settled even if the loop is NULL.
void lc_script_tile(lc_script *script, lc_item *loop, int knob, lc_item **parts);
// Gives the outer part, and leaves the inner one in `*loop`.
lc_item *lc_script_split(lc_script *script, lc_item **loop, int64_t inner);
// These two skip NULL.
lc_item *lc_script_fuse(lc_script *script, lc_item *const *loops, int count);
void lc_script_reorder(lc_script *script, lc_item *const *loops, int count);
void lc_script_mark(lc_script *script, lc_item *loop, lc_loop_kind kind);
void lc_script_partition(lc_script *script, lc_item *loop);
// Runs the loop's statements as a software pipeline: each in its stage, and a step's in `order`.
// With `is_asynchronous`, so are the plain copies into shared memory of stage 0.
void lc_script_pipeline(lc_script *script, lc_item *loop, const int64_t *stages,
                        const int64_t *order, int count, bool is_asynchronous);

// The stage must be at the root, and read nothing but a constant.
void lc_script_prepack(lc_script *script, lc_item *item);
// With no loop the stage stays where it is.
void lc_script_compute_at(lc_script *script, lc_item *item, lc_item *loop);
void lc_script_reverse_compute_at(lc_script *script, lc_item *item, lc_item *loop);
void lc_script_inline(lc_script *script, lc_item *item);
void lc_script_reverse_inline(lc_script *script, lc_item *item);

void lc_script_transform(lc_script *script, lc_item *item, const lc_new_axis *axes, int count);
// Of the buffer that the stage stores.
void lc_script_lay_out(lc_script *script, lc_item *item, const lc_new_axis *dimensions, int count);
lc_item *lc_script_reindex(lc_script *script, lc_item *item, int read);
void lc_script_pad(lc_script *script, lc_item *item, const int64_t *multiples);
void lc_script_set_dtype(lc_script *script, lc_item *item, lc_dtype dtype);
// These three are of the buffer that the stage stores. `name` is TVM's for the scope.
void lc_script_set_scope(lc_script *script, lc_item *item, lc_scope scope, const char *name);
// Only an intrinsic that knows of it can read the buffer afterwards.
void lc_script_swizzle_rows(lc_script *script, lc_item *item);
void lc_script_align_rows(lc_script *script, lc_item *item, int factor, int offset);
// Gives the copy of the `read`th buffer, or for -1 of the stored one.
lc_item *lc_script_cache(lc_script *script, lc_item *item, int read, lc_scope scope,
                         const char *name);

// The partial results get a new dimension there; -1 is the last.
lc_item *lc_script_rfactor(lc_script *script, lc_item *loop, int dimension);
lc_item *lc_script_decompose(lc_script *script, lc_item *item, lc_item *loop);
// The intrinsic's name is "loopcast." and the formatted text.
void lc_script_tensorize(lc_script *script, lc_item *loop, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
