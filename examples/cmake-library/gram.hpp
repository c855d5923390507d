#pragma once

#include <string>
#include <vector>

#define GRAM_EXPORT __attribute__((visibility("default")))

GRAM_EXPORT bool has_gpu();

// activation((X - offset) (X - offset)^T) for a square matrix X, stored column by column.
GRAM_EXPORT std::vector<float> gram(const std::vector<float>& matrix, int size, float offset, const std::string& activation);
