// The parts of a nearest-neighbour scan, for the GPU and for the CPU's reference.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define BOTH __host__ __device__
#else
#define BOTH
#endif

constexpr int neighbours = 16, threads = 256;

// One block scans all rows for one query.
struct Search {
  const void* rows;  // Column by column, so that neighbouring threads read neighbouring values.
  const float* queries;
  const uint32_t* filter;
  float* distances;
  uint32_t* indices;
  uint32_t row_count, dimensions;
};

// What a metric has added up so far.
struct Sums {
  float a, b, c;
};

namespace metrics {
struct Plain {
  BOTH static float finish(Sums sums) { return sums.a; }
};
struct l2 : Plain {
  BOTH static void add(Sums& sums, float x, float y) { sums.a += (x - y) * (x - y); }
};
struct l1 : Plain {
  BOTH static void add(Sums& sums, float x, float y) { sums.a += fabsf(x - y); }
};
struct linf : Plain {
  BOTH static void add(Sums& sums, float x, float y) { sums.a = fmaxf(sums.a, fabsf(x - y)); }
};
struct dot : Plain {
  BOTH static void add(Sums& sums, float x, float y) { sums.a -= x * y; }
};
struct cosine {
  BOTH static void add(Sums& sums, float x, float y) { sums = {sums.a + x * y, sums.b + x * x, sums.c + y * y}; }
  BOTH static float finish(Sums sums) { return 1 - sums.a / sqrtf(sums.b * sums.c); }
};
struct canberra : Plain {
  BOTH static void add(Sums& sums, float x, float y) { sums.a += fabsf(x - y) / fmaxf(fabsf(x) + fabsf(y), 1e-9f); }
};
}  // namespace metrics

namespace filters {
struct none {
  BOTH static bool keep(const uint32_t*, uint32_t) { return true; }
};
struct bitset {
  BOTH static bool keep(const uint32_t* bits, uint32_t row) { return bits[row / 32] >> row % 32 & 1; }
};
struct range {
  BOTH static bool keep(const uint32_t* bounds, uint32_t row) { return row >= bounds[0] && row < bounds[1]; }
};
}  // namespace filters

template <typename T>
struct Element {
  BOTH static float load(const void* rows, size_t index) { return float(static_cast<const T*>(rows)[index]); }
};
