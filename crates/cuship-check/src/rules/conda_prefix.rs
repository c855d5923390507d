use std::collections::BTreeSet;

use serde_json::Value;

use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "conda-prefix",
    summary: "conda shortens the path when it installs the file, and moves all that follows it up to the next NUL",
    explanation: "\
A binary in a conda package holds the build prefix where that is not a plain C string: other data follows it
with no NUL between, or it lies in a fatbin. Installing the package then damages the file.

Keep the prefix out of the binary with `-Xcompiler -ffile-prefix-map=$PREFIX=.` and without `-lineinfo`. Or, if
nothing needs the path, list the file under `build/ignore_prefix_files` for conda-build, or under
`build/prefix_detection/ignore` for rattler-build.
",
    unpacks: false,
    check,
};

/// The files in which conda replaces the prefix as in a binary.
fn patched_files(metadata: &[(String, Vec<u8>)]) -> BTreeSet<String> {
    let text = |wanted: &str| {
        metadata
            .iter()
            .find(|(name, _)| name == wanted)
            .map_or(&[][..], |(_, text)| text)
    };
    let paths: Value = serde_json::from_slice(text("info/paths.json")).unwrap_or_default();
    let entries = paths["paths"].as_array().into_iter().flatten();
    let patched = entries
        .filter(|entry| entry["file_mode"] == "binary" && entry["prefix_placeholder"].is_string());
    let mut files: BTreeSet<String> = patched
        .filter_map(|entry| Some(entry["_path"].as_str()?.to_owned()))
        .collect();
    let older = String::from_utf8_lossy(text("info/has_prefix"));
    files.extend(
        older
            .lines()
            .filter_map(|line| Some(line.split_once(" binary ")?.1.trim_matches('"').to_owned())),
    );
    files
}

fn check(subject: &Subject, _: &Config, findings: &mut Findings) {
    for binary in &subject.binaries {
        let offsets: Vec<_> = binary
            .hosts
            .iter()
            .flat_map(|host| &host.unsafe_prefixes)
            .collect();
        if !offsets.is_empty()
            && patched_files(&binary.package.metadata).contains(&binary.file.name)
        {
            let offsets = first_few(offsets.iter().map(|offset| format!("{offset:#x}")), 3);
            findings.add(
                Severity::Warning,
                vec![binary.place()],
                None,
                format!("installing it rewrites the build prefix near {offsets}, and moves the data after that"),
                "keep the prefix out with -ffile-prefix-map, or list the file in the recipe's `ignore_prefix_files`",
            );
        }
    }
}
