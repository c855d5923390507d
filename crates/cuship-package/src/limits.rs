//! Bounds on the size of an input.

use std::sync::atomic::{AtomicU64, Ordering};

use cuship_base::{ErrorKind, Result};

/// Bounds on what a package may ask of the machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// The total size of a package's members, with those of the packages inside it.
    pub unpacked_size: u64,
    /// How many files a package or tree may hold.
    pub members: u64,
    /// How many packages are opened one inside another. The input itself is always opened.
    pub depth: u8,
    /// How many times its own size a layer of a container image may unpack to, after its first GiB.
    pub expansion: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            unpacked_size: 64 << 30,
            members: 2_000_000,
            depth: 4,
            expansion: 100,
        }
    }
}

impl Limits {
    pub fn check_depth(&self, depth: usize) -> Result<()> {
        if depth > self.depth.into() {
            return Err(ErrorKind::LimitExceeded.because(format!(
                "packages nest more than {} deep; --max-depth raises the limit",
                self.depth
            )));
        }
        Ok(())
    }

    /// A bomb is thus stopped long before it reaches `unpacked_size`.
    pub fn check_expansion(&self, packed: u64, unpacked: u64) -> Result<()> {
        const ALLOWANCE: u64 = 1 << 30;
        if unpacked.saturating_sub(ALLOWANCE) > packed.saturating_mul(self.expansion) {
            return Err(ErrorKind::LimitExceeded.because(format!(
                "it unpacks to more than {} times its size, as a decompression bomb does (--max-expansion raises the limit)",
                self.expansion
            )));
        }
        Ok(())
    }

    pub fn check_members(&self, members: usize) -> Result<()> {
        if members as u64 > self.members {
            return Err(ErrorKind::LimitExceeded.because(format!(
                "it has more than {} members (--max-members raises the limit)",
                self.members
            )));
        }
        Ok(())
    }

    pub fn check_unpacked_size(&self, size: u64) -> Result<()> {
        if size > self.unpacked_size {
            return Err(ErrorKind::LimitExceeded.because(format!(
                "it unpacks to more than {} bytes (--max-unpacked-size raises the limit)",
                self.unpacked_size
            )));
        }
        Ok(())
    }
}

/// What one package and all the packages inside it have used of the limits.
pub struct Budget {
    pub limits: Limits,
    unpacked_size: AtomicU64,
    members: AtomicU64,
}

impl Budget {
    /// `members` is the number of files in the tree that holds the package.
    pub fn new(limits: Limits, members: usize) -> Self {
        Self {
            limits,
            unpacked_size: AtomicU64::new(0),
            members: AtomicU64::new(members as u64),
        }
    }

    /// One that starts from what this has used, and leaves it as it is.
    pub fn fork(&self) -> Self {
        let [unpacked_size, members] =
            [&self.unpacked_size, &self.members].map(|used| used.load(Ordering::Relaxed).into());
        Self {
            limits: self.limits,
            unpacked_size,
            members,
        }
    }

    pub fn add_members(&self, count: u64) -> Result<()> {
        self.limits
            .check_members(add(&self.members, count) as usize)
    }

    pub fn add_unpacked(&self, size: u64) -> Result<()> {
        self.limits
            .check_unpacked_size(add(&self.unpacked_size, size))
    }

    pub fn unpacked_left(&self) -> u64 {
        let used = self.unpacked_size.load(Ordering::Relaxed);
        self.limits.unpacked_size.saturating_sub(used)
    }
}

/// Returns the new total. One that overflows is past any limit, so the reading ends.
fn add(total: &AtomicU64, amount: u64) -> u64 {
    total
        .fetch_add(amount, Ordering::Relaxed)
        .saturating_add(amount)
}
