use crate::common::{Scratch, assert_has};

#[test]
fn converts_between_dialects() {
    let scratch = Scratch::new();
    for (arguments, expected) in [
        ("'70;80' --ptx newest --to cmake", "70-real;80"),
        ("80 --ptx newest --to cmake", "80"),
        ("'90;100' --ptx newest --to cmake", "90-real;100"),
        // FLAMEGPU/FLAMEGPU2#1339
        ("'100;50;86' --to cmake", "50;86;100"),
        // vllm-project/vllm#37725
        (
            "'\"10.0F\", 9.0a 8.6+ptx' --to cmake",
            "86;90a-real;100f-real",
        ),
        ("'80-real;90a' --to torch", "8.0;9.0a+PTX"),
        (
            "'-gencode arch=compute_80,code=sm_80' --to cmake",
            "80-real",
        ),
        (
            "80 --to nvcc",
            "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_80,code=compute_80",
        ),
        ("'RTX 4090, H100' --to torch", "8.9;9.0"),
        ("Maxwell --from findcuda --to torch", "5.0;5.2+PTX"),
    ] {
        assert_eq!(
            scratch.ok(&format!("cuship arch {arguments} --toolkit none")),
            format!("{expected}\n")
        );
    }
    assert_eq!(
        scratch.ok("cuship arch RAPIDS --toolkit 13.0 --to cmake"),
        "75-real;80-real;86-real;90a-real;100f-real;120;120a-real\n"
    );
    assert_has(
        &scratch.ok("cuship arch 80 --toolkit 12.8 | tr -s ' '"),
        &["sm_89 (L4) native sm_80", "sm_90 (H100) JIT compute_80"],
    );
}

#[test]
fn never_drops_a_token() {
    let scratch = Scratch::new();
    for (arguments, parts) in [
        ("'70;80' --toolkit 13.0", &["`70`", "`75`"][..]),
        ("100f --toolkit 12.8", &["`100f`"]),
        ("'80;90-rael' --toolkit none", &["`90-rael`", "`90-real`"]),
        ("Ampere --toolkit 13.0", &["--from"]),
    ] {
        assert_has(
            &scratch.refused(&format!("cuship arch {arguments} --to cmake")),
            parts,
        );
    }
}

#[test]
fn newest_ptx_loses_no_gpu() {
    let scratch = Scratch::new();
    let run = |list| {
        scratch.exits(
            0,
            &format!("cuship arch '{list}' --ptx newest --toolkit none --to cmake"),
        )
    };
    for (list, expected) in [
        ("80;90a", "80;90a-real"),
        // An A100 has only the PTX for sm_75.
        ("75;90", "75;90"),
        // ggml's list, where a P100 has only the PTX for sm_50.
        (
            "50-virtual;61-virtual;70-virtual;75-virtual;80-virtual;86-real;89-real;120a-real",
            "50;61-real;70-real;75-real;80-real;86-real;89;120a-real",
        ),
    ] {
        let result = run(list);
        assert_eq!((result.out.trim(), result.err.as_str()), (expected, ""));
    }
    assert_has(&run("90a").err, &["future GPUs"]);
}
