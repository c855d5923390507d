//! Runs the examples in the manual.

use crate::common::{Scratch, assert_transcript, code_blocks};

/// What the guides speak of: a wheel, an environment, a build and a manifest's sources.
fn project() -> Scratch {
    let scratch = Scratch::new();
    scratch.write(
        "src/demo-1.0.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
    );
    scratch.write(
        "src/demo-1.0.dist-info/WHEEL",
        "Wheel-Version: 1.0\nTag: py3-none-any\n",
    );
    scratch.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.24)\nproject(k CUDA)\nadd_library(k SHARED smooth.cu fill.cu)\n",
    );
    scratch.ok("install -D libsample.so -t src/demo; mkdir dist; wheel pack src -d dist; uv venv --no-cache .venv; uv pip install --no-cache --no-index dist/*
        cp -r $ROOT/examples/jit-distance/{fragments,*.hpp,*.cuh} .; ln -s $ROOT/fixtures; CUDACXX=$NVCC12 cmake -B build -G Ninja; ninja -C build
        touch train.py serve.py; tar czf layer.tar.gz libsample.so; fixtures/layout.sh image layer.tar.gz");
    scratch
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn the_examples_work() {
    let (scratch, mut count) = (project(), 0);
    for page in [
        "README.md",
        "docs/troubleshooting.md",
        "docs/maintainers.md",
        "docs/containers.md",
        "docs/reference.md",
        "docs/rules.md",
        "docs/cmake.md",
        "docs/jit.md",
    ] {
        for (language, block) in code_blocks(page) {
            match language.as_str() {
                "console" => assert_transcript(
                    &scratch,
                    &block.replace("cargo run -q --release -p cuship --", "cuship"),
                ),
                "sh" => block.lines().for_each(|command| {
                    let run = scratch.run(&format!(
                        "export CUDA_HOME=$TOOLKITS/cuda-12.8 CUDACXX=$NVCC12; {command}"
                    ));
                    assert!(
                        run.code == Some(0)
                            || (run.code == Some(1)
                                && ["cuship check", "cuship compat"]
                                    .iter()
                                    .any(|gate| command.starts_with(gate))),
                        "{command}\n{}{}",
                        run.out,
                        run.err
                    );
                }),
                "toml manifest" => scratch.write("fragments.toml", block),
                "toml" => {
                    scratch.write("documented.toml", block);
                    scratch.exits(1, "cuship check libsample.so --config documented.toml");
                }
                "cmake" => {
                    let example = scratch.ok("cat $ROOT/examples/cmake-library/CMakeLists.txt");
                    assert!(
                        block
                            .lines()
                            .filter(|line| line.starts_with("cuship_"))
                            .all(|line| example.contains(line))
                    );
                }
                _ => continue,
            }
            count += 1;
        }
    }
    assert!(count > 20);
}
