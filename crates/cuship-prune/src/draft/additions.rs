//! Putting precompiled cubins into the plan of a file.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use cuship_arch::select::Image;
use cuship_arch::{Driver, Kind, Version};
use cuship_assess::coverage::{Cause, Coverage, Need};
use cuship_base::Fault;
use cuship_binary::{Binary, Hold};
use cuship_disk::Shared;
use cuship_fatbin::{Entry, Unpacker};
use cuship_inventory::ReadOptions;

use super::file_report::FileReport;
use super::images::{Addition, ImagePlan};
use super::repack::Spool;
use super::sources::{ImageId, Sources};
use crate::policy::Policy;
use crate::precompile::{self, Blocked, Compiled, Job, LeftAsPtx, Obstacle, Ptxas, Queue, Wanted};
use crate::selection::Selection;

/// A cubin that a fatbin should get.
pub(super) struct Module {
    /// An index into [`ImagePlan::fatbins`].
    fatbin: usize,
    wanted: Wanted,
    /// The index of its PTX in that fatbin, unless it comes of a device link.
    source: Option<usize>,
    inputs: Vec<ImageId>,
    /// The first of those that is PTX, whose flags it takes.
    model: ImageId,
    ptx_bytes: u64,
    job: Result<Job, Blocked>,
}

pub(super) struct Additions {
    pub entries: Shared,
    modules: Vec<Module>,
}

fn entry<'b>(binary: &'b Binary, (id, index): ImageId) -> &'b Entry<'b> {
    &binary.section(id).fatbins[id.fatbin].entries[index]
}

impl Module {
    /// What `key_of` makes of each input, given its index and its unpacked bytes.
    fn input_keys(
        &self,
        binary: &Binary,
        unpacker: &mut Unpacker,
        key_of: impl Fn(usize, &[u8]) -> std::io::Result<String>,
    ) -> Result<Vec<String>, Fault> {
        let mut keys = Vec::new();
        for (index, &input) in self.inputs.iter().enumerate() {
            let image = unpacker.unpack(entry(binary, input));
            keys.push(key_of(
                index,
                image.map_err(|error| binary.locate(input.0, error))?,
            )?);
        }
        Ok(keys)
    }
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
        let (settings, is_loaded) = (self.queue.settings, plan.file.loading_rule());
        let mut modules = Vec::new();
        for (index, fatbin) in plan.fatbins.iter().enumerate() {
            let placed = fatbin.placed;
            if placed.fatbin.is_bare || (placed.is_relocatable() && !is_loaded(&placed)) {
                continue;
            }
            let sources = Sources::of(plan.file, placed);
            for wanted in
                precompile::wanted(&sources.images, &settings.gpus, &fatbin.selection.gpus)
            {
                let inputs = sources.inputs(wanted).unwrap_or_default();
                let ptx = || {
                    inputs
                        .iter()
                        .copied()
                        .filter(|&id| entry(binary, id).code.kind == Kind::Ptx)
                };
                let Some(model) = ptx().next() else { continue };
                let version = ptx()
                    .map(|id| entry(binary, id).version)
                    .max()
                    .unwrap_or_default();
                let ptx_bytes = ptx()
                    .map(|id| entry(binary, id).unpacked_size())
                    .fold(0, u64::saturating_add);

                let (target, source) = (wanted.target, sources.own(wanted));
                let floor = *floors
                    .entry(target.sm)
                    .or_insert_with(|| coverage.least_driver([target.sm]).map(|need| need.driver));
                let allowed = floor
                    .max(self.policy.compression.min_driver)
                    .unwrap_or(Driver(0))
                    .max(Driver::for_ptx(version));
                let job = if !binary.may_rewrite(placed.id) {
                    Err(held(Hold::AmongData))
                } else if placed.is_relocatable() {
                    Err(Obstacle::Relocatable.since(precompile::NOT_LINKED))
                } else {
                    let entries: Vec<_> = inputs.iter().map(|&id| entry(binary, id)).collect();
                    Ptxas::choose(
                        &settings.compilers,
                        version,
                        target,
                        allowed,
                        source.is_none(),
                    )
                    .and_then(|compiler| Job::new(&entries, source.is_none(), target, compiler))
                };
                // Nothing is lost where a fatbin has no function.
                if job.is_ok() || !placed.fatbin.has_no_functions {
                    modules.push(Module {
                        fatbin: index,
                        wanted,
                        source,
                        inputs,
                        model,
                        ptx_bytes: ptx_bytes.min(1 << 40),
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
                    let keys = module.input_keys(binary, unpacker, |index, image| {
                        self.queue.add_input(job, index, image)
                    })?;
                    self.queue.add_link(job, keys);
                    Ok(())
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
            let job = match &module.job {
                Ok(job) => job,
                Err(blocked) => return Ok::<_, Fault>(Err(blocked.clone())),
            };
            let keys = module.input_keys(binary, unpacker, |index, image| {
                Ok(self.queue.input_key(job, index, image))
            })?;
            let (cubin, digest) = match self.queue.result(job, &keys) {
                Ok(result) => result,
                Err(blocked) => return Ok(Err(blocked)),
            };
            let entry = entry(binary, module.model);
            let locate = |error| binary.locate(module.model.0, error);
            let (codec, level) = self.policy.compression.for_cubin_of(entry);
            let (source, target) = (module.source, module.wanted.target);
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
            &Sources::of(plan.file, fatbin.placed).images,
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
        for &Module {
            fatbin,
            wanted,
            ptx_bytes,
            ref job,
            ..
        } in &self.modules
        {
            let fatbin = &plan.fatbins[fatbin];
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
