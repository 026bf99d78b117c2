#include <string.h>

#include "pieces/staging.h"

typedef struct operand {
  lc_dl_tensor piece;  // As a program sees it.
  int64_t strides[LC_PIECE_RANK];
  char *data;
  lc_piece_view view;
  // For each dimension, the axis whose pieces cut it; or -1.
  int axes[LC_PIECE_RANK];
  char *buffer;
  size_t buffer_bytes;
  lc_piece_view staged;  // What an input's buffer holds.
} operand;

typedef struct run {
  const lc_pieces *pieces;
  lc_task_launcher *launcher;
  int64_t extents[LC_PIECE_AXES];
  int64_t counts[LC_PIECE_AXES][LC_PIECE_SIZES];
  // Of the present piece.
  int64_t starts[LC_PIECE_AXES];
  int64_t sizes[LC_PIECE_AXES];
  lc_packed_value arguments[LC_PIECE_OPERANDS];
  operand *operands;
} run;

static int fail(const run *state, const char *kind, const char *message) {
  state->pieces->raise(kind, message);
  return -1;
}

static bool is_dense(const lc_dl_tensor *tensor) {
  int64_t stride = 1;
  for (int i = tensor->rank; tensor->strides && i-- > 0; stride *= tensor->shape[i]) {
    if (tensor->shape[i] > 1 && stride && tensor->strides[i] != stride) {
      return false;
    }
  }
  return true;
}

// The programs check its type and its fixed sizes.
static int open_operand(run *state, int number, const lc_dl_tensor *tensor) {
  const lc_piece_operand *plan = &state->pieces->operands[number];
  operand *own = &state->operands[number];
  if (!tensor || tensor->rank != plan->rank || tensor->device_type != LC_DL_CPU ||
      !is_dense(tensor)) {
    return fail(state, "TypeError", "An argument is no contiguous tensor of the right rank.");
  }
  own->data = (char *)tensor->data + tensor->byte_offset;
  own->piece = *tensor;
  own->piece.shape = own->view.sizes;
  own->piece.strides = own->strides;
  own->piece.byte_offset = 0;
  own->view.rank = plan->rank;
  own->view.element_bytes = (size_t)(tensor->bits + 7) / 8;
  own->view.is_float = tensor->type_code == LC_DL_FLOAT;
  int64_t joined = 1;
  for (int i = 0; i < plan->rank; i++) {
    const bool is_joined = plan->axes[i] == LC_JOINED_DIMENSION;
    const int axis = own->axes[i] = is_joined ? -1 : plan->axes[i] - 1;
    const int64_t extent = joined * tensor->shape[i];
    own->view.sizes[i] = own->view.inside[i] = is_joined ? 1 : extent;
    joined = is_joined ? extent : 1;
    if (axis >= 0 && state->extents[axis] >= 0 && state->extents[axis] != extent) {
      return fail(state, "ValueError", "Sizes that must be equal differ among the arguments.");
    }
    if (axis >= 0) {
      state->extents[axis] = extent;
      own->view.is_summed[i] = state->pieces->axes[axis].is_summed;
    }
  }
  int64_t stride = (int64_t)own->view.element_bytes;
  for (int i = plan->rank; i-- > 0; stride *= own->view.sizes[i]) {
    own->view.strides[i] = stride;
  }
  state->arguments[number] = (lc_packed_value){LC_DL_TENSOR_POINTER, 0, {&own->piece}};
  return 0;
}

static void aim(const run *state, operand *own) {
  lc_piece_view *view = &own->view;
  view->start = own->data;
  for (int i = 0; i < view->rank; i++) {
    const int axis = own->axes[i];
    if (axis >= 0) {
      const int64_t left = state->extents[axis] - state->starts[axis];
      view->start += state->starts[axis] * view->strides[i];
      view->sizes[i] = state->sizes[axis];
      view->inside[i] = left < view->sizes[i] ? left : view->sizes[i];
    }
  }
}

static void release(const lc_pieces *pieces, const operand *own) {
  if (own->buffer) {
    (*pieces->release)(LC_DL_CPU, 0, own->buffer);
  }
}

static bool reserve(const lc_pieces *pieces, operand *own) {
  const size_t bytes = lc_staged_bytes(&own->view) + 1;
  if (bytes > own->buffer_bytes) {
    release(pieces, own);
    own->buffer = (*pieces->allocate)(LC_DL_CPU, 0, bytes, LC_DL_INT, 8);
    own->buffer_bytes = bytes;
  }
  return own->buffer != NULL;
}

// Whether a program can use the piece where it lies.
static bool is_usable(const lc_piece_view *view, bool is_strided) {
  int64_t stride = (int64_t)view->element_bytes;
  for (int i = view->rank; i-- > 0; stride *= view->sizes[i]) {
    if (view->inside[i] < view->sizes[i] ||
        (!is_strided && view->sizes[i] > 1 && view->strides[i] != stride)) {
      return false;
    }
  }
  return true;
}

