//! The findings of `check`, for people, for SARIF readers and for GitHub's annotations.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use cuship_base::{first_few, plural};
use cuship_check::{Cause, Finding, Place, RULES, Report, Severity};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rayon::prelude::*;
use serde_json::{Value, json};

use super::table::shortened;
use super::{Document, Format, printable, saving};

pub(crate) fn print(format: Format, report: &Report, all: bool) -> Result<()> {
    match format {
        Format::Json => {
            let mut data = json!(report);
            let messages: Vec<_> = report.findings.par_iter().map(Finding::message).collect();
            for (index, message) in messages.into_iter().enumerate() {
                data["findings"][index]["message"] = message.into();
            }
            super::json(&data)
        }
        Format::Sarif => super::print(&format!("{:#}\n", sarif(report, all))),
        Format::Github => {
            let annotations: String = annotated(report, all).par_iter().map(annotation).collect();
            super::print(&annotations)
        }
        _ => super::report(format, report, |document| describe(document, report, all)),
    }
}

fn describe(document: &mut Document, report: &Report, all: bool) {
    const CAUSES_OF_A_RULE: usize = 3;
    const FEW_CAUSES: usize = 6;
    let examples = match report.causes.len() {
        _ if all => usize::MAX,
        ..=FEW_CAUSES => 2,
        _ => 1,
    };
    let mut shown: BTreeMap<&str, usize> = BTreeMap::new();
    let mut left_out = 0;
    for cause in &report.causes {
        let count = shown.entry(cause.rule).or_default();
        *count += 1;
        if all || *count <= CAUSES_OF_A_RULE {
            describe_cause(document, report, cause, examples, *count == 1);
        } else {
            left_out += 1;
        }
    }
    if left_out > 0 {
        document.paragraph(format!(
            "--all lists {} like these.",
            plural(left_out, "more cause")
        ));
    }
    if !report.unjudged.is_empty() {
        document.heading("not judged");
    }
    for unjudged in &report.unjudged {
        let files = if unjudged.files.is_empty() {
            String::new()
        } else {
            format!(" ({})", first_few(&unjudged.files, 2))
        };
        document.line(format!("  {}: {}{files}", unjudged.rule, unjudged.reason));
    }
    document.paragraph(totals(report));
    if !report.uncompared.is_empty() {
        document.line(format!(
            "{} groups of objects were not compared with each other, since nothing shows that they are linked together; --linked-together can say so ({})",
            report.uncompared.len(),
            first_few(&report.uncompared, 3)
        ));
    }
}

/// Such as `424 times in 2 files; mending it saves 3.0 MiB`.
fn extent(cause: &Cause) -> String {
    let mut parts = Vec::new();
    if cause.findings.len() > 1 {
        parts.push(format!(
            "{} times in {}",
            cause.findings.len(),
            plural(cause.files, "file")
        ));
    }
    if cause.bytes > 0 {
        parts.push(format!(
            "mending it saves ~{}",
            saving(cause.bytes, cause.download_bytes)
        ));
    }
    parts.join("; ")
}

fn describe_cause(
    document: &mut Document,
    report: &Report,
    cause: &Cause,
    examples: usize,
    with_why: bool,
) {
    const LONGEST_KERNEL: usize = 160;
    let longest = if examples == usize::MAX {
        usize::MAX
    } else {
        LONGEST_KERNEL
    };
    document.heading(format!("{}[{}] {}", cause.severity, cause.rule, extent(cause)).trim_end());
    for finding in cause
        .findings
        .iter()
        .take(examples)
        .map(|&index| &report.findings[index])
    {
        let name = match &finding.symbol {
            Some(name) => shortened(&cuship_inventory::symbol::demangle(name), longest) + " ",
            None => String::new(),
        };
        document.line(format!(
            "  {}: {name}{}",
            finding.places[0], finding.problem
        ));
    }
    let first = &report.findings[cause.findings[0]];
    document.line(format!("    fix: {}", first.fix));
    if with_why {
        document.line(format!("    why: {}", first.why));
    }
}

/// A finding that stands for others, with the text for it.
type Annotated<'r> = (&'r Finding, String);

