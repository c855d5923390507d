//! cuship beside its peers, on real inputs.

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::Shell;

use crate::race::Track;

const TORCH: &str = "$SITE/torch/lib/libtorch_cuda.so";

pub(crate) fn run(sh: &Shell, filter: &str) -> Result<()> {
    let track = Track::new(sh)?;
    let prune = |name: &str| format!("cuship prune $STATIC/lib{name}_static.a --gpu H100 -o out");
    let nvprune = |name: &str| format!("nvprune -arch sm_90 $STATIC/lib{name}_static.a -o out");
    let (kernels, list_cubins) = (
        format!("cuship size {TORCH} --by kernel"),
        format!("cuobjdump -lelf {TORCH}"),
    );
    let cusparse = "$SITE/nvidia/cu13/lib/libcusparse.so.12";
    // The warm-up runs this. A prune leaves only the PTX that an H100 would compile.
    let old_curand = "test -e old || { unzip -qj $WHEELS/../cuda-11/*.whl '*/libcurand.so.10' -d old; cuship prune old/* --gpu H100 -o old/ptx.so; (cd old; $TOOLKITS/cuobjdump-12.2/bin/cuobjdump -xptx all ptx.so) || exit 2; }";
    let ptxas = "$TOOLKITS/cuda-12.8/bin/ptxas";
    let precompile = |cache: &str| {
        format!(
            "{old_curand}; cuship precompile old/libcurand.so.10 --gpu H100 --min-driver 525 --ptxas {ptxas} {cache} -o out"
        )
    };
    let cases = [
        (
            "precompile cuRAND 10.2, beside bare ptxas",
            3,
            precompile("--no-cache"),
            format!(
                "{old_curand}; ls -S old/*.ptx | xargs -P $(nproc) -I@ {ptxas} -arch=sm_90 @ -o @.cubin"
            ),
        ),
        (
            "precompile cuRAND 10.2 again, beside the first time",
            1,
            precompile("--cache cubins"),
            precompile("--no-cache"),
        ),
        (
            "prune --strip libtorch_cpu.so, beside GNU strip",
            9,
            "cuship prune $SITE/torch/lib/libtorch_cpu.so --strip -o out".into(),
            "strip $SITE/torch/lib/libtorch_cpu.so -o out".into(),
        ),
        (
            "prune libcusparse_static.a, beside nvprune",
            9,
            prune("cusparse"),
            nvprune("cusparse"),
        ),
        (
            "prune libcublasLt_static.a, beside nvprune",
            9,
            prune("cublasLt"),
            nvprune("cublasLt"),
        ),
        (
            "prune libcublasLt_static.a, beside `cp` of the result",
            9,
            prune("cublasLt"),
            format!(
                "test -e kept || {{ {}; mv out kept; }}; cp kept out",
                prune("cublasLt")
            ),
        ),
        (
            "prune `torch` and `nvidia`, beside `cp -r` of the result",
            5,
            "cuship prune $SITE/{torch,nvidia} --gpu H100 -o out".into(),
            "test -e site || cuship prune $SITE/{torch,nvidia} --gpu H100 -o site; cp -r site out"
                .into(),
        ),
        (
            "prune the torch wheel, beside `wheel unpack` and `pack`",
            1,
            "cuship prune $WHEELS/torch-* --gpu H100 -o out/".into(),
            "wheel unpack $WHEELS/torch-* -d out; wheel pack out/* -d out".into(),
        ),
        (
            "fit xgboost for Windows, beside zstd on its device code and three runs of zip",
            1,
            "cuship fit $WHEELS/../xgboost/*.whl --min-driver 550 -o out/".into(),
            "test -e xgboost || unzip -q $WHEELS/../xgboost/*.whl -d xgboost
            cuship recompress xgboost --compress zstd --level 19 -o out; for n in 1 2 3; do zip -qr out/$n.zip out/xgboost; done".into(),
        ),
        (
            "compat libtorch_cuda.so, beside `cuobjdump -lelf`",
            3,
            format!("cuship compat {TORCH}"),
            list_cubins.clone(),
        ),
        (
            "compat libtorch_cuda.so for an H100, beside `cuobjdump -lelf`",
            3,
            format!("cuship compat {TORCH} --gpu H100"),
            list_cubins.clone(),
        ),
        (
            "doctor on `torch` and `nvidia`, beside size --by kernel",
            3,
            "cuship doctor $SITE/{torch,nvidia} --gpu H100 --driver 580".into(),
            "cuship size $SITE/{torch,nvidia} --by kernel".into(),
        ),
        (
            "size --by arch libtorch_cuda.so, beside `cuobjdump -lelf`",
            3,
            format!("cuship size {TORCH} --by arch"),
            list_cubins,
        ),
        (
            "size --by kernel libcusparse.so.12, beside cubloaty",
            3,
            format!("cuship size {cusparse} --by kernel"),
            format!("cubloaty {cusparse}"),
        ),
        (
            "size --by kernel libtorch_cuda.so, beside only unpacking it",
            5,
            kernels.clone(),
            format!("$ROOT/target/release/examples/unpack {TORCH}"),
        ),
        (
            "check libtorch_cuda.so, beside size --by kernel",
            5,
            format!("cuship check {TORCH}"),
            kernels,
        ),
    ];
    println!(
        "| benchmark | cuship | peer | peer / cuship | cuship's memory |\n|---|--:|--:|--:|--:|"
    );
    for (name, runs, ours, theirs) in cases.iter().filter(|case| case.0.contains(filter)) {
        let [ours, theirs] = track.race([ours, theirs], *runs)?;
        let (time, peer_time) = (ours.median_seconds, theirs.median_seconds);
        println!(
            "| {name} | {time:.3} s | {peer_time:.3} s | {:.2} | {} MiB |",
            peer_time / time,
            ours.memory
        );
    }
    if "image".contains(filter) {
        crate::bench_image::run(&track)?;
    }
    if "build-time".contains(filter) {
        crate::bench_build_time::run(&track)?;
    }
    if "link bench".contains(filter) {
        linkers_beside_hyperfine(&track)?;
    }
    Ok(())
}

