//! A file with a checksum or a signature keeps its bytes.

use cuship_inventory::Location;
use cuship_package::seal::Seal;

use super::step::{Fate, Why};
use super::whole::Plan;

impl Plan<'_> {
    fn stays(&self, listing: usize, seal: &Seal) -> bool {
        seal.entry
            .is_none_or(|entry| self.step(Location { listing, entry }).fate != Fate::Remove)
    }

    fn breaks(&self, listing: usize, seal: &Seal) -> bool {
        self.stays(listing, seal)
            && self
                .step(Location {
                    listing,
                    entry: seal.sealed,
                })
                .fate
                != Fate::Keep
    }

    pub(super) fn keep_sealed(&mut self, listing: usize) {
        for seal in &self.input.listings[listing].seals {
            if self.breaks(listing, seal) {
                let at = Location {
                    listing,
                    entry: seal.sealed,
                };
                self.keep(at, Why::Sealed);
                self.warnings.push(format!("{} stays as it is, since {} vouches for its bytes; --force changes it all the same", self.input.place_of(at), seal.path.display()));
            }
        }
    }

    /// Each place whose seal would not hold, and why.
    pub(crate) fn broken_seals(&self) -> Vec<(String, String)> {
        let mut broken = Vec::new();
        for (listing, listed) in self.input.listings.iter().enumerate() {
            for seal in &listed.seals {
                let (at, name) = (
                    Location {
                        listing,
                        entry: seal.sealed,
                    },
                    seal.path.display(),
                );
                let is_bereft = seal.is_read_on_load()
                    && !self.stays(listing, seal)
                    && self.step(at).fate != Fate::Remove;
                if is_bereft {
                    broken.push((
                        self.input.place_of(at),
                        format!("in FIPS mode it would not start without {name}"),
                    ));
                } else if self.breaks(listing, seal) && !self.is_only_linked(at) {
                    broken.push((
                        self.input.place_of(at),
                        format!("{name} would no longer hold for it"),
                    ));
                }
            }
        }
        broken
    }
}
