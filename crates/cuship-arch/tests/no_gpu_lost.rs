//! Editing or translating a list never loses a GPU that it served.

use cuship_arch::select::FUTURE_GPU;
use cuship_arch::{ArchList, Dialect, Gpu, Sm, Target, Toolkit, Variant};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

fn parse(text: &str, dialect: Dialect, toolkit: &Toolkit) -> ArchList {
    ArchList::parse(text, Some(dialect), Some(toolkit), &|| Ok(Vec::new())).unwrap()
}

fn targets_of(toolkit: &Toolkit) -> Vec<Target> {
    let variants = [Variant::Plain, Variant::Specific, Variant::Family];
    let all = toolkit
        .sms
        .iter()
        .flat_map(|&sm| variants.map(|variant| Target { sm, variant }));
    all.filter(|&target| toolkit.builds(target)).collect()
}

/// A cubin alone, PTX alone where the dialect can say that, or both.
fn spellings(target: Target, dialect: Dialect) -> Vec<String> {
    let (number, dotted) = (target.number(), target.dotted());
    let gencode = |code: &str| format!("-gencode arch=compute_{number},code={code}_{number}");
    match dialect {
        Dialect::Cmake => ["-real", "-virtual", ""]
            .map(|suffix| format!("{number}{suffix}"))
            .into(),
        Dialect::Torch | Dialect::FindCuda => vec![format!("{dotted}+PTX"), dotted],
        Dialect::Nvcc => vec![
            gencode("sm"),
            gencode("compute"),
            gencode("sm") + " " + &gencode("compute"),
        ],
    }
}

fn served(list: &ArchList) -> Vec<Sm> {
    let gpus = Gpu::all().iter().map(|gpu| gpu.sm).chain([FUTURE_GPU]);
    gpus.filter(|&gpu| list.loaded_by(gpu).is_some()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(27),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_edit_serves_what_the_list_served(
        toolkit: Index,
        dialect in select(&[Dialect::Cmake, Dialect::Torch, Dialect::FindCuda, Dialect::Nvcc][..]),
        picks in prop::collection::vec(any::<(Index, Index)>(), 1..8),
    ) {
        let toolkit = toolkit.get(Toolkit::all());
        let targets = targets_of(toolkit);
        let word = |(target, form): &(Index, Index)| form.get(&spellings(*target.get(&targets), dialect)).clone();
        let text = picks.iter().map(word).collect::<Vec<_>>().join(" ");
        let list = parse(&text, dialect, toolkit);

        for edited in [list.clone(), list.with_newest_ptx().0] {
            for (written, dialect) in [
                (edited.to_cmake(), Dialect::Cmake),
                (edited.to_torch(), Dialect::Torch),
                (edited.to_nvcc(), Dialect::Nvcc),
            ] {
                let after = served(&parse(&written.text, dialect, toolkit));
                for gpu in served(&list) {
                    prop_assert!(after.contains(&gpu), "`{text}` became `{}`, which loses {gpu}", written.text);
                }
            }
        }
    }
}
