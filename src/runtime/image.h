// A tuned library as it lies within an export: its segments at their distances from each other, in
// one section of code. src/export/embedding.c writes it, and these tables, as assembly.
//
// The program's linker has put every address into the tables. What is left of loading is to make
// the image's data writable, and to copy them there. No page is ever writable and executable.
#ifndef LOOPCAST_RUNTIME_IMAGE_H
#define LOOPCAST_RUNTIME_IMAGE_H

#include "runtime/runtime.h"

typedef struct lc_image_slot {
  void **place;
  void *address;
} lc_image_slot;

typedef struct lc_image_symbol {
  const char *name;
  void *address;
} lc_image_symbol;

typedef void lc_constructor(void);

typedef struct lc_image {
  char *data;
  char *data_end;
  const lc_image_slot *slots;
  const lc_image_slot *slots_end;
  const lc_image_symbol *symbols;
  const lc_image_symbol *symbols_end;
  lc_constructor *const *constructors;
  lc_constructor *const *constructors_end;
} lc_image;

// Once, before any of its code runs.
LC_RUNTIME lc_run_status lc_image_load(const lc_image *image, lc_run_error *error);

// An lc_symbol_finder.
LC_RUNTIME void *lc_image_find(void *image, const char *name);

#endif
