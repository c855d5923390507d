//! Every list survives being written in a dialect and read again.

use cuship_arch::{ArchList, Code, Gpu, Kind, Target, Toolkit, Variant, Version};
use proptest::prelude::*;

fn lists() -> impl Strategy<Value = ArchList> {
    let toolkit = Toolkit::find(Version(12, 9)).unwrap();
    let variants = |&sm| {
        [Variant::Plain, Variant::Specific, Variant::Family].map(|variant| Target { sm, variant })
    };
    let targets = toolkit
        .sms
        .iter()
        .flat_map(variants)
        .filter(|&target| toolkit.builds(target));
    let codes: Vec<_> = targets
        .flat_map(|target| [Kind::Cubin, Kind::Ptx].map(|kind| Code { target, kind }))
        .collect();
    prop::sample::subsequence(codes, 1..10).prop_map(ArchList::from_iter)
}

fn parse(text: &str) -> ArchList {
    ArchList::parse(text, None, None, &|| Err("no GPU".into())).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn dialects_round_trip_or_say_what_they_lost(list in lists()) {
        prop_assert_eq!(&parse(&list.to_cmake().text), &list);
        prop_assert_eq!(&parse(&list.to_nvcc().text), &list);
        let torch = list.to_torch();
        prop_assert_eq!(parse(&torch.text) == list, torch.warnings.is_empty());
    }

    #[test]
    fn separators_quotes_case_and_order_make_no_difference(list in lists(), separator in prop::sample::select(vec![" ", ", ", ";;", "\r\n"])) {
        let words: Vec<_> = list.to_cmake().text.split(';').rev().map(|word| format!("\"{}\"", word.to_uppercase())).collect();
        prop_assert_eq!(parse(&words.join(separator)), list);
    }

    #[test]
    fn newest_ptx_leaves_none_that_is_not_needed_and_is_settled(list in lists()) {
        let once = list.with_newest_ptx().0;
        let is_loaded = |code: &Code| Gpu::all().iter().any(|gpu| list.loaded_by(gpu.sm) == Some(*code));
        prop_assert!(once.codes().iter().filter(|code| code.kind == Kind::Ptx && !is_loaded(code)).count() <= 1);
        prop_assert_eq!(once.with_newest_ptx().0, once);
    }
}
