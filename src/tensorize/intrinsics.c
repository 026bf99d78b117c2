#include "tensorize/intrinsics.h"

#include <stdlib.h>
#include <string.h>

// Every instruction here is exact. `pmaddubsw` saturates a pair of products to 16 bits, so it is
// only for a factor whose pairs cannot get that far.
// clang-format off
const lc_intrinsic lc_intrinsics[] = {
    {"avx512_fma", LC_VECTORS, "avx512f", {LC_FLOAT32, LC_FLOAT32}, LC_FLOAT32, LC_OTHER,
     1, 16, 1, 32, 0, "", "vfmadd...ps.*zmm"},
    {"avx2_fma", LC_VECTORS, "avx2,fma", {LC_FLOAT32, LC_FLOAT32}, LC_FLOAT32, LC_OTHER,
     1, 8, 1, 16, 0, "", "vfmadd...ps.*ymm"},
    {"neon_fma", LC_VECTORS, "neon,fp-armv8", {LC_FLOAT32, LC_FLOAT32}, LC_FLOAT32, LC_OTHER,
     1, 4, 1, 32, 0, "", "fmla.*4s"},
    {"avx512_vnni", LC_VECTORS, "avx512vnni", {LC_UINT8, LC_INT8}, LC_INT32, LC_OTHER,
     1, 16, 4, 32, 0, "llvm.x86.avx512.vpdpbusd.512", "vpdpbusd\\s.*zmm"},
    {"avx_vnni", LC_VECTORS, "avxvnni", {LC_UINT8, LC_INT8}, LC_INT32, LC_OTHER,
     1, 8, 4, 16, 0, "llvm.x86.avx512.vpdpbusd.256", "vpdpbusd\\s.*ymm"},
    {"avx512_pmaddubsw", LC_VECTORS, "avx512bw", {LC_UINT8, LC_INT8}, LC_INT32, LC_OTHER,
     1, 16, 4, 32, 2, "llvm.x86.avx512.pmaddubs.w.512,llvm.x86.avx512.pmaddw.d.512",
     "vpmaddubsw\\s.*zmm"},
    {"avx2_pmaddubsw", LC_VECTORS, "avx2", {LC_UINT8, LC_INT8}, LC_INT32, LC_OTHER,
     1, 8, 4, 16, 2, "llvm.x86.avx2.pmadd.ub.sw,llvm.x86.avx2.pmadd.wd", "vpmaddubsw\\s.*ymm"},
    // Where there is VNNI, LLVM joins these and their additions into `vpdpwssd`.
    {"avx512_pmaddwd", LC_VECTORS, "avx512bw", {LC_UINT8, LC_INT8}, LC_INT32, LC_INT16,
     1, 16, 2, 32, 1, "llvm.x86.avx512.pmaddw.d.512", "vp(maddwd|dpwssd)\\s.*zmm"},
    {"avx512_pmaddwd_s8", LC_VECTORS, "avx512bw", {LC_INT8, LC_INT8}, LC_INT32, LC_INT16,
     1, 16, 2, 32, 1, "llvm.x86.avx512.pmaddw.d.512", "vp(maddwd|dpwssd)\\s.*zmm"},
    {"avx2_pmaddwd", LC_VECTORS, "avx2", {LC_UINT8, LC_INT8}, LC_INT32, LC_INT16,
     1, 8, 2, 16, 1, "llvm.x86.avx2.pmadd.wd", "vp(maddwd|dpwssd)\\s.*ymm"},
    {"avx2_pmaddwd_s8", LC_VECTORS, "avx2", {LC_INT8, LC_INT8}, LC_INT32, LC_INT16,
     1, 8, 2, 16, 1, "llvm.x86.avx2.pmadd.wd", "vp(maddwd|dpwssd)\\s.*ymm"},
    // These read their factors as they lie, and widen a vector of bytes as they load it.
    {"avx512_pmaddwd_s16", LC_VECTORS, "avx512bw", {LC_INT16, LC_INT16}, LC_INT32, LC_OTHER,
     1, 16, 2, 32, 1, "llvm.x86.avx512.pmaddw.d.512", "vp(maddwd|dpwssd)\\s.*zmm"},
    {"avx512_pmaddwd_s16s8", LC_VECTORS, "avx512bw", {LC_INT16, LC_INT8}, LC_INT32, LC_OTHER,
     1, 16, 2, 32, 1, "llvm.x86.avx512.pmaddw.d.512", "vp(maddwd|dpwssd)\\s.*zmm"},
    {"avx2_pmaddwd_s16", LC_VECTORS, "avx2", {LC_INT16, LC_INT16}, LC_INT32, LC_OTHER,
     1, 8, 2, 16, 1, "llvm.x86.avx2.pmadd.wd", "vp(maddwd|dpwssd)\\s.*ymm"},
    {"avx2_pmaddwd_s16s8", LC_VECTORS, "avx2", {LC_INT16, LC_INT8}, LC_INT32, LC_OTHER,
     1, 8, 2, 16, 1, "llvm.x86.avx2.pmadd.wd", "vp(maddwd|dpwssd)\\s.*ymm"},
    {"neon_sdot", LC_VECTORS, "dotprod", {LC_INT8, LC_INT8}, LC_INT32, LC_OTHER,
     1, 4, 4, 32, 0, "llvm.aarch64.neon.sdot", "\\bsdot\\s.*4s"},
    {"neon_udot", LC_VECTORS, "dotprod", {LC_UINT8, LC_UINT8}, LC_INT32, LC_OTHER,
     1, 4, 4, 32, 0, "llvm.aarch64.neon.udot", "\\budot\\s.*4s"},
    {"neon_usdot", LC_VECTORS, "i8mm", {LC_UINT8, LC_INT8}, LC_INT32, LC_OTHER,
     1, 4, 4, 32, 0, "llvm.aarch64.neon.usdot", "\\b(us|su)dot\\s.*4s"},
    // The unsigned factor has 128 taken off, and a second `sdot` makes up for that.
    {"neon_sdot_u8", LC_VECTORS, "dotprod", {LC_UINT8, LC_INT8}, LC_INT32, LC_OTHER,
     1, 4, 4, 32, 4, "llvm.aarch64.neon.sdot", "\\bsdot\\s.*4s"},
    // Two instructions side by side, which is what one `ldmatrix` of each factor feeds.
    {"mma_f16_f32", LC_MMA, "80", {LC_FLOAT16, LC_FLOAT16}, LC_FLOAT32, LC_OTHER,
     16, 16, 16, 255, 40, "", "mma\\.sync\\.aligned\\.m16n8k16"},
    {"mma_f16_f16", LC_MMA, "80", {LC_FLOAT16, LC_FLOAT16}, LC_FLOAT16, LC_OTHER,
     16, 16, 16, 255, 40, "", "mma\\.sync\\.aligned\\.m16n8k16"},
    {"mma_bf16_f32", LC_MMA, "80", {LC_BFLOAT16, LC_BFLOAT16}, LC_FLOAT32, LC_OTHER,
     16, 16, 16, 255, 40, "", "mma\\.sync\\.aligned\\.m16n8k16"},
    {"mma_s8_s32", LC_MMA, "80", {LC_INT8, LC_INT8}, LC_INT32, LC_OTHER,
     16, 16, 32, 255, 40, "", "mma\\.sync\\.aligned\\.m16n8k32"},
    {"mma_u8_s32", LC_MMA, "80", {LC_UINT8, LC_UINT8}, LC_INT32, LC_OTHER,
     16, 16, 32, 255, 40, "", "mma\\.sync\\.aligned\\.m16n8k32"},
    {"mma_u8s8_s32", LC_MMA, "80", {LC_UINT8, LC_INT8}, LC_INT32, LC_OTHER,
     16, 16, 32, 255, 40, "", "mma\\.sync\\.aligned\\.m16n8k32"},
    {"wmma_f16_f32", LC_WMMA, "70", {LC_FLOAT16, LC_FLOAT16}, LC_FLOAT32, LC_OTHER,
     16, 16, 16, 255, 40, "", "wmma::mma_sync"},
    {"wmma_f16_f16", LC_WMMA, "70", {LC_FLOAT16, LC_FLOAT16}, LC_FLOAT16, LC_OTHER,
     16, 16, 16, 255, 40, "", "wmma::mma_sync"},
    {"wmma_s8_s32", LC_WMMA, "72", {LC_INT8, LC_INT8}, LC_INT32, LC_OTHER,
     16, 16, 16, 255, 40, "", "wmma::mma_sync"},
    // The narrowest instruction, four times along the depth. These are searched beside mma.sync's.
    {"wgmma_f16_f32", LC_WGMMA, "90a", {LC_FLOAT16, LC_FLOAT16}, LC_FLOAT32, LC_OTHER,
     64, 64, 64, 255, 40, "", "wgmma\\.mma_async"},
    {"wgmma_bf16_f32", LC_WGMMA, "90a", {LC_BFLOAT16, LC_BFLOAT16}, LC_FLOAT32, LC_OTHER,
     64, 64, 64, 255, 40, "", "wgmma\\.mma_async"},
    {"wgmma_s8_s32", LC_WGMMA, "90a", {LC_INT8, LC_INT8}, LC_INT32, LC_OTHER,
     64, 64, 128, 255, 40, "", "wgmma\\.mma_async"},
    {"wgmma_u8s8_s32", LC_WGMMA, "90a", {LC_UINT8, LC_INT8}, LC_INT32, LC_OTHER,
     64, 64, 128, 255, 40, "", "wgmma\\.mma_async"},
    // The tile is a warp's least, and the evidence a sum of products of what came from shared memory.
    {"cuda_fma_async", LC_FMA, "80", {LC_FLOAT32, LC_FLOAT32}, LC_FLOAT32, LC_OTHER,
     4, 8, 8, 255, 24, "", "shared_dyn_local\\w*\\[.*\\] \\* "},
    {"cuda_fma", LC_FMA, "50", {LC_FLOAT32, LC_FLOAT32}, LC_FLOAT32, LC_OTHER,
     4, 8, 8, 255, 24, "", "shared_dyn_local\\w*\\[.*\\] \\* "},
};
// clang-format on
const int lc_intrinsic_count = sizeof lc_intrinsics / sizeof *lc_intrinsics;

