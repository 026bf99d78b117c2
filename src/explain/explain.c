#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"
#include "explain/account.h"
#include "model/network.h"
#include "nest/dump.h"
#include "nest/footprint.h"

const char *const lc_cause_group_names[] = {"compute", "memory", "overhead"};

typedef struct owned {
  lc_explanation explanation;
  lc_arena arena;
} owned;

static const char *name_of(lc_arena *arena, const lc_node *node) {
  return lc_arena_copy_text(arena, *node->name || node->is_loop || !node->block.store
                                       ? node->name
                                       : lc_buffer_name(node->block.store->buffer, arena));
}

void lc_add_cause(lc_account *account, const lc_node *block, const char *term, lc_cause_group group,
                  double seconds, const char *text) {
  lc_cause *cause = seconds > 0 ? LC_NEW(account->arena, lc_cause, 1) : NULL;
  if (cause) {
    *cause = (lc_cause){name_of(account->arena, block), term, group, seconds, text};
    lc_list_push(&account->causes, account->arena, cause);
  }
}

double lc_idle_share(double total, double needed, double factor) {
  if (!(factor > 1 && total > 0)) {
    return 0;
  }
  const double loss = factor * total / lc_fmax(lc_fmin(needed, total), 1e-6 * total);
  return (1 - 1 / loss) * log(factor) / log(loss);
}

// Gives the node's seconds.
static double list_lines(lc_account *account, const lc_node *node, int terms,
                         lc_explanation *made) {
  lc_nest_line *line = node->parent ? &made->lines[made->line_count++] : NULL;
  double seconds = 0;
  for (int term = 0; !node->is_loop && term < terms; term++) {
    seconds += account->seconds[node->id * terms + term];
  }
  for (const lc_node *child = node->first_child; child; child = child->next) {
    seconds += list_lines(account, child, terms, made);
  }
  if (line) {
    const int number = node->id + (node->is_loop ? account->nest->blocks.count : 0);
    *line = (lc_nest_line){node->depth, number, name_of(account->arena, node),
                           lc_node_text(node, account->arena), seconds};
  }
  return seconds;
}

static void count_work(const lc_nest *nest, lc_roofline *roofline) {
  const lc_counts counts = lc_nest_count(nest);
  for (int dtype = 0; dtype < LC_DTYPE_COUNT; dtype++) {
    roofline->operations += counts.operations[dtype];
  }
  for (int i = 0; i < nest->buffers.count; i++) {
    const lc_buffer *buffer = nest->buffers.items[i];
    if (buffer->scope == LC_SCOPE_PARAMETER) {
      roofline->bytes +=
          lc_footprint(&nest->root, buffer, NULL).count * lc_dtypes[buffer->dtype].bytes;
    }
  }
}

// By insertion, so that equal ones keep the program's order.
static void sort_causes(const lc_list *found, lc_explanation *made) {
  for (; made->cause_count < found->count; made->cause_count++) {
    const lc_cause *cause = found->items[made->cause_count];
    int place = made->cause_count;
    for (; place > 0 && made->causes[place - 1].seconds < cause->seconds; place--) {
      made->causes[place] = made->causes[place - 1];
    }
    made->causes[place] = *cause;
  }
}

static void fill(owned *made, const lc_nest *nest, const lc_device *device, const lc_pass *pass,
                 lc_arena *scratch) {
  lc_explanation *out = &made->explanation;
  lc_account account = {.arena = &made->arena,
                        .nest = nest,
                        .seconds = pass->causes,
                        .nominal_seconds = pass->graph->nominal_seconds};
  out->seconds = pass->seconds;
  out->lines = LC_NEW(account.arena, lc_nest_line, nest->blocks.count + nest->loops.count);
  out->buffers = LC_NEW(account.arena, const char *, nest->buffers.count);
  if (account.arena->failed) {
    return;
  }
  list_lines(&account, &nest->root, lc_term_count(device->kind), out);
  for (; out->buffer_count < nest->buffers.count; out->buffer_count++) {
    out->buffers[out->buffer_count] =
        lc_buffer_name(nest->buffers.items[out->buffer_count], account.arena);
  }
  count_work(nest, &account.roofline);
  if (device->kind == LC_GPU) {
    lc_account_for_gpu(&account, &device->gpu, scratch);
  } else {
    lc_account_for_cpu(&account, &device->cpu, scratch);
  }
  out->roofline = account.roofline;
  out->causes = LC_NEW(account.arena, lc_cause, account.causes.count);
  if (out->causes) {
    sort_causes(&account.causes, out);
  }
}

lc_status lc_explain(const lc_model *model, const lc_nest *nest, const lc_device *device,
                     lc_explanation **explanation, lc_error *error) {
  lc_graph *graph = NULL;
  LC_TRY(lc_graph_create(nest, device, &graph, error));
  lc_arena scratch = {0};
  owned *made = calloc(1, sizeof *made);
  lc_status status = made ? lc_model_accepts(model, graph, error) : LC_OUT_OF_MEMORY(error);
  if (status == LC_OK) {
    lc_pass pass;
    lc_network_forward(model, graph, NULL, &pass, &scratch);
    if (!scratch.failed) {
      made->explanation.deviation = lc_deviation(model, &pass);
      fill(made, nest, device, &pass, &scratch);
    }
    status = scratch.failed || made->arena.failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
  }
  if (status == LC_OK) {
    *explanation = &made->explanation;
  } else {
    lc_explanation_destroy((lc_explanation *)made);
  }
  lc_arena_release(&scratch);
  lc_graph_destroy(graph);
  return status;
}

void lc_explanation_destroy(lc_explanation *explanation) {
  if (explanation) {
    lc_arena_release(&((owned *)explanation)->arena);
    free(explanation);
  }
}