static void point(operand *own, bool is_in_place) {
  const lc_piece_view *view = &own->view;
  own->piece.data = is_in_place ? view->start : own->buffer;
  int64_t stride = 1;
  for (int i = view->rank; i-- > 0; stride *= view->sizes[i]) {
    own->strides[i] = is_in_place ? view->strides[i] / (int64_t)view->element_bytes : stride;
  }
}

static bool is_staged(const operand *own) {
  return own->staged.start == own->view.start &&
         !memcmp(own->staged.sizes, own->view.sizes, sizeof own->view.sizes);
}

static int run_piece(run *state, int program, bool adds) {
  const lc_pieces *pieces = state->pieces;
  for (int i = 0; i < pieces->operand_count; i++) {
    operand *own = &state->operands[i];
    const bool is_result = pieces->operands[i].is_result;
    if (!own->view.rank) {
      continue;
    }
    aim(state, own);
    const bool is_in_place =
        is_usable(&own->view, pieces->operands[i].is_strided) && !(is_result && adds);
    if (!is_in_place && !reserve(pieces, own)) {
      return fail(state, "MemoryError", "There is no memory for a piece of a tensor.");
    }
    if (!is_in_place && !is_result && !is_staged(own)) {
      lc_stage(LC_STAGE_IN, &own->view, own->buffer, state->launcher);
      own->staged = own->view;
    }
    point(own, is_in_place);
  }
  lc_packed_value nothing = {0};
  if (pieces->programs[program](NULL, state->arguments, pieces->operand_count, &nothing)) {
    return -1;
  }
  for (int i = 0; i < pieces->operand_count; i++) {
    const operand *own = &state->operands[i];
    if (pieces->operands[i].is_result && own->piece.data == own->buffer) {
      lc_stage(adds ? LC_ADD_OUT : LC_STAGE_OUT, &own->view, own->buffer, state->launcher);
    }
  }
  return 0;
}

// `program` numbers the sizes along the earlier axes. With `adds`, the results hold partial sums.
static int run_axis(run *state, int axis, int program, bool adds) {
  if (axis == state->pieces->axis_count || axis == LC_PIECE_AXES) {
    return run_piece(state, program, adds);
  }
  const lc_piece_axis *own = &state->pieces->axes[axis];
  state->starts[axis] = 0;
  for (int level = own->count; level-- > 0;) {
    state->sizes[axis] = own->sizes[level];
    for (int64_t left = state->counts[axis][level]; left > 0; left--) {
      const bool has_sums = adds || (own->is_summed && state->starts[axis]);
      if (run_axis(state, axis + 1, program * own->count + level, has_sums)) {
        return -1;
      }
      state->starts[axis] += own->sizes[level];
    }
  }
  return 0;
}

// A sum of no terms has no piece.
static void clear_results(const run *state) {
  for (int i = 0; i < state->pieces->operand_count; i++) {
    const operand *own = &state->operands[i];
    if (state->pieces->operands[i].is_result && lc_staged_bytes(&own->view)) {
      memset(own->data, 0, lc_staged_bytes(&own->view));
    }
  }
}

static int open_run(run *state, const lc_packed_value *arguments, int32_t count) {
  const lc_pieces *pieces = state->pieces;
  for (int axis = 0; axis < pieces->axis_count; axis++) {
    state->extents[axis] = -1;
  }
  for (int i = 0; i < pieces->operand_count; i++) {
    const lc_piece_operand *plan = &pieces->operands[i];
    if (plan->argument >= count) {
      return fail(state, "TypeError", "The kernel has too few arguments.");
    }
    state->arguments[i] = arguments[plan->argument];
    if (plan->rank && open_operand(state, i, lc_tensor_in(&arguments[plan->argument]))) {
      return -1;
    }
  }
  for (int axis = 0; axis < pieces->axis_count; axis++) {
    lc_cover(&pieces->axes[axis], state->extents[axis], state->counts[axis]);
    if (pieces->axes[axis].is_summed && !state->extents[axis]) {
      clear_results(state);
    }
  }
  return 0;
}

int lc_run_pieces(const lc_pieces *pieces, const lc_packed_value *arguments, int32_t count) {
  operand operands[LC_PIECE_OPERANDS];
  memset(operands, 0, (size_t)pieces->operand_count * sizeof *operands);
  run state = {.pieces = pieces, .operands = operands};
  state.launcher = pieces->launcher ? *pieces->launcher : NULL;
  const int status = open_run(&state, arguments, count) ? -1 : run_axis(&state, 0, 0, false);
  for (int i = 0; i < pieces->operand_count; i++) {
    release(pieces, &operands[i]);
  }
  return status;
}
