#include "../scan.cuh"

// The slots. Fragments define these, and the link inlines them.
__device__ float load_element(const void* rows, size_t index);
__device__ void add_to_metric(Sums& sums, float x, float y);
__device__ float finish_metric(Sums sums);
__device__ bool keep_row(const uint32_t* filter, uint32_t row);

struct Slots {
  __device__ static float load(const void* rows, size_t index) { return load_element(rows, index); }
  __device__ static void add(Sums& sums, float x, float y) { add_to_metric(sums, x, y); }
  __device__ static float finish(Sums sums) { return finish_metric(sums); }
  __device__ static bool keep(const uint32_t* filter, uint32_t row) { return keep_row(filter, row); }
};

extern "C" __global__ __launch_bounds__(threads) void scan(Search search) { scan_rows<Slots, Slots, Slots>(search); }
