//! `cuship record`, and the stubs that `prune --usage` makes of what was not used.

use std::process::Command;

use cuship_record::Recorder;

use crate::common::{Scratch, assert_has, list, text};

/// The plug-in, libnvjpeg, stays in any case: loading it has effects.
const UNUSED: &str = "libcufft libcurand libnccl";

fn environment(link_flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.ok(&format!("$ROOT/fixtures/workload/build.sh {link_flags}"));
    scratch
}

/// Prunes `env` into `out`, and names the stubs.
#[track_caller]
fn stubs(scratch: &Scratch, flags: &str) -> String {
    let report = scratch.json(&format!("rm -rf out; cuship prune env -o out {flags}"));
    let names = list(&report["inputs"][0]["stubs"])
        .iter()
        .map(|stub| text(&stub["name"]).trim_end_matches(".so.1"));
    names.collect::<Vec<_>>().join(" ")
}

#[test]
fn every_way_of_using_a_library_keeps_it() {
    for binding in ["-Wl,-z,lazy", "-Wl,-z,now"] {
        let scratch = environment(binding);
        for (action, kept) in [
            ("", ""),
            ("open", ""),
            ("look-up", ""),
            ("fft", "libcufft"),
            ("thread", "libcufft"),
            ("fork", "libcufft"),
            ("exec", "libcufft"),
            ("weak", "libnccl"),
            ("dlsym", "libcurand"),
            ("data", "libcurand"),
            ("plugin", ""),
        ] {
            let plain = scratch.ok(&format!("env/workload {action}"));
            assert_eq!(
                scratch.ok(&format!("cuship record -- env/workload {action}")),
                plain
            );
            let expected: Vec<_> = UNUSED.split(' ').filter(|name| *name != kept).collect();
            assert_eq!(
                stubs(&scratch, "--usage usage.json --strip"),
                expected.join(" "),
                "{binding} {action}"
            );
            // cuBLASLt was never loaded, but is a part of cuBLAS.
            assert_eq!(
                scratch.ok(&format!("out/env/workload {action} part")),
                plain + "ran\n"
            );
        }
    }
}

