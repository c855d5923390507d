//! Links CUDA kernels from LTO fragments at run time.
//!
//! `cuship jit build` compiles each variant of each fragment once, into a [`Pack`]. A [`Library`]
//! links the combination that a [`Request`] names, caches the result, and gives a [`Kernel`].
//!
//! ```no_run
//! use cuship_jit::{Arg, Launch, Library, Pack, Request};
//!
//! # fn main() -> Result<(), cuship_jit::Error> {
//! let library = Library::new(Pack::open("distance.pack")?);
//! let kernel = library.kernel(&Request::new("scan").with("metric", "l2"))?;
//! let (rows, count) = (0_u64, 1000_i32);
//! // SAFETY: `rows` must be a device pointer to `count` rows.
//! unsafe { kernel.launch(&Launch::new([4, 1, 1], [256, 1, 1]), &[Arg::new(&rows), Arg::new(&count)]) }
//! # }
//! ```
//!
//! No CUDA library is linked. The driver, nvJitLink and NVRTC are loaded when they are first needed.

// This is the one crate whose Rust API is promised.
#![warn(missing_docs)]

mod background;
mod c_abi;
mod cache;
mod combinations;
mod cuda;
mod exit;
mod kernel;
mod library;
mod linking;
mod pack;
mod request;

use cuship_pack::digest;

pub use cache::{Cache, CacheEntry};
pub use cuda::driver::{driver_version, installed_gpus};
pub use cuship_arch::{Sm, Target, Version};
pub use kernel::{Arg, Kernel, Launch, Variable};
pub use library::Library;
pub use pack::{Fragment, Index, KernelSpec, Pack, Parameters, Slot};
pub use request::Request;

/// What went wrong. The numbers are the status codes of the C ABI.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A pack is missing, damaged or too new.
    Pack = 1,
    /// The pack has no such kernel, slot or value, or the arguments do not fit the kernel.
    Request = 2,
    /// The driver, nvJitLink or NVRTC is missing or too old.
    MissingLibrary = 3,
    /// NVRTC refused the source that was given for a slot.
    Compile = 4,
    /// nvJitLink refused the fragments, or they do not define the kernel.
    Link = 5,
    /// The CUDA driver failed a call, such as loading or launching a kernel.
    Driver = 6,
    /// A cache that was to be filled or cleared could not be written.
    Cache = 7,
    /// A bug in this library, such as a panic that the C ABI caught.
    Internal = 8,
}

/// A failure, with a message that includes the log of the compiler or linker where there is one.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// The driver's status, or 0.
    status: i32,
}

impl Error {
    /// The class of failure, for a caller that handles them differently.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    fn blames_the_cubin(&self) -> bool {
        /// An invalid image, no binary for the GPU, an invalid source, and no such kernel.
        const BAD_CUBIN: [i32; 4] = [200, 209, 300, 500];
        self.kind == ErrorKind::Link || BAD_CUBIN.contains(&self.status)
    }
}

impl ErrorKind {
    fn because(self, message: impl ToString) -> Error {
        Error {
            kind: self,
            status: 0,
            message: message.to_string(),
        }
    }
}

type Digest = [u8; 32];

fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
