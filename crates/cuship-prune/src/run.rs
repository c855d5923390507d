//! A prune from start to end, as a list of phases.

use crate::stubs;
use std::collections::BTreeMap;
use std::path::PathBuf;

use cuship_assess::Assessment;
use cuship_base::{At, Error, Fault};
use cuship_inventory::{Depth, Input, Opened, Purpose, ReadOptions, Source, read};
use cuship_package::Relabelling;

use crate::apply::apply;
use crate::destination::{Destination, Route};
use crate::draft::{Draft, Drafter};
use crate::judge::{admit, losses};
use crate::plan::Plan;
use crate::policy::{Caution, Policy};
use crate::precompile::Queue;
use crate::report::{Outcome, Report};

/// One path, once it has been read.
struct Job {
    route: Route,
    source: Source,
    /// One for each platform of an image, and otherwise one. The drafts go by the index of their file.
    inputs: Vec<(Input, BTreeMap<usize, Draft>)>,
    relabelling: Option<Relabelling>,
}

/// Prunes files, packages, directories and images, which are all planned before any is written.
///
/// An `Err` means that nothing was written. A path that cannot be read or is refused, and a file that
/// fails, stay as they are and are listed in [`Outcome::errors`]. One of [`Outcome::losses`] stops all
/// paths, since they may need each other.
pub fn prune(
    paths: &[PathBuf],
    destination: &Destination,
    policy: &Policy,
    options: &ReadOptions,
) -> Result<Outcome, Error> {
    policy.validate()?;
    let options = &ReadOptions {
        tells_copies: policy.link_duplicates || !policy.remove.is_empty(),
        reads_symbols: policy.usage.is_some(),
        purpose_in_cache: policy.purpose_in_cache(options),
        ..options.clone()
    };
    let mut routes = destination.routes(paths)?;
    let (mut jobs, mut outcome) = (Vec::new(), Outcome::default());
    let to_read = routes.take();
    if let Some(spares) = policy
        .spares
        .as_ref()
        .filter(|_| !matches!(destination, Destination::Nowhere))
    {
        spares.open(
            to_read
                .iter()
                .flat_map(|route| route.output.iter().chain([&route.input])),
        )?;
    }
    for route in to_read {
        match read_job(route, destination, policy, options, paths.len() == 1) {
            Ok(job) => jobs.push(job),
            Err(error) => outcome.errors.push(error),
        }
    }
    for job in &mut jobs {
        if let Some(relabelling) = &job.relabelling {
            routes.rename(&mut job.route, &relabelling.file_name)?;
        }
    }

    let inputs: Vec<_> = jobs.iter().flat_map(|job| &job.inputs).collect();
    let before = Assessment::new(
        inputs.iter().map(|(input, _)| input),
        &policy.gpus,
        Input::place,
    );
    let (mut plans, mut stubs) = (
        Vec::new(),
        stubs::choose(&inputs, &before.graph, policy).into_iter(),
    );
    for job in &jobs {
        let exclude = options.exclude.with_paths_through(&job.route.input)?;
        for ((input, drafts), stubs) in job.inputs.iter().zip(&mut stubs) {
            plans.push(Plan::new(
                input, drafts, stubs, &job.route, policy, &exclude,
            ));
        }
    }
    crate::plan::add_notes(&mut plans, &before, policy);

    let (mut rest, mut admitted) = (&mut plans[..], Vec::new());
    for job in &jobs {
        let plans = rest.split_off_mut(..job.inputs.len()).unwrap_or_default();
        match admit(plans, policy).at(&job.route.input) {
            Ok(unserved) => admitted.push(Some(unserved)),
            Err(error) => {
                plans.iter_mut().for_each(Plan::abandon);
                outcome.errors.push(error);
                admitted.push(None);
            }
        }
    }
    // A path that is refused already has its reason.
    if admitted.iter().any(Option::is_some) {
        outcome.losses = losses(&plans, &before, policy);
    }
    if policy.caution != Caution::Force && !outcome.losses.is_empty() {
        return Ok(outcome.refused());
    }

    let mut rest = &mut plans[..];
    for (job, unserved) in jobs.iter().zip(admitted) {
        let plans = rest.split_off_mut(..job.inputs.len()).unwrap_or_default();
        let Some(unserved) = unserved else { continue };
        match apply(
            &job.source,
            &job.route,
            plans,
            job.relabelling.as_ref(),
            policy,
            options,
        ) {
            Ok(applied) => outcome.add(Report::new(&job.source, plans, unserved, applied)),
            Err(error) => outcome.errors.push(error),
        }
    }
    Ok(outcome)
}

/// With `is_alone`, what had to be unpacked is kept for the writing. Several packages might not fit the disk.
fn read_job(
    route: Route,
    destination: &Destination,
    policy: &Policy,
    options: &ReadOptions,
    is_alone: bool,
) -> Result<Job, Error> {
    let mut source = Source::open(
        &route.input,
        Purpose::Rewrite(route.output.clone()),
        options,
    )?;
    let queue = policy.precompile.as_ref().map(Queue::new).transpose();
    let queue = queue.map_err(|error| Fault::from(error).at("TMPDIR"))?;
    let drafter = Drafter {
        policy,
        options,
        queue: queue.as_ref(),
        compiles: route.output.is_some(),
        container: source.container,
        keeps_originals: is_alone || !source.container.is_package(),
    };
    if let Some(queue) = queue.as_ref().filter(|_| drafter.compiles) {
        read(&source, &Depth::Fatbins, options, |seen| {
            drafter.gather(queue, seen)
        })?;
        queue.compile_all(options)?;
    }
    // To judge files as compat does takes the names of the kernels that they lack.
    let depth = match policy.caution {
        Caution::Strict => Depth::MissingOn(policy.requested().into_iter().collect()),
        Caution::Usual | Caution::Force => Depth::Fatbins,
    };
    let inputs = read(&source, &depth, options, |seen| drafter.draft(seen))?;
    let relabelling = match (destination, &source.opened) {
        (Destination::Variants(_, variant), Opened::Package(_, Some(package))) => {
            Some(variant.relabel(&route.input, package).at(&route.input)?)
        }
        _ => None,
    };
    if !is_alone {
        source.release();
    }
    Ok(Job {
        route,
        source,
        inputs,
        relabelling,
    })
}
