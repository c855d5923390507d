//! Which flag to advise once a prune is done.

use crate::Report;

pub enum Way {
    Strip,
    DropFiles,
    Zstd,
    /// Prune to a recorded workload.
    Record,
}

pub struct NextSaving {
    pub way: Way,
    /// For [`Way::Record`], all that might go.
    pub bytes: u64,
    /// About what it takes of a package's download.
    pub download: Option<u64>,
}

impl NextSaving {
    /// The largest saving that is left, if it is worth a line.
    pub fn after(report: &Report) -> Option<Self> {
        const SMALLEST: u64 = 1 << 20;
        if !(report.restored.is_empty() && report.errors.is_empty()) {
            return None;
        }
        let saving = |way, bytes, download: u64| {
            (bytes >= SMALLEST.max(report.size_after / 50)).then_some(Self {
                way,
                bytes,
                download: (download > 0).then_some(download),
            })
        };
        let (left, of_download) = (report.leftovers, report.leftovers.of_download);
        let by_flag = [
            saving(Way::Strip, left.symbols, of_download.symbols),
            saving(Way::DropFiles, left.loose_files, of_download.loose_files),
            saving(Way::Zstd, left.compressible, of_download.compressible),
        ];
        let is_environment = report.files.len() > 1 && report.package_size_before.is_none();
        let by_recording = saving(Way::Record, left.nvidia_libraries, 0).filter(|_| is_environment);
        let largest = by_flag
            .into_iter()
            .flatten()
            .max_by_key(|saving| saving.bytes);
        largest.or(by_recording)
    }
}
