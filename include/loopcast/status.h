// The one error convention: a status that must be checked, and a message that the caller owns.
#ifndef LOOPCAST_STATUS_H
#define LOOPCAST_STATUS_H

#define LC_CHECKED __attribute__((warn_unused_result))

typedef enum lc_status {
  LC_OK = 0,
  LC_INVALID,    // The input is refused.
  LC_NO_MEMORY,  // An allocation failed.
  LC_IO,         // A file could not be read or written.
  LC_FOREIGN,    // A call into other code failed, and that code holds the details.
} lc_status;

// Filled in when a function fails. Every function accepts NULL in its place. No other pointer may
// be NULL, unless its function says so.
typedef struct lc_error {
  char message[512];
} lc_error;

#endif
