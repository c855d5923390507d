//! `cuship arch`.

use anyhow::Result;
use cuship_arch::select::FUTURE_GPU;
use cuship_arch::{ArchList, Dialect, Gpu, Kind, Sm, Toolkit, Version};
use cuship_binary::Cpu;
use cuship_inventory::gpus::{describe, known_gpus};
use serde_json::json;

use super::Outcome;
use crate::machine;
use crate::render::{self, Cell, Format, Table, formats};

/// Pascal. Older GPUs get a row only if the list names them.
const OLDEST_COMMON_GPU: Sm = Sm(60);

#[derive(Clone, Copy, clap::ValueEnum)]
enum InputDialect {
    #[value(alias = "rapids")]
    Cmake,
    #[value(alias = "pytorch")]
    Torch,
    Findcuda,
    Nvcc,
}

impl From<InputDialect> for Dialect {
    fn from(dialect: InputDialect) -> Self {
        match dialect {
            InputDialect::Cmake => Self::Cmake,
            InputDialect::Torch => Self::Torch,
            InputDialect::Findcuda => Self::FindCuda,
            InputDialect::Nvcc => Self::Nvcc,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OutputDialect {
    Cmake,
    Nvcc,
    #[value(alias = "pytorch")]
    Torch,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Ptx {
    Newest,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  cuship arch '70;80' --ptx newest --to cmake\n  cuship arch RAPIDS --toolkit 13.0\n  cuship arch '-gencode arch=compute_80,code=sm_80' --to torch"
)]
pub(crate) struct Args {
    /// A CMake, torch or FindCUDA list, nvcc's flags, or GPU names
    #[arg(value_name = "LIST", allow_hyphen_values = true)]
    list: String,
    /// More of the list, if it was not quoted
    #[arg(value_name = "MORE", hide = true)]
    more: Vec<String>,
    /// The dialect of the list, for words that dialects disagree on
    #[arg(long, value_name = "DIALECT", ignore_case = true)]
    from: Option<InputDialect>,
    /// Print the list in this dialect, as one bare line
    #[arg(long, value_name = "DIALECT", ignore_case = true)]
    to: Option<OutputDialect>,
    /// Expand keywords for this CUDA release, and refuse what it cannot build; `none` for neither [default: the nvcc at hand]
    #[arg(long, value_name = "VERSION")]
    toolkit: Option<String>,
    /// Cubins for every target, and PTX for the newest and wherever a GPU has nothing else
    #[arg(long, ignore_case = true)]
    ptx: Option<Ptx>,
    /// How to print the report
    #[arg(long, default_value = "table", ignore_case = true, value_parser = formats(&[]))]
    format: Format,
}

/// Reads the `--arch` of another command. Only keywords such as `all-major` need the nvcc at hand.
pub(super) fn parse_list(text: &str) -> Result<ArchList, cuship_arch::Error> {
    let parse = |toolkit| ArchList::parse(text, None, toolkit, &machine::gpus);
    parse(None).or_else(|_| parse(local_toolkit()))
}

/// `None` also for an nvcc that is newer than the tables, which then cannot judge a list.
fn local_toolkit() -> Option<&'static Toolkit> {
    Toolkit::find(cuship_jit_build::Nvcc::find()?.version).ok()
}

fn toolkit(text: &str) -> Result<Option<&'static Toolkit>> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    let (version, newest): (Version, _) = (text.parse()?, Toolkit::newest());
    if version > newest.version && version.0 <= newest.version.0 + 1 {
        render::warning(format!(
            "CUDA {version} is newer than cuship's tables, so those of {} apply",
            newest.version
        ));
        return Ok(Some(newest));
    }
    Ok(Some(Toolkit::find(version)?))
}

impl Args {
    pub(super) fn run(self) -> Result<Outcome> {
        let toolkit = match &self.toolkit {
            Some(text) => toolkit(text)?,
            None => local_toolkit(),
        };
        let from = self.from.map(Dialect::from);
        let text = [&[self.list], &self.more[..]].concat().join(" ");
        let list = ArchList::parse(&text, from, toolkit, &machine::gpus)?;
        let (list, mut warnings) = if self.ptx.is_some() {
            list.with_newest_ptx()
        } else {
            (list, Vec::new())
        };
        let [cmake, nvcc, torch] = [list.to_cmake(), list.to_nvcc(), list.to_torch()];
        let chosen = self.to.map(|to| match to {
            OutputDialect::Cmake => &cmake,
            OutputDialect::Nvcc => &nvcc,
            OutputDialect::Torch => &torch,
        });
        if let Some(written) = chosen {
            warnings.extend_from_slice(&written.warnings);
        }
        warnings.iter().for_each(render::warning);
        if let Some(written) = chosen
            && self.format != Format::Json
        {
            return render::print(&format!("{}\n", written.text)).map(|()| Outcome::Fine);
        }

        let named = |gpu: &_| list.codes().iter().any(|code| code.target.sm == *gpu);
        let common = |gpu: &_| {
            *gpu == FUTURE_GPU
                || Gpu::find(*gpu).is_some_and(|gpu| !gpu.tegra && gpu.sm >= OLDEST_COMMON_GPU)
        };
        let gpus: Vec<_> = known_gpus(Cpu::Other)
            .filter(|gpu| named(gpu) || common(gpu))
            .map(|gpu| (gpu, list.loaded_by(gpu)))
            .collect();
        let data = json!({
            "cmake": cmake.text, "nvcc": nvcc.text, "torch": torch.text,
            "toolkit": toolkit.map(|toolkit| toolkit.version),
            "images": list.codes(),
            "gpus": gpus.iter().map(|(gpu, code)| json!({ "gpu": gpu, "loads": code })).collect::<Vec<_>>(),
            "warnings": warnings,
        });
        render::report(self.format, &data, |document| {
            document.paragraph(format!("cmake: {}", cmake.text));
            document.line(format!("torch: {}", torch.text));
            document.line(format!("nvcc:  {}", nvcc.text));
            if let Some(toolkit) = toolkit {
                document.line(format!("for CUDA {}", toolkit.version));
            }
            let mut table = Table::new(["GPU", "RUNS", "LOADS"]);
            for (gpu, code) in gpus {
                let runs = match code {
                    Some(code) if code.kind == Kind::Cubin => "native",
                    Some(_) => "JIT",
                    None => "no",
                };
                table.row([
                    Cell::text(describe(gpu)),
                    Cell::text(runs),
                    code.map_or(Cell::Empty, Cell::text),
                ]);
            }
            document.table(table);
        })?;
        Ok(Outcome::Fine)
    }
}
