// The file that every recorded process maps, so that nothing is lost when one is killed.
// src/table.rs reads it. Flags are whole bytes that are only ever set, so they need no lock.

#define ROW_SIZE 4096
#define MOST_ROWS 16383

struct row {
  uint8_t is_loaded, is_called, calls_out, is_unseen_program, is_runtime, is_driver;
  uint8_t is_ready, is_started;
  // For `cuship doctor`. The path of an event is several lines of text, which src/watch.rs explains.
  uint8_t event, is_from_library_path, has_started, later_events, unused[4];
  char path[ROW_SIZE - 16];
};

struct table {
  uint32_t rows;
  uint8_t has_old_loader, lost_something, driver_started, driver_failed;
  uint8_t is_watching;
  char unused[ROW_SIZE - 9];
  struct row row[MOST_ROWS];
};

// cuship writes the paths over these texts.
static volatile char table_path[64] = "@TABLE_PATH@", auditor_path[64] = "@AUDITOR_PATH@";
static struct table *table;

static int starts_with(const char *text, const char *start) {
  while (*start)
    if (*text++ != *start++) return 0;
  return 1;
}

static int equals(const char *a, const char *b) { return starts_with(a, b) && starts_with(b, a); }

static void *map(long size, int flags, long file) {
  long address = kernel(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, flags, file);
  return address < 0 ? 0 : (void *)address;
}

static void open_table(void) {
  long file = kernel(SYS_openat, AT_FDCWD, (long)table_path, O_RDWR | O_CLOEXEC, 0, 0);
  if (file < 0) return;
  // The mapping keeps the lock, by which cuship knows that a process is still running.
  kernel(SYS_flock, file, LOCK_SH, 0, 0, 0);
  table = map(sizeof *table, MAP_SHARED, file);
  // Under a limit on its addresses, a process may have no room for it.
  if (!table) kernel(SYS_pwrite64, file, (long)"\1", 1, offsetof(struct table, lost_something), 0);
  kernel(SYS_close, file, 0, 0, 0, 0);
}

static struct row *new_row(void) {
  static struct row overflow;
  uint32_t index = __atomic_fetch_add(&table->rows, 1, __ATOMIC_RELAXED);
  if (index < MOST_ROWS) return &table->row[index];
  table->lost_something = 1;
  return &overflow;
}

// Adds as much as there is room for.
static void append(struct row *row, const char *text) {
  size_t at = 0;
  while (((volatile char *)row->path)[at]) at++;
  for (; text && *text && at + 1 < sizeof row->path; at++) row->path[at] = *text++;
  row->path[at] = 0;
}

// Processes that race may add a path twice, which does no harm.
static struct row *row_of(const char *path) {
  for (uint32_t index = 0; index < table->rows && index < MOST_ROWS; index++) {
    struct row *row = &table->row[index];
    if (__atomic_load_n(&row->is_ready, __ATOMIC_ACQUIRE) && !row->event && equals(row->path, path)) return row;
  }
  struct row *row = new_row();
  append(row, path);
  __atomic_store_n(&row->is_ready, 1, __ATOMIC_RELEASE);
  return row;
}

// A path may be relative, or lead through a link, and mean something else once the process has ended.
static struct row *row_of_file(const char *path) {
  char link[] = "/proc/self/fd/..........", real[ROW_SIZE];
  long file = kernel(SYS_openat, AT_FDCWD, (long)path, O_PATH | O_CLOEXEC, 0, 0);
  if (file < 0) return row_of(path);
  char *end = link + sizeof "/proc/self/fd/";
  for (long rest = file / 10; rest; rest /= 10) end++;
  *end = 0;
  for (long rest = file; end[-1] != '/'; rest /= 10) *--end = '0' + rest % 10;
  long length = kernel(SYS_readlinkat, AT_FDCWD, (long)link, (long)real, sizeof real - 1, 0);
  kernel(SYS_close, file, 0, 0, 0, 0);
  if (length <= 0) return row_of(path);
  real[length] = 0;
  return row_of(real);
}
