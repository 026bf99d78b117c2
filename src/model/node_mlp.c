// The Node-MLP encoder. Each loop and buffer is embedded alone. A block's context is its own row,
// a sum over the loops around it that fades outwards, and the mean of its buffers; two more layers
// embed that.
#include <string.h>

#include "model/network.h"

#define LC_LOOP_LAYER LC_LAYER(loop, LC_LOOP_COLUMNS, LC_LOOP_WIDTH)
#define LC_BUFFER_LAYER LC_LAYER(buffer, LC_BUFFER_COLUMNS, LC_BUFFER_WIDTH)
#define LC_HIDDEN_LAYER LC_LAYER(hidden, LC_CONTEXT_WIDTH, LC_HIDDEN_WIDTH)
#define LC_EMBEDDING_LAYER LC_LAYER(embedding, LC_HIDDEN_WIDTH, LC_EMBEDDING_WIDTH)

// The innermost loops decide the code. Past this many, a loop's weight is under one percent.
static const float kInnermostWeight = 0.5F;
static const float kFade = 0.6F;
enum { kPooledLoops = 8 };

static bool touches_buffer(const lc_edge *edge) {
  return edge->kind == LC_EDGE_READS || edge->kind == LC_EDGE_WRITES;
}

static void list_poolings(lc_pass *pass, lc_arena *arena) {
  const lc_graph *graph = pass->graph;
  const int blocks = graph->counts[LC_NODE_BLOCK];
  const int first_buffer = blocks + graph->counts[LC_NODE_LOOP];
  int *parents = LC_NEW(arena, int, first_buffer);  // 0 for none, as node 0 is a block.
  int *degrees = LC_NEW(arena, int, blocks);
  if (arena->failed) {
    return;
  }
  int uses = 0;
  int end = 0;
  for (; end < graph->edge_count && graph->edges[end].kind != LC_EDGE_INDEXES; end++) {
    const lc_edge *edge = &graph->edges[end];
    if (edge->kind == LC_EDGE_CONTAINS) {
      parents[edge->target] = edge->source;
    } else if (touches_buffer(edge)) {
      degrees[edge->source]++;
      uses++;
    }
  }
  lc_pooling *next = pass->poolings =
      LC_NEW(arena, lc_pooling, (size_t)blocks * kPooledLoops + uses);
  for (int block = 0; next && block < blocks; block++) {
    float weight = kInnermostWeight;
    for (int loop = parents[block], n = 0; loop && n < kPooledLoops; loop = parents[loop], n++) {
      *next++ = (lc_pooling){block, loop - blocks, LC_NODE_LOOP, weight};
      weight *= kFade;
    }
  }
  for (const lc_edge *edge = graph->edges; next && edge < graph->edges + end; edge++) {
    if (touches_buffer(edge)) {
      const float weight = 1.0F / (float)degrees[edge->source];
      *next++ = (lc_pooling){edge->source, edge->target - first_buffer, LC_NODE_BUFFER, weight};
    }
  }
  pass->pooling_count = (int)(next - pass->poolings);
}

static inline void add_scaled(float *restrict out, const float *restrict in, float scale,
                              int count) {
  for (int i = 0; i < count; i++) {
    out[i] += scale * in[i];
  }
}

static float *pooled_loops(float *contexts, int block) {
  return contexts + (size_t)block * LC_CONTEXT_WIDTH + LC_BLOCK_COLUMNS;
}

static void add_jitter(lc_jitter *jitter, float *values, size_t count) {
  uint64_t bits = 0;
  for (size_t i = 0; i < count; i++, bits >>= 8) {
    bits = i % 8 ? bits : lc_random_next(&jitter->random);
    values[i] += jitter->width * ((float)(bits & 255) / 127.5F - 1);
  }
}

