#!/usr/bin/env bash
# `cuship doctor -- COMMAND` names the file and the cause in broken environments, and is quiet in healthy ones.
# If PYTHON names an interpreter that has torch, that is watched too.
. "$(dirname "$0")/common.sh"

cat > kernels.cu << 'END'
#include <cstdio>
__global__ void twice(int *value) { *value *= 2; }
extern "C" int run(int *address) {
  if (!address) cudaMalloc(&address, sizeof *address);
  twice<<<1, 1>>>(address);
  cudaError_t error = cudaGetLastError();
  if (!error) error = cudaDeviceSynchronize();
  puts(cudaGetErrorString(error));
  return error;
}
END
cat > main.c << 'END'
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char **words) {
  void *library = dlopen(words[1], RTLD_NOW);
  if (!library) return puts(dlerror()), 1;
  return ((int (*)(long))dlsym(library, "run"))(count > 2 ? 8 : 0) != 0;
}
END
cc main.c -o main -ldl
library() { nvcc -shared -Xcompiler -fPIC kernels.cu -o "$@"; }
library healthy.so -arch=native &
library old.so -gencode arch=compute_75,code=sm_75 &
library ptx.so -gencode arch=compute_75,code=compute_75 --no-compress &
mkdir new older
echo 'int newer(void) { return 0; }' | cc -shared -fPIC -xc - -Wl,-soname,libdep.so -o new/libdep.so
echo 'int older;' | cc -shared -fPIC -xc - -Wl,-soname,libdep.so -o older/libdep.so
echo 'int newer(void); int run(void) { return newer(); }' > user.c
cc -shared -fPIC user.c new/libdep.so -o lost.so
cc -shared -fPIC user.c new/libdep.so -Wl,--enable-new-dtags,-rpath,"$PWD/new" -o shadowed.so
wait
# PTX 9.9, in its text and in the header of its entry, which has the minor and major version, the GPU and 64 for the offset of its name.
perl -0777 -pe 's/\.version \d\.\d/.version 9.9/; s/[\0-\x09]\0[\x07-\x09]\0(?=K\0\0\0)/\x09\0\x09\0/g' ptx.so > future.so

# expect NAME PATTERN COMMAND...
expect() {
  local status=0
  "$cuship" doctor -- "${@:3}" > report.txt 2>&1 || status=$?
  if [ $status = "$([ "$1" = healthy ] && echo 0 || echo 1)" ] && grep -Eq "$2" report.txt; then
    echo "$1: $(grep -Em1 "$2" report.txt)"
  else
    echo "$1: WRONG, with exit status $status" && cat report.txt && wrong=1
  fi
}

wrong=0
expect healthy '^The command succeeded' ./main ./healthy.so
expect 'missing image' '^Cause:.*old.so has no code for' ./main ./old.so
expect 'PTX too new' '^Cause:.*future.so.*error 222' ./main ./future.so
expect 'failed dlopen' '^Cause:.*lost.so failed to load libdep.so' ./main ./lost.so
expect 'older copy' '^Cause:.*older/libdep.so shadows' env LD_LIBRARY_PATH="$PWD/older" ./main ./shadowed.so
expect 'no JIT' '^Cause:.*ptx.so.*error 223' env CUDA_DISABLE_PTX_JIT=1 CUDA_CACHE_DISABLE=1 ./main ./ptx.so
expect 'hidden GPU' '^Cause:.*cuInit failed.*error 100' env CUDA_VISIBLE_DEVICES= ./main ./healthy.so
expect 'faulty kernel' '^Cause:.*error 700' ./main ./healthy.so wrongly
if [ -n "${PYTHON:-}" ]; then
  expect healthy '^The command succeeded' "$PYTHON" -c 'import torch; x = torch.ones(9, 9).cuda(); print((x @ x).sum())'
fi
exit $wrong
