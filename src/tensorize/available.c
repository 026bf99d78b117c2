#include "tensorize/available.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "tensorize/intrinsics.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

enum { kLocalFeatureBytes = 128 };

static void list_local_features(char *text) {
#if defined(__x86_64__)
  // Older compilers have no name for AVX-VNNI, which is bit 4 of EAX in leaf 7.1.
  unsigned words[4] = {0};
  __get_cpuid_count(7, 1, &words[0], &words[1], &words[2], &words[3]);
  const bool has_avx2 = __builtin_cpu_supports("avx2");
  snprintf(text, kLocalFeatureBytes, "%s%s%s%s%s%s", has_avx2 ? "avx2," : "",
           __builtin_cpu_supports("fma") ? "fma," : "",
           has_avx2 && (words[0] >> 4 & 1) ? "avxvnni," : "",
           __builtin_cpu_supports("avx512f") ? "avx512f," : "",
           __builtin_cpu_supports("avx512bw") ? "avx512bw," : "",
           __builtin_cpu_supports("avx512vnni") ? "avx512vnni" : "");
#elif defined(__aarch64__) && defined(__linux__)
  snprintf(text, kLocalFeatureBytes, "neon,fp-armv8%s%s",
           getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? ",dotprod" : "",
           getauxval(AT_HWCAP2) & HWCAP2_I8MM ? ",i8mm" : "");
#else
  *text = '\0';
#endif
}

static const char *next_feature(const char *list) {
  list += strcspn(list, ",");
  return list + (*list == ',');
}

// The feature ends at a comma. LLVM writes a plus before those that a target has.
static bool is_listed(const char *feature, const char *list) {
  const size_t length = strcspn(feature, ",");
  for (; *list; list = next_feature(list)) {
    list += strspn(list, "+ ");
    if (strcspn(list, ",") == length && strncmp(list, feature, length) == 0) {
      return true;
    }
  }
  return false;
}

static bool runs_on_cpu(const lc_intrinsic *intrinsic, const char *features) {
  bool runs = intrinsic->family == LC_VECTORS;
  for (const char *need = intrinsic->needs; runs && *need; need = next_feature(need)) {
    runs = is_listed(need, features);
  }
  return runs;
}

// An architecture with a letter has instructions that no later one has.
static bool runs_on_gpu(const lc_intrinsic *intrinsic, const char *number) {
  char *letter = NULL;
  const long least = strtol(intrinsic->needs, &letter, 10);
  return intrinsic->family != LC_VECTORS &&
         (*letter ? strcmp(number, intrinsic->needs) == 0 : strtol(number, NULL, 10) >= least);
}

lc_status lc_find_available(lc_device_kind kind, const char *instructions, uint64_t *available,
                            lc_error *error) {
  char local[kLocalFeatureBytes];
  if (kind == LC_CPU && !instructions) {
    list_local_features(local);
    instructions = local;
  }
  const bool is_cuda = instructions && strncmp(instructions, "sm_", 3) == 0;
  if ((kind == LC_GPU) != is_cuda) {
    return LC_FAIL(error, LC_INVALID,
                   "the instructions are features such as avx2,fma for a CPU, and an architecture "
                   "such as sm_80 for a GPU");
  }
  *available = 0;
  for (int i = 0; instructions && i < lc_intrinsic_count; i++) {
    const bool runs = is_cuda ? runs_on_gpu(&lc_intrinsics[i], instructions + 3)
                              : runs_on_cpu(&lc_intrinsics[i], instructions);
    *available |= (uint64_t)runs << i;
  }
  return LC_OK;
}
