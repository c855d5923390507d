__device__ float activation(float x) { return ACTIVATION; }
