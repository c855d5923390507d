//! Making a line fit for a terminal, or for the public.

use std::sync::LazyLock;

use regex::Regex;

/// The line, broken between words to fit the terminal. Without one it stays whole, for `grep`.
pub(super) fn fitted(line: &str) -> String {
    match terminal_size::terminal_size_of(std::io::stdout()) {
        Some((width, _)) => wrapped(line, width.0.into()),
        None => line.to_owned(),
    }
}

fn wrapped(line: &str, width: usize) -> String {
    // A command stays in one piece, so that it can be pasted.
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r" *(?:`[^`]*`|\S)+").expect("valid"));
    static LABEL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(?: +|\w+: +|\(\d+\) )?").expect("valid"));
    if line.trim_start().starts_with("cuship ") {
        return line.to_owned();
    }
    let indent = LABEL.find(line).map_or(0, |label| label.len());
    let (mut text, mut column) = (String::new(), 0);
    for word in WORD.find_iter(line).map(|word| word.as_str()) {
        let word = if column > indent && column + word.chars().count() > width {
            text += &format!("\n{:indent$}", "");
            column = indent;
            word.trim_start()
        } else {
            word
        };
        text += word;
        column += word.chars().count();
    }
    text
}

pub(super) fn redacted(line: &str) -> String {
    static PRIVATE: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        let variable = |name| {
            std::env::var(name)
                .ok()
                .filter(|value| value.len() > 1)
                .map(|value| regex::escape(&value))
        };
        let mut rules = vec![
            (r"://[^/\s]*@".to_owned(), "://"),
            (r"(://\S*)\?\S*".to_owned(), "$1"),
        ];
        rules.extend(variable("HOME").map(|home| (format!(r"(^|[\s`(=:]){home}\b"), "$1~")));
        rules.push((r"/(home|Users|users)/[^/\s]+".to_owned(), "/$1/USER"));
        rules.extend(
            ["USER", "LOGNAME"]
                .into_iter()
                .filter_map(variable)
                .map(|name| (format!(r"([/_.-]){name}\b"), "${1}USER")),
        );
        rules
            .into_iter()
            .map(|(pattern, replacement)| (Regex::new(&pattern).expect("valid"), replacement))
            .collect()
    });
    PRIVATE
        .iter()
        .fold(line.to_owned(), |line, (pattern, replacement)| {
            pattern.replace_all(&line, *replacement).into_owned()
        })
}

#[cfg(test)]
mod tests {
    #[test]
    fn breaks_between_words_and_never_in_a_command() {
        let wrapped = super::wrapped("Fix:   one two three, or `pip install a b`.", 20);
        assert_eq!(
            wrapped,
            "Fix:   one two\n       three, or\n       `pip install a b`."
        );
    }
}
