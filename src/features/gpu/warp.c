// What one request of a warp touches. Fused and split loops make that irregular, so the lanes'
// addresses are worked out one by one, at a few fixed points of the other loops.
#include "base/random.h"
#include "features/gpu/analysis.h"

enum { kSamples = 3, kWordBytes = 4, kTileRows = 8 };

typedef struct warp {
  int lanes;
  lc_loop_set threads;
  int32_t places[LC_MAX_DEPTH][LC_MAX_WARP];  // Of each lane, in the thread loops.
  int64_t point[LC_MAX_DEPTH];                // In the others.
} warp;

static void add_atom(const warp *state, const lc_term *term, int lanes, int64_t *sums);

// Evaluates the index for each lane. What does not depend on the thread is worked out once.
static void evaluate(const warp *state, lc_index index, int lanes, int64_t *values) {
  int64_t common = index.constant;
  memset(values, 0, lanes * sizeof *values);
  for (const lc_term *term = index.terms; index.count-- > 0; term++) {
    if (lanes > 1 && (lc_index_loops(lc_index_of_term(term)) & state->threads)) {
      add_atom(state, term, lanes, values);
    } else {
      add_atom(state, term, 1, &common);
    }
  }
  for (int lane = 0; lane < lanes; lane++) {
    values[lane] += common;
  }
}

static void add_atom(const warp *state, const lc_term *term, int lanes, int64_t *sums) {
  if (term->loop) {
    const int depth = term->loop->depth;
    const bool is_thread = state->threads & lc_loop_bit(term->loop);
    for (int lane = 0; lane < lanes; lane++) {
      // NOLINTNEXTLINE(*ArrayBound): no index names the root, whose depth is -1.
      sums[lane] += term->scale * (is_thread ? state->places[depth][lane] : state->point[depth]);
    }
    return;
  }
  int64_t inner[LC_MAX_WARP];
  evaluate(state, term->inner, lanes, inner);
  for (int lane = 0; lane < lanes; lane++) {
    // An index that depends on data may fall anywhere.
    const int64_t value =
        term->atom == LC_ATOM_UNKNOWN ? (int64_t)(lc_hash_mix(0, inner[lane]) >> 4) : inner[lane];
    sums[lane] +=
        term->scale * (term->atom == LC_ATOM_QUOTIENT ? lc_floor_div(value, term->divisor)
                                                      : lc_floor_mod(value, term->divisor));
  }
}

// The first sample is at the origin, where a guard lets most through.
static int64_t sample_below(int sample, int salt, int64_t bound) {
  return sample && bound > 1 ? (int64_t)(lc_hash_mix(sample, salt) % (uint64_t)bound) : 0;
}

static void place_warp(warp *state, const lc_gpu_analysis *analysis, const lc_node *node,
                       int sample, bool is_vector) {
  const lc_gpu_block *block = &analysis->blocks[node->id];
  const lc_gpu_kernel *kernel = block->kernel;
  const int64_t threads = (int64_t)lc_fmin(kernel->threads, INT32_MAX);
  const int64_t size = (int64_t)analysis->device->warp_size;
  const int64_t first = size * sample_below(sample, LC_MAX_DEPTH, threads / size);
  state->lanes = (int)lc_min(size, threads - first);
  state->threads = block->threads;
  const double below[] = {1, kernel->sides[0], kernel->sides[0] * kernel->sides[1]};
  double strides[3] = {below[0], below[1], below[2]};
  LC_FOR_ENCLOSING(loop, node) {
    const lc_loop_set bit = lc_loop_bit(loop);
    const bool starts_vector = is_vector && (block->lanes & bit);
    state->point[loop->depth] =
        starts_vector ? 0 : sample_below(sample, loop->depth, loop->loop.extent);
    if (block->threads & bit) {
      double *stride = &strides[loop->loop.kind - LC_LOOP_THREAD_X];
      const uint32_t step = (uint32_t)lc_fmin(*stride, INT32_MAX);
      const uint32_t extent = (uint32_t)lc_max(lc_min(loop->loop.extent, INT32_MAX), 1);
      for (int lane = 0; lane < state->lanes; lane++) {
        state->places[loop->depth][lane] = (int32_t)((uint32_t)(first + lane) / step % extent);
      }
      *stride *= extent;
    }
  }
}

// Gives the number of lanes that get past the block's guards, and the offsets of their bytes.
static int find_offsets(const warp *state, const lc_access *access, int64_t *offsets) {
  int64_t addresses[LC_MAX_WARP];
  bool is_off[LC_MAX_WARP] = {0};
  for (const lc_guard *guard = access->block->block.guards; guard; guard = guard->next) {
    evaluate(state, guard->index, state->lanes, addresses);
    for (int lane = 0; lane < state->lanes; lane++) {
      is_off[lane] |= addresses[lane] >= 0;
    }
  }
  evaluate(state, access->address, state->lanes, addresses);
  int count = 0;
  for (int lane = 0; lane < state->lanes; lane++) {
    // Whole pages are added, as a padded read may start before the buffer.
    const int64_t place = (addresses[lane] + ((int64_t)1 << 40)) & (((int64_t)1 << 56) - 1);
    offsets[count] = place * lc_dtypes[access->buffer->dtype].bytes;
    count += !is_off[lane];
  }
  return count;
}

