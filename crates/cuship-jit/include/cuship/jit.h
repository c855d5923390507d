/* Links CUDA kernels from LTO fragments at run time. Link with libcuship_jit; no CUDA library is needed.
 *
 * Functions that return a status never abort, and may be called from any thread. Strings are UTF-8. */
#ifndef CUSHIP_JIT_H
#define CUSHIP_JIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add statuses. */
enum {
  CUSHIP_JIT_OK = 0,
  CUSHIP_JIT_ERROR_PACK = 1,
  CUSHIP_JIT_ERROR_REQUEST = 2,
  CUSHIP_JIT_ERROR_MISSING_LIBRARY = 3,
  CUSHIP_JIT_ERROR_COMPILE = 4,
  CUSHIP_JIT_ERROR_LINK = 5,
  CUSHIP_JIT_ERROR_DRIVER = 6,
  CUSHIP_JIT_ERROR_CACHE = 7,
  CUSHIP_JIT_ERROR_INTERNAL = 8
};

enum {
  CUSHIP_JIT_PARAMETER = 0,     /* `name` is a parameter of the manifest, and `value` one of its values. */
  CUSHIP_JIT_SOURCE = 1,        /* `name` is a slot, and `value` the CUDA C++ that fills it. */
  CUSHIP_JIT_COMPILE_OPTION = 2 /* `value` is an option for NVRTC. */
};

typedef struct cuship_jit_library cuship_jit_library;
typedef struct cuship_jit_kernel cuship_jit_kernel;

typedef struct {
  int kind;
  const char *name;
  const char *value;
} cuship_jit_choice;

typedef struct {
  uint32_t grid[3];
  uint32_t block[3];
  uint32_t cluster[3]; /* Zeros for no clusters. */
  uint32_t shared_memory;
  bool cooperative;
  void *stream; /* A CUstream or cudaStream_t; NULL for the default stream. */
} cuship_jit_launch;

/* The address and the size of one argument's value. */
typedef struct {
  const void *value;
  size_t size;
} cuship_jit_arg;

/* A __device__ or __constant__ variable: its device pointer, and its size in bytes. */
typedef struct {
  uint64_t address;
  size_t size;
} cuship_jit_variable;

/* The message of this thread's last failure. It is valid until the thread's next failure. */
const char *cuship_jit_last_error(void);

/* `cache_directory` may be NULL for the default, or "" for no cache on disk. */
int cuship_jit_open_file(const char *path, const char *cache_directory, cuship_jit_library **library);

/* The bytes are not copied, and must stay valid until the library is closed. */
int cuship_jit_open_bytes(const void *bytes, size_t size, const char *cache_directory, cuship_jit_library **library);

/* Kernels that were got from it stay valid. NULL is ignored. */
void cuship_jit_close(cuship_jit_library *library);

/* How many times this library has run the linker. */
uint64_t cuship_jit_link_count(const cuship_jit_library *library);

/* Gets a kernel for the GPU of this thread's context, and links it unless it is cached. */
int cuship_jit_get_kernel(const cuship_jit_library *library, const char *name, const cuship_jit_choice *choices,
                          size_t count, cuship_jit_kernel **kernel);

/* Puts a kernel into the cache for a compute capability such as 90. It needs no GPU. */
int cuship_jit_prelink(const cuship_jit_library *library, const char *name, const cuship_jit_choice *choices,
                       size_t count, uint32_t sm);

/* Starts to link, on other threads, every combination that completes the choices, and returns at once. With an `sm` of 0,
 * they are for the GPU of this thread's context. Closing the library gives up the links that have not begun. */
int cuship_jit_link_in_background(const cuship_jit_library *library, const char *name, const cuship_jit_choice *choices,
                                  size_t count, uint32_t sm);

/* Waits for those links, and gives the first of their failures. Call it before a fork. */
int cuship_jit_wait_for_links(const cuship_jit_library *library);

/* A variable such as "ns::table", on the GPU of this thread's context. Each linked kernel has a copy of its own. */
int cuship_jit_get_variable(const cuship_jit_kernel *kernel, const char *name, cuship_jit_variable *variable);

/* NULL is ignored. */
void cuship_jit_release_kernel(cuship_jit_kernel *kernel);

/* The CUkernel, which is valid until the kernel is released. */
void *cuship_jit_kernel_handle(const cuship_jit_kernel *kernel);

/* Checks the number and the sizes of the arguments, and queues the kernel on the stream. */
int cuship_jit_launch_kernel(const cuship_jit_kernel *kernel, const cuship_jit_launch *launch,
                             const cuship_jit_arg *arguments, size_t count);

#ifdef __cplusplus
}
#endif

#endif
