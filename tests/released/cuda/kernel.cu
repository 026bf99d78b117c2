
#ifdef __CUDACC_RTC__
  #include <cuda/std/cstdint>
  using cuda::std::uint8_t;
  using cuda::std::uint16_t;
  using cuda::std::uint32_t;
  using cuda::std::uint64_t;
  using cuda::std::int8_t;
  using cuda::std::int16_t;
  using cuda::std::int32_t;
  using cuda::std::int64_t;

  #include <cuda/std/type_traits>
  namespace std {
    using cuda::std::is_same;
    using cuda::std::is_same_v;
    using cuda::std::is_integral;
    using cuda::std::is_signed;
    using cuda::std::is_unsigned;
    using cuda::std::is_floating_point;
    using cuda::std::enable_if;
    using cuda::std::conditional;
  }

  // NVRTC uses asm/volatile instead of __asm__/__volatile__ (gcc extension).
  #ifndef __asm__
  #define __asm__ asm
  #endif
  #ifndef __volatile__
  #define __volatile__ volatile
  #endif
#else
  #include <cstdint>
  #include <type_traits>
  #include <cuda.h>
#endif

#if (((__CUDACC_VER_MAJOR__ == 11) && (__CUDACC_VER_MINOR__ >= 4)) || \
     (__CUDACC_VER_MAJOR__ > 11))
#define TVM_ENABLE_L2_PREFETCH 1
#else
#define TVM_ENABLE_L2_PREFETCH 0
#endif

#ifdef _WIN32
  using uint = unsigned int;
  using uchar = unsigned char;
  using ushort = unsigned short;
  using int64_t = long long;
  using uint64_t = unsigned long long;
#else
  #define uint unsigned int
  #define uchar unsigned char
  #define ushort unsigned short
