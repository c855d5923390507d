//! The parsers of text: lists, names, manifests, link commands, logs, presets, recordings, tickets, and what doctor reads.

#![no_main]

use cuship_arch::{ArchList, Driver, GpuSet, Sm, Toolkit};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&kind, data)) = data.split_first() else {
        return;
    };
    let (text, native) = (String::from_utf8_lossy(data), &|| Ok(vec![Sm(90)]));
    match kind % 8 {
        0 => {
            let _ = (GpuSet::parse(&text, native), text.parse::<Driver>());
            for list in [None, Some(Toolkit::newest())]
                .into_iter()
                .flat_map(|toolkit| ArchList::parse(&text, None, toolkit, native))
            {
                let _ = (
                    list.with_newest_ptx(),
                    list.to_cmake(),
                    list.to_torch(),
                    list.to_nvcc(),
                );
            }
        }
        1 => drop((
            cuship_inventory::symbol::demangle(&text),
            cuship_inventory::symbol::template_arguments(&text),
            cuship_inventory::symbol::across_builds(&text),
        )),
        2 => drop(cuship_jit_build::Manifest::parse(
            "fragments.toml".as_ref(),
            &text,
        )),
        3 => {
            cuship_fuzz::write("build/CMakeFiles/k.dir/link.txt", data);
            cuship_fuzz::write("build/.ninja_log", data);
            let build = cuship_fuzz::write("build/CMakeCache.txt", b"").with_file_name("");
            cuship_link::links(&build)
                .iter()
                .flatten()
                .for_each(|link| drop(link.inputs()));
            cuship_link::BuildLog::read(&build)
                .iter()
                .for_each(|log| drop((log.total_seconds(), log.cuda_units())));
        }
        4 => {
            cuship_fuzz::write("source/CMakePresets.json", data);
            let source = cuship_fuzz::write("source/CMakeLists.txt", data).with_file_name("");
            let _ =
                cuship_link::preset::Presets::with_preset(&source, cuship_link::Linker::Lld, "80");
        }
        5 => cuship_fuzz::read(cuship_fuzz::write("inventory.json", data)),
        6 => {
            let _ = (
                cuship_record::Recording::parse(&text),
                cuship_spare::Ticket::parse(&text),
                cuship_spare::Place::parse(&text),
            );
            let _ = (
                cuship_spare::log::fetches(&text).count(),
                cuship_registry::full_name(&text),
                cuship_inventory::Patterns::new(&[text.to_string()]),
            );
        }
        _ => {
            let site = "env/lib/python3.12/site-packages";
            for name in [
                "k-1.dist-info/METADATA",
                "k-1.dist-info/RECORD",
                "k-1.dist-info/WHEEL",
                "k/__init__.py",
                "k.pth",
            ] {
                cuship_fuzz::write(&format!("{site}/{name}"), data);
            }
            cuship_fuzz::write(
                &format!("{site}/k/fill.fatbin"),
                include_bytes!("../../fixtures/fill.fatbin"),
            );
            cuship_fuzz::write("env/conda-meta/k-1-0.json", data);
            cuship_fuzz::examine(cuship_fuzz::write("env/pyvenv.cfg", data).with_file_name(""));
        }
    }
});
