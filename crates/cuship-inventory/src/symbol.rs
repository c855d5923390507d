//! Kernel names: demangling them, and finding their template and namespace.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

static MAX_NAME_SIZE: AtomicUsize = AtomicUsize::new(1 << 20);
static MAX_NAME_DEPTH: AtomicU32 = AtomicU32::new(512);

/// A name that would be longer stays mangled. Substitutions let a short one expand exponentially.
pub fn set_max_name_size(bytes: usize) {
    MAX_NAME_SIZE.store(bytes, Ordering::Relaxed);
}

/// A name that nests deeper stays mangled. Each level may take 8 KiB of stack.
pub fn set_max_name_depth(levels: u16) {
    MAX_NAME_DEPTH.store(levels.max(1).into(), Ordering::Relaxed);
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_NAME_SIZE.load(Ordering::Relaxed) {
            Err(fmt::Error)
        } else {
            self.0.write_str(text)
        }
    }
}

/// The readable name without return type, or the name as it is.
pub fn demangle(name: &str) -> String {
    try_demangle(name, true).unwrap_or_else(|| name.to_owned())
}

fn try_demangle(name: &str, parameters: bool) -> Option<String> {
    let depth = MAX_NAME_DEPTH.load(Ordering::Relaxed);
    // `-rdc` gives static functions a prefix that holds the source's name.
    let mangled = if name.starts_with("__nv_static_") {
        &name[name.find("__Z")? + 1..]
    } else {
        name
    };
    if !mangled.starts_with("_Z") {
        return None;
    }
    let parse_options = ParseOptions::default().recursion_limit(depth);
    let symbol = Symbol::new_with_options(mangled, &parse_options).ok()?;
    let mut options = DemangleOptions::new()
        .no_return_type()
        .recursion_limit(depth * 2);
    if !parameters {
        options = options.no_params();
    }
    let mut text = Bounded(String::new());
    symbol.structured_demangle(&mut text, &options).ok()?;
    Some(text.0)
}

/// The name with nvcc's per-file, per-build namespaces made anonymous. It still demangles.
pub fn without_hashes(name: &str) -> Cow<'_, str> {
    const ANONYMOUS: &str = "12_GLOBAL__N_1";
    let mut name = Cow::Borrowed(name);
    for marker in ["_GLOBAL__N__", "_INTERNAL_"] {
        while let Some(at) = name.find(marker) {
            let Some(namespace) = hashed_namespace(&name, at) else {
                break;
            };
            name.to_mut().replace_range(namespace, ANONYMOUS);
        }
    }
    name
}

/// CUB and Thrust put their version and the build's architectures into an inner namespace, as in `CUB_200700_800_900_NS`.
fn is_versioned(namespace: &str) -> bool {
    ["CUB_", "THRUST_"].iter().any(|start| {
        namespace
            .strip_prefix(start)
            .is_some_and(|rest| rest.starts_with(|letter: char| letter.is_ascii_digit()))
    })
}

/// As [`without_hashes`], and also the same for any version of CUB and Thrust and any list of architectures.
pub fn across_builds(name: &str) -> Cow<'_, str> {
    let mut name = without_hashes(name);
    for (outer, plain) in [("3cub", "6CUB_NS"), ("6thrust", "9THRUST_NS")] {
        let mut from = 0;
        while let Some(found) = name[from..].find(outer) {
            from += found + outer.len();
            let digits = name[from..].bytes().take_while(u8::is_ascii_digit).count();
            let inner = name[from..from + digits]
                .parse()
                .ok()
                .and_then(|length: usize| name[from + digits..].get(..length));
            if let Some(length) = inner.filter(|inner| is_versioned(inner)).map(str::len) {
                name.to_mut()
                    .replace_range(from..from + digits + length, plain);
            }
        }
    }
    name
}

/// The range of the namespace whose text starts at `marker`, with the length in front of it.
fn hashed_namespace(name: &str, marker: usize) -> Option<Range<usize>> {
    /// A marker, two hashes and the source's name take at least this much.
    const SHORTEST: usize = 25;
    const MOST_DIGITS: usize = 3;
    // An earlier name may end in digits too, so the fewest that give a likely length are taken.
    for digits in 1..=MOST_DIGITS {
        let start = marker.checked_sub(digits)?;
        let length: usize = name.get(start..marker)?.parse().ok()?;
        if length >= SHORTEST {
            let end = marker + length;
            return name.is_char_boundary(end).then_some(start..end);
        }
    }
    None
}

