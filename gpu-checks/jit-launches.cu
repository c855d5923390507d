#include <cooperative_groups.h>

namespace tuning {
__constant__ int added = 0;
}
__device__ int launches;

// Reports how it was launched.
extern "C" __global__ void probe(int* report, int last_shared_word) {
  extern __shared__ volatile int shared[];
  auto grid = cooperative_groups::this_grid();
  if (grid.is_valid()) grid.sync();
  if (grid.thread_rank() != 0) return;
  shared[last_shared_word] = 7 + tuning::added;
  launches++;
  report[0] = grid.is_valid();
  report[1] = cooperative_groups::this_cluster().num_blocks();
  report[2] = shared[last_shared_word];
}
