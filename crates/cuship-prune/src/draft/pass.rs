//! One change to a file: where each piece of the result comes from, and what the verifier is to find.

use std::path::Path;

use cuship_base::{At, ErrorKind, Result};
use cuship_binary::{Recipe, Splice};
use cuship_disk::{Shared, Staged};

/// New entries from this size on wait in their nameless file. Fewer bytes are not worth a mapping,
/// of which a process may have only about 65,000.
const SPOOLED_SIZE: usize = 64 << 10;

pub(crate) struct Pass {
    recipe: Recipe,
    /// What the recipe draws on besides the old file.
    spooled: Vec<Shared>,
    proof: Proof,
}

pub(super) enum Proof {
    Images(cuship_verify::Plan),
    Stripped,
    StrippedImage,
}

fn sources<'s>(old: &'s [u8], spooled: &'s [Shared]) -> Vec<&'s [u8]> {
    std::iter::once(old)
        .chain(spooled.iter().map(|bytes| &bytes[..]))
        .collect()
}

impl Pass {
    pub(super) fn new<'s>(
        new: Splice,
        old: &[u8],
        spooled: impl IntoIterator<Item = &'s Shared>,
        proof: Proof,
    ) -> Self {
        let spooled: Vec<Shared> = spooled
            .into_iter()
            .filter(|bytes| bytes.len() >= SPOOLED_SIZE)
            .cloned()
            .collect();
        Self {
            recipe: new.detach(&sources(old, &spooled)),
            spooled,
            proof,
        }
    }

    pub(super) fn write(&self, old: &[u8], scratch: &Path) -> Result<Staged> {
        let staged = Staged::new_in(scratch)?;
        let new = self.recipe.attach(&sources(old, &self.spooled));
        new.write_to(staged.file())
            .within("cannot write the output")?;
        Ok(staged)
    }

    /// Writes the result into a nameless file, reads that back, and has the verifier check it.
    pub(crate) fn carry_out(&self, old: &[u8], scratch: &Path) -> Result<Staged> {
        let staged = self.write(old, scratch)?;
        let new = staged.map()?;
        let verdict = match &self.proof {
            Proof::Images(plan) => cuship_verify::verify(old, plan, &new),
            Proof::Stripped => cuship_verify::verify_stripped(old, &new),
            Proof::StrippedImage => cuship_verify::verify_stripped_image(old, &new),
        };
        verdict
            .map_err(|fault| ErrorKind::Verification.because(fault))
            .within("the rewritten file failed its check, so it was discarded")?;
        Ok(staged)
    }
}