bool lc_needs_bounded_pairs(const lc_intrinsic *intrinsic) {
  return strchr(intrinsic->callee, ',') != NULL;
}

bool lc_has_async_copies(const lc_intrinsic *intrinsic) {
  enum { kFirstArchitecture = 80 };
  return strtol(intrinsic->needs, NULL, 10) >= kFirstArchitecture;
}

// Plain vector code widens a narrow float in its registers.
static bool takes(const lc_intrinsic *intrinsic, int place, lc_dtype factor) {
  const bool widens = intrinsic->family == LC_VECTORS && intrinsic->factors[place] == LC_FLOAT32;
  return factor == intrinsic->factors[place] ||
         (widens && (factor == LC_FLOAT16 || factor == LC_BFLOAT16));
}

const lc_intrinsic *lc_choose_intrinsic(uint64_t available, const lc_dtype *factors, lc_dtype sum) {
  for (int i = 0; i < lc_intrinsic_count; i++) {
    const lc_intrinsic *each = &lc_intrinsics[i];
    const bool is_swapped = each->factors[0] != factors[0];
    if ((available >> i & 1) && each->sum == sum && takes(each, is_swapped, factors[0]) &&
        takes(each, !is_swapped, factors[1])) {
      return each;
    }
  }
  return NULL;
}
