//! Weighing what one file has for one GPU against what it lacks.
//!
//! Counting fatbins misleads both ways. A library whose own code lacks the GPU may bundle a dependency
//! that has it. And most of cuBLAS lacks any given GPU, because it holds separate kernels for each
//! generation and chooses among them. So kernels are weighed, and *specialised* ones count only for
//! the GPUs that they were built for.

use std::collections::{BTreeMap, BTreeSet};

use cuship_arch::select::{self, Image};
use cuship_arch::{Code, Driver, Kind, Sm, Target, Toolkit, Variant, Version};
use cuship_binary::Cpu;
use cuship_fatbin::Codec;
use cuship_inventory::gpus::known_gpus;
use cuship_inventory::{File, PlacedFatbin};
use foldhash::HashMap;

use super::{Answer, Cause, Need, Support, Verdict, Weights};

/// So much `-rdc` PTX takes the driver over ten seconds, however few kernels it has.
const SLOW_LINK_BYTES: u64 = 4 << 20;

/// What fatbins that get the same verdict everywhere have in common.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
struct Build {
    images: Vec<(Image, Codec)>,
    is_device_link: bool,
    /// The program loads these itself when it needs them, and the CUDA runtime does not.
    is_on_demand: bool,
}

#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
struct Amount {
    fatbins: usize,
    kernels: u64,
}

/// The fatbins of a file, with those of one build counted together.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Coverage {
    #[serde(with = "as_pairs")]
    builds: HashMap<Build, Amount>,
    /// The images of each input of a device link.
    link_inputs: Vec<Vec<(Image, Codec)>>,
    /// The unpacked PTX of those.
    link_ptx_bytes: u64,
    cpu: Cpu,
    cuda_major: Option<u16>,
    later_cubins: Vec<(Sm, u16)>,
}

impl Build {
    /// The major numbers of its cubins, or of whatever it has instead.
    fn generations(&self) -> BTreeSet<u32> {
        let has_cubins = self.codes().any(|code| code.kind == Kind::Cubin);
        let codes = self
            .codes()
            .filter(|code| code.kind == Kind::Cubin || !has_cubins);
        codes.map(|code| code.target.sm.major()).collect()
    }

    /// Whether the program may have something else for a GPU that this lacks.
    fn is_a_choice(&self) -> bool {
        self.is_on_demand && !self.is_meant_for_all()
    }

    fn is_meant_for_all(&self) -> bool {
        const MANY_GENERATIONS: usize = 3;
        self.generations().len() >= MANY_GENERATIONS
    }

    fn codes(&self) -> impl Iterator<Item = Code> {
        self.images.iter().map(|(image, _)| image.code)
    }
}

/// The image that a GPU would load, or else the LTO-IR that could be linked for it.
fn choose(images: &[(Image, Codec)], gpu: Sm) -> Option<(Image, Codec)> {
    let plain: Vec<Image> = images.iter().map(|(image, _)| *image).collect();
    let is_linkable =
        |image: &Image| image.code.kind == Kind::LtoIr && select::usable(image.code, gpu);
    let index = select::chosen(&plain, gpu).or_else(|| plain.iter().position(is_linkable))?;
    Some(images[index])
}

/// The kernels of a fatbin: counted if an image was unpacked, and otherwise guessed from its size.
fn weight(placed: &PlacedFatbin, bytes_per_kernel: u64) -> u64 {
    let images = &placed.fatbin.images;
    let unpacked = images.iter().filter(|image| image.contents.is_some());
    let counted = unpacked.map(|image| image.kernels().count() as u64).max();
    let guessed = images
        .iter()
        .map(|image| image.unpacked / bytes_per_kernel)
        .min();
    counted.or(guessed).map_or(0, |kernels| kernels.max(1))
}

impl Coverage {
    pub fn of(file: &File) -> Self {
        Self::with_images(file, |placed| {
            placed
                .fatbin
                .images
                .iter()
                .map(|image| (image.selectable(), image.codec))
                .collect()
        })
    }

