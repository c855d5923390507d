//! Files that are named like binaries and are none.

const EXTENSIONS: [&str; 7] = ["so", "a", "o", "dll", "pyd", "cubin", "fatbin"];
/// Files that only speak of another: a container layer's deletions, and macOS's attributes.
const MARKER_PREFIXES: [&str; 2] = [".wh.", "._"];
/// How the ordinary files with such names start.
const ORDINARY_STARTS: [&[u8]; 12] = [
    // LTO-IR with no fatbin around it, which only a link reads.
    b"\xedCN\x7f",
    // Linker scripts, such as `libc.so`.
    b"/*",
    b"INPUT",
    b"GROUP",
    b"OUTPUT_FORMAT",
    b"SEARCH_DIR",
    b"EXTERN",
    // Manual pages, such as `ld.so.8`.
    b".\\\"",
    b"'\\\"",
    b".TH",
    b".so ",
    b".Dd",
];

fn is_named_like_a_binary(name: &str) -> bool {
    let name = name.rsplit('/').next().unwrap_or(name);
    let unversioned =
        name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    let Some((stem, extension)) = unversioned.rsplit_once('.') else {
        return false;
    };
    // Only shared libraries carry a version after their extension.
    let has_version = name[unversioned.len()..].starts_with('.');
    let is_binary = if unversioned == name {
        EXTENSIONS.contains(&extension)
    } else {
        has_version && extension == "so"
    };
    is_binary && !stem.is_empty() && !MARKER_PREFIXES.iter().any(|mark| name.starts_with(mark))
}

/// Why a file with this name and these first bytes cannot be read, if it should have been a binary.
pub(crate) fn cause(name: &str, head: &[u8]) -> Option<&'static str> {
    if !is_named_like_a_binary(name) || cuship_binary::may_hold_device_code(head) {
        return None;
    }
    let text = head.trim_ascii_start();
    // The members of a thin archive are files of their own.
    if head.starts_with(b"!<thin>\n") || ORDINARY_STARTS.iter().any(|start| text.starts_with(start))
    {
        return None;
    }
    let unknown = "it is named like a binary, but is in no known format";
    Some(cuship_package::placeholder_cause(head).unwrap_or(unknown))
}
