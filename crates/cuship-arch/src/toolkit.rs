//! CUDA releases, and the drivers that they need.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use crate::{Error, Gpu, GpuSet, Sm, Target, Variant, jetson};

/// The major and minor number of a CUDA release or of the PTX language.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub u16, pub u16);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl FromStr for Version {
    type Err = Error;

    /// Reads `13`, `13.0` or `13.0.88`.
    fn from_str(text: &str) -> Result<Self, Error> {
        let numbers: Result<Vec<u16>, _> = text.trim().split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok([major]) => Ok(Self(*major, 0)),
            Ok([major, minor, ..]) => Ok(Self(*major, *minor)),
            _ => Err(Error::new(text, "not a version such as 12.8")),
        }
    }
}

/// A branch of NVIDIA's driver: 535 stands for every 535.x.y.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Driver(pub u16);

impl Driver {
    /// The first branch that unpacks zstd images.
    pub const ZSTD: Self = Self(550);

    /// The first branch that compiles this version of PTX.
    pub fn for_ptx(ptx: Version) -> Self {
        Self::first(|toolkit| toolkit.ptx >= ptx)
    }

    /// The first branch that runs machine code from any release with this major number.
    pub fn for_cuda_major(major: u16) -> Self {
        Self::first(|toolkit| toolkit.version.0 >= major)
    }

    /// The first branch that knows this GPU.
    pub fn for_gpu(gpu: Sm) -> Option<Self> {
        let first_toolkit = TOOLKITS.iter().find(|toolkit| toolkit.sms.contains(&gpu))?;
        let exception = Gpu::find(gpu).and_then(|gpu| gpu.first_driver);
        Some(exception.unwrap_or(first_toolkit.driver))
    }

    /// The last branch that knows this GPU. `None` if the newest still does, and for a Jetson.
    pub fn last_for_gpu(gpu: Sm) -> Option<Self> {
        Gpu::find(gpu)?.last_driver
    }

    /// Reads what [`FromStr`] does. If the GPUs are all Jetsons, it also reads their own numbers
    /// (`540.4.0`, `L4T 36.4`, `JetPack 6.2`), as the desktop branch with the same CUDA version.
    pub fn parse_for(text: &str, gpus: &GpuSet) -> Result<Self, Error> {
        if gpus.are_jetsons()
            && let Some(cuda) = jetson::cuda_version(text)?
        {
            return Ok(Self::with_cuda(cuda));
        }
        text.parse()
    }

    /// The branch that came with this CUDA version, as `cuDriverGetVersion` reports it.
    pub fn with_cuda(version: Version) -> Self {
        Self::last(|toolkit| toolkit.version <= version).driver
    }

    /// The newest release whose PTX this branch compiles.
    pub fn toolkit(self) -> &'static Toolkit {
        Self::last(|toolkit| toolkit.driver <= self)
    }

    fn first(wanted: impl Fn(&Toolkit) -> bool) -> Self {
        let past_the_table = Self(Toolkit::newest().driver.0 + 1);
        TOOLKITS
            .iter()
            .find(|toolkit| wanted(toolkit))
            .map_or(past_the_table, |toolkit| toolkit.driver)
    }

    fn last(wanted: impl Fn(&Toolkit) -> bool) -> &'static Toolkit {
        TOOLKITS
            .iter()
            .rfind(|toolkit| wanted(toolkit))
            .unwrap_or(&TOOLKITS[0])
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Driver {
    type Err = Error;

    /// Reads `535`, `R535` or `535.104.05`.
    fn from_str(text: &str) -> Result<Self, Error> {
        const OLDEST_BRANCH: u16 = 300;
        const CUDA_MAJORS: std::ops::Range<u16> = 8..100;
        match text.trim().trim_start_matches(['r', 'R']).parse() {
            Ok(Version(branch, _)) if branch >= OLDEST_BRANCH => Ok(Self(branch)),
            Ok(cuda @ Version(major, _)) if CUDA_MAJORS.contains(&major) => {
                Err(Error::new(text, "this is a CUDA version, not a driver's")
                    .suggest(Some(Self::with_cuda(cuda).to_string())))
            }
            _ => Err(Error::new(
                text,
                "not a driver version such as 535 or 535.104.05",
            )),
        }
    }
}

/// A release of the CUDA toolkit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Toolkit {
    /// The release's number, without its update: 12.8 stands for 12.8.1 too.
    pub version: Version,
    /// The branch that came with it, which is the first to compile its PTX.
    pub driver: Driver,
    /// The version of the PTX language that it writes.
    pub ptx: Version,
    /// What `nvcc --list-gpu-code` prints.
    pub sms: BTreeSet<Sm>,
}

static TOOLKITS: LazyLock<Vec<Toolkit>> = LazyLock::new(|| {
    const VALID: &str = "data/toolkits.txt is well formed";
    let mut sms = BTreeSet::new();
    crate::rows(include_str!("../data/toolkits.txt"))
        .map(|row| {
            let [version, driver, ptx, changes] = row.try_into().expect(VALID);
            for change in changes.split_whitespace() {
                let sm = change[1..].parse().expect(VALID);
                if change.starts_with('+') {
                    sms.insert(sm);
                } else {
                    sms.remove(&sm);
                }
            }
            Toolkit {
                version: version.parse().expect(VALID),
                driver: Driver(driver.parse().expect(VALID)),
                ptx: ptx.parse().expect(VALID),
                sms: sms.clone(),
            }
        })
        .collect()
});

impl Toolkit {
    /// Every known release, oldest first.
    pub fn all() -> &'static [Self] {
        &TOOLKITS
    }

    /// The latest release that this build of cuship knows of.
    pub fn newest() -> &'static Self {
        &TOOLKITS[TOOLKITS.len() - 1]
    }

    /// The release with exactly this number. The error suggests the one before it.
    pub fn find(version: Version) -> Result<&'static Self, Error> {
        let nearest = Driver::last(|toolkit| toolkit.version <= version);
        if nearest.version == version {
            return Ok(nearest);
        }
        Err(Error::new(&version.to_string(), "not a known CUDA release")
            .suggest(Some(nearest.version.to_string())))
    }

    /// Whether its nvcc accepts this target, suffix included.
    pub fn builds(&self, target: Target) -> bool {
        self.sms.contains(&target.sm)
            && match target.variant {
                Variant::Plain => true,
                Variant::Specific => target.sm >= Sm(90) && self.version >= Version(12, 0),
                Variant::Family => target.sm >= Sm(100) && self.version >= Version(12, 9),
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drivers_follow_the_table() {
        assert_eq!(Driver::for_ptx(Version(8, 7)), Driver(570));
        assert_eq!(Driver::for_ptx(Version(8, 5)), Driver(555));
        assert_eq!(Driver::for_cuda_major(12), Driver(525));
        assert_eq!(Driver(565).toolkit().version, Version(12, 6));
        assert!(Driver::for_ptx(Version(99, 0)) > Toolkit::newest().driver);
    }

    #[test]
    fn a_cuda_version_is_not_taken_for_a_driver() {
        assert_eq!("535.104.05".parse(), Ok(Driver(535)));
        assert_eq!("R550".parse(), Ok(Driver(550)));
        assert_eq!(
            "12.2".parse::<Driver>().unwrap_err().nearest.as_deref(),
            Some("535")
        );
    }
}
