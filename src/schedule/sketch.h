// A sketch is a family of programs for one kernel: each setting of its knobs gives one program.
// This header is all that the search knows of a sketch.
//
// Every sketch has a kind, which is a table of functions. To add a kind:
// 1. Define an lc_sketch_kind. One that writes its program with schedule primitives needs only
//    lc_script_apply (script.h), which also gives it a trace for TVM. rows.c is a short example.
// 2. Write a function that fills an lc_sketch in: the kind, its state and its knobs.
// 3. Call that where the kernel's sketches are listed, in lc_find_mappings.
// The search, the sharing out of trials and the Python binding need no change.
//
// A sketch does not change once it is made, so any number of threads may apply it at once.
#ifndef LOOPCAST_SCHEDULE_SKETCH_H
#define LOOPCAST_SCHEDULE_SKETCH_H

#include "base/random.h"
#include "base/text.h"
#include "schedule/schedule.h"

// A program's decisions are an array of numbers, in which each knob has a run of slots.
enum { LC_MAX_DECISIONS = 256 };

// In a knob's first slot, it asks for the knob to be drawn at random.
#define LC_UNDECIDED INT64_MIN

// The kind of a knob tells the search what its neighbouring values are.
typedef enum lc_knob_kind {
  LC_KNOB_TILES,     // A loop's factors, from the outside in; a slot for each.
  LC_KNOB_CHOICE,    // A number from 0 up to `limit`.
  LC_KNOB_LOCATION,  // Where a block is computed. The legal values depend on earlier decisions.
} lc_knob_kind;

typedef struct lc_knob {
  lc_knob_kind kind;
  int position;           // Identifies it in TVM's JSON form of decisions.
  int first;              // Its first slot,
  int size;               // and the number of its slots.
  int64_t limit;          // The largest innermost factor, or the number of choices.
  const int64_t *values;  // What the choices stand for, or NULL.
  // Set for a generated sketch's choice among rising values, where a move mostly goes to the next.
  const char *name;
} lc_knob;

typedef struct lc_sketch lc_sketch;
typedef struct lc_application lc_application;

// Has TVM apply one of its own sketches, drawing open decisions from `seed`. It sets the
// application's decisions, nest and verdict. It is called from any thread.
typedef struct lc_replayer {
  lc_status (*replay)(void *context, const lc_sketch *sketch, int64_t seed,
                      lc_application *application, lc_error *error);
  void *context;
} lc_replayer;

// A program as a TVM trace: parts of JSON text, without their outer brackets. The owner frees each.
typedef struct lc_transcript {
  // As in TVM's traces, but an index map is [old extents, [[sources, divisor, extent], ...]].
  lc_text instructions;
  lc_text decisions;
  lc_text notes;  // The members of an object that describes the program to the user.
} lc_transcript;

// The arguments and results of one call of `apply`.
struct lc_application {
  int64_t *decisions;
  lc_random *random;  // May be NULL if no decision is open or out of range.
  lc_nest *nest;
  const lc_replayer *replayer;  // If it is NULL, what needs TVM is LC_UNSUPPORTED.
  lc_transcript *transcript;    // If it is not NULL, a generated sketch adds its trace to it.
  // Results:
  lc_verdict verdict;
  bool is_replayed;  // TVM did the work.
};

typedef enum lc_sketch_origin {
  // TVM holds the trace, so decisions are all that it needs to build a program. All such sketches
  // of a kernel share one arm (search.h).
  LC_FROM_TVM,
  // TVM builds a program from its transcript. Each such sketch is an arm of its own.
  LC_GENERATED,
} lc_sketch_origin;

typedef struct lc_sketch_kind {
  const char *name;
  lc_sketch_origin origin;
  // Roughly how long `apply` takes, where 1 is usual for C. The search divides its steps by this.
  int cost;

  // Builds the program of `application->decisions`, and sets the verdict.
  // - It draws open decisions, mends those that do not fit, and writes both back. Applying the
  //   result again must give the same program, and change no decision.
  // - With LC_VALID, the nest holds that program alone, unfinished. It must be the nest that
  //   reading TVM's build of the program gives. With another verdict the nest means nothing.
  // - An invalid program is a verdict, and no error. Running out of memory shows in the nest's
  //   arena, so only a failure of the replayer gives a status other than LC_OK.
  // - It uses no randomness but `application->random`, and writes to nothing but the application.
  lc_status (*apply)(const lc_sketch *sketch, lc_application *application, lc_error *error);

  // Adds what sets this sketch apart from others of its kind, as members of a JSON object, each
  // with a comma before it.
  void (*describe)(const lc_sketch *sketch, lc_text *text);
} lc_sketch_kind;

// It borrows all that it points to, which usually lives in the kernel's arena.
struct lc_sketch {
  const lc_sketch_kind *kind;
  const void *state;  // Only the kind knows its type.
  const lc_kernel *kernel;
  lc_knob *knobs;
  int knob_count;
  int decision_count;
};

LC_CHECKED static inline lc_status lc_sketch_apply(const lc_sketch *sketch,
                                                   lc_application *application, lc_error *error) {
  return sketch->kind->apply(sketch, application, error);
}

// `describe`, for a kind that has nothing to add.
static inline void lc_describe_nothing(const lc_sketch *sketch, lc_text *text) {
  (void)sketch;
  (void)text;
}

// transcript.c

// Adds a generated sketch's program as the members `trace` and `notes` of a JSON object. They mean
// nothing unless it `is_valid`.
LC_CHECKED lc_status lc_sketch_transcribe(const lc_sketch *sketch, int64_t *decisions,
                                          lc_text *text, bool *is_valid, lc_error *error);

// knobs.c

// Appends a knob, for which there must be room, and gives its number.
int lc_sketch_add_knob(lc_sketch *sketch, lc_knob knob);
// Sets every decision to LC_UNDECIDED.
void lc_open_decisions(const lc_sketch *sketch, int64_t *decisions);
// These two draw a decision that is open, and mend one that does not fit as TVM would.
void lc_settle_tiles(const lc_knob *knob, int64_t extent, lc_random *random, int64_t *tiles);
void lc_settle_choice(const lc_knob *knob, lc_random *random, int64_t *choice);
// A `describe` that adds `knobs`: the values of each knob that has a name, in the knobs' order.
void lc_describe_knobs(const lc_sketch *sketch, lc_text *text);
// The prime factors of a positive number, with repeats. `primes` has room for 64.
int lc_factorize(int64_t number, int64_t *primes);

#endif
