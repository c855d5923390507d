//! The parts that libraries such as cuDNN and NVRTC open at run time.

use std::sync::LazyLock;

use cuship_elf::Elf;
use memchr::memmem;

use crate::libraries::{major, original_stem, rows};

static ROWS: LazyLock<Vec<Vec<&str>>> =
    LazyLock::new(|| rows(include_str!("../data/parts.txt")).collect());

pub struct Part {
    /// The name that every installation of it has.
    pub soname: String,
    /// A name with the whole version, which is tried first.
    pub exact_name: Option<String>,
    /// The library whose package ships it.
    pub product: &'static str,
}

/// `9.1.0` for `libcudnn.so.9.1.0`, but nothing for `libcudnn.so.9`.
pub fn whole_version(file_name: &str) -> Option<&str> {
    let (_, version) = file_name.split_once(".so.")?;
    (version.split('.').count() >= 3).then_some(version)
}

pub fn opened_by(elf: &Elf, soname: &str, file_name: &str) -> Vec<Part> {
    let mut parts = Vec::new();
    for row in ROWS.iter().filter(|row| row[0] == original_stem(soname)) {
        let strings = elf
            .section_named(".rodata")
            .map_or(elf.data, |section| elf.contents(section));
        let unversioned = format!("{}.so", row[1]);
        let Some(start) = memmem::find(strings, unversioned.as_bytes()) else {
            continue;
        };
        // NVRTC spells the version out, if it asks for one, and cuDNN 9 appends its own.
        let after = strings[start + unversioned.len()..].iter();
        let spelled = after.take_while(|byte| byte.is_ascii_digit() || **byte == b'.');
        let spelled: String = spelled.map(|&byte| char::from(byte)).collect();
        let (version, exact) = match (spelled.trim_matches('.'), major(soname)) {
            ("", _) if row[0] == "libnvrtc" => (String::new(), None),
            ("", None) => continue,
            ("", Some(major)) => (format!(".{major}"), whole_version(file_name)),
            (version, _) => (format!(".{version}"), None),
        };
        parts.push(Part {
            soname: format!("{unversioned}{version}"),
            exact_name: exact.map(|version| format!("{unversioned}.{version}")),
            product: row[2],
        });
    }
    parts
}
