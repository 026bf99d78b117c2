// Compiling CUDA source.
#include <stdlib.h>

#include "cuda/image.h"
#include "tvm/ffi.h"

static lc_status open_compiler(const TVMFFIAny *folder, lc_cuda_compiler *compiler,
                               lc_error *error) {
  const char *given = lc_ffi_as_text(folder);
  return lc_cuda_compiler_open(compiler, *given ? given : NULL, error);
}

// (an installation to prefer, or "") -> NVRTC's version
LC_EXPORT(cuda_compiler_version, 1) {
  lc_cuda_compiler compiler;
  LC_TRY(open_compiler(&args[0], &compiler, error));
  lc_text version = {0};
  lc_text_add(&version, "%d.%d", compiler.major, compiler.minor);
  return lc_ffi_give_text(&version, result, error);
}

// (an installation to prefer, arch). It fails unless NVRTC compiles for that.
LC_EXPORT(require_cuda_arch, 2) {
  lc_cuda_compiler compiler;
  LC_TRY(open_compiler(&args[0], &compiler, error));
  return lc_cuda_compiler_require(&compiler, lc_ffi_as_text(&args[1]), error);
}

static lc_status give_code(const lc_cuda_code *code, const lc_text *image, TVMFFIAny *result,
                           lc_error *error) {
  TVMFFIAny items[2] = {{0}};
  const TVMFFIByteArray bytes = {image->data, image->length};
  LC_TRY(image->failed ? LC_OUT_OF_MEMORY(error) : LC_OK);
  if (TVMFFIBytesFromByteArray(&bytes, &items[0]) ||
      lc_ffi_make_text(code->log.data, &items[1]) != LC_OK) {
    lc_ffi_release(&items[0]);
    return LC_FOREIGN;
  }
  return lc_ffi_make_list(items, 2, result, error);
}

// (an installation to prefer, source, arch) -> [image, log]
LC_EXPORT(compile_cuda, 3) {
  lc_cuda_compiler compiler;
  lc_cuda_code code;
  const char *arch = lc_ffi_as_text(&args[2]);
  LC_TRY(open_compiler(&args[0], &compiler, error));
  LC_TRY(lc_cuda_compile(&compiler, lc_ffi_as_text(&args[1]), arch, &code, error));
  lc_text image = {0};
  lc_cuda_write_image(&code, arch, &image);
  const lc_status status = give_code(&code, &image, result, error);
  free(image.data);
  lc_cuda_code_release(&code);
  return status;
}
