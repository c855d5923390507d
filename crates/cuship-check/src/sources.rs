//! Finding the line of source code that a finding is about.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cuship_arch::Kind;
use cuship_fatbin::Unpacker;
use cuship_inventory::{Object, symbol};
use foldhash::HashMap;
use regex::bytes::Regex;

use crate::finding::Finding;

/// The file and line of each kernel, from PTX that was compiled with `-lineinfo` or `-G`.
pub(crate) fn lines_in(
    binary: &cuship_binary::Object,
    read: &Object,
    unpacker: &mut Unpacker,
) -> HashMap<String, (String, u32)> {
    static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)\.entry\s+([\w$]+)|\.loc\s+(\d+) (\d+)|\.file\s+(\d+) "([^"]+)""#)
            .expect("valid")
    });
    let mut lines = HashMap::default();
    let fatbins = (binary.sections.iter().zip(&read.sections))
        .flat_map(|(raw, read)| raw.fatbins.iter().zip(&read.fatbins));
    for (raw, read) in fatbins {
        let has_lines = |image: &cuship_inventory::Image| {
            image.code.kind == Kind::Ptx
                && image
                    .contents
                    .as_ref()
                    .is_some_and(|contents| contents.has_line_info)
        };
        let Some(Ok(text)) = read
            .images
            .iter()
            .position(has_lines)
            .map(|index| unpacker.unpack(&raw.entries[index]))
        else {
            continue;
        };
        let (mut files, mut starts, mut kernel) = (HashMap::default(), Vec::new(), None);
        for found in DIRECTIVE.captures_iter(text) {
            let part = |index| {
                found
                    .get(index)
                    .map(|part| String::from_utf8_lossy(part.as_bytes()).into_owned())
            };
            if let Some(name) = part(1) {
                kernel = Some(name);
            } else if let Some((number, path)) = part(4).zip(part(5)) {
                files.insert(number, path);
            } else if let Some(name) = kernel.take() {
                starts.push((name, part(2), part(3).and_then(|line| line.parse().ok())));
            }
        }
        let place = |(name, file, line): (String, Option<String>, Option<u32>)| {
            Some((name, (files.get(&file?)?.clone(), line?)))
        };
        lines.extend(starts.into_iter().filter_map(place));
    }
    lines
}

/// Reads each source file once.
#[derive(Default)]
pub(crate) struct Sources(HashMap<PathBuf, String>);

impl Sources {
    /// Gives a finding about a kernel its line, if its source file is known and is on this machine.
    pub(crate) fn locate(&mut self, finding: &mut Finding) {
        let is_about_launch = finding.rule == "cross-tu-launch";
        let Some(kernel) = finding
            .symbol
            .as_deref()
            .filter(|_| finding.is_about_kernel)
        else {
            return;
        };
        let template = symbol::template(kernel);
        let name = template.rsplit("::").next().unwrap_or_default();
        for (index, place) in finding
            .places
            .iter_mut()
            .enumerate()
            .filter(|(_, place)| place.line.is_none())
        {
            let Some(source) = &place.source else {
                continue;
            };
            let wants_launch = is_about_launch && index == 0;
            if let Some((path, line)) = self.search(Path::new(source), name, wants_launch, 2) {
                (place.source, place.line) = (Some(path.display().to_string()), Some(line));
            }
        }
    }

    /// Looks in a file, and then in the headers that it includes by a relative path.
    fn search(
        &mut self,
        path: &Path,
        name: &str,
        wants_launch: bool,
        depth: u32,
    ) -> Option<(PathBuf, u32)> {
        let text = self
            .0
            .entry(path.to_owned())
            .or_insert_with(|| cuship_disk::read_text(path).unwrap_or_default());
        let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
        let is_wanted = |&start: &usize| {
            let (before, after) = (&text[..start], &text[start + name.len()..]);
            let statement_before = before.rsplit([';', '{', '}']).next().unwrap_or_default();
            let statement_after = after.split([';', '(']).next().unwrap_or_default();
            let fits = if wants_launch {
                statement_after.contains("<<<")
            } else {
                statement_before.contains("__global__")
            };
            fits && !before.ends_with(is_in_name) && !after.starts_with(is_in_name)
        };
        if let Some(start) = text
            .match_indices(name)
            .map(|(start, _)| start)
            .find(is_wanted)
        {
            return Some((
                path.to_owned(),
                text[..start].matches('\n').count() as u32 + 1,
            ));
        }
        let included = text.lines().filter_map(|line| {
            line.trim_start()
                .strip_prefix("#include \"")?
                .split('"')
                .next()
        });
        let headers: Vec<PathBuf> = included
            .map(|header| path.with_file_name("").join(header))
            .collect();
        let depth = depth.checked_sub(1)?;
        headers
            .iter()
            .find_map(|header| self.search(header, name, wants_launch, depth))
    }
}
