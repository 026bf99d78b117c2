#include "runtime/image.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

lc_run_status lc_image_load(const lc_image *image, lc_run_error *error) {
  char *first_page = image->data - (uintptr_t)image->data % (uintptr_t)sysconf(_SC_PAGESIZE);
  if (mprotect(first_page, (size_t)(image->data_end - first_page), PROT_READ | PROT_WRITE)) {
    return lc_run_fail(error, LC_RUN_FAILED, "Its data cannot be made writable (error %d).", errno);
  }
  for (const lc_image_slot *slot = image->slots; slot < image->slots_end; slot++) {
    *slot->place = slot->address;
  }
  for (lc_constructor *const *each = image->constructors; each < image->constructors_end; each++) {
    (*each)();
  }
  return LC_RUN_OK;
}

void *lc_image_find(void *image, const char *name) {
  const lc_image *own = image;
  for (const lc_image_symbol *symbol = own->symbols; symbol < own->symbols_end; symbol++) {
    if (!strcmp(symbol->name, name)) {
      return symbol->address;
    }
  }
  return NULL;
}
