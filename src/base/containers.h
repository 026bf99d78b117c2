// A list and a map of pointers, in an arena. Zeroed structs are empty. When memory runs out an
// insertion is dropped, which the arena's `failed` records.
#ifndef LOOPCAST_BASE_CONTAINERS_H
#define LOOPCAST_BASE_CONTAINERS_H

#include <stdint.h>

#include "base/arena.h"

typedef struct lc_list {
  void **items;
  int count;
  int capacity;
} lc_list;

void lc_list_push(lc_list *list, lc_arena *arena, void *item);

typedef struct lc_map {
  struct lc_map_entry *entries;
  int count;
  int capacity;
} lc_map;

// NULL if the key is absent.
void *lc_map_get(const lc_map *map, uint64_t key);
// Replaces any earlier value. A NULL value is ignored.
void lc_map_put(lc_map *map, lc_arena *arena, uint64_t key, void *value);

#endif
