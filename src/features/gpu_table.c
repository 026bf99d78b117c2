// Published numbers of common GPUs. gpu_table.md gives the source of each: change both together.
#include "loopcast/device.h"

#define KIB 1024.0

// lc_gpu_nearest takes the first entry of an architecture, so a typical one comes first.
// clang-format off
const lc_named_gpu lc_gpu_table[] = {
  // name, arch,
  //   {sms, clock_hz, warp_size, fp32_lanes, fp64_lanes, tensor_lanes, threads_per_sm,
  //    blocks_per_sm, registers_per_sm, shared_bytes_per_sm, l1_bytes, l2_bytes,
  //    memory_bytes_per_second, reserved_shared_bytes, costs}
  {"nvidia/tesla-k80", "sm_37",
   { 13,  824e6, 32, 192, 64,    0, 2048, 16, 131072, 112 * KIB, 128 * KIB,  1536 * KIB,   240e9, 0, .costs = {0}}},
  {"nvidia/nvidia-v100", "sm_70",
   { 80, 1380e6, 32,  64, 32,  512, 2048, 32, 65536,  96 * KIB, 128 * KIB,  6144 * KIB,   898e9, 0, .costs = {0}}},
  {"nvidia/nvidia-t4", "sm_75",
   { 40, 1590e6, 32,  64,  2,  512, 1024, 16, 65536,  64 * KIB,  96 * KIB,  4096 * KIB,   320e9, 0, .costs = {0}}},
  {"nvidia/nvidia-a100", "sm_80",
   {108, 1410e6, 32,  64, 32, 1024, 2048, 32, 65536, 164 * KIB, 192 * KIB, 40960 * KIB,  2039e9, KIB, .costs = {0}}},
  {"nvidia/geforce-rtx-3080", "sm_86",
   { 68, 1710e6, 32, 128,  2,  512, 1536, 16, 65536, 100 * KIB, 128 * KIB,  5120 * KIB,   760e9, KIB, .costs = {0}}},
  {"nvidia/geforce-rtx-3060", "sm_86",
   { 28, 1777e6, 32, 128,  2,  512, 1536, 16, 65536, 100 * KIB, 128 * KIB,  2304 * KIB,   360e9, KIB, .costs = {0}}},
  {"nvidia/geforce-rtx-3070", "sm_86",
   { 46, 1725e6, 32, 128,  2,  512, 1536, 16, 65536, 100 * KIB, 128 * KIB,  4096 * KIB,   448e9, KIB, .costs = {0}}},
  {"nvidia/geforce-rtx-3090", "sm_86",
   { 82, 1695e6, 32, 128,  2,  512, 1536, 16, 65536, 100 * KIB, 128 * KIB,  6144 * KIB,   936e9, KIB, .costs = {0}}},
  {"nvidia/nvidia-a10", "sm_86",
   { 72, 1695e6, 32, 128,  2,  512, 1536, 16, 65536, 100 * KIB, 128 * KIB,  6144 * KIB,   600e9, KIB, .costs = {0}}},
  {"nvidia/geforce-rtx-4090", "sm_89",
   {128, 2520e6, 32, 128,  2,  512, 1536, 24, 65536, 100 * KIB, 128 * KIB, 73728 * KIB,  1008e9, KIB, .costs = {0}}},
  {"nvidia/geforce-rtx-4080", "sm_89",
   { 76, 2505e6, 32, 128,  2,  512, 1536, 24, 65536, 100 * KIB, 128 * KIB, 65536 * KIB,   717e9, KIB, .costs = {0}}},
  {"nvidia/nvidia-l4", "sm_89",
   { 58, 2040e6, 32, 128,  2,  512, 1536, 24, 65536, 100 * KIB, 128 * KIB, 49152 * KIB,   300e9, KIB, .costs = {0}}},
  {"nvidia/nvidia-l40s", "sm_89",
   {142, 2520e6, 32, 128,  2,  512, 1536, 24, 65536, 100 * KIB, 128 * KIB, 98304 * KIB,   864e9, KIB, .costs = {0}}},
  {"nvidia/nvidia-h100", "sm_90",
   {132, 1980e6, 32, 128, 64, 2048, 2048, 32, 65536, 228 * KIB, 256 * KIB, 51200 * KIB,  3352e9, KIB, .costs = {0}}},
  {"nvidia/nvidia-h200", "sm_90",
   {132, 1980e6, 32, 128, 64, 2048, 2048, 32, 65536, 228 * KIB, 256 * KIB, 51200 * KIB,  4800e9, KIB, .costs = {0}}},
  {"nvidia/nvidia-b200", "sm_100",
   {148, 1965e6, 32, 128, 64, 4096, 2048, 32, 65536, 228 * KIB, 256 * KIB, 129536 * KIB, 7672e9, KIB, .costs = {0}}},
  {"nvidia/geforce-rtx-5090", "sm_120",
   {170, 2407e6, 32, 128,  2,  512, 1536, 24, 65536, 100 * KIB, 128 * KIB, 98304 * KIB,  1792e9, KIB, .costs = {0}}},
  {"nvidia/rtx-pro-6000", "sm_120",
   {188, 2600e6, 32, 128,  2,  512, 1536, 24, 65536, 100 * KIB, 128 * KIB, 131072 * KIB, 1792e9, KIB, .costs = {0}}},
  {"amd/instinct-mi50", "gfx906",
   { 60, 1725e6, 64,  64, 32,    0, 2560, 16, 65536,  64 * KIB,  80 * KIB,  4096 * KIB,  1024e9, 0, .costs = {0}}},
};
// clang-format on

const int lc_gpu_table_size = (int)(sizeof lc_gpu_table / sizeof lc_gpu_table[0]);
