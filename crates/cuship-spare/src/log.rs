//! The line that tells of a fetch. A prune takes a log with such lines as usage.

use std::time::Duration;

use crate::{Place, Ticket};

const START: &str = "cuship: fetched ";

pub(crate) fn line(ticket: &Ticket, place: &Place, time: Duration) -> String {
    format!(
        "{START}{} (id {}) from {place} in {:.2} s",
        ticket.name,
        ticket.id,
        time.as_secs_f64()
    )
}

/// The name and the identity of each library that a log tells of. A logger may put anything around a line.
pub fn fetches(log: &str) -> impl Iterator<Item = (&str, &str)> {
    log.split(START).skip(1).filter_map(|rest| {
        let (name, rest) = rest.lines().next()?.split_once(" (id ")?;
        Some((name, rest.split_once(") from ")?.0))
    })
}
