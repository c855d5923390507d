#!/usr/bin/env bash
# PyTorch gives the same results on pruned, and on recompressed, copies of its libraries.
# PYTHON names an interpreter that has torch and torchvision.
. "$(dirname "$0")/common.sh"

python=${PYTHON:-python3}
site=$("$python" -c 'import pathlib, torch; print(pathlib.Path(torch.__file__).parents[1])')
"$cuship" prune "$site/torch" "$site/nvidia" --gpu native -o pruned
# zstd shrinks what was raw. LZ4 makes most files grow, which moves their fatbins to a new segment.
for codec in zstd lz4; do
  "$cuship" recompress pruned/torch pruned/nvidia --compress $codec -o $codec | grep written
done
du -smc "$site/torch" "$site/nvidia" | tail -1
du -sm pruned zstd lz4

for loading in LAZY EAGER; do
  export CUDA_MODULE_LOADING=$loading CUBLAS_WORKSPACE_CONFIG=:4096:8
  runs=()
  for copy in "$site" "$work"/{pruned,zstd,lz4}; do
    env -u LD_LIBRARY_PATH PYTHONPATH="$copy" "$python" "$checks/pytorch_workloads.py" "$copy" > "$(basename "$copy").txt" &
    runs+=($!)
  done
  for run in "${runs[@]}"; do wait "$run"; done
  for copy in pruned zstd lz4; do
    same_output "$copy, $loading" "$(basename "$site").txt" $copy.txt
  done
done
