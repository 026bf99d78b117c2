#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "bundle/bundle.h"

lc_status lc_read_file(const char *path, lc_text *text, lc_error *error) {
  *text = (lc_text){0};
  FILE *file = fopen(path, "rb");
  if (!file) {
    return LC_FAIL(error, LC_IO, "cannot read %s: %s", path, strerror(errno));
  }
  char chunk[1 << 14];
  while (!feof(file) && !ferror(file)) {
    lc_text_add_bytes(text, chunk, fread(chunk, 1, sizeof chunk, file));
  }
  const bool has_failed = ferror(file);
  fclose(file);
  LC_TRY(has_failed ? LC_FAIL(error, LC_IO, "cannot read %s", path) : LC_OK);
  return text->failed || !text->data ? LC_OUT_OF_MEMORY(error) : LC_OK;
}

lc_status lc_write_file(const char *path, const void *bytes, size_t count, lc_error *error) {
  char partial[2 * LC_PATH_BYTES];
  snprintf(partial, sizeof partial, "%s.%d", path, (int)getpid());
  FILE *file = fopen(partial, "wb");
  const bool is_written = file && fwrite(bytes, 1, count, file) == count;
  if ((file && fclose(file)) || !is_written || rename(partial, path)) {
    lc_error_format(error, "cannot write %s: %s", path, strerror(errno));
    unlink(partial);
    return LC_IO;
  }
  return LC_OK;
}
