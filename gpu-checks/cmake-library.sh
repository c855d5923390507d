#!/usr/bin/env bash
# The CMake example runs, and its size and build time with and without cuship.
. "$(dirname "$0")/common.sh"

for shrink in OFF ON; do
  cmake -S "$root/examples/cmake-library" -B $shrink -G Ninja -DCMAKE_BUILD_TYPE=Release -DGRAM_SHRINK=$shrink \
    -Dcuship_DIR="$root/cmake" -DCUSHIP_EXECUTABLE="$cuship" | grep cuship: || true
  TIMEFORMAT="GRAM_SHRINK=$shrink builds in %R s" && time ninja -C $shrink > /dev/null
  du -m $shrink/libgram.so
  CUSHIP_JIT_CACHE=$work/cache $shrink/gram_demo
done
ctest --test-dir ON --output-on-failure | tail -6
