#include "runtime/sorting.h"

#include <string.h>

#include "runtime/call.h"

typedef struct sorted_item {
  uint64_t key;  // Rises in the wanted order.
  int64_t place;
} sorted_item;

typedef struct sorting_job {
  const lc_dl_tensor *input;
  const lc_dl_tensor *values;  // Either may be NULL. Their extent says how many are kept.
  const lc_dl_tensor *places;
  int64_t axis;
  bool is_rising;
} sorting_job;

static char *element_at(const lc_dl_tensor *tensor, int64_t index) {
  return (char *)tensor->data + tensor->byte_offset + (size_t)index * lc_element_bytes(tensor);
}

// A float's bits are a sign and a magnitude, whatever its width.
static uint64_t key_of(const lc_dl_tensor *tensor, int64_t index) {
  const size_t bytes = lc_element_bytes(tensor);
  const uint64_t sign = UINT64_C(1) << (8 * bytes - 1);
  uint64_t bits = 0;
  memcpy(&bits, element_at(tensor, index), bytes);
  if (tensor->type_code == LC_DL_FLOAT || tensor->type_code == LC_DL_BFLOAT) {
    return bits & sign ? sign - (bits ^ sign) : sign + bits;
  }
  return tensor->type_code == LC_DL_INT ? bits ^ sign : bits;
}

static bool comes_before(sorted_item a, sorted_item b) {
  return a.key != b.key ? a.key < b.key : a.place < b.place;
}

// Puts the item into a heap's free slot, or below it. The heap's root comes last.
static void sift_down(sorted_item *heap, int64_t count, int64_t slot, sorted_item item) {
  for (int64_t child = 2 * slot + 1; child < count; child = 2 * slot + 1) {
    child += child + 1 < count && comes_before(heap[child], heap[child + 1]);
    if (!comes_before(item, heap[child])) {
      break;
    }
    heap[slot] = heap[child];
    slot = child;
  }
  heap[slot] = item;
}

// Leaves the first `kept` of a line in `heap`, in their order.
static void select_first(const sorting_job *job, int64_t start, int64_t step, sorted_item *heap,
                         int64_t kept) {
  const uint64_t flip = job->is_rising ? 0 : UINT64_MAX;
  for (int64_t i = kept; i-- > 0;) {
    sift_down(heap, kept, i, (sorted_item){key_of(job->input, start + i * step) ^ flip, i});
  }
  for (int64_t i = kept; i < job->input->shape[job->axis]; i++) {
    const sorted_item item = {key_of(job->input, start + i * step) ^ flip, i};
    if (comes_before(item, heap[0])) {
      sift_down(heap, kept, 0, item);
    }
  }
  for (int64_t left = kept - 1; left > 0; left--) {
    const sorted_item last = heap[0];
    sift_down(heap, left, 0, heap[left]);
    heap[left] = last;
  }
}

static void store_place(const lc_dl_tensor *places, int64_t index, int64_t place) {
  void *element = element_at(places, index);
  if (places->type_code != LC_DL_FLOAT) {
    memcpy(element, &place, lc_element_bytes(places));
  } else if (places->bits == 32) {
    *(float *)element = (float)place;
  } else {
    *(double *)element = (double)place;
  }
}

static int run_sorting(sorting_job job) {
  const lc_dl_tensor *result = job.values ? job.values : job.places;
  if (!job.input || !result) {
    TVMFFIErrorSetRaisedFromCStr("TypeError", "Only tensors can be sorted.");
    return -1;
  }
  job.axis += job.axis < 0 ? job.input->rank : 0;
  const int64_t extent = job.input->shape[job.axis];
  const int64_t room = result->shape[job.axis];
  const int64_t kept = room < extent ? room : extent;
  int64_t outer = 1;
  int64_t inner = 1;
  for (int i = 0; i < job.input->rank; i++) {
    outer *= i < job.axis ? job.input->shape[i] : 1;
    inner *= i > job.axis ? job.input->shape[i] : 1;
  }
  sorted_item *heap = lc_take_scratch((size_t)kept * sizeof *heap);
  if (!heap) {
    return -1;
  }
  for (int64_t line = 0; kept && line < outer * inner; line++) {
    const int64_t start = line / inner * extent * inner + line % inner;
    select_first(&job, start, inner, heap, kept);
    for (int64_t i = 0; i < kept; i++) {
      const int64_t index = (line / inner * room + i) * inner + line % inner;
      if (job.values) {
        memcpy(element_at(job.values, index), element_at(job.input, start + heap[i].place * inner),
               lc_element_bytes(job.input));
      }
      if (job.places) {
        store_place(job.places, index, heap[i].place);
      }
    }
  }
  lc_give_scratch(heap);
  return 0;
}

static const lc_dl_tensor *sorted_tensor(const lc_packed_value *value) {
  return value->type_index == LC_DL_TENSOR_POINTER ? value->pointer : NULL;
}

// (input, values, axis, is rising)
static int sort_values(void *self, const lc_packed_value *given, int32_t count,
                       lc_packed_value *result) {
  (void)self;
  (void)count;
  (void)result;
  return run_sorting((sorting_job){sorted_tensor(&given[0]), sorted_tensor(&given[1]), NULL,
                                   given[2].integer, given[3].integer});
}

// (input, places, axis, is rising)
static int sort_places(void *self, const lc_packed_value *given, int32_t count,
                       lc_packed_value *result) {
  (void)self;
  (void)count;
  (void)result;
  return run_sorting((sorting_job){sorted_tensor(&given[0]), NULL, sorted_tensor(&given[1]),
                                   given[2].integer, given[3].integer});
}

// (input, one or two results, k, axis, "both" or "values" or "indices", is rising)
static int sort_first(void *self, const lc_packed_value *given, int32_t count,
                      lc_packed_value *result) {
  (void)self;
  (void)result;
  const char *wanted = given[count - 2].pointer;
  return run_sorting((sorting_job){
      .input = sorted_tensor(&given[0]),
      .values = strcmp(wanted, "indices") != 0 ? sorted_tensor(&given[1]) : NULL,
      .places = strcmp(wanted, "values") != 0 ? sorted_tensor(&given[count - 5]) : NULL,
      .axis = given[count - 3].integer,
      .is_rising = given[count - 1].integer});
}

lc_packed_function *lc_sorting_function(const char *name) {
  return !strcmp(name, "tvm.contrib.sort.sort")      ? sort_values
         : !strcmp(name, "tvm.contrib.sort.argsort") ? sort_places
         : !strcmp(name, "tvm.contrib.sort.topk")    ? sort_first
                                                     : NULL;
}
