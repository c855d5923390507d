#!/usr/bin/env bash
# Usage: seed.sh TARGET CORPUS. Fills a corpus with small, valid inputs made of the fixtures.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$2"
corpus=$(realpath "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$root"/fixtures/{fill.*,formats/*,src/*.c} .
cuship() { cargo run --quiet --manifest-path "$root/Cargo.toml" --package cuship --bin cuship -- "$@" > /dev/null; }

# Some targets take the kind of input from its first byte.
seed() { { printf '%b' "\\x0$1"; cat; } > "$corpus/seed-$1-$RANDOM"; }

case $1 in
  binary | rewrite)
    cuship prune "$root/fixtures/smooth.o" --arch '80-real;90' -o small.o
    cc -shared small.o -o libsmall.so
    cc -shared fill.o -Wl,-z,pack-relative-relocs,-z,noseparate-code -o libfill.so
    cc -no-pie main.c runtime_stub.c small.o fill.o -o app
    ar rcs lib.a fill.o
    cuship recompress fill.fatbin --compress none -o raw.fatbin
    "$root/fixtures/windows/build.sh" -s
    cp k.dll "$root/fixtures/formats"/stub-1*.so fill.* raw.fatbin small.o lib*.so app lib.a pack-1.pack "$corpus"
    ;;
  image)
    mkdir -p a/k-1.dist-info b/a
    cp fill.fatbin a && ln a/fill.fatbin a/hard && ln -s /a link && touch b/a/.wh.hard b/.wh.link
    echo 'fill.fatbin,sha256=x,1' > a/k-1.dist-info/RECORD
    blob() { printf '{"mediaType":"application/vnd.oci.image.%s","digest":"%s","size":%s_SIZE}' "$1" "$2" "$2"; }
    {
      printf '{"schemaVersion":2,"manifests":[%s]}\n----\n' "$(blob manifest.v1+json MANIFEST)"
      printf '{"schemaVersion":2,"config":%s,"layers":[%s,%s]}\n----\n' \
        "$(blob config.v1+json CONFIG)" "$(blob layer.v1.tar LOWER)" "$(blob layer.v1.tar UPPER)"
      printf '{"architecture":"amd64","os":"linux","rootfs":{"type":"layers","diff_ids":["LOWER","UPPER"]}}\n----\n'
      tar c -b 1 a link && printf '\n----\n' && tar c -b 1 -C b .
    } > "$corpus/seed"
    ;;
  package)
    mkdir k-1.dist-info info
    echo 'Requires-Dist: cuda-toolkit[cudart]>=12.2' > k-1.dist-info/METADATA
    echo 'fill.fatbin,sha256=x,1' > k-1.dist-info/RECORD
    echo '{"depends": ["cuda-cudart >=12.2"]}' > info/index.json
    echo '{"paths": [{"_path": "fill.fatbin", "sha256": "x", "size_in_bytes": 1}]}' > info/paths.json
    ln fill.fatbin hard && ln -s fill.fatbin soft
    python3 -m zipfile -c k.zip fill.fatbin k-1.dist-info && seed 0 < k.zip
    tar caf info-k.tar.zst info && tar caf pkg-k.tar.zst fill.fatbin
    python3 -m zipfile -c conda.zip ./*-k.tar.zst && seed 1 < conda.zip
    tar cf - info fill.fatbin hard soft | seed 2
    tar czf - fill.fatbin | seed 3
    ;;
  text)
    echo '80-real;90a RAPIDS "RTX 4090" 8.6+PTX 2.1(2.0) Hopper native' | seed 0
    echo '-gencode arch=compute_80,code=[sm_80,compute_80] -arch=sm_90' | seed 0
    printf _ZN6sample6smoothIfLi8EEEvPT_i | seed 1
    seed 2 < "$root/examples/jit-distance/fragments.toml"
    printf 'cd . && c++ -fuse-ld=lld @a.rsp a.o -Wl,-Map,x -L. -lm -o app\nar qc k.a a.o\n1\t9\t0\ta.cu.o\tff\n' | seed 3
    echo '{"version": 3, "configurePresets": [{"name": "build-for-packaging", "cacheVariables": {}}]}' | seed 4
    seed 5 < inventory-1.json
    seed 6 < recording-1.json
    readelf -p .cuship_spare stub-1-restoring.so | grep -o '{.*}' | seed 6
    echo 'cuship: fetched libk.so.1 (id d3f624e3bf9cd17b50bfb77f58247835) from docker://host/spare in 0.10 s' | seed 6
    printf 'Name: k\nVersion: 1\nRequires-Dist: nvidia-cudnn-cu12>=9.1,<10; platform_system == "Linux" and extra == "cuda"\nk/fill.fatbin,sha256=x,1\nTag: cp312-abi3-manylinux_2_28_x86_64\nfrom . import a\n' | seed 7
    ;;
esac
