//! The changes that are not to device code: stubs, and stripping.

use std::path::Path;

use cuship_base::Fault;
use cuship_binary::{Binary, Splice, Stripped, Stub};
use cuship_elf::Elf;

use super::Pruner;
use super::file::{failed_verification, write};
use super::report::{Fate, Outcome};
use super::usage::{Candidate, Usage};
use crate::scan::Done;

impl Pruner<'_> {
    /// The stub for an unused library, whose file is called `file_name`.
    pub(super) fn replace_with_stub(
        &self,
        (usage, library, file_name): (&Usage, &Candidate, &str),
        (binary, elf): (&Binary, &Elf),
        scratch: &Path,
    ) -> Result<Done<Outcome>, Fault> {
        let before = format!(
            "cuship: {file_name} is a stub, since the recorded workload did not use it. Now the program needs "
        );
        let after = format!(
            ".\ncuship: To keep it, reinstall it, and prune with a recording of this run too, or with --exclude {file_name}\n"
        );
        let stub = Stub {
            identity: &library.id,
            message: [&before, &after],
            on_load: (!usage.was_loaded(library)).then_some("to load it"),
        };
        let bytes = cuship_binary::stub(elf, binary.cpu(), &stub)?;
        let outcome = Outcome {
            fate: Fate::Stub,
            size_after: bytes.len() as u64,
            ..Outcome::unchanged(binary)
        };
        if !self.is_writing {
            return Ok((outcome, None));
        }
        cuship_verify::verify_stub(binary.data, &bytes).map_err(failed_verification)?;
        Ok((outcome, Some(write(Splice::from(bytes), scratch)?)))
    }

    /// Strips a linked file, or what a prune has made of it.
    pub(super) fn strip(
        &self,
        binary: &Binary,
        (mut outcome, pruned): Done<Outcome>,
        scratch: &Path,
    ) -> Result<Done<Outcome>, Fault> {
        let mapped = pruned.as_ref().map(|staged| staged.map()).transpose()?;
        let data = mapped.as_deref().unwrap_or(binary.data);
        let elf = Elf::parse(data).map_err(cuship_binary::Error::from)?;
        match cuship_binary::strip(&elf, binary.cpu())? {
            Stripped::Unchanged => {}
            Stripped::Held(why) => outcome.not_stripped = Some(why),
            Stripped::Smaller(bytes) => {
                outcome.size_after = bytes.len() as u64;
                outcome.stripped = (data.len() as u64).saturating_sub(outcome.size_after);
                if self.is_writing {
                    let staged = write(bytes, scratch)?;
                    cuship_verify::verify_stripped(data, &staged.map()?)
                        .map_err(failed_verification)?;
                    return Ok((outcome, Some(staged)));
                }
            }
        }
        Ok((outcome, pruned.filter(|_| self.is_writing)))
    }
}
