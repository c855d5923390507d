// Noting each program that is started, so that one which the auditor never gets into is missed.

// How a function starts a program: the positions of the path and the environment among its arguments.
enum { INHERITED = -1, AFTER_NULL = -2, UNNAMED = -3 };
static const struct starter {
  char name[16];
  int path, environment;
} STARTERS[] = {
    {"execve", 0, 2},         {"execvpe", 0, 2},        {"execveat", 1, 3},           {"fexecve", UNNAMED, 2},
    {"posix_spawn", 1, 5},    {"posix_spawnp", 1, 5},   {"execle", 0, AFTER_NULL},    {"execv", 0, INHERITED},
    {"execvp", 0, INHERITED}, {"execl", 0, INHERITED},  {"execlp", 0, INHERITED},     {"system", UNNAMED, INHERITED},
    {"popen", UNNAMED, INHERITED}, {"syscall", 1, 3},
};

// The program's own, since the auditor has no C library.
static char *(*program_getenv)(const char *);

static const struct starter *starter_named(const char *name) {
  for (size_t index = 0; index < sizeof STARTERS / sizeof *STARTERS; index++)
    if (equals(STARTERS[index].name, name)) return &STARTERS[index];
  return 0;
}

static int names_auditor(const char *text) {
  for (; text && *text; text++)
    if (starts_with(text, (const char *)auditor_path)) return 1;
  return 0;
}

static int passes_auditor_on(int position, const uintptr_t *arguments) {
  if (position == INHERITED) return program_getenv && names_auditor(program_getenv("LD_AUDIT"));
  if (position == AFTER_NULL) {
    for (position = 2; position < REGISTER_ARGUMENTS && arguments[position - 1]; position++) {}
    if (position == REGISTER_ARGUMENTS) return 0;
  }
  for (char **entry = (char **)arguments[position]; entry && *entry; entry++)
    if (starts_with(*entry, "LD_AUDIT=") && names_auditor(*entry)) return 1;
  return 0;
}

static void before_start(const struct starter *starter, const uintptr_t *arguments) {
  if (equals(starter->name, "syscall") && arguments[0] != SYS_execve) return;
  const char *path = starter->path == UNNAMED ? 0 : (const char *)arguments[starter->path];
  // Another user, or a process in another namespace, cannot open the auditor.
  int is_passed_on = passes_auditor_on(starter->environment, arguments) && !kernel(SYS_faccessat, AT_FDCWD, (long)auditor_path, R_OK, 0, 0);
  if (!is_passed_on) row_of_file(path && *path ? path : starter->name)->is_unseen_program = 1;
  else if (path && *path) row_of_file(path)->is_started = 1;
}
