//! The compilers that `precompile` starts.

use crate::common::Scratch;

#[test]
fn no_compiler_outlives_a_precompile() {
    // A wrapper that waits for the real compiler, and one that becomes it.
    for (signal, work) in [
        ("TERM", "sleep 100 & echo $! >> $PIDS; wait"),
        ("KILL", "echo $$ >> $PIDS; exec sleep 100"),
    ] {
        let scratch = Scratch::new();
        scratch.write("ptxas", format!(
            "#!/bin/sh\n[ $1 = --version ] && exec echo 'Ptx optimizing assembler; Cuda compilation tools, release 12.8, V12.8.93'\n{work}\n"
        ));
        scratch.ok(&format!(
            "chmod +x ptxas; cuship prune libsample.so --arch compute_80 -o ptx.so
            PIDS=$PWD/pids TMPDIR=$PWD cuship -j 1 precompile ptx.so --gpu H100 --ptxas ./ptxas --no-cache -o out.so &
            timeout 60 sh -c 'until [ -s pids ]; do sleep 0.05; done'; kill -{signal} $!; wait $! || true
            timeout 20 sh -c 'while grep -qs \"State:.[RST]\" /proc/$(head -1 pids)/status; do sleep 0.05; done'"
        ));
        assert!(!scratch.path("out.so").exists());
    }
}
