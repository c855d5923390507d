use crate::common::{Scratch, children, text};

const TARGETS: &str = "-gencode arch=compute_75,code=[sm_75,compute_75] -gencode arch=compute_80,code=sm_80 \
    -gencode arch=compute_90,code=[sm_90,compute_90] -gencode arch=compute_120,code=sm_120";

#[test]
#[ignore = "needs `cargo xtask test`"]
fn images_and_kernels_agree_with_cuobjdump() {
    let scratch = Scratch::new();
    for compile in [
        "$NVCC12",
        "$NVCC12 -Xfatbin -compress-all -lineinfo",
        "$NVCC13 -rdc=true",
        "$NVCC13 --compress-mode=size",
    ] {
        scratch.ok(&format!("{compile} {TARGETS} -c smooth.cu"));
        let ours = scratch.json("cuship size smooth.o --by kind,arch,kernel --kernel smooth");
        for kind in children(&ours["total"]) {
            let flag = if kind["name"] == "ptx" {
                "-lptx"
            } else {
                "-lelf"
            };
            let theirs = scratch.ok(&format!("cuobjdump {flag} smooth.o"));
            assert_eq!(kind["images"], theirs.lines().count(), "{compile}");
            for target in children(kind) {
                assert!(theirs.contains(text(&target["name"])));
                assert_eq!(target["kernels"], 2, "{compile}");
            }
        }
        let ours = scratch.json("cuship size smooth.o --by kernel --kernel '<double' --arch sm_80");
        let used = &ours["total"]["children"][0]["resources"];
        let theirs = scratch.ok("cuobjdump -res-usage -arch sm_80 smooth.o | grep -A1 smoothId");
        assert!(
            theirs.contains(&format!(
                "REG:{} STACK:{} SHARED:{}",
                used["registers"], used["stack"], used["shared"]
            )),
            "{used} {theirs}"
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn keeps_what_nvprune_keeps_in_no_more_bytes() {
    let scratch = Scratch::new();
    for nvcc in ["$NVCC12", "$NVCC13"] {
        scratch.ok(&format!(
            "{nvcc} {TARGETS} -c smooth.cu fill.cu; ar rcs lib.a smooth.o fill.o"
        ));
        for flags in [
            "-arch sm_90",
            "-arch sm_86",
            "-arch=compute_90",
            "-gencode arch=compute_75,code=sm_75 -gencode arch=compute_90,code=[sm_90,compute_90]",
        ] {
            scratch.ok(&format!(
                "nvprune {flags} lib.a -o theirs.a; cuship nvprune {flags} lib.a -o ours.a"
            ));
            let [theirs, ours] = ["theirs", "ours"].map(|name| {
                scratch.ok(&format!(
                    "cuobjdump -elf -ptx {name}.a | grep -v '^member' | sort"
                ))
            });
            // nvprune reorders the images that it keeps.
            assert!(ours == theirs, "{nvcc} {flags}");
            assert!(scratch.size("ours.a") <= scratch.size("theirs.a"));
        }
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn cuobjdump_unpacks_recompressed_images_unchanged() {
    let scratch = Scratch::new();
    let dump = "cuobjdump -elf -ptx libsample.so | grep -v ^compressed";
    let original = scratch.ok(dump);
    for codec in ["zstd", "lz4", "none", "zstd --level 19"] {
        scratch.ok(&format!(
            "cuship recompress libsample.so --compress {codec} --in-place"
        ));
        assert!(scratch.ok(dump) == original, "{codec}");
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn keeps_what_nvprune_falls_back_on() {
    let scratch = Scratch::new();
    scratch.ok("$NVCC13 -dc fill.cu -gencode arch=compute_75,code=[sm_75,compute_75,lto_75] -gencode arch=compute_80,code=[sm_80,compute_80,lto_80] \
        -gencode arch=compute_90a,code=[sm_90a,compute_90a] -gencode arch=compute_100f,code=[sm_100f,compute_100f] -gencode arch=compute_120,code=[sm_120,compute_120,lto_120]");
    let targets = [
        "sm_86",
        "sm_90",
        "sm_90a",
        "sm_100a",
        "sm_103",
        "sm_121",
        "compute_86",
        "compute_90",
        "compute_90a",
        "compute_103",
        "compute_121a",
        "lto_80",
        "lto_90",
        "lto_121",
    ];
    let lists = targets.map(|target| format!("-arch {target}"));
    for flags in lists
        .iter()
        .map(String::as_str)
        .chain(["-gencode 'arch=compute_86,code=[sm_86,compute_86]'"])
    {
        for input in ["fill.o", "smooth.o"] {
            scratch.ok(&format!(
                "nvprune {flags} {input} -o theirs.o; cuship nvprune {flags} {input} -o ours.o"
            ));
            let (theirs, ours) = (scratch.images("theirs.o"), scratch.images("ours.o"));
            let is_kept = |image: &str| ours.split(' ').any(|kept| kept == image);
            assert!(
                theirs.split(' ').all(is_kept),
                "{flags} {input}: {ours} lacks some of {theirs}"
            );
        }
    }
}
