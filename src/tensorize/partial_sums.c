// A CPU's program whose lanes run along the sum, and are added up at the end. It reads both factors
// as they lie, which suits a product in which one of them is used only a few times.
#include "tensorize/program.h"

enum { kTileKnob, kRowsKnob };

// Gives the loop that holds one tile, or NULL.
static lc_item *tile_rows(lc_script *script, const lc_mapping *mapping, lc_tile tile,
                          lc_item *partial, lc_items *order, int *task_loops) {
  lc_items loops;
  lc_script_loops(script, partial, &loops);
  order->count = 0;
  if (loops.count <= mapping->rank) {
    return NULL;
  }
  int outer = 0;
  while (mapping->axes[outer].role < LC_MAPPED_SUM) {
    outer++;
  }
  lc_item *row = mapping->rows ? loops.items[outer] : NULL;
  lc_item *lanes = loops.items[loops.count - 1];
  lc_item *levels[2];
  lc_script_tile(script, lc_script_split(script, &row, tile.rows), kRowsKnob, levels);
  lc_item *vectors = lc_script_split(script, &lanes, mapping->intrinsic->lanes);
  order->items[order->count++] = levels[0];
  for (int i = 0; i < outer; i++) {
    order->items[order->count++] = loops.items[i];
  }
  *task_loops = order->count;
  order->items[order->count++] = levels[1];
  for (int i = outer + (row != NULL); i < loops.count - 1; i++) {
    order->items[order->count++] = loops.items[i];
  }
  order->items[order->count++] = row;
  order->items[order->count++] = vectors;
  order->items[order->count++] = lanes;
  lc_script_reorder(script, order->items, order->count);
  return levels[1] ? levels[1] : order->items[*task_loops - 1];
}

static void write_program(lc_script *script, const void *sketch_state) {
  const lc_mapping *mapping = sketch_state;
  const lc_tile tile = mapping->tiles[*lc_script_choice(script, kTileKnob)];
  lc_operands operands = lc_find_operands(script, mapping);
  lc_note_tile(script, mapping, tile);
  lc_fuse_and_pad(script, mapping, tile, (bool[LC_OPERAND_COUNT]){false}, &operands);
  lc_items order;
  lc_script_loops(script, operands.sum, &order);
  lc_item *lanes = order.count ? order.items[order.count - 1] : NULL;
  lc_script_split(script, &lanes, tile.lanes);
  lc_item *partial = lc_script_rfactor(script, lanes, -1);
  int task_loops = 0;
  lc_item *around_tile = tile_rows(script, mapping, tile, partial, &order, &task_loops);
  if (lc_script_is_stuck(script) || !order.count) {
    return;
  }
  for (int factor = 0; factor < 2; factor++) {
    const bool has_rows = mapping->rows & mapping->contraction->indexing[factor];
    if (mapping->contraction->constant == factor) {
      lc_script_prepack(script, operands.copies[factor]);
    } else {
      lc_script_compute_at(script, operands.copies[factor], has_rows ? order.items[0] : NULL);
    }
    lc_check_copy_size(&script->schedule, operands.copies[factor]);
  }
  lc_script_reverse_compute_at(script, operands.sum, around_tile);
  lc_items stages;
  lc_list_stages(&script->schedule, &stages);
  for (int i = 0; i < stages.count; i++) {
    if (stages.items[i] != partial && stages.items[i] != operands.sum) {
      lc_schedule_cpu_copy(script, stages.items[i], lc_copy_style_of(mapping, false, true));
    }
  }
  if (mapping->options->device.cpu.threads > 1) {
    // A padded factor is copied in the first loop, which then cannot be fused with the next.
    const bool is_apart = order.items[0] && order.items[0]->first_child->next;
    lc_script_mark(script, lc_script_fuse(script, order.items, is_apart ? 1 : task_loops),
                   LC_LOOP_PARALLEL);
  }
  for (int i = order.count - 3; i < order.count; i++) {
    lc_script_mark(script, order.items[i], i < order.count - 1 ? LC_LOOP_UNROLLED : LC_LOOP_VECTOR);
  }
  lc_script_decompose(script, partial, order.items[task_loops + 1]);
  lc_script_loops(script, operands.sum, &stages);
  if (stages.count) {
    lc_script_decompose(script, operands.sum,
                        stages.items[stages.count - operands.sum->stage->rank]);
  }
}

static lc_status apply(const lc_sketch *sketch, lc_application *application, lc_error *error) {
  (void)error;
  return lc_script_apply(write_program, sketch, application);
}

static const lc_sketch_kind kKind = {.name = "partial_sums",
                                     .origin = LC_GENERATED,
                                     .cost = 1,
                                     .apply = apply,
                                     .describe = lc_describe_mapped_sketch};

void lc_sketch_partial_sums(lc_mapping *mapping, lc_sketch *sketch) {
  sketch->kind = &kKind;
  sketch->state = mapping;
  lc_add_choice(sketch, mapping->tile_count);
  lc_add_tiling(sketch, 2, INT64_MAX);
}
