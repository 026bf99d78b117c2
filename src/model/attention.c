// Relational graph attention (R-GAT). Each kind of edge is a relation in both directions, and each
// node is also related to itself. A relation has its own weights for messages, keys and queries. A
// node weighs all that it receives by one softmax for each head, across relations, and adds the
// rectified sum to its state.
//
// A node's weights for all its relations stand side by side, in slots, so that a round takes one
// matrix product for each kind of node.
#include <math.h>
#include <string.h>

#include "model/network.h"

enum { kKey = LC_NODE_WIDTH, kQuery = kKey + LC_HEADS };
enum { kSelf, kSource = 0, kTarget = 1 };
static const float kLeak = 0.2F;
// The least logit, relative to a node's highest. Lower ones would lead to denormals, which are
// slow.
static const float kLeastLogit = -20;

// The slot that a kind of node has at each end of each kind of edge.
static const int slots[LC_NODE_KIND_COUNT][LC_EDGE_KIND_COUNT][2] = {
    [LC_NODE_BLOCK] = {[LC_EDGE_CONTAINS] = {[kTarget] = 1},
                       [LC_EDGE_READS] = {2},
                       [LC_EDGE_WRITES] = {3},
                       [LC_EDGE_PRODUCES_FOR] = {4, 5}},
    [LC_NODE_LOOP] = {[LC_EDGE_CONTAINS] = {1, 2}, [LC_EDGE_INDEXES] = {3}},
    [LC_NODE_BUFFER] = {[LC_EDGE_READS] = {[kTarget] = 1},
                        [LC_EDGE_WRITES] = {[kTarget] = 2},
                        [LC_EDGE_INDEXES] = {[kTarget] = 3}},
};

int lc_slot_count(lc_node_kind kind) {
  return kind == LC_NODE_BLOCK ? 6 : 4;
}

// One end of an edge.
typedef struct port {
  lc_node_kind kind;
  int node;    // In the whole graph.
  int offset;  // Of its slot, among those of its kind.
} port;

typedef struct message {
  port from;
  port to;
} message;

typedef struct round_record {
  lc_states in;
  lc_states slots;
  float *weights;  // messages x LC_HEADS
  float *leaks;    // The same: the slope of each logit's leaky ReLU.
  float *sums;     // nodes x LC_NODE_WIDTH, before the ReLU
} round_record;

typedef struct lc_attention {
  int nodes;
  int count;
  message *messages;
  round_record rounds[LC_ROUNDS];
} lc_attention;

static port port_of(const lc_graph *graph, int node, int edge_kind, int end) {
  int kind = 0;
  int row = node;
  while (kind + 1 < LC_NODE_KIND_COUNT && row >= graph->counts[kind]) {
    row -= graph->counts[kind++];
  }
  const int slot = edge_kind < 0 ? kSelf : slots[kind][edge_kind][end];
  return (port){kind, node, (row * lc_slot_count(kind) + slot) * LC_SLOT_WIDTH};
}

static lc_attention *list_messages(const lc_graph *graph, lc_arena *arena) {
  const int nodes = graph->counts[0] + graph->counts[1] + graph->counts[2];
  lc_attention *attention = LC_NEW(arena, lc_attention, 1);
  message *next = LC_NEW(arena, message, nodes + 2 * (size_t)graph->edge_count);
  if (!attention || !next) {
    return NULL;
  }
  *attention =
      (lc_attention){.nodes = nodes, .count = nodes + 2 * graph->edge_count, .messages = next};
  for (int node = 0; node < nodes; node++) {
    const port self = port_of(graph, node, -1, 0);
    *next++ = (message){self, self};
  }
  for (const lc_edge *edge = graph->edges; edge < graph->edges + graph->edge_count; edge++) {
    const port source = port_of(graph, edge->source, edge->kind, kSource);
    const port target = port_of(graph, edge->target, edge->kind, kTarget);
    *next++ = (message){source, target};
    *next++ = (message){target, source};
  }
  return attention;
}

