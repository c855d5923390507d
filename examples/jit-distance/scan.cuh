// The scan itself, shared by the fragment and by its precompiled twin.
#pragma once

#include "distance.hpp"

// The nearest rows that one thread has seen, sorted and in registers.
struct Nearest {
  float distance[neighbours];
  uint32_t index[neighbours];

  __device__ Nearest() {
#pragma unroll
    for (int i = 0; i < neighbours; ++i) distance[i] = INFINITY, index[i] = ~0u;
  }

  __device__ void insert(float new_distance, uint32_t new_index) {
    if (new_distance >= distance[neighbours - 1]) return;
#pragma unroll
    for (int i = neighbours - 1; i >= 0; --i) {
      bool shifts = i > 0 && distance[i - 1] > new_distance;
      if (distance[i] > new_distance) {
        distance[i] = shifts ? distance[i - 1] : new_distance;
        index[i] = shifts ? index[i - 1] : new_index;
      }
    }
  }

  __device__ void drop_first() {
#pragma unroll
    for (int i = 1; i < neighbours; ++i) distance[i - 1] = distance[i], index[i - 1] = index[i];
    distance[neighbours - 1] = INFINITY;
  }
};

// Takes the nearest of all threads' rows, one after another.
__device__ inline void write_nearest(Nearest& nearest, float* distances, uint32_t* indices) {
  __shared__ unsigned long long best;
  for (int rank = 0; rank < neighbours; ++rank) {
    if (threadIdx.x == 0) best = ~0ull;
    __syncthreads();
    // Flipped so that the bits of floats sort as integers.
    uint32_t bits = __float_as_uint(nearest.distance[0]);
    unsigned long long mine = (unsigned long long)(bits ^ (bits >> 31 ? ~0u : 1u << 31)) << 32 | threadIdx.x, least = mine;
    for (int lanes = 16; lanes > 0; lanes /= 2) least = min(least, __shfl_xor_sync(~0u, least, lanes));
    if (least == mine) atomicMin(&best, mine);
    __syncthreads();
    if (best == mine) {
      distances[rank] = nearest.distance[0], indices[rank] = nearest.index[0];
      nearest.drop_first();
    }
    __syncthreads();
  }
}

// Needs dynamic shared memory for one query.
template <typename Element, typename Metric, typename Filter>
__device__ void scan_rows(const Search& search) {
  // Several rows at once share each value of the query, and keep more loads in flight.
  constexpr int batch = 4;
  extern __shared__ float query[];
  for (uint32_t d = threadIdx.x; d < search.dimensions; d += threads) query[d] = search.queries[blockIdx.x * search.dimensions + d];
  __syncthreads();
  Nearest nearest;
  for (uint32_t first = threadIdx.x; first < search.row_count; first += batch * threads) {
    Sums sums[batch] = {};
#pragma unroll 4
    for (uint32_t d = 0; d < search.dimensions; ++d) {
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        size_t row = min(first + i * threads, search.row_count - 1);
        Metric::add(sums[i], Element::load(search.rows, size_t(d) * search.row_count + row), query[d]);
      }
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      uint32_t row = first + i * threads;
      if (row < search.row_count && Filter::keep(search.filter, row)) nearest.insert(Metric::finish(sums[i]), row);
    }
  }
  write_nearest(nearest, search.distances + blockIdx.x * neighbours, search.indices + blockIdx.x * neighbours);
}
