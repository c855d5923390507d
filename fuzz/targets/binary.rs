//! The readers of ELF, ar, PE, fatbins, cubins, PTX, packs and mangled names.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let path = cuship_fuzz::write("input", data);
    let _ = cuship_link::headroom::Headroom::of_linked(&path);
    let _ = cuship_link::headroom::Headroom::of_inputs(std::slice::from_ref(&path));
    cuship_fatbin::cubin::parameter_sizes(data, "_Z4fillPff");
    let _ = cuship_jit::Pack::from_bytes(data.to_vec());
    cuship_fuzz::examine(path.clone());
    cuship_fuzz::read(path);
});
