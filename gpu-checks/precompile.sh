#!/usr/bin/env bash
# Precompiled libraries start at once and compute the same. Needs a GPU of sm_90 or later, and driver 580.
# PYTHON names an interpreter that has CuPy. Each check runs if its variable is set:
#   CUSPARSE   libcusparse.so.11 of nvidia-cusparse-cu11 11.7.4.91
#   CURAND     libcurand.so.10 of nvidia-curand-cu11 10.2.10.91
#   XGBOOST    libxgboost.so of xgboost 1.6.2, whose NCCL is -rdc code
#   NEW_PTXAS  a ptxas of CUDA 13.1 or later
. "$(dirname "$0")/common.sh"

export CUDA_CACHE_DISABLE=1
python=${PYTHON:-python3}
precompile() { "$cuship" precompile --gpu native --min-driver 580 --cache cache "$@"; }
: "${CUSPARSE:-${CURAND:-${XGBOOST:-${NEW_PTXAS:?set at least one of CUSPARSE, CURAND, XGBOOST and NEW_PTXAS}}}}"

if [ -n "${CUSPARSE:-}" ]; then
  time precompile "$CUSPARSE" -o cusparse.so
  time precompile "$CUSPARSE" -o again.so > /dev/null
  cmp cusparse.so again.so
  "$python" "$checks/old_libraries.py" sparse ./cusparse.so
fi

if [ -n "${CURAND:-}" ]; then
  precompile "$CURAND" -o curand.so
  "$python" "$checks/old_libraries.py" random "$CURAND" > ptx.txt
  CUDA_DISABLE_PTX_JIT=1 "$python" "$checks/old_libraries.py" random ./curand.so > cubins.txt
  same_output cuRAND ptx.txt cubins.txt
fi

if [ -n "${XGBOOST:-}" ]; then
  # Without nvlink the -rdc code is left to the driver, whose link is the one to compare with.
  cp "$(command -v ptxas)" .
  export LD_LIBRARY_PATH=$(dirname "$XGBOOST")/../../xgboost.libs:${LD_LIBRARY_PATH:-}
  if precompile "$XGBOOST" --ptxas ./ptxas -o ./unlinked.so; then exit 1; fi
  "$python" "$checks/xgboost_train.py" ./unlinked.so > driver.txt &
  time precompile "$XGBOOST" --strict -o ./linked.so
  "$python" "$checks/xgboost_train.py" ./linked.so > linked.txt
  CUDA_DISABLE_PTX_JIT=1 "$python" "$checks/xgboost_train.py" ./linked.so > no-jit.txt
  same_output "xgboost with no JIT" linked.txt no-jit.txt
  wait $!
  same_output "xgboost beside the driver's link" driver.txt linked.txt
fi

if [ -n "${NEW_PTXAS:-}" ]; then
  cat > new.cu <<'END'
#include <cstdio>
__global__ void answer(int *out) { *out = 42; }
int main() {
  int *out;
  cudaMallocManaged(&out, sizeof *out);
  answer<<<1, 1>>>(out);
  cudaError_t error = cudaGetLastError();
  cudaDeviceSynchronize();
  error ? puts(cudaGetErrorString(error)) : printf("%d\n", *out);
  return error != cudaSuccess;
}
END
  # nvcc's own steps, with the version of the PTX raised to one that driver 580 does not know.
  nvcc new.cu -gencode arch=compute_90,code=compute_90 --keep --dryrun -o new 2>&1 | sed -n 's/^#\$ //p' | grep -v '^[A-Za-z_]*=\|^ptxas\|^rm ' |
    sed "s/^fatbinary/sed -i 's|^.version .*|.version 9.1|' new.ptx; &/" > steps.sh
  CICC_PATH=$(dirname "$(realpath "$(command -v nvcc)")")/../nvvm/bin bash -e steps.sh
  if ./new > before.txt; then exit 1; fi
  grep 'unsupported toolchain' before.txt
  precompile new --ptxas "$NEW_PTXAS" --in-place
  test "$(./new)" = 42
  echo "the program with PTX 9.1 runs"
fi