/// One for each line of source code that a cause is about, and one for all the rest of it.
fn annotated(report: &Report, all: bool) -> Vec<Annotated<'_>> {
    let mut result = Vec::new();
    for cause in &report.causes {
        let mut groups: BTreeMap<_, Vec<&Finding>> = BTreeMap::new();
        for &index in &cause.findings {
            let finding = &report.findings[index];
            let place = &finding.places[0];
            groups
                .entry((&place.source, place.line, all.then_some(index)))
                .or_default()
                .push(finding);
        }
        for group in groups.values() {
            let (first, more) = (group[0], group.len() - 1);
            let more = if more == 0 {
                String::new()
            } else {
                format!(", and {more} more like it")
            };
            let text = format!(
                "{}: {}{more}. Why it hurts: {}. Fix: {}.",
                first.places[0],
                first.message(),
                first.why,
                first.fix
            );
            result.push((first, text));
        }
    }
    result
}

fn totals(report: &Report) -> String {
    let count = |severity: Severity| {
        let causes = report
            .causes
            .iter()
            .filter(|cause| cause.severity == severity);
        plural(causes.count(), &severity.to_string())
    };
    let mut line = format!(
        "{} and {} in {}",
        count(Severity::Error),
        count(Severity::Warning),
        plural(report.binaries, "file")
    );
    if report.findings.len() > report.causes.len() {
        line += &format!("; --all lists their {} instances", report.findings.len());
    }
    if report.allowed > 0 {
        line += &format!("; {} allowed", report.allowed);
    }
    if report.in_baseline > 0 {
        line += &format!("; {} in the baseline", report.in_baseline);
    }
    line
}

/// The source file if it is known, else the file on disk; relative to the working directory.
fn on_disk(place: &Place) -> String {
    let input = Path::new(&place.input);
    let path = match &place.source {
        Some(source) => source.into(),
        None if input.is_dir() && !input.ends_with(&place.file) => input.join(&place.file),
        None => input.to_owned(),
    };
    path.strip_prefix(std::env::current_dir().unwrap_or_default())
        .unwrap_or(&path)
        .display()
        .to_string()
}

fn annotation((finding, text): &Annotated) -> String {
    let data = |text: &str| printable(text).replace('%', "%25");
    let file = data(&on_disk(&finding.places[0]))
        .replace(':', "%3A")
        .replace(',', "%2C");
    let line = finding.places[0]
        .line
        .map(|line| format!(",line={line}"))
        .unwrap_or_default();
    format!(
        "::{} file={file}{line},title=cuship {}::{}\n",
        finding.severity,
        finding.rule,
        data(text)
    )
}

fn sarif(report: &Report, all: bool) -> Value {
    const PATH: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'/')
        .remove(b'.')
        .remove(b'-')
        .remove(b'_');
    let location = |place: &Place| {
        let path = on_disk(place);
        let uri = format!(
            "{}{}",
            if path.starts_with('/') { "file://" } else { "" },
            utf8_percent_encode(&path, PATH)
        );
        let mut physical = json!({ "artifactLocation": { "uri": uri } });
        if let Some(line) = place.line {
            physical["region"] = json!({ "startLine": line });
        }
        json!({ "physicalLocation": physical })
    };
    // Square brackets would start a link, and braces a placeholder.
    let plain = |text: String| {
        text.replace('[', "\\[")
            .replace(']', "\\]")
            .replace('{', "{{")
            .replace('}', "}}")
    };
    let result = |(finding, text): Annotated| {
        let related = finding.places[1..]
            .iter()
            .enumerate()
            .map(|(id, place)| json!({ "id": id, "physicalLocation": location(place)["physicalLocation"] }));
        json!({
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": { "text": plain(text) },
            "locations": [location(&finding.places[0])],
            "relatedLocations": related.collect::<Vec<_>>(),
        })
    };
    let rules = RULES.iter().map(|rule| {
        json!({
            "id": rule.name,
            "shortDescription": { "text": rule.summary },
            "help": { "text": rule.explanation, "markdown": rule.explanation },
        })
    });
    let driver = json!({
        "name": "cuship",
        "version": env!("CARGO_PKG_VERSION"),
        "rules": rules.collect::<Vec<_>>(),
    });
    json!({
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": driver },
            "invocations": [{ "executionSuccessful": report.errors.is_empty() }],
            "results": annotated(report, all).into_par_iter().map(result).collect::<Vec<_>>(),
        }],
    })
}
