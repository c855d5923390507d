//! A real registry on loopback, with and without a password, and behind a proxy that misbehaves.

use crate::common::assert_has;
use crate::common::image::with_image;
use crate::servers::Server;

const PRUNE: &str = "DOCKER_CONFIG=$PWD cuship prune --gpu H100 --plain-http";

#[test]
#[ignore = "needs `cargo xtask test`"]
fn only_changed_layers_are_uploaded() {
    let scratch = with_image();
    let registry = Server::registry(&scratch, "");
    let (old, new) = (registry.at("app:1"), registry.at("other:small"));
    assert_has(
        &scratch.refused(&format!("cuship size {old}")),
        &["--plain-http"],
    );
    let uploads = || {
        scratch
            .ok("grep -c 'PUT .*/blobs/uploads' requests")
            .trim()
            .parse::<u32>()
            .unwrap()
    };
    let before = uploads();
    scratch.ok(&format!(
        "{PRUNE} {old} -o {new}; skopeo copy --src-tls-verify=false {new} dir:copy; {PRUNE} {old} -o local/"
    ));
    // Two layers and the configuration.
    assert_eq!(uploads() - before, 3);
    scratch.ok(&format!(
        "umoci unpack --rootless --image local:1 root; {PRUNE} image -o {}",
        registry.at("third:1")
    ));
    assert_eq!(
        scratch.images(&format!("{new} --plain-http")),
        scratch.images("root/rootfs")
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_password_comes_from_dockers_settings_or_helper_and_is_never_shown() {
    let scratch = with_image();
    scratch.ok("htpasswd -Bbn me sesame > passwords");
    let registry = Server::registry(&scratch, "auth: {htpasswd: {realm: test, path: passwords}}");
    let prune = format!(
        "{PRUNE} {} -o {}",
        registry.at("app:1"),
        registry.at("app:small")
    );
    assert_has(&scratch.refused(&prune), &["denied", "credentials"]);
    let log_in = |password: &str| {
        scratch.ok(&format!(
            r#"printf '{{"auths":{{"127.0.0.1:{}":{{"auth":"%s"}}}}}}' $(printf me:{password} | base64) > config.json"#,
            registry.port
        ))
    };
    log_in("mistaken");
    assert!(!scratch.refused(&prune).contains("mistaken"));
    log_in("sesame");
    assert!(!format!("{:?}", scratch.exits(0, &prune)).contains("sesame"));
    scratch.write("config.json", r#"{"credsStore":"test"}"#);
    scratch.write(
        "docker-credential-test",
        "#!/bin/sh\ncat > /dev/null; echo '{\"Username\":\"me\",\"Secret\":\"sesame\"}'",
    );
    scratch.ok(&format!(
        "chmod +x docker-credential-test; PATH=$PWD:$PATH {prune}"
    ));
    assert_ne!(
        registry.manifest(&scratch, "app:small"),
        registry.manifest(&scratch, "app:1")
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_dropped_connection_and_a_429_are_retried() {
    for fault in ["drop", "429"] {
        let scratch = with_image();
        let registry = Server::registry(&scratch, "");
        let proxy = registry.behind_proxy(&scratch, fault);
        scratch.ok(&format!(
            "{PRUNE} {} -o {}",
            proxy.at("app:1"),
            proxy.at("app:small")
        ));
        scratch.ok(&format!(
            "{PRUNE} {} -o {}",
            registry.at("app:1"),
            registry.at("app:direct")
        ));
        assert_eq!(
            registry.manifest(&scratch, "app:small"),
            registry.manifest(&scratch, "app:direct")
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_failure_or_a_kill_leaves_the_old_tag() {
    let scratch = with_image();
    let registry = Server::registry(&scratch, "");
    let before = registry.manifest(&scratch, "app:1");
    for (fault, cause) in [
        ("digest", "digest is wrong"),
        ("always-429", "too many requests"),
    ] {
        let proxy = registry.behind_proxy(&scratch, fault);
        assert_has(
            &scratch.refused(&format!("{PRUNE} {} --in-place", proxy.at("app:1"))),
            &[cause],
        );
    }
    let proxy = registry.behind_proxy(&scratch, "stall");
    scratch.ok(&format!(
        "{PRUNE} {} --in-place & timeout 60 sh -c 'until test -e stalled; do sleep 0.1; done'; kill -9 $!",
        proxy.at("app:1")
    ));
    assert_eq!(registry.manifest(&scratch, "app:1"), before);
    scratch.ok(&format!("{PRUNE} {} --in-place", registry.at("app:1")));
    assert_ne!(registry.manifest(&scratch, "app:1"), before);
}
