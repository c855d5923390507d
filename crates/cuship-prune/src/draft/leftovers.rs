//! What other flags could still save.

use cuship_base::file_name;
use cuship_binary::{Format, is_strippable};
use cuship_elf::Elf;
use cuship_inventory::File;
use cuship_inventory::estimates::zstd_saving;
use cuship_inventory::libraries::is_nvidias;
use serde::Serialize;

use super::images::ImagePlan;
use crate::policy::Policy;

/// Bytes that are still in the output.
#[derive(Debug, Clone, Copy, Default, Serialize, serde::Deserialize)]
pub struct Leftovers {
    /// Host symbols and debug information.
    pub symbols: u64,
    /// Loose files of device code that no kept GPU can load.
    pub loose_files: u64,
    /// About what storing the images with zstd would save.
    pub compressible: u64,
    /// NVIDIA's shared libraries, of which a workload uses only some.
    pub nvidia_libraries: u64,
    pub of_download: OfDownload,
}

/// About what the leftovers take of a wheel's download.
#[derive(Debug, Clone, Copy, Default, Serialize, serde::Deserialize)]
#[serde(into = "[u64; 3]", from = "[u64; 3]")]
pub struct OfDownload {
    pub symbols: u64,
    pub loose_files: u64,
    pub compressible: u64,
}

impl From<[u64; 3]> for OfDownload {
    fn from([symbols, loose_files, compressible]: [u64; 3]) -> Self {
        Self {
            symbols,
            loose_files,
            compressible,
        }
    }
}

impl From<OfDownload> for [u64; 3] {
    fn from(shares: OfDownload) -> Self {
        [shares.symbols, shares.loose_files, shares.compressible]
    }
}

impl Leftovers {
    pub(super) fn add_compressible(&mut self, plan: &ImagePlan) {
        let editable = plan
            .fatbins
            .iter()
            .filter(|fatbin| fatbin.placed.section.is_editable(plan.file.format));
        let kept = editable
            .flat_map(|fatbin| fatbin.wanted_steps())
            .filter(|step| step.reason.keeps());
        self.compressible = kept.map(|step| zstd_saving(step.image)).sum();
    }

    pub(super) fn add_host_side(
        &mut self,
        file: &File,
        elf: Option<&Elf>,
        size_after: u64,
        policy: &Policy,
    ) {
        /// Symbols deflate to about a fifth.
        const SYMBOL_RATIO: u64 = 5;
        if file.format == Format::SharedLibrary
            && is_nvidias(file_name(&file.name))
            && policy.usage.is_none()
        {
            self.nvidia_libraries = size_after;
        }
        if let Some(elf) = elf.filter(|_| !policy.strip) {
            let symbols = elf
                .sections
                .iter()
                .filter(|section| is_strippable(&elf.name(section)));
            self.symbols = symbols.map(|section| elf.file_size(section)).sum();
        }
        let share = |bytes: u64| {
            (file.download_size.unwrap_or(0) as f64 * bytes as f64 / file.size.max(1) as f64) as u64
        };
        self.of_download.symbols = share(self.symbols).min(self.symbols / SYMBOL_RATIO);
        self.of_download.loose_files = share(self.loose_files);
    }
}

impl std::ops::AddAssign for Leftovers {
    fn add_assign(&mut self, other: Self) {
        self.symbols += other.symbols;
        self.loose_files += other.loose_files;
        self.compressible += other.compressible;
        self.nvidia_libraries += other.nvidia_libraries;
        self.of_download.symbols += other.of_download.symbols;
        self.of_download.loose_files += other.of_download.loose_files;
        self.of_download.compressible += other.of_download.compressible;
    }
}
