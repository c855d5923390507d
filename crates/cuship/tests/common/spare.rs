//! An environment whose unused libraries have gone to a store.

use super::Scratch;

/// All that `fixtures/spare/program.cpp` can do.
pub(crate) const ACTIONS: &str = "registers variadic exception threads fork errno moved origin beside template indirect versions variable plugin";

/// `env`, and a recording that uses none of its large libraries.
pub(crate) fn recorded(link_flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.ok(&format!(
        "$ROOT/fixtures/spare/build.sh {link_flags}; cuship record -- env/bin/program"
    ));
    scratch
}

/// Also `out/env`, whose spares are in `store`.
pub(crate) fn pruned() -> Scratch {
    let scratch = recorded("");
    scratch.ok("cuship prune env --usage usage.json --spare store -o out");
    scratch
}
