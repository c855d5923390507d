//! A plan is refused if something that works today would not work afterwards.

use crate::common::{Scratch, assert_has, list};

/// `a/libuser.so` needs `b/libneeded.so.1`, which is a link. No run path leads there, as in many wheels.
fn with_needed_library() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok("mkdir -p env/{a,b}; echo 'int needed;' | cc -shared -xc - -Wl,-soname,libneeded.so.1 -o env/b/libneeded.so.1.2
        ln -s libneeded.so.1.2 env/b/libneeded.so.1; cp fill.o env/a
        echo 'extern int needed; int *user = &needed;' | cc -shared -xc - -xnone env/b/libneeded.so.1 -o env/a/libuser.so; cp -a env before");
    scratch
}

#[test]
fn a_library_that_another_needs_is_not_removed() {
    let scratch = with_needed_library();
    scratch.ok("tar cf env.tar env; $ROOT/fixtures/layout.sh image env.tar");
    for inputs in [
        "env",
        "env.tar",
        "image",
        "env/a env/b",
        "env --exclude libuser.so",
    ] {
        for pattern in ["libneeded*", "*.so.1", "*.so.1.2"] {
            let message = scratch.refused(&format!(
                "cuship prune {inputs} --gpu H100 --remove '{pattern}' --in-place"
            ));
            assert_has(
                &message,
                &[
                    "libneeded.so.1.2: refused",
                    "libuser.so would no longer find it as libneeded.so.1",
                    "--force",
                ],
            );
        }
    }
    scratch.ok("diff -r env before; cuship prune env --remove 'lib*' -n");
    let forced = "cuship prune env --remove 'libneeded*' --force";
    assert_eq!(
        list(&scratch.json(&format!("{forced} -n"))["losses"]).len(),
        1
    );
    assert_has(
        &scratch.exits(0, &format!("{forced} --in-place")).err,
        &["libuser.so would no longer find it"],
    );
    assert_eq!(scratch.ok("ls env/b"), "");
}

#[test]
fn only_the_same_bytes_can_stand_in_for_a_library() {
    let scratch = with_needed_library();
    scratch
        .ok("cp -a env/b env/c; cuship prune env --remove /b -n; echo >> env/c/libneeded.so.1.2");
    scratch.refused("cuship prune env --remove /b -n");
}

#[test]
fn a_file_with_a_checksum_or_signature_keeps_its_bytes() {
    for seal in [
        "touch libk.chk",
        "touch .libk.so.hmac",
        "ln -s libk.so libk.so.1; touch libk.so.1.hmac",
        "mkdir fipscheck; touch fipscheck/libk.so.hmac",
        "touch libk.so.asc",
        "sha256sum libk.so > libk.so.sha256",
        "sha256sum -b ./libk.so > SHA256SUMS",
        "md5sum --tag libk.so > checksums.txt",
    ] {
        let scratch = Scratch::new();
        scratch.ok(&format!("mkdir env; cp libsample.so env/libk.so; cp fill.o env; (cd env; {seal}); tar cf env.tar env"));
        let run = scratch.exits(0, "cuship prune env env.tar --gpu H100 --strip --in-place");
        assert_has(&run.err, &["libk.so stays as it is"]);
        scratch.ok("cmp env/libk.so libsample.so; tar xOf env.tar env/libk.so | cmp - libsample.so; ! cmp env/fill.o fill.o");
        if !seal.contains("fipscheck") {
            scratch
                .ok("cuship prune env/libk.so --gpu H100 --in-place; cmp env/libk.so libsample.so");
        }
        scratch.ok("cuship prune env/libk.so --gpu H100 -o copy.so");
        assert_has(
            &scratch
                .exits(0, "cuship prune env --gpu H100 --in-place --force")
                .err,
            &["would no longer hold"],
        );
        assert!(scratch.size("env/libk.so") == scratch.size("copy.so"));
    }
}

#[test]
fn a_checksum_may_go_unless_the_library_reads_it() {
    let scratch = Scratch::new();
    scratch.ok("mkdir env; cp libsample.so env; touch env/libsample.so.sha256; cuship prune env --gpu H100 --remove '*.sha256' -o out; touch env/libsample.chk");
    assert_eq!(scratch.images("out"), "sm_90a");
    assert_has(
        &scratch.refused("cuship prune env --remove '*.chk' -n"),
        &["FIPS"],
    );
}

#[test]
fn a_signed_jar_is_left_alone() {
    let scratch = Scratch::new();
    scratch.ok("mkdir META-INF env; touch META-INF/{MANIFEST.MF,K.SF,K.RSA}; zip -qr k.jar META-INF libsample.so; cp k.jar fill.o env
        cuship prune env --gpu H100 --in-place; cmp k.jar env/k.jar");
    assert_has(
        &scratch
            .exits(
                0,
                "cuship prune k.jar --gpu H100 -o out.jar; cmp k.jar out.jar",
            )
            .err,
        &["META-INF/K.SF"],
    );
}

/// `pkg/hopper.abi3.so` has code only for features that an A100 lacks, and `pkg/core.abi3.so` runs there.
fn with_optional_module() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok("mkdir -p env/pkg; cp libsample.so env/pkg/core.abi3.so; cuship prune libsample.so --arch 90a-real -o env/pkg/hopper.abi3.so");
    scratch
}

#[test]
fn an_optional_module_is_still_optional_once_it_is_empty() {
    let scratch = with_optional_module();
    scratch.ok("cuship compat env --gpu A100; tar cf env.tar env; cuship prune env env.tar --gpu A100 --strict --in-place
        cuship compat env --gpu A100; cuship compat env.tar --gpu A100; cuship compat env/pkg --gpu A100");
    assert_eq!(
        scratch
            .images("env/pkg/hopper.abi3.so")
            .replace("sm_90a", ""),
        ""
    );
}

#[test]
fn strict_refuses_a_result_that_compat_would_fail() {
    let scratch = Scratch::new();
    scratch.ok("mkdir env; cp libsample.so env/libnew.so; cuship prune libsample.so --arch 80-real -o env/libold.so");
    scratch.exits(1, "cuship compat env --gpu H100");
    assert_has(
        &scratch.refused("cuship prune env --gpu H100 --strict --in-place"),
        &["libold.so: refused"],
    );
    scratch.ok("cmp libsample.so env/libnew.so");
}

#[test]
fn the_alternative_that_runs_is_not_removed() {
    let scratch = Scratch::new();
    scratch.ok("mkdir -p env/pkg; cp libsample.so env/pkg/ops_sm90.so; cp libsample.so env/pkg/core.so; cuship prune libsample.so --arch 80-real -o env/pkg/ops_sm80.so");
    assert_has(
        &scratch.refused("cuship prune env --gpu H100 --remove '*sm90*' -n"),
        &["its alternative"],
    );
    scratch.ok("cuship prune env --gpu H100 --remove '*sm80*' -n");
}
