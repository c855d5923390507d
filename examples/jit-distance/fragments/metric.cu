#include "../distance.hpp"

__device__ void add_to_metric(Sums& sums, float x, float y) { metrics::METRIC::add(sums, x, y); }
__device__ float finish_metric(Sums sums) { return metrics::METRIC::finish(sums); }
