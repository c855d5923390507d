#include <algorithm>
#include <cstdio>

#include "gram.hpp"

int main() {
  if (!has_gpu()) return std::puts("There is no GPU."), 77;
  // Small whole numbers keep every sum exact.
  const int size = 96;
  std::vector<float> matrix(size * size), expected(size * size);
  for (int i = 0; i < size * size; ++i) matrix[i] = i * 31 % 7;
  for (int i = 0; i < size * size; ++i) {
    for (int k = 0; k < size; ++k) expected[i] += (matrix[k * size + i % size] - 3) * (matrix[k * size + i / size] - 3);
    expected[i] = std::max(expected[i], 0.0f);
  }
  bool matches = gram(matrix, size, 3, "relu") == expected;
  std::puts(matches ? "The GPU matches the CPU." : "The GPU differs from the CPU.");
  return !matches;
}
