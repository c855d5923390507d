//! Reading an unpacked image of either kind.

use cuship_arch::Kind;

use crate::{Contents, Entry, Error, cubin, ptx};

impl<'a> Contents<'a> {
    /// Reads `image`, which was unpacked from `entry`.
    pub fn of(entry: &Entry, image: &'a [u8]) -> Result<Self, Error> {
        match entry.code.kind {
            Kind::Ptx => Ok(ptx::contents(image)),
            _ => cubin::contents(image).map_err(|error| {
                Error::in_cubin(
                    entry.offset,
                    format!("in the {} image: {error}", entry.code),
                    error,
                )
            }),
        }
    }
}
