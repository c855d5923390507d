//! A report as paragraphs and tables, before it has a format.

use super::{Format, Table, printable};

enum Block {
    Heading(String),
    Lines(Vec<String>),
    Table(Table),
}

#[derive(Default)]
pub(crate) struct Document {
    blocks: Vec<Block>,
}

impl Document {
    pub(crate) fn heading(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Heading(text.into()));
    }

    /// Starts a paragraph.
    pub(crate) fn paragraph(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Lines(vec![text.into()]));
    }

    /// Adds a line to the paragraph.
    pub(crate) fn line(&mut self, text: impl Into<String>) {
        match self.blocks.last_mut() {
            Some(Block::Lines(lines)) => lines.push(text.into()),
            _ => self.paragraph(text),
        }
    }

    pub(crate) fn table(&mut self, table: Table) {
        self.blocks.push(Block::Table(table));
    }

    /// Takes the names of users, and what may be a password or a token, out of its sentences.
    pub(crate) fn redact(&mut self) {
        for block in &mut self.blocks {
            if let Block::Lines(lines) = block {
                lines
                    .iter_mut()
                    .for_each(|line| *line = super::lines::redacted(line));
            }
        }
    }

    /// CSV takes the first table alone.
    pub(super) fn render(&self, format: Format) -> anyhow::Result<String> {
        if format == Format::Csv {
            for block in &self.blocks {
                if let Block::Table(table) = block {
                    return table.csv();
                }
            }
            return Ok(String::new());
        }
        let mut out = String::new();
        let mut follows_heading = true;
        for block in &self.blocks {
            if !out.is_empty() && (format == Format::Markdown || !follows_heading) {
                out.push('\n');
            }
            follows_heading = matches!(block, Block::Heading(_));
            out += &match (block, format) {
                (Block::Heading(text), Format::Markdown) => format!("### {}\n", markdown(text)),
                (Block::Heading(text), _) => format!("{}\n", printable(text)),
                (Block::Lines(lines), Format::Markdown) => {
                    let lines: Vec<_> = lines
                        .iter()
                        .map(|line| markdown(line.trim_start()))
                        .collect();
                    lines.join("\\\n") + "\n"
                }
                (Block::Lines(lines), _) => lines
                    .iter()
                    .map(|line| super::lines::fitted(&printable(line)) + "\n")
                    .collect(),
                (Block::Table(table), Format::Markdown) => table.markdown(),
                (Block::Table(table), _) => table.text(),
            };
        }
        Ok(out)
    }
}

/// Escapes markup, and breaks up what GitHub would turn into a mention or a link.
pub(super) fn markdown(text: &str) -> String {
    let mut escaped = String::new();
    for letter in printable(text).chars() {
        if "\\`*_[]<>|~&#$!".contains(letter) || (escaped.is_empty() && "-+=".contains(letter)) {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
        .replace('@', "@&#8203;")
        .replace("://", ":&#8203;//")
}
