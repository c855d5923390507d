//! The edits to one object while it is rewritten, and the reasons for giving one up.

use std::fmt;
use std::ops::Range;

use crate::{FatbinId, Splice};

/// Why a fatbin had to stay as it was.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Hold {
    /// It is not in one of the sections that hold only fatbins and resources.
    AmongData,
    /// A symbol, a pointer or an instruction refers to its inside.
    PointedInto,
    /// The fatbins around it must keep their addresses, and no gap may open between those.
    BetweenFixed,
    /// It is a CASK resource, in a section whose users are not all known.
    UnprovenResources,
    /// The program headers cannot grow, or a resource cannot.
    NoRoom,
    /// The file is laid out in a way that cuship does not rewrite.
    UnsupportedLayout,
    /// Something follows the end of the file, as in a self-extracting program.
    AppendedData,
    /// Something other than nvcc's wrapper refers to its start or end.
    UsedDirectly,
    /// Nothing was found that refers to it, so its user is unknown.
    NoWrapper,
    /// The file would be no smaller, since only whole pages can leave it.
    NothingSaved,
    /// A rewrite would void the signature of a Windows file.
    Signed,
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AmongData => {
                "they lie among ordinary data, whose addresses and lengths may be compiled into the code"
            }
            Self::PointedInto => "a symbol, a pointer or an instruction may refer to their inside",
            Self::BetweenFixed => "they lie between fatbins that must keep their addresses",
            Self::UnprovenResources => "not every reference into their section could be found",
            Self::NoRoom => "the file has no room for the program header or the space that it would take",
            Self::UnsupportedLayout => {
                "the file's processor, relocations or segments are of a kind that cuship cannot patch"
            }
            Self::AppendedData => "data is appended to the file, and may hold offsets into it",
            Self::UsedDirectly => "the program refers to them itself, and may depend on their length",
            Self::NoWrapper => "nothing shows how the program uses them",
            Self::NothingSaved => "the file would be no smaller",
            Self::Signed => "the file is signed",
        })
    }
}

/// The edits to one object, by section and fatbin, less those that turn out to be unsafe.
pub(crate) struct Pending<'a> {
    pub object: usize,
    pub edits: Vec<Vec<Option<Splice<'a>>>>,
    pub held: Vec<(FatbinId, Hold)>,
}

impl<'a> Pending<'a> {
    pub(crate) fn section(&self, section: usize) -> &[Option<Splice<'a>>] {
        &self.edits[section]
    }

    pub(crate) fn touches(&self, section: usize) -> bool {
        self.edits[section].iter().any(Option::is_some)
    }

    /// The sections that still have edits.
    pub(crate) fn touched_sections(&self) -> impl Iterator<Item = usize> {
        (0..self.edits.len()).filter(|&section| self.touches(section))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.touched_sections().next().is_none()
    }

    pub(crate) fn hold(&mut self, section: usize, fatbins: Range<usize>, why: Hold) {
        for fatbin in fatbins {
            if self.edits[section][fatbin].take().is_some() {
                self.held.push((
                    FatbinId {
                        object: self.object,
                        section,
                        fatbin,
                    },
                    why,
                ));
            }
        }
    }

    pub(crate) fn hold_section(&mut self, section: usize, why: Hold) {
        self.hold(section, 0..self.edits[section].len(), why);
    }

    pub(crate) fn hold_all(&mut self, why: Hold) {
        for section in 0..self.edits.len() {
            self.hold_section(section, why);
        }
    }
}
