#include <stdlib.h>

#include "export/embedding.h"
#include "tvm/ffi.h"

// (the library's address, its bytes, its path) -> assembly
LC_EXPORT(embed_library, 3) {
  lc_text assembly = {0};
  const lc_status status = lc_embed_library(args[0].v_ptr, (size_t)args[1].v_int64,
                                            lc_ffi_as_text(&args[2]), &assembly, error);
  if (status != LC_OK) {
    free(assembly.data);
    return status;
  }
  return lc_ffi_give_text(&assembly, result, error);
}
