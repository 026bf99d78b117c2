// The manifest and the batches are words with blanks between them. The JSON line in each is for
// loopcast, when it takes the results in.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/random.h"
#include "bundle/bundle.h"

static const char kAdvice[] = "Copy the bundle again as an archive, and keep its results file";
static const int64_t kMostElements = (int64_t)1 << 40;
enum { kMostItems = 1 << 20, kMostThreads = 1024 };

static lc_status require_hash(const char *path, const lc_text *text, const char *hash,
                              lc_error *error) {
  if (lc_hash_bytes(text->data, text->length) == strtoull(hash, NULL, 16)) {
    return LC_OK;
  }
  const char *cause = strstr(text->data, "\r\n")
                          ? "has had its line ends changed, as by a copy through Windows"
                          : "is cut short, or has been edited";
  return LC_FAIL(error, LC_INVALID, "%s %s. %s", path, cause, kAdvice);
}

static lc_status read_checked(const char *path, const char *hash, lc_text *text, lc_error *error) {
  lc_error cause;
  if (lc_read_file(path, text, &cause) != LC_OK) {
    return LC_FAIL(error, LC_INVALID, "%s. %s", cause.message, kAdvice);
  }
  return require_hash(path, text, hash, error);
}

lc_status lc_read_stored(const char *name, lc_text *text, lc_error *error) {
  char path[LC_PATH_BYTES];
  snprintf(path, sizeof path, "files/%s", name);
  return read_checked(path, name, text, error);
}

// After its first failure it gives zeros and empty words, so that it is checked only at the end.
typedef struct reader {
  char *at;
  const char *path;
  lc_arena *arena;
  lc_status status;
  lc_error *error;
} reader;

static bool require(reader *in, bool holds) {
  if (in->status == LC_OK && !holds) {
    in->status = in->arena->failed
                     ? LC_OUT_OF_MEMORY(in->error)
                     : LC_FAIL(in->error, LC_INVALID, "%s is not as loopcast writes it", in->path);
  }
  return in->status == LC_OK;
}

static void skip_line(reader *in) {
  in->at += strcspn(in->at, "\n");
  in->at += *in->at == '\n';
}

static const char *word(reader *in) {
  in->at += strspn(in->at, " \n");
  const size_t length = strcspn(in->at, " \n");
  char *copy = LC_NEW(in->arena, char, length + 1);
  if (!require(in, copy && length) || !copy) {
    return "";
  }
  in->at += length;
  return memcpy(copy, in->at - length, length);
}

static void expect(reader *in, const char *label) {
  require(in, strcmp(word(in), label) == 0);
}

static double real(reader *in) {
  const char *start = in->at;
  const double value = strtod(start, &in->at);
  return require(in, in->at != start && value >= 0) ? value : 0;
}

static int64_t whole(reader *in, int64_t least, int64_t most) {
  const char *start = in->at;
  const int64_t value = strtoll(start, &in->at, 10);
  return require(in, in->at != start && value >= least && value <= most) ? value : 0;
}

// Reads how many items follow, and makes room for them.
static void *list(reader *in, const char *label, size_t size, int *count) {
  expect(in, label);
  *count = (int)whole(in, 0, kMostItems);
  void *items = lc_arena_take(in->arena, *count + 1, size);
  *count = require(in, items != NULL) ? *count : 0;
  return items;
}

// Gives the file's length.
static size_t check_file(reader *in, const char *path, const char *hash) {
  lc_text text = {0};
  if (in->status == LC_OK) {
    in->status =
        path ? read_checked(path, hash, &text, in->error) : lc_read_stored(hash, &text, in->error);
  }
  free(text.data);
  return text.length;
}

static const char *stored(reader *in) {
  const char *name = word(in);
  check_file(in, NULL, name);
  return name;
}

static void read_tensor(reader *in, lc_bundle_tensor *tensor) {
  require(in, lc_value_type_named(word(in), &tensor->type));
  tensor->shape = list(in, "shape", sizeof *tensor->shape, &tensor->rank);
  tensor->count = 1;
  for (int i = 0; i < tensor->rank; i++) {
    tensor->shape[i] = whole(in, 0, kMostElements / (tensor->count ? tensor->count : 1));
    tensor->count *= tensor->shape[i];
  }
}

static void read_round(reader *in, const lc_batch *batch, lc_check_round *round) {
  expect(in, "tied");
  round->is_tied = whole(in, 0, 1);
  int count = 0;
  round->expected = list(in, "expected", sizeof *round->expected, &count);
  require(in, count == batch->tensor_count);
  for (int i = 0; i < count && in->status == LC_OK; i++) {
    const int64_t places = whole(in, -1, batch->tensors[i].count);
    if (places >= 0) {
      const bool is_overwritten = whole(in, 0, 1);
      round->expected[i] = (lc_expected){word(in), places, is_overwritten};
      const size_t bytes = places * (sizeof places + batch->tensors[i].type.bytes);
      require(in, check_file(in, NULL, round->expected[i].file) == bytes);
    }
  }
}

static void read_launch(reader *in, const lc_plan *plan, lc_launch *launch) {
  launch->kernel = word(in);
  for (int i = 0; i < 6; i++) {
    (i < 3 ? launch->grid : launch->block)[i % 3] = whole(in, 1, INT32_MAX);
  }
  launch->shared_bytes = whole(in, 0, INT32_MAX);
  launch->arguments = list(in, "arguments", sizeof *launch->arguments, &launch->argument_count);
  for (int i = 0; i < launch->argument_count; i++) {
    lc_kernel_argument *argument = &launch->arguments[i];
    argument->buffer = (int)whole(in, LC_SCALAR, plan->buffer_count - 1);
    argument->bytes = (int)whole(in, 1, sizeof argument->value);
    argument->value = (uint64_t)whole(in, INT64_MIN, INT64_MAX);
  }
}