/// `ns::scan` for any instantiation of it.
pub fn template(name: &str) -> String {
    if let Some(path) = plain_path(name) {
        return path;
    }
    match try_demangle(name, false) {
        Some(readable) => without_template_arguments(&readable),
        None => name.to_owned(),
    }
}

fn without_template_arguments(readable: &str) -> String {
    let mut outside = String::new();
    let mut depth = 0_usize;
    for letter in readable.chars() {
        match letter {
            '<' => depth += 1,
            _ if depth == 0 => outside.push(letter),
            '>' => depth -= 1,
            _ => {}
        }
    }
    outside
}

/// `["float", "4"]` for `ns::scan<float, 4>`. `None` unless it is an instantiation.
pub fn template_arguments(name: &str) -> Option<Vec<String>> {
    let readable = try_demangle(name, false)?;
    let inside = readable.strip_suffix('>')?;
    let (mut arguments, mut depth, mut end) = (Vec::new(), 0_usize, inside.len());
    for (at, letter) in inside.char_indices().rev() {
        match letter {
            ',' | '<' if depth == 0 => {
                arguments.insert(0, inside[at + 1..end].trim().to_owned());
                end = at;
                if letter == '<' {
                    return Some(arguments);
                }
            }
            '>' | ')' | '}' | ']' => depth += 1,
            '<' | '(' | '{' | '[' => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

/// Reads `_ZN2ns4scanI…` directly. A kernel is never a member of a class, so its name ends where
/// the template arguments begin, and those are what makes demangling slow.
fn plain_path(name: &str) -> Option<String> {
    let rest = name.strip_prefix("_Z")?;
    let nested = rest.starts_with('N');
    let mut rest = rest.strip_prefix('N').unwrap_or(rest);
    let mut path: Vec<&str> = Vec::new();
    while path.is_empty() || (nested && !rest.starts_with(['I', 'E'])) {
        rest = rest.strip_prefix('L').unwrap_or(rest);
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        let (component, after) = rest[digits..].split_at_checked(rest[..digits].parse().ok()?)?;
        let is_anonymous =
            component.starts_with("_GLOBAL__N_") || component.starts_with("_INTERNAL_");
        if !is_versioned(component) {
            path.push(if is_anonymous {
                "(anonymous namespace)"
            } else {
                component
            });
        }
        rest = after;
    }
    Some(path.join("::"))
}

/// `ns` for `ns::scan`.
pub fn namespace(template: &str) -> &str {
    template
        .rsplit_once("::")
        .map_or("(global namespace)", |(namespace, _)| namespace)
}

/// Whether a kernel is an instantiation of a template.
pub fn is_template(name: &str) -> bool {
    try_demangle(name, false).is_some_and(|text| text.ends_with('>'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_split_into_namespace_and_template() {
        for (name, readable, base, space) in [
            (
                "_ZN2ns2in4scanIfLi4EEEvPT_",
                "ns::in::scan<float, 4>(float*)",
                "ns::in::scan",
                "ns::in",
            ),
            ("_Z4fillPi", "fill(int*)", "fill", "(global namespace)"),
            ("plain_c", "plain_c", "plain_c", "(global namespace)"),
        ] {
            assert_eq!(
                (&*demangle(name), &*template(name), namespace(base)),
                (readable, base, space)
            );
            assert_eq!(is_template(name), readable.contains('<'));
        }
    }

    #[test]
    fn anonymous_namespaces_match_across_builds() {
        let [old, new] = [
            "_ZN3v1236_GLOBAL__N__1a2b3c4d_4_t_cu_5e6f7a8b4fillEPi",
            "_ZN3v1240_GLOBAL__N__99999999_4_t_cu_00000000_1234fillEPi",
        ];
        assert_eq!(without_hashes(old), without_hashes(new));
        assert_eq!(
            demangle(&without_hashes(old)),
            "v12::(anonymous namespace)::fill(int*)"
        );
    }

    #[test]
    fn a_name_that_explodes_stays_mangled() {
        let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars();
        let name = digits.fold("_Z1f1aIiiE".to_owned(), |name, digit| {
            format!("{name}S_IS{digit}_S{digit}_E")
        });
        assert_eq!(demangle(&name), name);
    }
}
