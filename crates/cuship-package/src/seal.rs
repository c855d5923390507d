//! Checksums and signatures that would no longer hold if a file changed.
//!
//! Unlike an installer's record, a seal is not brought up to date: that takes a key, or it is someone's
//! statement that these very bytes are theirs.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use cuship_disk::paths::parent;

use crate::view::View;
use crate::volume::{Entry, EntryKind};

/// What is added to the name of a file to name its checksum.
const SUMS: [&str; 9] = [
    "md5",
    "md5sum",
    "sha1",
    "sha1sum",
    "sha256",
    "sha256sum",
    "sha384",
    "sha512",
    "sha512sum",
];
const SIGNATURES: [&str; 6] = ["asc", "sig", "sign", "minisig", "p7s", "sigstore"];

#[derive(Debug, Clone)]
pub struct Seal {
    /// The index of the entry that must keep its bytes.
    pub sealed: usize,
    /// The checksum or signature.
    pub path: PathBuf,
    /// Its index, if it is an entry too.
    pub entry: Option<usize>,
}

impl Seal {
    /// A library in FIPS mode does not start without its checksum.
    pub fn is_read_on_load(&self) -> bool {
        matches!(extension(&self.path), "hmac" | "chk")
    }
}

fn extension(path: &Path) -> &str {
    path.extension()
        .and_then(|end| end.to_str())
        .unwrap_or_default()
}

/// Whether a file of this name may hold the output of `sha256sum` or its like.
pub fn is_list(path: &Path) -> bool {
    let stem = path
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let is_sums = |stem: &str| SUMS.contains(&stem) || stem.ends_with("checksum");
    SUMS.contains(&extension(path))
        || (matches!(extension(path), "" | "txt") && is_sums(stem.trim_end_matches('s')))
}

/// The names in such a list, in GNU's form or in BSD's.
fn names_in(list: &[u8]) -> impl Iterator<Item = &str> {
    let lines = list
        .split(|&byte| byte == b'\n')
        .filter_map(|line| str::from_utf8(line).ok());
    lines.filter_map(|line| match line.trim_end().rsplit_once(") = ") {
        Some((start, _)) => Some(start.split_once(" (")?.1),
        None => Some(
            line.trim_end()
                .split_once(' ')?
                .1
                .trim_start_matches([' ', '*']),
        ),
    })
}

/// The files that `path` would vouch for, going by its name.
fn named_by(path: &Path) -> Vec<PathBuf> {
    let plain = path.with_extension("");
    match extension(path) {
        "chk" => vec![path.with_extension("so")],
        "hmac" => {
            let name = plain.file_name().unwrap_or_default().to_string_lossy();
            let (name, directory) = (name.trim_start_matches('.'), parent(path));
            // Red Hat keeps them in a directory of their own.
            let above = directory
                .parent()
                .filter(|_| directory.ends_with("fipscheck"));
            vec![above.unwrap_or(directory).join(name)]
        }
        end if SUMS.contains(&end) || SIGNATURES.contains(&end) => vec![plain],
        _ => Vec::new(),
    }
}

/// Whether this member signs all of a zip file, as in a jar or a NuGet package.
pub(crate) fn signs_zip(path: &Path) -> bool {
    path == Path::new(".signature.p7s")
        || (path.parent() == Some(Path::new("META-INF"))
            && extension(path).eq_ignore_ascii_case("sf"))
}

/// The seals among `entries`. `texts` has the contents of each [list](is_list), and `signature` signs them all.
pub fn among(
    entries: &[Entry],
    texts: &BTreeMap<usize, Vec<u8>>,
    signature: Option<usize>,
) -> Vec<Seal> {
    let (view, mut seals) = (LazyCell::new(|| View::of(entries)), Vec::new());
    for (index, entry) in entries
        .iter()
        .enumerate()
        .filter(|(_, entry)| entry.hidden_by.is_none())
    {
        let mut targets: Vec<PathBuf> = entry.paths().flat_map(named_by).collect();
        if let Some(list) = texts.get(&index).filter(|_| is_list(&entry.path)) {
            targets.extend(names_in(list).map(|name| parent(&entry.path).join(name)));
        }
        let sealed = targets
            .iter()
            .filter_map(|target| Some(view.resolve(target)?.1));
        let all = (0..entries.len()).take_while(|_| signature == Some(index));
        seals.extend(sealed.chain(all).map(|sealed| Seal {
            sealed,
            path: entry.path.clone(),
            entry: Some(index),
        }));
    }
    seals
}

/// A checksum or signature of `file` in the directory that holds it.
pub fn beside(file: &Path) -> Option<PathBuf> {
    let (mut entries, mut texts) = (Vec::new(), BTreeMap::new());
    for found in fs::read_dir(parent(file)).ok()?.flatten() {
        let (path, kind) = (found.path(), found.file_type().ok()?);
        if kind.is_file() && is_list(&path) {
            texts.insert(entries.len(), fs::read(&path).unwrap_or_default());
        }
        let link = kind
            .is_symlink()
            .then(|| fs::read_link(&path).ok())
            .flatten();
        entries.push(Entry {
            path: found.file_name().into(),
            kind: link.map_or(EntryKind::File, EntryKind::Link),
            ..Entry::default()
        });
    }
    let mut seals = among(&entries, &texts, None).into_iter();
    seals
        .find(|seal| Some(entries[seal.sealed].path.as_os_str()) == file.file_name())
        .map(|seal| seal.path)
}
