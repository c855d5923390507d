//! One copy of each mangled name, though every architecture repeats it.

use std::sync::{PoisonError, RwLock};

#[derive(Default)]
pub(crate) struct Names(RwLock<foldhash::HashMap<Box<[u8]>, u32>>);

impl Names {
    /// A number that depends on the threads' timing, until [`Self::sorted`] replaces it.
    pub(crate) fn number(&self, name: &[u8]) -> u32 {
        if let Some(&number) = self
            .0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(name)
        {
            return number;
        }
        let mut names = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let next = names.len() as u32;
        *names.entry(name.into()).or_insert(next)
    }

    /// The names in order, and for each number its name's index.
    pub(crate) fn sorted(self) -> (Vec<String>, Vec<u32>) {
        let mut names: Vec<_> = self
            .0
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
            .into_iter()
            .collect();
        names.sort_unstable();
        let mut indices = vec![0; names.len()];
        for (index, (_, number)) in names.iter().enumerate() {
            indices[*number as usize] = index as u32;
        }
        (
            names
                .into_iter()
                .map(|(name, _)| String::from_utf8_lossy(&name).into_owned())
                .collect(),
            indices,
        )
    }
}
