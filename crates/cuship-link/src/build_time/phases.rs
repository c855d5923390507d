//! What nvcc says of its own time, with `--time` and `--fdevice-time-trace`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// CPU seconds, by name.
pub type Seconds = BTreeMap<String, f64>;

/// Where the CPU time of one compilation went.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Timing {
    /// Of all phases.
    pub seconds: f64,
    /// Such as `cicc` and `ptxas`.
    pub by_phase: Seconds,
    /// What dropping each would save, such as `sm_90`. PTX that several are compiled from has its own
    /// entry, such as `compute_80`.
    pub by_architecture: Seconds,
    /// The cubins that are compiled from each PTX that several share.
    #[serde(skip)]
    pub cubins_of: BTreeMap<String, BTreeSet<String>>,
    /// Optimising and assembling each function, by its mangled name. Empty before CUDA 12.8.
    #[serde(skip)]
    pub by_function: Seconds,
}

struct Row<'r> {
    phase: &'r str,
    input: &'r str,
    architecture: &'r str,
    milliseconds: f64,
}

impl<'r> Row<'r> {
    /// The columns are source, phase, inputs, output, architecture, tool, time and unit.
    fn parse(line: &'r str) -> Option<Self> {
        let columns: Vec<&str> = line.split(" , ").map(str::trim).collect();
        let [_, phase, input, _, architecture, _, time, "ms"] = columns[..] else {
            return None;
        };
        Some(Self {
            phase,
            input,
            architecture,
            milliseconds: time.parse().ok()?,
        })
    }

    /// The host's phases carry the name of an architecture too.
    fn is_for_device(&self) -> bool {
        !self.architecture.is_empty()
            && (["cicc", "ptxas"].contains(&self.phase) || self.phase.contains("(preprocessing"))
    }

    fn phase_name(&self) -> &'r str {
        match self.phase {
            phase if phase.contains("(preprocessing") => "preprocessor",
            phase if phase.contains("(compiling") => "host compiler",
            "cicc" | "ptxas" | "cudafe++" => self.phase,
            _ => "other",
        }
    }
}

impl Timing {
    /// nvcc gives wall times, so they are scaled to add up to `cpu_seconds`.
    pub(super) fn of_phases(table: &str, cpu_seconds: f64) -> Self {
        let rows: Vec<Row> = table.lines().filter_map(Row::parse).collect();
        let scale = cpu_seconds
            / rows
                .iter()
                .map(|row| row.milliseconds)
                .sum::<f64>()
                .max(1.0);
        let compiled_from = |ptx: &str| -> BTreeSet<&str> {
            // With only one virtual architecture, the names of files leave it out.
            let is_from = |row: &&Row| {
                row.input.ends_with(&format!(".{ptx}.ptx")) || !row.input.contains(".compute_")
            };
            rows.iter()
                .filter(|row| row.phase == "ptxas")
                .filter(is_from)
                .map(|row| row.architecture)
                .collect()
        };
        let mut timing = Self {
            seconds: cpu_seconds,
            ..Self::default()
        };
        for row in &rows {
            *timing.by_phase.entry(row.phase_name().into()).or_default() +=
                row.milliseconds * scale;
            if row.is_for_device() {
                let cubins = compiled_from(row.architecture);
                if cubins.len() > 1 && row.phase != "ptxas" {
                    let names = cubins.iter().map(|&cubin| cubin.to_owned()).collect();
                    timing.cubins_of.insert(row.architecture.into(), names);
                }
                let only = cubins
                    .first()
                    .filter(|_| cubins.len() == 1 && row.phase != "ptxas");
                *timing
                    .by_architecture
                    .entry((*only.unwrap_or(&row.architecture)).into())
                    .or_default() += row.milliseconds * scale;
            }
        }
        timing
    }

    pub(super) fn read_trace(&mut self, path: &Path) {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Trace {
            trace_events: Vec<Event>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Event {
            name: String,
            dur: f64,
            args: Subject,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Subject {
            #[serde(alias = "detail")]
            name: String,
        }
        const OF_ONE_FUNCTION: [&str; 3] = [
            "Generating Function IR",
            "OptFunction",
            "Optimizing compilation unit",
        ];
        let trace = cuship_disk::Mapped::open(path)
            .ok()
            .and_then(|text| serde_json::from_slice::<Trace>(&text).ok());
        for event in trace.into_iter().flat_map(|trace| trace.trace_events) {
            if OF_ONE_FUNCTION.contains(&event.name.as_str()) {
                *self.by_function.entry(event.args.name).or_default() += event.dur / 1e6;
            }
        }
    }

    /// The same shares of another total.
    pub(super) fn scaled_to(&self, seconds: f64) -> Self {
        let scale = |all: &Seconds| {
            all.iter()
                .map(|(name, part)| (name.clone(), part * seconds / self.seconds))
                .collect()
        };
        Self {
            seconds,
            by_phase: scale(&self.by_phase),
            by_architecture: scale(&self.by_architecture),
            cubins_of: self.cubins_of.clone(),
            by_function: scale(&self.by_function),
        }
    }

    /// The wall time if `--threads` ran all architectures at once.
    pub fn seconds_with_threads(&self) -> f64 {
        let each = || self.by_architecture.values().copied();
        self.seconds - each().sum::<f64>() + each().fold(0.0, f64::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_counts_for_the_only_cubin_that_is_made_of_it() {
        let table = "a.cu , cudafe++ , a.ii  , a.cpp , compute_90 , nvcc , 1000 , ms
a.cu , cicc ,  a.ii  , a.compute_80.ptx , compute_80 , nvcc , 2000 , ms
a.cu , ptxas , a.compute_80.ptx  , a.cubin , sm_80 , nvcc , 1000 , ms
a.cu , ptxas , a.compute_80.ptx  , a.cubin , sm_86 , nvcc , 1000 , ms
a.cu , cicc ,  a.ii  , a.compute_90.ptx , compute_90 , nvcc , 2000 , ms
a.cu , ptxas , a.compute_90.ptx  , a.cubin , sm_90 , nvcc , 1000 , ms";
        let timing = Timing::of_phases(table, 8.0);
        let expected = [
            ("compute_80", 2.0),
            ("sm_80", 1.0),
            ("sm_86", 1.0),
            ("sm_90", 3.0),
        ];
        assert_eq!(
            timing.by_architecture,
            expected
                .map(|(name, seconds)| (name.to_owned(), seconds))
                .into()
        );
        let cubins = ["sm_80", "sm_86"].map(str::to_owned).into();
        assert_eq!(timing.cubins_of, [("compute_80".to_owned(), cubins)].into());
    }
}
