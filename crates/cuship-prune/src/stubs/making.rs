//! Writing the stub that a plan asks for.

use std::path::Path;
use std::sync::Arc;

use cuship_base::{At, ErrorKind, Result, file_name};
use cuship_binary::{Cpu, Need, Restoring, Stub};
use cuship_disk::Staged;
use cuship_elf::Elf;
use cuship_inventory::File;
use cuship_inventory::linkage::{Key, key};
use cuship_spare::{Contents, Ticket};
use foldhash::HashSet;

use super::{Library, Spares};

pub(crate) struct PlannedStub {
    file_name: String,
    name: String,
    id: String,
    cpu: Cpu,
    /// The symbols that some file lacks.
    imported: Arc<HashSet<Key>>,
    was_never_loaded: bool,
    /// The way to the helper from each of its names.
    pub helpers: Vec<String>,
    pub size: u64,
}

impl PlannedStub {
    pub(super) fn new(
        file: &File,
        library: &Library,
        imported: Arc<HashSet<Key>>,
        was_never_loaded: bool,
    ) -> Self {
        Self {
            file_name: file_name(&file.name).to_owned(),
            name: library.name.clone(),
            id: library.id.clone(),
            cpu: file.cpu,
            imported,
            was_never_loaded,
            helpers: Vec::new(),
            size: 0,
        }
    }

    /// Sets its size, which does not depend on what a prune does to the library first.
    pub(crate) fn measure(&mut self, library: &[u8], spares: Option<&Spares>) -> Result<()> {
        let unknown = Contents::of(&[]);
        self.size = self
            .bytes(
                library,
                spares.map(|spares| (spares, [unknown.clone(), unknown])),
            )?
            .len() as u64;
        Ok(())
    }

    /// The verified stub. By then the library is in the store, unless this is a dry run.
    pub(crate) fn carry_out(
        &self,
        library: &[u8],
        spares: Option<&Spares>,
        scratch: &Path,
    ) -> Result<Staged> {
        let stored = spares
            .map(|spares| {
                Ok::<_, cuship_base::Fault>((
                    spares,
                    [Contents::of(library), spares.put(library, scratch)?],
                ))
            })
            .transpose()?;
        let staged = Staged::new_in(scratch)?.holding(&self.bytes(library, stored)?)?;
        let verdict = cuship_verify::verify_stub(library, &staged.map()?, &|name| {
            self.exports_copy(name, spares.is_some())
        });
        verdict
            .map_err(|fault| ErrorKind::Verification.because(fault))
            .within("the stub failed its check, so it was discarded")?;
        Ok(staged)
    }

    /// A library that is restored as it loads costs nothing more if others are bound to it.
    fn exports_copy(&self, name: &[u8], restores: bool) -> bool {
        (restores && self.was_never_loaded) || self.imported.contains(&key(name))
    }

    fn bytes(&self, library: &[u8], stored: Option<(&Spares, [Contents; 2])>) -> Result<Vec<u8>> {
        let (elf, restores) = (
            Elf::parse(library).map_err(cuship_binary::Error::from)?,
            stored.is_some(),
        );
        let write = |need| {
            Ok(cuship_binary::stub(
                &elf,
                self.cpu,
                &Stub {
                    identity: &self.id,
                    exports_copy: &|name| self.exports_copy(name, restores),
                    need,
                },
            )?)
        };
        let name = self.file_name.replace(char::is_control, "?");
        let Some((spares, [library, blob])) = stored else {
            let quoted = shlex::try_quote(&name).unwrap_or_default();
            let before = format!(
                "cuship: {name} is a stub, since the recorded workload did not use it. Now the program needs "
            );
            let after = format!(
                ".\ncuship: To keep it, reinstall it, and prune with a recording of this run too, with --spare, or with --exclude {quoted}\n"
            );
            return write(Need::Stop([&before, &after]));
        };
        let (place, trust, helpers) = (
            spares.sought_at.to_string(),
            spares.trust.clone(),
            self.helpers.clone(),
        );
        let ticket = Ticket {
            name: self.name.clone(),
            id: self.id.clone(),
            library,
            blob,
            place,
            trust,
            helpers,
        }
        .to_text()?;
        let helper = spares
            .helper_for(self.cpu)
            .expect("without one, no stub is planned");
        write(Need::Restore(Restoring {
            runtime: &helper.runtime()?,
            name: &name,
            ticket: &ticket,
            helpers: &self.helpers,
            on_load: self.was_never_loaded,
        }))
    }
}
