//! The promise for a whole input, on generated environments of libraries that need each other.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use crate::common::{Scratch, image, list, text};

#[derive(Debug, Clone)]
struct Library {
    directory: &'static str,
    /// One bit for each earlier library.
    needs: u8,
    has_device_code: bool,
    /// A command that puts something beside the library `$lib`.
    companion: &'static str,
}

fn libraries() -> impl Strategy<Value = Vec<Library>> {
    let companions = vec![
        "",
        "cp $lib $lib.1",
        "cp $lib env/c",
        "ln -s ${lib##*/} $lib.link",
        "touch $lib.sha256",
        "echo text > ${lib%.so}.h",
    ];
    let library = (
        select(vec!["a", "b", "c/deep"]),
        any::<u8>(),
        any::<bool>(),
        select(companions),
    );
    let library = library.prop_map(|(directory, needs, has_device_code, companion)| Library {
        directory,
        needs,
        has_device_code,
        companion,
    });
    prop::collection::vec(library, 2..6)
}

const FLAGS: [&str; 11] = [
    "--gpu H100",
    "--link-duplicates",
    "--compress lz4",
    "--remove '*.h'",
    "--remove lib0.so",
    "--remove /b",
    "--remove 'lib3*'",
    "--remove '*.so.1'",
    "--exclude lib1.so",
    "--exclude deep",
    "--threads 1",
];

fn build(scratch: &Scratch, libraries: &[Library]) {
    let mut script = "mkdir -p env/{a,b,c/deep,k-1.dist-info}; cc -c -fPIC $ROOT/fixtures/src/runtime_stub.c -o runtime.o\n".to_owned();
    for (
        index,
        Library {
            directory,
            needs,
            has_device_code,
            companion,
        },
    ) in libraries.iter().enumerate()
    {
        let needed = (0..index).filter(|earlier| needs >> earlier & 1 == 1);
        let needed: String = needed
            .map(|earlier| format!(" env/{}/lib{earlier}.so", libraries[earlier].directory))
            .collect();
        let objects = if *has_device_code {
            "fill.o runtime.o"
        } else {
            ""
        };
        script += &format!(
            "lib=env/{directory}/lib{index}.so; echo 'int value{index};' | cc -g -shared -xc - -xnone {objects} -o $lib -Wl,-soname,lib{index}.so,--no-as-needed \
             {needed} -Wl,-rpath,'$ORIGIN/../a:$ORIGIN/../b:$ORIGIN/../c/deep:$ORIGIN/../../a:$ORIGIN/../../b:$ORIGIN'\n{companion}\n"
        );
    }
    scratch.ok(&(script
        + "(cd env; find * ! -type d ! -name RECORD -printf '%p,,\\n' > k-1.dist-info/RECORD)"));
}

/// The contents or target of each file and link, and its inode.
fn contents(scratch: &Scratch, tree: &str) -> BTreeMap<String, (Vec<u8>, u64)> {
    let describe = |name: &str| {
        let path = scratch.path(tree).join(name);
        let bytes = path.read_link().map_or_else(
            |_| std::fs::read(&path).unwrap(),
            |target| target.into_os_string().into_encoded_bytes(),
        );
        (
            name.to_owned(),
            (bytes, path.symlink_metadata().unwrap().ino()),
        )
    };
    scratch
        .ok(&format!("find {tree} ! -type d -printf '%P\\n'"))
        .lines()
        .map(describe)
        .collect()
}

/// The libraries that the real loader loads.
fn loadable(scratch: &Scratch, tree: &str) -> BTreeSet<String> {
    let script = format!(
        "cd {tree}; for name in $(find * -type f -name 'lib*.so' -o -type f -name '*.so.1'); do
        if [ -z \"$(LD_PRELOAD=./$name /bin/true 2>&1 > /dev/null)\" ]; then echo $name; fi; done"
    );
    scratch.ok(&script).lines().map(str::to_owned).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(22), failure_persistence: None, max_shrink_iters: 30, ..ProptestConfig::default() })]

    #[test]
    fn the_result_is_the_plan_and_loads_as_before(
        libraries in libraries(),
        flags in subsequence(FLAGS.to_vec(), 1..6),
        strips in any::<bool>(),
        input in select(vec!["env", "k-1-py3-none-any.whl", "env.tar.gz", "image"]),
    ) {
        let scratch = Scratch::new();
        build(&scratch, &libraries);
        scratch.ok("cp -a env before; (cd env; zip -qry ../k-1-py3-none-any.whl *; tar czf ../env.tar.gz *); $ROOT/fixtures/layout.sh image env.tar.gz");
        let command = format!("cuship prune {input} {} {} --format json", flags.join(" "), if strips { "--strip" } else { "--remove nothing" });
        let (planned, done) = (scratch.run(&format!("{command} -n")), scratch.run(&format!("{command} --in-place")));
        prop_assert_eq!(planned.code, done.code);
        let [planned, report] = [&planned, &done].map(|run| serde_json::from_str::<serde_json::Value>(&run.out).expect(&run.err));
        let is_refused = done.code != Some(0);
        prop_assert_eq!(is_refused, !list(&report["losses"]).is_empty(), "{}", done.err);
        prop_assert_eq!(&planned["inputs"][0]["plan"], &report["inputs"][0]["plan"]);

        let archive = if input == "image" { image::layers(&scratch, input).join(" ") } else { input.to_owned() };
        scratch.ok(&format!("case {input} in env) mv env after;; *.whl) unzip -q {archive} -d after;; *) mkdir after; for layer in {archive}; do tar xf $layer -C after; done;; esac"));
        let plan = if is_refused { &[] } else { list(&report["inputs"][0]["plan"]) };
        let fates: BTreeMap<_, _> = plan.iter().map(|step| (text(&step["name"]), text(&step["fate"]))).collect();
        let (before, after) = (contents(&scratch, "before"), contents(&scratch, "after"));
        for (name, (old, _)) in before.iter().filter(|(name, _)| !name.ends_with("RECORD")) {
            let new = after.get(name);
            let is_as_planned = match fates.get(name.as_str()).copied().unwrap_or("keep") {
                "keep" => new.is_some_and(|(new, _)| new == old),
                "rewrite" => new.is_some_and(|(new, _)| new != old),
                "link" => after.iter().any(|(other, file)| other != name && Some(file) == new && before[other].0 == *old),
                _ => new.is_none(),
            };
            prop_assert!(is_as_planned, "{name}: {fates:?}");
        }
        prop_assert!(after.keys().all(|name| before.contains_key(name) || name.ends_with("cuship-pruned.json")));
        let record = String::from_utf8_lossy(&after["k-1.dist-info/RECORD"].0);
        for row in record.lines().map(|row| row.split(',').collect::<Vec<_>>()) {
            let is_changed = before.get(row[0]).is_none_or(|(old, _)| *old != after[row[0]].0);
            prop_assert!(!is_changed || row[2] == after[row[0]].0.len().to_string(), "{row:?}");
        }
        let (mut loaded, loads) = (loadable(&scratch, "before"), loadable(&scratch, "after"));
        prop_assert!(loaded.len() >= libraries.len());
        loaded.retain(|name| after.contains_key(name));
        prop_assert_eq!(loaded, loads);
    }
}
