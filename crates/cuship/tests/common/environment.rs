//! A Python environment of small libraries, built with the C compiler.

use super::{Scratch, assert_has};

/// `lib PATH CODE FLAGS...` builds a library. `env/bin/python` stands for the interpreter, which
/// opens a file with `RTLD_NOW`. `distribution NAME VERSION HEADER FILE...` writes what pip would.
const TOOLS: &str = r#"S=$PWD/env/lib/python3.12/site-packages
lib() { mkdir -p "$(dirname "$1")"; echo "$2" | cc -shared -fPIC -xc - -xnone -o "$1" -Wl,--no-as-needed,-soname,"$(basename "$1")" "${@:3}"; }
interpreter() { mkdir -p env/bin; cc -rdynamic interpreter.c -o env/bin/python -ldl "$@"; }
module() { lib "$1" "int $2(), PyLong_FromLong(); int PyInit_m() { return $2() + PyLong_FromLong(); }" "${@:3}"; }
cuda() { lib "$1" "${2:-}" fill.o runtime_stub.c "${@:3}"; }
distribution() {
    local info=$S/$1-$2.dist-info; mkdir -p $info; printf 'Name: %s\nVersion: %s\n%s\n' $1 $2 "$3" > $info/METADATA
    for file in "${@:4}"; do echo "$file,sha256=$(openssl dgst -sha256 -binary $S/$file | basenc --base64url | tr -d =),$(stat -c%s $S/$file)"; done > $info/RECORD
}
"#;

const INTERPRETER: &str = r#"#include <dlfcn.h>
#include <stdio.h>
int PyLong_FromLong() { return 0; }
int main(int count, char **paths) {
    for (int i = 1; i < count; i++) if (!dlopen(paths[i], RTLD_NOW)) return puts(dlerror()), 1;
}"#;

pub(crate) struct Environment(pub Scratch);

impl Environment {
    pub(crate) fn new(script: &str) -> Self {
        let scratch = Scratch::new();
        scratch.write("interpreter.c", INTERPRETER);
        scratch.ok(&format!("{TOOLS}interpreter\n{script}"));
        Self(scratch)
    }

    /// A module that needs `newer` of `libdep.so`, which the copy in `old` lacks.
    pub(crate) fn with_two_copies(script: &str) -> Self {
        Self::new(&format!(
            "lib old/libdep.so 'int older;'; lib env/lib/libdep.so 'int newer() {{ return 0; }}'\n{script}"
        ))
    }

    #[track_caller]
    pub(crate) fn run(&self, code: i32, script: &str) -> String {
        self.0.exits(code, &format!("{TOOLS}{script}")).out
    }

    #[track_caller]
    pub(crate) fn loads(&self, variables: &str) -> String {
        self.run(0, &format!("{variables} env/bin/python $S/pkg/m.so"));
        self.run(0, &format!("{variables} cuship doctor env"))
    }

    /// Both the loader and doctor must give this error.
    #[track_caller]
    pub(crate) fn fails(&self, variables: &str, error: &str) -> String {
        assert_has(
            &self.run(1, &format!("{variables} env/bin/python $S/pkg/m.so")),
            &[error],
        );
        let report = self.run(1, &format!("{variables} cuship doctor env"));
        assert_has(&report, &[error]);
        assert!(!report.contains("Also"), "{report}");
        report
    }
}
