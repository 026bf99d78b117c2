// TVM shrinks each of a program's own buffers to what one iteration of the loop around its uses
// touches. That decides strides, and whether a tile stays in cache; so addresses follow it.
#include "base/numbers.h"
#include "base/random.h"
#include "nest/passes.h"

static lc_node *common_loop(lc_node *a, lc_node *b) {
  while (a != b) {
    if (a->depth > b->depth) {
      a = a->parent;
    } else {
      b = b->parent;
    }
  }
  return a;
}

// The loops whose iterations keep their elements side by side in the buffer. TVM lifts a thread
// binding out of whatever holds it, so a thread's own buffer spans none.
static lc_loop_set spanned_loops(const lc_buffer *buffer, const lc_node *user) {
  lc_loop_set loops = lc_loops_from(buffer->home->depth + 1);
  for (const lc_node *loop = buffer->home; loop->parent; loop = loop->parent) {
    if (buffer->scope == LC_SCOPE_SHARED && loop->loop.kind >= LC_LOOP_THREAD_X) {
      loops |= lc_loop_bit(loop);
    }
  }
  LC_FOR_ENCLOSING(loop, user) {
    if (buffer->scope == LC_SCOPE_LOCAL && lc_is_thread(loop->loop.kind)) {
      loops &= ~lc_loop_bit(loop);
    }
  }
  return loops;
}

// Removes the terms that stay fixed over `spanned`, and gives their hash.
static uint64_t drop_origin(lc_arena *arena, lc_index *index, lc_loop_set spanned) {
  lc_term *kept = LC_NEW(arena, lc_term, index->count);
  int count = 0;
  uint64_t origin = 0;
  for (int i = 0; kept && i < index->count; i++) {
    const lc_term *term = &index->terms[i];
    if (term->atom == LC_ATOM_UNKNOWN || (lc_index_loops(lc_index_of_term(term)) & spanned)) {
      kept[count++] = *term;
    } else {
      origin += lc_index_hash(lc_index_of_term(term));
    }
  }
  *index = (lc_index){index->constant, kept, count};
  return origin;
}

// TVM spells one origin in several ways after fusing loops, so this compares values at a few
// points.
static bool is_same_origin(const lc_buffer *buffer, const lc_index *places, int dimension,
                           int other) {
  enum { kPoints = 8 };
  const lc_access *accesses[] = {buffer->accesses.items[0], buffer->accesses.items[other]};
  const lc_index kept[] = {places[dimension], places[other * buffer->rank + dimension]};
  for (int point = 0; point < kPoints; point++) {
    int64_t origins[2];
    for (int i = 0; i < 2; i++) {
      lc_interval box[LC_MAX_DEPTH];
      LC_FOR_ENCLOSING(loop, accesses[i]->block) {
        const int64_t value =
            (int64_t)(lc_hash_mix(point, loop->depth) % lc_max(loop->loop.extent, 1));
        box[loop->depth] = (lc_interval){value, value};
      }
      origins[i] = lc_index_range_within(accesses[i]->indices[dimension], box).low -
                   lc_index_range_within(kept[i], box).low;
    }
    if (origins[0] != origins[1]) {
      return false;
    }
  }
  return true;
}

// `places` has a row of indices for each access, and gets this dimension's column shrunk.
static int64_t shrink_dimension(lc_arena *arena, const lc_buffer *buffer, int dimension,
                                lc_index *places) {
  lc_interval hull = {INT64_MAX, INT64_MIN};
  uint64_t first_origin = 0;
  bool origins_agree = true;
  // A guarded copy goes past the tile only where its guard fails, so unguarded accesses tell the
  // size better.
  bool has_plain_access = false;
  for (int i = 0; i < buffer->accesses.count; i++) {
    has_plain_access |= !((const lc_access *)buffer->accesses.items[i])->guards;
  }
  for (int i = 0; i < buffer->accesses.count; i++) {
    const lc_access *access = buffer->accesses.items[i];
    lc_index *place = &places[i * buffer->rank + dimension];
    const uint64_t origin = drop_origin(arena, place, spanned_loops(buffer, access->block));
    first_origin = i ? first_origin : origin;
    origins_agree &= origin == first_origin || is_same_origin(buffer, places, dimension, i);
    if (access->guards && has_plain_access && buffer->scope == LC_SCOPE_SHARED) {
      continue;
    }
    const lc_interval range = lc_index_range(*place);
    hull.low = lc_min(hull.low, range.low);
    hull.high = lc_max(hull.high, range.high + (access->tile ? access->tile[dimension] - 1 : 0));
  }
  if (origins_agree) {
    return lc_min(hull.high - hull.low + 1, buffer->shape[dimension]);
  }
  for (int i = 0; i < buffer->accesses.count; i++) {
    const lc_access *access = buffer->accesses.items[i];
    places[i * buffer->rank + dimension] = access->indices[dimension];
  }
  return buffer->shape[dimension];
}

static void lay_out(lc_nest *nest, lc_buffer *buffer) {
  lc_arena *arena = &nest->arena;
  const int rank = buffer->rank;
  const bool is_own = buffer->scope != LC_SCOPE_PARAMETER;
  lc_index *places = LC_NEW(arena, lc_index, (size_t)buffer->accesses.count * rank);
  buffer->stored_shape = LC_NEW(arena, int64_t, rank);
  if (arena->failed) {
    return;
  }
  buffer->home = &nest->root;
  for (int i = 0; i < buffer->accesses.count; i++) {
    lc_access *access = buffer->accesses.items[i];
    if (is_own) {
      buffer->home = i ? common_loop(buffer->home, access->block->parent) : access->block->parent;
    }
    for (int dimension = 0; dimension < rank; dimension++) {
      places[i * rank + dimension] = access->indices[dimension];
      access->loops |= lc_index_loops(access->indices[dimension]);
    }
  }
  buffer->stored_elements = 1;
  for (int dimension = 0; dimension < rank; dimension++) {
    buffer->stored_shape[dimension] =
        is_own ? shrink_dimension(arena, buffer, dimension, places) : buffer->shape[dimension];
    if (is_own && buffer->row_factor && dimension == rank - 1) {
      int64_t *row = &buffer->stored_shape[dimension];
      const int64_t padding = lc_floor_mod(buffer->row_offset - *row, buffer->row_factor);
      *row += buffer->stored_elements < LC_INDEX_LIMIT >> 20 ? padding : 0;
    }
    buffer->stored_elements *= buffer->stored_shape[dimension];
  }
  for (int i = 0; i < buffer->accesses.count; i++) {
    lc_access *access = buffer->accesses.items[i];
    access->address = lc_flatten(arena, &places[(size_t)i * rank], buffer->stored_shape, rank);
    access->address_loops = lc_index_loops(access->address);
  }
}

void lc_lay_out_buffers(lc_nest *nest) {
  for (int i = 0; i < nest->buffers.count; i++) {
    lay_out(nest, nest->buffers.items[i]);
  }
}