    /// The coverage of a file if its fatbins held these images.
    pub fn with_images(
        file: &File,
        images_of: impl Fn(&PlacedFatbin) -> Vec<(Image, Codec)>,
    ) -> Self {
        /// About what PyTorch's kernels take.
        const BYTES_PER_KERNEL: u64 = 16 << 10;
        let mut coverage = Self::new(file.cpu, file.cuda_major);
        coverage.later_cubins.clone_from(&file.later_cubins);
        let is_loaded = file.loading_rule();
        for placed in file
            .fatbins()
            .filter(|placed| !placed.fatbin.has_no_functions)
        {
            let images = images_of(&placed);
            // Nothing can be said of a fatbin that holds only unknown kinds.
            let is_unknown = |(image, _): &(Image, Codec)| image.code.kind.is_unknown();
            if !images.is_empty() && images.iter().all(is_unknown) {
                continue;
            }
            if is_loaded(&placed) {
                let is_on_demand = !placed.section.holds_only_fatbins();
                let amount = coverage
                    .builds
                    .entry(Build {
                        images,
                        is_device_link: placed.fatbin.is_device_link,
                        is_on_demand,
                    })
                    .or_default();
                amount.fatbins += 1;
                amount.kernels += weight(&placed, BYTES_PER_KERNEL);
            } else if placed.is_relocatable() {
                let ptx = placed
                    .fatbin
                    .images
                    .iter()
                    .filter(|image| image.code.kind == Kind::Ptx);
                coverage.link_ptx_bytes += ptx.map(|image| image.unpacked).max().unwrap_or(0);
                if !coverage.link_inputs.contains(&images) {
                    coverage.link_inputs.push(images);
                }
            }
        }
        coverage
    }

