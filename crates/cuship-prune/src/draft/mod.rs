//! What a policy would make of one binary. A draft is data: the plan takes or leaves it, the report
//! prints it, and the verifier holds the output to it.

mod additions;
mod file_report;
mod images;
mod leftovers;
mod pass;
mod repack;
mod sources;
mod survey;

use cuship_assess::coverage::Coverage;
use cuship_base::Result;
use cuship_binary::{Hold, Stripped};
use cuship_disk::Shared;
use cuship_elf::Elf;
use cuship_inventory::{ReadOptions, Seen};
use cuship_package::Container;
use cuship_spare::Ticket;

use crate::policy::Policy;
use crate::precompile::Queue;
use crate::stubs::{Library, Usage};
use additions::Precompiler;
pub use file_report::FileReport;
use images::ImagePlan;
pub use leftovers::Leftovers;
pub(crate) use pass::Pass;
use pass::Proof;
pub(crate) use survey::Survey;

/// From this size on, a file stays mapped until it is written, which spares unpacking it again.
const KEPT_SIZE: usize = 8 << 20;

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Draft {
    pub changes: bool,
    /// Each works on the result of the one before. A draft that comes from the layer cache lacks them.
    #[serde(skip)]
    pub passes: Vec<Pass>,
    pub size_after: u64,
    pub device: Option<Device>,
    /// If a recording could make it a stub.
    #[serde(skip)]
    pub library: Option<Library>,
    /// Its bytes, if the recordings let it go.
    #[serde(skip)]
    pub unused: Option<Shared>,
    /// If it is a stub whose library is to come back.
    #[serde(skip)]
    pub restored: Option<Ticket>,
    /// The bytes that stripping takes.
    pub stripped: u64,
    pub not_stripped: Option<Hold>,
    pub leftovers: Leftovers,
    #[serde(skip)]
    pub original: Option<Shared>,
}

/// What becomes of a file's device code.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Device {
    pub report: FileReport,
    /// What GPUs get from it afterwards.
    pub coverage: Coverage,
    pub survey: Survey,
    /// Whether it is a loose file of device code, of which the policy wants nothing.
    pub is_useless: bool,
}

pub(crate) struct Drafter<'d> {
    pub policy: &'d Policy,
    pub options: &'d ReadOptions,
    /// If PTX is to be compiled.
    pub queue: Option<&'d Queue<'d>>,
    /// A dry run does not.
    pub compiles: bool,
    pub container: Container,
    pub keeps_originals: bool,
}

