//! `prune --strip-device`, beside builds that never had line information.

use crate::common::{Scratch, assert_has};

const TARGETS: &str = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=[sm_90,compute_90] -gencode arch=compute_100,code=sm_100";

#[test]
#[ignore = "needs `cargo xtask test`"]
fn the_result_has_the_same_instructions_and_the_size_of_a_plain_build() {
    let scratch = Scratch::new();
    scratch.write("sort.cu", "#include <cub/cub.cuh>\nvoid sort(void *room, size_t size, int *in, int *out) { cub::DeviceRadixSort::SortKeys(room, size, in, out, 99); }");
    for (nvcc, flags) in [
        ("$NVCC12", "--no-compress"),
        ("$NVCC13", "-Xfatbin -compress-all"),
    ] {
        let summary = scratch.ok(&format!(
            "{nvcc} -fatbin {TARGETS} {flags} sort.cu -o plain.fatbin & {nvcc} -fatbin {TARGETS} {flags} -lineinfo sort.cu -o lines.fatbin; wait $!
            cuship prune lines.fatbin --strip-device -o out.fatbin
            instructions() {{ PATH=$TOOLKITS/peers/bin:$PATH cuobjdump -sass $1 | grep -F '/*'; }}
            instructions out.fatbin > out.txt; instructions lines.fatbin | cmp - out.txt; test -s out.txt"
        ));
        assert_has(&summary, &["without debug and line information: 4 images"]);
        let (ours, plain) = (scratch.size("out.fatbin"), scratch.size("plain.fatbin"));
        assert!(ours * 100 <= plain * 102, "{nvcc}: {ours} against {plain}");
        assert!(
            scratch
                .findings("out.fatbin --select device-debug-info")
                .is_empty()
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn nvidias_tools_still_take_what_is_left() {
    let scratch = Scratch::new();
    for nvcc in ["$NVCC12", "$NVCC13"] {
        for flag in ["-lineinfo", "-G"] {
            scratch.ok(&format!(
                "rm -rf in; mkdir in; {nvcc} -dc {TARGETS} {flag} smooth.cu -o in/a.o
                for kind in ptx cubin; do {nvcc} -$kind -arch=sm_90 {flag} smooth.cu -o in/a.$kind; done; cp -r in old$$
                cuship prune in --strip-device --in-place; for file in a.o a.ptx a.cubin; do test $(stat -c %s in/$file) -lt $(stat -c %s old$$/$file); done
                {nvcc} -dlink {TARGETS} in/a.o -o linked.o; $(dirname {nvcc})/ptxas -arch=sm_90 {} in/a.ptx -o again.cubin",
                flag.replace("-G", "-g")
            ));
        }
    }
    scratch.ok("cuship prune libsample.so --strip-device -o same.so; cmp libsample.so same.so");
}