    pub fn new(cpu: Cpu, cuda_major: Option<u16>) -> Self {
        Self {
            builds: HashMap::default(),
            link_inputs: Vec::new(),
            link_ptx_bytes: 0,
            cpu,
            cuda_major,
            later_cubins: Vec::new(),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (build, more) in &other.builds {
            let amount = self.builds.entry(build.clone()).or_default();
            amount.fatbins += more.fatbins;
            amount.kernels += more.kernels;
        }
        self.link_inputs.extend_from_slice(&other.link_inputs);
        self.link_ptx_bytes += other.link_ptx_bytes;
        self.cuda_major = self.cuda_major.max(other.cuda_major);
        self.later_cubins.extend_from_slice(&other.later_cubins);
        if self.cpu == Cpu::Other {
            self.cpu = other.cpu;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.builds.is_empty()
    }

    /// Whether all its code is built for many generations of GPUs, and so is no choice for some.
    pub fn is_meant_for_all(&self) -> bool {
        self.builds.keys().all(Build::is_meant_for_all)
    }

    pub fn codes(&self) -> BTreeSet<Code> {
        self.builds.keys().flat_map(Build::codes).collect()
    }

    /// Whether some code may use the features that the suffix of `promised` stands for.
    pub fn has_features_of(&self, promised: Target) -> bool {
        self.codes().iter().any(|code| {
            let is_enough =
                code.target.variant == promised.variant || code.target.variant == Variant::Specific;
            is_enough && select::usable(*code, promised.sm)
        })
    }

    pub fn describe_images(&self) -> String {
        describe_codes(self.codes())
    }

    /// What the fatbins hold that have nothing for a GPU.
    pub fn describe_images_lacking(&self, gpu: Sm) -> String {
        let lacking = self
            .builds
            .keys()
            .filter(|build| self.load(build, gpu).is_none());
        describe_codes(lacking.flat_map(Build::codes).collect())
    }

    /// Whether the file's major version of CUDA could build for this GPU from its start, or came before it.
    pub fn is_contemporary(&self, gpu: Sm) -> bool {
        let first = Toolkit::all()
            .iter()
            .find(|toolkit| Some(toolkit.version.0) == self.cuda_major);
        first
            .unwrap_or(Toolkit::newest())
            .sms
            .first()
            .is_some_and(|&oldest| oldest <= gpu)
    }

    /// What a GPU loads from a build. Without a cubin, the driver repeats a device link from its inputs.
    fn load(&self, build: &Build, gpu: Sm) -> Option<(Image, Codec)> {
        let own = choose(&build.images, gpu);
        if own.is_some() || !build.is_device_link {
            return own;
        }
        let inputs: Option<Vec<_>> = self
            .link_inputs
            .iter()
            .map(|images| choose(images, gpu))
            .collect();
        let inputs = inputs.filter(|inputs| {
            inputs
                .iter()
                .all(|(image, _)| image.code.kind != Kind::LtoIr)
        })?;
        let ptx = inputs
            .into_iter()
            .filter(|(image, _)| image.code.kind == Kind::Ptx);
        ptx.max_by_key(|(image, codec)| (image.version, *codec))
    }

    /// The builds that are one of several, each for a few generations of GPUs, among which the program chooses.
    fn specialised(&self) -> Vec<&Build> {
        let all: BTreeSet<u32> = self.builds.keys().flat_map(Build::generations).collect();
        let builds = self.builds.keys().map(|build| (build, build.generations()));
        let narrow: Vec<_> = builds
            .filter(|(_, own)| own.len() == 1 || (!own.is_empty() && own.len() * 2 <= all.len()))
            .collect();
        let kinds: BTreeSet<_> = narrow.iter().map(|(_, own)| own).collect();
        let has_rival = |own: &BTreeSet<u32>| kinds.iter().any(|other| other.is_disjoint(own));
        let fatbins = |build: &Build| self.builds[build].fatbins;
        let narrow_fatbins: usize = narrow.iter().map(|(build, _)| fatbins(build)).sum();
        // Where most of a library is built for many generations, the rest was narrowed on purpose.
        let are_exceptions = narrow_fatbins * 3 <= self.builds.keys().map(fatbins).sum();
        let rivals = narrow
            .iter()
            .filter(|(_, own)| has_rival(own) || (are_exceptions && own.len() == 1))
            .map(|(build, _)| *build);
        rivals
            .chain(self.builds.keys().filter(|build| build.is_a_choice()))
            .collect()
    }

    /// The share of the kernels that a GPU has no code for. Those of a specialised build do not count
    /// if another specialised build serves this GPU, since the program then takes that one.
    pub fn share_lacking(&self, gpu: Sm) -> f64 {
        let specialised = self.specialised();
        let has_rival = specialised
            .iter()
            .any(|build| !build.is_on_demand && self.load(build, gpu).is_some());
        let (mut served, mut lacking) = (0, 0);
        for (build, amount) in &self.builds {
            if self.load(build, gpu).is_some() {
                served += amount.kernels;
            } else if !(build.is_a_choice() || (has_rival && specialised.contains(&build))) {
                lacking += amount.kernels;
            }
        }
        lacking as f64 / (served + lacking).max(1) as f64
    }

    /// The major release of CUDA that a cubin is known to be of, which may be later than its file's.
    fn release_of(&self, image: Image) -> Option<u16> {
        let sm = image.code.target.sm;
        // CUDA 13 gave older GPUs the cubin format that came with Blackwell.
        let by_format = (image.version == Version(1, 8) && sm < Sm(100)).then_some(13);
        let by_sample = self
            .later_cubins
            .iter()
            .filter(|(later, _)| *later == sm)
            .map(|(_, major)| *major);
        by_sample
            .chain(by_format)
            .max()
            .filter(|_| image.code.kind == Kind::Cubin)
    }

    fn needs(&self, image: Image, codec: Codec, gpu: Sm) -> Vec<Need> {
        let by_gpu = Driver::for_gpu(gpu).map(|driver| Need {
            driver,
            cause: Cause::Gpu(gpu),
        });
        let by_release = self
            .cuda_major
            .max(self.release_of(image))
            .map(|major| Need {
                driver: Driver::for_cuda_major(major),
                cause: Cause::CudaMajor(major),
            });
        let by_ptx = Need {
            driver: Driver::for_ptx(image.version),
            cause: Cause::Ptx(image.version),
        };
        let by_codec = Need {
            driver: Driver::ZSTD,
            cause: Cause::Zstd,
        };
        let mut needs: Vec<Need> = by_gpu.into_iter().chain(by_release).collect();
        if image.code.kind == Kind::Ptx {
            needs.push(by_ptx);
        }
        // nvJitLink, not the driver, unpacks LTO-IR.
        if codec == Codec::Zstd && image.code.kind != Kind::LtoIr {
            needs.push(by_codec);
        }
        needs
    }

    /// Without a `driver`, one that is new enough is assumed.
    pub fn on(&self, gpu: Sm, driver: Option<Driver>) -> Support {
        let mut support = Support {
            gpu,
            verdict: Verdict::Native,
            answer: Answer::Runs,
            native: 0,
            ptx: 0,
            lto_ir: 0,
            missing: 0,
            blocked: 0,
            loads: BTreeMap::new(),
            needs: Vec::new(),
            weights: Weights::default(),
        };
        let specialised = self.specialised();
        let mut needs = BTreeSet::new();
        // What specialised builds have for this GPU without being built for it.
        let mut fallback = Weights::default();
        // Generated code has a fatbin for each operation, which a few templates can outweigh in kernels.
        let mut by_fatbins = Weights::default();
        for (build, &Amount { fatbins, kernels }) in &self.builds {
            let is_general = !specialised.contains(&build);
            let Some((image, codec)) = self.load(build, gpu) else {
                support.missing += fatbins;
                if is_general {
                    support.weights.add_missing(build.codes(), gpu, kernels);
                    by_fatbins.add_missing(build.codes(), gpu, fatbins as u64);
                } else {
                    fallback.add_missing(build.codes(), gpu, kernels);
                }
                continue;
            };
            let needed = self.needs(image, codec, gpu);
            let is_blocked = needed
                .iter()
                .any(|need| driver.is_some_and(|driver| driver < need.driver));
            needs.extend(needed);
            *support.loads.entry(image.code.to_string()).or_default() += fatbins;

            let is_cubin = image.code.kind == Kind::Cubin;
            if build.is_device_link
                && image.code.kind == Kind::Ptx
                && self.link_ptx_bytes >= SLOW_LINK_BYTES
            {
                support.weights.relinked_bytes = self.link_ptx_bytes;
            }
            let weights = if is_general || is_cubin {
                &mut support.weights
            } else {
                &mut fallback
            };
            let is_sure = build.codes().any(|code| select::surely_usable(code, gpu)) || !is_cubin;
            let (count, weight) = match image.code.kind {
                Kind::Cubin if is_blocked => (&mut support.blocked, &mut weights.blocked_cubins),
                _ if is_blocked => (&mut support.blocked, &mut weights.blocked_jit),
                Kind::Cubin if is_sure => (&mut support.native, &mut weights.native),
                Kind::Cubin => (&mut support.native, &mut weights.unsure),
                Kind::LtoIr => (&mut support.lto_ir, &mut weights.lto_ir),
                _ => (&mut support.ptx, &mut weights.ptx),
            };
            *count += fatbins;
            *weight += kernels;
        }
        if support.weights.total() == 0 {
            support.weights = if fallback.total() == fallback.missing {
                fallback
            } else {
                fallback.without_missing()
            };
        }
        support.needs = needs.into_iter().rev().collect();
        let is_overlooked =
            (by_fatbins.missing - by_fatbins.left_out) * 2 > support.fatbins() as u64;
        support.answer = if is_overlooked || (support.served() == 0 && !self.is_empty()) {
            Answer::Fails
        } else {
            support.weights.answer()
        };
        support.verdict = match support.answer {
            Answer::Fails => Verdict::Fails,
            Answer::Uncertain => Verdict::Partial,
            _ if support.served() < support.fatbins() => Verdict::Partial,
            _ if support.served() > support.native => Verdict::Jit,
            _ => Verdict::Native,
        };
        support
    }

    pub fn on_known_gpus(&self) -> impl Iterator<Item = Support> {
        known_gpus(self.cpu).map(|gpu| self.on(gpu, None))
    }

    /// The oldest driver on which the file is of use to any of `gpus`.
    pub fn least_driver(&self, gpus: impl IntoIterator<Item = Sm>) -> Option<Need> {
        gpus.into_iter()
            .filter_map(|gpu| self.on(gpu, None).least_driver())
            .min()
    }
}

fn describe_codes(codes: BTreeSet<Code>) -> String {
    if codes.is_empty() {
        "no images".into()
    } else {
        cuship_base::first_few(codes, 16)
    }
}

impl Weights {
    fn add_missing(&mut self, codes: impl Iterator<Item = Code>, gpu: Sm, kernels: u64) {
        /// The first GPUs with bfloat16 and asynchronous copies, which many optional kernels are written for.
        const AMPERE: Sm = Sm(80);
        let targets: Vec<_> = codes.map(|code| code.target).collect();
        let Some(oldest) = targets.iter().map(|target| target.sm).min() else {
            // A prune has emptied it, and nothing says what it was for.
            return;
        };
        self.missing += kernels;
        let is_tied = targets
            .iter()
            .all(|target| target.variant != Variant::Plain);
        if gpu < oldest || is_tied {
            self.left_out += kernels;
        }
        if (gpu < oldest && oldest >= AMPERE) || is_tied {
            self.needs_features += kernels;
        }
    }

    fn without_missing(self) -> Self {
        Self {
            missing: 0,
            left_out: 0,
            needs_features: 0,
            ..self
        }
    }

    pub fn total(&self) -> u64 {
        self.native
            + self.unsure
            + self.ptx
            + self.lto_ir
            + self.blocked_cubins
            + self.blocked_jit
            + self.missing
    }

    /// Libraries leave old GPUs out of many kernels on purpose, and do not launch those there. Nobody
    /// leaves out a newer GPU or a driver on purpose, so a smaller share of that is fatal.
    fn answer(&self) -> Answer {
        let is_a_third = |kernels: u64| kernels > 0 && kernels * 3 >= self.total();
        let unusable = self.missing + self.blocked_jit;
        let is_nearly_all = unusable > 0 && unusable * 4 >= self.total() * 3;
        // Libraries that mix cubins and LTO-IR link only the few kernels that are asked for.
        let is_all_lto_ir = self.lto_ir > 0 && self.native + self.unsure == 0;
        if self.blocked_cubins > 0 || is_nearly_all || is_a_third(unusable - self.left_out) {
            Answer::Fails
        } else if is_a_third(self.unsure) {
            Answer::Uncertain
        } else if is_a_third(self.ptx) || is_all_lto_ir || self.relinked_bytes > 0 {
            Answer::SlowFirstStart
        } else {
            Answer::Runs
        }
    }
}

/// JSON's keys can only be text.
mod as_pairs {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Amount, Build, HashMap};

    pub(super) fn serialize<S: Serializer>(
        builds: &HashMap<Build, Amount>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(builds)
    }

    pub(super) fn deserialize<'d, D: Deserializer<'d>>(
        from: D,
    ) -> Result<HashMap<Build, Amount>, D::Error> {
        Vec::deserialize(from).map(HashMap::from_iter)
    }
}
