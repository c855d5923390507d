#include "../distance.hpp"

__device__ bool keep_row(const uint32_t* filter, uint32_t row) { return filters::FILTER::keep(filter, row); }
