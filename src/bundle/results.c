// The results only grow, by one line for each batch: a hash of the rest of the line, the batch, its
// winner, and JSON. So a kill or a bad copy costs only the lines that it damages, and their batches
// are measured again.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/error.h"
#include "base/random.h"
#include "bundle/bundle.h"

static const char kPath[] = "results";

static lc_status mark(lc_bundle *bundle, const char *entry, lc_error *error) {
  for (lc_batch *batch = bundle->batches; batch < bundle->batches + bundle->batch_count; batch++) {
    const size_t length = strlen(batch->name);
    if (strncmp(entry, batch->name, length) == 0) {
      const long winner = strtol(entry + length, NULL, 10);
      if (!batch->is_measured) {
        batch->winner = winner >= 0 && winner < batch->kernel_count ? (int)winner : -1;
      }
      batch->is_measured = true;
      return LC_OK;
    }
  }
  return LC_FAIL(error, LC_INVALID,
                 "the file %s belongs to another bundle, or to a later round of this one. Move it "
                 "away, or copy that bundle here",
                 kPath);
}

lc_status lc_results_read(lc_bundle *bundle, int *damaged, lc_error *error) {
  lc_text text;
  lc_status status = lc_read_file(kPath, &text, error);
  *damaged = 0;
  for (size_t at = 0; status == LC_OK && at < text.length;) {
    const char *line = text.data + at;
    const size_t length = strcspn(line, "\r\n");
    const size_t skipped = LC_HASH_DIGITS + 1;
    if (length > skipped &&
        lc_hash_bytes(line + skipped, length - skipped) == strtoull(line, NULL, 16)) {
      status = mark(bundle, line + skipped, error);
    } else {
      *damaged += length > 0;
    }
    at += length + 1;
  }
  free(text.data);
  return status;
}

lc_status lc_results_open(lc_bundle *bundle, int *descriptor, lc_error *error) {
  *descriptor = open(kPath, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (*descriptor < 0) {
    return LC_FAIL(error, LC_IO, "cannot write %s: %s", kPath, strerror(errno));
  }
  // A killed runner's children take a moment to go. Some clusters' file systems have no locks.
  for (int tries = 0; flock(*descriptor, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK; tries++) {
    if (tries) {
      return LC_FAIL(error, LC_IO, "another runner is at work in this bundle");
    }
    sleep(1);
  }
  int damaged = 0;
  LC_TRY(lc_results_read(bundle, &damaged, error));
  if (damaged) {
    printf("Damaged lines in %s: %d. What they held is measured again.\n", kPath, damaged);
  }
  return LC_OK;
}

lc_status lc_results_add(int descriptor, const lc_batch *batch, const lc_text *json,
                         lc_error *error) {
  lc_text entry = {0};
  lc_text line = {0};
  lc_text_add(&entry, "%s %d ", batch->name, batch->winner);
  lc_text_add_bytes(&entry, json->data, json->length);
  char last = '\n';
  const off_t size = lseek(descriptor, 0, SEEK_END);
  const bool is_torn = size > 0 && pread(descriptor, &last, 1, size - 1) == 1 && last != '\n';
  if (!entry.failed) {
    lc_text_add(&line, "%s%016" PRIx64 " %s\n", is_torn ? "\n" : "",
                lc_hash_bytes(entry.data, entry.length), entry.data);
  }
  lc_status status = json->failed || entry.failed || line.failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
  errno = ENOSPC;  // A short write sets none.
  if (status == LC_OK &&
      (write(descriptor, line.data, line.length) != (ssize_t)line.length || fsync(descriptor))) {
    status = LC_FAIL(error, LC_IO, "cannot write %s: %s", kPath, strerror(errno));
  }
  free(entry.data);
  free(line.data);
  return status;
}
