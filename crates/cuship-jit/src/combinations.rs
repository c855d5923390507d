//! Listing and counting the kernels that a pack can make.

use std::collections::{BTreeMap, BTreeSet};

use crate::request::agree;
use crate::{Error, Index, KernelSpec, Parameters, Request};

impl KernelSpec {
    /// Whether every combination with these values is left out.
    pub fn excludes(&self, parameters: &Parameters) -> bool {
        self.excluded.iter().any(|rule| {
            rule.iter()
                .all(|(name, value)| parameters.get(name) == Some(value))
        })
    }
}

impl Index {
    /// Every way to complete a request from the pack's fragments.
    pub fn combinations(&self, partial: &Request) -> Result<Vec<Request>, Error> {
        self.first_combinations(partial, usize::MAX)
    }

    /// The first `most` of [`Self::combinations`].
    pub fn first_combinations(
        &self,
        partial: &Request,
        most: usize,
    ) -> Result<Vec<Request>, Error> {
        let spec = self.spec(partial)?;
        let slots: Vec<_> = spec
            .slots
            .iter()
            .filter(|slot| !partial.sources.contains_key(*slot))
            .collect();
        let mut found = Vec::new();
        // Each with the number of slots that are filled.
        let mut open = vec![(0, partial.parameters.clone())];
        while found.len() < most
            && let Some((filled, parameters)) = open.pop()
        {
            if spec.excludes(&parameters) {
                continue;
            }
            let Some(slot) = slots.get(filled) else {
                found.push(Request {
                    parameters,
                    ..partial.clone()
                });
                continue;
            };
            for fragment in self.fragments(slot).iter().rev() {
                if agree(&fragment.parameters, &parameters) {
                    open.push((
                        filled + 1,
                        parameters
                            .clone()
                            .into_iter()
                            .chain(fragment.parameters.clone())
                            .collect(),
                    ));
                }
            }
        }
        Ok(found)
    }

    /// The values that each parameter of a kernel can have.
    pub fn values(&self, kernel: &KernelSpec) -> BTreeMap<&str, BTreeSet<&str>> {
        let mut values: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (name, value) in kernel
            .slots
            .iter()
            .flat_map(|slot| self.fragments(slot))
            .flat_map(|fragment| &fragment.parameters)
        {
            values.entry(name).or_default().insert(value);
        }
        values
    }

    /// How many combinations a kernel has, found without listing them.
    pub fn combination_count(&self, kernel: &KernelSpec) -> u64 {
        let values: Vec<_> = self.values(kernel).into_iter().collect();
        let is_offered = |rule: &&Parameters| {
            rule.keys()
                .all(|name| values.iter().any(|(known, _)| known == name))
        };
        count(
            &values,
            &kernel
                .excluded
                .iter()
                .filter(is_offered)
                .collect::<Vec<_>>(),
        )
    }
}

/// `rules` are those that the values chosen so far have not escaped.
fn count(undecided: &[(&str, BTreeSet<&str>)], rules: &[&Parameters]) -> u64 {
    let is_met = |rule: &&Parameters| undecided.iter().all(|(name, _)| !rule.contains_key(*name));
    if rules.iter().any(is_met) {
        return 0;
    }
    let [(name, values), rest @ ..] = undecided else {
        return 1;
    };
    if rules.iter().all(|rule| !rule.contains_key(*name)) {
        return count(rest, rules).saturating_mul(values.len() as u64);
    }
    let with = |value: &&str| {
        let open = rules
            .iter()
            .copied()
            .filter(|rule| rule.get(*name).is_none_or(|named| named == value));
        count(rest, &open.collect::<Vec<_>>())
    };
    values.iter().map(with).fold(0, u64::saturating_add)
}
