//! `cuship check`.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use cuship_arch::{Driver, Version};
use cuship_base::plural;
use cuship_check::{Allowance, Baseline, BuildTree, Config, RULES, Rule, Target};
use cuship_inventory::Patterns;

use super::Outcome;
use crate::context::{Context, Exclude, judge_reading, parse_gpus};
use crate::render::{self, Format, findings, formats};
use crate::settings::{Allow, CheckSettings, Size};

/// A larger number in place of a CUDA release is likely a driver's.
const LARGEST_CUDA_MAJOR: u16 = 99;

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 1 on any finding.\n\nExamples:\n  cuship check build\n  cuship check dist/*.whl --gpu T4,H100 --min-driver 535 --min-cuda 12.2\n  cuship check --explain cross-tu-launch"
)]
pub(crate) struct Args {
    /// Build directories, objects, archives, libraries or packages
    #[arg(value_name = "PATH", required_unless_present = "explain")]
    paths: Vec<PathBuf>,
    /// Run only these rules
    #[arg(long, value_name = "RULES")]
    select: Vec<String>,
    /// Leave out these rules
    #[arg(long, value_name = "RULES")]
    ignore: Vec<String>,
    /// The GPUs that the files promise to serve
    #[arg(long, value_name = "LIST")]
    gpu: Vec<String>,
    /// The oldest driver that they promise to run on
    #[arg(long, value_name = "N")]
    min_driver: Option<Driver>,
    /// The oldest CUDA release that they promise to load with
    #[arg(long, value_name = "VERSION")]
    min_cuda: Option<Version>,
    /// The size that each PATH may take, such as 400MB
    #[arg(long, value_name = "SIZE")]
    max_size: Option<Size>,
    /// Pass over the findings that this file lists
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// List today's findings in this file, and exit with 0
    #[arg(long, value_name = "FILE", conflicts_with = "baseline")]
    write_baseline: Option<PathBuf>,
    /// Judge the objects that match as one program, where the build does not show that
    #[arg(long, value_name = "GLOB")]
    linked_together: Vec<String>,
    /// List every finding, not just the largest of each cause
    #[arg(long)]
    all: bool,
    /// Describe a rule, or `all` of them
    #[arg(long, value_name = "RULE", conflicts_with = "paths")]
    explain: Option<String>,
    #[command(flatten)]
    exclude: Exclude,
    /// Changes nothing: a file that was not read always means exit 2
    #[arg(long)]
    strict: bool,
    /// How to print the report
    #[arg(long, default_value = "table", ignore_case = true, value_parser = formats(&["sarif", "github"]))]
    format: Format,
}

fn rules(lists: &[String]) -> Result<Vec<&'static Rule>> {
    let names = lists
        .iter()
        .flat_map(|list| list.split([',', ';', ' ']))
        .filter(|name| !name.is_empty());
    let mut found = Vec::new();
    for name in names {
        if name.eq_ignore_ascii_case("all") {
            found.extend(RULES);
        } else {
            found.push(Rule::named(name)?);
        }
    }
    Ok(found)
}

fn allowance(allow: &Allow) -> Result<Allowance> {
    let (rule_names, paths, kernels) = (&allow.rule.0, &allow.path.0, &allow.kernel.0);
    ensure!(
        !(rule_names.is_empty() && paths.is_empty() && kernels.is_empty()),
        "an `allow` entry needs a rule, a path or a kernel"
    );
    let mut allowance = Allowance {
        rules: rules(rule_names)?.iter().map(|rule| rule.name).collect(),
        kernels: kernels.clone(),
        ..Allowance::default()
    };
    if !paths.is_empty() {
        allowance.paths = Some(Patterns::new(paths)?);
    }
    Ok(allowance)
}

/// What the build system says of a directory, which for most directories is nothing.
pub(super) fn build_tree(directory: &Path) -> Result<BuildTree> {
    let mut targets = Vec::new();
    match cuship_link::links(directory) {
        Ok(links) => targets.extend(links.iter().map(|link| Target {
            output: link.output().to_owned(),
            inputs: link.inputs(),
        })),
        Err(error) if cuship_link::is_build_directory(directory) => {
            render::warning(format!(
                "{error}; objects are grouped by their directory instead"
            ));
        }
        Err(_) => {}
    }
    Ok(BuildTree {
        targets,
        sources: cuship_link::sources(directory)?,
    })
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        if let Some(name) = &self.explain {
            let texts: Vec<_> = rules(std::slice::from_ref(name))?
                .iter()
                .map(|rule| format!("## {}\n\n{}", rule.name, rule.explanation))
                .collect();
            return render::print(&texts.join("\n")).map(|()| Outcome::Fine);
        }
        let config = self.config(context)?;
        let report = context.reading(&self.exclude, |options| {
            cuship_check::check(&self.paths, &config, options)
        })??;
        report.errors.iter().for_each(render::error);
        for pattern in config.linked_together.iter().flat_map(Patterns::unused) {
            if self
                .linked_together
                .iter()
                .any(|typed| typed.contains(pattern))
            {
                render::warning(format!("--linked-together {pattern} matches no object"));
            }
        }
        let is_complete = crate::context::report_not_judged(&report.not_judged)
            & judge_reading(&report.unread, report.binaries)?
            && report.errors.is_empty();
        if let Some(path) = &self.write_baseline
            && is_complete
        {
            Baseline::of(&report.findings).save(path)?;
            render::note(format!(
                "{} lists {}",
                path.display(),
                plural(report.findings.len(), "finding")
            ));
            return Ok(Outcome::Fine);
        }
        findings::print(self.format, &report, self.all)?;
        Ok(Outcome::of(is_complete, !report.findings.is_empty()))
    }

    fn selected_rules(&self, settings: &CheckSettings) -> Result<Vec<&'static Rule>> {
        let (selected, mut ignored) = if self.select.is_empty() {
            (rules(&settings.select.0)?, rules(&settings.ignore.0)?)
        } else {
            // A rule that is selected by flag runs even if the settings ignore it.
            (rules(&self.select)?, Vec::new())
        };
        ignored.extend(rules(&self.ignore)?);
        let among =
            |list: &[&Rule], rule: &Rule| list.iter().any(|listed| listed.name == rule.name);
        let runs = |rule: &&Rule| {
            (selected.is_empty() || among(&selected, rule)) && !among(&ignored, rule)
        };
        Ok(RULES.iter().filter(runs).collect())
    }

    fn size_budgets(&self, settings: &CheckSettings) -> Result<Vec<(Patterns, u64)>> {
        if let Some(size) = self.max_size {
            return Ok(vec![(Patterns::new(&["*"])?, size.0)]);
        }
        let mut budgets = Vec::new();
        for (pattern, size) in &settings.size_budget {
            budgets.push((Patterns::new(&[pattern])?, size.0));
        }
        Ok(budgets)
    }

    fn config(&self, context: &Context) -> Result<Config> {
        let settings = &context.settings.check;
        let mut config = Config {
            rules: self
                .selected_rules(settings)?
                .iter()
                .map(|rule| rule.name)
                .collect(),
            gpus: context.gpus(&self.gpu)?,
            min_driver: context.min_driver(self.min_driver),
            min_cuda: self
                .min_cuda
                .or(context.settings.min_cuda.as_ref().map(|version| version.0)),
            ..Config::default()
        };
        ensure!(
            config
                .min_cuda
                .is_none_or(|version| version.0 <= LARGEST_CUDA_MAJOR),
            "the oldest CUDA must be a release such as 12.2; a driver goes in --min-driver"
        );
        for (pattern, gpus) in &settings.gpu_by_path {
            config.gpus_by_path.push((
                Patterns::new(&[pattern])?,
                parse_gpus(&gpus.0).with_context(|| format!("`gpu-by-path` for {pattern}"))?,
            ));
        }
        for (pattern, driver) in &settings.min_driver_by_path {
            config
                .min_driver_by_path
                .push((Patterns::new(&[pattern])?, driver.0));
        }
        for (pattern, release) in &settings.min_cuda_by_path {
            config
                .min_cuda_by_path
                .push((Patterns::new(&[pattern])?, release.0));
        }
        for list in &settings.alternatives {
            config.alternatives.push(Patterns::new(&list.0)?);
        }
        let typed = self.linked_together.iter().map(std::slice::from_ref);
        for list in settings
            .linked_together
            .iter()
            .map(|list| &list.0[..])
            .chain(typed)
        {
            config.linked_together.push(Patterns::new(list)?);
        }
        config.size_budgets = self.size_budgets(settings)?;
        for allow in &settings.allow {
            config.allowed.push(allowance(allow)?);
        }
        if self.write_baseline.is_none()
            && let Some(path) = self.baseline.as_ref().or(settings.baseline.as_ref())
        {
            config.baseline = Baseline::load(path)?;
        }
        for directory in self.paths.iter().filter(|path| path.is_dir()) {
            config.build_trees.push(build_tree(directory)?);
        }
        Ok(config)
    }
}
