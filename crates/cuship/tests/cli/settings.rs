use crate::common::{Scratch, assert_has};

#[test]
fn settings_supply_defaults_and_flags_win() {
    for (name, text) in [
        ("cuship.toml", "\u{feff}gpu = ['T4', 80]\r\n"),
        (
            "pyproject.toml",
            "[project]\nname = 'x'\n[tool.cuship]\ngpu = 'T4, A100'\n",
        ),
    ] {
        let scratch = Scratch::new();
        scratch.write(name, text);
        scratch
            .ok("mkdir sub; cd sub; cuship prune ../smooth.o -o set.o; cuship prune ../smooth.o --gpu H100 -o flag.o");
        assert_eq!(
            [scratch.images("sub/set.o"), scratch.images("sub/flag.o")],
            ["sm_75 sm_80", "sm_90a"]
        );
    }
}

#[test]
fn mistakes_name_their_line() {
    let scratch = Scratch::new();
    for (text, parts) in [
        ("gpu = 'T4'\ngpus = 'L4'", ["cuship.toml:2", "`gpus`"]),
        ("min-driver = 12.2", ["cuship.toml:1", "535"]),
        ("version = 2", ["cuship.toml", "newer cuship"]),
    ] {
        scratch.write("cuship.toml", text);
        assert_has(&scratch.refused("cuship size smooth.o"), &parts);
    }
    scratch.ok("cuship size smooth.o --no-config");
}

#[test]
fn the_cmake_package_and_the_wheel_have_the_programs_version() {
    let (files, version) = (
        Scratch::new().ok("cat $ROOT/cmake/cuship-config-version.cmake $ROOT/pyproject.toml"),
        env!("CARGO_PKG_VERSION"),
    );
    assert_has(
        &files,
        &[
            &format!("set(PACKAGE_VERSION {version})"),
            &format!("cuship-{version}.data"),
        ],
    );
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    assert_has(
        &Scratch::new()
            .ok("cuship completions bash; cuship man pages; cat pages/cuship-link-bench.1"),
        &["--keep-ptx", ".TH cuship-link-bench"],
    );
}

#[test]
fn a_setting_that_deletes_code_is_named_first_with_its_file() {
    let scratch = Scratch::new();
    scratch.write("pyproject.toml", "[tool.cuship]\ngpu = [\"H100\"]\n");
    let output = scratch.ok("mkdir below; cd below; cuship prune ../libsample.so --strip -n 2>&1");
    assert_has(
        output.lines().next().unwrap(),
        &["only the code for H100", "/pyproject.toml"],
    );
    assert_eq!(
        scratch
            .exits(0, "cuship prune libsample.so --gpu T4 -n")
            .err,
        ""
    );
}
