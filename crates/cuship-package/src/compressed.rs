//! One compressed file, such as `libx.so.gz`. It is read, and never written.

use cuship_base::{At, Result};

use crate::compression::Compression;
use crate::package::{Job, Processed};
use crate::{Member, Visitor};

const EXTENSIONS: [&str; 9] = ["gz", "bz2", "xz", "zst", "zstd", "lz4", "lz", "lzo", "lzma"];

/// The name that a file has once it is unpacked, without its directory.
pub(crate) fn inner_name(name: &str) -> &str {
    let name = name.rsplit('/').next().unwrap_or(name);
    match name.rsplit_once('.') {
        Some((stem, extension)) if EXTENSIONS.contains(&extension) => stem,
        _ => name,
    }
}

pub(crate) fn process<V: Visitor>(
    data: &[u8],
    compression: Compression,
    job: &Job<V>,
) -> Result<Processed<V::Report>> {
    let contents = job.unpack(data, compression).within("cannot unpack it")?;
    let member = Member {
        name: inner_name(&job.path.to_string_lossy()).to_owned(),
        size: contents.len() as u64,
        download_size: Some(data.len() as u64),
        ..Member::default()
    };
    job.read_only(vec![member], &[&contents])
}