void lc_encoder_forward(const lc_model *model, lc_pass *pass, lc_arena *arena) {
  const lc_graph *graph = pass->graph;
  const int blocks = graph->counts[LC_NODE_BLOCK];
  list_poolings(pass, arena);
  pass->loops = lc_layer_forward(model, LC_LOOP_LAYER, graph->features[LC_NODE_LOOP],
                                 graph->counts[LC_NODE_LOOP], true, arena);
  pass->buffers = lc_layer_forward(model, LC_BUFFER_LAYER, graph->features[LC_NODE_BUFFER],
                                   graph->counts[LC_NODE_BUFFER], true, arena);
  pass->contexts = LC_NEW(arena, float, (size_t)blocks *LC_CONTEXT_WIDTH);
  if (arena->failed) {
    return;
  }
  for (size_t block = 0; block < (size_t)blocks; block++) {
    memcpy(pass->contexts + block * LC_CONTEXT_WIDTH,
           graph->features[LC_NODE_BLOCK] + block * LC_BLOCK_COLUMNS, sizeof(lc_block_row));
  }
  for (int i = 0; i < pass->pooling_count; i++) {
    const lc_pooling pooling = pass->poolings[i];
    float *pooled = pooled_loops(pass->contexts, pooling.block);
    const size_t node = pooling.node;
    if (pooling.kind == LC_NODE_LOOP) {
      add_scaled(pooled, pass->loops + node * LC_LOOP_WIDTH, pooling.weight, LC_LOOP_WIDTH);
    } else {
      add_scaled(pooled + LC_LOOP_WIDTH, pass->buffers + node * LC_BUFFER_WIDTH, pooling.weight,
                 LC_BUFFER_WIDTH);
    }
  }
  if (pass->jitter) {
    add_jitter(pass->jitter, pass->contexts, (size_t)blocks * LC_CONTEXT_WIDTH);
  }
  pass->hidden = lc_layer_forward(model, LC_HIDDEN_LAYER, pass->contexts, blocks, true, arena);
  pass->embeddings = lc_layer_forward(model, LC_EMBEDDING_LAYER, pass->hidden, blocks, true, arena);
}

void lc_encoder_backward(const lc_backward *backward, const lc_pass *pass, float *d_embeddings) {
  const lc_graph *graph = pass->graph;
  const int blocks = graph->counts[LC_NODE_BLOCK];
  const int loops = graph->counts[LC_NODE_LOOP];
  const int buffers = graph->counts[LC_NODE_BUFFER];
  float *d_hidden = lc_layer_backward(backward, LC_EMBEDDING_LAYER, pass->hidden, pass->embeddings,
                                      d_embeddings, blocks, true);
  float *d_contexts = lc_layer_backward(backward, LC_HIDDEN_LAYER, pass->contexts, pass->hidden,
                                        d_hidden, blocks, true);
  float *d_loops = LC_NEW(backward->arena, float, (size_t)loops *LC_LOOP_WIDTH);
  float *d_buffers = LC_NEW(backward->arena, float, (size_t)buffers *LC_BUFFER_WIDTH);
  if (backward->arena->failed) {
    return;
  }
  for (int i = 0; i < pass->pooling_count; i++) {
    const lc_pooling pooling = pass->poolings[i];
    const float *d_pooled = pooled_loops(d_contexts, pooling.block);
    const size_t node = pooling.node;
    if (pooling.kind == LC_NODE_LOOP) {
      add_scaled(d_loops + node * LC_LOOP_WIDTH, d_pooled, pooling.weight, LC_LOOP_WIDTH);
    } else {
      add_scaled(d_buffers + node * LC_BUFFER_WIDTH, d_pooled + LC_LOOP_WIDTH, pooling.weight,
                 LC_BUFFER_WIDTH);
    }
  }
  lc_layer_backward(backward, LC_LOOP_LAYER, graph->features[LC_NODE_LOOP], pass->loops, d_loops,
                    loops, false);
  lc_layer_backward(backward, LC_BUFFER_LAYER, graph->features[LC_NODE_BUFFER], pass->buffers,
                    d_buffers, buffers, false);
}
