// Measured programs as graphs, numbered in the order in which they came. Python holds a corpus as
// a pointer, from create_corpus until destroy_corpus.
#ifndef LOOPCAST_TVM_CORPUS_H
#define LOOPCAST_TVM_CORPUS_H

#include "loopcast/train.h"
#include "tvm/ffi.h"

typedef struct lc_measured {
  lc_graph *graph;  // NULL if the analysis refused the program.
  double seconds;   // 0 if its run timed out.
} lc_measured;

// A zeroed struct is empty.
typedef struct lc_corpus {
  lc_measured *items;
  int count;
  int capacity;
} lc_corpus;

// Adds `count` zeroed items, whose graphs the corpus will own. NULL if memory runs out.
lc_measured *lc_corpus_extend(lc_corpus *corpus, int count);
void lc_corpus_release(lc_corpus *corpus);

// Adds to the dataset those of the items that have graphs. Timeouts go last, as they rank behind
// the times that are known by then.
LC_CHECKED lc_status lc_corpus_share(const lc_measured *items, int count, uint64_t group,
                                     lc_dataset *dataset, lc_error *error);

// Refuses a number that is not that of an item with a graph.
LC_CHECKED lc_status lc_corpus_find(const lc_corpus *corpus, const TVMFFIAny *number,
                                    lc_measured *found, lc_error *error);

#endif
