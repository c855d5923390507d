//! Tables, for terminals, Markdown and CSV.

use std::collections::HashMap;

use cuship_base::human_bytes;

use super::document::markdown;
use super::printable;

const COLUMN_GAP: &str = "  ";
const WIDTH_WITHOUT_TERMINAL: usize = 140;

/// Names are never shortened below this, however narrow the terminal.
const NARROWEST_NAME: usize = 40;
const LONGEST_NAME_IN_MARKDOWN: usize = 120;

#[derive(Clone)]
pub(crate) enum Cell {
    Empty,
    Text(String),
    /// Comes from an input, and may be very long. `depth` indents it.
    Name {
        text: String,
        depth: usize,
    },
    /// As it is shown, and as CSV has it.
    Number {
        shown: String,
        plain: String,
    },
}

impl Cell {
    pub(crate) fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub(crate) fn name(text: impl ToString) -> Self {
        Self::Name {
            text: text.to_string(),
            depth: 0,
        }
    }

    pub(crate) fn number(shown: impl ToString, plain: impl ToString) -> Self {
        Self::Number {
            shown: shown.to_string(),
            plain: plain.to_string(),
        }
    }

    pub(crate) fn count(count: usize) -> Self {
        match count {
            0 => Self::number("", count),
            _ => Self::number(count, count),
        }
    }

    pub(crate) fn bytes(bytes: u64) -> Self {
        Self::estimate(bytes, false)
    }

    pub(crate) fn estimate(bytes: u64, is_estimate: bool) -> Self {
        let mark = if is_estimate { "~" } else { "" };
        Self::number(format!("{mark}{}", human_bytes(bytes)), bytes)
    }

    pub(crate) fn change([old, new]: [u64; 2], is_estimate: bool) -> Self {
        let sign = if new < old { "-" } else { "+" };
        let mark = if is_estimate { "~" } else { "" };
        let amount = human_bytes(old.abs_diff(new));
        Self::number(format!("{mark}{sign}{amount}"), new as i64 - old as i64)
    }

    pub(crate) fn percent(part: u64, whole: u64) -> Self {
        let percent = format!("{:.1}", 100.0 * part as f64 / whole.max(1) as f64);
        Self::number(format!("{percent}%"), percent)
    }

    fn shown(&self, longest_name: usize) -> String {
        match self {
            Self::Empty => String::new(),
            Self::Text(text) => printable(text),
            Self::Name { text, depth } => {
                "  ".repeat(*depth)
                    + &shortened(&printable(text), longest_name.saturating_sub(2 * depth))
            }
            Self::Number { shown, .. } => shown.clone(),
        }
    }
}

/// Paths differ at their end and kernels at their start, so the middle goes.
pub(super) fn shortened(text: &str, width: usize) -> String {
    let length = text.chars().count();
    if length <= width {
        return text.to_owned();
    }
    let tail = width / 3;
    text.chars()
        .take(width.saturating_sub(tail + 1))
        .chain(['…'])
        .chain(text.chars().skip(length - tail))
        .collect()
}

struct Column {
    index: usize,
    is_numeric: bool,
}

impl Column {
    /// Numbers go to the right, and all else to the left.
    fn pad(&self, text: String, width: usize) -> String {
        let padding = " ".repeat(width - text.chars().count());
        if self.is_numeric {
            padding + &text
        } else {
            text + &padding
        }
    }
}

pub(crate) struct Table {
    headers: Vec<String>,
    rows: Vec<Vec<Cell>>,
    /// Never shorten names.
    pub wide: bool,
}

impl Table {
    pub(crate) fn new<T: ToString>(headers: impl IntoIterator<Item = T>) -> Self {
        Self {
            headers: headers
                .into_iter()
                .map(|header| header.to_string())
                .collect(),
            rows: Vec::new(),
            wide: false,
        }
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        let mut row: Vec<_> = cells.into_iter().collect();
        row.resize(self.headers.len(), Cell::Empty);
        self.rows.push(row);
    }

    /// The columns with something to show.
    fn columns(&self) -> Vec<Column> {
        let mut columns = Vec::new();
        for index in 0..self.headers.len() {
            let is_blank = self
                .cells(index)
                .all(|cell| cell.shown(usize::MAX).is_empty());
            if self.rows.is_empty() || !is_blank {
                let is_numeric = self
                    .cells(index)
                    .any(|cell| matches!(cell, Cell::Number { .. }));
                columns.push(Column { index, is_numeric });
            }
        }
        columns
    }

