// What a stub holds for its runtime. cuship-binary's `stub/restoring.rs` writes it.

struct export {
  // Its distance from the start of the real library.
  uint64_t offset;
  // The distances of these texts from the `struct stub`. There is no version if that is 0.
  int32_t name, version;
  uint32_t kind, unused;
};
enum { FUNCTION, INDIRECT_FUNCTION, VARIABLE };

struct stub {
  // The loader fills these in, in the order of `IMPORTS`.
  void *(*dlopen)(const char *, int);
  void *(*dlsym)(void *, const char *);
  void *(*dlvsym)(void *, const char *, const char *);
  char *(*dlerror)(void);
  int (*dladdr1)(const void *, Dl_info *, void **, int);
  int (*dlinfo)(void *, int, void *);
  int (*dl_iterate_phdr)(int (*)(struct dl_phdr_info *, size_t, void *), void *);
  char *(*realpath)(const char *, char *);
  int (*posix_spawn)(pid_t *, const char *, const posix_spawn_file_actions_t *, const void *, char **, char **);
  int (*start_actions)(posix_spawn_file_actions_t *);
  int (*add_dup2)(posix_spawn_file_actions_t *, int, int);
  int (*end_actions)(posix_spawn_file_actions_t *);
  unsigned long (*getauxval)(unsigned long);
  int *(*errno_location)(void);
  char ***environment;

  // Distances from here. `helpers` are paths from the stub's directory, which end with an empty one.
  int64_t name, ticket, helpers, exports;
  // The number of exports, and the addresses that the real library takes.
  uint64_t count, span;

  // The rest starts as zeros.
  const char *path;
  struct link_map *library;
  // The process and the thread that are running the helper.
  uint64_t fetcher;
  uint32_t threads_in_dlopen, is_ready;
  // Where each entry jumps, once that is known.
  uintptr_t slots[];
};

static const char *text_at(const struct stub *stub, int64_t distance) { return (const char *)stub + distance; }
