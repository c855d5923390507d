// The code that each restoring stub carries. On first need it has the library fetched, loads it, and
// tells the stub's entries where to go from then on.
//
// It is copied into stubs as plain bytes, so it has no variables and no relocations. All that it needs is
// in its `struct stub`. The only lock that it waits for for good is the loader's own, so it adds no deadlock.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <linux/limits.h>
#include <spawn.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "machine.h"
#include "stub.h"
// It needs the two above.
#include "fetch.h"

struct search {
  const char *path;
  uintptr_t start;
};

static int take_if_named(struct dl_phdr_info *file, size_t size, void *data) {
  struct search *search = data;
  if (starts_with(file->dlpi_name, search->path) && starts_with(search->path, file->dlpi_name)) search->start = file->dlpi_addr;
  return search->start != 0;
}

// Where the library lies, even while the loader is still at work on it. 0 if it does not yet.
static uintptr_t start_of_library(struct stub *stub) {
  struct search search = {__atomic_load_n(&stub->path, __ATOMIC_ACQUIRE), 0};
  if (search.path) stub->dl_iterate_phdr(take_if_named, &search);
  return search.start;
}

static void load(struct stub *stub) {
  fetch(stub);
  __atomic_add_fetch(&stub->threads_in_dlopen, 1, __ATOMIC_ACQ_REL);
  struct link_map *library = stub->dlopen(stub->path, RTLD_LAZY);
  if (!library) stop(stub, stub->dlerror(), "");
  __atomic_store_n(&stub->library, library, __ATOMIC_RELAXED);
  // A constructor may have come back here. Other threads must go on waiting in dlopen until it has ended.
  if (!__atomic_sub_fetch(&stub->threads_in_dlopen, 1, __ATOMIC_ACQ_REL)) __atomic_store_n(&stub->is_ready, 1, __ATOMIC_RELEASE);
}

static uintptr_t address_of(struct stub *stub, uint32_t index, uintptr_t caller) {
  const struct export *export = (const struct export *)text_at(stub, stub->exports) + index;
  // The index after the last is the stub's constructor.
  int is_constructor = index == stub->count;
  if (!__atomic_load_n(&stub->is_ready, __ATOMIC_ACQUIRE)) {
    // The loader may bind the library's own references to the stub. Those cannot wait until it is loaded.
    uintptr_t start = is_constructor ? 0 : start_of_library(stub);
    int is_own = start && (export->kind == VARIABLE || (export->kind == FUNCTION && caller - start < stub->span));
    if (is_own) return start + export->offset;
    load(stub);
  }
  if (is_constructor) return 0;
  uintptr_t address = stub->library->l_addr + export->offset;
  if (export->kind == INDIRECT_FUNCTION) {
    const char *name = text_at(stub, export->name);
    address = (uintptr_t)(export->version ? stub->dlvsym(stub->library, name, text_at(stub, export->version)) : stub->dlsym(stub->library, name));
  }
  if (export->kind != VARIABLE && __atomic_load_n(&stub->is_ready, __ATOMIC_ACQUIRE)) __atomic_store_n(&stub->slots[index], address, __ATOMIC_RELEASE);
  return address;
}

__attribute__((used)) static uintptr_t resolve(struct stub *stub, uint32_t index, uintptr_t caller) {
  int is_variable = (index & WANTS_ADDRESS) && (index & ~WANTS_ADDRESS) < stub->count;
  // The C library has not started yet, so nothing can be loaded.
  if (is_variable && !stub->path && (!stub->environment || !*stub->environment)) stop(stub, "this program needs one of its variables before it starts", "");
  int *error = stub->errno_location(), saved = *error;
  uintptr_t address = address_of(stub, index & ~WANTS_ADDRESS, caller);
  *error = saved;
  return address;
}
