#!/usr/bin/env bash
# An environment whose unused libraries are in a store gives the same results for uses that were not recorded.
# PYTHON names an interpreter that has torch, torchvision, transformers, JAX and CuPy.
. "$(dirname "$0")/common.sh"

python=${PYTHON:-python3}
site=$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
unset LD_LIBRARY_PATH
export CUBLAS_WORKSPACE_CONFIG=:4096:8 CUPY_CACHE_IN_MEMORY=1 XLA_PYTHON_CLIENT_PREALLOCATE=false
export XLA_FLAGS='--xla_gpu_autotune_level=0 --xla_gpu_deterministic_ops=true'

# check FRAMEWORK 'PACKAGE...' RECORDED_SCRIPT...
# The pruned packages and links to all others make a virtual environment, so that no original is within reach.
check() {
  local name=$1 packages=$2
  shift 2
  mkdir "$name" && cd "$name"
  "$python" -m venv --without-pip venv
  local copy
  copy=$(echo "$PWD"/venv/lib/python*/site-packages)
  "$cuship" record -- "$python" "$@" > recorded.txt
  (cd "$site" && du -smc $packages | tail -1)
  (cd "$site" && "$cuship" prune $packages --gpu native --strip --usage "$OLDPWD/usage.json" --spare "$OLDPWD/store" -o "$copy" --format json) > plan.json
  (cd "$copy" && du -smc $packages | tail -1)
  du -sm store
  for entry in "$site"/*; do [ -e "$copy/${entry##*/}" ] || ln -s "$entry" "$copy"; done

  CUSHIP_SPARE=/nowhere venv/bin/python "${@/#$site/$copy}" > again.txt
  same_output "$name, recorded and with no store" recorded.txt again.txt
  for loading in LAZY EAGER; do
    export CUDA_MODULE_LOADING=$loading CUSHIP_SPARE_CACHE=$PWD/cache-$loading
    "$python" "$checks/other_uses.py" "$name" others > whole.txt 2> whole.log &
    venv/bin/python "$checks/other_uses.py" "$name" others > cut.txt 2> "$loading.log" || { tail -20 "$loading.log"; return 1; }
    wait $!
    same_output "$name, $loading" whole.txt cut.txt
  done
  grep -h '^cuship: ' LAZY.log | sed 's/ (id .* in / /'
  # The stubs that none of those uses needs must at least restore.
  CUSHIP_SPARE_CACHE=$PWD/cache-LAZY venv/bin/python "$checks/restore_each.py" plan.json
}

check_pytorch() { check pytorch 'torch nvidia' "$checks/inference.py" "$site" recorded; }
check_jax() { check jax 'jaxlib jax_plugins jax_cuda*_plugin nvidia' "$checks/other_uses.py" jax recorded; }
check_cupy() { check cupy 'cupy cupyx cupy_backends nvidia' "$checks/other_uses.py" cupy recorded; }

check_calls() {
  mkdir calls
  cc -O2 -shared -fPIC -DLIBRARY "$checks/stub-calls.c" -o calls/libnext.so
  cc -O2 "$checks/stub-calls.c" -Lcalls -lnext '-Wl,-rpath,$ORIGIN' -o calls/time
  "$cuship" record -o nothing.json -- true
  "$cuship" prune calls --usage nothing.json --force --spare store -o cut > /dev/null
  echo "a direct call: $(calls/time); through a stub: $(CUSHIP_SPARE_CACHE=cache cut/calls/time)"
}

for name in ${@:-pytorch jax cupy calls}; do ("check_$name"); done
