// Prints a checksum of the bits of each result.
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cusparse.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call) \
  if (int status = (call)) std::fprintf(stderr, "%s: error %d\n", #call, status), std::exit(1)

constexpr int size = 512, per_row = 8;

template <typename T, typename Value>
T* uploaded(Value value) {
  std::vector<T> host(size * size);
  for (int i = 0; i < size * size; ++i) host[i] = T(value(i));
  T* values;
  CHECK(cudaMalloc(&values, host.size() * sizeof(T)));
  CHECK(cudaMemcpy(values, host.data(), host.size() * sizeof(T), cudaMemcpyDefault));
  return values;
}

template <typename T>
T* filled(int seed) {
  return uploaded<T>([=](int i) { return float((i * 37 + seed * 101) % 257 - 128) / 129; });
}

template <typename T>
void report(const char* name, const T* values) {
  std::vector<unsigned char> bytes(size * size * sizeof(T));
  CHECK(cudaMemcpy(bytes.data(), values, bytes.size(), cudaMemcpyDefault));
  unsigned long long sum = 0;
  for (unsigned char byte : bytes) sum = sum * 31 + byte;
  std::printf("%s %llx\n", name, sum);
}

template <typename T, typename Scalar>
void product(cublasHandle_t blas, const char* name, cudaDataType type, cublasComputeType_t compute) {
  Scalar one = 1, zero = 0;
  T* result = filled<T>(0);
  CHECK(cublasGemmEx(blas, CUBLAS_OP_N, CUBLAS_OP_T, size, size, size, &one, filled<T>(1), type, size, filled<T>(2), type,
                     size, &zero, result, type, size, compute, CUBLAS_GEMM_DEFAULT));
  report(name, result);
}

void sparse_products() {
  cusparseHandle_t sparse;
  CHECK(cusparseCreate(&sparse));
  int* rows = uploaded<int>([](int row) { return row * per_row; });
  int* columns = uploaded<int>([](int i) { return i % per_row * (size / per_row) + i / per_row % (size / per_row); });
  float one = 1, zero = 0, *result = filled<float>(0), *workspace;
  CHECK(cudaMalloc(&workspace, 64 << 20));
  cusparseSpMatDescr_t matrix;
  CHECK(cusparseCreateCsr(&matrix, size, size, size * per_row, rows, columns, filled<float>(3), CUSPARSE_INDEX_32I,
                          CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F));
  const auto plain = CUSPARSE_OPERATION_NON_TRANSPOSE;
  size_t needed;

  cusparseDnVecDescr_t x, y;
  CHECK(cusparseCreateDnVec(&x, size, filled<float>(4), CUDA_R_32F));
  CHECK(cusparseCreateDnVec(&y, size, result, CUDA_R_32F));
  CHECK(cusparseSpMV_bufferSize(sparse, plain, &one, matrix, x, &zero, y, CUDA_R_32F, CUSPARSE_SPMV_CSR_ALG2, &needed));
  CHECK(cusparseSpMV(sparse, plain, &one, matrix, x, &zero, y, CUDA_R_32F, CUSPARSE_SPMV_CSR_ALG2, workspace));
  report("spmv", result);

  cusparseDnMatDescr_t b, c;
  CHECK(cusparseCreateDnMat(&b, size, size, size, filled<float>(5), CUDA_R_32F, CUSPARSE_ORDER_ROW));
  CHECK(cusparseCreateDnMat(&c, size, size, size, result, CUDA_R_32F, CUSPARSE_ORDER_ROW));
  CHECK(cusparseSpMM_bufferSize(sparse, plain, plain, &one, matrix, b, &zero, c, CUDA_R_32F, CUSPARSE_SPMM_CSR_ALG3, &needed));
  CHECK(cusparseSpMM(sparse, plain, plain, &one, matrix, b, &zero, c, CUDA_R_32F, CUSPARSE_SPMM_CSR_ALG3, workspace));
  report("spmm", result);
}

int main() {
  cublasHandle_t blas;
  CHECK(cublasCreate(&blas));
  product<float, float>(blas, "gemm-float", CUDA_R_32F, CUBLAS_COMPUTE_32F);
  product<float, float>(blas, "gemm-tf32", CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32);
  product<double, double>(blas, "gemm-double", CUDA_R_64F, CUBLAS_COMPUTE_64F);
  product<__half, float>(blas, "gemm-half", CUDA_R_16F, CUBLAS_COMPUTE_32F);
  product<__nv_bfloat16, float>(blas, "gemm-bfloat16", CUDA_R_16BF, CUBLAS_COMPUTE_32F);
  float half = 0.5f, *values = filled<float>(6);
  CHECK(cublasSaxpy(blas, size * size, &half, filled<float>(7), 1, values, 1));
  report("axpy", values);
  sparse_products();
}
