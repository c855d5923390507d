//! Which objects belong to one program.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use cuship_binary::Format;
use cuship_inventory::File;
use cuship_package::Container;

use crate::checked::Checked;
use crate::config::{Config, Target};
use crate::finding::Place;

/// What is linked together, as indices of binaries.
#[derive(Default)]
pub(crate) struct Program {
    pub members: Vec<usize>,
    /// Archives and their objects, of which a link takes only what it needs.
    pub libraries: Vec<usize>,
}

/// Also notes the source of each object, and which objects went into a file that is here.
/// The places are those of the groups of objects that could not be compared with each other.
pub(crate) fn find(binaries: &mut Vec<Checked>, config: &Config) -> (Vec<Program>, Vec<Place>) {
    let trees = &config.build_trees;
    binaries.retain(|binary| !is_cmake_probe(&binary.file.name));
    let mut by_path = HashMap::new();
    for (index, binary) in binaries.iter().enumerate() {
        if let Some(path) = &binary.path {
            by_path.insert(path.clone(), index);
        }
    }
    for (object, source) in trees.iter().flat_map(|tree| &tree.sources) {
        if let Some(&index) = by_path.get(object) {
            binaries[index].source = Some(source.display().to_string());
        }
    }

    let mut programs = Vec::new();
    let mut in_a_target = BTreeSet::new();
    let targets = || trees.iter().flat_map(|tree| &tree.targets);
    let by_output: HashMap<&PathBuf, &Target> =
        targets().map(|target| (&target.output, target)).collect();
    for target in targets() {
        let program = program_of(target, binaries, &by_path, &by_output);
        in_a_target.extend(&program.members);
        if let Some(&output) = by_path.get(&target.output)
            && !program.members.is_empty()
        {
            // Its objects show more than it does, so they are judged in its place.
            in_a_target.insert(output);
            for &member in &program.members {
                binaries[member].is_intermediate = true;
            }
        }
        programs.push(program);
    }
    for patterns in &config.linked_together {
        let is_member = |&index: &usize| {
            binaries[index].file.format == Format::Object
                && patterns.matches(binaries[index].full_path())
        };
        let members: Vec<usize> = (0..binaries.len()).filter(is_member).collect();
        in_a_target.extend(&members);
        programs.push(Program {
            members,
            libraries: Vec::new(),
        });
    }
    programs.extend(traced_programs(binaries, &mut in_a_target));
    let guessed = guess_programs(binaries, &in_a_target);
    let uncompared = uncompared(binaries, &guessed);
    programs.extend(guessed);
    (programs, uncompared)
}

/// What tells each unit with kernels from others, in an object and after a link alike.
fn fingerprints(file: &File) -> Vec<u64> {
    let units = file.loaded_fatbins().filter(|unit| {
        unit.fatbin
            .images
            .iter()
            .any(|image| image.kernels().next().is_some())
    });
    let fingerprint = |unit: cuship_inventory::PlacedFatbin| {
        let mut hasher = DefaultHasher::new();
        for image in &unit.fatbin.images {
            (image.code, image.stored).hash(&mut hasher);
            image
                .kernels()
                .for_each(|kernel| (file.name_of(kernel), kernel.digest).hash(&mut hasher));
        }
        hasher.finish()
    };
    units.map(fingerprint).collect()
}

/// Whatever the build system, a linked file shows which objects went into it: it holds their fatbins.
fn traced_programs(binaries: &mut [Checked], placed: &mut BTreeSet<usize>) -> Vec<Program> {
    let free = |wanted: fn(Format) -> bool| -> Vec<usize> {
        (0..binaries.len())
            .filter(|index| !placed.contains(index) && wanted(binaries[*index].file.format))
            .collect()
    };
    let (objects, linked) = (
        free(|format| format == Format::Object),
        free(Format::is_linked),
    );
    let mut by_fingerprint: HashMap<u64, Vec<usize>> = HashMap::new();
    let mut without_kernels = Vec::new();
    for index in objects {
        match fingerprints(binaries[index].file)[..] {
            [fingerprint] => by_fingerprint.entry(fingerprint).or_default().push(index),
            [] => without_kernels.push(index),
            _ => {}
        }
    }
    let mut programs = Vec::new();
    for output in linked.into_iter().filter(|_| !by_fingerprint.is_empty()) {
        let units = fingerprints(binaries[output].file);
        let mut members = Vec::new();
        for unit in &units {
            let candidates = by_fingerprint.get(unit).into_iter().flatten();
            members.extend(candidates.copied().find(|index| !members.contains(index)));
        }
        if members.is_empty() {
            continue;
        }
        if members.len() == units.len() {
            placed.insert(output);
            members
                .iter()
                .for_each(|&member| binaries[member].is_intermediate = true);
        }
        // An object that only launches kernels leaves no such trace.
        let folders: BTreeSet<_> = members
            .iter()
            .map(|&member| folder(&binaries[member]))
            .collect();
        members.extend(
            without_kernels
                .iter()
                .filter(|&&index| folders.contains(&folder(&binaries[index]))),
        );
        placed.extend(&members);
        programs.push(Program {
            members,
            libraries: Vec::new(),
        });
    }
    programs
}

