#!/usr/bin/env bash
# A program linked with pruned static cuBLAS and cuSPARSE gives the results of the originals.
. "$(dirname "$0")/common.sh"

libraries=${CUDA_LIBRARIES:-$(dirname "$(realpath "$(command -v nvcc)")")/../lib64}
"$cuship" prune "$libraries"/lib{cublas,cublasLt,cusparse}_static.a --gpu native -o pruned
nvcc -arch=native -c "$checks/static-libraries.cu" -o main.o
link() { nvcc -arch=native main.o "$1"/lib{cublas,cublasLt,cusparse}_static.a -lnvJitLink -lculibos -o "$2"; }
link "$libraries" original.app &
link pruned pruned.app
wait $!
# The linked program can be pruned too, and must run after it has grown.
"$cuship" prune original.app --gpu native -o relinked.app
"$cuship" recompress relinked.app --compress lz4 -o grown.app
for loading in LAZY EAGER; do
  for program in original pruned relinked grown; do
    CUDA_MODULE_LOADING=$loading LD_LIBRARY_PATH=$libraries:${LD_LIBRARY_PATH:-} ./$program.app > $program.txt
    [ $program = original ] || same_output "$program, $loading" original.txt $program.txt
  done
done
