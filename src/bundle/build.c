// Beside a kernel's machine code is a note, which is written last: the code's hash, the compiler's
// seconds, and any failure with its message.
#include "bundle/build.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "base/random.h"

// Compilers give way to the child that feeds the GPU.
enum { kNiceness = 10, kNotePathBytes = LC_PATH_BYTES + 8 };

void lc_outcome_fail(lc_outcome *outcome, const char *failure, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(outcome->detail.message, sizeof outcome->detail.message, format, arguments);
  va_end(arguments);
  snprintf(outcome->failure, sizeof outcome->failure, "%s", failure);
}

void lc_outcome_crash(lc_outcome *outcome, const char *failure, int status) {
  if (WIFSIGNALED(status)) {
    lc_outcome_fail(outcome, failure, "killed by %s", strsignal(WTERMSIG(status)));
  } else {
    lc_outcome_fail(outcome, failure, "exit status %d", WEXITSTATUS(status));
  }
}

pid_t lc_start_child(void) {
  const pid_t parent = getpid();
  fflush(NULL);
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (getppid() != parent) {
      _exit(1);
    }
  }
  return child;
}

// `second` may be NULL. The shell splits $CC into words, as the bundle's script does.
static lc_status link_library(const char *path, const char *first, const char *second,
                              lc_error *error) {
  int status = 1;
  const pid_t child = lc_start_child();
  if (child == 0) {
    execlp("sh", "sh", "-c", "exec ${CC:-cc} -shared \"$@\" -lm", "sh", "-o", path, first, second,
           (char *)NULL);
    _exit(1);
  }
  return child > 0 && waitpid(child, &status, 0) == child && status == 0
             ? LC_OK
             : LC_FAIL(error, LC_IO, "the C compiler cannot link %s. Name another one in CC",
                       first);
}

static lc_status try_nvrtc(const lc_cuda_compiler *nvrtc, const char *arch, lc_error *error) {
  static const char kSource[] =
      "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n#include <mma.h>\n"
      "extern \"C\" __global__ void probe(half *x) { x[0] = x[1]; }\n";
  lc_cuda_code code;
  lc_error cause;
  if (lc_cuda_compile(nvrtc, kSource, arch, &code, &cause) != LC_OK) {
    return LC_FAIL(error, LC_IO,
                   "nothing compiles for %s (%s). Set CUDA_HOME to a toolkit that knows this GPU, "
                   "and has its headers",
                   arch, cause.message);
  }
  lc_cuda_code_release(&code);
  return LC_OK;
}

lc_status lc_builder_open(lc_builder *builder, const lc_bundle *bundle, lc_error *error) {
  builder->is_gpu = bundle->is_gpu;
  if (mkdir("built", 0777) && errno != EEXIST) {
    return LC_FAIL(error, LC_IO, "cannot make the folder built: %s", strerror(errno));
  }
  if (!bundle->is_gpu) {
    return LC_OK;
  }
  LC_TRY(lc_cuda_compiler_open(&builder->nvrtc, NULL, error));
  return try_nvrtc(&builder->nvrtc, bundle->machine, error);
}

void lc_built_path(const lc_builder *builder, const lc_bundle_kernel *kernel,
                   char path[LC_PATH_BYTES]) {
  if (builder->is_gpu) {
    snprintf(path, LC_PATH_BYTES, "built/%s-%s-%d.%d.cubin", kernel->code, kernel->arch,
             builder->nvrtc.major, builder->nvrtc.minor);
  } else {
    snprintf(path, LC_PATH_BYTES, "built/%s%s.so", kernel->code,
             kernel->packing ? kernel->packing : "");
  }
}

// 0 if there is no such file.
static uint64_t hash_of_file(const char *path) {
  lc_text text;
  const bool is_read = lc_read_file(path, &text, NULL) == LC_OK;
  const uint64_t hash = is_read ? lc_hash_bytes(text.data, text.length) : 0;
  free(text.data);
  return hash;
}

