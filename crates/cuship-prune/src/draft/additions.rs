//! Putting precompiled cubins into the plan of a file.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use cuship_arch::select::Image;
use cuship_arch::{Driver, Version};
use cuship_assess::coverage::{Cause, Coverage, Need};
use cuship_base::Fault;
use cuship_binary::{Binary, Hold};
use cuship_disk::Shared;
use cuship_fatbin::Entry;
use cuship_inventory::ReadOptions;

use super::file_report::FileReport;
use super::images::{Addition, ImagePlan};
use super::repack::Spool;
use crate::policy::Policy;
use crate::precompile::{self, Blocked, Compiled, Job, LeftAsPtx, Obstacle, Queue, Wanted};
use crate::selection::Selection;

/// A cubin that a fatbin should get.
pub(super) struct Module {
    /// An index into [`ImagePlan::fatbins`].
    fatbin: usize,
    wanted: Wanted,
    job: Result<Job, Blocked>,
}

pub(super) struct Additions {
    pub entries: Shared,
    modules: Vec<Module>,
}

fn source<'b>(
    binary: &'b Binary,
    plan: &ImagePlan,
    fatbin: usize,
    wanted: Wanted,
) -> &'b Entry<'b> {
    let id = plan.fatbins[fatbin].placed.id;
    &binary.section(id).fatbins[id.fatbin].entries[wanted.source]
}

pub(super) struct Precompiler<'p> {
    pub queue: &'p Queue<'p>,
    pub policy: &'p Policy,
    pub options: &'p ReadOptions,
    /// A dry run does not.
    pub compiles: bool,
}

impl Precompiler<'_> {
    fn modules(&self, plan: &ImagePlan, binary: &Binary) -> Vec<Module> {
        let (coverage, mut floors) = (Coverage::of(plan.file), BTreeMap::new());
        let mut modules = Vec::new();
        for (index, fatbin) in plan.fatbins.iter().enumerate() {
            let placed = fatbin.placed;
            let images = placed.fatbin.selectable();
            if placed.fatbin.is_bare {
                continue;
            }
            for wanted in
                precompile::wanted(&images, &self.queue.settings.gpus, &fatbin.selection.gpus)
            {
                let (gpu, entry) = (wanted.target.sm, source(binary, plan, index, wanted));
                let floor = *floors
                    .entry(gpu)
                    .or_insert_with(|| coverage.least_driver([gpu]).map(|need| need.driver));
                let allowed = floor
                    .max(self.policy.compression.min_driver)
                    .unwrap_or(Driver(0));
                let allowed = allowed.max(Driver::for_ptx(entry.version));
                let job = if binary.may_rewrite(placed.id) {
                    Job::new(
                        entry,
                        placed.is_relocatable(),
                        wanted.target,
                        allowed,
                        self.queue.settings,
                    )
                } else {
                    Err(held(Hold::AmongData))
                };
                // Nothing is lost where a fatbin has no function, or was only an input of the link.
                let is_spent = || placed.is_relocatable() && coverage.on(gpu, None).ptx == 0;
                if job.is_ok() || !(placed.fatbin.has_no_functions || is_spent()) {
                    modules.push(Module {
                        fatbin: index,
                        wanted,
                        job,
                    });
                }
            }
        }
        modules
    }

    /// The first pass: queues the PTX of a file.
    pub(super) fn gather(&self, plan: &ImagePlan, binary: &Binary) -> Result<(), Fault> {
        let results =
            self.options
                .with_unpackers(&self.modules(plan, binary), |unpacker, module| {
                    let Ok(job) = &module.job else { return Ok(()) };
                    let image = unpacker.unpack(source(binary, plan, module.fatbin, module.wanted));
                    let id = plan.fatbins[module.fatbin].placed.id;
                    Ok(self
                        .queue
                        .add(job, image.map_err(|error| binary.locate(id, error))?)?)
                });
        results.into_iter().collect()
    }

    /// The second pass. A dry run compiles nothing, and so adds nothing.
    pub(super) fn add_cubins(
        &self,
        plan: &mut ImagePlan,
        binary: &Binary,
        scratch: &Path,
    ) -> Result<Additions, Fault> {
        let mut modules = self.modules(plan, binary);
        let spool = Spool::new_in(scratch)?;
        let compiled = if self.compiles { &modules[..] } else { &[] };
        let results = self.options.with_unpackers(compiled, |unpacker, module| {
            let entry = source(binary, plan, module.fatbin, module.wanted);
            let locate = |error| binary.locate(plan.fatbins[module.fatbin].placed.id, error);
            let (cubin, digest) = match &module.job {
                Ok(job) => match self
                    .queue
                    .result(job, unpacker.unpack(entry).map_err(locate)?)
                {
                    Ok(result) => result,
                    Err(blocked) => return Ok::<_, Fault>(Err(blocked)),
                },
                Err(blocked) => return Ok(Err(blocked.clone())),
            };
            let (codec, level) = self.policy.compression.for_cubin_of(entry);
            let Wanted { source, target } = module.wanted;
            let (bytes, version) = entry
                .compiled(&cubin, target, codec, level)
                .map_err(locate)?;

            Ok(Ok(Addition {
                image: Image {
                    code: module.wanted.code(),
                    version,
                },
                codec,
                range: spool.add(&bytes)?,
                promise: cuship_verify::Addition {
                    source,
                    target,
                    digest,
                    size: cubin.len(),
                },
            }))
        });
        for (module, result) in modules.iter_mut().zip(results) {
            match result? {
                Ok(addition) => plan.fatbins[module.fatbin].additions.push(addition),
                Err(blocked) => module.job = Err(blocked),
            }
        }
        if self.compiles {
            modules
                .chunk_by_mut(|one, next| one.fatbin == next.fatbin)
                .for_each(|modules| self.settle(plan, modules));
        }
        Ok(Additions {
            entries: spool.finish()?,
            modules,
        })
    }

    /// Rules on one fatbin anew with its cubins, or gives those up if some GPU would be misled.
    fn settle(&self, plan: &mut ImagePlan, modules: &mut [Module]) {
        let fatbin = &mut plan.fatbins[modules[0].fatbin];
        let mut compiled: Vec<&mut Module> = modules
            .iter_mut()
            .filter(|module| module.job.is_ok())
            .collect();
        let added: Vec<Wanted> = compiled.iter().map(|module| module.wanted).collect();
        if precompile::is_harmless(
            &fatbin.placed.fatbin.selectable(),
            &added,
            &fatbin.selection.gpus,
        ) {
            let images = fatbin.additions.iter().map(|addition| addition.image);
            let reasons = self.policy.reasons_beside(plan.file, fatbin.placed, images);
            fatbin.selection = Arc::new(Selection {
                reasons,
                gpus: fatbin.selection.gpus.clone(),
            });
        } else {
            fatbin.additions.clear();
            let blocked = Obstacle::OtherGpu
                .since("a related GPU would take the new cubin for code of its own");
            compiled
                .iter_mut()
                .for_each(|module| module.job = Err(blocked.clone()));
        }
    }
}

