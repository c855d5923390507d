// An LD_AUDIT library that notes which libraries a process loads, and which of them call each other.
//
// A binding is not a call: `-z now` and dlsym bind much that never runs. So each function is bound to a
// trampoline, which notes its first call. The auditor uses no C library, and so loads with any glibc.

#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "machine.h"
#include "table.h"
// Each of these needs those above it.
#include "children.h"
#include "loads.h"
#include "errors.h"
#include "driver.h"

#define EXPORTED __attribute__((visibility("default")))

enum purpose { NOTE_CALL, WATCH_START, GROW_STACK, UNDO_TRAMPOLINE };

// The room for thread-local variables that src/recorder.rs asks for. glibc takes it from each thread's stack.
#define STATIC_TLS_RESERVE 131072

struct call {
  uintptr_t next, target;
  uint32_t purpose;
  // The caller, as an index of a row. NOBODY if the call does not show that the caller is in use.
  uint32_t from;
  const void *subject;
};
_Static_assert(sizeof(struct call) == TRAMPOLINE_SIZE, "calls lie at one distance from their trampolines");

#define NOBODY UINT32_MAX
#define CALLS_PER_CHUNK (CHUNK / TRAMPOLINE_SIZE)
#define MOST_CHUNKS 4096
#define CACHED_CALLS 16384

static char *chunks[MOST_CHUNKS];
static uint32_t calls_made;

