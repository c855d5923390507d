//! What `cuship build-time` predicts for LightGBM, beside real rebuilds.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::race::Track;

/// LightGBM sets its own architectures, so its CMakeLists.txt is made to take ours.
const CONFIGURE: &str = r#"python3 -m pip download --quiet --no-deps --no-binary lightgbm lightgbm==4.5.0
    tar xf lightgbm-4.5.0.tar.gz
    sed -i 's/CUDA_ARCHITECTURES ${CUDA_ARCHS}/CUDA_ARCHITECTURES "${CHOSEN}"/' lightgbm-4.5.0/CMakeLists.txt
    export CUDACXX=$TOOLKITS/cuda-12.8/bin/nvcc
    configure() { cmake -S lightgbm-4.5.0 -B $1 -G Ninja -DUSE_CUDA=ON -DBUILD_CLI=OFF -DCHOSEN=$2; }
    configure all '75-real;80-real;90'; configure fewer '80-real;90'"#;
const LIST_UNITS: &str = r"ninja -C all -t targets all | grep -o '^[^:]*\.cu\.o'";
const CHANGE: &str = "drop sm_75";
const ROUNDS: usize = 3;

pub(crate) fn run(track: &Track) -> Result<()> {
    track.output(CONFIGURE)?;
    let units = track.output(LIST_UNITS)?;
    println!(
        "\n| build | without sm_75 | real saving | predicted | error | the analysis, of the build |\n|--:|--:|--:|--:|--:|--:|"
    );
    for _ in 0..ROUNDS {
        let (all, fewer) = build_both(track, &units)?;
        let analysis = track.cpu_seconds("cuship build-time all --format json > report.json")?;
        let predicted = predicted_saving(&track.output("cat report.json")?)?;
        let real = all - fewer;
        println!(
            "| {all:.0} s | {fewer:.0} s | {real:.0} s | {predicted:.0} s | {:+.0}% | {:.0}% |",
            (predicted / real - 1.0) * 100.0,
            analysis / all * 100.0
        );
    }
    Ok(())
}

/// The CPU time of each build. A shared machine's speed can drift by as much as an architecture
/// costs, so the two compile each unit at the same moment.
fn build_both(track: &Track, units: &str) -> Result<(f64, f64)> {
    track.output("ninja -C all clean; ninja -C fewer clean")?;
    let (mut all, mut fewer) = (0.0, 0.0);
    for unit in units.lines() {
        let compile = |build: &str| track.cpu_seconds(&format!("ninja -C {build} {unit}"));
        let (with, without) = rayon::join(|| compile("all"), || compile("fewer"));
        all += with?;
        fewer += without?;
    }
    Ok((all, fewer))
}

fn predicted_saving(report: &str) -> Result<f64> {
    let report: Value = serde_json::from_str(report)?;
    let mut changes = report["changes"].as_array().into_iter().flatten();
    changes
        .find(|change| change["name"] == CHANGE)
        .and_then(|change| change["seconds"].as_f64())
        .with_context(|| format!("the report has no `{CHANGE}`"))
}
