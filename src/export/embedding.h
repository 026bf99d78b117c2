// Puts a tuned library into an export, as it is. src/runtime/image.h has the form that it takes.
#ifndef LOOPCAST_EXPORT_EMBEDDING_H
#define LOOPCAST_EXPORT_EMBEDDING_H

#include "base/text.h"
#include "loopcast/status.h"

// Adds assembly that defines the lc_image `lc_embedded_image`, and no external name. It includes
// parts of the file at `path`, whose bytes are `library`: a shared object for x86-64 or aarch64.
LC_CHECKED lc_status lc_embed_library(const void *library, size_t bytes, const char *path,
                                      lc_text *assembly, lc_error *error);

#endif
