#define _GNU_SOURCE  // For dladdr.
#include "cuda/compiler.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"

static const char *const kLibraryNames[] = {"libnvrtc.so.13", "libnvrtc.so.12"};
// From the library's folder. CUDA 12's Python packages keep the headers in a package of their own.
static const char *const kHeaderFolders[] = {"../include", "../include/cccl",
                                             "../../cuda_runtime/include",
                                             "../../cuda_nvcc/include", "../../include"};

// TVM's kernels use a few lines of these two headers, which take longer to read than most kernels
// take to compile.
static const char *const kHeaderNames[] = {"cuda/std/cstdint", "cuda/std/type_traits"};
static const char *const kHeaders[] = {
    "namespace cuda { namespace std {\n"
    "typedef signed char int8_t; typedef unsigned char uint8_t;\n"
    "typedef short int16_t; typedef unsigned short uint16_t;\n"
    "typedef int int32_t; typedef unsigned uint32_t;\n"
    "typedef long int64_t; typedef unsigned long uint64_t;\n"
    "}}\n"
    "#define INFINITY __int_as_float(0x7f800000)\n",
    "namespace cuda { namespace std {\n"
    "template <class A, class B> struct is_same { static constexpr bool value = false; };\n"
    "template <class A> struct is_same<A, A> { static constexpr bool value = true; };\n"
    "template <class A, class B> constexpr bool is_same_v = is_same<A, B>::value;\n"
    "template <bool, class T = void> struct enable_if {};\n"
    "template <class T> struct enable_if<true, T> { typedef T type; };\n"
    "template <bool, class A, class B> struct conditional { typedef A type; };\n"
    "template <class A, class B> struct conditional<false, A, B> { typedef B type; };\n"
    "template <class> struct is_integral; template <class> struct is_floating_point;\n"
    "template <class> struct is_signed; template <class> struct is_unsigned;\n"
    "}}\n"};

// TVM's own, but for --use_fast_math. With that, tanh is off by 5e-4, a power of a negative number
// is NaN, and subnormal numbers become zero.
static const char *const kOptions[] = {"--std=c++17", "--device-as-default-execution-space",
                                       "--device-int128", "--disable-warnings",
                                       "--ptxas-options=-v"};

enum { kFirstWithCache = 1209, kMostArchs = 64 };

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

static void *open_in(const char *installation) {
  void *library = NULL;
  for (int i = 0; installation && !library && i < 2 * COUNT_OF(kLibraryNames); i++) {
    char path[LC_CUDA_PATH_BYTES];
    const int length = snprintf(path, sizeof path, "%s/%s/%s", installation,
                                i % 2 ? "lib" : "lib64", kLibraryNames[i / 2]);
    // NOLINTNEXTLINE(*GenericTaint): the user's environment is what says where CUDA is.
    library = length < LC_CUDA_PATH_BYTES ? dlopen(path, RTLD_LAZY) : NULL;
  }
  return library;
}

static void *open_beside_nvcc(void) {
  const char *folders = getenv("PATH");
  // NOLINTNEXTLINE(*ArrayBound): strcspn stops at the end of the text.
  for (const char *at = folders ? folders : ""; *at; at += *at == ':') {
    const int length = (int)strcspn(at, ":");
    char path[LC_CUDA_PATH_BYTES];
    snprintf(path, sizeof path, "%.*s/nvcc", length, at);
    char *program = *at == '/' ? realpath(path, NULL) : NULL;
    if (program) {
      snprintf(path, sizeof path, "%.*s/..", (int)(strrchr(program, '/') - program), program);
      free(program);
      return open_in(path);
    }
    at += length;
  }
  return NULL;
}

static void *find_library(const char *folder) {
  const char *home = getenv("CUDA_HOME");
  if (home && *home) {
    return open_in(home);
  }
  void *library = open_in(folder);
  library = library ? library : open_beside_nvcc();
  for (int i = 0; !library && i < COUNT_OF(kLibraryNames); i++) {
    library = dlopen(kLibraryNames[i], RTLD_LAZY);
  }
  return library ? library : open_in("/usr/local/cuda");
}

static void add_headers(lc_cuda_compiler *compiler, const char *library_path) {
  const char *slash = strrchr(library_path, '/');
  for (int i = 0; slash && i < COUNT_OF(kHeaderFolders); i++) {
    char *option = compiler->includes[compiler->include_count];
    snprintf(option, LC_CUDA_PATH_BYTES, "-I%.*s/%s", (int)(slash - library_path), library_path,
             kHeaderFolders[i]);
    compiler->include_count += access(option + 2, F_OK) == 0;
  }
}

lc_status lc_cuda_compiler_open(lc_cuda_compiler *compiler, const char *folder, lc_error *error) {
  memset(compiler, 0, sizeof *compiler);
  compiler->library = find_library(folder);
  void *symbol = compiler->library ? dlsym(compiler->library, "nvrtcVersion") : NULL;
  int (*version)(int *major, int *minor) = NULL;
  *(void **)&version = symbol;
  Dl_info place;
  if (!symbol || version(&compiler->major, &compiler->minor) || !dladdr(symbol, &place)) {
    const char *home = getenv("CUDA_HOME");
    return home && *home
               ? LC_FAIL(error, LC_IO, "CUDA_HOME (%s) has no NVRTC of CUDA 12 or 13", home)
               : LC_FAIL(error, LC_IO,
                         "no NVRTC of CUDA 12 or 13 is found, and CUDA_HOME is not set");
  }
  add_headers(compiler, place.dli_fname);
  return LC_OK;
}

