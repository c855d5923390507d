//! Making a package small enough. Each step is a whole prune of the one before, so every size is that of a file.

mod choices;
mod step;

use std::path::{Path, PathBuf};

pub use choices::{Choice, built_for, generations, variant_group};
use cuship_arch::Driver;
use cuship_base::{At, Error, invalid};
use cuship_disk::ScratchDirectory;
use cuship_inventory::ReadOptions;
use serde::Serialize;
pub use step::Step;

use crate::{Destination, Policy, Report, prune};

#[derive(Debug, Clone, Copy, Default)]
pub struct Goal {
    /// Of the download. Without one, every step is taken.
    pub size: Option<u64>,
    /// The package may need this driver, even if it does not today.
    pub min_driver: Option<Driver>,
    pub drop_signatures: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct Taken {
    pub step: Step,
    pub download: u64,
    pub installed: u64,
    pub gives_up: String,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Fitted {
    pub path: String,
    /// `None` if nothing was written.
    pub output: Option<String>,
    pub fits: bool,
    pub download_before: u64,
    pub installed_before: u64,
    pub download_after: u64,
    /// Those that made it smaller.
    pub steps: Vec<Taken>,
    /// If it does not fit, what else could be given up.
    pub choices: Vec<Choice>,
    pub warnings: Vec<String>,
    pub unread: Vec<cuship_inventory::Unread>,
    #[serde(skip)]
    pub changes_nvidias_libraries: bool,
}

/// A package on disk, which is gone when this is dropped.
struct Trial {
    path: PathBuf,
    size: u64,
    report: Report,
    _directory: ScratchDirectory,
}

struct Fitter<'f> {
    goal: Goal,
    options: &'f ReadOptions,
    /// The name of the result, which a conda package also has inside.
    name: &'f std::ffi::OsStr,
}

impl Fitter<'_> {
    fn attempt(&self, input: &Path, mut policy: Policy) -> Result<Trial, Error> {
        let directory = ScratchDirectory::new().at("TMPDIR".as_ref())?;
        let path = directory.path().join(self.name);
        policy.drop_signatures = self.goal.drop_signatures;
        let report = only_report(prune(
            &[input.to_owned()],
            &Destination::Output(path.clone()),
            &policy,
            self.options,
        )?)?;
        Ok(Trial {
            size: path.metadata().at(&path)?.len(),
            path,
            report,
            _directory: directory,
        })
    }

    fn is_met(&self, size: u64) -> bool {
        self.goal.size.is_some_and(|limit| size <= limit)
    }
}

fn only_report(mut outcome: crate::Outcome) -> Result<Report, Error> {
    outcome
        .errors
        .into_iter()
        .next()
        .map_or_else(|| Ok(outcome.inputs.swap_remove(0)), Err)
}

/// What the download of a package would be after a prune.
pub fn measure(path: &Path, policy: &Policy, options: &ReadOptions) -> Result<Option<u64>, Error> {
    Ok(only_report(prune(
        &[path.to_owned()],
        &Destination::Nowhere,
        policy,
        options,
    )?)?
    .package_size_after)
}

/// Writes each package only if it meets the goal.
pub fn fit(
    paths: &[PathBuf],
    destination: &Destination,
    goal: Goal,
    options: &ReadOptions,
) -> Result<Vec<Fitted>, Error> {
    if let Some(path) = paths.iter().find(|path| {
        path.exists() && cuship_package::Kind::at(path).is_none() || cuship_image::is_image(path)
    }) {
        return Err(invalid(
            "fit takes wheels, conda packages and archives; `cuship prune` takes anything else",
        ))
        .at(path);
    }
    let mut routes = destination.routes(paths)?;
    let fit_one = |route: crate::destination::Route| {
        let name = route
            .output
            .as_ref()
            .unwrap_or(&route.input)
            .file_name()
            .unwrap_or_default();
        let (mut fitted, best) = Fitter {
            goal,
            options,
            name,
        }
        .run(&route.input)?;
        if let Some(output) = route.output.as_ref().filter(|_| fitted.fits) {
            publish(
                best.as_ref().map_or(&route.input, |best| &best.path),
                &route,
                output,
                &mut fitted.warnings,
            )
            .at(output)?;
            fitted.output = Some(output.display().to_string());
        }
        Ok(fitted)
    };
    routes.take().into_iter().map(fit_one).collect()
}

fn publish(
    result: &Path,
    route: &crate::destination::Route,
    output: &Path,
    warnings: &mut Vec<String>,
) -> cuship_base::Result<()> {
    if result == output {
        return Ok(());
    }
    if let Some(seal) = route
        .in_place
        .then(|| cuship_package::seal::beside(output))
        .flatten()
    {
        return Err(cuship_base::unsafe_output(format!(
            "{} vouches for its bytes; use -o",
            seal.display()
        )));
    }
    let (input, lost) = (
        cuship_package::Tree::of_file(&route.input).map_err(|error| invalid(error.cause))?,
        cuship_disk::Warnings::default(),
    );
    let writer = cuship_package::tree::Writer {
        tree: &input,
        output,
        in_place: route.in_place,
        warnings: &lost,
    };
    writer.replace(
        0,
        cuship_disk::Staged::new_in(&writer.scratch_for(0))?
            .holding(&cuship_disk::Mapped::open(result)?)?,
    )?;
    warnings.extend(lost.lines());
    Ok(())
}

impl Fitter<'_> {
    fn run(&self, input: &Path) -> Result<(Fitted, Option<Trial>), Error> {
        let size = input.metadata().at(input)?.len();
        let mut fitted = Fitted {
            path: input.display().to_string(),
            download_before: size,
            download_after: size,
            ..Fitted::default()
        };
        let mut best: Option<Trial> = None;
        for step in Step::ALL {
            if self.is_met(fitted.download_after) {
                break;
            }
            let source = best.as_ref().map_or(input, |best| &best.path).to_owned();
            let trial = self.attempt(&source, step.policy(self.goal.min_driver))?;
            if step == Step::ALL[0] {
                (fitted.installed_before, fitted.unread) =
                    (trial.report.size_before, trial.report.unread.clone());
            }
            for warning in trial
                .report
                .warnings
                .iter()
                .map(|warning| warning.replace(&*source.to_string_lossy(), &fitted.path))
            {
                fitted
                    .warnings
                    .extend((!fitted.warnings.contains(&warning)).then_some(warning));
            }
            if trial.size < fitted.download_after {
                let raised = trial
                    .report
                    .files
                    .iter()
                    .filter_map(|file| {
                        file.driver_after.filter(|after| {
                            Some(after.driver) > file.driver_before.map(|before| before.driver)
                        })
                    })
                    .max();
                let gives_up = raised.map_or(step.gives_up().to_owned(), |need| {
                    format!("drivers before {}", need.driver)
                });
                fitted.steps.push(Taken {
                    step,
                    download: trial.size,
                    installed: trial.report.size_after,
                    gives_up,
                });
                fitted.changes_nvidias_libraries |= trial.report.changes_nvidias_libraries();
                fitted.download_after = trial.size;
                best = Some(trial);
            }
        }
        if best.is_none() && input.file_name() != Some(self.name) {
            best = Some(self.attempt(input, Policy::default())?);
        }
        fitted.fits = self.goal.size.is_none() || self.is_met(fitted.download_after);
        if !fitted.fits {
            fitted.choices = self.choices(
                best.as_ref().map_or(input, |best| &best.path),
                fitted.download_after,
            )?;
        }
        Ok((fitted, best))
    }
}
