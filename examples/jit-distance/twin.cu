// The same kernels, precompiled: 18 for the element type TYPE, in the table TABLE.
#include <cuda_fp16.h>

#include "scan.cuh"

template <typename Metric, typename Filter>
static __global__ __launch_bounds__(threads) void scan(Search search) {
  scan_rows<Element<TYPE>, Metric, Filter>(search);
}

#define WITH_FILTERS(metric) \
  {scan<metrics::metric, filters::none>, scan<metrics::metric, filters::bitset>, scan<metrics::metric, filters::range>}

void (*TABLE[6][3])(Search) = {WITH_FILTERS(l2),  WITH_FILTERS(l1),     WITH_FILTERS(linf),
                               WITH_FILTERS(dot), WITH_FILTERS(cosine), WITH_FILTERS(canberra)};