#[test]
fn a_stub_stops_the_process_and_says_how_to_keep_the_library() {
    let scratch = environment("-Wl,-z,now");
    scratch.ok("cuship record -- env/workload; cuship record -o open.json -- env/workload open");
    stubs(&scratch, "--usage usage.json");
    let stopped = |action: &str| {
        scratch
            .exits(127, &format!("out/env/workload {action}"))
            .err
    };
    assert_has(
        &stopped("fft"),
        &[
            "libcufft.so.1 is a stub",
            "fft_run",
            "--exclude libcufft.so.1",
        ],
    );
    assert_has(&stopped("weak"), &["nccl_weak"]);
    assert_has(&stopped("dlsym"), &["libcurand.so.1", "rand_run"]);
    assert_eq!(
        scratch.ok("out/env/workload open plugin"),
        scratch.ok("env/workload open plugin")
    );
    assert_has(
        &scratch.ok("cat out/env/cuship-pruned.json"),
        &["stubs", "libcufft.so.1"],
    );
    assert_has(
        &scratch.run("cuship doctor out").out,
        &["3 stubs", "libnccl.so.1"],
    );
    assert_has(
        &scratch.exits(1, "cuship compat out --gpu H100").out,
        &["no CUDA code is left", "3 stubs"],
    );
    // A linker takes a stub too, and a second prune has nothing to do.
    scratch.ok("cc $ROOT/fixtures/workload/workload.c out/env/lib{cublas,cufft,nccl,cuda}.so.1 out/env/libhost.so -ldl -pthread
        cp -r out/env again; cuship prune again --usage usage.json --in-place; diff -r out/env again");

    stubs(&scratch, "--usage open.json");
    assert_has(&stopped("data"), &["rand_table"]);
    assert_eq!(
        stubs(&scratch, "--usage usage.json --exclude libcufft.so.1"),
        "libcurand libnccl"
    );
}

#[test]
fn references_that_cannot_be_watched_count_as_use() {
    let scratch = environment("-fno-plt");
    scratch.ok("cuship record -- env/workload");
    assert_eq!(stubs(&scratch, "--usage usage.json --force"), "libcurand");
}

#[test]
fn recordings_merge_and_serve_pruned_copies_and_packages() {
    let scratch = environment("");
    scratch.ok("cp libsample.so env; cuship record -o a.json -- env/workload fft; cuship record -o b.json -- env/workload weak
        cuship prune env --strip --gpu H100 --in-place; patchelf --add-rpath /elsewhere env/libcublas.so.1");
    assert_eq!(
        stubs(&scratch, "--usage a.json --usage b.json"),
        "libcurand libsample.so"
    );
    scratch.ok("tar cf env.tar env; cuship prune env.tar --usage a.json -o small.tar; mkdir x; tar xf small.tar -C x; x/env/workload fft");
    scratch.exits(127, "x/env/workload weak");
}

#[test]
fn a_doubtful_recording_is_refused() {
    let scratch = environment("");
    scratch.exits(3, "cuship record -o failed.json -- env/workload fail");
    scratch.ok("NO_GPU=1 cuship record -o cpu.json -- env/workload; cuship record -- env/workload
        cc -shared -fPIC -DNAME=fft $ROOT/fixtures/workload/library.c -Wl,-soname,libcufft.so.1 -o env/libcufft.so.1
        cp -r env before; echo '{}' > other.json; mkdir apart; cp libsample.so apart");
    for (arguments, cause) in [
        ("env --usage failed.json", "`workload` failed"),
        ("env --usage cpu.json", "used no GPU"),
        ("env --usage usage.json", "another build of libcufft.so.1"),
        ("apart --usage usage.json", "none of the CUDA libraries"),
        ("env --usage other.json", "not a recording"),
    ] {
        assert_has(
            &scratch.refused(&format!("cuship prune {arguments} --in-place")),
            &[cause],
        );
    }
    scratch.ok("diff -r env before");
    assert_eq!(stubs(&scratch, "--usage cpu.json --force"), UNUSED);
}

#[test]
fn the_command_keeps_its_input_status_and_signals() {
    let scratch = environment("");
    assert_eq!(scratch.ok("echo hello | cuship record cat -"), "hello\n");
    assert_eq!(
        scratch.ok("echo 'echo hi' > script; chmod +x script; cuship record ./script"),
        "hi\n"
    );
    scratch.ok("echo '__thread char big[60000] __attribute__((tls_model(\"initial-exec\"))); char *get(void) { return big; }' | cc -x c -shared -fPIC - -o libtls.so
        LD_PRELOAD=./libtls.so cuship record env/workload");
    scratch.exits(127, "cuship record -- no-such-program");
    assert_has(
        &scratch.refused("cuship record -o main.c -- touch ran"),
        &["main.c"],
    );
    scratch.refused("cuship record -o missing/usage.json -- touch ran");
    assert!(!scratch.path("ran").exists());

    scratch.exits(137, "cuship record -- env/workload fft killed || exit $?");
    assert_has(
        &scratch.refused("cuship prune env --usage usage.json -n"),
        &["killed"],
    );
    scratch.exits(143, "cuship record -- env/workload weak serve & until [ -e ready ]; do sleep 0.02; done; kill $!; wait $!");
    assert_eq!(stubs(&scratch, "--usage usage.json"), "libcufft libcurand");
}

#[test]
fn a_child_is_recorded_or_missed_however_it_is_started() {
    let scratch = environment("");
    scratch.write("bare.c", "#include <unistd.h>\n#include <sys/syscall.h>\nint main(int, char **v) { char *e[] = {0}; return START; }");
    scratch.ok("start='-DSTART=execve(v[1],v+1,e)'; cc $start -static bare.c -o static; cc $start -fno-plt bare.c -o no-plt
        cc '-DSTART=syscall(SYS_execve,v[1],v+1,e)' bare.c -o direct; mkdir tmp");
    for step in [
        "env/workload bare",
        "env -i env/workload fft",
        "./static env/workload fft",
        "./no-plt env/workload fft",
        "./direct env/workload fft",
        "ulimit -v 60000; env/workload fft",
    ] {
        assert_has(
            &scratch
                .exits(0, &format!("cuship record -- sh -c 'env/workload; {step}'"))
                .err,
            &["incomplete"],
        );
        assert_has(
            &scratch.refused("cuship prune env --usage usage.json --dry-run"),
            &["usage.json", "incomplete"],
        );
    }
    scratch.ok("TMPDIR=$PWD/tmp cuship record -- sh -c 'rm -r tmp; env/workload fft'");
    assert_eq!(stubs(&scratch, "--usage usage.json"), "libcurand libnccl");
}

#[test]
fn a_thread_with_a_small_stack_still_starts() {
    let script =
        "import threading as t; t.stack_size(64 << 10); t.Thread(target=print, args=[1]).start()";
    assert_eq!(
        Scratch::new().ok(&format!("cuship record -- python3 -c '{script}'")),
        "1\n"
    );
}

#[test]
fn a_stub_loads_only_where_its_library_did_and_has_what_others_import() {
    let scratch = environment("");
    scratch.ok(r#"shared="c++ -shared -fPIC -Wl,--no-as-needed,-rpath,$PWD/env -Lenv -xc++ -"
        echo 'template <class T> T launch(T x) { return x; } template int launch(int);' | $shared -o env/libnppi.so
        echo 'template <class T> T launch(T); int train() { return launch(1); }' | $shared -lnppi -o env/user.so
        echo | $shared -o env/libgone.so; echo | $shared -lgone -o env/libnpps.so; rm env/libgone.so
        echo 'extern "C" int cuAbsent(); int f() { return cuAbsent(); }' | $shared -o env/libnppc.so
        echo 'inline int &count() { static int n; return n; } static int once = ++count();' | $shared -o env/libnppial.so
        cuship record -- env/workload"#);
    assert_eq!(
        stubs(&scratch, "--usage usage.json"),
        format!("{UNUSED} libnppc.so libnppi.so libnpps.so")
    );
    let loads = |top: &str| {
        scratch.ok(&format!("for name in user libnpps libnppc; do LD_LIBRARY_PATH={top} python3 -c \"import ctypes; ctypes.CDLL('$name.so')\" && echo yes || echo no; done"))
    };
    assert_eq!(loads("env"), "yes\nno\nno\n");
    scratch.ok("rm -r env");
    assert_eq!(loads("out/env"), "yes\nno\nno\n");
}

#[test]
fn text_from_a_recording_or_a_name_stays_text() {
    let scratch = Scratch::new();
    scratch.write("u.json", r#"{"usage_version":1,"program":"x","ending":"succeeded","used_gpu":true,"incomplete":["a\n::error::b"],"libraries":[]}"#);
    let message = scratch.refused(
        "mkdir env; cp libsample.so 'env/a b$(id).so'; cuship prune env --usage u.json -n",
    );
    assert!(
        message.contains("::error")
            && !message
                .lines()
                .any(|line| line.trim_start().starts_with("::")),
        "{message}"
    );
    scratch.ok("cuship prune env --usage u.json --force --in-place; grep -aF -- \"--exclude 'a b\\$(id).so'\" env/*.so");
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn aarch64_is_recorded_and_stubbed() {
    const EMULATOR: &str = "qemu-aarch64 -L /usr/aarch64-linux-gnu";
    let scratch = Scratch::new();
    scratch.ok("export CC=aarch64-linux-gnu-gcc; $ROOT/fixtures/workload/build.sh -Wl,-z,now
        cd $ROOT/crates/cuship-record; $CC $(cat auditor/flags.txt) auditor/auditor.c -o $OLDPWD/auditor.so");
    let recorder = Recorder::with_auditor(&scratch.read("auditor.so")).unwrap();
    let mut command = Command::new("qemu-aarch64");
    command
        .args(EMULATOR.split(' ').skip(1))
        .arg(scratch.path("env/workload"))
        .args(["weak", "plugin"]);
    recorder.attach(&mut command);
    let output = command.output().unwrap();
    assert_eq!(output.stdout, b"285.25\nran\n42\n");
    let recording = recorder
        .finish(&scratch.path("env/workload"), output.status, false)
        .unwrap();
    scratch.write("usage.json", recording.to_json().unwrap());

    assert_eq!(
        stubs(&scratch, "--usage usage.json --strip"),
        "libcufft libcurand"
    );
    assert_eq!(
        scratch
            .ok(&format!("{EMULATOR} out/env/workload weak plugin"))
            .as_bytes(),
        output.stdout
    );
    assert_has(
        &scratch
            .exits(127, &format!("{EMULATOR} out/env/workload fft"))
            .err,
        &["fft_run"],
    );
}
