// For `cuship doctor`: the loads that fail. The loader holds its lock while it calls the auditor.

enum event { NO_EVENT, SEARCH, LOADER_ERROR, CUDA_ERROR, DISCARDED };

// A search that fails at start-up ends the process with no word to the auditor. So each search is noted
// as failed before it begins, and discarded once it has found something.
static struct row *search, *last_loader_error;
static int is_search_on_library_path, may_have_failed_to_open;

// The latest failures of this process, which count the loads that succeed after them.
#define RECENT 8
static struct row *recent[RECENT];
static unsigned recent_count;

static struct row *begin_event(struct row *row, enum event event, const char *first, const char *second) {
  row->path[0] = row->later_events = 0;
  row->event = event;
  append(row, first);
  append(row, "\n");
  append(row, second);
  __atomic_store_n(&row->is_ready, 1, __ATOMIC_RELEASE);
  return row;
}

static void count_later_event(struct row *row) {
  if (row && row->later_events < UINT8_MAX) row->later_events++;
}

static void note_search(const char *name, const struct row *user, unsigned flag) {
  may_have_failed_to_open = 1;
  is_search_on_library_path = flag == LA_SER_LIBPATH;
  if (flag == LA_SER_ORIG) {
    if (search && search->event == SEARCH) recent[recent_count++ % RECENT] = search, search = 0;
    search = begin_event(search ?: new_row(), SEARCH, user ? user->path : "", name);
    return;
  }
  // Each directory is also tried with the names of the processor's features appended.
  for (const char *at = name; *at; at++)
    if (starts_with(at, "/glibc-hwcaps/") || starts_with(at, "/tls/") || starts_with(at, "/haswell/") || starts_with(at, "/avx512_1/") || starts_with(at, "/x86_64/")) return;
  if (search) append(search, "\n"), append(search, name);
}

static void note_load(struct row *row) {
  if (search && search->event == SEARCH) {
    search->event = DISCARDED;
    if (is_search_on_library_path) row->is_from_library_path = 1;
  }
  for (unsigned index = 0; index < RECENT; index++) count_later_event(recent[index]);
}

static char *(*program_dlerror)(void);

static char *watch_dlerror(void) {
  char *message = program_dlerror();
  // Programs also try for symbols that may be absent.
  if (message && may_have_failed_to_open && !(last_loader_error && equals(last_loader_error->path + 1, message)))
    recent[recent_count++ % RECENT] = last_loader_error = begin_event(new_row(), LOADER_ERROR, "", message);
  return message;
}
