// Copies between a piece of a tensor and a compact buffer of the piece's full size.
#ifndef LOOPCAST_PIECES_STAGING_H
#define LOOPCAST_PIECES_STAGING_H

#include <stddef.h>

#include "pieces/pieces.h"

typedef struct lc_piece_view {
  char *start;  // In the tensor.
  int rank;
  size_t element_bytes;
  bool is_float;
  int64_t strides[LC_PIECE_RANK];  // The tensor's, in bytes.
  int64_t sizes[LC_PIECE_RANK];    // The program's.
  int64_t inside[LC_PIECE_RANK];   // How much of each lies in the tensor.
  bool is_summed[LC_PIECE_RANK];
} lc_piece_view;

typedef enum lc_staging {
  // Past the end, a sum gets zeros. So do floats, but integers repeat the last, since one may be a
  // divisor.
  LC_STAGE_IN,
  LC_STAGE_OUT,
  LC_ADD_OUT,  // For elements of 4 or 8 bytes.
} lc_staging;

size_t lc_staged_bytes(const lc_piece_view *view);
// `launcher` may be NULL.
void lc_stage(lc_staging kind, const lc_piece_view *view, char *buffer, lc_task_launcher *launcher);

#endif
