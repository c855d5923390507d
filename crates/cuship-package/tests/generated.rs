//! Files that are made from nothing.

use std::fs;

use cuship_package::Generated;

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
