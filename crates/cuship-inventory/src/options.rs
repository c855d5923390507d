//! What to read, how deeply, and within which bounds.

use std::sync::{Arc, Mutex};

use cuship_arch::Sm;
use cuship_base::Progress;
use cuship_fatbin::Unpacker;
use cuship_image::ImageOptions;
use cuship_package::Limits;
use rayon::prelude::*;

use crate::patterns::Patterns;

/// Which images to unpack.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Depth {
    /// As `Headers`, and without the sizes of the host's sections. That is all that a prune needs.
    Fatbins,
    /// None, but for very small ones, to tell whether they hold any function.
    Headers,
    /// Enough to name and to weigh the kernels that one of these GPUs has no cubin for.
    MissingOn(Vec<Sm>),
    /// All, for their functions.
    Kernels,
    /// As `Kernels`, and their code can be compared.
    Code,
}

impl Depth {
    pub fn is_whole(&self) -> bool {
        matches!(self, Self::Kernels | Self::Code)
    }
}

/// What to read, and within which bounds.
#[derive(Clone)]
pub struct ReadOptions {
    /// The files to leave out.
    pub exclude: Patterns,
    /// What a package or tree may ask of the machine.
    pub limits: Limits,
    /// The size that one image may unpack to.
    pub max_image_size: u64,
    /// Who is told how far the work has come.
    pub progress: Arc<dyn Progress>,
    /// How container images are chosen and reached.
    pub images: ImageOptions,
    /// Whether to hash binaries at any depth, so that identical ones can be told.
    pub tells_copies: bool,
    /// Whether to list what each linked file defines and refers to.
    pub reads_symbols: bool,
    /// All the settings that decide what is derived from a binary. With them, the layer cache may stand in for reading one.
    pub purpose_in_cache: Option<String>,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            exclude: Patterns::default(),
            limits: Limits::default(),
            max_image_size: 1 << 30,
            progress: Arc::new(()),
            tells_copies: false,
            reads_symbols: false,
            purpose_in_cache: None,
            images: ImageOptions::default(),
        }
    }
}

impl ReadOptions {
    /// Maps `items` in parallel and in order. Each thread keeps one unpacker, and so one warm buffer.
    pub fn with_unpackers<T: Sync, R: Send>(
        &self,
        items: &[T],
        work: impl Fn(&mut Unpacker, &T) -> R + Sync,
    ) -> Vec<R> {
        let idle = Mutex::new(Vec::new());
        let run = |item: &T| {
            let mut unpacker = idle
                .lock()
                .ok()
                .and_then(|mut idle| idle.pop())
                .unwrap_or_else(|| Unpacker::new(self.max_image_size));
            let result = work(&mut unpacker, item);
            if let Ok(mut idle) = idle.lock() {
                idle.push(unpacker);
            }
            result
        };
        items.par_iter().with_max_len(16).map(run).collect()
    }
}
