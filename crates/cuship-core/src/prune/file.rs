//! Pruning one binary: plan, write, verify.

use std::io;
use std::path::Path;

use cuship_base::{ErrorKind, Fault};
use cuship_binary::{Binary, Hold, Splice};
use cuship_disk::Staged;
use cuship_fatbin::Codec;

use super::compress::Repacked;
use super::plan::Plan;
use super::{FileReport, Pruner};

impl Pruner<'_> {
    pub(super) fn carry_out(
        &self,
        mut plan: Plan,
        binary: &Binary,
        scratch: &Path,
    ) -> Result<(FileReport, Option<Staged>), Fault> {
        let additions = self
            .queue
            .map(|queue| self.add_cubins(queue, &mut plan, binary, scratch))
            .transpose()?;
        let repacked = self.repack(&mut plan, binary, scratch)?;
        let rewritten =
            binary.rewrite(plan.edits(binary, repacked.as_ref(), additions.as_ref()))?;
        // The user may have asked for a codec at any cost, but never for a drop that saves nothing.
        let only_drops = plan
            .fatbins
            .iter()
            .all(|fatbin| fatbin.repacked.is_empty() && fatbin.additions.is_empty());
        let saves_nothing = only_drops && rewritten.bytes.len() >= binary.data.len();
        for fatbin in plan.fatbins.iter_mut().filter(|fatbin| fatbin.changes()) {
            let hold = rewritten.held.get(&fatbin.placed.id).copied();
            fatbin.hold = hold.or(saves_nothing.then_some(Hold::NothingSaved));
        }
        let size_after = if plan.changes() {
            rewritten.bytes.len()
        } else {
            binary.data.len()
        };
        let mut report = FileReport::new(&plan, size_after as u64, self.policy);
        if let Some((additions, queue)) = additions.as_ref().zip(self.queue) {
            additions.report(queue, &plan, &mut report);
        }
        // Stripping starts from the pruned bytes, also in a dry run.
        if !(report.changed && (self.is_writing || self.strips(binary))) {
            return Ok((report, None));
        }
        let staged = write(rewritten.bytes, scratch)?;
        let promise = plan.promise(binary, self.options.max_image_size);
        cuship_verify::verify(binary.data, &promise, &staged.map()?)
            .map_err(failed_verification)?;
        Ok((report, Some(staged)))
    }

    /// Stores the kept images anew, if the policy asks for that, and notes them in the plan.
    fn repack(
        &self,
        plan: &mut Plan,
        binary: &Binary,
        scratch: &Path,
    ) -> Result<Option<Repacked>, Fault> {
        let compression = &self.policy.compression;
        if !compression.is_active() {
            return Ok(None);
        }
        let floor = plan
            .coverage()
            .least_driver(self.policy.gpus_of_interest(plan.file.cpu));
        let codec = compression.codec_for(floor.map(|need| need.driver));
        let mut kept = Vec::new();
        for fatbin in &plan.fatbins {
            let id = fatbin.placed.id;
            // Fatbins among other data will be held, so packing them tighter would be wasted.
            if binary.may_rewrite(id) || codec != Codec::Zstd {
                let reasons = fatbin.ruling.reasons.iter().enumerate();
                kept.extend(
                    reasons
                        .filter(|(_, reason)| reason.keeps())
                        .map(|(index, _)| (id, index)),
                );
            }
        }
        let repacked = Repacked::new(binary, &kept, (compression, codec), scratch, self.options)?;
        for fatbin in &mut plan.fatbins {
            for index in 0..fatbin.ruling.reasons.len() {
                let size = repacked.get(fatbin.placed.id, index).len();
                if size != 0 {
                    fatbin.repacked.insert(index, (codec, size as u64));
                }
            }
        }
        Ok(Some(repacked))
    }
}

pub(super) fn failed_verification(fault: impl ToString) -> Fault {
    ErrorKind::Verification.because(format!(
        "the rewritten file failed its check, so it was discarded: {}",
        fault.to_string()
    ))
}

pub(super) fn write(bytes: Splice, scratch: &Path) -> io::Result<Staged> {
    let staged = Staged::new_in(scratch)?;
    bytes.write_to(staged.file()).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot write the output: {error}"))
    })?;
    Ok(staged)
}