#endif
extern "C" __global__ void __launch_bounds__(128) main_kernel(float* __restrict__ matmul_ptr, float* __restrict__ weight_ptr, float* __restrict__ x_ptr);
extern "C" __global__ void __launch_bounds__(128) main_kernel(float* __restrict__ matmul_ptr, float* __restrict__ weight_ptr, float* __restrict__ x_ptr) {
  alignas(64) float matmul_local_ptr[1];
  __shared__ alignas(64) float x_shared_ptr[128];
  __shared__ alignas(64) float weight_shared_ptr[256];
  matmul_local_ptr[0] = 0x0p+0f/*0.000000e+00*/;
  int cse_v1 = (((int)blockIdx.x) / 3);
  x_shared_ptr[((int)threadIdx.x)] = x_ptr[(((((int)blockIdx.x) / 3) * 128) + ((int)threadIdx.x))];
  int cse_v2 = (((int)threadIdx.x) >> 4);
  int cse_v3 = (((int)threadIdx.x) & 15);
  int cse_v4 = ((((int)threadIdx.x) >> 4) * 48);
  int cse_v5 = ((((int)blockIdx.x) % 3) * 16);
  int cse_v7 = ((((((int)threadIdx.x) >> 4) * 48) + ((((int)blockIdx.x) % 3) * 16)) + (((int)threadIdx.x) & 15));
  weight_shared_ptr[((int)threadIdx.x)] = weight_ptr[((((((int)threadIdx.x) >> 4) * 48) + ((((int)blockIdx.x) % 3) * 16)) + (((int)threadIdx.x) & 15))];
  weight_shared_ptr[(((int)threadIdx.x) + 128)] = weight_ptr[(((((((int)threadIdx.x) >> 4) * 48) + ((((int)blockIdx.x) % 3) * 16)) + (((int)threadIdx.x) & 15)) + 384)];
  int cse_v6 = ((((int)threadIdx.x) >> 4) * 16);
  __syncthreads();
  matmul_local_ptr[0] = (matmul_local_ptr[0] + (x_shared_ptr[((((int)threadIdx.x) >> 4) * 16)] * weight_shared_ptr[(((int)threadIdx.x) & 15)]));
  matmul_local_ptr[0] = (matmul_local_ptr[0] + (x_shared_ptr[(((((int)threadIdx.x) >> 4) * 16) + 1)] * weight_shared_ptr[((((int)threadIdx.x) & 15) + 16)]));
  matmul_local_ptr[0] = (matmul_local_ptr[0] + (x_shared_ptr[(((((int)threadIdx.x) >> 4) * 16) + 2)] * weight_shared_ptr[((((int)threadIdx.x) & 15) + 32)]));
  matmul_local_ptr[0] = (matmul_local_ptr[0] + (x_shared_ptr[(((((int)threadIdx.x) >> 4) * 16) + 3)] * weight_shared_ptr[((((int)threadIdx.x) & 15) + 48)]));
  matmul_local_ptr[0] = (matmul_local_ptr[0] + (x_shared_ptr[(((((int)threadIdx.x) >> 4) * 16) + 4)] * weight_shared_ptr[((((int)threadIdx.x) & 15) + 64)]));
  matmul_local_ptr[0] = (matmul_local_ptr[0] + (x_shared_ptr[(((((int)threadIdx.x) >> 4) * 16) + 5)] * weight_shared_ptr[((((int)threadIdx.x) & 15) + 80)]));
  matmul_local_ptr[0] = (matmul_local_ptr[0] + (x_shared_ptr[(((((int)threadIdx.x) >> 4) * 16) + 6)] * weight_shared_ptr[((((int)threadIdx.x) & 15) + 96)]));
  matmul_local_ptr[0] = (matmul_local_ptr[0] + (x_shared_ptr[(((((int)threadIdx.x) >> 4) * 16) + 7)] * weight_shared_ptr[((((int)threadIdx.x) & 15) + 112)]));
  matmul_local_ptr[0] = (matmul_local_ptr[0] + (x_shared_ptr[(((((int)threadIdx.x) >> 4) * 16) + 8)] * weight_shared_ptr[((((int)threadIdx.x) & 15) + 128)]));
  matmul_local_ptr[0] = (matmul_local_ptr[0] + (x_shared_ptr[(((((int)threadIdx.x) >> 4) * 16) + 9)] * weight_shared_ptr[((((int)threadIdx.x) & 15) + 144)]));
  matmul_local_ptr[0] = (matmul_local_ptr[0] + (x_shared_ptr[(((((int)threadIdx.x) >> 4) * 16) + 10)] * weight_shared_ptr[((((int)threadIdx.x) & 15) + 160)]));
  matmul_local_ptr[0] = (matmul_local_ptr[0] + (x_shared_ptr[(((((int)threadIdx.x) >> 4) * 16) + 11)] * weight_shared_ptr[((((int)threadIdx.x) & 15) + 176)]));
  matmul_local_ptr[0] = (matmul_local_ptr[0] + (x_shared_ptr[(((((int)threadIdx.x) >> 4) * 16) + 12)] * weight_shared_ptr[((((int)threadIdx.x) & 15) + 192)]));
  matmul_local_ptr[0] = (matmul_local_ptr[0] + (x_shared_ptr[(((((int)threadIdx.x) >> 4) * 16) + 13)] * weight_shared_ptr[((((int)threadIdx.x) & 15) + 208)]));
  matmul_local_ptr[0] = (matmul_local_ptr[0] + (x_shared_ptr[(((((int)threadIdx.x) >> 4) * 16) + 14)] * weight_shared_ptr[((((int)threadIdx.x) & 15) + 224)]));
  matmul_local_ptr[0] = (matmul_local_ptr[0] + (x_shared_ptr[(((((int)threadIdx.x) >> 4) * 16) + 15)] * weight_shared_ptr[((((int)threadIdx.x) & 15) + 240)]));
  matmul_ptr[(((((((int)blockIdx.x) / 3) * 384) + ((((int)threadIdx.x) >> 4) * 48)) + ((((int)blockIdx.x) % 3) * 16)) + (((int)threadIdx.x) & 15))] = matmul_local_ptr[0];
}

