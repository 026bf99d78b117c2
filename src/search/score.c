// From decisions to a nest, a graph and the model's time.
#include "base/error.h"
#include "features/common.h"
#include "features/cpu/vocabulary.h"
#include "features/gpu/vocabulary.h"
#include "model/network.h"
#include "nest/hazards.h"
#include "search/candidate.h"

_Static_assert(sizeof(lc_block_row) + sizeof(lc_loop_row) <= LC_DESCRIPTOR_SIZE * sizeof(float) &&
                   sizeof(lc_gpu_block_row) + sizeof(lc_gpu_loop_row) <=
                       LC_DESCRIPTOR_SIZE * sizeof(float),
               "a descriptor holds a block's row and a loop's");

// Fitted to LLVM's times on the CPU's training data.
static const double kBuildSeconds = 0.2;
static const double kBuildSecondsPerInstruction = 1.5e-4;
static const double kLanes = 8;

void lc_scorer_release(lc_scorer *scorer) {
  lc_nest_destroy(scorer->nest);
  lc_arena_release(&scorer->arena);
}

// Estimates how many instructions TVM hands to the compiler for a block, which sets its build time.
// A vector access whose lanes are not adjacent in memory becomes one instruction for each lane.
static double count_instructions(const lc_node *node) {
  double copies = 1;
  double lanes = 1;
  const lc_node *innermost_vector = NULL;
  LC_FOR_ENCLOSING(loop, node) {
    const lc_loop_kind kind = loop->loop.kind;
    const bool is_copied = kind == LC_LOOP_UNROLLED || (kind == LC_LOOP_VIRTUAL_THREAD &&
                                                        !(node->block.idle & lc_loop_bit(loop)));
    copies *= is_copied ? (double)loop->loop.extent : 1;
    lanes *= kind == LC_LOOP_VECTOR ? (double)loop->loop.extent : 1;
    innermost_vector = !innermost_vector && kind == LC_LOOP_VECTOR ? loop : innermost_vector;
  }
  double instructions = 0;
  for (int i = 0; i < node->block.exprs.count; i++) {
    const lc_expr *expr = node->block.exprs.items[i];
    const bool is_scattered = lc_lanes_lie_apart(expr, innermost_vector);
    instructions += is_scattered || expr->op == LC_OP_MATH ? lanes : ceil(lanes / kLanes);
  }
  return lc_fmin(copies * instructions, LC_HUGE);
}

// `parents` has each loop's and block's enclosing loop, or 0, which is the number of a block.
static void find_descriptor(const lc_pass *pass, const int *parents, float *descriptor) {
  // As in the encoder, the innermost loops count most.
  static const float kInnermostWeight = 0.5F;
  static const float kFade = 0.6F;
  const lc_graph *graph = pass->graph;
  const int blocks = graph->counts[LC_NODE_BLOCK];
  const int terms = lc_term_count(graph->device_kind);
  const size_t block_width = lc_feature_count(graph->device_kind, LC_NODE_BLOCK);
  const size_t loop_width = lc_feature_count(graph->device_kind, LC_NODE_LOOP);
  memset(descriptor, 0, LC_DESCRIPTOR_SIZE * sizeof *descriptor);
  for (int block = 0; block < blocks; block++) {
    double seconds = 0;
    for (int term = 0; term < terms; term++) {
      seconds += pass->causes[block * terms + term];
    }
    float weight = (float)(seconds / pass->seconds);
    lc_add_scaled(descriptor, graph->features[LC_NODE_BLOCK] + block * block_width, weight,
                  (int)block_width);
    weight *= kInnermostWeight;
    for (int loop = parents[block]; loop && weight > 1e-3F; loop = parents[loop]) {
      lc_add_scaled(descriptor + block_width,
                    graph->features[LC_NODE_LOOP] + (loop - blocks) * loop_width, weight,
                    (int)loop_width);
      weight *= kFade;
    }
  }
}

lc_status lc_score_graph(lc_scorer *scorer, const lc_model *model, const lc_graph *graph,
                         lc_candidate *candidate, lc_error *error) {
  lc_arena_reset(&scorer->arena);
  lc_pass pass;
  lc_network_forward(model, graph, NULL, &pass, &scorer->arena);
  int *parents =
      LC_NEW(&scorer->arena, int, graph->counts[LC_NODE_BLOCK] + graph->counts[LC_NODE_LOOP]);
  if (scorer->arena.failed) {
    return LC_OUT_OF_MEMORY(error);
  }
  for (int i = 0; i < graph->edge_count && graph->edges[i].kind == LC_EDGE_CONTAINS; i++) {
    parents[graph->edges[i].target] = graph->edges[i].source;
  }
  candidate->predicted = log(pass.seconds);
  candidate->strangeness = lc_strangeness(model, &pass);
  find_descriptor(&pass, parents, candidate->descriptor);
  return LC_OK;
}

static lc_status predict(lc_scorer *scorer, const lc_search_options *options,
                         lc_candidate *candidate, lc_error *error) {
  const lc_nest *nest = scorer->nest;
  candidate->build_seconds = kBuildSeconds;
  for (int i = 0; i < nest->blocks.count; i++) {
    candidate->build_seconds +=
        kBuildSecondsPerInstruction * count_instructions(nest->blocks.items[i]);
  }
  lc_graph *graph = NULL;
  LC_TRY(lc_graph_create(nest, &options->device, &graph, error));
  const lc_status status = lc_score_graph(scorer, options->model, graph, candidate, error);
  lc_graph_destroy(graph);
  return status;
}

lc_status lc_score(lc_scorer *scorer, const lc_search_options *options, lc_random *random,
                   const lc_candidate *known, lc_candidate *candidate, bool *is_valid,
                   lc_error *error) {
  scorer->nest = scorer->nest ? scorer->nest : lc_nest_create();
  if (!scorer->nest) {
    return LC_OUT_OF_MEMORY(error);
  }
  const lc_sketch *sketch = &options->sketches[candidate->sketch];
  lc_application application = {.decisions = candidate->decisions,
                                .random = random,
                                .nest = scorer->nest,
                                .replayer = options->replayer.replay ? &options->replayer : NULL};
  LC_TRY(lc_sketch_apply(sketch, &application, error));
  const lc_verdict verdict = application.verdict;
  scorer->counts.replayed += application.is_replayed;
  if (scorer->nest->arena.failed) {
    return LC_OUT_OF_MEMORY(error);
  }
  if (verdict >= LC_PRUNED) {
    scorer->counts.pruned[verdict - LC_PRUNED]++;
    *is_valid = false;
    return LC_OK;
  }
  const lc_status status = verdict == LC_VALID ? lc_nest_finish(scorer->nest, error) : LC_INVALID;
  *is_valid = status == LC_OK && !(options->device.kind == LC_GPU && lc_nest_hazard(scorer->nest));
  ++*(*is_valid ? &scorer->counts.scored : &scorer->counts.rejected);
  if (!*is_valid) {
    return status == LC_INVALID ? LC_OK : status;
  }
  candidate->fingerprint = lc_nest_fingerprint(scorer->nest);
  if (!known || known->fingerprint != candidate->fingerprint) {
    return predict(scorer, options, candidate, error);
  }
  candidate->predicted = known->predicted;
  candidate->build_seconds = known->build_seconds;
  memcpy(candidate->descriptor, known->descriptor, sizeof known->descriptor);
  return LC_OK;
}
