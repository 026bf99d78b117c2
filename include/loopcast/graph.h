// What the model sees of a program on a device: a graph of blocks, loops and buffers, each with a
// row of features, and the work that each block does. It holds no names, and its bytes depend only
// on the canonical nest and the device's numbers.
#ifndef LOOPCAST_GRAPH_H
#define LOOPCAST_GRAPH_H

#include <stdint.h>

#include "loopcast/device.h"
#include "loopcast/nest.h"

// Changes whenever the vocabulary or the meaning of any number does. Weights carry it.
enum { LC_SCHEMA_VERSION = 1 };

// Name, text, nominal cycles for one unit. Training starts from the nominal costs.
// A core overlaps the terms before LAUNCHES with each other; the rest add up.
#define LC_TERMS(X)                                                                        \
  X(ARITHMETIC, "arithmetic", 0.5) /* instructions; a multiply-add is one */               \
  X(DIVISIONS, "divisions", 4)     /* and square roots */                                  \
  X(MATH_CALLS, "math_calls", 10)                                                          \
  X(LATENCY, "latency", 4) /* steps of a reduction that wait for the last */               \
  X(LOADS, "loads", 0.5)                                                                   \
  X(STORES, "stores", 1)                                                                   \
  X(LANE_MOVES, "lane_moves", 0.7)     /* of gathers and scatters */                       \
  X(SPLIT_VECTORS, "split_vectors", 1) /* moves of vectors that fill no register evenly */ \
  X(SPILLS, "spills", 1)                                                                   \
  X(BRANCHES, "branches", 1)                                                               \
  X(INDEX_DIVISIONS, "index_divisions", 2)                                                 \
  X(LOOP_STEPS, "loop_steps", 1)                                                           \
  X(CODE_FETCH, "code_fetch", 0.25) /* instructions of code too big to cache */            \
  X(L2_LINES, "l2_lines", 1.5)      /* cache lines that come from each level */            \
  X(WRITE_BACKS, "write_backs", 2)  /* of lines from L1 */                                 \
  X(L3_LINES, "l3_lines", 4)                                                               \
  X(MEMORY_LINES, "memory_lines", 12)                                                      \
  X(PAGE_WALKS, "page_walks", 2)                                                           \
  X(FORWARDING_STALLS, "forwarding_stalls", 30) /* loads that wait for the store queue */  \
  X(LAUNCHES, "launches", 1500)                 /* of parallel loops */                    \
  X(ALLOCATIONS, "allocations", 60)                                                        \
  X(CALL, "call", 100)

#define LC_NODE_KINDS(X) \
  X(BLOCK, "block")      \
  X(LOOP, "loop")        \
  X(BUFFER, "buffer")

#define LC_EDGE_KINDS(X)                                      \
  X(CONTAINS, "contains")         /* loop to loop or block */ \
  X(READS, "reads")               /* block to buffer */       \
  X(WRITES, "writes")             /* block to buffer */       \
  X(INDEXES, "indexes")           /* loop to buffer */        \
  X(PRODUCES_FOR, "produces_for") /* block to block */

#define LC_DECLARE_TERM(name, ...) LC_TERM_##name,
#define LC_DECLARE_NODE_KIND(name, ...) LC_NODE_##name,
#define LC_DECLARE_EDGE_KIND(name, ...) LC_EDGE_##name,
typedef enum lc_term_kind { LC_TERMS(LC_DECLARE_TERM) LC_TERM_COUNT } lc_term_kind;
typedef enum lc_node_kind { LC_NODE_KINDS(LC_DECLARE_NODE_KIND) LC_NODE_KIND_COUNT } lc_node_kind;
typedef enum lc_edge_kind { LC_EDGE_KINDS(LC_DECLARE_EDGE_KIND) LC_EDGE_KIND_COUNT } lc_edge_kind;

// Nodes are numbered blocks first, then loops, then buffers; each kind in canonical order.
typedef struct lc_edge {
  int32_t source;
  int32_t target;
  int32_t kind;
} lc_edge;

typedef struct lc_graph {
  int counts[LC_NODE_KIND_COUNT];
  float *features[LC_NODE_KIND_COUNT];  // counts[kind] x lc_feature_count(kind)
  lc_edge *edges;                       // CONTAINS edges come first, and INDEXES edges last.
  int edge_count;
  float *work;          // blocks x LC_TERM_COUNT; terms before LAUNCHES are summed over all threads
  float *busy_threads;  // For each block; under the device's threads if the work is uneven.
  double clock_hz;
} lc_graph;

// The graph is independent of the nest, and the caller destroys it. It has at least one block.
// Thread-safe.
LC_CHECKED lc_status lc_graph_create(const lc_nest *nest, const lc_device *device, lc_graph **graph,
                                     lc_error *error);
// Accepts NULL.
void lc_graph_destroy(lc_graph *graph);

int lc_feature_count(lc_node_kind kind);
// Static text.
const char *lc_feature_name(lc_node_kind kind, int column);

#endif
