//! Promises that hold for any file, on generated fatbins in every kind of container.

use cuship_arch::{Sm, select};
use cuship_binary::Binary;
use cuship_fatbin::Unpacker;
use proptest::prelude::*;

use crate::common::Scratch;

const GPUS: [u32; 8] = [75, 80, 86, 89, 90, 100, 103, 120];

fn entry() -> impl Strategy<Value = Vec<u8>> {
    let (kind, sm) = (
        prop::sample::select(vec![1_u16, 2, 2, 8, 64]),
        prop::sample::select(GPUS.to_vec()),
    );
    (
        kind,
        sm,
        prop::sample::select(vec![0_u64, 0, 1 << 20, 1 << 21]),
        1_usize..1500,
        any::<u8>(),
    )
        .prop_map(|(kind, sm, flags, words, seed)| {
            let mut bytes = [
                &kind.to_le_bytes()[..],
                &[1, 1, 64, 0, 0, 0],
                &(words as u64 * 8).to_le_bytes(),
                &[0; 12],
                &sm.to_le_bytes(),
                &[0; 8],
                &flags.to_le_bytes(),
                &[0; 16],
            ]
            .concat();
            bytes.extend((1..words * 8).map(|at| (at / 40) as u8 ^ seed).chain([0]));
            bytes
        })
}

/// The fatbins of a file, and the command that makes it of their assembly.
fn files() -> impl Strategy<Value = (Vec<Vec<u8>>, &'static str)> {
    let fatbin = prop::collection::vec(entry(), 0..6).prop_map(|entries| {
        [
            cuship_fatbin::Fatbin::header(entries.concat().len()),
            entries.concat(),
        ]
        .concat()
    });
    let makers = vec![
        "cat *.bin > file",
        "cc -c k.s -o file",
        "cc -c k.s; ar rcs file k.o",
        "cc -shared k.s -o file",
        "echo 'int main() {}' | cc -no-pie k.s -xc - -o file",
    ];
    (
        prop::collection::vec(fatbin, 1..6),
        prop::sample::select(makers),
    )
}

fn build((fatbins, make): &(Vec<Vec<u8>>, &str)) -> Scratch {
    let (scratch, mut assembly) = (Scratch::new(), String::from(".section .note.GNU-stack\n"));
    for (index, fatbin) in fatbins.iter().enumerate() {
        scratch.write(&format!("{index}.bin"), fatbin);
        assembly += &format!(
            ".section .nv_fatbin,\"a\"\n.p2align 3\n1: .incbin \"{index}.bin\"\n.section .nvFatBinSegment,\"aw\"\n.p2align 3\n.long 0x466243b1, 1\n.quad 1b, 0\n"
        );
    }
    scratch.write("k.s", assembly);
    // In a directory, a file with nothing for a GPU is not refused.
    scratch.ok(&format!("{make}; mkdir tree; cp file tree"));
    scratch
}

/// For each fatbin, the unpacked image that `gpu` loads.
fn loaded(file: &[u8], gpu: u32) -> Vec<Option<Vec<u8>>> {
    let binary = Binary::read(file).unwrap();
    let image = |fatbin: &cuship_fatbin::Fatbin| {
        Some(
            Unpacker::new(1 << 20)
                .unpack(&fatbin.entries[select::chosen(&fatbin.images(), Sm(gpu))?])
                .unwrap()
                .to_vec(),
        )
    };
    binary.fatbins().map(|(_, fatbin)| image(fatbin)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_prune_keeps_each_kept_gpus_image_and_a_second_changes_nothing(file in files(), gpus in prop::sample::subsequence(GPUS.to_vec(), 1..4), ptx: bool) {
        let scratch = build(&file);
        let prune = format!("cuship prune tree --force --in-place --gpu '{gpus:?}' {}", if ptx { "--keep-ptx" } else { "" });
        scratch.ok(&format!("{prune}; cp -r tree once; {prune}; diff -r once tree"));
        for gpu in gpus {
            prop_assert!(loaded(&scratch.read("file"), gpu) == loaded(&scratch.read("tree/file"), gpu));
        }
    }

    #[test]
    fn recompression_round_trips_and_sizes_add_up(file in files(), codecs in prop::collection::vec(prop::sample::select(vec!["zstd", "lz4", "none"]), 1..3)) {
        let scratch = build(&file);
        for codec in codecs.into_iter().chain(["none"]) {
            scratch.ok(&format!("cuship recompress tree --in-place --compress {codec}"));
            let total = &scratch.json("cuship size tree/file --by codec")["total"];
            let sum: u64 = crate::common::children(total).iter().filter_map(|row| row["stored"].as_u64()).sum();
            prop_assert_eq!(sum, scratch.size("tree/file"));
        }
        let [before, after] = ["file", "tree/file"].map(|name| scratch.read(name));
        let fatbins = |data| Binary::read(data).unwrap().fatbins().map(|(_, fatbin)| fatbin.bytes.to_vec()).collect::<Vec<_>>();
        prop_assert!(fatbins(&before) == fatbins(&after));
    }
}
