// A libcuda with two GPUs, on the emulator. KERNELS lists the kernels of the text before this one,
// which run in place of any module that is loaded.
#include <dlfcn.h>

#include <utility>

using namespace emulator;

template <class... Parameters, size_t... n>
void unpack(void (*kernel)(Parameters...), unsigned grid, unsigned block, void **arguments,
            std::index_sequence<n...>) {
  launch(kernel, grid, block, *(Parameters *)arguments[n]...);
}

template <class... Parameters>
void start(void (*kernel)(Parameters...), unsigned grid, unsigned block, void **arguments) {
  unpack(kernel, grid, block, arguments, std::index_sequence_for<Parameters...>{});
}

struct Function {
  const char *name;
  void (*start)(unsigned, unsigned, void **);
};
#define KERNEL(name) {#name, [](unsigned g, unsigned b, void **a) { start(name, g, b, a); }},
static Function functions[] = {KERNELS};

// A context or a module is its GPU's number plus 1.
extern "C" {

int cuGetProcAddress_v2(const char *name, void **function, int, uint64_t, int *) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
  return 0;
}
int cuGetExportTable(void **, void *) { return 801; }  // NVRTC asks, for its cache.
int cuInit(unsigned) { return getenv("NO_GPU") ? 100 : 0; }
int cuDeviceGetCount(int *count) { return *count = 2, 0; }
int cuDeviceGet(int *device, int number) { return *device = number, 0; }
int cuDeviceGetAttribute(int *value, int which, int) { return *value = which == 75 ? 9 : 0, 0; }
int cuDevicePrimaryCtxRetain(intptr_t *context, int device) { return *context = device + 1, 0; }
int cuCtxGetCurrent(intptr_t *context) { return *context = current_device + 1, 0; }
int cuCtxSetCurrent(intptr_t context) { return current_device = context - 1, 0; }
int cuCtxSynchronize() { return synchronize(), 0; }
int cuModuleUnload(intptr_t) { return 0; }

int cuModuleLoadData(intptr_t *module, const char *image) {
  require(!memcmp(image, "\177ELF", 4), "not a cubin");
  return *module = current_device + 1, 0;
}

int cuModuleGetFunction(Function **found, intptr_t module, const char *name) {
  require(module == current_device + 1, "another context's module");
  for (Function &function : functions)
    if (!strcmp(function.name, name)) return *found = &function, 0;
  return 500;
}

int cuLaunchKernel(Function *function, unsigned grid, unsigned, unsigned, unsigned block, unsigned,
                   unsigned, unsigned, void *, void **arguments, void **) {
  return function->start(grid, block, arguments), 0;
}

int cuMemAlloc(void **memory, size_t bytes) { return *memory = allocate(current_device, bytes), 0; }
int cuMemFree(void *memory) { return release(lies_on(1, memory, 1), memory), 0; }
int cuMemcpyHtoD(void *to, const void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuMemcpyDtoH(void *to, const void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }

int cuMemcpyPeer(void *to, intptr_t to_context, void *from, intptr_t from_context, size_t bytes) {
  return synchronize(), copy(to_context - 1, to, from_context - 1, from, bytes), 0;
}

}
