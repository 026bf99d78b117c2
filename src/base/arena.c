#include "base/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct lc_arena_chunk {
  lc_arena_chunk *older;
  size_t capacity;
  alignas(max_align_t) char bytes[];
};

enum { kFirstChunkBytes = 1 << 16 };

static bool grow(lc_arena *arena, size_t needed) {
  const size_t doubled = arena->chunk ? 2 * arena->chunk->capacity : kFirstChunkBytes;
  const size_t capacity = needed > doubled ? needed : doubled;
  lc_arena_chunk *chunk = malloc(sizeof *chunk + capacity);
  if (!chunk) {
    return false;
  }
  chunk->older = arena->chunk;
  chunk->capacity = capacity;
  arena->chunk = chunk;
  arena->used = 0;
  return true;
}

void *lc_arena_take(lc_arena *arena, size_t count, size_t size) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4) {
    arena->failed = true;
    return NULL;
  }
  bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
  if ((!arena->chunk || bytes > arena->chunk->capacity - arena->used) && !grow(arena, bytes)) {
    arena->failed = true;
    return NULL;
  }
  char *memory = arena->chunk->bytes + arena->used;
  arena->used += bytes;
  return memset(memory, 0, bytes);
}

const char *lc_arena_copy_text(lc_arena *arena, const char *text) {
  const size_t size = text ? strlen(text) + 1 : 0;
  char *copy = size ? lc_arena_take(arena, size, 1) : NULL;
  return copy ? memcpy(copy, text, size) : "";
}

static void free_chunks(lc_arena_chunk *chunk) {
  while (chunk) {
    lc_arena_chunk *older = chunk->older;
    free(chunk);
    chunk = older;
  }
}

void lc_arena_reset(lc_arena *arena) {
  if (arena->chunk) {
    free_chunks(arena->chunk->older);
    arena->chunk->older = NULL;
  }
  arena->used = 0;
  arena->failed = false;
}

void lc_arena_release(lc_arena *arena) {
  free_chunks(arena->chunk);
  *arena = (lc_arena){0};
}