lc_status lc_cuda_compiler_require(const lc_cuda_compiler *compiler, const char *arch,
                                   lc_error *error) {
  int (*get_count)(int *count) = NULL;
  int (*get)(int *numbers) = NULL;
  *(void **)&get_count = dlsym(compiler->library, "nvrtcGetNumSupportedArchs");
  *(void **)&get = dlsym(compiler->library, "nvrtcGetSupportedArchs");
  int numbers[kMostArchs] = {0};  // In rising order.
  int count = 0;
  if (!get_count || !get || get_count(&count) || count < 1 || count > kMostArchs || get(numbers)) {
    return LC_OK;  // Compiling will tell.
  }
  const long wanted = strtol(arch + strcspn(arch, "0123456789"), NULL, 10);
  for (int i = 0; i < count; i++) {
    if (numbers[i] == wanted) {
      return LC_OK;
    }
  }
  return LC_FAIL(error, LC_INVALID, "NVRTC %d.%d knows GPUs from sm_%d to sm_%d, and not %s",
                 compiler->major, compiler->minor, numbers[0], numbers[count - 1], arch);
}

// NVRTC gives each of its results by such a pair of functions.
static void take_result(void *library, void *program, const char *name, lc_text *result) {
  char symbol[64];
  int (*get_size)(void *program, size_t *size) = NULL;
  int (*get)(void *program, char *bytes) = NULL;
  snprintf(symbol, sizeof symbol, "nvrtcGet%sSize", name);
  *(void **)&get_size = dlsym(library, symbol);
  snprintf(symbol, sizeof symbol, "nvrtcGet%s", name);
  *(void **)&get = dlsym(library, symbol);
  size_t size = 0;
  char *bytes = get_size && get && get_size(program, &size) == 0 ? calloc(size + 1, 1) : NULL;
  const bool is_taken = bytes && get(program, bytes) == 0;
  *result = (lc_text){bytes, is_taken ? size : 0, size + 1, !is_taken};
}

static lc_status describe_failure(const lc_cuda_compiler *compiler, const char *log,
                                  lc_error *error) {
  const char *first = strstr(log, "error");
  first = first ? first : log;
  return LC_FAIL(error, LC_INVALID, "NVRTC %d.%d: %.*s", compiler->major, compiler->minor,
                 (int)strcspn(first, "\n"), first);
}

// More of CUDA's C++ library needs all of those two headers.
static bool uses_cpp_library(const char *source) {
  int headers = 0;
  for (const char *at = source; (at = strstr(at, "#include <cuda/")); at++) {
    headers++;
  }
  return headers > COUNT_OF(kHeaders) || strstr(source, "#include <cooperative_groups");
}

lc_status lc_cuda_compile(const lc_cuda_compiler *compiler, const char *source, const char *arch,
                          lc_cuda_code *code, lc_error *error) {
  int (*create)(void **program, const char *source, const char *name, int header_count,
                const char *const *headers, const char *const *header_names) = NULL;
  int (*compile)(void *program, int option_count, const char *const *options) = NULL;
  int (*destroy)(void **program) = NULL;
  *(void **)&create = dlsym(compiler->library, "nvrtcCreateProgram");
  *(void **)&compile = dlsym(compiler->library, "nvrtcCompileProgram");
  *(void **)&destroy = dlsym(compiler->library, "nvrtcDestroyProgram");
  *code = (lc_cuda_code){0};
  void *program = NULL;
  const int header_count = uses_cpp_library(source) ? 0 : COUNT_OF(kHeaders);
  if (!create || !compile || !destroy ||
      create(&program, source, "kernel.cu", header_count, kHeaders, kHeaderNames)) {
    return LC_FAIL(error, LC_IO, "NVRTC %d.%d does not start", compiler->major, compiler->minor);
  }
  char architecture[64];
  snprintf(architecture, sizeof architecture, "--gpu-architecture=%s", arch);
  const char *options[2 + COUNT_OF(kOptions) + LC_MOST_CUDA_FOLDERS] = {architecture};
  memcpy(options + 1, kOptions, sizeof kOptions);
  int count = 1 + COUNT_OF(kOptions);
  // For its cache, it would start the driver, which a process that forks later cannot use.
  if (100 * compiler->major + compiler->minor >= kFirstWithCache) {
    options[count++] = "--no-cache";
  }
  for (int i = 0; i < compiler->include_count; i++) {
    options[count++] = compiler->includes[i];
  }
  const bool has_failed = compile(program, count, options) != 0;
  take_result(compiler->library, program, "ProgramLog", &code->log);
  take_result(compiler->library, program, "CUBIN", &code->cubin);
  take_result(compiler->library, program, "PTX", &code->ptx);
  destroy(&program);
  if (has_failed || code->log.failed || code->cubin.failed || code->ptx.failed) {
    const lc_status status =
        describe_failure(compiler, code->log.data ? code->log.data : "", error);
    lc_cuda_code_release(code);
    return status;
  }
  code->ptx.length = strlen(code->ptx.data);
  code->log.length = strlen(code->log.data);
  return LC_OK;
}

void lc_cuda_code_release(lc_cuda_code *code) {
  free(code->cubin.data);
  free(code->ptx.data);
  free(code->log.data);
  *code = (lc_cuda_code){0};
}
