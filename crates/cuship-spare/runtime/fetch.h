// Running the helper, which answers with the path of a verified copy of the library.

// What the dynamic loader also exits with, when a library is missing.
#define EXIT_STATUS 127

// These would not fit the stack of a small thread.
struct buffers {
  char answer[PATH_MAX], opened_as[2 * PATH_MAX], helper[2 * PATH_MAX], number[16];
  struct stat stub_status, helper_status;
  char *environment[];
};

static char *end_of(const char *text) {
  while (*(const volatile char *)text) text++;
  return (char *)text;
}

static int starts_with(const char *text, const char *start) {
  while (*start)
    if (*text++ != *start++) return 0;
  return 1;
}

static void copy_text(char *to, const char *text) {
  for (int left = PATH_MAX - 1; left && *text; left--) *to++ = *text++;
  *to = 0;
}

static char *last_name(char *path) {
  char *name = path;
  for (; *path; path++)
    if (*path == '/') name = path + 1;
  return name;
}

static void say(const char *text) { kernel(SYS_write, 2, (long)text, end_of(text) - text, 0, 0); }

__attribute__((noreturn)) static void stop(struct stub *stub, const char *why, const char *detail) {
  say("cuship: the stub ");
  say(text_at(stub, stub->name));
  say(" cannot restore its library: ");
  say(why);
  say(detail);
  say("\ncuship: `cuship restore` puts libraries back for good.\n");
  for (;;) kernel(SYS_exit_group, EXIT_STATUS, 0, 0, 0, 0);
}

// Its number is above those of the standard streams, even if the program has closed one.
static int file_in_memory(struct stub *stub) {
  const int close_on_exec = 1, lowest_number = 10;
  long first = kernel(SYS_memfd_create, (long)"cuship-spare", close_on_exec, 0, 0, 0);
  long file = kernel(SYS_fcntl, first, F_DUPFD_CLOEXEC, lowest_number, 0, 0);
  if (file < 0) stop(stub, "no more files can be opened", "");
  kernel(SYS_close, first, 0, 0, 0, 0);
  return file;
}

static int status_of(const char *path, struct stat *status) { return !kernel(SYS_newfstatat, AT_FDCWD, (long)path, (long)status, 0, 0); }

static void find_helper(struct stub *stub, struct buffers *buffers) {
  char *name = last_name(buffers->helper);
  uid_t user = kernel(SYS_geteuid, 0, 0, 0, 0, 0);
  status_of(buffers->helper, &buffers->stub_status);
  for (const char *way = text_at(stub, stub->helpers); *way; way = end_of(way) + 1) {
    copy_text(name, way);
    if (!status_of(buffers->helper, &buffers->helper_status)) continue;
    // From a stub that was copied elsewhere, the way may lead to a stranger's file.
    uid_t owner = buffers->helper_status.st_uid;
    if (owner == 0 || owner == user || owner == buffers->stub_status.st_uid) return;
  }
  stop(stub, "its helper must be copied with it, and is not at ", buffers->helper);
}

// A set-user-ID program passes nothing on. LD_PRELOAD may name a stub, which would start another helper.
static void pass_environment(struct stub *stub, char **to, size_t most) {
  if (stub->getauxval(AT_SECURE)) return;
  for (char **from = *stub->environment; from && *from && most--; from++)
    if (!starts_with(*from, "LD_PRELOAD=")) *to++ = *from;
}

static const char *run_helper(struct stub *stub, struct link_map *own) {
  size_t variables = 0;
  while (*stub->environment && (*stub->environment)[variables]) variables++;
  long size = sizeof(struct buffers) + (variables + 1) * sizeof(char *);
  struct buffers *buffers = (void *)kernel(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  if ((long)buffers < 0) stop(stub, "there is no memory left", "");
  pass_environment(stub, buffers->environment, variables);

  // The loader's name for the stub may be relative to a directory that the program has left.
  stub->dlinfo(own, RTLD_DI_ORIGIN, buffers->opened_as);
  char *end = end_of(buffers->opened_as);
  *end = '/';
  copy_text(end + 1, last_name(own->l_name));
  if (!stub->realpath(buffers->opened_as, buffers->helper)) stop(stub, "it is no longer at ", buffers->opened_as);
  find_helper(stub, buffers);

  // The helper puts the library in `memory` if no directory can take it.
  int memory = file_in_memory(stub), answer = file_in_memory(stub);
  char *number = buffers->number + sizeof buffers->number - 1;
  for (int rest = memory; rest; rest /= 10) *--number = '0' + rest % 10;
  char *arguments[] = {buffers->helper, (char *)text_at(stub, stub->ticket), buffers->opened_as, number, 0};
  posix_spawn_file_actions_t actions;
  pid_t child;
  stub->start_actions(&actions);
  int error = stub->add_dup2(&actions, memory, 0) || stub->add_dup2(&actions, answer, 1) ||
              stub->posix_spawn(&child, buffers->helper, &actions, 0, arguments, buffers->environment);
  stub->end_actions(&actions);
  if (error) stop(stub, "this cannot be run: ", buffers->helper);
  // The program may take the child's status away, so only the answer counts. A whole one ends with a zero.
  while (kernel(SYS_wait4, child, 0, 0, 0, 0) == -EINTR) {}
  long length = kernel(SYS_pread64, answer, (long)buffers->answer, PATH_MAX, 0, 0);
  kernel(SYS_close, answer, 0, 0, 0, 0);
  if (length < 2 || buffers->answer[length - 1]) stop(stub, "its helper failed", "");
  if (kernel(SYS_lseek, memory, 0, SEEK_END, 0, 0) == 0) kernel(SYS_close, memory, 0, 0, 0, 0);
  return buffers->answer;
}

// One thread fetches, and the others wait. That only saves work, so nobody waits for a thread that a fork
// has left behind, or for itself in a signal handler.
static void fetch(struct stub *stub) {
  Dl_info place;
  void *own = 0;
  if (!stub->dladdr1(stub, &place, &own, RTLD_DL_LINKMAP)) stop(stub, "the loader does not know it", "");
  while (!__atomic_load_n(&stub->path, __ATOMIC_ACQUIRE)) {
    uint64_t process = kernel(SYS_getpid, 0, 0, 0, 0, 0), self = process << 32 | kernel(SYS_gettid, 0, 0, 0, 0, 0);
    uint64_t fetcher = __atomic_load_n(&stub->fetcher, __ATOMIC_RELAXED);
    if (fetcher >> 32 == process && fetcher != self) {
      struct timespec millisecond = {0, 1000000};
      kernel(SYS_nanosleep, (long)&millisecond, 0, 0, 0, 0);
    } else if (__atomic_compare_exchange_n(&stub->fetcher, &fetcher, self, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
      const char *none = 0;
      __atomic_compare_exchange_n(&stub->path, &none, run_helper(stub, own), 0, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
    }
  }
}
