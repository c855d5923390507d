extern "C" __global__ void power(float* values, int count) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) values[index] = powf(values[index], EXPONENT);
}
