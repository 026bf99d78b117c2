#include "tvm/history.h"

#include <string.h>

// The position after the last item in the group of item `first`.
static int end_of_group(const lc_history *history, int first) {
  int end = first;
  while (end < history->count && history->groups[end] == history->groups[first]) {
    end++;
  }
  return end;
}

// Moves the items from `from` on, so that they start at `to`.
static void move_tail(lc_history *history, int from, int to) {
  const int count = history->count - from;
  memmove(history->groups + to, history->groups + from, count * sizeof *history->groups);
  memmove(history->items + to, history->items + from, count * sizeof *history->items);
  history->count += to - from;
}

static void forget_one(lc_history *history) {
  int oldest = 0;
  for (int first = 0, end = 0, largest = 0; first < history->count; first = end) {
    end = end_of_group(history, first);
    if (end - first > largest) {
      largest = end - first;
      oldest = first;
    }
  }
  lc_graph_destroy(history->items[oldest].graph);
  move_tail(history, oldest + 1, oldest);
}

void lc_history_add(lc_history *history, uint64_t group, lc_measured item) {
  int place = 0;
  while (place < history->count && history->groups[place] != group) {
    place++;
  }
  place = end_of_group(history, place);
  move_tail(history, place, place + 1);
  history->groups[place] = group;
  history->items[place] = item;
  if (history->count > LC_HISTORY_SIZE) {
    forget_one(history);
  }
}

lc_status lc_history_share(const lc_history *history, lc_dataset *dataset, lc_error *error) {
  for (int first = 0, end = 0; first < history->count; first = end) {
    end = end_of_group(history, first);
    LC_TRY(lc_corpus_share(history->items + first, end - first, history->groups[first], dataset,
                           error));
  }
  return LC_OK;
}

void lc_history_release(lc_history *history) {
  for (int i = 0; i < history->count; i++) {
    lc_graph_destroy(history->items[i].graph);
  }
  history->count = 0;
}
