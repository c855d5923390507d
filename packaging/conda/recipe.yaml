# rattler-build build --recipe packaging/conda
package:
  name: cuship
  version: 0.1.0

source:
  path: ../..

build:
  script:
    - cargo build --release --locked --package cuship --package cuship-jit --target-dir built
    - install -D -t $PREFIX/bin $(find built -path '*/release/cuship' -o -path '*/release/cuship-spare')
    - install -D -m 644 -t $PREFIX/lib $(find built -path '*/release/libcuship_jit.so')
    - sh crates/cuship-jit/seal.sh $(find built -path '*/release/libcuship_jit.a') $PREFIX/lib/libcuship_jit.a
    - $PREFIX/bin/cuship cmake-package $PREFIX

requirements:
  build:
    - ${{ compiler('c') }}
    - rust >=1.89
    # The oldest glibc to run on, which the package then requires.
    - sysroot_${{ target_platform }} 2.28.*

tests:
  - script:
      - cuship arch H100 --toolkit none --to cmake
      - test -f $PREFIX/share/cmake/cuship/cuship-config.cmake

about:
  summary: Shrinks CUDA libraries and wheels, explains their bytes, and says where they will run
  license: MIT
  license_file: LICENSE
