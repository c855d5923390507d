//! Estimates: what a part of a file costs in the download of its wheel, and what zstd would save.

use cuship_arch::Kind;
use cuship_fatbin::Codec;

use crate::file::{File, Image};

/// Bytes of a file, with their codec if they are device code.
pub type Piece = (u64, Option<Codec>);

/// A guess at a deflated size, in hundredths of a byte. Only the proportions matter.
pub fn weight(bytes: u64, codec: Option<Codec>) -> u64 {
    let percent_left = match codec {
        Some(Codec::Zstd | Codec::Unknown) => 98,
        Some(Codec::Lz4) => 75,
        Some(_) => 20,
        None => 30,
    };
    bytes * percent_left
}

/// All the bytes of a file. The last piece is all that is not device code.
pub fn pieces(file: &File) -> Vec<Piece> {
    let mut pieces: Vec<Piece> = file.images().map(Image::piece).collect();
    let in_images: u64 = pieces.iter().map(|(bytes, _)| bytes).sum();
    pieces.push((file.size.saturating_sub(in_images), None));
    pieces
}

fn total_weight(pieces: &[Piece]) -> f64 {
    pieces
        .iter()
        .map(|&(bytes, codec)| weight(bytes, codec) as f64)
        .sum()
}

/// Shares a file's download out among its bytes.
pub struct DownloadShares {
    per_weight: f64,
    per_byte_of_code: f64,
}

impl DownloadShares {
    /// `None` unless the file lies in a zip file.
    pub fn of(file: &File) -> Option<Self> {
        let download = file.download_size? as f64;
        let pieces = pieces(file);
        let per_weight = download / total_weight(&pieces).max(1.0);
        let code = &pieces[..pieces.len() - 1];
        let code_bytes: u64 = code.iter().map(|(bytes, _)| bytes).sum();
        Some(Self {
            per_weight,
            per_byte_of_code: per_weight * total_weight(code) / code_bytes.max(1) as f64,
        })
    }

    pub fn of_device_code(&self, bytes: u64) -> u64 {
        (bytes as f64 * self.per_byte_of_code) as u64
    }

    pub fn sum(&self, pieces: &[Piece]) -> u64 {
        (total_weight(pieces) * self.per_weight).round() as u64
    }
}

impl Image {
    pub fn piece(&self) -> Piece {
        (self.stored, Some(self.codec))
    }
}

/// By typical ratios; `recompress --dry-run` measures it.
pub fn zstd_saving(image: &Image) -> u64 {
    match (image.code.kind, image.codec) {
        (Kind::Cubin | Kind::Ptx, Codec::None) => image.stored / 5 * 4,
        (Kind::Cubin | Kind::Ptx, Codec::Lz4) => image.stored / 2,
        _ => 0,
    }
}
