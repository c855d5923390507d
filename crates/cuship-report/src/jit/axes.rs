//! The independent choices among a template's instantiations.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::Serialize;

/// Neighbouring template arguments that vary together.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Axis {
    /// Their positions, from 0.
    pub arguments: Range<usize>,
    /// As C++ spells them.
    pub values: BTreeSet<String>,
}

impl Axis {
    pub(super) fn over(arguments: Range<usize>, instantiations: &[Vec<String>]) -> Self {
        let mut axis = Self {
            arguments,
            values: BTreeSet::new(),
        };
        axis.values = instantiations
            .iter()
            .map(|instantiation| axis.value_in(instantiation))
            .collect();
        axis
    }

    /// The last axis also takes what remains of a parameter pack.
    pub(super) fn value_in(&self, instantiation: &[String]) -> String {
        let rest = instantiation
            .get(self.arguments.start..)
            .unwrap_or_default();
        rest[..self.arguments.len().min(rest.len())].join(", ")
    }
}

/// Every argument is on one axis.
pub(super) fn of(instantiations: &[Vec<String>]) -> Vec<Axis> {
    let lengths = || instantiations.iter().map(Vec::len);
    let (fewest, most) = (lengths().min().unwrap_or(0), lengths().max().unwrap_or(0));
    let mut axes: Vec<Axis> = Vec::new();
    for position in 0..fewest {
        let end = if position + 1 == fewest {
            most
        } else {
            position + 1
        };
        let mut axis = Axis::over(position..end, instantiations);
        // Where one decides the other, the two together have no more values than that one.
        while let Some(last) = axes.last() {
            let joined = Axis::over(last.arguments.start..end, instantiations);
            if joined.values.len() > last.values.len().max(axis.values.len()) {
                break;
            }
            axes.pop();
            axis = joined;
        }
        axes.push(axis);
    }
    axes
}

#[cfg(test)]
mod tests {
    #[test]
    fn arguments_that_vary_together_are_one_axis() {
        let mut instantiations = Vec::new();
        for element in ["float", "Pair<int, int>"] {
            for shape in [["128", "32", "2"], ["128", "64", "2"], ["64", "2048", "8"]] {
                instantiations.push(
                    [element]
                        .into_iter()
                        .chain(shape)
                        .map(String::from)
                        .collect(),
                );
            }
        }
        let axes: Vec<_> = super::of(&instantiations)
            .into_iter()
            .map(|axis| (axis.arguments, axis.values.len()))
            .collect();
        assert_eq!(axes, [(0..1, 2), (1..4, 3)]);
    }
}
