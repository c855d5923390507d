//! What a linker wrote, as far as two linkers should agree on it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cuship_binary::Binary;
use cuship_disk::Mapped;

use crate::Linker;

pub(crate) struct Output {
    pub linker: Linker,
    pub size: u64,
    pub sections: BTreeMap<String, i64>,
    exports: BTreeSet<String>,
    needed: BTreeSet<String>,
    /// A hash of each fatbin, sorted.
    device_code: Vec<u64>,
}

impl Output {
    pub(crate) fn read(path: &Path) -> Result<Self, String> {
        // Each linker exports its own choice of these.
        const LINKER_SYMBOLS: [&str; 14] = [
            "_init",
            "_fini",
            "_end",
            "end",
            "_edata",
            "edata",
            "_etext",
            "etext",
            "__bss_start",
            "__bss_start__",
            "__bss_end__",
            "_bss_end__",
            "__end__",
            "_IO_stdin_used",
        ];
        let data = Mapped::open(path).map_err(|error| format!("no output: {error}"))?;
        let binary = Binary::read(&data).map_err(|error| format!("unreadable output: {error}"))?;
        let elf = binary
            .objects
            .first()
            .and_then(|object| object.elf())
            .ok_or("the output is not an ELF file")?;
        let mut sections = BTreeMap::new();
        for section in &elf.sections {
            let name = elf.name(section).into_owned();
            *sections.entry(name).or_default() += elf.file_size(section) as i64;
        }
        sections.insert(
            "[padding]".into(),
            data.len() as i64 - sections.values().sum::<i64>(),
        );
        let defined = elf
            .dynamic_symbols()
            .into_iter()
            .filter(|symbol| !symbol.is_import() && symbol.version != Some(symbol.name));
        let names = defined.map(|symbol| String::from_utf8_lossy(symbol.name).into_owned());
        let exports = names.filter(|name| {
            !LINKER_SYMBOLS.contains(&name.as_str())
                && !name.starts_with("__start_")
                && !name.starts_with("__stop_")
        });
        let mut device_code: Vec<_> = binary
            .fatbins()
            .map(|(_, fatbin)| xxhash_rust::xxh3::xxh3_64(fatbin.bytes))
            .collect();
        device_code.sort_unstable();
        Ok(Self {
            linker: Linker::of(&elf),
            size: data.len() as u64,
            sections,
            exports: exports.collect(),
            needed: elf.dynamic().needed.into_iter().collect(),
            device_code,
        })
    }

    pub(crate) fn disagreements(&self, reference: &Self) -> Vec<String> {
        let mut found = Vec::new();
        for (what, ours, theirs) in [
            ("exports", &self.exports, &reference.exports),
            ("needed libraries", &self.needed, &reference.needed),
        ] {
            for (how, mut names) in [
                ("more", ours.difference(theirs)),
                ("fewer", theirs.difference(ours)),
            ] {
                if let Some(first) = names.next() {
                    let count = 1 + names.count();
                    found.push(format!("{count} {how} {what}, such as {first}"));
                }
            }
        }
        if self.device_code != reference.device_code {
            found.push(format!(
                "other device code: {} fatbins, not {}",
                self.device_code.len(),
                reference.device_code.len()
            ));
        }
        found
    }
}
