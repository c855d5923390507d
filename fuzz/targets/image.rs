//! The reader and writer of container images. Digests are made to fit, or no change would get past them.

#![no_main]

use cuship_prune::Policy;
use sha2::{Digest, Sha256};

/// Between the index, the manifest, the configuration and two layers.
const SEPARATOR: &[u8] = b"\n----\n";
const NAMES: [&str; 5] = ["INDEX", "MANIFEST", "CONFIG", "LOWER", "UPPER"];

fn split(mut data: &[u8]) -> Vec<Vec<u8>> {
    let mut parts = Vec::new();
    while let Some(end) = data
        .windows(SEPARATOR.len())
        .position(|window| window == SEPARATOR)
    {
        parts.push(data[..end].to_vec());
        data = &data[end + SEPARATOR.len()..];
    }
    parts.push(data.to_vec());
    parts
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    const DOCUMENTS: usize = 3;
    let mut parts = split(data);
    parts.resize(NAMES.len(), Vec::new());
    for index in (1..NAMES.len()).rev() {
        let hash: String = Sha256::digest(&parts[index])
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        cuship_fuzz::write(&format!("image/blobs/sha256/{hash}"), &parts[index]);
        let (name, size) = (NAMES[index], parts[index].len().to_string());
        for document in &mut parts[..index.min(DOCUMENTS)] {
            let text = String::from_utf8_lossy(document).replace(&format!("{name}_SIZE"), &size);
            *document = text.replace(name, &format!("sha256:{hash}")).into_bytes();
        }
    }
    cuship_fuzz::write("image/index.json", &parts[0]);
    let marker = cuship_fuzz::write("image/oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#);
    let (input, mut policy) = (marker.with_file_name(""), Policy::default());
    policy.gpus.named.insert(cuship_arch::Sm(80));
    let output = input.with_file_name("output.tar");
    if cuship_fuzz::prune(&input, &output, &policy).is_empty() {
        cuship_fuzz::read(output);
    }
    cuship_fuzz::read(input.clone());
    std::fs::remove_dir_all(input).expect("the layout was just written");
});
