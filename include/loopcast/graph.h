// What the model sees of a program on a device: a graph of blocks, loops and buffers, each with a
// row of features, and the work that each block does. It holds no names, and its bytes depend only
// on the canonical nest and the device's numbers.
#ifndef LOOPCAST_GRAPH_H
#define LOOPCAST_GRAPH_H

#include <stdint.h>

#include "loopcast/device.h"
#include "loopcast/nest.h"

// Changes when a term or a feature is computed differently under the same name. Weights carry it,
// and those of another schema are refused. Adding, removing or reordering names needs no change.
enum { LC_SCHEMA_VERSION = 4 };

enum { LC_MAX_TERMS = 48 };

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

#define LC_DECLARE_NODE_KIND(name, ...) LC_NODE_##name,
#define LC_DECLARE_EDGE_KIND(name, ...) LC_EDGE_##name,
typedef enum lc_node_kind { LC_NODE_KINDS(LC_DECLARE_NODE_KIND) LC_NODE_KIND_COUNT } lc_node_kind;
typedef enum lc_edge_kind { LC_EDGE_KINDS(LC_DECLARE_EDGE_KIND) LC_EDGE_KIND_COUNT } lc_edge_kind;

// Nodes are numbered blocks first, then loops, then buffers; each kind in canonical order.
typedef struct lc_edge {
  int32_t source;
  int32_t target;
  int32_t kind;
} lc_edge;

typedef struct lc_graph {
  lc_device_kind device_kind;  // Each has its own features and terms.
  int counts[LC_NODE_KIND_COUNT];
  float *features[LC_NODE_KIND_COUNT];  // counts[kind] x lc_feature_count
  lc_edge *edges;                       // CONTAINS edges come first, and INDEXES edges last.
  int edge_count;
  float *work;             // blocks x lc_term_count
  float *nominal_seconds;  // That the same work takes by the device's numbers alone.
  float *calibration;      // For each term, its measured cost over the nominal one; or 1.
  int32_t *groups;  // For each block. Neighbours with one number run together, as in a GPU kernel.
} lc_graph;

// The graph is independent of the nest, and the caller destroys it. It has at least one block.
// Thread-safe.
LC_CHECKED lc_status lc_graph_create(const lc_nest *nest, const lc_device *device, lc_graph **graph,
                                     lc_error *error);
// Accepts NULL.
void lc_graph_destroy(lc_graph *graph);

int lc_term_count(lc_device_kind device_kind);
int lc_feature_count(lc_device_kind device_kind, lc_node_kind kind);
// Static text.
const char *lc_term_name(lc_device_kind device_kind, int term);
const char *lc_feature_name(lc_device_kind device_kind, lc_node_kind kind, int column);

#endif