static void read_plan(reader *in, const lc_batch *batch, lc_plan *plan) {
  plan->tensor_count = batch->tensor_count;
  plan->buffer_bytes = list(in, "buffers", sizeof *plan->buffer_bytes, &plan->buffer_count);
  require(in, plan->buffer_count >= plan->tensor_count);
  for (int i = 0; i < plan->buffer_count; i++) {
    plan->buffer_bytes[i] = whole(in, 0, INT64_MAX);
  }
  plan->launches = list(in, "launches", sizeof *plan->launches, &plan->launch_count);
  for (int i = 0; i < plan->launch_count; i++) {
    read_launch(in, plan, &plan->launches[i]);
  }
}

static void read_kernel(reader *in, bool is_gpu, const lc_batch *batch, lc_bundle_kernel *kernel) {
  kernel->timeout = real(in);
  kernel->code = stored(in);
  if (is_gpu) {
    kernel->arch = word(in);
    read_plan(in, batch, &kernel->plan);
    expect(in, "packing");
    kernel->packing_launches = (int)whole(in, 0, kernel->plan.launch_count);
    return;
  }
  kernel->symbol = word(in);
  kernel->packed = (int)whole(in, -1, batch->tensor_count - 1);
  if (kernel->packed >= 0) {
    kernel->packing = stored(in);
    read_tensor(in, &kernel->packed_form);
  }
}

static void read_settings(reader *in, lc_batch *batch) {
  expect(in, "threads");
  batch->threads = (int)whole(in, 0, kMostThreads);
  expect(in, "effort");
  batch->effort.rounds = (int)whole(in, 1, kMostItems);
  batch->effort.slot_seconds = real(in);
  batch->effort.contender_seconds = real(in);
  batch->effort.loser_seconds = real(in);
  batch->effort.patience_seconds = real(in);
  expect(in, "build_timeout");
  batch->build_timeout = real(in);
  expect(in, "tolerance");
  batch->tolerance = real(in);
  expect(in, "index_bound");
  batch->style.index_bound = whole(in, 0, INT64_MAX);
  expect(in, "signed");
  batch->style.is_signed = whole(in, 0, 1);
}

static lc_status read_batch(lc_bundle *bundle, lc_batch *batch, char *text, lc_error *error) {
  reader *in = &(reader){text, batch->name, &bundle->arena, LC_OK, error};
  skip_line(in);
  read_settings(in, batch);
  batch->tensors = list(in, "tensors", sizeof *batch->tensors, &batch->tensor_count);
  for (int i = 0; i < batch->tensor_count; i++) {
    read_tensor(in, &batch->tensors[i]);
  }
  batch->rounds = list(in, "rounds", sizeof *batch->rounds, &batch->round_count);
  require(in, batch->round_count > 0);
  for (int i = 0; i < batch->round_count; i++) {
    read_round(in, batch, &batch->rounds[i]);
  }
  batch->kernels = list(in, "kernels", sizeof *batch->kernels, &batch->kernel_count);
  for (int i = 0; i < batch->kernel_count; i++) {
    read_kernel(in, bundle->is_gpu, batch, &batch->kernels[i]);
  }
  if (batch->kernel_count > bundle->most_kernels) {
    bundle->most_kernels = batch->kernel_count;
  }
  return in->status;
}

// Its last line is the hash of all before.
static lc_status check_manifest(const lc_text *text, lc_error *error) {
  static const char kStart[] = "loopcast-bundle ";
  const bool is_ours = strncmp(text->data, kStart, strlen(kStart)) == 0;
  const long format = is_ours ? strtol(text->data + strlen(kStart), NULL, 10) : 0;
  if (format && format != LC_BUNDLE_FORMAT) {
    return LC_FAIL(error, LC_INVALID, "the bundle has format %ld, and this runner reads %d", format,
                   LC_BUNDLE_FORMAT);
  }
  const size_t body = text->length > LC_HASH_DIGITS ? text->length - LC_HASH_DIGITS - 1 : 0;
  return require_hash("manifest", &(lc_text){.data = text->data, .length = body}, text->data + body,
                      error);
}

static lc_status read_manifest(lc_bundle *bundle, const lc_text *text, lc_error *error) {
  LC_TRY(check_manifest(text, error));
  reader *in = &(reader){text->data, "manifest", &bundle->arena, LC_OK, error};
  skip_line(in);
  skip_line(in);
  bundle->is_gpu = strcmp(word(in), "gpu") == 0;
  bundle->machine = word(in);
  expect(in, "runner");
  for (int64_t left = whole(in, 0, kMostItems); left > 0; left--) {
    const char *hash = word(in);
    check_file(in, word(in), hash);
  }
  bundle->batches = list(in, "batches", sizeof *bundle->batches, &bundle->batch_count);
  for (int i = 0; i < bundle->batch_count && in->status == LC_OK; i++) {
    lc_batch *batch = &bundle->batches[i];
    batch->name = word(in);
    batch->series = word(in);
    LC_TRY(in->status);
    lc_text own;
    in->status = lc_read_stored(batch->name, &own, error);
    in->status = in->status == LC_OK ? read_batch(bundle, batch, own.data, error) : in->status;
    free(own.data);
  }
  return in->status;
}

lc_status lc_bundle_read(lc_bundle *bundle, lc_error *error) {
  *bundle = (lc_bundle){0};
  lc_text text;
  const lc_status status = lc_read_file("manifest", &text, error) == LC_OK
                               ? read_manifest(bundle, &text, error)
                               : LC_INVALID;
  free(text.data);
  return status;
}
