#include <stdlib.h>

#include "export/embedding.h"
#include "tvm/gpu_library.h"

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

// (path of a CUDA library that TVM has loaded) -> the bytes of each device module
LC_EXPORT(device_images, 1) {
  lc_gpu_library *library = NULL;
  LC_TRY(lc_gpu_library_open(lc_ffi_as_text(&args[0]), &library, error));
  TVMFFIAny *items = LC_NEW(&library->arena, TVMFFIAny, library->codes.count + 1);
  LC_TRY(items ? LC_OK : LC_OUT_OF_MEMORY(error));
  for (int i = 0; i < library->codes.count; i++) {
    const lc_device_code *code = library->codes.items[i];
    if (TVMFFIBytesFromByteArray(&(TVMFFIByteArray){code->bytes, code->size}, &items[i])) {
      lc_ffi_release_all(items, i);
      return LC_FOREIGN;
    }
  }
  return lc_ffi_make_list(items, library->codes.count, result, error);
}
