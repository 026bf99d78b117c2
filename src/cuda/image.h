// What a library holds of its kernels, for the driver to load: machine code for the target, and the
// PTX that it was made from. The driver compiles that for a later GPU, and the interpreter runs it.
#ifndef LOOPCAST_CUDA_IMAGE_H
#define LOOPCAST_CUDA_IMAGE_H

#include "cuda/compiler.h"

// Adds a fat binary, as `fatbinary --compress=false` writes it. From sm_100 on, that has more
// fields for machine code, so the image is the PTX alone.
void lc_cuda_write_image(const lc_cuda_code *code, const char *arch, lc_text *image);

// The PTX in such an image, with `*length` set; or NULL.
const char *lc_cuda_find_ptx(const char *image, size_t bytes, size_t *length);

// Of such an image, as the driver finds it in the image itself.
size_t lc_cuda_image_bytes(const char *image);

// Fills in the size of each of a kernel's parameters, and gives their count. -1 if the PTX has no
// such kernel, or that has more than `most`.
int lc_cuda_parameters(const char *ptx, size_t length, const char *kernel, int *bytes, int most);

#endif
