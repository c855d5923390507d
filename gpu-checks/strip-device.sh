#!/usr/bin/env bash
# Programs give the same results without their debug and line information, and compute-sanitizer finds nothing.
# With WHEEL and WHEEL_SCRIPT, so does a wheel that PYTHON can import.
. "$(dirname "$0")/common.sh"

cat > main.cu << 'END'
#include <cstdio>
__device__ __noinline__ float step(float value) { return sinf(value) * 3 + 1; }
__global__ void walk(float *values) {
  __shared__ float tile[64];
  tile[threadIdx.x] = step(threadIdx.x);
  __syncthreads();
  values[threadIdx.x] = step(tile[63 - threadIdx.x]);
}
int main() {
  float *values;
  cudaMallocManaged(&values, 64 * sizeof *values);
  walk<<<1, 64>>>(values);
  if (cudaGetLastError() || cudaDeviceSynchronize()) return 1;
  for (int index = 0; index < 64; index++) printf("%a\n", values[index]);
}
END

check() {
  local name=$1
  nvcc "${@:2}" main.cu -o "$name"
  "$cuship" prune "$name" --strip-device -o "$name.small" | grep 'without debug'
  "./$name" > "$name.txt"
  for loading in LAZY EAGER; do
    CUDA_CACHE_DISABLE=1 CUDA_MODULE_LOADING=$loading "./$name.small" > "$name.$loading"
    same_output "$name, $loading" "$name.txt" "$name.$loading"
  done
  compute-sanitizer --error-exitcode 1 "./$name.small" | tail -1
}

check lineinfo -arch=native -lineinfo &
check debug -arch=native -G &
check rdc -arch=native -rdc=true -lineinfo &
check ptx-lineinfo -gencode arch=compute_75,code=compute_75 -lineinfo &
check ptx-debug -gencode arch=compute_75,code=compute_75 -G &
for job in $(jobs -p); do wait "$job"; done

if [ -n "${WHEEL:-}" ]; then
  "$cuship" prune "$WHEEL" --strip-device -o small.whl | grep 'without debug'
  "${PYTHON:-python3}" -m zipfile -e "$WHEEL" whole
  "${PYTHON:-python3}" -m zipfile -e small.whl small
  PYTHONPATH=whole "${PYTHON:-python3}" "$WHEEL_SCRIPT" > whole.txt
  PYTHONPATH=small "${PYTHON:-python3}" "$WHEEL_SCRIPT" > small.txt
  same_output "${WHEEL##*/}" whole.txt small.txt
fi
