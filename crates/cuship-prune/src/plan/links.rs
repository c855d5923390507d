//! Identical files become names of one file.

use cuship_inventory::Location;

use super::step::{Fate, Step, Why};
use super::whole::Plan;

impl Plan<'_> {
    /// Each of `sets` has the indices of files that could be one. Those that end up alike are linked.
    pub(super) fn link_copies(&mut self, listing: usize, sets: &[Vec<usize>]) {
        for set in sets {
            let places = set.iter().map(|&file| self.input.files[file].location);
            let follows_draft = |at: &Location| {
                let step = self.step(*at);
                at.listing == listing
                    && self.draft(*at).is_some()
                    && (step == Step::UNTOUCHED || step.fate == Fate::Rewrite)
            };
            let places: Vec<Location> = places.filter(follows_draft).collect();
            for &copy in places.iter().skip(1) {
                self.set(copy, Fate::Link.since(Why::Identical));
                self.links.insert(copy, places[0]);
            }
        }
    }

    /// Whether an entry becomes a link to a file that keeps its bytes.
    pub(super) fn is_only_linked(&self, at: Location) -> bool {
        self.links
            .get(&at)
            .is_some_and(|&original| self.step(original).fate == Fate::Keep)
    }
}
