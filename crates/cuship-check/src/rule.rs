//! What a rule is.

use crate::config::Config;
use crate::finding::Findings;
use crate::subject::Subject;

/// One kind of fault.
pub struct Rule {
    /// In lower case with dashes, as flags and settings spell it.
    pub name: &'static str,
    /// Why it hurts, in one line.
    pub summary: &'static str,
    /// What it finds and how to mend that, in Markdown.
    pub explanation: &'static str,
    /// Whether it looks inside images.
    pub(crate) unpacks: bool,
    pub(crate) check: fn(&Subject, &Config, &mut Findings),
}