impl Drafter<'_> {
    fn precompiler<'p>(&'p self, queue: &'p Queue<'p>) -> Precompiler<'p> {
        Precompiler {
            queue,
            policy: self.policy,
            options: self.options,
            compiles: self.compiles,
        }
    }

    /// Queues the PTX of a file, for a later [`Self::draft`].
    pub(crate) fn gather(&self, queue: &Queue, seen: &Seen) -> Result<()> {
        self.precompiler(queue)
            .gather(&ImagePlan::new(seen.file, self.policy), seen.binary)
    }

    /// For a file whose draft came from the layer cache, and which has to be written after all.
    pub(crate) fn draft_again(
        &self,
        path: &std::path::Path,
        data: &Shared,
        scratch: &std::path::Path,
    ) -> Result<Draft> {
        let binary = cuship_binary::Binary::read(data)?;
        let file = cuship_inventory::File::read(
            &binary,
            path,
            &cuship_inventory::Depth::Fatbins,
            self.options,
        )?;
        self.draft(&Seen {
            file: &file,
            binary: &binary,
            data,
            is_nested: true,
            scratch,
        })
    }

    pub(crate) fn draft(&self, seen: &Seen) -> Result<Draft> {
        let mut draft = Draft {
            size_after: seen.file.size,
            ..Draft::default()
        };
        let elf = seen
            .binary
            .objects
            .first()
            .filter(|_| seen.file.format.is_linked())
            .and_then(|object| object.elf());
        if seen.file.fatbins().next().is_some() {
            self.edit_images(seen, &mut draft)?;
        }
        if self.policy.strip_device {
            strip_loose_image(seen, &mut draft);
        }
        if let Some(elf) = elf.as_ref().filter(|_| self.policy.strip) {
            strip(seen, elf, &mut draft)?;
        }
        draft
            .leftovers
            .add_host_side(seen.file, elf.as_ref(), draft.size_after, self.policy);
        if let Some((usage, elf)) = self.policy.usage.as_ref().zip(elf.as_ref()) {
            self.weigh_use(usage, seen, elf, &mut draft);
        }
        if let Some((restore, ticket)) = self.policy.restore.as_ref().zip(seen.file.ticket.as_ref())
            && (restore.only.is_empty() || restore.only.matches(&seen.file.name))
        {
            draft.size_after = draft.restored.insert(Ticket::parse(ticket)?).library.size;
        }
        let keeps = self.keeps_originals && !seen.is_nested && seen.data.len() >= KEPT_SIZE;
        draft.changes = !draft.passes.is_empty();
        draft.original = (keeps && draft.changes).then(|| seen.data.clone());
        Ok(draft)
    }

    fn weigh_use(&self, usage: &Usage, seen: &Seen, elf: &Elf, draft: &mut Draft) {
        /// A smaller library is not worth a fetch.
        const SMALLEST_SPARE: u64 = 1 << 20;
        let (has_store, is_large) = (
            self.policy.spares.is_some(),
            draft.size_after >= SMALLEST_SPARE,
        );
        let library = Library::of(cuship_base::file_name(&seen.file.name), seen.binary, elf);
        draft.library = library.filter(|library| library.is_cudas || (has_store && is_large));
        // Without a store a miss is fatal, so the parts of a library stay together.
        let may_go = |library: &Library| {
            !usage.was_used(library)
                && if has_store {
                    is_large
                } else {
                    !usage.is_part_of_used(library)
                }
        };
        draft.unused = (!seen.file.is_stub && draft.library.as_ref().is_some_and(may_go))
            .then(|| seen.data.clone());
    }

    fn edit_images(&self, seen: &Seen, draft: &mut Draft) -> Result<()> {
        let Seen {
            file,
            binary,
            scratch,
            ..
        } = *seen;
        let mut plan = ImagePlan::new(file, self.policy);
        let survey = Survey::of(&plan, self.policy);
        let is_useless = self.container != Container::File
            && !self.policy.keeps_everything()
            && plan.is_useless_loose_file();
        if !(is_useless || self.policy.compression.is_active()) {
            draft.leftovers.add_compressible(&plan);
        }
        let additions = self
            .queue
            .map(|queue| {
                self.precompiler(queue)
                    .add_cubins(&mut plan, binary, scratch)
            })
            .transpose()?;
        let repacked = repack::repack(&mut plan, binary, self.policy, scratch, self.options)?;
        let edits = plan.edits(
            binary,
            repacked.as_ref().map(|repacked| &repacked[..]),
            additions.as_ref().map(|additions| &additions.entries[..]),
        );
        let stays_signed = !self.policy.drop_signatures
            && binary.objects.iter().any(cuship_binary::Object::is_signed);
        let rewritten = if stays_signed {
            binary.hold(&edits, Hold::Signed)
        } else {
            binary.rewrite(edits)?
        };
        plan.hold(&rewritten);
        if plan.changes() {
            draft.size_after = rewritten.bytes.len() as u64;
            let spooled = repacked
                .iter()
                .chain(additions.iter().map(|additions| &additions.entries));
            let proof = Proof::Images(plan.promise(binary, self.options.max_image_size));
            draft
                .passes
                .push(Pass::new(rewritten.bytes, binary.data, spooled, proof));
        }
        let mut report = FileReport::new(&plan, draft.size_after, self.policy);
        if let Some((additions, queue)) = additions.as_ref().zip(self.queue) {
            additions.report(queue, &plan, &mut report);
        }
        draft.leftovers.loose_files = if is_useless { draft.size_after } else { 0 };
        draft.device = Some(Device {
            report,
            coverage: plan.coverage(),
            survey,
            is_useless,
        });
        Ok(())
    }
}

/// Strips a linked file, or what the passes so far make of it.
fn strip(seen: &Seen, original: &Elf, draft: &mut Draft) -> Result<()> {
    let cpu = seen.binary.cpu();
    // Most libraries have nothing to strip, and need not be put together for it.
    if matches!(cuship_binary::strip(original, cpu)?, Stripped::Unchanged) {
        return Ok(());
    }
    let pruned = draft
        .passes
        .last()
        .map(|pass| Ok::<_, cuship_base::Fault>(pass.write(seen.data, seen.scratch)?.map()?))
        .transpose()?;
    let data = pruned.as_deref().unwrap_or(seen.data);
    match cuship_binary::strip(&Elf::parse(data).map_err(cuship_binary::Error::from)?, cpu)? {
        Stripped::Unchanged => {}
        Stripped::Held(why) => draft.not_stripped = Some(why),
        Stripped::Smaller(bytes) => {
            draft.size_after = bytes.len() as u64;
            draft.stripped = (data.len() as u64).saturating_sub(draft.size_after);
            draft
                .passes
                .push(Pass::new(bytes, data, [], Proof::Stripped));
        }
    }
    Ok(())
}

/// For a cubin or PTX that is a file of its own.
fn strip_loose_image(seen: &Seen, draft: &mut Draft) {
    let image = seen.file.images().next().filter(|_| {
        matches!(
            seen.file.format,
            cuship_binary::Format::Cubin | cuship_binary::Format::Ptx
        )
    });
    if let Some(bytes) = image
        .and_then(|image| cuship_fatbin::strip(image.code.kind, seen.data))
        .filter(|bytes| bytes.len() < seen.data.len())
    {
        draft.size_after = bytes.len() as u64;
        draft.stripped = seen.file.size - draft.size_after;
        draft
            .passes
            .push(Pass::new(bytes.into(), seen.data, [], Proof::StrippedImage));
    }
}
