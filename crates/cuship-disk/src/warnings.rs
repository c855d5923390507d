//! What a walk could not keep.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cuship_base::lock;

/// The places of each message. A whole tree can lose the same thing, and that takes one line.
#[derive(Default)]
pub struct Warnings(Mutex<BTreeMap<String, BTreeSet<PathBuf>>>);

impl Warnings {
    pub fn add(&self, place: &Path, message: String) {
        let mut all = lock(&self.0);
        all.entry(message).or_default().insert(place.to_owned());
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (message, places) in lock(&self.0).iter() {
            let Some(first) = places.first() else {
                continue;
            };
            lines.push(match places.len() - 1 {
                0 => format!("{}: {message}", first.display()),
                others => format!("{} and {others} more: {message}", first.display()),
            });
        }
        lines
    }
}