static float *slot_of(lc_states all, port end) {
  return all.of[end.kind] + end.offset;
}

// Each step is the same for all heads, and on local copies, so that it compiles to vectors.
static void weigh(const lc_attention *attention, round_record *record, float *peaks,
                  float *totals) {
  for (size_t i = 0; i < (size_t)attention->count; i++) {
    const message *each = &attention->messages[i];
    const float *keys = slot_of(record->slots, each->from) + kKey;
    const float *queries = slot_of(record->slots, each->to) + kQuery;
    float *peak = peaks + (size_t)each->to.node * LC_HEADS;
    float leaks[LC_HEADS];
    float logits[LC_HEADS];
    float highest[LC_HEADS];
    for (int head = 0; head < LC_HEADS; head++) {
      const float raw = keys[head] + queries[head];
      leaks[head] = kLeak + (1 - kLeak) * (float)(raw > 0);
      logits[head] = leaks[head] * raw;
      highest[head] = logits[head] > peak[head] ? logits[head] : peak[head];
    }
    memcpy(record->leaks + i * LC_HEADS, leaks, sizeof leaks);
    memcpy(record->weights + i * LC_HEADS, logits, sizeof logits);
    // A node's own message comes first.
    memcpy(peak, i < (size_t)attention->nodes ? logits : highest, sizeof highest);
  }
  for (size_t i = 0; i < (size_t)attention->count; i++) {
    const size_t place = (size_t)attention->messages[i].to.node * LC_HEADS;
    float *weights = record->weights + i * LC_HEADS;
    for (int head = 0; head < LC_HEADS; head++) {
      const float gap = weights[head] - peaks[place + head];
      weights[head] = expf(gap > kLeastLogit ? gap : kLeastLogit);
      totals[place + head] += weights[head];
    }
  }
  for (size_t i = 0; i < (size_t)attention->count; i++) {
    const float *restrict total = totals + (size_t)attention->messages[i].to.node * LC_HEADS;
    float *restrict weights = record->weights + i * LC_HEADS;
    for (int head = 0; head < LC_HEADS; head++) {
      weights[head] /= total[head];
    }
  }
}

static lc_states round_forward(const lc_model *model, const lc_pass *pass, int round, lc_states in,
                               lc_arena *arena) {
  const int *counts = pass->graph->counts;
  const lc_attention *attention = pass->attention;
  round_record *record = &pass->attention->rounds[round];
  record->in = in;
  for (int kind = 0; kind < LC_NODE_KIND_COUNT; kind++) {
    record->slots.of[kind] = lc_layer_forward(model, model->layout.rounds[round][kind], in.of[kind],
                                              counts[kind], false, arena);
  }
  record->weights = LC_NEW(arena, float, (size_t)attention->count *LC_HEADS);
  record->leaks = LC_NEW(arena, float, (size_t)attention->count *LC_HEADS);
  record->sums = LC_NEW(arena, float, (size_t)attention->nodes *LC_NODE_WIDTH);
  float *peaks = LC_NEW(arena, float, (size_t)attention->nodes *LC_HEADS);
  float *totals = LC_NEW(arena, float, (size_t)attention->nodes *LC_HEADS);
  float *next = LC_NEW(arena, float, (size_t)attention->nodes *LC_NODE_WIDTH);
  lc_states out = {0};
  if (arena->failed) {
    return out;
  }
  weigh(attention, record, peaks, totals);
  for (int i = 0; i < attention->count; i++) {
    const message *each = &attention->messages[i];
    model->kernels->add_weighted(record->sums + (size_t)each->to.node * LC_NODE_WIDTH,
                                 slot_of(record->slots, each->from),
                                 record->weights + (size_t)i * LC_HEADS);
  }
  const float *sums = record->sums;
  for (int kind = 0; kind < LC_NODE_KIND_COUNT; kind++) {
    const int floats = counts[kind] * LC_NODE_WIDTH;
    for (int i = 0; i < floats; i++) {
      next[i] = in.of[kind][i] + (sums[i] > 0 ? sums[i] : 0);
    }
    out.of[kind] = next;
    next += floats;
    sums += floats;
  }
  return out;
}

