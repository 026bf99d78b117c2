#include "loopcast/graph.h"

#include <stdlib.h>

#include "base/error.h"
#include "features/vocabulary.h"

// Walks the edges twice: to count them, and then to write them.
typedef struct edge_writer {
  const lc_nest *nest;
  lc_edge *edges;
  int count;
  int *linked;  // For each node, the `stamp` under which it last got an edge.
  int stamp;
} edge_writer;

static int loop_node(const lc_nest *nest, const lc_node *loop) {
  return nest->blocks.count + loop->id;
}

static int buffer_node(const lc_nest *nest, const lc_buffer *buffer) {
  return nest->blocks.count + nest->loops.count + buffer->id;
}

// One source's edges of one kind share a stamp, which drops repeats.
static void add_edge(edge_writer *writer, int source, int target, lc_edge_kind kind) {
  if (writer->linked[target] == writer->stamp) {
    return;
  }
  writer->linked[target] = writer->stamp;
  if (writer->edges) {
    writer->edges[writer->count] = (lc_edge){source, target, kind};
  }
  writer->count++;
}

static void link_accesses(edge_writer *writer, const lc_node *node, lc_edge_kind kind) {
  const lc_nest *nest = writer->nest;
  writer->stamp++;
  for (int i = node->first_access; i < node->access_end; i++) {
    const lc_access *access = nest->accesses.items[i];
    const bool applies = kind == LC_EDGE_INDEXES ? (access->loops & lc_loop_bit(node)) != 0
                                                 : access->is_store == (kind == LC_EDGE_WRITES);
    if (applies) {
      const int source = node->is_loop ? loop_node(nest, node) : node->id;
      add_edge(writer, source, buffer_node(nest, access->buffer), kind);
    }
  }
}

// A block produces for the later readers of its buffer, up to the next block that writes it.
static void link_consumers(edge_writer *writer, const lc_node *producer) {
  const lc_access *store = producer->block.store;
  writer->stamp++;
  for (int i = 0; store && i < store->buffer->accesses.count; i++) {
    const lc_access *access = store->buffer->accesses.items[i];
    if (access->block->id <= producer->id) {
      continue;
    }
    if (access->is_store) {
      break;
    }
    add_edge(writer, producer->id, access->block->id, LC_EDGE_PRODUCES_FOR);
  }
}

static void walk_edges(edge_writer *writer) {
  const lc_nest *nest = writer->nest;
  writer->count = 0;
  writer->stamp++;
  for (int i = 0; i < nest->loops.count; i++) {
    const lc_node *loop = nest->loops.items[i];
    for (const lc_node *child = loop->first_child; child; child = child->next) {
      const int target = child->is_loop ? loop_node(nest, child) : child->id;
      add_edge(writer, loop_node(nest, loop), target, LC_EDGE_CONTAINS);
    }
  }
  for (int i = 0; i < nest->blocks.count; i++) {
    link_accesses(writer, nest->blocks.items[i], LC_EDGE_READS);
    link_accesses(writer, nest->blocks.items[i], LC_EDGE_WRITES);
    link_consumers(writer, nest->blocks.items[i]);
  }
  for (int i = 0; i < nest->loops.count; i++) {
    link_accesses(writer, nest->loops.items[i], LC_EDGE_INDEXES);
  }
}

// In one zeroed allocation.
static lc_graph *allocate(const lc_nest *nest, lc_device_kind device_kind, int edge_count) {
  const int counts[] = {nest->blocks.count, nest->loops.count, nest->buffers.count};
  const size_t terms = (size_t)nest->blocks.count * lc_term_count(device_kind);
  size_t floats = 2 * terms + lc_term_count(device_kind);
  for (int kind = 0; kind < LC_NODE_KIND_COUNT; kind++) {
    floats += (size_t)counts[kind] * lc_feature_count(device_kind, kind);
  }
  lc_graph *graph =
      calloc(1, sizeof *graph + floats * sizeof(float) + nest->blocks.count * sizeof(int32_t) +
                    edge_count * sizeof(lc_edge));
  if (!graph) {
    return NULL;
  }
  float *next = (float *)(graph + 1);
  for (int kind = 0; kind < LC_NODE_KIND_COUNT; kind++) {
    graph->counts[kind] = counts[kind];
    graph->features[kind] = next;
    next += (size_t)counts[kind] * lc_feature_count(device_kind, kind);
  }
  graph->device_kind = device_kind;
  graph->work = next;
  graph->nominal_seconds = next + terms;
  graph->calibration = next + 2 * terms;
  for (int term = 0; term < lc_term_count(device_kind); term++) {
    graph->calibration[term] = 1;
  }
  graph->groups = (int32_t *)(graph->calibration + lc_term_count(device_kind));
  graph->edges = (lc_edge *)(graph->groups + nest->blocks.count);
  graph->edge_count = edge_count;
  return graph;
}

static lc_graph *build(lc_arena *arena, const lc_nest *nest, const lc_device *device) {
  const int nodes = nest->blocks.count + nest->loops.count + nest->buffers.count;
  edge_writer writer = {.nest = nest, .linked = LC_NEW(arena, int, nodes)};
  if (!writer.linked) {
    return NULL;
  }
  walk_edges(&writer);
  lc_graph *graph = allocate(nest, device->kind, writer.count);
  if (!graph) {
    return NULL;
  }
  writer.edges = graph->edges;
  walk_edges(&writer);
  lc_vocabularies[device->kind]->describe(nest, device, graph, arena);
  if (arena->failed) {
    lc_graph_destroy(graph);
    return NULL;
  }
  return graph;
}

lc_status lc_graph_create(const lc_nest *nest, const lc_device *device, lc_graph **graph,
                          lc_error *error) {
  if (!nest->finished) {
    return LC_FAIL(error, LC_INVALID, "the nest is not finished");
  }
  LC_TRY(lc_device_check(device, error));
  lc_arena arena = {0};
  *graph = build(&arena, nest, device);
  lc_arena_release(&arena);
  return *graph ? LC_OK : LC_OUT_OF_MEMORY(error);
}

void lc_graph_destroy(lc_graph *graph) {
  free(graph);
}