    fn cells(&self, column: usize) -> impl Iterator<Item = &Cell> {
        self.rows.iter().map(move |row| &row[column])
    }

    fn width(&self, column: &Column, longest_name: usize) -> usize {
        let mut width = self.headers[column.index].chars().count();
        for cell in self.cells(column.index) {
            width = width.max(cell.shown(longest_name).chars().count());
        }
        width
    }

    /// Shares what the terminal has to spare among the columns whose names must be shortened.
    fn longest_name(&self, columns: &[Column]) -> usize {
        if self.wide {
            return usize::MAX;
        }
        let is_long =
            |cell: &Cell| matches!(cell, Cell::Name { text, .. } if text.len() > NARROWEST_NAME);
        let (mut taken, mut long_columns) = (0, 0);
        for column in columns {
            taken += self.width(column, NARROWEST_NAME) + COLUMN_GAP.len();
            if self.cells(column.index).any(is_long) {
                long_columns += 1;
            }
        }
        let screen = match terminal_size::terminal_size_of(std::io::stdout()) {
            Some((width, _)) => width.0.into(),
            None => WIDTH_WITHOUT_TERMINAL,
        };
        let mut width = NARROWEST_NAME + screen.saturating_sub(taken) / long_columns.max(1);
        while !self.tells_paths_apart(width) {
            width += NARROWEST_NAME / 4;
        }
        width
    }

    /// Whether different paths still differ when they are shortened to this width.
    fn tells_paths_apart(&self, width: usize) -> bool {
        let mut seen = HashMap::new();
        self.rows.iter().flatten().all(|cell| match cell {
            Cell::Name { text, .. } if text.contains('/') => {
                *seen
                    .entry(cell.shown(width))
                    .or_insert(cell.shown(usize::MAX))
                    == cell.shown(usize::MAX)
            }
            _ => true,
        })
    }

    pub(super) fn text(&self) -> String {
        let columns = self.columns();
        let longest_name = self.longest_name(&columns);
        let widths: Vec<_> = columns
            .iter()
            .map(|column| self.width(column, longest_name))
            .collect();
        let line = |text_of: &dyn Fn(usize) -> String| {
            let mut line = String::new();
            for (column, &width) in columns.iter().zip(&widths) {
                line += &column.pad(text_of(column.index), width);
                line += COLUMN_GAP;
            }
            format!("{}\n", line.trim_end())
        };
        let mut out = line(&|index| self.headers[index].clone());
        for row in &self.rows {
            out += &line(&|index| row[index].shown(longest_name));
        }
        out
    }

    pub(super) fn markdown(&self) -> String {
        let columns = self.columns();
        let longest_name = if self.wide {
            usize::MAX
        } else {
            LONGEST_NAME_IN_MARKDOWN
        };
        let line = |text_of: &dyn Fn(&Column) -> String| {
            let texts: Vec<_> = columns.iter().map(text_of).collect();
            format!("| {} |\n", texts.join(" | "))
        };
        let cell = |cell: &Cell| match cell {
            Cell::Name { text, depth } => {
                "&emsp;".repeat(*depth) + &markdown(&shortened(text, longest_name))
            }
            // Two tildes in a row of a table would strike out what is between them.
            Cell::Number { shown, .. } => shown.replace('~', "≈"),
            other => markdown(&other.shown(usize::MAX)),
        };
        let mut out = line(&|column| markdown(&self.headers[column.index]));
        out += &line(&|column| if column.is_numeric { "--:" } else { "---" }.into());
        for row in &self.rows {
            out += &line(&|column| cell(&row[column.index]));
        }
        out
    }

    pub(super) fn csv(&self) -> anyhow::Result<String> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(self.headers.iter().map(|header| header.to_lowercase()))?;
        for row in &self.rows {
            writer.write_record(row.iter().map(|cell| match cell {
                Cell::Empty => String::new(),
                Cell::Number { plain, .. } => plain.clone(),
                // A spreadsheet would take it for a formula.
                Cell::Text(text) | Cell::Name { text, .. }
                    if text.trim_start().starts_with(['=', '+', '-', '@']) =>
                {
                    format!("'{}", printable(text))
                }
                Cell::Text(text) | Cell::Name { text, .. } => printable(text),
            }))?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }
}
