// Build with nvcc -fmad=false -prec-div=true to keep the interpreter's bits.
#include <cuda_runtime.h>
#include <mma.h>
#include <stdio.h>
#include <stdlib.h>

using namespace nvcuda;

inline void uir_check(cudaError_t error) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(error));
  exit(1);
}

inline int uir_gpus() {
  int count;
  uir_check(cudaGetDeviceCount(&count));
  return count;
}

// Makes a device the current one until the end of the block.
struct uir_on_device {
  int before;
  explicit uir_on_device(int device) {
    uir_check(cudaGetDevice(&before));
    uir_check(cudaSetDevice(device % uir_gpus()));
  }
  ~uir_on_device() { uir_check(cudaSetDevice(before)); }
};

inline void *uir_alloc(int device, size_t bytes) {
  uir_on_device here(device);
  void *memory;
  uir_check(cudaMalloc(&memory, bytes));
  return memory;
}

inline void uir_free(int device, void *memory) {
  uir_on_device here(device);
  uir_check(cudaDeviceSynchronize());
  uir_check(cudaFree(memory));
}

inline void uir_sync() {
  for (int gpu = 0; gpu < uir_gpus(); gpu++) {
    uir_on_device here(gpu);
    uir_check(cudaDeviceSynchronize());
  }
}

#define UIR_ALLOC(device, bytes) uir_alloc(device, bytes)
#define UIR_FREE(device, memory) uir_free(device, memory)
#define UIR_COPY(to_device, to, from_device, from, bytes) \
  uir_check(cudaMemcpyPeer(to, (to_device) % uir_gpus(), from, (from_device) % uir_gpus(), bytes))
#define UIR_DEVICE(device) uir_check(cudaSetDevice((device) % uir_gpus()))
#define UIR_SYNC() uir_sync()
#define UIR_LAUNCH(name, grid, block, ...) \
  (name<<<grid, block>>>(__VA_ARGS__), uir_check(cudaGetLastError()))
