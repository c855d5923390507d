// Made-up rows and queries on the GPU, and the CPU's answer for them.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cuship/jit.hpp>
#include <random>
#include <vector>

#include "distance.hpp"

inline const char* const type_names[] = {"f32", "f16", "i8", "u8"};
inline const char* const metric_names[] = {"l2", "l1", "linf", "dot", "cosine", "canberra"};
inline const char* const filter_names[] = {"none", "bitset", "range"};
constexpr int combinations = 72;

struct Combination {
  int type, metric, filter;
  explicit Combination(int number) : type(number / 18), metric(number / 3 % 6), filter(number % 3) {}

  cuship::jit::Request request() const {
    return cuship::jit::Request("scan").with("type", type_names[type]).with("metric", metric_names[metric]).with("filter", filter_names[filter]);
  }
};

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

class Problem {
 public:
  const uint32_t row_count, dimensions, query_count;

  Problem(uint32_t row_count, uint32_t dimensions, uint32_t query_count) : row_count(row_count), dimensions(dimensions), query_count(query_count) {
    std::mt19937 random(1);
    // Whole numbers that every element type holds exactly.
    for (size_t i = 0; i < size_t(row_count) * dimensions; ++i) rows_.push_back(random() % 128);
    for (size_t i = 0; i < query_count * dimensions; ++i) queries_.push_back(random() % 12800 / 100.0f);
    for (size_t i = 0; i < row_count / 32 + 1; ++i) filters_[1].push_back(random());
    filters_[0] = filters_[2] = {row_count / 4, row_count / 2};
    rows_on_gpu_[0] = upload<float>(rows_), rows_on_gpu_[1] = upload<__half>(rows_);
    rows_on_gpu_[2] = upload<int8_t>(rows_), rows_on_gpu_[3] = upload<uint8_t>(rows_);
    for (int i = 0; i < 3; ++i) filters_on_gpu_[i] = upload<uint32_t>(filters_[i]);
    queries_on_gpu_ = upload<float>(queries_);
  }

  // A search with room of its own for the results.
  Search search(Combination choice) const {
    std::vector<float> results(query_count * neighbours);
    return {rows_on_gpu_[choice.type], queries_on_gpu_, filters_on_gpu_[choice.filter], upload<float>(results), upload<uint32_t>(results), row_count, dimensions};
  }

  cuship::jit::Launch launch(cudaStream_t stream) const {
    cuship::jit::Launch launch(query_count, threads, stream);
    launch.shared_memory = dimensions * sizeof(float);
    return launch;
  }

  // Rows may tie, so the distances are compared, and each index is checked against its distance.
  template <typename Metric>
  bool agrees_with_cpu(const Search& search, int filter) const {
    auto keep = filter == 0 ? filters::none::keep : filter == 1 ? filters::bitset::keep : filters::range::keep;
    auto distances = download(search.distances);
    auto indices = download(search.indices);
    auto close = [](float a, float b) { return std::abs(a - b) <= 1e-5f + 1e-5f * std::abs(b); };
    for (uint32_t query = 0; query < query_count; ++query) {
      std::vector<float> all(row_count, INFINITY);
      for (uint32_t row = 0; row < row_count; ++row) {
        Sums sums{};
        for (uint32_t d = 0; d < dimensions; ++d) Metric::add(sums, rows_[size_t(d) * row_count + row], queries_[query * dimensions + d]);
        if (keep(filters_[filter].data(), row)) all[row] = Metric::finish(sums);
      }
      auto sorted = all;
      std::sort(sorted.begin(), sorted.end());
      for (int rank = 0, at = query * neighbours; rank < neighbours; ++rank, ++at) {
        if (indices[at] >= row_count || !close(all[indices[at]], sorted[rank]) || !close(distances[at], sorted[rank])) return false;
      }
    }
    return true;
  }

 private:
  template <typename T, typename From>
  static T* upload(const std::vector<From>& values) {
    std::vector<T> converted(values.begin(), values.end());
    T* memory;
    check(cudaMalloc(&memory, converted.size() * sizeof(T)));
    check(cudaMemcpy(memory, converted.data(), converted.size() * sizeof(T), cudaMemcpyDefault));
    return memory;
  }

  template <typename T>
  std::vector<T> download(const T* results) const {
    std::vector<T> values(query_count * neighbours);
    check(cudaMemcpy(values.data(), results, values.size() * sizeof(T), cudaMemcpyDefault));
    return values;
  }

  std::vector<float> rows_, queries_;
  std::vector<uint32_t> filters_[3];
  const void* rows_on_gpu_[4];
  const uint32_t* filters_on_gpu_[3];
  const float* queries_on_gpu_;
};