fn held(why: Hold) -> Blocked {
    Obstacle::Unsupported.since(format!("such fatbins cannot grow: {why}"))
}

impl Additions {
    /// Completes the report of a file, once it is known which fatbins were held.
    pub(super) fn report(&self, queue: &Queue, plan: &ImagePlan, report: &mut FileReport) {
        let mut compiled: BTreeMap<(String, Version), (usize, u64)> = BTreeMap::new();
        for Module {
            fatbin,
            wanted,
            job,
        } in &self.modules
        {
            let fatbin = &plan.fatbins[*fatbin];
            let ptx_bytes = fatbin.placed.fatbin.images[wanted.source].unpacked;
            let hold = fatbin.hold.filter(|_| !fatbin.additions.is_empty());
            match job
                .clone()
                .and_then(|job| hold.map_or(Ok(job), |why| Err(held(why))))
            {
                Ok(job) => {
                    let ptxas = &queue.settings.compilers[job.compiler];
                    let (modules, bytes) = compiled
                        .entry((precompile::arch_name(wanted.target), ptxas.release))
                        .or_default();
                    (*modules, *bytes) = (*modules + 1, *bytes + ptx_bytes);
                    // A cubin's header does not always tell the release that it needs.
                    let need = Need {
                        driver: ptxas.driver(),
                        cause: Cause::CudaMajor(ptxas.release.0),
                    };
                    report.driver_after = report.driver_after.max(Some(need));
                }
                Err(Blocked(reason, message)) => {
                    let (module, gpu) = (fatbin.placed.label(), wanted.target.sm);
                    report.left_as_ptx.push(LeftAsPtx {
                        module,
                        gpu,
                        ptx_bytes,
                        reason,
                        message,
                    });
                }
            }
        }
        let row = |((target, ptxas), (modules, ptx_bytes))| Compiled {
            target,
            ptxas,
            modules,
            ptx_bytes,
        };
        report.precompiled = compiled.into_iter().map(row).collect();
    }
}
