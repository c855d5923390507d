//! Checking a pack, and finding its fragments.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Error, ErrorKind, header};

/// A pack whose checksum is right, and whose fragments all lie inside it.
#[derive(Debug, Clone)]
pub struct Pack<'data> {
    index_json: &'data [u8],
    fragments: Vec<Fragment>,
}

/// One compiled variant of a slot's source.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fragment {
    /// The name of the slot that it can fill.
    pub slot: String,
    /// The value of each parameter that it was compiled with.
    pub parameters: BTreeMap<String, String>,
    /// Where its fatbin lies in the pack.
    pub range: Range<usize>,
}

/// The fields of the index that refer to other parts of the pack.
#[derive(Deserialize)]
struct StoredIndex {
    kernels: BTreeMap<String, StoredKernel>,
    slots: BTreeMap<String, StoredSlot>,
}

#[derive(Deserialize)]
struct StoredKernel {
    slots: Vec<String>,
}

#[derive(Deserialize)]
struct StoredSlot {
    fragments: Vec<StoredFragment>,
}

#[derive(Deserialize)]
struct StoredFragment {
    parameters: BTreeMap<String, String>,
    /// Counted from the end of the index.
    offset: usize,
    size: usize,
}

impl<'data> Pack<'data> {
    /// Checks `bytes`, which must be exactly one pack. The checksum takes a pass over all of them.
    pub fn parse(bytes: &'data [u8]) -> Result<Self, Error> {
        let index_range = header::verify(bytes)?;
        let fatbins_start = index_range.end;
        let index_json = bytes.get(index_range).unwrap_or_default();
        let index: StoredIndex = serde_json::from_slice(index_json).map_err(Error::bad_index)?;

        let mut linked_slots = index.kernels.values().flat_map(|kernel| &kernel.slots);
        if !linked_slots.all(|slot| index.slots.contains_key(slot)) {
            return Err(dangling_reference());
        }
        let mut fragments = Vec::new();
        for (name, slot) in index.slots {
            for stored in slot.fragments {
                let start = fatbins_start.saturating_add(stored.offset);
                let end = start.saturating_add(stored.size);
                if end > bytes.len() {
                    return Err(dangling_reference());
                }
                fragments.push(Fragment {
                    slot: name.clone(),
                    parameters: stored.parameters,
                    range: start..end,
                });
            }
        }
        Ok(Self {
            index_json,
            fragments,
        })
    }

    /// The fragments of every slot, sorted by the slot's name.
    pub fn fragments(&self) -> &[Fragment] {
        &self.fragments
    }

    /// Reads the whole index into a type of the caller's, such as `cuship_jit::Index`.
    pub fn index<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(self.index_json).map_err(Error::bad_index)
    }

    /// The position in the pack from which the offsets in the index count.
    pub fn fatbins_start(&self) -> usize {
        header::SIZE + self.index_json.len()
    }
}

fn dangling_reference() -> Error {
    let message = "the pack's index names what the pack does not hold";
    Error::new(ErrorKind::Damaged, message)
}

impl Fragment {
    /// Its name in reports, such as `metric[name=l2]` for a fragment of the slot `metric`.
    pub fn label(&self) -> String {
        label(&self.slot, &self.parameters)
    }
}

/// As [`Fragment::label`], for `cuship-jit`'s own type of fragment.
pub fn label(slot: &str, parameters: &BTreeMap<String, String>) -> String {
    if parameters.is_empty() {
        return slot.to_owned();
    }
    let values: Vec<_> = parameters
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    format!("{slot}[{}]", values.join(","))
}
