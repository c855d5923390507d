//! What the stubs in some inputs depend on, and whether that is there.

use std::collections::BTreeMap;

use cuship_base::{ErrorKind, Result, file_name, first_few, human_bytes, plural};
use cuship_disk::paths::normalize;
use cuship_inventory::{File, Input};
use cuship_package::Container;
use cuship_registry::Trust;
use cuship_spare::{Place, Store, Ticket};
use serde::Serialize;

use crate::assessment::Diagnosis;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Stubs {
    /// The libraries that `cuship prune --usage` replaced with stubs.
    pub stubs: Vec<String>,
    /// The stores from which those restore themselves.
    pub stores: Vec<StoreUse>,
    /// Why some of them could not.
    #[serde(skip)]
    pub problems: Vec<Diagnosis>,
}

#[derive(Debug, Clone, Serialize)]
pub struct StoreUse {
    pub place: String,
    pub stubs: Vec<String>,
    /// Of the libraries.
    pub bytes: u64,
    /// `false` for a directory that a container will have mounted, and that this machine lacks.
    pub is_checked: bool,
}

/// The stubs of one store, each with whether it is in a container image.
type Users<'u> = Vec<(&'u File, Ticket, bool)>;

fn problem(cause: String, fix: &str) -> Diagnosis {
    Diagnosis {
        cause,
        symptom: "cuship: the stub ... cannot restore its library".into(),
        fix: fix.into(),
    }
}

fn has_helper(input: &Input, file: &File, ticket: &Ticket) -> bool {
    let on_disk = input
        .on_disk(file)
        .and_then(|path| path.canonicalize().ok());
    ticket.helpers.iter().any(|way| match &on_disk {
        Some(stub) => stub.with_file_name(way).is_file(),
        None => {
            let paths: Vec<_> = input
                .entry(file.location)
                .paths()
                .map(|stub| normalize(&stub.with_file_name(way)))
                .collect();
            input.listings[file.location.listing]
                .entries
                .iter()
                .any(|entry| entry.hidden_by.is_none() && paths.contains(&entry.path))
        }
    })
}

impl Stubs {
    /// Asks each store for its libraries. It goes by the user's `trust`, and not by what a stub says.
    pub fn check(inputs: &[Input], trust: &Trust) -> Self {
        let (mut found, mut by_place, mut helpless) =
            (Self::default(), BTreeMap::<Place, Users>::new(), Vec::new());
        for (input, file) in inputs
            .iter()
            .flat_map(|input| input.files.iter().map(move |file| (input, file)))
        {
            found.stubs.extend(file.is_stub.then(|| file.name.clone()));
            let Some(text) = &file.ticket else { continue };
            match Ticket::parse(text).and_then(|ticket| Ok((Place::of(&ticket)?, ticket))) {
                Ok((place, ticket)) => {
                    helpless.extend(
                        (!has_helper(input, file, &ticket)).then_some(file_name(&file.name)),
                    );
                    by_place.entry(place).or_default().push((
                        file,
                        ticket,
                        input.container == Container::Image,
                    ));
                }
                Err(fault) => found.problems.push(problem(
                    format!("{}: {fault}", input.place(file)),
                    "reinstall it",
                )),
            }
        }
        if !helpless.is_empty() {
            let cause = format!(
                "the helper is missing that these stubs run: {}",
                first_few(helpless, 3)
            );
            found.problems.push(problem(
                cause,
                "copy the file `cuship-spare.*` with them, or run `cuship restore`",
            ));
        }
        by_place
            .iter()
            .for_each(|(place, users)| found.check_store(place, users, trust));
        found
    }

    fn check_store(&mut self, place: &Place, users: &Users, trust: &Trust) {
        let lacking = || -> Result<Vec<&str>> {
            let (store, mut lacking) = (Store::open(place, trust, false)?, Vec::new());
            for (_, ticket, _) in users {
                lacking.extend((!store.has(&ticket.blob)?).then_some(ticket.name.as_str()));
            }
            Ok(lacking)
        };
        let (mut is_checked, fix) = (
            true,
            "mend that store, name a copy of it in CUSHIP_SPARE, or prune the original again",
        );
        match lacking() {
            Ok(lacking) if lacking.is_empty() => {}
            Ok(lacking) => self.problems.push(problem(
                format!(
                    "the store {place} lacks a sound copy of {}",
                    first_few(lacking, 3)
                ),
                fix,
            )),
            Err(fault)
                if fault.kind == ErrorKind::NotFound
                    && users.iter().all(|(.., is_in_image)| *is_in_image) =>
            {
                is_checked = false
            }
            Err(fault) => self.problems.push(problem(
                format!(
                    "the store {place} of {} cannot be read: {fault}",
                    plural(users.len(), "stub")
                ),
                fix,
            )),
        }
        let (stubs, bytes) = (
            users.iter().map(|(file, ..)| file.name.clone()).collect(),
            users
                .iter()
                .map(|(_, ticket, _)| ticket.library.size)
                .fold(0, u64::saturating_add),
        );
        self.stores.push(StoreUse {
            place: place.to_string(),
            stubs,
            bytes,
            is_checked,
        });
    }

    /// What any verdict on these inputs depends on, a sentence for each kind of stub.
    pub fn conditions(&self) -> Vec<String> {
        let names = |stubs: &[&String]| first_few(stubs.iter().map(|name| file_name(name)), 8);
        let stopping: Vec<_> = self
            .stubs
            .iter()
            .filter(|name| !self.stores.iter().any(|store| store.stubs.contains(name)))
            .collect();
        let mut conditions = Vec::new();
        if !stopping.is_empty() {
            conditions.push(format!(
                "Only the recorded workload can run. A program stops if it needs one of {}: {}.",
                plural(stopping.len(), "stub"),
                names(&stopping)
            ));
        }
        for StoreUse {
            place,
            stubs,
            bytes,
            is_checked,
        } in &self.stores
        {
            let caveat = if *is_checked {
                ""
            } else {
                ", which is not on this machine and was not checked"
            };
            let (count, names) = (plural(stubs.len(), "stub"), names(&Vec::from_iter(stubs)));
            conditions.push(format!("It depends on the store {place}{caveat}, for {count} with {} of libraries: {names}.", human_bytes(*bytes)));
        }
        conditions
    }
}
