//! `doctor -- COMMAND`, with the real loader and a stand-in for the driver.

use crate::common::assert_has;
use crate::common::environment::Environment;

const WATCH: &str = "cuship doctor --gpu A100 --driver 580 --";

#[test]
fn says_where_a_failed_load_was_sought() {
    let environment = Environment::new(
        "lib $S/nvidia/lib/libcufft.so.11 'int f() { return 0; }'; module $S/pkg/m.so f $S/nvidia/lib/* -Wl,-rpath,$PWD/elsewhere; mkdir elsewhere",
    );
    let report = environment.run(1, &format!("{WATCH} env/bin/python $S/pkg/m.so"));
    assert_has(
        &report,
        &[
            "m.so failed to load libcufft.so.11",
            "elsewhere",
            "nvidia/lib to LD_LIBRARY_PATH",
        ],
    );
    let report = environment.run(
        0,
        &format!("LD_LIBRARY_PATH=$S/nvidia/lib {WATCH} env/bin/python $S/pkg/m.so"),
    );
    assert_has(
        &report,
        &["The command succeeded", "won through LD_LIBRARY_PATH"],
    );
}

#[test]
fn says_which_copy_won() {
    let environment = Environment::with_two_copies(
        "module $S/pkg/m.so newer env/lib/libdep.so -Wl,--enable-new-dtags,-rpath,$PWD/env/lib",
    );
    let report = environment.run(
        1,
        &format!("LD_LIBRARY_PATH=$PWD/old {WATCH} env/bin/python $S/pkg/m.so"),
    );
    assert_has(
        &report,
        &["old/libdep.so shadows", "undefined symbol: newer"],
    );
}

#[test]
fn says_which_copy_won_for_a_plug_in_too() {
    let environment = Environment::with_two_copies(
        r#"echo 'int newer(); int run() { return newer(); }' | cc -shared -fPIC -xc - -xnone env/lib/libdep.so -Wl,--enable-new-dtags,-rpath,$PWD/env/lib -o plug.so
        echo 'void *dlopen(); int main() { return !dlopen("./plug.so", 2); }' | cc -w -xc - -o host"#,
    );
    let report = environment.run(1, &format!("{WATCH} env LD_LIBRARY_PATH=$PWD/old ./host"));
    assert_has(&report, &["old/libdep.so shadows"]);
}

#[test]
fn names_the_file_and_kernel_behind_a_driver_error_though_the_command_crashes() {
    let environment = Environment::new(
        r#"lib libcuda.so.1 'int cuInit() { return 0; } int cuLibraryLoadData(long *out) { *out = 77; return 0; } int cuLibraryGetKernel() { return 209; }'
        cuda libk.so 'void *dlopen(), *dlsym(), abort(); static const char image[] = "image";
            __attribute__((constructor)) void start() {
                void *driver = dlopen("./libcuda.so.1", 2); long library, kernel;
                ((int (*)())dlsym(driver, "cuInit"))(0); ((int (*)())dlsym(driver, "cuLibraryLoadData"))(&library, image);
                if (((int (*)())dlsym(driver, "cuLibraryGetKernel"))(&kernel, library, "_Z4fillPf") == 209) abort();
            }'
        cuship prune libk.so --arch sm_90a --in-place"#,
    );
    let report = environment.run(1, &format!("{WATCH} env/bin/python $PWD/libk.so"));
    assert_has(
        &report,
        &[
            "for the kernel fill(float*)",
            "libk.so has no code for sm_80",
            "no kernel image",
        ],
    );
}

#[test]
fn the_command_behaves_as_it_does_alone() {
    let environment = Environment::new("");
    let report = environment.run(
        1,
        &format!("echo in | {WATCH} sh -c 'cat; echo \"$0\"; exit 3' 'two words'"),
    );
    assert!(report.starts_with("in\ntwo words\n"), "{report}");
    assert_has(&report, &["exit status: 3", "no load and no call"]);
    let report = environment.run(0, "cuship doctor --format json -- echo noise");
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&report).unwrap()["command"]["succeeded"],
        true
    );
}
