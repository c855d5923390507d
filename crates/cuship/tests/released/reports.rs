//! Every field of every JSON report is still there, with its type.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::common::Scratch;
use crate::expected;

/// Inputs that fill the fields which a sound library leaves empty.
const INPUTS: &str = r#"
    mkdir -p tree wheel/k-1.dist-info noted; cp libsample.so fill.o tree; ar rc tree/libk.a smooth.o fill.o
    head -c 100000 libsample.so > broken.so; mkdir damaged; cp broken.so libsample.so damaged
    cp libsample.so wheel; printf 'libsample.so,,\nk-1.dist-info/RECORD,,\n' > wheel/k-1.dist-info/RECORD
    printf 'Wheel-Version: 1.0\n' > wheel/k-1.dist-info/WHEEL
    (cd wheel; python3 -m zipfile -c ../k-1-py3-none-any.whl *); cp k-1-py3-none-any.whl tree; ln -s ../libsample.so tree/link.so
    printf '.section .rodata\n.balign 8\n.incbin "fill.fatbin"\n.section .note.GNU-stack\n' > embedded.s
    cc -shared embedded.s -o embedded.so
    mkdir build; cp smooth.o fill.o build
    echo '[{"directory": "'$PWD/build'", "file": "fill.cu", "output": "fill.o", "command": "nvcc -c fill.cu -o fill.o"}]' > build/compile_commands.json
    cuship prune libsample.so --arch sm_86 -o sm_86.so
    cuship prune libsample.so --gpu H100 -o noted/libsample.so
    cp $ROOT/fixtures/formats/note-1.json noted/cuship-pruned.json
    cp $ROOT/fixtures/formats/pack-1.pack k.pack; cp -r $ROOT/fixtures/formats/cache-1 jit-cache"#;

/// Adds a line with the path and the type of `value`, and of all that it holds.
fn describe(value: &Value, path: &str, fields: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Null => "present",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(items) => {
            for item in items {
                describe(item, &format!("{path}[]"), fields);
            }
            "array"
        }
        Value::Object(members) => {
            for (name, member) in members {
                describe(member, &format!("{path}.{name}"), fields);
            }
            "object"
        }
    };
    fields.insert(format!("{path} {kind}"));
}

/// The fields of the reports of `commands` together.
fn fields(inputs: &str, commands: &[&str]) -> BTreeSet<String> {
    let scratch = Scratch::new();
    scratch.ok(inputs);
    let mut fields = BTreeSet::new();
    for command in commands {
        let format = if command.contains("--format") {
            ""
        } else {
            "--format json"
        };
        let run = scratch.run(&format!("cuship {command} {format}"));
        let report = serde_json::from_str(&run.out)
            .unwrap_or_else(|error| panic!("{command}: {error}\n{}", run.err));
        describe(&report, "$", &mut fields);
    }
    fields
}

#[track_caller]
fn assert_fields_remain(name: &str, inputs: &str, commands: &[&str]) {
    let released = expected(&format!("{name}.txt"));
    let today = fields(inputs, commands);
    let remains = |field: &String| match field.strip_suffix("present") {
        // It was null, which says nothing of its type.
        Some(path) => today.iter().any(|found| found.starts_with(path)),
        None => today.contains(field),
    };
    let lost: Vec<_> = released.iter().filter(|field| !remains(field)).collect();
    assert!(lost.is_empty(), "{name} lost these fields: {lost:#?}");
}

#[test]
fn prune() {
    let commands = [
        "prune libsample.so --gpu H100 --compress zstd -o out.so",
        "prune k-1-py3-none-any.whl --gpu H100 -o out/",
        "prune tree embedded.so --gpu A100,V100 --dry-run",
        "prune embedded.so --gpu A100 --dry-run",
        "prune damaged broken.so --arch sm_86 --dry-run",
    ];
    assert_fields_remain("prune", INPUTS, &commands);
}

#[test]
fn recompress() {
    let commands = [
        "recompress libsample.so --dry-run",
        "recompress libsample.so --compress lz4 -o out.so",
    ];
    assert_fields_remain("recompress", INPUTS, &commands);
}

#[test]
fn size() {
    let commands = [
        "size k-1-py3-none-any.whl",
        "size k-1-py3-none-any.whl --by arch,kernel",
        "size libsample.so --by kernel --top 1",
        "size libsample.so --duplicates",
    ];
    assert_fields_remain("size", INPUTS, &commands);
}

#[test]
fn diff() {
    let commands = [
        "diff libsample.so sm_86.so --by arch,kernel",
        "diff k-1-py3-none-any.whl k-1-py3-none-any.whl",
    ];
    assert_fields_remain("diff", INPUTS, &commands);
}

#[test]
fn arch() {
    let commands = [
        "arch '80;90a-real' --toolkit 12.8",
        "arch 86-real --toolkit none",
        "arch 90a --toolkit none --ptx newest",
    ];
    assert_fields_remain("arch", INPUTS, &commands);
}

#[test]
fn compat() {
    let commands = [
        "compat tree",
        "compat sm_86.so --gpu A10,V100 --driver 470",
        "compat noted --gpu T4",
    ];
    assert_fields_remain("compat", INPUTS, &commands);
}

#[test]
fn check() {
    let commands = [
        "check tree damaged --gpu V100 --min-driver 470 --min-cuda 12.0 --max-size 1KB",
        "check build",
        "check smooth.o fill.o fill.fatbin k.pack",
    ];
    assert_fields_remain("check", INPUTS, &commands);
    assert_fields_remain(
        "check-sarif",
        INPUTS,
        &["check libsample.so --format sarif"],
    );
}

#[test]
fn doctor() {
    let commands = ["doctor noted damaged --gpu T4 --driver 470"];
    assert_fields_remain("doctor", INPUTS, &commands);
}

#[test]
fn link_headroom() {
    assert_fields_remain("link-headroom", INPUTS, &["link headroom libsample.so"]);
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn link_bench() {
    let inputs = r#"mkdir build; cd build; cp ../fill.cu ../kernels.cuh .
        printf 'rule cuda\n  command = %s -Xcompiler -fPIC -c $in -o $out\n' $NVCC12 > build.ninja
        printf 'rule link\n  command = cc -shared -fuse-ld=bfd $in -o $out\n' >> build.ninja
        printf 'build fill.cu.o: cuda fill.cu\nbuild libk.so: link fill.cu.o\n' >> build.ninja; ninja"#;
    assert_fields_remain(
        "link-bench",
        inputs,
        &["link bench build --linker bfd,lld --runs 1"],
    );
}

#[test]
fn jit() {
    assert_fields_remain("jit-list", INPUTS, &["jit list k.pack"]);
    assert_fields_remain("jit-prelink", INPUTS, &["jit prelink k.pack --gpu H100"]);
    assert_fields_remain("jit-cache", INPUTS, &["jit cache"]);
}

#[test]
#[ignore = "needs `cargo xtask test`"]
fn jit_build() {
    let build = "jit build $ROOT/examples/cmake-library/fragments.toml -o k.pack --nvcc $NVCC12";
    assert_fields_remain("jit-build", "", &[build]);
}
