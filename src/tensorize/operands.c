// Rewrites the contraction in the mapping's axes, and adds the copies of operands that this needs.
#include "tensorize/program.h"

static bool reads_only_for(lc_schedule *schedule, const lc_item *producer,
                           const lc_item *consumer) {
  lc_items consumers;
  lc_consumers_of(schedule, producer, &consumers);
  return consumers.count == 1 && consumers.items[0] == consumer;
}

static void inline_chains(lc_script *script) {
  for (int i = 0; i < script->stages.count && !lc_script_is_stuck(script); i++) {
    lc_item *item = script->stages.items[i];
    lc_items consumers;
    lc_consumers_of(&script->schedule, item, &consumers);
    if (lc_should_inline(&script->schedule, item) && consumers.count == 1 &&
        !consumers.items[0]->stage->reductions) {
      lc_script_inline(script, item);
    }
  }
}

lc_operands lc_find_operands(lc_script *script, const lc_mapping *mapping) {
  lc_schedule *schedule = &script->schedule;
  lc_operands operands = {.sum = script->stages.items[mapping->contraction->stage]};
  inline_chains(script);
  lc_items near;
  lc_producers_of(schedule, operands.sum, &near);
  for (int i = 0; i < near.count; i++) {
    lc_item *producer = near.items[i];
    const bool is_second =
        lc_same_buffer(producer->stage->store->access, operands.sum->stage->loads.items[1]);
    if (lc_can_inline(schedule, producer) && reads_only_for(schedule, producer, operands.sum)) {
      operands.producers[is_second] = producer;
    }
  }
  lc_consumers_of(schedule, operands.sum, &near);
  const bool is_private = operands.sum->stage->store->access->buffer->scope != LC_SCOPE_PARAMETER;
  operands.epilogue =
      near.count == 1 && is_private && !near.items[0]->stage->reductions ? near.items[0] : NULL;
  return operands;
}

static int64_t multiple_of(lc_tile tile, lc_mapped_role role) {
  return role == LC_MAPPED_ROWS    ? tile.rows
         : role == LC_MAPPED_LANES ? tile.lanes
         : role == LC_MAPPED_DEPTH ? tile.depth
                                   : 1;
}

bool lc_is_padded(const lc_mapping *mapping, lc_tile tile, int operand) {
  bool is_padded = false;
  for (const lc_mapped_axis *axis = mapping->axes; axis < mapping->axes + mapping->rank; axis++) {
    is_padded |= (axis->group & mapping->contraction->indexing[operand]) &&
                 axis->extent % multiple_of(tile, axis->role) != 0;
  }
  return is_padded;
}

static void fuse_groups(lc_script *script, const lc_mapping *mapping, lc_item *sum) {
  const lc_contraction *contraction = mapping->contraction;
  lc_new_axis axes[LC_MAX_CONTRACTION_RANK];
  if (contraction->is_rearranged) {
    for (int i = 0; i < contraction->rank; i++) {
      axes[i] = contraction->axes[i].origin;
    }
    lc_script_transform(script, sum, axes, contraction->rank);
  }
  for (int i = 0; i < mapping->rank; i++) {
    const uint64_t group = mapping->axes[i].group;
    axes[i] = (lc_new_axis){contraction->is_rearranged ? group : 0, 1, mapping->axes[i].extent};
    for (int j = 0; !contraction->is_rearranged && j < contraction->rank; j++) {
      axes[i].sources |= group >> j & 1 ? contraction->axes[j].origin.sources : 0;
    }
  }
  lc_script_transform(script, sum, axes, mapping->rank);
}

// TVM's PadEinsum needs every operand to be indexed by plain axes, so each has been given a copy.
// Afterwards, that copy is inlined into the stage that pads it, or removed if it is not wanted.
static void pad(lc_script *script, const lc_mapping *mapping, lc_tile tile, const bool *wanted,
                lc_operands *operands) {
  int64_t multiples[LC_MAX_CONTRACTION_RANK];
  for (int i = 0; i < mapping->rank; i++) {
    multiples[i] = multiple_of(tile, mapping->axes[i].role);
  }
  lc_script_pad(script, operands->sum, multiples);
  for (int factor = 0; factor < 2; factor++) {
    lc_item *plain = operands->copies[factor];
    const bool is_padded = lc_is_padded(mapping, tile, factor);
    if (is_padded || !wanted[factor]) {
      operands->copies[factor] = is_padded ? lc_script_consumer(script, plain) : NULL;
      lc_script_inline(script, plain);
    }
  }
  if (lc_is_padded(mapping, tile, LC_RESULT)) {
    lc_item *plain = operands->copies[LC_RESULT];
    operands->copies[LC_RESULT] = lc_script_consumer(script, operands->sum);
    lc_script_reverse_inline(script, plain);
  }
}

void lc_fuse_and_pad(lc_script *script, const lc_mapping *mapping, lc_tile tile, const bool *wanted,
                     lc_operands *operands) {
  const bool pads = lc_is_padded(mapping, tile, 0) || lc_is_padded(mapping, tile, 1);
  fuse_groups(script, mapping, operands->sum);
  for (int i = 0; i < LC_OPERAND_COUNT; i++) {
    if (pads || wanted[i] || (i == LC_RESULT && operands->epilogue)) {
      operands->copies[i] = lc_script_reindex(script, operands->sum, i == LC_RESULT ? -1 : i);
    }
  }
  if (pads) {
    pad(script, mapping, tile, wanted, operands);
  }
  if (operands->epilogue && !lc_script_is_stuck(script) &&
      lc_can_reverse_inline(&script->schedule, operands->epilogue)) {
    lc_script_reverse_inline(script, operands->epilogue);
  }
}

void lc_note_tile(lc_script *script, const lc_mapping *mapping, lc_tile tile) {
  if (script->transcript) {
    lc_text *notes = &script->transcript->notes;
    lc_describe_mapping(mapping, notes);
    lc_text_add(notes, ",\"tile\":[%d,%d]", tile.rows, tile.lanes);
  }
}
