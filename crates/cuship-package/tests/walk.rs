//! What a caller of the library can rely on.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use cuship_package::{Change, ErrorKind, Generated, Limits, Member, Staged, Visitor, walk};

/// Turns every member into capitals.
#[derive(Default)]
struct Shout {
    forbids_writing: bool,
    times_asked: AtomicUsize,
}

impl Visitor for Shout {
    type Report = ();

    fn wants(&self, _name: &str, _head: &[u8]) -> bool {
        true
    }

    fn visit(&self, _member: &Member, data: &[u8], scratch: &Path) -> ((), Change) {
        let loud = data.to_ascii_uppercase();
        if loud == data {
            return ((), Change::None);
        }
        let staged = Staged::new_in(scratch).unwrap();
        staged.file().write_all(&loud).unwrap();
        ((), Change::Replace(staged))
    }

    fn may_write(&self) -> bool {
        self.times_asked.fetch_add(1, Ordering::Relaxed);
        !self.forbids_writing
    }
}

fn write_tar(path: &Path, members: &[&[u8]]) {
    let mut builder = tar::Builder::new(Vec::new());
    for (index, contents) in members.iter().enumerate() {
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        builder
            .append_data(&mut header, index.to_string(), *contents)
            .unwrap();
    }
    fs::write(path, builder.into_inner().unwrap()).unwrap();
}

#[test]
fn a_package_is_neither_written_nor_copied_without_leave() {
    let directory = tempfile::tempdir().unwrap();
    let [input, output] = ["in.tar", "out.tar"].map(|name| directory.path().join(name));
    for contents in [b"quiet", b"LOUD!"] {
        write_tar(&input, &[contents]);
        let visitor = Shout {
            forbids_writing: true,
            ..Shout::default()
        };
        let walked = walk(
            &input,
            Some(&output),
            Limits::default(),
            &Default::default(),
            &visitor,
        )
        .unwrap();
        assert_eq!(visitor.times_asked.into_inner(), 1);
        assert_eq!(walked.new_size, None);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }
}

#[test]
fn small_and_large_replacements_reach_their_own_members() {
    let directory = tempfile::tempdir().unwrap();
    let [path, expected] = ["a.tar", "expected.tar"].map(|name| directory.path().join(name));
    write_tar(&path, &[b"one", &vec![b'x'; 9 << 20], b"SAME", b"three"]);
    write_tar(
        &expected,
        &[b"ONE", &vec![b'X'; 9 << 20], b"SAME", b"THREE"],
    );
    walk(
        &path,
        Some(&path),
        Limits::default(),
        &Default::default(),
        &Shout::default(),
    )
    .unwrap();
    assert!(fs::read(path).unwrap() == fs::read(expected).unwrap());
}

#[test]
fn errors_have_a_kind_and_a_source() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name);
    fs::write(path("bad.whl"), "no zip").unwrap();
    fs::write(path("bad.tar.gz"), "no gzip at all").unwrap();
    write_tar(&path("two.tar"), &[b"a", b"b"]);
    let _socket = std::os::unix::net::UnixListener::bind(path("socket")).unwrap();
    let mut limits = Limits::default();
    limits.members = 1;
    for (input, output, kind) in [
        ("absent", None, ErrorKind::Io),
        ("bad.whl", None, ErrorKind::Damaged),
        ("bad.tar.gz", None, ErrorKind::Damaged),
        ("socket", None, ErrorKind::Unsupported),
        ("two.tar", None, ErrorKind::LimitExceeded),
        ("two.tar", Some(path("bad.whl")), ErrorKind::UnsafeOutput),
    ] {
        let error = walk(
            &path(input),
            output.as_deref(),
            limits,
            &Default::default(),
            &Shout::default(),
        )
        .unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(
            std::error::Error::source(&error)
                .unwrap()
                .is::<std::io::Error>()
        );
    }
}

#[test]
fn a_link_that_becomes_a_file_is_warned_of() {
    let [cache, environment] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (target, link) = (cache.path().join("a"), environment.path().join("a"));
    fs::write(&target, "quiet").unwrap();
    std::os::unix::fs::symlink(&target, &link).unwrap();
    let walked = walk(
        &link,
        Some(&link),
        Limits::default(),
        &Default::default(),
        &Shout::default(),
    )
    .unwrap();
    assert!(walked.warnings[0].contains("link became a file"));
    assert_eq!(fs::read(link).unwrap(), b"QUIET");
    assert_eq!(fs::read(target).unwrap(), b"quiet");
}

#[test]
fn packs_and_depfiles_replace_only_their_own_kind() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("file");
    for (old, replaced_by) in [
        ("CUSHIPJP\0", Some(Generated::FragmentPack)),
        ("a.pack: \\\n  a.cu \\\n  b.cuh\n", Some(Generated::Depfile)),
        ("all: a\n\tcc a.c\n", None),
        ("#include <a.h>\n", None),
    ] {
        for kind in [Generated::FragmentPack, Generated::Depfile] {
            fs::write(&path, old).unwrap();
            let is_own_kind = replaced_by == Some(kind);
            assert_eq!(kind.write(&path, b"new").is_ok(), is_own_kind, "{old}");
            assert_eq!(
                fs::read_to_string(&path).unwrap(),
                if is_own_kind { "new" } else { old }
            );
        }
    }
}