fn linkers_beside_hyperfine(track: &Track) -> Result<()> {
    let link = "c++ -shared -Wl,--whole-archive $STATIC/libcu{sparse,blas}_static.a -Wl,--no-whole-archive -o";
    let size = track.output(&format!("mkdir link; cd link; printf 'rule link\\n  command = %s $out\\nbuild libbig.so: link build.ninja\\n' \"$(echo {link})\" > build.ninja; ninja > /dev/null; du -m libbig.so"))?;
    let ours: Value = serde_json::from_str(
        &track
            .output("cuship link bench link --linker bfd,gold,lld,mold --runs 15 --format json")?,
    )?;
    let hyperfine = format!(
        "hyperfine -N -w 1 -r 15 -p 'rm -f out' -L linker bfd,gold,lld,mold \"$(echo {link}) out -fuse-ld={{linker}}\" --export-json times.json >&2; cat times.json"
    );
    let theirs: Value = serde_json::from_str(&track.output(&hyperfine)?)?;
    let median = |index: usize| {
        theirs["results"][index]["median"]
            .as_f64()
            .context("hyperfine gave no time")
    };
    println!(
        "\nA link of {} MiB:\n\n| linker | speed-up by `link bench` | by hyperfine |\n|---|--:|--:|",
        size.split('\t').next().unwrap_or_default()
    );
    for (index, linker) in ["bfd", "gold", "lld", "mold"].iter().enumerate() {
        let speed_up = ours["links"][0]["trials"][index]["speed_up"]
            .as_f64()
            .with_context(|| format!("{linker} failed"))?;
        println!(
            "| {linker} | {speed_up:.2} | {:.2} |",
            median(0)? / median(index)?
        );
    }
    Ok(())
}
