//! A library and the stub that replaces it.

use std::collections::BTreeSet;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn as _, FileHeader as _, Sym as _};

use crate::Result;

/// A name, its version, and whether that is hidden.
type Export<'a> = (&'a [u8], Option<&'a [u8]>, bool);

/// What other files can ask of a library.
#[derive(PartialEq)]
struct Interface<'a> {
    machine: elf::Machine,
    soname: Option<&'a [u8]>,
    versions: BTreeSet<&'a [u8]>,
    symbols: BTreeSet<Export<'a>>,
    /// Instances of C++ templates and inline functions, of which most files that use one have their own.
    copies: BTreeSet<Export<'a>>,
    needed: Vec<&'a [u8]>,
    /// What it cannot load or run without.
    imports: BTreeSet<Export<'a>>,
}

/// Succeeds only if the loader finds in `output` every name that `input` gave it, and of the C++ copies
/// those that are `wanted`. The stub must also need the same libraries first.
pub fn verify_stub(input: &[u8], output: &[u8], wanted: &dyn Fn(&[u8]) -> bool) -> Result {
    let (mut old, new) = (Interface::of(input)?, Interface::of(output)?);
    old.copies.retain(|(name, ..)| wanted(name));
    if (
        old.machine,
        old.soname,
        &old.versions,
        &old.symbols,
        &old.copies,
    ) != (
        new.machine,
        new.soname,
        &new.versions,
        &new.symbols,
        &new.copies,
    ) {
        reject!("the stub has another soname, other versions or other symbols");
    }
    let is_unfaithful = |import: &Export| import.1.is_some() && !old.imports.contains(import);
    if !new.needed.starts_with(&old.needed) || new.imports.iter().any(is_unfaithful) {
        reject!("the stub needs other libraries or other versions");
    }
    Ok(())
}

impl<'a> Interface<'a> {
    fn of(data: &'a [u8]) -> Result<Self> {
        let header = FileHeader64::<LE>::parse(data)?;
        let sections = header.sections(LE, data)?;
        let table = sections.symbols(LE, data, elf::SHT_DYNSYM)?;
        let mut found = Self {
            machine: header.e_machine(LE),
            soname: None,
            versions: BTreeSet::new(),
            symbols: BTreeSet::new(),
            copies: BTreeSet::new(),
            needed: Vec::new(),
            imports: BTreeSet::new(),
        };
        for entry in sections
            .dynamic(LE, data)?
            .into_iter()
            .flat_map(|(entries, _)| entries)
        {
            match entry.d_tag(LE) {
                elf::DT_SONAME => found.soname = Some(entry.string(LE, table.strings())?),
                elf::DT_NEEDED => found.needed.push(entry.string(LE, table.strings())?),
                _ => {}
            }
        }
        if let Some((mut definitions, _)) = sections.gnu_verdef(LE, data)? {
            while let Some((_, mut names)) = definitions.next()? {
                if let Some(name) = names.next()? {
                    found.versions.insert(name.name(LE, table.strings())?);
                }
            }
        }
        let versions = sections.versions(LE, data)?.unwrap_or_default();
        for (index, symbol) in table.enumerate() {
            let name = symbol.name(LE, table.strings())?;
            let is_copy = name.starts_with(b"_Z") && symbol.st_bind() != elf::STB_GLOBAL;
            let set = match symbol.st_type() {
                _ if symbol.is_local() => continue,
                elf::STT_TLS => continue,
                _ if symbol.is_undefined(LE) => &mut found.imports,
                elf::STT_OBJECT if is_copy => continue,
                _ if is_copy => &mut found.copies,
                _ => &mut found.symbols,
            };
            let index = versions.version_index(LE, index);
            let version = versions
                .version(index.index())?
                .map(|version| version.name());
            set.insert((
                name,
                version,
                version.is_some() && index.is_hidden() && !symbol.is_undefined(LE),
            ));
        }
        Ok(found)
    }
}
