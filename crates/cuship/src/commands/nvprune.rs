//! `cuship nvprune`: nvprune's flags, with cuship's rule.
//!
//! It keeps all that nvprune would, and also whatever else the named GPUs would load.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use cuship_arch::{Code, Kind, Target, Variant};
use cuship_prune::{Caution, Destination, Policy, prune};

use super::{Outcome, prune_summary};
use crate::context::{Context, Exclude};
use crate::render::{self, Format};

const USAGE: &str = "Usage: nvprune [options] -o <outfile> <infile>

  -arch, --arch <arch>               Keep what this GPU loads, such as sm_90; compute_90 keeps that PTX
  -gencode, --generate-code <spec>   Keep the `code=` targets of an nvcc -gencode value; may be repeated
  --no-relocatable-elf               Drop the cubins that are input to a device link
  --allow-no-device-code             Go on even if no code is left for the targets
  -o, --output-file <file>           Where to write
  -optf, --options-file <file>,...   Read more options from these files
  -v, --verbose                      Say what goes and what stays
  -h, --help                         Print this
  -V, --version                      Print the version
";

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    /// nvprune's own arguments; try --help
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<String>,
}

#[derive(Default)]
struct Options {
    arch: Option<String>,
    gencodes: Vec<String>,
    no_relocatable_elf: bool,
    allow_no_device_code: bool,
    output: Option<PathBuf>,
    inputs: Vec<PathBuf>,
    verbose: bool,
    /// Text to print in place of pruning.
    answer: Option<String>,
}

impl Options {
    fn read(&mut self, arguments: &[String], depth: usize) -> Result<()> {
        const DEEPEST_OPTIONS_FILE: usize = 15;
        let mut arguments = arguments.iter();
        while let Some(argument) = arguments.next() {
            let (flag, attached) = argument
                .split_once('=')
                .map_or((argument.as_str(), None), |(flag, value)| {
                    (flag, Some(value))
                });
            let mut value = || {
                attached
                    .or_else(|| arguments.next().map(String::as_str))
                    .with_context(|| format!("{flag} needs a value"))
            };
            match flag {
                "-arch" | "--arch" => {
                    let new = value()?;
                    if let Some(old) = self.arch.replace(new.to_owned()).filter(|old| old != new) {
                        render::warning(format!(
                            "-arch {new} replaces -arch {old}; use -gencode to keep several targets"
                        ));
                    }
                }
                "-gencode" | "--generate-code" => self.gencodes.push(value()?.to_owned()),
                "-o" | "--output-file" => self.output = Some(value()?.into()),
                "-optf" | "--options-file" => {
                    for file in value()?.split(',') {
                        ensure!(
                            depth < DEEPEST_OPTIONS_FILE,
                            "{file}: options files include each other"
                        );
                        let text = cuship_disk::read_text(Path::new(file))
                            .with_context(|| file.to_owned())?
                            .replace('\r', "\n");
                        self.read(
                            &shlex::split(&text)
                                .with_context(|| format!("{file}: a quote is not closed"))?,
                            depth + 1,
                        )?;
                    }
                }
                "--no-relocatable-elf" | "-no-relocatable-elf" => self.no_relocatable_elf = true,
                "--allow-no-device-code" | "-allow-no-device-code" => {
                    self.allow_no_device_code = true
                }
                "-v" | "--verbose" => self.verbose = true,
                "-h" | "--help" => self.answer = Some(USAGE.into()),
                "-V" | "--version" => {
                    self.answer = Some(format!("nvprune: cuship {}\n", env!("CARGO_PKG_VERSION")))
                }
                _ if argument.starts_with('-') => {
                    bail!("unknown option `{argument}`; --help lists them")
                }
                _ => self.inputs.push(argument.into()),
            }
        }
        Ok(())
    }

    fn codes(&self) -> Result<Vec<Code>> {
        let lists: Vec<&str> = match (&self.arch, &self.gencodes[..]) {
            (Some(arch), []) => vec![arch],
            (None, [_, ..]) => self
                .gencodes
                .iter()
                .map(|spec| {
                    spec.split_once("code=")
                        .with_context(|| format!("-gencode {spec}: there is no `code=`"))
                        .map(|(_, list)| list)
                })
                .collect::<Result<_>>()?,
            (None, []) if self.no_relocatable_elf => Vec::new(),
            _ => bail!("give either -arch or -gencode"),
        };
        let words = lists
            .iter()
            .flat_map(|list| list.split([',', '[', ']', '"', '\\', '\'', ' ']))
            .filter(|word| !word.is_empty() && !word.starts_with("arch="));
        let codes = words.map(str::parse).collect::<Result<Vec<Code>, _>>()?;
        ensure!(lists.is_empty() || !codes.is_empty(), "no target is named");
        Ok(codes)
    }
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        let mut options = Options::default();
        options.read(&self.arguments, 0)?;
        if let Some(answer) = &options.answer {
            return render::print(answer).map(|()| Outcome::Fine);
        }
        let mut policy = Policy::default();
        for code in options.codes()? {
            policy
                .gpus
                .named
                .extend((code.kind == Kind::Cubin).then_some(code.target.sm));
            // nvprune does not tell `100f` from `100`.
            let variants = if code.target.variant == Variant::Specific {
                &[Variant::Specific][..]
            } else {
                &[Variant::Plain, Variant::Family]
            };
            policy.targets.extend(variants.iter().map(|&variant| Code {
                target: Target {
                    variant,
                    ..code.target
                },
                ..code
            }));
        }
        policy.keep_stand_ins = true;
        policy.drop_relocatable_cubins = options.no_relocatable_elf;
        if options.allow_no_device_code || options.no_relocatable_elf {
            policy.caution = Caution::Force;
        }
        ensure!(
            options.inputs.len() == 1,
            "give exactly one input file, not {}",
            options.inputs.len()
        );
        let output = options.output.context("give the output file with -o")?;
        let done = context.reading(&Exclude::default(), |reading| {
            prune(
                &options.inputs,
                &Destination::Exactly(output),
                &policy,
                reading,
            )
        })??;
        done.errors.iter().for_each(render::error);
        if options.verbose {
            prune_summary::print(Format::Table, &done, &policy, true)?;
        } else {
            prune_summary::warn(&done.inputs, &policy);
        }
        Ok(Outcome::of(done.errors.is_empty(), false))
    }
}
