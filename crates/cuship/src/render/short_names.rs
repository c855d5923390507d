//! Names that fit a tile, and still tell it from its neighbours.

use std::collections::HashSet;
use std::sync::LazyLock;

use cuship_report::size::Row;
use regex::Regex;

/// The words of a C++ name, without the namespaces in front of them.
fn words(name: &str) -> Vec<&str> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:(?:\w+|\(anonymous namespace\))::)*((?:unsigned )?-?\w+\**)")
            .expect("valid")
    });
    WORD.captures_iter(name)
        .filter_map(|found| found.get(1))
        .map(|word| word.as_str())
        .collect()
}

/// One for each of the rows below `parent`. An instantiation gets the words in which it differs from the others.
pub(super) fn of(parent: &str, rows: &[Row]) -> Vec<String> {
    const MOST_WORDS: usize = 6;
    let is_kernel =
        |row: &&Row| row.children.is_empty() && row.name.contains('<') && row.name.ends_with(')');
    let kernels: Vec<Vec<&str>> = rows
        .iter()
        .filter(is_kernel)
        .map(|row| words(&row.name))
        .collect();
    let mut taken = HashSet::new();
    let shorten = |(index, row): (usize, &Row)| {
        let mut short = row
            .name
            .strip_prefix(&format!("{parent}::"))
            .unwrap_or(&row.name)
            .to_owned();
        if is_kernel(&row) {
            let (own, mut seen) = (words(&row.name), HashSet::new());
            let differs = |&(place, word): &(usize, &&str)| {
                kernels.len() == 1 || kernels.iter().any(|other| other.get(place) != Some(word))
            };
            let telling = own
                .iter()
                .enumerate()
                .skip(1)
                .filter(differs)
                .map(|(_, word)| *word)
                .filter(|word| seen.insert(word.trim_end_matches('*')));
            short = format!(
                "<{}>",
                telling.take(MOST_WORDS).collect::<Vec<_>>().join(", ")
            );
        }
        if taken.insert(short.clone()) {
            short
        } else {
            format!("#{} {short}", index + 1)
        }
    };
    rows.iter().enumerate().map(shorten).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instantiations_get_what_tells_them_apart() {
        let row = |kind| Row {
            name: format!(
                "cub::Sort<cub::detail::Policy<{kind}, cub::NullType>::Policy900, false>({kind}*, int)"
            ),
            ..Row::default()
        };
        assert_eq!(
            of("cub::Sort", &["float", "unsigned int", "float"].map(row)),
            ["<float>", "<unsigned int>", "#3 <float>"]
        );
    }
}
