//! Registries with tokens, limits and certificates, a second registry program, and other tools' images.

use crate::common::image::with_image;
use crate::common::{Scratch, assert_has};
use crate::servers::{Server, make_certificate};

const PRUNE: &str = "PATH=$PWD:$PATH DOCKER_CONFIG=$PWD cuship prune --gpu H100 --plain-http";

/// A registry behind a proxy with this habit, and a helper that knows the password of the moment.
fn hosted(habit: &str) -> (Scratch, Server, Server) {
    let scratch = with_image();
    let registry = Server::registry(&scratch, "");
    scratch.write("config.json", r#"{"credsStore":"test"}"#);
    scratch.write("docker-credential-test", "#!/bin/sh\ncat > /dev/null; printf '{\"Username\":\"me\",\"Secret\":\"%s\"}' $(cat password)");
    scratch.ok("chmod +x docker-credential-test; echo sesame > password");
    let proxy = Server::script(
        &scratch,
        "strict_proxy.py",
        &[&registry.port.to_string(), habit],
    );
    (scratch, registry, proxy)
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn the_habits_of_hosted_registries_change_nothing() {
    for habit in [
        "no-location",
        "hiccup",
        "expiring",
        "expiring-at-login",
        "throttle",
    ] {
        let (scratch, registry, proxy) = hosted(habit);
        let run = scratch.exits(
            0,
            &format!(
                "{PRUNE} {} -o {} --progress-every 1",
                proxy.at("app:1"),
                proxy.at("other:1")
            ),
        );
        scratch.ok(&format!(
            "{PRUNE} {} -o {}",
            registry.at("app:1"),
            registry.at("direct:1")
        ));
        assert_eq!(
            registry.manifest(&scratch, "other:1"),
            registry.manifest(&scratch, "direct:1")
        );
        assert_eq!(
            scratch.ok("grep -c 'POST.*mount=.* 201 ' proxied"),
            "3\n",
            "{habit}"
        );
        if habit == "throttle" {
            assert_eq!(scratch.ok("grep -c ' 429 ' proxied"), "1\n");
            assert_has(&run.err, &["progress: "]);
        }
    }
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn the_right_to_push_is_tried_before_the_work() {
    let (scratch, _registry, proxy) = hosted("read-only");
    assert_has(
        &scratch.refused(&format!(
            "{PRUNE} {} -o {}",
            proxy.at("app:1"),
            proxy.at("app:small")
        )),
        &["cannot push", "denied"],
    );
    assert!(!scratch.ok("cat proxied").contains("GET /v2/app/blobs"));
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_second_run_moves_only_the_new_layer() {
    let (scratch, registry, proxy) = hosted("none");
    scratch.ok(&format!(
        "tar czf 5.tar.gz fill.o; $ROOT/fixtures/layout.sh next {{1,2,3,4,5}}.tar.gz
        skopeo copy --dest-tls-verify=false oci:next:1 {}",
        registry.at("app:2")
    ));
    let prune = |tag| {
        format!(
            "{PRUNE} {} -o {} --layer-cache cache",
            proxy.at(tag),
            proxy.at("small:1")
        )
    };
    scratch.ok(&format!(
        "{}; rm proxied; {}",
        prune("app:1"),
        prune("app:2")
    ));
    // The new layer and the configuration, each way.
    assert_eq!(
        scratch.ok("grep -c 'GET .*/blobs/' proxied; grep -c PATCH proxied"),
        "2\n2\n"
    );
    scratch.ok(&format!(
        "{PRUNE} {} -o {}",
        registry.at("app:2"),
        registry.at("direct:1")
    ));
    assert_eq!(
        registry.manifest(&scratch, "small:1"),
        registry.manifest(&scratch, "direct:1")
    );
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn takes_podmans_credentials_and_passes_the_proxy_by_for_this_machine() {
    let (scratch, _registry, proxy) = hosted("none");
    scratch.ok(&format!("mkdir -p run/containers; export XDG_RUNTIME_DIR=$PWD/run HOME=$PWD/home
        printf '{{\"auths\":{{\"127.0.0.1:{0}\":{{\"auth\":\"%s\"}}}}}}' $(printf me:sesame | base64) > run/containers/auth.json
        env -u NO_PROXY -u no_proxy HTTP_PROXY=http://127.0.0.1:{0} cuship size --plain-http {1}", proxy.port, proxy.at("app:1")));
    assert!(!scratch.ok("cat proxied").contains("GET http://"));
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn a_private_certificate_adds_to_the_others() {
    let registries = [with_image(), with_image()].map(|scratch| {
        make_certificate(&scratch);
        let server = Server::empty_registry(&scratch, "tls: {certificate: tls.crt, key: tls.key}");
        (
            format!("docker://localhost:{}/app:1", server.port),
            server,
            scratch,
        )
    });
    let [(first, _, scratch), (second, _, other)] = &registries;
    assert_has(
        &scratch.refused(&format!("cuship prune image --gpu H100 -o {first}")),
        &["SSL_CERT_FILE"],
    );
    // The directory stands for the system's.
    scratch.ok(&format!(
        "mkdir roots; cp {} roots; export SSL_CERT_FILE=tls.crt SSL_CERT_DIR=roots
        cuship prune image --gpu A100,H100 -o {first}; cuship prune {first} --gpu H100 -o {second}",
        other.path("tls.crt").display()
    ));
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn plain_layers_are_compressed_for_a_registry_unless_asked() {
    let scratch = with_image();
    let registry = Server::empty_registry(&scratch, "");
    scratch.ok(&format!("skopeo copy oci:image:1 docker-archive:saved.tar:app:1; {PRUNE} saved.tar -o {}; {PRUNE} saved.tar --layer-compression none -o {}", registry.at("app:1"), registry.at("app:plain")));
    let count = |name| {
        registry
            .manifest(&scratch, name)
            .matches("tar+gzip")
            .count()
    };
    assert_eq!((count("app:1"), count("app:plain")), (5, 0));
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn crane_and_buildah_write_what_cuship_reads_and_read_what_it_writes() {
    let scratch = with_image();
    let registry = Server::cranes_registry(&scratch);
    let name = |tag| registry.at(tag).replace("docker://", "");
    let tools = "PATH=$TOOLKITS/crane/bin:$PATH; buildah() { command buildah --root $PWD/storage --runroot $PWD/run --storage-driver vfs \"$@\"; }\n";
    scratch.ok(&format!("{tools}crane push image {0}; crane pull --format oci {0} cranes; crane pull {0} cranes.tar
        id=$(buildah pull -q oci:image:1); buildah push $id oci:buildahs:1; buildah push $id docker-archive:buildahs.tar:app:1; buildah push $id oci-archive:packed.tar", name("app:1")));
    for input in [
        "cranes",
        "cranes.tar",
        "buildahs",
        "buildahs.tar",
        "packed.tar",
        &registry.at("app:1"),
    ] {
        scratch.ok(&format!("{tools}rm -rf out; {PRUNE} {input} -o oci:out:1; {PRUNE} {input} -o docker-archive:out.tar:app:1; {PRUNE} {input} -o {} --layer-compression zstd
            buildah pull -q oci:out:1; buildah pull -q docker-archive:out.tar; buildah pull -q --tls-verify=false {1}
            crane push out {2}; crane validate --fast --remote {2}; crane push out.tar {2}; crane export {1} - | tar xO site/k/libk.so > k.so",
            registry.at("app:small"), name("app:small"), name("copy:1")));
        assert_eq!(scratch.images("k.so"), "sm_90a", "{input}");
    }
}
