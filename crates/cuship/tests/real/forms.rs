//! Device code outside fatbins, in real packages.

use crate::common::{Scratch, children, text};

const MIB: u64 = 1 << 20;

#[test]
#[ignore = "needs `cargo xtask test-real`"]
fn the_framed_cubins_of_cublaslt_are_device_code() {
    let library = "$INPUTS/unpacked/nvidia/cu13/lib/libcublasLt.so.13";
    let report = Scratch::new().json(&format!("cuship size {library} --by section --kind cubin"));
    let sections = children(&report["total"]);
    let ldata = sections.iter().find(|row| text(&row["name"]) == ".ldata");
    assert!(ldata.unwrap()["stored"].as_u64().unwrap() > 75 * MIB);
}

#[test]
#[ignore = "needs `cargo xtask test-real`"]
fn cupy_for_rocm_is_mostly_amd_device_code() {
    let report = Scratch::new().json("cuship size $INPUTS/amd/*.whl --by kind");
    let largest = &report["total"]["children"][0];
    assert_eq!(text(&largest["name"]), "[AMD device code]");
    assert!(largest["stored"].as_u64().unwrap() > 128 * MIB);
}
