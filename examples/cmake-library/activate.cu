__device__ float activation(float x);

extern "C" __global__ void activate(float* values, int count) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) values[index] = activation(values[index]);
}
