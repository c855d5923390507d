//! Files for Windows, built with MinGW and loaded by Wine.

use crate::common::{Scratch, assert_has, only_images};

fn with_dll(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.ok(&format!("$ROOT/fixtures/windows/build.sh {flags}"));
    scratch
}

#[test]
fn wine_hands_the_runtime_the_same_images() {
    let scratch = with_dll("");
    scratch.ok("cuship prune k.dll --gpu H100 -o pruned.dll; cuship prune k.dll --gpu A100,H100 -o two.dll; cuship prune two.dll --gpu H100 -o twice.dll
        cuship recompress k.dll --compress none -o grown.dll; cuship recompress grown.dll --compress zstd -o packed.dll
        export WINEPREFIX=$PWD/wine WINEDEBUG=-all
        for name in k pruned twice grown packed; do wine load.exe $name.dll | tr -d '\\r' > $name.txt; done; wineserver -k");
    let shown = |name: &str| scratch.ok(&format!("cat {name}.txt"));
    let expected = only_images(&shown("k").replace("a resource", "resource"), &["sm_90a"])
        .replace("resource", "a resource");
    assert_eq!(expected.matches("sm_90a").count(), 4);
    assert_eq!(
        [shown("pruned"), shown("twice")],
        [expected.clone(), expected]
    );
    scratch.ok(
        "for name in grown packed; do diff <(cut -d' ' -f1 k.txt) <(cut -d' ' -f1 $name.txt); done",
    );
    assert!(
        scratch.size("pruned.dll") + 200_000 < scratch.size("k.dll")
            && scratch.size("packed.dll") < scratch.size("k.dll")
    );
    assert!(scratch.size("grown.dll") > scratch.size("k.dll"));
    assert_has(&scratch.ok("x86_64-w64-mingw32-nm pruned.dll"), &["T show"]);
}

#[test]
fn a_signed_file_stays_unless_its_signature_may_go() {
    let scratch = with_dll("-s");
    scratch.ok("openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate -subj /CN=test; mkdir in
        osslsigncode sign -certs certificate -key key -in k.dll -out in/k.dll");
    assert_has(
        &scratch
            .exits(
                0,
                "cuship prune in --gpu H100 -o kept; cmp in/k.dll kept/in/k.dll",
            )
            .err,
        &["in/k.dll is signed", "--drop-signatures"],
    );
    scratch.ok("cuship prune in --gpu H100 --drop-signatures -o out");
    assert_eq!(scratch.images("out/in/k.dll"), "sm_90a");
    let verdict = scratch.run("osslsigncode verify -in out/in/k.dll 2>&1").out;
    assert!(
        verdict.contains("No signature found") && !verdict.contains("invalid PE checksum"),
        "{verdict}"
    );
    scratch.ok("osslsigncode sign -certs certificate -key key -in out/in/k.dll -out again.dll; osslsigncode verify -CAfile certificate -in again.dll");
}

#[test]
fn what_the_program_refers_to_itself_stays() {
    for (code, why) in [
        (
            r#"__asm__(".text\nlea second+40(%rip), %rax");"#,
            "refers to them itself",
        ),
        (
            r#"__asm__(".text\n.seh_proc f\nf: .seh_endprologue\nlea second+40(%rip), %rax\nret\n.seh_endproc");"#,
            "refers to them itself",
        ),
        (
            r#"__asm__(".data\n.quad second");"#,
            "refers to them itself",
        ),
        (r#"__asm__(".data\n.quad second+40");"#, "their inside"),
        (
            r#"__asm__(".section .nv_fatb\n.incbin \"packed.fatbin\"\n.text");"#,
            "nothing shows how",
        ),
    ] {
        let scratch = Scratch::new();
        scratch.write("more.h", code);
        assert_has(&scratch.ok("$ROOT/fixtures/windows/build.sh -include more.h; cuship prune k.dll --gpu H100 -o out.dll"), &["of .nv_fatb", why]);
    }
    assert_has(
        &with_dll("").ok(
            "echo payload >> k.dll; cuship prune k.dll --gpu H100 -o out.dll; cmp k.dll out.dll",
        ),
        &["data is appended"],
    );
}

#[test]
fn a_file_that_no_linker_would_make_stays() {
    // Each is Python on the bytes `dll`, with `pe` at the signature and `fatbins` at the header of their section.
    for (fault, damage) in [
        (
            "data in the padding",
            "dll[word(fatbins + 20) + word(fatbins + 16) - 1] = 1",
        ),
        ("symbols among the sections", "dll[pe + 13] = 4"),
        ("a wrong size of the image", "dll[pe + 82] += 1"),
        (
            "sections that overlap in memory",
            "dll[fatbins + 8:fatbins + 12] = (word(fatbins + 8) + 4096).to_bytes(4, 'little')",
        ),
    ] {
        let scratch = with_dll("-s");
        scratch.write(
            "damage.py",
            format!(
                "dll = bytearray(open('k.dll', 'rb').read())
word = lambda at: int.from_bytes(dll[at:at + 4], 'little')
pe, fatbins = word(60), dll.index(b'.nv_fatb')
{damage}
open('k.dll', 'wb').write(dll)"
            ),
        );
        let said = scratch.ok("python3 damage.py; cuship prune k.dll --gpu H100 -o out.dll");
        assert!(said.contains("cannot patch"), "{fault}: {said}");
    }
}

#[test]
fn a_constant_that_looks_like_a_reference_holds_nothing() {
    let scratch = Scratch::new();
    // The operand of a `movabs` has the bytes of a `lea`.
    scratch.write("more.h", r#"__asm__(".text\n.seh_proc f\nf: .seh_endprologue\n.byte 0x48, 0xb8, 0\nlea second+40(%rip), %rax\nret\n.seh_endproc");"#);
    scratch.ok(
        "$ROOT/fixtures/windows/build.sh -include more.h; cuship prune k.dll --gpu H100 -o out.dll",
    );
    assert_eq!(scratch.images("out.dll"), "sm_90a");
}

#[test]
fn the_verifier_notices_any_other_byte() {
    let scratch = with_dll("-s");
    scratch.ok("cuship prune k.dll --gpu H100 -o out.dll");
    let (mut input, mut output) = (scratch.read("k.dll"), scratch.read("out.dll"));
    let binary = cuship_binary::Binary::read(&input).unwrap();
    let fate = |entry: &cuship_fatbin::Entry| {
        if entry.code.to_string() == "sm_90a" {
            cuship_verify::Fate::Keep
        } else {
            cuship_verify::Fate::Drop
        }
    };
    let fatbins = binary
        .fatbins()
        .map(|(id, fatbin)| cuship_verify::FatbinPlan {
            offset: binary.offset_of(id),
            fates: fatbin.entries.iter().map(fate).collect(),
            may_strip: false,
            additions: Vec::new(),
            gpus: Vec::new().into(),
        });
    let plan = cuship_verify::Plan {
        fatbins: fatbins.collect(),
        max_image_size: 1 << 24,
    };
    cuship_verify::verify(&input, &plan, &output).unwrap();
    // Without a checksum, which alone would notice.
    let checksum = usize::from(input[60]) + 88;
    [&mut input, &mut output]
        .into_iter()
        .for_each(|file| file[checksum..checksum + 4].fill(0));
    let wrappers = output
        .windows(4)
        .position(|bytes| bytes == b"\xb1CbF")
        .unwrap();
    for at in (0x400..output.len())
        .step_by(211)
        .chain(wrappers..wrappers + 48)
    {
        output[at] ^= 8;
        assert!(
            cuship_verify::verify(&input, &plan, &output).is_err(),
            "{at:#x}"
        );
        output[at] ^= 8;
    }
}

#[test]
fn a_dll_that_a_module_needs_is_not_removed_or_passed_over() {
    let scratch = with_dll("-s");
    scratch.ok("mkdir -p site/p; cp k.dll site/p/cublas64_12.dll; printf 'try:\\n    from . import m\\nfinally:\\n    pass\\n' > site/p/__init__.py
        dll() { x86_64-w64-mingw32-gcc -shared -xc - -xnone \"$@\"; }
        echo 'int part() { return 1; }' | dll -o site/p/Part.dll
        echo 'int part(); int user() { return part(); }' | dll site/p/Part.dll -o site/p/m.pyd");
    assert_has(
        &scratch.refused("cuship prune site --remove Part.dll --in-place"),
        &["m.pyd would no longer find it"],
    );
    assert_has(
        &scratch
            .exits(
                0,
                "cuship prune site --gpu H100 --remove Part.dll --force --in-place",
            )
            .err,
        &["licence"],
    );
    assert_has(
        &scratch.exits(1, "cuship doctor site --gpu H100").out,
        &["m.pyd needs Part.dll"],
    );
}

#[test]
fn a_debug_record_outside_the_file_holds_it_back() {
    let scratch = with_dll("");
    let mut bytes = scratch.read("k.dll");
    // The record ends with its offset, just in front of what it describes.
    let described = bytes.windows(4).position(|word| word == b"RSDS").unwrap();
    bytes[described - 1] = 0x70;
    scratch.write("k.dll", bytes);
    scratch.ok("cuship prune k.dll --gpu H100 -o out.dll; cmp k.dll out.dll");
}
