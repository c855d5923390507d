//! Writing an input that is one package.

use super::{Applied, Applier, changed_kind};
use cuship_base::{Fault, Result};
use cuship_disk::Staged;
use cuship_inventory::Location;
use cuship_package::record::on_disk::{self, State};
use cuship_package::tree::Writer;
use cuship_package::{Container, Package, Relabelling, Tree, Volume};

impl Applier<'_> {
    /// For an input that is one package, or a thin archive.
    pub(super) fn lone_package(
        &self,
        file: &Tree,
        opened: Option<&Package>,
        writer: Option<Writer>,
        relabelling: Option<&Relabelling>,
    ) -> Result<Applied> {
        let scratch = &self.source.scratch(0);
        let new_name = writer
            .as_ref()
            .filter(|writer| !writer.in_place)
            .map(|writer| writer.output);
        file.check_unchanged(0)?;
        let reopened = opened
            .is_none()
            .then(|| self.reopen(&self.source.path, file.read(0)?, scratch))
            .transpose()?;
        let package = opened.or(reopened.as_ref()).ok_or_else(changed_kind)?;
        let staged = if self.source.container == Container::File {
            // A copy of a thin archive would name files that are not beside it.
            let at = Location::default();
            let rewritten = self
                .plan
                .changes_in(0)
                .next()
                .map(|_| self.new_contents(package, at, scratch))
                .transpose()?
                .flatten();
            let inlined = || Ok::<_, Fault>(Staged::new_in(scratch)?.holding(&package.read(0)?)?);
            rewritten
                .map(Ok)
                .or_else(|| new_name.map(|_| inlined()))
                .transpose()?
        } else {
            let mut changes = self.changes(package, 0, scratch)?;
            // A package that was only partly pruned must not go out under a label.
            if self.has_failed() && (changes.edits.is_empty() || relabelling.is_some()) {
                return Ok(Applied::default());
            }
            if let Some(Relabelling {
                description: (path, text),
                renamed,
                ..
            }) = relabelling
            {
                changes.put(package.entries(), path, text.clone());
                changes.renamed.clone_from(renamed);
            }
            let differs = !changes.edits.is_empty()
                || new_name.is_some_and(|name| package.depends_on_name(name));
            differs
                .then(|| self.repack(package, 0, changes, new_name, scratch))
                .transpose()?
        };
        let size = staged
            .as_ref()
            .map_or(Ok(file.entries()[0].size), |staged| {
                staged.file().metadata().map(|file| file.len())
            })?;
        let mut applied = Applied {
            package_size: Some(size),
            ..Applied::default()
        };
        if let Some(writer) = writer {
            cuship_disk::partial::sweep(&writer.scratch_for(0));
            let state = if staged.is_some() {
                State::Changed
            } else {
                State::Kept
            };
            staged.map_or_else(|| writer.keep(0), |staged| writer.replace(0, staged))?;
            applied.output = Some(writer.output.to_owned());
            if writer.in_place {
                applied.errors = on_disk::refresh(
                    &[(writer.output.to_owned(), state)],
                    None,
                    None,
                    self.warnings,
                );
            }
        }
        Ok(applied)
    }
}
