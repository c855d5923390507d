//! `prune --variant`, beside the installers.

use crate::common::{Scratch, assert_has};

#[test]
#[ignore = "needs `cargo xtask test`"]
fn pip_and_uv_install_the_wheel_that_is_asked_for() {
    let scratch = Scratch::new();
    scratch.write("w/a-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: a\nVersion: 1.0\nDescription-Content-Type: text/plain\n\nVersion: text\n");
    scratch.write(
        "w/a-1.0.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
    );
    scratch.write("w/a-1.0.data/scripts/tool", "#!/bin/sh\n");
    scratch.ok("install -D libsample.so -t w/a; mkdir dist; wheel pack w -d dist");
    let original = "dist/a-1.0-py3-none-any.whl";
    let dry_run = scratch.ok(&format!(
        "cuship prune {original} --gpu H100 --variant SM90 -n"
    ));
    assert_has(&dry_run, &["download:", "nothing written"]);
    scratch.ok(&format!("cuship prune {original} --gpu H100 --variant SM90 -o dist; cuship prune {original} --gpu A100 --variant sm80 -o dist"));
    assert_eq!(
        scratch.ok("LC_ALL=C ls -A dist"),
        "a-1.0+sm80-py3-none-any.whl\na-1.0+sm90-py3-none-any.whl\na-1.0-py3-none-any.whl\n"
    );
    scratch.ok("twine check --strict dist/*; wheel unpack dist/*sm90*");
    for installer in ["pip install", "uv pip install --python python3"] {
        for (wanted, images) in [
            ("==1.0+sm90", "sm_90a"),
            ("==1.0+sm80", "sm_80"),
            ("===1.0", &scratch.images("libsample.so")),
        ] {
            scratch.ok(&format!("rm -rf site; {installer} -q --no-index --find-links dist --target site 'a{wanted}'; test -e site/bin/tool"));
            assert_has(&scratch.images("site/a/libsample.so"), &[images]);
            assert_eq!(
                scratch.size("site/a/libsample.so") == scratch.size("libsample.so"),
                wanted == "===1.0"
            );
        }
    }
    assert_has(
        &scratch.refused("cuship prune libsample.so --gpu H100 --variant x -o out"),
        &["wheels and conda"],
    );
    assert_has(
        &scratch.refused(&format!(
            "cuship prune {original} --gpu H100 --variant a/b -o out"
        )),
        &["letters and digits"],
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn micromamba_installs_the_build_that_is_asked_for() {
    let scratch = Scratch::new();
    scratch.write("p/info/index.json", r#"{"name": "p", "version": "1", "build": "h0", "build_number": 0, "depends": [], "subdir": "noarch"}"#);
    scratch.write("p/info/files", "lib/libsample.so\n");
    scratch.write("p/info/paths.json", r#"{"paths_version": 1, "paths": [{"_path": "lib/libsample.so", "path_type": "hardlink", "size_in_bytes": SIZE}]}"#.replace("SIZE", &scratch.size("libsample.so").to_string()));
    scratch.write("index.py", INDEX);
    scratch.ok("install -D libsample.so -t p/lib; mkdir -p channel/noarch; cd channel/noarch
        tar -C ../../p -cjf p-1-h0.tar.bz2 info lib; micromamba package transmute p-1-h0.tar.bz2
        cuship prune p-1-h0.conda --gpu H100 --variant sm90 -o .; cuship prune p-1-h0.tar.bz2 --gpu A100,L4 --variant sm8x -o .
        for package in p-*; do micromamba package extract $package ../../unpacked/$package; done; python3 ../../index.py");
    assert_has(
        &scratch.ok("cat channel/noarch/repodata.json"),
        &["__cuda_arch 9.0.*", "__cuda_arch 8.0.*|8.9.*"],
    );
    let install = |build: &str| {
        scratch.ok(&format!("MAMBA_ROOT_PREFIX=$PWD/root micromamba create -qy --offline --override-channels -c file://$PWD/channel -p $PWD/{build} p=1={build}"));
        scratch.images(&format!("{build}/lib/libsample.so"))
    };
    assert_eq!(install("h0"), scratch.images("libsample.so"));
    assert!(!install("h0_sm90").contains("sm_80") && !install("h0_sm8x").contains("sm_90"));
}

const INDEX: &str = "import json, os
index = {'packages': {}, 'packages.conda': {}}
for name in os.listdir():
    entry = json.load(open(f'../../unpacked/{name}/info/index.json'))
    index['packages.conda' if name.endswith('.conda') else 'packages'][name] = entry
json.dump(index, open('repodata.json', 'w'))";

/// `pack NAME VERSION HEADER` packs a wheel with the sample library into `dist`.
const WHEEL: &str = r#"pack() { local info=$1/$1-$2.dist-info; mkdir -p $info dist; install -D libsample.so -t $1/$1
    printf 'Metadata-Version: 2.1\nName: %s\nVersion: %s\n%s\n' "$@" > $info/METADATA
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n' > $info/WHEEL; wheel pack $1 -d dist; }
"#;

#[test]
#[ignore = "needs `cargo xtask test`"]
fn uv_chooses_the_variant_for_the_gpu() {
    let scratch = Scratch::new();
    scratch.ok(&format!("{WHEEL}pack a 1.0 ''; pack b 1.0 'Requires-Dist: a==1.0'; cuship prune dist/* --wheel-variants --gpu T4,A100,H100 -o out; twine check out/a-1.0-py3-none-any.whl"));
    let everything = "compute_90 sm_100 sm_120 sm_75 sm_80 sm_86 sm_90a";
    for (gpu, images) in [
        ("7.5", "sm_75"),
        ("8.9", "compute_80 sm_80 sm_86"),
        ("9.0", "sm_90a"),
        ("12.0", everything),
    ] {
        scratch.ok(&format!("rm -rf site; NV_VARIANT_PROVIDER_FORCE_SM_ARCH={gpu} NV_VARIANT_PROVIDER_FORCE_CUDA_DRIVER_VERSION=12.8 \\
            uv --preview-features wheel-variants pip install -q --no-cache --python python3 --no-index --find-links out --target site b"));
        assert_eq!(
            [scratch.images("site/a"), scratch.images("site/b")],
            [images, images],
            "{gpu}"
        );
    }
    scratch.ok("pip install -q --no-index --find-links out --target plain b");
    assert_eq!(scratch.images("plain/a"), everything);
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn variants_ask_for_the_variants_of_their_siblings() {
    let scratch = Scratch::new();
    scratch.ok(&format!("{WHEEL}pack core 1.0+cu130 ''; pack vision 1.0+cu130 'Requires-Dist: Core (==1.0+cu130) ; python_version >= \"3\"'
        cuship prune dist/* --gpu H100 --variant sm90 -o dist; pip install -q --no-index --find-links dist --target site vision==1.0+cu130.sm90"));
    assert_eq!(scratch.images("site/core"), "sm_90a");

    scratch.write("index.py", INDEX);
    scratch.ok(r#"mkdir -p channel/noarch; cd channel/noarch
        for pair in 'libfoo:' 'foo:"libfoo 1 h0"'; do name=${pair%:*}; install -D ../../libsample.so ../../$name/lib/$name.so; mkdir ../../$name/info
            echo "{\"name\": \"$name\", \"version\": \"1\", \"build\": \"h0\", \"build_number\": 0, \"depends\": [${pair#*:}]}" > ../../$name/info/index.json
            echo "{\"paths_version\": 1, \"paths\": [{\"_path\": \"lib/$name.so\", \"path_type\": \"hardlink\", \"size_in_bytes\": $(stat -c %s ../../libsample.so)}]}" > ../../$name/info/paths.json
            tar -C ../../$name -cjf $name-1-h0.tar.bz2 info lib; done
        cuship prune *.bz2 --gpu H100 --variant sm90 -o .
        for package in *.bz2; do micromamba package extract $package ../../unpacked/$package; done; python3 ../../index.py; cd ../..
        MAMBA_ROOT_PREFIX=$PWD/root micromamba create -qy --offline --override-channels -c file://$PWD/channel -p $PWD/env 'foo=1=*_sm90'"#);
    assert_eq!(scratch.images("env/lib/libfoo.so"), "sm_90a");
}
