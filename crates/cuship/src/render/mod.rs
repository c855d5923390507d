//! Output. Text from an input stays text, in whichever format it is shown.

mod document;
pub(crate) mod findings;
pub(crate) mod html;
mod lines;
mod short_names;
mod table;

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;

pub(crate) use document::Document;
pub(crate) use table::{Cell, Table};

/// The version of every JSON report. Fields are added without changing it.
const SCHEMA_VERSION: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Table,
    Json,
    Csv,
    Markdown,
    Html,
    Sarif,
    Github,
}

/// A parser for `--format` that takes table, json, markdown and these.
pub(crate) fn formats(more: &[&'static str]) -> impl TypedValueParser<Value = Format> + use<> {
    PossibleValuesParser::new([&["table", "json", "markdown"], more].concat())
        .try_map(|name| Format::from_str(&name, true))
}

/// Prints `data` as JSON, or else the document that describes it.
pub(crate) fn report(
    format: Format,
    data: &impl Serialize,
    describe: impl FnOnce(&mut Document),
) -> Result<()> {
    if format == Format::Json {
        return json(data);
    }
    let mut document = Document::default();
    describe(&mut document);
    print(&document.render(format)?)
}

pub(crate) fn json(data: &impl Serialize) -> Result<()> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        schema_version: u32,
        #[serde(flatten)]
        data: &'a T,
    }
    let versioned = Versioned {
        schema_version: SCHEMA_VERSION,
        data,
    };
    print(&(serde_json::to_string_pretty(&versioned)? + "\n"))
}

pub(crate) fn print(text: &str) -> Result<()> {
    match io::stdout()
        .write_all(text.as_bytes())
        .and_then(|()| io::stdout().flush())
    {
        // `head` has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

fn message(level: &str, text: impl Display) {
    let lines: Vec<_> = text.to_string().lines().map(printable).collect();
    // A CI system takes a line that starts with `::` for a command, however far it is indented.
    let _ = writeln!(io::stderr(), "{level}: {}", lines.join("\n  | "));
}

pub(crate) fn error(text: impl Display) {
    message("error", text);
}

pub(crate) fn warning(text: impl Display) {
    message("warning", text);
}

pub(crate) fn note(text: impl Display) {
    message("note", text);
}

/// Spells out the characters that would move the cursor or reorder a line.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        // Unicode's line separators, and its controls for right-to-left text.
        let breaks_the_line = matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if letter.is_control() || breaks_the_line {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// Paths as a shell would read them back.
pub(crate) fn quoted(paths: &[std::path::PathBuf]) -> String {
    let quote = |path: &std::path::PathBuf| {
        let text = path.to_string_lossy();
        let text = if text.starts_with('-') {
            format!("./{text}")
        } else {
            text.into_owned()
        };
        shlex::try_quote(&text).map_or_else(|_| "PATH".into(), std::borrow::Cow::into_owned)
    };
    paths.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// `10.0 MiB`, or for a package `10.0 MiB (about 2.0 MiB of the download)`.
pub(crate) fn saving(bytes: u64, download: Option<u64>) -> String {
    let installed = cuship_base::human_bytes(bytes);
    match download {
        Some(download) => format!(
            "{installed} (about {} of the download)",
            cuship_base::human_bytes(download)
        ),
        None => installed,
    }
}