fn uncompared(binaries: &[Checked], guessed: &[Program]) -> Vec<Place> {
    let has_kernels =
        |binary: &&Checked| binary.file.format == Format::Object && !binary.file.names.is_empty();
    let first = |program: &Program| {
        Some(
            program
                .members
                .iter()
                .map(|&index| &binaries[index])
                .find(has_kernels)?
                .place(),
        )
    };
    let places: Vec<Place> = guessed.iter().filter_map(first).collect();
    if places.len() > 1 { places } else { Vec::new() }
}

/// CMake keeps the programs that it probed the compiler with.
fn is_cmake_probe(name: &str) -> bool {
    name.contains("CMakeFiles/")
        && (name.contains("/CompilerId") || name.contains("/CMakeDetermineCompilerABI"))
}

fn program_of(
    target: &Target,
    binaries: &[Checked],
    by_path: &HashMap<PathBuf, usize>,
    by_output: &HashMap<&PathBuf, &Target>,
) -> Program {
    let indices = |paths: &[PathBuf]| -> BTreeSet<usize> {
        paths
            .iter()
            .filter_map(|path| by_path.get(path).copied())
            .collect()
    };
    let mut program = Program::default();
    let mut libraries = BTreeSet::new();
    for path in &target.inputs {
        // An archive that the build makes stands for its objects, which a thin one does not hold.
        let archived = by_output
            .get(path)
            .map(|step| indices(&step.inputs))
            .unwrap_or_default();
        match by_path
            .get(path)
            .map(|&index| (index, binaries[index].file.format))
        {
            Some((index, Format::Object)) => program.members.push(index),
            Some((index, Format::Archive)) if archived.is_empty() => _ = libraries.insert(index),
            _ => libraries.extend(archived),
        }
    }
    program.members.sort_unstable();
    program.members.dedup();
    program.libraries = libraries.into_iter().collect();
    if let Some(&output) = by_path
        .get(&target.output)
        .filter(|_| !program.libraries.is_empty())
    {
        drop_unlinked(&mut program, binaries, output);
    }
    program
}

/// Leaves out the archives' objects whose kernels the link did not take. A pruned output does not tell.
fn drop_unlinked(program: &mut Program, binaries: &[Checked], output: usize) {
    let linked: BTreeSet<u64> = fingerprints(binaries[output].file).into_iter().collect();
    let is_linked = |index: &usize| {
        fingerprints(binaries[*index].file)
            .iter()
            .any(|unit| linked.contains(unit))
    };
    if program
        .members
        .iter()
        .chain(&program.libraries)
        .any(is_linked)
    {
        program.libraries.retain(|index| {
            let file = binaries[*index].file;
            is_linked(index)
                || file.names.is_empty()
                || file.fatbins().any(|unit| unit.is_relocatable())
        });
    }
}

/// Without a link to go by, objects belong together if they were named or lie together.
fn guess_programs(binaries: &[Checked], in_a_target: &BTreeSet<usize>) -> Vec<Program> {
    let mut programs = Vec::new();
    let mut named = Program::default();
    let mut by_directory: BTreeMap<_, Program> = BTreeMap::new();
    for (index, binary) in binaries.iter().enumerate() {
        let input = &binary.package.input;
        let was_named = input.container == Container::File;
        if was_named && binary.file.format == Format::Archive {
            named.libraries.push(index);
        }
        if in_a_target.contains(&index) {
            continue;
        }
        match binary.file.format {
            Format::Object if was_named => named.members.push(index),
            Format::Object => {
                by_directory
                    .entry(folder(binary))
                    .or_default()
                    .members
                    .push(index);
            }
            Format::Archive | Format::SharedLibrary | Format::Executable => {
                programs.push(Program {
                    members: vec![index],
                    libraries: Vec::new(),
                });
            }
            _ => {}
        }
    }
    if !named.members.is_empty() || named.libraries.len() > 1 {
        programs.push(named);
    }
    programs.extend(by_directory.into_values());
    programs
}

/// What the objects of one target have in common. Bazel may build each twice, once as `.pic.o`.
fn folder<'s>(binary: &Checked<'s>) -> (&'s str, Option<&'s Path>, bool) {
    let (input, object) = (
        binary.package.input.path.as_str(),
        Path::new(&binary.file.name),
    );
    let is_target = |directory: &&Path| is_target_directory(&Path::new(input).join(directory));
    let directory = object
        .ancestors()
        .skip(1)
        .find(is_target)
        .or(object.parent());
    (input, directory, binary.file.name.ends_with(".pic.o"))
}

fn is_target_directory(directory: &Path) -> bool {
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    let above = |levels: usize| directory.ancestors().nth(levels).unwrap_or(Path::new(""));
    let is_cmakes_or_mesons = name.ends_with(".dir") || name.ends_with(".p");
    let is_setuptools = name.starts_with("temp.") || name.ends_with(".build-temp");
    let is_bazels = above(1).ends_with("_objs");
    let is_cargos = name == "out" && above(2).ends_with("build");
    is_cmakes_or_mesons || is_setuptools || is_bazels || is_cargos
}
