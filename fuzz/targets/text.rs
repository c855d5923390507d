//! The parsers of text: lists, names, manifests, link commands, logs, presets and saved inventories.

#![no_main]

use cuship_arch::{ArchList, Driver, GpuSet, Sm, Toolkit};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&kind, data)) = data.split_first() else {
        return;
    };
    let (text, native) = (String::from_utf8_lossy(data), &|| Ok(vec![Sm(90)]));
    match kind % 6 {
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
        1 => drop(cuship_inventory::symbol::demangle(&text)),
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
        _ => cuship_fuzz::read(cuship_fuzz::write("inventory.json", data)),
    }
});
