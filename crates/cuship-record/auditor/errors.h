// For `cuship doctor`: the calls to CUDA's driver that fail, and the file and kernel that each was about.
// Threads may race for the tables here. At worst, an error then lacks its file.

enum { NONE = -1 };
static const struct watched {
  char name[28];
  // Positions among the arguments: where a new handle goes, the image or handle that the call is about, and a kernel's name.
  int result, subject, kernel;
} WATCHED[] = {
    {"cuInit", NONE, NONE, NONE},           {"cuDevicePrimaryCtxRetain", NONE, NONE, NONE},
    {"cuMemAlloc", NONE, NONE, NONE},       {"cuCtxSynchronize", NONE, NONE, NONE},
    {"cuStreamSynchronize", NONE, NONE, NONE}, {"cuMemcpyDtoH", NONE, NONE, NONE},
    {"cuModuleLoadData", 0, 1, NONE},       {"cuModuleLoadDataEx", 0, 1, NONE},
    {"cuModuleLoadFatBinary", 0, 1, NONE},  {"cuModuleLoad", NONE, NONE, NONE},
    {"cuLibraryLoadData", 0, 1, NONE},      {"cuLibraryGetModule", 0, 1, NONE},
    {"cuLibraryGetKernel", 0, 1, 2},        {"cuModuleGetFunction", 0, 1, 2},
    {"cuKernelGetFunction", 0, 1, NONE},    {"cuFuncGetAttribute", NONE, 2, NONE},
    {"cuLaunchKernel", NONE, 0, NONE},      {"cuLaunchKernelEx", NONE, 1, NONE},
    {"cuLaunchCooperativeKernel", NONE, 0, NONE}, {"cuLinkAddData", NONE, 2, NONE},
    {"cuLinkComplete", NONE, NONE, NONE},
};

#define MOST_FILES 4096
static struct mapped {
  uintptr_t start, end;
  struct row *row;
} files[MOST_FILES];
static unsigned file_count;

static void note_mapping(const struct link_map *library, struct row *row) {
  if (file_count == MOST_FILES) return;
  // A program at a fixed address has no offset, but its data ends a little after its dynamic section.
  uintptr_t end = (uintptr_t)library->l_ld + CHUNK;
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)library->l_addr;
  // Asking the kernel first, since a file need not have its header at its offset.
  if (header && kernel(SYS_faccessat, AT_FDCWD, (long)header, F_OK, 0, 0) != -14 /* EFAULT */ && starts_with((const char *)header, "\177ELF")) {
    const Elf64_Phdr *segment = (const Elf64_Phdr *)(library->l_addr + header->e_phoff);
    for (int index = 0; index < header->e_phnum; index++)
      if (segment[index].p_type == PT_LOAD) end = library->l_addr + segment[index].p_vaddr + segment[index].p_memsz;
  }
  files[file_count++] = (struct mapped){library->l_addr, end, row};
}

static void forget_mapping(const struct row *row) {
  for (unsigned index = 0; index < file_count; index++)
    if (files[index].row == row) files[index].end = 0;
}

static struct row *file_at(uintptr_t address) {
  for (unsigned index = 0; address && index < file_count; index++)
    if (files[index].start <= address && address < files[index].end) return files[index].row;
  return 0;
}

// Where a library, module or kernel came from.
#define MOST_HANDLES 32749
static struct origin {
  uintptr_t handle;
  struct row *file;
  const char *kernel;
} origins[MOST_HANDLES];

#define ARGUMENTS 12
#define SLOTS 64
typedef int driver_function(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
static struct slot {
  driver_function *function;
  const struct watched *watched;
} slots[SLOTS];

static void note_error(const char *function, int error, struct origin origin) {
  static struct row *last;
  static struct { int error; struct row *file; } previous;
  static unsigned count;
  const unsigned most = 512;
  // An error that has spoilt a context comes back from every later call.
  if (previous.error == error && (previous.file == origin.file || !origin.file) && !origin.kernel) return;
  previous.error = error, previous.file = origin.file;
  if (count++ >= most) return;
  char number[] = {'0' + error / 100 % 10, '0' + error / 10 % 10, '0' + error % 10, '\n', 0};
  count_later_event(last);
  last = begin_event(new_row(), CUDA_ERROR, function, number);
  append(last, origin.file ? origin.file->path : "");
  append(last, "\n");
  append(last, origin.kernel);
}

static int call_driver(const struct slot *slot, const uintptr_t *a, void *caller) {
  const int not_found = 500, not_ready = 600, shutting_down = 4;
  int error = slot->function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11]);
  const struct watched *watched = slot->watched;
  if (equals(watched->name, "cuInit")) *(error ? &table->driver_failed : &table->driver_started) = 1;
  if (error ? error == not_found || error == not_ready || error == shutting_down : watched->result == NONE) return error;

  struct origin origin = {0};
  if (watched->subject != NONE) {
    uintptr_t subject = a[watched->subject];
    origin = origins[subject % MOST_HANDLES];
    // An image that lies in no file was made or unpacked by the caller.
    if (origin.handle != subject) origin = (struct origin){0, file_at(subject) ?: file_at((uintptr_t)caller), 0};
  }
  // A name is kept only while the file that holds it is loaded.
  if (!file_at((uintptr_t)origin.kernel)) origin.kernel = 0;
  if (watched->kernel != NONE) origin.kernel = (const char *)a[watched->kernel];
  if (error) note_error(watched->name, error, origin);
  else if (a[watched->result]) {
    origin.handle = *(uintptr_t *)a[watched->result];
    origins[origin.handle % MOST_HANDLES] = origin;
  }
  return error;
}

// One function for each slot. All of the driver's that are watched take integers and pointers only.
#define EACH_OF_EIGHT(DO, high) DO(high##0) DO(high##1) DO(high##2) DO(high##3) DO(high##4) DO(high##5) DO(high##6) DO(high##7)
#define EACH_SLOT(DO) \
  EACH_OF_EIGHT(DO, 00) EACH_OF_EIGHT(DO, 01) EACH_OF_EIGHT(DO, 02) EACH_OF_EIGHT(DO, 03) EACH_OF_EIGHT(DO, 04) EACH_OF_EIGHT(DO, 05) EACH_OF_EIGHT(DO, 06) EACH_OF_EIGHT(DO, 07)
#define DEFINE(octal) \
  static int through_##octal(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f, uintptr_t g, uintptr_t h, uintptr_t i, \
                             uintptr_t j, uintptr_t k, uintptr_t l) { \
    return call_driver(&slots[octal], (const uintptr_t[ARGUMENTS]){a, b, c, d, e, f, g, h, i, j, k, l}, __builtin_return_address(0)); \
  }
#define NAME(octal) through_##octal,
EACH_SLOT(DEFINE)
static driver_function *const THROUGH[SLOTS] = {EACH_SLOT(NAME)};

// `name` may end in a version, as `cuMemAlloc_v2` does.
static void *with_errors_noted(const char *name, void *function) {
  for (const struct watched *watched = WATCHED; watched < WATCHED + sizeof WATCHED / sizeof *WATCHED; watched++) {
    const char *rest = name, *wanted = watched->name;
    while (*wanted && *wanted == *rest) wanted++, rest++;
    if (*wanted || (*rest && *rest != '_')) continue;
    for (int index = 0; index < SLOTS; index++) {
      driver_function *taken = 0;
      if (function == (void *)THROUGH[index]) return function;
      if (!__atomic_compare_exchange_n(&slots[index].function, &taken, function, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE) && taken != function) continue;
      slots[index].watched = watched;
      return THROUGH[index];
    }
  }
  return function;
}
