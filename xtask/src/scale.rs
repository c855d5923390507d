//! Whether time and memory stay in proportion at ten times the usual input.

use std::fmt::Write;

use anyhow::Result;
use xshell::Shell;

use crate::race::Track;

/// Assembly for `count` fatbins, each with a wrapper and three images of `size` bytes.
fn library(count: usize, size: usize) -> String {
    let entries = [80, 90, 100]
        .map(|sm| {
            format!(".short 2, 0x101\n.long 64\n.quad {size}, 0\n.long 0, {sm}\n.zero 32\n.fill {size}, 1, {sm}\n")
        })
        .concat();
    let mut text = String::from(".section .note.GNU-stack\n");
    for _ in 0..count {
        let fatbin = format!(
            ".section .nv_fatbin,\"a\"\n.p2align 3\n1: .long 0xBA55ED50\n.short 1, 16\n.quad {}\n{entries}",
            3 * (64 + size)
        );
        let _ = write!(
            text,
            "{fatbin}.section .nvFatBinSegment,\"aw\"\n.p2align 3\n.long 0x466243b1, 1\n.quad 1b, 0\n"
        );
    }
    text
}

pub(crate) fn run(sh: &Shell) -> Result<()> {
    let track = Track::new(sh)?;
    let (scratch, fixture) = (
        track.scratch.path(),
        sh.read_binary_file("fixtures/fill.fatbin")?,
    );
    println!(
        "| input | command | usual | ten times | ratio | memory at ten times |\n|---|---|--:|--:|--:|--:|"
    );
    for (name, shape) in [
        ("a library of 4.1 GiB", Some((140, 1 << 20))),
        ("200,000 fatbins", Some((20_000, 512))),
        ("400,000 files", None),
    ] {
        for (input, factor) in [("usual", 1), ("large", 10)] {
            if let Some((count, size)) = shape {
                sh.write_file(scratch.join("input.s"), library(count * factor, size))?;
                track.output(&format!("rm -f {input}; as input.s -o input.o; cuship link headroom --script last.ld; cc -shared input.o -Wl,-T,last.ld -o {input}; rm input.o"))?;
                continue;
            }
            sh.remove_path(scratch.join(input))?;
            for file in 0..40_000 * factor {
                sh.write_file(
                    scratch.join(format!("{input}/{}/{file}", file / 100)),
                    if file % 10 == 0 {
                        &fixture[..]
                    } else {
                        b"text"
                    },
                )?;
            }
        }
        for command in [
            "prune {} --gpu A100 -o out",
            "size {} --by arch",
            "compat {}",
        ] {
            let [usual, large] =
                ["usual", "large"].map(|input| format!("cuship {}", command.replace("{}", input)));
            let [usual, large] = track.race([&usual, &large], 3)?;
            let (command, ratio) = (
                command.split(' ').next().unwrap_or_default(),
                large.median_seconds / usual.median_seconds,
            );
            println!(
                "| {name} | {command} | {:.3} s | {:.3} s | {ratio:.1} | {} MiB |",
                usual.median_seconds, large.median_seconds, large.memory
            );
        }
    }
    Ok(())
}
