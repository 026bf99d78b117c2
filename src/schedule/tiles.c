// Hands a stage's innermost loops to an intrinsic. The result is what reading TVM's gives.
#include "nest/expr.h"
#include "schedule/schedule.h"

enum { kMostTileLoops = 4 };

// The loops that go, each replaced by its start.
typedef struct tile_loops {
  lc_replacement digits[kMostTileLoops];
  int count;
} tile_loops;

// The access over all that it touches in those loops.
static lc_expr *widen(lc_schedule *schedule, const lc_stage *stage, const tile_loops *loops,
                      const lc_access *access, lc_expr *value) {
  int64_t *tile = LC_NEW(schedule->arena, int64_t, access->buffer->rank);
  lc_expr *element = lc_element(schedule, lc_buffer_of(schedule, access), access->indices, value);
  if (!tile || !element) {
    return NULL;
  }
  lc_replacement ends[kMostTileLoops];
  for (int i = 0; i < loops->count; i++) {
    const lc_node *digit = loops->digits[i].loop;
    ends[i] = (lc_replacement){digit, lc_index_constant(digit->loop.extent - 1)};
  }
  for (int i = 0; i < access->buffer->rank; i++) {
    const lc_index place = lc_stage_place(schedule, stage, access->indices[i]);
    const lc_index first = lc_index_replace(schedule->arena, place, loops->digits, loops->count);
    const lc_index last = lc_index_replace(schedule->arena, place, ends, loops->count);
    tile[i] = 1 + lc_index_add(schedule->arena, last, -1, first).constant;
  }
  element->access->tile = tile;
  return element;
}

static lc_expr *tile_value(lc_schedule *schedule, lc_stage *stage, const tile_loops *loops) {
  if (stage->loads.count < 2) {
    return stage->loads.count ? widen(schedule, stage, loops, stage->loads.items[0], NULL)
                              : lc_expr_integer(schedule->nest, 0);
  }
  lc_access sum = *stage->store->access;
  sum.is_store = false;
  lc_expr *tiles[] = {widen(schedule, stage, loops, &sum, NULL),
                      widen(schedule, stage, loops, stage->loads.items[0], NULL),
                      widen(schedule, stage, loops, stage->loads.items[1], NULL)};
  stage->is_dot = lc_buffer_of(schedule, &sum)->scope != LC_SCOPE_FRAGMENT;
  return lc_expr_product_of_tiles(schedule->nest, stage->is_dot ? "dot" : "tvm_mma_sync", tiles);
}

void lc_tensorize(lc_schedule *schedule, lc_item *loop) {
  tile_loops loops = {.count = 0};
  lc_item *item = loop;
  for (; !item->stage; item = item->first_child) {
    if (loops.count == kMostTileLoops || item->digit_count != 1 || item->first_child->next) {
      lc_schedule_stop(schedule, LC_UNSUPPORTED);
      return;
    }
    loops.digits[loops.count++] = (lc_replacement){&item->digits[0]->node, lc_index_constant(0)};
  }
  lc_stage *stage = item->stage;
  lc_expr *value = tile_value(schedule, stage, &loops);
  lc_stage_set_store(schedule->arena, stage,
                     value ? widen(schedule, stage, &loops, stage->store->access, value) : NULL);
  for (int i = 0; i < stage->rank; i++) {
    stage->axes[i].value =
        lc_index_replace(schedule->arena, stage->axes[i].value, loops.digits, loops.count);
  }
  lc_item_detach(schedule, item);
  lc_item_insert(schedule, loop->parent, loop, item);
  lc_item_detach(schedule, loop);
}
