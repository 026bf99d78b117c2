#include "pieces/staging.h"

#include <string.h>

// A smaller copy is over before the other threads have heard of it.
enum { kParallelBytes = 32 << 10 };

typedef struct copy {
  lc_staging kind;
  const lc_piece_view *view;
  char *buffer;
  int64_t steps[LC_PIECE_RANK];  // The buffer's strides.
  int first;                     // The outermost dimension that is more than 1.
  int run;                       // All dimensions after this one are whole, and so contiguous.
} copy;

static copy describe(lc_staging kind, const lc_piece_view *view, char *buffer) {
  copy own = {.kind = kind, .view = view, .buffer = buffer, .run = view->rank - 1};
  int64_t step = (int64_t)view->element_bytes;
  for (int i = view->rank; i-- > 0; step *= view->sizes[i]) {
    own.steps[i] = step;
  }
  // NOLINTNEXTLINE(*ArrayBound): a rank is at most LC_PIECE_RANK.
  while (own.run > 0 && view->inside[own.run] == view->sizes[own.run] &&
         own.steps[own.run - 1] == view->strides[own.run - 1]) {
    own.run--;
  }
  while (own.first < own.run && view->sizes[own.first] == 1) {
    own.first++;
  }
  return own;
}

size_t lc_staged_bytes(const lc_piece_view *view) {
  size_t bytes = view->element_bytes;
  for (int i = 0; i < view->rank; i++) {
    bytes *= (size_t)view->sizes[i];
  }
  return bytes;
}

#define LC_ADD_AS(type)                                                  \
  for (size_t i = 0; i < bytes / sizeof(type); i++) {                    \
    ((type *)(void *)sums)[i] += ((const type *)(const void *)terms)[i]; \
  }

static void add(const lc_piece_view *view, char *restrict sums, const char *restrict terms,
                size_t bytes) {
  if (view->is_float && view->element_bytes == sizeof(float)) {
    LC_ADD_AS(float)
  } else if (view->is_float) {
    LC_ADD_AS(double)
  } else if (view->element_bytes == sizeof(uint32_t)) {
    LC_ADD_AS(uint32_t)
  } else {
    LC_ADD_AS(uint64_t)
  }
}

static void pad(const copy *own, int dimension, char *buffer) {
  const lc_piece_view *view = own->view;
  const int64_t step = own->steps[dimension];
  char *end = buffer + view->inside[dimension] * step;
  const int64_t missing = view->sizes[dimension] - view->inside[dimension];
  if (view->is_float || view->is_summed[dimension]) {
    memset(end, 0, (size_t)(missing * step));
    return;
  }
  for (int64_t i = 0; i < missing; i++) {
    memcpy(end + i * step, end - step, (size_t)step);
  }
}

static void walk(const copy *own, int dimension, char *tensor, char *buffer) {
  const lc_piece_view *view = own->view;
  const size_t bytes = (size_t)(view->inside[dimension] * own->steps[dimension]);
  if (dimension < own->run) {
    for (int64_t i = 0; i < view->inside[dimension]; i++) {
      walk(own, dimension + 1, tensor + i * view->strides[dimension],
           buffer + i * own->steps[dimension]);
    }
  } else if (own->kind == LC_STAGE_IN) {
    memcpy(buffer, tensor, bytes);
  } else if (own->kind == LC_STAGE_OUT) {
    memcpy(tensor, buffer, bytes);
  } else {
    add(view, tensor, buffer, bytes);
  }
  if (own->kind == LC_STAGE_IN && view->inside[dimension] < view->sizes[dimension]) {
    pad(own, dimension, buffer);
  }
}

// Shares are cut as a program's own loop over that dimension would be, so each stays in its cache.
static int walk_share(int number, const lc_task_group *group, void *data) {
  const copy *own = data;
  const int64_t extent = own->view->sizes[own->first];
  const int64_t share = (extent + group->count - 1) / group->count;
  for (int64_t i = number * share; i < (number + 1) * share && i < extent; i++) {
    walk(own, own->first + 1, own->view->start + i * own->view->strides[own->first],
         own->buffer + i * own->steps[own->first]);
  }
  return 0;
}

void lc_stage(lc_staging kind, const lc_piece_view *view, char *buffer,
              lc_task_launcher *launcher) {
  copy own = describe(kind, view, buffer);
  if (launcher && own.first < own.run && view->inside[own.first] == view->sizes[own.first] &&
      lc_staged_bytes(view) >= kParallelBytes) {
    launcher(walk_share, &own, 0);
  } else {
    walk(&own, own.first, view->start, buffer);
  }
}
