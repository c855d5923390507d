//! How `compat` and `doctor` tell their answer.

use cuship_assess::Diagnosis;

use crate::render::Document;

/// Further causes and notes beyond this many would not fit a screen.
const MOST_LINES: usize = 5;

/// The first cause in full, and the others in a line each.
pub(super) fn describe_causes(document: &mut Document, causes: &[&Diagnosis]) {
    let Some((first, others)) = causes.split_first() else {
        return;
    };
    document.paragraph(format!("Cause:   {}", first.cause));
    document.line(format!("Symptom: {}", first.symptom));
    document.line(format!("Fix:     {}", first.fix));
    if !others.is_empty() {
        document.heading("Also");
    }
    describe_first_few(
        document,
        others
            .iter()
            .map(|other| format!("  {}. Fix: {}.", other.cause, other.fix))
            .collect(),
    );
}

pub(super) fn describe_notes(document: &mut Document, notes: Vec<String>) {
    describe_first_few(
        document,
        notes.iter().map(|note| format!("Note: {note}.")).collect(),
    );
}

fn describe_first_few(document: &mut Document, lines: Vec<String>) {
    let more = lines.len().saturating_sub(MOST_LINES);
    for line in lines.into_iter().take(MOST_LINES) {
        document.line(line);
    }
    if more > 0 {
        document.line(format!("  and {more} more, which --format json lists"));
    }
}
