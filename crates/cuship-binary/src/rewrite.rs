//! Replacing fatbins, whatever the format around them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use cuship_elf::Elf;
use rayon::prelude::*;

use crate::model::Role;
use crate::{
    Binary, Error, FatbinId, Format, Object, Splice, archive, layout, linked, relocatable,
};

/// New bytes for some of a file's fatbins.
pub type Edits<'a> = BTreeMap<FatbinId, Splice<'a>>;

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

/// A new file, not yet written.
#[derive(Debug)]
pub struct Rewritten<'a> {
    /// Its contents, most of them borrowed from the old one.
    pub bytes: Splice<'a>,
    /// The edits that were not made.
    pub held: BTreeMap<FatbinId, Hold>,
}

/// The edits to one object, by section and fatbin, less those that turn out to be unsafe.
pub(crate) struct Pending<'a> {
    object: usize,
    edits: Vec<Vec<Option<Splice<'a>>>>,
    held: Vec<(FatbinId, Hold)>,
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

impl<'a> Binary<'a> {
    /// This file with none of the edits made.
    pub fn hold(&self, edits: &Edits, why: Hold) -> Rewritten<'a> {
        Rewritten {
            bytes: self.data.into(),
            held: edits.keys().map(|&id| (id, why)).collect(),
        }
    }

    /// Describes this file with every edit made that can be shown to be safe.
    pub fn rewrite(&self, edits: Edits<'a>) -> Result<Rewritten<'a>, Error> {
        let mut pending: Vec<Pending> = (self.objects.iter().enumerate())
            .map(|(index, object)| Pending {
                object: index,
                edits: object
                    .sections
                    .iter()
                    .map(|section| vec![None; section.fatbins.len()])
                    .collect(),
                held: Vec::new(),
            })
            .collect();
        for (id, bytes) in edits {
            pending[id.object].edits[id.section][id.fatbin] = Some(bytes);
        }

        let objects: Vec<_> = (self.objects.par_iter().zip(&mut pending))
            .map(|(object, pending)| {
                rewrite_object(object, pending).map_err(|error| object.locate(error))
            })
            .collect();
        let mut objects = objects.into_iter().collect::<Result<Vec<_>, _>>()?;
        let bytes = match self.format {
            _ if pending.iter().all(Pending::is_empty) => self.data.into(),
            Format::Archive => archive::rebuild(self.data, objects)?,
            _ => objects.swap_remove(0),
        };
        Ok(Rewritten {
            bytes,
            held: pending
                .into_iter()
                .flat_map(|pending| pending.held)
                .collect(),
        })
    }
}

fn rewrite_object<'a>(object: &Object<'a>, pending: &mut Pending<'a>) -> Result<Splice<'a>, Error> {
    if object.format != Format::Fatbin {
        for (index, _) in object
            .sections
            .iter()
            .enumerate()
            .filter(|(_, section)| section.role() == Role::Data)
        {
            pending.hold_section(index, Hold::AmongData);
        }
    }
    let rewritten = match object.format {
        _ if pending.is_empty() => None,
        Format::Fatbin => {
            let section = &object.sections[0];
            let edits = section.fatbins.iter().zip(pending.section(0));
            Some(
                layout::pack(
                    object.data,
                    0..section.size,
                    edits,
                    layout::FATBIN_ALIGNMENT,
                )
                .bytes,
            )
        }
        Format::Windows => crate::windows::rewrite(object, pending)?,
        Format::Object => relocatable::rewrite(object, &Elf::parse(object.data)?, pending)?,
        _ => linked::rewrite(object, &Elf::parse(object.data)?, pending)?,
    };
    Ok(rewritten.unwrap_or_else(|| object.data.into()))
}
