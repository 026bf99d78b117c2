#include "base/containers.h"

#include <string.h>

struct lc_map_entry {
  uint64_t key;
  void *value;
};

void lc_list_push(lc_list *list, lc_arena *arena, void *item) {
  if (list->count == list->capacity) {
    const int capacity = list->capacity ? 2 * list->capacity : 8;
    void **items = LC_NEW(arena, void *, capacity);
    if (!items) {
      return;
    }
    if (list->count) {
      memcpy(items, list->items, list->count * sizeof *items);
    }
    *list = (lc_list){items, list->count, capacity};
  }
  list->items[list->count++] = item;
}

static struct lc_map_entry *find_entry(const lc_map *map, uint64_t key) {
  const uint64_t mask = (uint64_t)map->capacity - 1;
  uint64_t slot = (key * 0x9e3779b97f4a7c15ULL >> 32) & mask;
  while (map->entries[slot].value && map->entries[slot].key != key) {
    slot = (slot + 1) & mask;
  }
  return &map->entries[slot];
}

void *lc_map_get(const lc_map *map, uint64_t key) {
  return map->capacity ? find_entry(map, key)->value : NULL;
}

void lc_map_put(lc_map *map, lc_arena *arena, uint64_t key, void *value) {
  if (!value) {
    return;
  }
  if (2 * map->count >= map->capacity) {
    const int capacity = map->capacity ? 4 * map->capacity : 32;
    const lc_map grown = {LC_NEW(arena, struct lc_map_entry, capacity), map->count, capacity};
    if (!grown.entries) {
      return;
    }
    for (int i = 0; i < map->capacity; i++) {
      if (map->entries[i].value) {
        *find_entry(&grown, map->entries[i].key) = map->entries[i];
      }
    }
    *map = grown;
  }
  struct lc_map_entry *entry = find_entry(map, key);
  map->count += !entry->value;
  *entry = (struct lc_map_entry){key, value};
}
