// A stand-in for libcudart.so.13, over the stand-in driver. With both, TVM's own CUDA runtime loads
// and sees a GPU, so the path that a real one takes runs in tests. It has only the default stream.
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define EXPORTED __attribute__((visibility("default"))) int

enum { kNotSupported = 801 };
enum { kToDevice = 1, kToHost = 2 };

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuMemAlloc_v2(uint64_t *address, size_t bytes);
int cuMemFree_v2(uint64_t address);
int cuMemcpyHtoD_v2(uint64_t address, const void *source, size_t bytes);
int cuMemcpyDtoH_v2(void *destination, uint64_t address, size_t bytes);
int cuStreamSynchronize(void *stream);

EXPORTED cudaSetDevice(int device) {
  void *context = NULL;
  int failed = cuInit(0);
  failed = failed ? failed : cuDevicePrimaryCtxRetain(&context, device);
  return failed ? failed : cuCtxSetCurrent(context);
}

EXPORTED cudaGetDevice(int *device) {
  *device = 0;
  return 0;
}

EXPORTED cudaGetDeviceCount(int *count) {
  *count = 1;
  return cuInit(0);
}

EXPORTED cudaDeviceGetAttribute(int *value, int attribute, int device) {
  return cuDeviceGetAttribute(value, attribute, device);
}

EXPORTED cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
  *free_bytes = *total_bytes = (size_t)1 << 30;
  return 0;
}

EXPORTED cudaMalloc(uint64_t *address, size_t bytes) {
  *address = 0;
  return bytes ? cuMemAlloc_v2(address, bytes) : 0;
}

EXPORTED cudaFree(uint64_t address) {
  return address ? cuMemFree_v2(address) : 0;
}

EXPORTED cudaMemcpyAsync(void *to, const void *from, size_t bytes, int kind, void *stream) {
  (void)stream;
  return kind == kToDevice ? cuMemcpyHtoD_v2((uintptr_t)to, from, bytes)
         : kind == kToHost ? cuMemcpyDtoH_v2(to, (uintptr_t)from, bytes)
                           : kNotSupported;
}

EXPORTED cudaStreamSynchronize(void *stream) {
  return cuStreamSynchronize(stream);
}

EXPORTED cudaPeekAtLastError(void) {
  return 0;
}

EXPORTED cudaGetLastError(void) {
  return 0;
}

__attribute__((visibility("default"))) const char *cudaGetErrorString(int code) {
  return code == kNotSupported ? "the stand-in does not support this" : "the stand-in refused";
}

__attribute__((visibility("default"))) const char *cudaGetErrorName(int code) {
  return cudaGetErrorString(code);
}

// TVM links to these too, and loopcast must not need them.
#define UNSUPPORTED(name)                              \
  EXPORTED name(void) {                                \
    fputs("stand-in: " #name " was called\n", stderr); \
    return kNotSupported;                              \
  }
UNSUPPORTED(cuGetErrorString)
UNSUPPORTED(cuTensorMapEncodeTiled)
UNSUPPORTED(cudaEventCreate)
UNSUPPORTED(cudaEventDestroy)
UNSUPPORTED(cudaEventElapsedTime)
UNSUPPORTED(cudaEventRecord)
UNSUPPORTED(cudaEventSynchronize)
UNSUPPORTED(cudaFreeHost)
UNSUPPORTED(cudaGetDeviceProperties)
UNSUPPORTED(cudaGraphDestroy)
UNSUPPORTED(cudaGraphExecDestroy)
UNSUPPORTED(cudaGraphInstantiate)
UNSUPPORTED(cudaGraphLaunch)
UNSUPPORTED(cudaMallocHost)
UNSUPPORTED(cudaMemcpyPeerAsync)
UNSUPPORTED(cudaStreamBeginCapture)
UNSUPPORTED(cudaStreamCreate)
UNSUPPORTED(cudaStreamCreateWithFlags)
UNSUPPORTED(cudaStreamDestroy)
UNSUPPORTED(cudaStreamEndCapture)
UNSUPPORTED(cudaStreamWaitEvent)
