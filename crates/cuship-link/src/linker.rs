//! The linkers, and how to choose and recognise each.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use cuship_elf::Elf;

/// An ELF linker. It displays as its name after `-fuse-ld=`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Linker {
    /// GNU ld.
    Bfd,
    /// The second linker of GNU binutils, which has deprecated it.
    Gold,
    /// LLVM's linker.
    Lld,
    /// A parallel linker that is made for short link times.
    Mold,
    /// A young parallel linker, whose name few compilers know.
    Wild,
}

impl Linker {
    /// Every linker, in the order of reports.
    pub const ALL: [Self; 5] = [Self::Bfd, Self::Gold, Self::Lld, Self::Mold, Self::Wild];

    /// Where it is on the `PATH`.
    pub fn locate(self) -> Option<PathBuf> {
        let mut names = vec![format!("ld.{self}")];
        if self == Self::Wild {
            names.push(self.to_string());
        }
        for directory in std::env::split_paths(&std::env::var_os("PATH")?) {
            for name in &names {
                let path = directory.join(name);
                if path.is_file() {
                    return Some(path);
                }
            }
        }
        None
    }

    /// What a machine needs before a build can choose it.
    pub fn requirements(self) -> &'static str {
        match self {
            Self::Bfd => "the package `binutils`",
            Self::Gold => "the package `binutils-gold`, or `binutils` before 2.44",
            Self::Lld => "the package `lld` (apt, dnf or conda-forge), and GCC 9 or Clang",
            Self::Mold => "the package `mold` (apt, dnf or conda-forge), and GCC 12.1 or Clang",
            Self::Wild => {
                "`cargo install wild-linker`, a link named `ld.wild` to it, and GCC 16 or Clang"
            }
        }
    }

    /// The linker that made a file. GNU ld alone leaves no mark.
    pub(crate) fn of(elf: &Elf) -> Self {
        let comment = elf
            .section_named(".comment")
            .map(|section| String::from_utf8_lossy(elf.contents(section)))
            .unwrap_or_default();
        let marked = |mark: &str| {
            comment.split('\0').any(|line| {
                line.starts_with(mark) || (line.starts_with("Linker:") && line.contains(mark))
            })
        };
        if marked("mold ") {
            Self::Mold
        } else if marked("Wild") {
            Self::Wild
        } else if marked("LLD") {
            Self::Lld
        } else if elf.section_named(".note.gnu.gold-version").is_some() {
            Self::Gold
        } else {
            Self::Bfd
        }
    }
}

impl fmt::Display for Linker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bfd => "bfd",
            Self::Gold => "gold",
            Self::Lld => "lld",
            Self::Mold => "mold",
            Self::Wild => "wild",
        })
    }
}

impl FromStr for Linker {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_lowercase();
        let name = if ["ld", "gnu"].contains(&name.as_str()) {
            "bfd"
        } else {
            name.trim_start_matches("ld.")
        };
        Self::ALL
            .into_iter()
            .find(|linker| linker.to_string() == name)
            .ok_or_else(|| "not one of bfd, gold, lld, mold and wild".to_owned())
    }
}
