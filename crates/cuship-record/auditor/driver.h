// Whether CUDA's driver found a GPU. A program that finds none often goes on with the CPU.

typedef int init_function(unsigned flags);
typedef int lookup_function(const char *name, void **function, int version, uint64_t flags, void *status);

static init_function *driver_init;
static lookup_function *driver_lookup, *driver_lookup_v2;

static void *watched_function(const char *name, void *function);

static int watch_init(unsigned flags) {
  int error = driver_init(flags);
  *(error ? &table->driver_failed : &table->driver_started) = 1;
  return error;
}

// The runtime gets the driver's functions from cuGetProcAddress, and that function from itself.
static int look_up(lookup_function *lookup, const char *name, void **function, int version, uint64_t flags, void *status) {
  const int first_with_v2 = 12000;
  int error = lookup(name, function, version, flags, status);
  if (error || !name || !function || !*function) return error;
  if (equals(name, "cuGetProcAddress") && version >= first_with_v2) name = "cuGetProcAddress_v2";
  *function = watched_function(name, *function);
  return error;
}

static int watch_lookup(const char *name, void **function, int version, uint64_t flags, void *status) {
  return look_up(driver_lookup, name, function, version, flags, status);
}

static int watch_lookup_v2(const char *name, void **function, int version, uint64_t flags, void *status) {
  return look_up(driver_lookup_v2, name, function, version, flags, status);
}

static void *watched_function(const char *name, void *function) {
  if (table->is_watching && !starts_with(name, "cuGetProcAddress")) return with_errors_noted(name, function);
  if (equals(name, "cuInit")) {
    driver_init = function;
    return watch_init;
  }
  if (equals(name, "cuGetProcAddress")) {
    driver_lookup = function;
    return watch_lookup;
  }
  if (equals(name, "cuGetProcAddress_v2")) {
    driver_lookup_v2 = function;
    return watch_lookup_v2;
  }
  return function;
}
