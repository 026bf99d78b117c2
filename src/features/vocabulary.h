// What a graph's numbers mean on each kind of device. Counts and ratios are encoded as
// log2(1 + x) / 4.
//
// Weight files store terms and features by name. So either may be added, removed or moved, and
// older files still open. To compute one differently, give it a new name, or else raise
// LC_SCHEMA_VERSION, which makes all older weights unusable. Either way, train the weights again.
#ifndef LOOPCAST_FEATURES_VOCABULARY_H
#define LOOPCAST_FEATURES_VOCABULARY_H

#include "loopcast/graph.h"
#include "nest/form.h"

// Within a group of blocks, the terms of one pipe add up, and pipes overlap each other. A term in
// this one overlaps nothing.
enum { LC_NO_PIPE = LC_MAX_TERMS };

typedef struct lc_vocabulary {
  int terms;
  const int *pipes;  // For each term.
  int columns[LC_NODE_KIND_COUNT];
  const char *const
      *names[LC_NODE_KIND_COUNT];  // A block's row starts with a column for each term.
  // Fills in all but the edges. A failed allocation shows in the arena.
  void (*describe)(const lc_nest *nest, const lc_device *device, lc_graph *graph, lc_arena *arena);
} lc_vocabulary;

extern const lc_vocabulary lc_cpu_vocabulary;
extern const lc_vocabulary lc_gpu_vocabulary;
extern const lc_vocabulary *const lc_vocabularies[LC_DEVICE_KIND_COUNT];

#define LC_DECLARE_COLUMN(name) float name;
#define LC_COLUMN_TEXT(name) #name,
#define LC_TERM_TEXT(name, text, ...) text,
#define LC_COLUMNS_OF(row) ((int)(sizeof(row) / sizeof(float)))

#endif