// Lanes mostly come in order, which suits an insertion sort.
static int sort_distinct(int64_t *values, int count) {
  int kept = 0;
  for (int i = 0; i < count; i++) {
    const int64_t value = values[i];
    int place = kept;
    while (place > 0 && values[place - 1] > value) {
      place--;
    }
    if (place == 0 || values[place - 1] != value) {
      memmove(values + place + 1, values + place, (kept++ - place) * sizeof *values);
      values[place] = value;
    }
  }
  return kept;
}

static int count_units(const int64_t *offsets, int count, int bytes, int unit) {
  int units = 0;
  int64_t last = -1;
  for (int i = 0; i < count; i++) {
    const int64_t end = (offsets[i] + bytes - 1) / unit;
    units += (int)(end - lc_max(offsets[i] / unit - 1, last));
    last = end;
  }
  return units;
}

static void add_bank_passes(int64_t *offsets, int count, int bytes, lc_gpu_request *sum) {
  int words_in_bank[LC_BANKS] = {0};
  int most = 0;
  int words = 0;
  int64_t last = -1;
  count = sort_distinct(offsets, count);
  for (int i = 0; i < count; i++) {
    const int64_t end = (offsets[i] + bytes - 1) / kWordBytes;
    for (int64_t word = lc_max(offsets[i] / kWordBytes, last + 1); word <= end; word++, words++) {
      most = (int)lc_max(most, ++words_in_bank[word % LC_BANKS]);
    }
    last = end;
  }
  const int least = (words + LC_BANKS - 1) / LC_BANKS;
  sum->passes += most;
  sum->least_passes += least;
  sum->words += words;
}

// As TVM does it. A row that is no multiple of eight runs long shares its number with the next.
static int64_t swizzled(const lc_buffer *buffer, int64_t offset) {
  enum { kRunElements = 8, kRuns = 8 };
  const int64_t run_bytes = (int64_t)kRunElements * lc_dtypes[buffer->dtype].bytes;
  const int64_t runs = lc_max(buffer->stored_shape[buffer->rank - 1] / kRunElements, 1);
  const int64_t row = offset / run_bytes / runs % kRuns;
  return (offset / run_bytes ^ (runs % kRuns ? row / 2 : row)) * run_bytes + offset % run_bytes;
}

static void add_request(const lc_buffer *buffer, int64_t *offsets, int count, int bytes,
                        lc_gpu_request *sum) {
  for (int i = 0; buffer->is_swizzled && buffer->rank && i < count; i++) {
    offsets[i] = swizzled(buffer, offsets[i]);
  }
  sum->lanes += count;
  if (buffer->scope == LC_SCOPE_SHARED) {  // A wave of 64 goes through the banks in halves.
    for (int first = 0; first < count; first += LC_BANKS) {
      add_bank_passes(offsets + first, (int)lc_min(count - first, LC_BANKS), bytes, sum);
    }
  } else {
    count = sort_distinct(offsets, count);
    sum->sectors += count_units(offsets, count, bytes, LC_SECTOR_BYTES);
    sum->lines += count_units(offsets, count, bytes, LC_LINE_BYTES);
    sum->words += count_units(offsets, count, bytes, kWordBytes);
  }
}

static lc_gpu_request scaled(lc_gpu_request sum, double width, double scale) {
  return (lc_gpu_request){width,
                          scale * sum.lanes,
                          scale * sum.sectors,
                          scale * sum.lines,
                          scale * sum.passes,
                          scale * sum.least_passes,
                          scale * sum.words};
}

// A warp moves a tensor core's tile in pieces of eight rows.
static lc_gpu_request sample_tile(const lc_gpu *device, const lc_access *access) {
  const lc_buffer *buffer = access->buffer;
  const int element_bytes = lc_dtypes[buffer->dtype].bytes;
  const int bytes = buffer->scope == LC_SCOPE_SHARED ? LC_WIDEST_ACCESS : LC_SECTOR_BYTES;
  int64_t offsets[kTileRows];
  for (int row = 0; row < kTileRows; row++) {
    offsets[row] = row * lc_min(buffer->stored_shape[buffer->rank - 1], INT32_MAX) * element_bytes;
  }
  lc_gpu_request sum = {0};
  add_request(buffer, offsets, kTileRows, bytes, &sum);
  const double elements = lc_access_elements(access);
  lc_gpu_request request =
      scaled(sum, elements / device->warp_size, elements * element_bytes / (kTileRows * bytes));
  request.lanes = device->warp_size;
  return request;
}

lc_gpu_request lc_gpu_sample_requests(const lc_gpu_analysis *analysis, const lc_access *access,
                                      int width) {
  if (access->tile && access->buffer->rank > 0) {
    return sample_tile(analysis->device, access);
  }
  const int bytes = width * lc_dtypes[access->buffer->dtype].bytes;
  lc_gpu_request sum = {0};
  int taken = 0;
  warp state;
  for (int sample = 0; sample < kSamples; sample++) {
    int64_t offsets[LC_MAX_WARP];
    place_warp(&state, analysis, access->block, sample, width > 1);
    const int count = find_offsets(&state, access, offsets);
    for (int i = 0; i < count; i++) {
      offsets[i] -= offsets[i] % bytes;
    }
    add_request(access->buffer, offsets, count, bytes, &sum);
    taken += count > 0;
  }
  return scaled(sum, width, 1.0 / (double)lc_max(taken, 1));
}
