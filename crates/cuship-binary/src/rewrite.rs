//! Replacing fatbins, whatever the format around them.

use std::collections::BTreeMap;

use cuship_elf::Elf;
use rayon::prelude::*;

use crate::model::Role;
use crate::pending::{Hold, Pending};
use crate::{
    Binary, Error, FatbinId, Format, Object, Splice, archive, layout, linked, relocatable,
};

/// New bytes for some of a file's fatbins.
pub type Edits<'a> = BTreeMap<FatbinId, Splice<'a>>;

/// A new file, not yet written.
#[derive(Debug)]
pub struct Rewritten<'a> {
    /// Its contents, most of them borrowed from the old one.
    pub bytes: Splice<'a>,
    /// The edits that were not made.
    pub held: BTreeMap<FatbinId, Hold>,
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
        Format::Object => relocatable::rewrite(object, Elf::parse(object.data)?, pending)?,
        _ => linked::rewrite(object, &Elf::parse(object.data)?, pending)?,
    };
    Ok(rewritten.unwrap_or_else(|| object.data.into()))
}
