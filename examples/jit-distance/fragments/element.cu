#include <cuda_fp16.h>

#include "../distance.hpp"

__device__ float load_element(const void* rows, size_t index) { return Element<TYPE>::load(rows, index); }
