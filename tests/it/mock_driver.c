/* A libcuda.so.1 for tests, with one card whose memory is the host's. With MOCK_STORES its kernels copy their
   second argument into the buffer of their first. Other MOCK_* variables make it misbehave. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

static intptr_t streams;
static int threads;

int cuInit(unsigned flags) { return setting("MOCK_INIT", 0); }
int cuDriverGetVersion(int* version) { *version = 11040; return 0; }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char* name, int size, int device) { snprintf(name, size, "Mock %d", device); return 0; }
/* Byte 16 of an ELF file is 1 if it is not linked. */
int cuModuleLoadData(void** module, const char* image) { return image[16] == 1 ? 200 : setting("MOCK_LOAD", 0); }
int cuStreamCreate(intptr_t* stream, unsigned flags) { *stream = ++streams; return 0; }
int cuMemAlloc_v2(void** address, size_t size) { *address = malloc(size); return 0; }
int cuMemAllocHost_v2(void** address, size_t size) { return cuMemAlloc_v2(address, size); }
int cuModuleGetGlobal_v2(void** address, size_t* size) { return cuMemAlloc_v2(address, *size = 4096); }
int cuMemcpyHtoD_v2(void* to, const void* from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemcpyDtoH_v2(void* to, const void* from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemcpyDtoHAsync_v2(int* to, const int* from) { *to = 77; return 0; }
int cuMemFree_v2(void* address) { free(address); return 0; }
int cuDevicePrimaryCtxRetain() { return 0; }
int cuCtxSetCurrent() { return 0; }
int cuCtxSynchronize() { return 0; }
int cuModuleUnload() { return 0; }
int cuModuleGetFunction() { return 0; }
int cuFuncSetAttribute() { return 0; }

int cuGetErrorName(int error, const char** name) {
  *name = error == 100 ? "CUDA_ERROR_NO_DEVICE" : error == 209 ? "CUDA_ERROR_NO_BINARY_FOR_GPU"
        : error == 700 ? "CUDA_ERROR_ILLEGAL_ADDRESS" : NULL;
  return *name == NULL;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  *value = attribute == 17 ? setting("MOCK_DISPLAY", 0) : attribute == 90 ? setting("MOCK_PREEMPTS", 1)
         : attribute == 75 ? 9 : 0;
  return 0;
}

int cuLaunchKernel(void* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void* stream, void** parameters, void** extra) {
  threads = gx * gy * gz * bx * by * bz;
  if (setting("MOCK_STORES", 0)) memcpy(*(void**)parameters[0], parameters[1], 4);
  if (setting("MOCK_CRASH", 0)) raise(SIGKILL);
  dprintf(STDOUT_FILENO, "launched by %d\n", getpid());
  return 0;
}

int cuLaunchCooperativeKernel() { dprintf(STDOUT_FILENO, "launched cooperatively\n"); return 0; }

struct attribute { unsigned id, padding, value[16]; };
struct config { unsigned sizes[7]; void* stream; struct attribute* attributes; unsigned count; };
int cuLaunchKernelEx(struct config* config) {
  for (struct attribute* it = config->attributes; it < config->attributes + config->count; ++it)
    dprintf(STDOUT_FILENO, "attribute %u is %u,%u,%u\n", it->id, it->value[0], it->value[1], it->value[2]);
  return 0;
}

/* A launch of more than MOCK_HANG_ABOVE threads never ends. */
int cuStreamQuery(intptr_t stream) {
  if (stream != 1) return 0;
  return threads > setting("MOCK_HANG_ABOVE", 1 << 30) ? 600 : setting("MOCK_FAULT", 0);
}
