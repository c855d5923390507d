//! libstdc++ has two kinds of `std::string`, and a function that takes one has another name for each.

use cuship_elf::Elf;
use cuship_inventory::symbol::demangle;

use crate::loader::root::Root;
use crate::loader::search::Found;

/// Whether a symbol is for the ABI of C++11, as opposed to the old one.
pub(crate) fn is_new_abi(symbol: &str) -> bool {
    symbol.contains("St7__cxx11") || symbol.contains("B5cxx11")
}

fn without_abi(symbol: &str) -> String {
    let text = demangle(symbol)
        .replace("__cxx11::", "")
        .replace("[abi:cxx11]", "")
        .replace(' ', "");
    text.replace(
        "std::basic_string<char,std::char_traits<char>,std::allocator<char>>",
        "std::string",
    )
}

fn uses_new_abi(found: &Found) -> bool {
    found
        .object
        .imports
        .iter()
        .any(|import| is_new_abi(&import.name))
}

/// Whether `library` defines the function that `user` calls `symbol`, but for the other kind of string.
pub(crate) fn has_in_other_abi(root: &Root, library: &Found, user: &Found, symbol: &str) -> bool {
    /// So many letters of a function's own name come before anything that the ABI changes.
    const SHARED: usize = 8;
    let may_hold_a_string = is_new_abi(symbol)
        || (symbol.contains("Ss") && uses_new_abi(library) && !uses_new_abi(user));
    let Some((start, data)) = symbol
        .get(..SHARED)
        .filter(|_| may_hold_a_string)
        .and_then(|start| Some((start, root.read(&library.object.path)?)))
    else {
        return false;
    };
    let (wanted, symbols) = (
        without_abi(symbol),
        Elf::parse(&data)
            .map(|elf| elf.dynamic_symbols())
            .unwrap_or_default(),
    );
    let mut exports = symbols
        .iter()
        .filter(|other| !other.is_import())
        .filter_map(|other| str::from_utf8(other.name).ok());
    exports.any(|other| {
        other.starts_with(start)
            && is_new_abi(other) != is_new_abi(symbol)
            && without_abi(other) == wanted
    })
}
