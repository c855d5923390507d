// A precompiled kernel, static cuBLAS and a kernel that is linked at run time, in one library.
#include <activation_pack.h>
#include <cublas_v2.h>

#include <cuship/jit.hpp>

#include "gram.hpp"

namespace {

void check(int status) {
  if (status != 0) throw std::runtime_error("CUDA error " + std::to_string(status));
}

__global__ void subtract(float* values, int count, float offset) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) values[index] -= offset;
}

}  // namespace

bool has_gpu() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

std::vector<float> gram(const std::vector<float>& matrix, int size, float offset, const std::string& activation) {
  static const auto library = cuship::jit::Library::from_bytes(activation_pack, activation_pack_size);
  const int count = size * size, blocks = (count + 255) / 256;
  const float one = 1, zero = 0;
  float* input;
  check(cudaMalloc(&input, 2 * count * sizeof(float)));
  std::unique_ptr<float, decltype(&cudaFree)> memory(input, cudaFree);
  float* output = input + count;
  check(cudaMemcpy(input, matrix.data(), count * sizeof(float), cudaMemcpyDefault));
  subtract<<<blocks, 256>>>(input, count, offset);

  cublasHandle_t handle;
  check(cublasCreate(&handle));
  std::unique_ptr<cublasContext, decltype(&cublasDestroy)> blas(handle, cublasDestroy);
  check(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_T, size, size, size, &one, input, size, input, size, &zero, output, size));

  library.kernel(cuship::jit::Request("activate").with("activation", activation)).launch(cuship::jit::Launch(blocks, 256), output, count);
  std::vector<float> result(count);
  check(cudaMemcpy(result.data(), output, count * sizeof(float), cudaMemcpyDefault));
  return result;
}
