// Runs the output of `render-cuda` on the CPU, and ends the process at anything a GPU would not do.
// Blocks run one after another, on real threads with real barriers. Each device's memory is its own.
// Launches wait until UIR_SYNC, so a copy that does not wait for them sees old data.
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define __global__
#define __device__
#define __shared__ static

namespace emulator {

inline void require(bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "emulator: %s\n", what);
  _Exit(3);
}

// Memory

constexpr size_t GUARD = 256;
constexpr int PATTERN = 0xa5;

struct Allocation {
  int device;
  char *start;
  size_t bytes;
  Allocation *next;
};
inline Allocation *allocations;
inline size_t copied_bytes;
inline int current_device;

inline bool lies_on(int device, const void *pointer, size_t bytes) {
  const char *first = (const char *)pointer;
  for (Allocation *a = allocations; a; a = a->next)
    if (a->start <= first && first + bytes <= a->start + a->bytes) return a->device == device;
  return false;
}

inline void *allocate(int device, size_t bytes) {
  size_t whole = (bytes / GUARD + 3) * GUARD;
  char *start = (char *)memset(aligned_alloc(GUARD, whole), PATTERN, whole) + GUARD;
  allocations = new Allocation{device, start, bytes, allocations};
  return start;
}

inline void copy(int to_device, void *to, int from_device, const void *from, size_t bytes) {
  require(lies_on(to_device, to, bytes) && lies_on(from_device, from, bytes), "a stray copy");
  memcpy(to, from, bytes);
  copied_bytes += bytes;
}

// Launches

struct Index {
  unsigned x;
};
inline thread_local Index thread_index, block_index;
inline pthread_barrier_t block_barrier, warp_barriers[32];

struct Launch {
  unsigned grid, block;
  Launch *next = nullptr;
  virtual void run() = 0;
  virtual ~Launch() {}
};
inline Launch *waiting;

inline void *run_thread(void *number) {
  thread_index.x = (uintptr_t)number;
  for (block_index.x = 0; block_index.x < waiting->grid; block_index.x++) {
    waiting->run();
    pthread_barrier_wait(&block_barrier);  // The next block takes over the shared memory.
  }
  return nullptr;
}

inline void synchronize() {
  while (Launch *launch = waiting) {
    pthread_t threads[1024];
    pthread_barrier_init(&block_barrier, nullptr, launch->block);
    for (auto &barrier : warp_barriers) pthread_barrier_init(&barrier, nullptr, 32);
    for (uintptr_t t = 0; t < launch->block; t++)
      require(!pthread_create(&threads[t], nullptr, run_thread, (void *)t), "no more threads");
    for (unsigned t = 0; t < launch->block; t++) pthread_join(threads[t], nullptr);
    waiting = launch->next;
    delete launch;
  }
}

inline void check_argument(int) {}
inline void check_argument(const void *pointer) {
  require(lies_on(current_device, pointer, 1), "a kernel is given another device's memory");
}

template <class Call>
void enqueue(unsigned grid, unsigned block, Call call) {
  require(grid >= 1 && block >= 1 && block <= 1024, "a launch of an impossible size");
  struct Bound : Launch {
    Call call;
    explicit Bound(Call call) : call(call) {}
    void run() override { call(); }
  };
  Launch **last = &waiting;
  while (*last) last = &(*last)->next;
  *last = new Bound(call);
  (*last)->grid = grid, (*last)->block = block;
}

template <class Kernel, class... Arguments>
void launch(Kernel kernel, unsigned grid, unsigned block, Arguments... arguments) {
  (check_argument(arguments), ...);
  enqueue(grid, block, [=] { kernel(arguments...); });
}

inline void release(int device, void *start) {
  require(!waiting, "memory is freed while kernels run");
  Allocation **link = &allocations;
  while (*link && (*link)->start != start) link = &(*link)->next;
  require(*link && (*link)->device == device, "a stray free");
  Allocation *a = *link;
  for (size_t i = 0; i < GUARD; i++)
    require(a->start[-1 - (long)i] == (char)PATTERN && a->start[a->bytes + i] == (char)PATTERN,
            "a write outside an allocation");
  *link = a->next;
  free(a->start - GUARD);
  delete a;
}

// Reads each buffer from stdin, calls the program, and writes them out, and then the bytes copied.
inline void exchange(void (*call)(void **), int count, const size_t *sizes) {
  void **buffers = new void *[count + 1];
  for (int k = 0; k < count; k++)
    require(fread(buffers[k] = allocate(0, sizes[k]), 1, sizes[k], stdin) == sizes[k], "no input");
  copied_bytes = 0;
  call(buffers);
  require(!waiting && current_device == 0, "kernel() returns early, or on another device");
  for (int k = 0; k < count; k++) fwrite(buffers[k], 1, sizes[k], stdout), release(0, buffers[k]);
  fwrite(&copied_bytes, sizeof copied_bytes, 1, stdout);
  require(!allocations, "memory is not freed");
  delete[] buffers;
}

}  // namespace emulator

#define threadIdx emulator::thread_index
#define blockIdx emulator::block_index
#define UIR_ALLOC emulator::allocate
#define UIR_FREE emulator::release
#define UIR_COPY emulator::copy
#define UIR_DEVICE(device) (emulator::current_device = (device))
#define UIR_SYNC emulator::synchronize
#define UIR_LAUNCH emulator::launch

inline void __syncthreads() { pthread_barrier_wait(&emulator::block_barrier); }
inline void __syncwarp() { pthread_barrier_wait(&emulator::warp_barriers[threadIdx.x / 32]); }

// As on a GPU, each of a warp's threads holds a part of the sums, so all 32 must take part.
namespace wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
enum { mem_row_major };

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  static_assert(M == 16 && N == 16 && K == 16);
  T at[16][16];
};
using Sums = fragment<accumulator, 16, 16, 16, int>;

inline void check_tile(const void *start, size_t stride_bytes) {
  emulator::require((uintptr_t)start % 32 == 0 && stride_bytes % 16 == 0, "a misaligned tile");
}

template <class Visit>
void each_own(Visit visit) {
  for (unsigned e = threadIdx.x % 32; e < 256; e += 32) visit(e / 16, e % 16);
}

template <class Use>
void load_matrix_sync(fragment<Use, 16, 16, 16, signed char, row_major> &tile,
                      const signed char *start, unsigned stride) {
  check_tile(start, stride);
  for (int row = 0; row < 16; row++) memcpy(tile.at[row], start + row * stride, 16);
}

inline void load_matrix_sync(Sums &sums, const int *start, unsigned stride, int) {
  check_tile(start, stride * sizeof *start);
  each_own([&](int i, int j) { sums.at[i][j] = start[i * stride + j]; });
}

inline void store_matrix_sync(int *start, const Sums &sums, unsigned stride, int) {
  check_tile(start, stride * sizeof *start);
  each_own([&](int i, int j) { start[i * stride + j] = sums.at[i][j]; });
}

template <class A, class B>
void mma_sync(Sums &result, const A &a, const B &b, const Sums &sums) {
  each_own([&](int i, int j) {
    unsigned total = sums.at[i][j];
    for (int k = 0; k < 16; k++) total += a.at[i][k] * b.at[k][j];
    result.at[i][j] = total;
  });
}

}  // namespace wmma
