//! Finding the fatbins in one section.

use std::ops::Range;

use cuship_elf as elf;

use crate::model::Role;
use crate::{Error, Section};

/// What to look for among ordinary data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Search {
    Fatbins,
    FatbinsAndCubins,
}

/// `None` if the range holds no fatbin.
pub(crate) fn section<'a>(
    data: &'a [u8],
    name: &str,
    index: usize,
    range: Range<usize>,
    search: Search,
) -> Result<Option<Section<'a>>, Error> {
    let fatbins = match Role::of(name) {
        Role::Fatbins if elf::is_elf(data) => cuship_fatbin::read_all(data, range.clone())
            .map_err(|error| Error::from(error).within("section", name))?,
        Role::Data if search == Search::FatbinsAndCubins => {
            cuship_fatbin::search_with_cubins(data, range.clone())
        }
        _ => cuship_fatbin::search(data, range.clone()),
    };
    Ok((!fatbins.is_empty()).then(|| Section {
        name: name.to_owned(),
        index,
        offset: range.start,
        size: range.len(),
        fatbins,
    }))
}