static lc_status write_note(const char *path, const lc_outcome *outcome, lc_error *error) {
  char note_path[kNotePathBytes];
  char note[2 * sizeof *outcome];
  snprintf(note_path, sizeof note_path, "%s.note", path);
  const int length = snprintf(note, sizeof note, "%" PRIx64 " %g\n%s\n%s", hash_of_file(path),
                              outcome->build_seconds, outcome->failure, outcome->detail.message);
  return lc_write_file(note_path, note, length, error);
}

bool lc_find_built(const lc_builder *builder, const lc_bundle_kernel *kernel, lc_outcome *outcome) {
  char path[LC_PATH_BYTES];
  char note_path[kNotePathBytes];
  lc_built_path(builder, kernel, path);
  snprintf(note_path, sizeof note_path, "%s.note", path);
  lc_text note;
  char *rest = NULL;
  bool is_built = lc_read_file(note_path, &note, NULL) == LC_OK &&
                  strtoull(note.data, &rest, 16) == hash_of_file(path);
  const double seconds = is_built ? strtod(rest, &rest) : 0;
  char *detail = is_built && *rest == '\n' ? strchr(++rest, '\n') : NULL;
  is_built = detail != NULL;
  if (is_built) {
    *detail++ = 0;
    outcome->build_seconds = seconds;
    lc_outcome_fail(outcome, rest, "%s", detail);
  }
  free(note.data);
  return is_built;
}

static lc_status compile(const lc_builder *builder, const lc_bundle_kernel *kernel,
                         const char *path, lc_outcome *outcome, lc_error *error) {
  lc_text source;
  lc_cuda_code code = {0};
  lc_status status = lc_read_stored(kernel->code, &source, error);
  lc_error cause;
  const clock_t start = clock();
  if (status == LC_OK &&
      lc_cuda_compile(&builder->nvrtc, source.data, kernel->arch, &code, &cause) != LC_OK) {
    lc_outcome_fail(outcome, "build_error", "%s", cause.message);
  } else if (status == LC_OK) {
    outcome->build_seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    status = lc_write_file(path, code.cubin.data, code.cubin.length, error);
  }
  lc_cuda_code_release(&code);
  free(source.data);
  return status;
}

static lc_status link_objects(const lc_bundle_kernel *kernel, const char *path, lc_error *error) {
  char objects[2][LC_PATH_BYTES];
  snprintf(objects[0], LC_PATH_BYTES, "files/%s", kernel->code);
  snprintf(objects[1], LC_PATH_BYTES, "files/%s", kernel->packing ? kernel->packing : "");
  return link_library(path, objects[0], kernel->packing ? objects[1] : NULL, error);
}

int lc_build(const lc_builder *builder, const lc_bundle_kernel *kernel, double timeout) {
  char path[LC_PATH_BYTES];
  lc_built_path(builder, kernel, path);
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + kNiceness);
  // In processor time, so that a busy machine fails no kernel.
  const rlim_t seconds = (rlim_t)ceil(fmin(timeout, INT32_MAX));
  setrlimit(RLIMIT_CPU, &(struct rlimit){seconds, seconds + 2});
  lc_outcome outcome = {0};
  lc_error error;
  const lc_status status = builder->is_gpu ? compile(builder, kernel, path, &outcome, &error)
                                           : link_objects(kernel, path, &error);
  if (status != LC_OK || write_note(path, &outcome, &error) != LC_OK) {
    fprintf(stderr, "run: %s.\n", error.message);
    return 1;
  }
  return 0;
}

lc_status lc_build_ended(const lc_builder *builder, const lc_bundle_kernel *kernel, int status,
                         lc_error *error) {
  if (WIFEXITED(status)) {
    return status ? LC_FAIL(error, LC_IO, "kernels cannot be built here") : LC_OK;
  }
  char path[LC_PATH_BYTES];
  lc_built_path(builder, kernel, path);
  lc_outcome outcome = {0};
  lc_outcome_crash(&outcome, WTERMSIG(status) == SIGXCPU ? "build_timeout" : "build_crash", status);
  return write_note(path, &outcome, error);
}