// Takes no lock, since a thread that held one might be gone after a fork.
static char *chunk_at(uint32_t index) {
  char *chunk = __atomic_load_n(&chunks[index], __ATOMIC_ACQUIRE);
  if (chunk) return chunk;
  char *made = map(2 * CHUNK, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  if (!made) return 0;
  for (int word = 0; word < CHUNK / 8; word++) ((volatile uint64_t *)made)[word] = trampoline[word % (TRAMPOLINE_SIZE / 8)];
  publish_code(made);
  int works = !kernel(SYS_mprotect, (long)made, CHUNK, PROT_READ | PROT_EXEC, 0, 0);
  if (works && __atomic_compare_exchange_n(&chunks[index], &chunk, made, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) return made;
  kernel(SYS_munmap, (long)made, 2 * CHUNK, 0, 0, 0);
  return chunk;
}

// Returns 0 if none can be made.
static uintptr_t trampoline_to(uintptr_t target, enum purpose purpose, uint32_t from, const void *subject) {
  // A program may call dlsym in a loop, or compare its results.
  static struct call *cache[CACHED_CALLS];
  struct call **cached = &cache[(target / 16 + from) % CACHED_CALLS];
  struct call *call = __atomic_load_n(cached, __ATOMIC_ACQUIRE);
  if (call && call->target == target && call->from == from && call->subject == subject) return (uintptr_t)call - CHUNK;
  if (calls_made >= MOST_CHUNKS * CALLS_PER_CHUNK) return 0;
  uint32_t number = __atomic_fetch_add(&calls_made, 1, __ATOMIC_RELAXED);
  char *chunk = number / CALLS_PER_CHUNK < MOST_CHUNKS ? chunk_at(number / CALLS_PER_CHUNK) : 0;
  if (!chunk) return 0;
  call = (struct call *)(chunk + CHUNK) + number % CALLS_PER_CHUNK;
  *call = (struct call){(uintptr_t)spy, target, purpose, from, subject};
  __atomic_store_n(cached, call, __ATOMIC_RELEASE);
  return (uintptr_t)call - CHUNK;
}

static uintptr_t target_of(uintptr_t address) {
  for (uint32_t index = 0; index <= calls_made / CALLS_PER_CHUNK && index < MOST_CHUNKS; index++)
    if (chunks[index] && address - (uintptr_t)chunks[index] < CHUNK) return ((struct call *)(address + CHUNK))->target;
  return address;
}

static void note_call(uint32_t from, struct row *to) {
  to->is_called = 1;
  if (from < MOST_ROWS) table->row[from].calls_out = 1;
}

__attribute__((used)) static void before_call(struct call *call, uintptr_t *arguments) {
  switch (call->purpose) {
    case NOTE_CALL:
      note_call(call->from, (struct row *)call->subject);
      __atomic_store_n(&call->next, call->target, __ATOMIC_RELAXED);
      break;
    case WATCH_START:
      before_start(call->subject, arguments);
      break;
    case GROW_STACK:
      arguments[1] += STATIC_TLS_RESERVE;
      break;
    case UNDO_TRAMPOLINE:
      arguments[0] = target_of(arguments[0]);
  }
}

// The lists that src/names.rs reads too.
#define TEXT_FILE(name) \
  __asm__(".pushsection .rodata\n" #name ": .incbin \"auditor/" #name ".txt\"\n.byte 0\n.popsection"); \
  extern const char name[] __attribute__((visibility("hidden")))
TEXT_FILE(runtimes);
TEXT_FILE(effects);

// Where the rest of `name` starts, if it starts with a line of `list`.
static const char *after_line_of(const char *list, const char *name) {
  while (*list) {
    const char *rest = name;
    while (*list == *rest) list++, rest++;
    if (*list == '\n') return rest;
    while (*list++ != '\n') {}
  }
  return 0;
}

// Sends every reference to a few of the C library's functions through a trampoline. The loader tells an
// auditor only of calls through a PLT, so the library's own table of symbols is changed.
static void intercept(struct link_map *library) {
  Elf64_Sym *symbol = 0;
  const char *names = 0;
  for (const Elf64_Dyn *entry = library->l_ld; entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag == DT_SYMTAB) symbol = (Elf64_Sym *)entry->d_un.d_ptr;
    if (entry->d_tag == DT_STRTAB) names = (const char *)entry->d_un.d_ptr;
  }
  // The table lies in the first segment.
  const Elf64_Phdr *segment = (const Elf64_Phdr *)(library->l_addr + ((const Elf64_Ehdr *)library->l_addr)->e_phoff);
  while (segment->p_type != PT_LOAD) segment++;
  long size = (uintptr_t)names - library->l_addr, protection = PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0);
  if (size < 0 || size > (long)segment->p_memsz || kernel(SYS_mprotect, library->l_addr, size, PROT_READ | PROT_WRITE, 0, 0)) {
    table->lost_something = 1;
    return;
  }
  for (; (const char *)(symbol + 1) <= names; symbol++) {
    if (symbol->st_shndx == SHN_UNDEF || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) continue;
    const char *name = names + symbol->st_name;
    uintptr_t target = library->l_addr + symbol->st_value;
    if (equals(name, "getenv")) program_getenv = (void *)target;
    if (table->is_watching && equals(name, "dlerror") ) {
      program_dlerror = (void *)target;
      symbol->st_value = (uintptr_t)watch_dlerror - library->l_addr;
    }
    const struct starter *starter = starter_named(name);
    if (!starter && !equals(name, "pthread_attr_setstacksize")) continue;
    uintptr_t made = trampoline_to(target, starter ? WATCH_START : GROW_STACK, NOBODY, starter);
    if (made) symbol->st_value = made - library->l_addr;
    else table->lost_something = 1;
  }
  kernel(SYS_mprotect, library->l_addr, size, protection, 0, 0);
}

// src/unseen.rs has the same list.
static int registers_device_code(const char *name) {
  return starts_with(name, "__cudaRegister") || starts_with(name, "__cudaUnregister") || starts_with(name, "__cudaInitModule");
}

// An inline function of C++'s library, whose first copy serves all files. To call it tells no one anything.
static int is_standard_copy(const Elf64_Sym *symbol, const char *name) {
  int is_standard = starts_with(name, "_ZNSt") || starts_with(name, "_ZNKSt") || starts_with(name, "_ZSt") || starts_with(name, "_ZN9__gnu_cxx");
  return is_standard && ELF64_ST_BIND(symbol->st_info) == STB_WEAK;
}

EXPORTED unsigned la_version(unsigned version) {
  // From glibc 2.35, which also tells of bindings that are not lazy.
  const unsigned modern = 2;
  open_table();
  if (!table) return 0;
  if (version < modern) table->has_old_loader = 1;
  return version < modern ? version : modern;
}

static struct row *program;

EXPORTED unsigned la_objopen(struct link_map *library, Lmid_t namespace, uintptr_t *cookie) {
  const char *name = library->l_name;
  for (const char *at = name; *at; at++)
    if (*at == '/') name = at + 1;
  struct row *row = row_of_file(*name ? library->l_name : "/proc/self/exe");
  row->is_loaded = 1;
  if (after_line_of(runtimes, name)) row->is_runtime = 1;
  if (starts_with(name, "libcuda.so")) row->is_driver = 1;
  if (namespace == LM_ID_BASE && (starts_with(name, "libc.so") || starts_with(name, "libpthread.so") || starts_with(name, "libdl.so"))) intercept(library);
  if (table->is_watching) note_load(row), note_mapping(library, row);
  if (!*name) program = row;
  *cookie = (uintptr_t)row;
  return LA_FLG_BINDTO | LA_FLG_BINDFROM;
}

static int is_row(uintptr_t cookie) { return cookie - (uintptr_t)table->row < sizeof table->row; }

EXPORTED char *la_objsearch(const char *name, uintptr_t *cookie, unsigned flag) {
  if (table->is_watching) note_search(name, is_row(*cookie) ? (struct row *)*cookie : 0, flag);
  return (char *)name;
}

EXPORTED unsigned la_objclose(uintptr_t *cookie) {
  // A `dlopen` that fails late unloads what it has loaded.
  may_have_failed_to_open = 1;
  forget_mapping((struct row *)*cookie);
  return 0;
}

// All that the program links to has been loaded and bound.
EXPORTED void la_preinit(uintptr_t *cookie) {
  (void)cookie;
  if (program) program->has_started = 1;
}

EXPORTED uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned index, uintptr_t *from_cookie, uintptr_t *to_cookie, unsigned *flags,
                                const char *name) {
  (void)index;
  uintptr_t target = symbol->st_value, made;
  struct row *to = (struct row *)*to_cookie;
  *flags |= LA_SYMB_NOPLTENTER | LA_SYMB_NOPLTEXIT;
  if (table->is_watching && target && is_row(*to_cookie)) {
    if (*flags & LA_SYMB_DLSYM) may_have_failed_to_open = 0;
    if (!to->is_driver || *from_cookie == *to_cookie) return target;
    return (uintptr_t)watched_function(name, (void *)target);
  }
  if (!target || !is_row(*to_cookie) || *from_cookie == *to_cookie) return target;
  if (to->is_runtime) {
    // A library may find its own directory from the address of a function.
    if (starts_with(name, "dladdr")) return trampoline_to(target, UNDO_TRAMPOLINE, NOBODY, 0) ?: target;
    const char *rest = after_line_of(effects, name);
    if (!rest || *rest) return target;
  }
  uint32_t from = is_row(*from_cookie) && !registers_device_code(name) && !is_standard_copy(symbol, name) ? (struct row *)*from_cookie - table->row : NOBODY;
  int type = ELF64_ST_TYPE(symbol->st_info);
  int is_function = type == STT_FUNC || type == STT_GNU_IFUNC || !(*flags & LA_SYMB_DLSYM);
  if (to->is_driver) target = (uintptr_t)watched_function(name, (void *)target);
  made = is_function ? trampoline_to(target, NOTE_CALL, from, to) : 0;
  // What cannot be watched counts as used.
  if (!made) note_call(from, to);
  return made ? made : target;
}
