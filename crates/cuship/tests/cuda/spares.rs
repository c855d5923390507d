//! Stores on servers, and stubs for the other processor.

use crate::common::spare::{ACTIONS, recorded};
use crate::common::{Scratch, assert_has};
use crate::servers::{Server, make_certificate};

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_registry_is_a_store() {
    let scratch = recorded("");
    scratch.ok(r#"htpasswd -Bbn me sesame > passwords"#);
    let registry =
        Server::empty_registry(&scratch, "auth: {htpasswd: {realm: test, path: passwords}}");
    let (place, port) = (registry.at("spare"), registry.port);
    scratch.write(
        "config.json",
        format!(r#"{{"auths":{{"127.0.0.1:{port}":{{"username":"me","password":"sesame"}}}}}}"#),
    );
    scratch.ok(&format!("export DOCKER_CONFIG=$PWD; cuship prune env --usage usage.json --spare {place} --plain-http -o out
        cuship compat out --gpu H100 --plain-http; docker-registry garbage-collect registry.yml; ! grep -r sesame out"));
    assert_has(
        &scratch
            .exits(127, "CUSHIP_SPARE_TIMEOUT=3 out/env/bin/program origin")
            .err,
        &[&place, "denied access"],
    );
    assert_eq!(
        scratch.ok("DOCKER_CONFIG=$PWD out/env/bin/program origin"),
        "7\n"
    );
    drop(registry);
    assert_has(
        &scratch
            .exits(127, "CUSHIP_SPARE_TIMEOUT=3 out/env/bin/program plugin")
            .err,
        &["libplugin.so", &place, "cannot connect", "for 3 s"],
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_web_folder_is_a_store() {
    let scratch = recorded("");
    make_certificate(&scratch);
    let server = Server::script(&scratch, "https_folder.py", &[]);
    scratch.ok(&format!("cuship prune env --usage usage.json --spare store --spare-at https://localhost:{}/published -o out", server.port));
    assert_has(
        &scratch
            .exits(127, "SSL_CERT_FILE=tls.crt out/env/bin/program origin")
            .err,
        &["does not have it"],
    );
    assert_has(
        &scratch
            .exits(
                127,
                "mv store published; CUSHIP_SPARE_TIMEOUT=3 out/env/bin/program origin",
            )
            .err,
        &["certificate"],
    );
    assert_eq!(scratch.ok("export SSL_CERT_FILE=tls.crt; cuship compat out --gpu H100 >&2; out/env/bin/program origin"), "7\n");
}

/// The emulator cannot start a second aarch64 program, so this machine's helper carries the other runtime.
#[test]
#[ignore = "needs `cargo xtask test`"]
fn aarch64_stubs_restore() {
    const EMULATOR: &str = "qemu-aarch64 -L /usr/aarch64-linux-gnu";
    let scratch = Scratch::new();
    scratch.write(
        "usage.json",
        r#"{"usage_version":1,"program":"x","ending":"succeeded","used_gpu":true,"incomplete":[],
        "libraries":[{"name":"liblarge.so.1","id":null,"use":"loaded"}]}"#,
    );
    scratch.ok("CROSS=aarch64-linux-gnu- $ROOT/fixtures/spare/build.sh; runtime=$ROOT/crates/cuship-spare/runtime
        aarch64-linux-gnu-gcc $(cat $runtime/flags.txt) $runtime/runtime.c -o runtime.so
        objcopy --rename-section .cuship_runtime=.unused $(which cuship-spare) helper; objcopy --add-section .cuship_runtime=runtime.so helper");
    assert_has(
        &scratch.ok("cuship prune env --usage usage.json --spare store -n"),
        &["no helper for its processor"],
    );
    assert_has(
        &scratch
            .ok("cuship prune env --usage usage.json --spare store --spare-helper helper -o out"),
        &["stubs", "3 files"],
    );
    for action in ACTIONS.split(' ') {
        let run = |top: &str| scratch.ok(&format!("{EMULATOR} {top}/bin/program {action}"));
        assert_eq!(run("out/env"), run("env"), "{action}");
    }
}
