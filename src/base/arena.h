// Memory that is given out piece by piece and taken back all at once.
#ifndef LOOPCAST_BASE_ARENA_H
#define LOOPCAST_BASE_ARENA_H

#include <stdbool.h>
#include <stddef.h>

typedef struct lc_arena_chunk lc_arena_chunk;

// A zeroed struct is an empty arena. Not thread-safe.
typedef struct lc_arena {
  lc_arena_chunk *chunk;
  size_t used;
  bool failed;  // Stays set until a reset, so that a long computation can check once.
} lc_arena;

// Zeroed memory, aligned for any type; or NULL, with `failed` set.
void *lc_arena_take(lc_arena *arena, size_t count, size_t size);
#define LC_NEW(arena, type, count) ((type *)lc_arena_take(arena, count, sizeof(type)))

// NULL gives "".
const char *lc_arena_copy_text(lc_arena *arena, const char *text);

// Takes everything back, and keeps the largest chunk for reuse.
void lc_arena_reset(lc_arena *arena);
void lc_arena_release(lc_arena *arena);

#endif
