#!/bin/sh
# seal.sh BUILT SEALED: copies cargo's libcuship_jit.a as one object that defines nothing but the C ABI.
# Rust's standard library then cannot leak from a library that links it, or clash with another copy.
# It needs GNU binutils for the target; LD, NM, OBJCOPY and AR may name them.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"${OBJCOPY:-objcopy}" --strip-debug --remove-section .llvmbc --remove-section .llvmcmd "$1" "$work/built.a"
roots=$("${NM:-nm}" --defined-only "$work/built.a" 2> /dev/null | sed -n 's/.* T \(cuship_jit_.*\)/--undefined=\1/p')
# shellcheck disable=SC2086
"${LD:-ld}" --relocatable --force-group-allocation --gc-sections $roots "$work/built.a" -o "$work/cuship_jit.o"
"${OBJCOPY:-objcopy}" --wildcard --keep-global-symbol 'cuship_jit_*' --strip-unneeded "$work/cuship_jit.o"
"${AR:-ar}" rcsD "$work/sealed.a" "$work/cuship_jit.o"
install -m 644 "$work/sealed.a" "$2"