// The backward pass of one round. Through the softmax, a logit's gradient is its weight times the
// difference between its message's gradient and their weighted mean.
static void send_back(const lc_kernels *kernels, const lc_attention *attention,
                      const round_record *record, const float *d_sums, float *means,
                      lc_states d_slots) {
  for (size_t node = 0; node < (size_t)attention->nodes; node++) {
    kernels->dot_heads(means + node * LC_HEADS, d_sums + node * LC_NODE_WIDTH,
                       record->sums + node * LC_NODE_WIDTH);
  }
  for (size_t i = 0; i < (size_t)attention->count; i++) {
    const message *each = &attention->messages[i];
    const size_t node = each->to.node;
    const float *weights = record->weights + i * LC_HEADS;
    float *d_from = slot_of(d_slots, each->from);
    float d_logits[LC_HEADS];
    kernels->add_weighted(d_from, d_sums + node * LC_NODE_WIDTH, weights);
    kernels->dot_heads(d_logits, d_sums + node * LC_NODE_WIDTH, slot_of(record->slots, each->from));
    for (int head = 0; head < LC_HEADS; head++) {
      d_logits[head] = (d_logits[head] - means[node * LC_HEADS + head]) * weights[head] *
                       record->leaks[i * LC_HEADS + head];
    }
    lc_add_scaled(d_from + kKey, d_logits, 1, LC_HEADS);
    lc_add_scaled(slot_of(d_slots, each->to) + kQuery, d_logits, 1, LC_HEADS);
  }
}

static void round_backward(const lc_backward *backward, const lc_pass *pass, int round,
                           lc_states d_states) {
  const int *counts = pass->graph->counts;
  const lc_layer *layers = backward->model->layout.rounds[round];
  const round_record *record = &pass->attention->rounds[round];
  float *d_sums = LC_NEW(backward->arena, float, (size_t)pass->attention->nodes *LC_NODE_WIDTH);
  float *means = LC_NEW(backward->arena, float, (size_t)pass->attention->nodes *LC_HEADS);
  lc_states d_slots;
  for (int kind = 0; kind < LC_NODE_KIND_COUNT; kind++) {
    d_slots.of[kind] = LC_NEW(backward->arena, float, (size_t)counts[kind] * layers[kind].outputs);
  }
  if (backward->arena->failed) {
    return;
  }
  for (int kind = 0, first = 0; kind < LC_NODE_KIND_COUNT;
       first += counts[kind++] * LC_NODE_WIDTH) {
    for (int i = 0; i < counts[kind] * LC_NODE_WIDTH; i++) {
      const float d_state = d_states.of[kind][i];
      d_sums[first + i] = record->sums[first + i] > 0 ? d_state : 0;
    }
  }
  send_back(backward->model->kernels, pass->attention, record, d_sums, means, d_slots);
  for (int kind = 0; kind < LC_NODE_KIND_COUNT; kind++) {
    const float *d_in = lc_layer_backward(backward, layers[kind], record->in.of[kind], NULL,
                                          d_slots.of[kind], counts[kind], true);
    if (d_in) {
      lc_add_scaled(d_states.of[kind], d_in, 1, counts[kind] * LC_NODE_WIDTH);
    }
  }
}

lc_states lc_attention_forward(const lc_model *model, lc_pass *pass, lc_arena *arena) {
  lc_states states = pass->nodes;
  pass->attention = list_messages(pass->graph, arena);
  for (int round = 0; pass->attention && !arena->failed && round < LC_ROUNDS; round++) {
    states = round_forward(model, pass, round, states, arena);
  }
  return states;
}

void lc_attention_backward(const lc_backward *backward, const lc_pass *pass, lc_states d_states) {
  for (int round = LC_ROUNDS - 1; round >= 0; round--) {
    round_backward(backward, pass, round, d_states);
  }
}
