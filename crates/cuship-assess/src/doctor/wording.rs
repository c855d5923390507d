//! Puts each problem into words: its cause, its symptom and its fix.

use std::collections::BTreeSet;

use cuship_base::{first_few, plural};
use cuship_inventory::libraries::{Addition, major, stem};

use super::abi::{has_in_other_abi, is_new_abi};
use super::faults::Kind;
use super::findings::{Cause, Findings, Problem, SHOWN, Topic, directory_of};
use super::owners::{Claim, Conflict};
use super::packages::{Installer, cuda_major, install_advice, requirement};
use super::report::Report;
use crate::assessment::Diagnosis;
use crate::loader::object::file_name;
use crate::loader::search::{Found, Via};

/// Enough for every part of cuDNN.
const PARTS_SHOWN: usize = 7;

fn describe_all(claims: &[&Claim]) -> String {
    let names: Vec<_> = claims.iter().map(|claim| claim.describe()).collect();
    names.join(" and ")
}

fn describe_conflict(conflict: &Conflict) -> String {
    let overwritten = describe_all(&conflict.overwritten);
    if conflict.on_disk.is_empty() {
        return format!("{overwritten} own it, and it has the bytes of neither");
    }
    format!(
        "{} overwrote the copy of {overwritten}",
        describe_all(&conflict.on_disk)
    )
}

impl Findings<'_> {
    /// Returns the problems that show only at first use, and those that show only with some feature.
    pub(crate) fn write_to(mut self, report: &mut Report) -> (Vec<Diagnosis>, Vec<Diagnosis>) {
        let mut problems = std::mem::take(&mut self.problems);
        problems.sort_by_key(|problem| problem.stage);
        let (mut at_first_use, mut of_features) = (Vec::new(), Vec::new());
        for problem in &problems {
            match problem.cause {
                _ if problem.is_for_one_feature => of_features.extend(self.diagnose(problem)),
                Cause::NoParts(_) => at_first_use.extend(self.diagnose(problem)),
                _ => report.problems.extend(self.diagnose(problem)),
            }
        }
        for found in &self.loader.installed {
            if found.object.is_opaque {
                self.note(
                    Topic::Opaque,
                    file_name(&found.path),
                    self.show(directory_of(&found.path)),
                );
            }
            if let Some((needed, promised)) = self.owners.broken_glibc_tag(self.loader.root, found)
            {
                self.note(
                    Topic::NewGlibc,
                    file_name(&found.path),
                    format!("{needed}, not {promised}"),
                );
            }
            let place = Cause::Place(found.object.path.clone());
            if !problems.iter().any(|problem| problem.cause == place)
                && let Some(conflict) = self.owners.conflict(self.loader.root, found)
            {
                self.note(
                    Topic::Overwritten,
                    file_name(&found.path),
                    describe_conflict(&conflict),
                );
            }
        }
        for (topic, subjects) in &self.notes {
            let subjects = subjects
                .iter()
                .map(|(subject, detail)| format!("{subject} ({detail})"));
            report.notes.push(format!(
                "{}: {}",
                topic.introduction(),
                first_few(subjects, SHOWN)
            ));
        }
        (at_first_use, of_features)
    }

    /// `None` if a closer look makes it a note.
    fn diagnose(&mut self, problem: &Problem) -> Option<Diagnosis> {
        let fault = problem.faults[0];
        let user = self.show(&fault.user.path);
        let mut diagnosis = match &fault.kind {
            Kind::NoLibrary { name } => self.missing_libraries(problem, name),
            Kind::NoPart { name, product } => self.missing_parts(problem, name, product),
            Kind::OffPath { library } => Diagnosis {
                cause: format!(
                    "{user} needs {}, which is not on its search path, and which nothing loads beforehand",
                    self.show(&library.path)
                ),
                symptom: format!("{}: cannot open shared object file", library.object.name()),
                fix: format!(
                    "add {} to LD_LIBRARY_PATH",
                    self.show(directory_of(&library.path))
                ),
            },
            Kind::Damaged { path } => Diagnosis {
                cause: format!(
                    "{user} needs {}, which is not a whole ELF file",
                    self.show(path)
                ),
                symptom: "invalid ELF header, file too short, or a bus error".into(),
                fix: "reinstall the package that it belongs to, or remove it".into(),
            },
            Kind::Stub { library } => Diagnosis {
                cause: format!(
                    "{} is a stub for linking, but wins through {}",
                    self.show(&library.path),
                    library.via
                ),
                symptom: "CUDA driver is a stub library".into(),
                fix: self.removal(library),
            },
            Kind::NoVersion {
                version,
                library,
                rival,
            } => {
                let (cause, fix) = self.lack(
                    problem,
                    &format!("version {version}"),
                    library,
                    rival.as_ref(),
                );
                Diagnosis {
                    cause,
                    symptom: format!("version `{version}' not found"),
                    fix,
                }
            }
            Kind::NoSymbol {
                symbol,
                library,
                rival,
                ..
            } => {
                let (cause, fix) = match library {
                    Some(library) => self.lack(problem, symbol, library, rival.as_ref()),
                    None => (
                        format!("{user} needs {symbol}, which none of its libraries defines"),
                        "rebuild it against the installed libraries, or install the releases that it was built for".into(),
                    ),
                };
                Diagnosis {
                    cause,
                    symptom: format!("undefined symbol: {symbol}"),
                    fix,
                }
            }
            Kind::WrongPart { part, rival } => Diagnosis {
                cause: format!(
                    "{user} opens {}, which is of another release",
                    self.show(&part.object.path)
                ),
                symptom: "a version mismatch or an undefined symbol when the library is first used"
                    .into(),
                fix: match rival {
                    Some(_) => self.removal(part),
                    None => "install the library and all its parts from one release".into(),
                },
            },
            Kind::ExecutableStack { .. } => Diagnosis {
                cause: format!(
                    "{user} asks for an executable stack, which dlopen refuses from glibc 2.41"
                ),
                symptom: "cannot enable executable stack as shared object requires".into(),
                fix: format!(
                    "upgrade its package, link it with `-z noexecstack`, or run `patchelf --clear-execstack {user}`"
                ),
            },
            Kind::StrayPart { .. } => return None,
            Kind::Shadowed { .. } => return self.older_copy(problem),
        };
        let users: BTreeSet<_> = problem
            .faults
            .iter()
            .map(|fault| &fault.user.object.path)
            .collect();
        if users.len() > 1 {
            diagnosis.cause += &format!(
                "; the same cause affects {}",
                plural(users.len() - 1, "other file")
            );
        }
        Some(diagnosis)
    }

    fn installer_for(&self, user: &Found) -> Installer<'_> {
        Installer::of(
            self.owners,
            self.owners.prefers_conda(self.loader.root, user),
        )
    }

    fn missing_libraries(&self, problem: &Problem, first: &str) -> Diagnosis {
        let user = &problem.faults[0].user;
        let (mut all, mut own) = (BTreeSet::new(), BTreeSet::new());
        for fault in &problem.faults {
            if let Kind::NoLibrary { name } = &fault.kind {
                all.insert(name.as_str());
                if fault.user.path == user.path {
                    own.insert(name.as_str());
                }
            }
        }
        let verb = if own.len() == 1 { "is" } else { "are" };
        let mut cause = format!(
            "{} needs {}, which {verb} nowhere on its search path",
            self.show(&user.path),
            first_few(&own, SHOWN)
        );
        let mut fix = match install_advice(
            all.iter().copied(),
            problem.likely_cuda,
            self.installer_for(user),
        ) {
            Some(advice) if self.owners.prefers_conda(self.loader.root, user) => advice,
            // Nothing may lead to a library in a wheel.
            Some(advice) => format!("{advice}, and then doctor again"),
            None => format!(
                "install the package that provides {}",
                first_few(&all, SHOWN)
            ),
        };
        let other_major = own
            .iter()
            .find_map(|&name| Some((name, self.loader.other_major_of(name)?)));
        if let Some(claim) = self.owners.of_deleted(self.loader.root, first) {
            cause += &format!(
                ": {} installed {first}, but it has been deleted",
                claim.describe()
            );
            fix = format!("run `{}`", claim.reinstall_command());
        } else if let Some((needed, present)) = other_major {
            cause += &match (
                cuda_major([needed]).or(problem.likely_cuda),
                cuda_major([present.as_str()]),
            ) {
                (Some(built), Some(here)) if built != here => format!(
                    ": it was built for CUDA {built}, and the {present} here is of CUDA {here}"
                ),
                _ => format!(": the {present} here is another major version"),
            };
            fix += &format!(", or install a build that uses {present}");
        }
        Diagnosis {
            cause,
            symptom: format!("{first}: cannot open shared object file"),
            fix,
        }
    }

    fn missing_parts(&self, problem: &Problem, first: &str, product: &str) -> Diagnosis {
        let user = &problem.faults[0].user;
        let names = problem.faults.iter().filter_map(|fault| match &fault.kind {
            Kind::NoPart { name, .. } => Some(name),
            _ => None,
        });
        let names = first_few(names.collect::<BTreeSet<_>>(), PARTS_SHOWN);
        let soname = format!("{product}.so.{}", major(first).unwrap_or_default());
        let root = self.loader.root;
        let is_renamed = stem(user.object.name()).contains('-');
        let advice = install_advice([&*soname], problem.likely_cuda, self.installer_for(user));
        let fix = match (self.owners.of(root, user).first(), advice) {
            (Some(claim), _) if !is_renamed => format!("run `{}`", claim.reinstall_command()),
            (_, Some(advice)) => format!(
                "put the parts of the same release on LD_LIBRARY_PATH; to get them, {advice}"
            ),
            (_, None) => "put the parts of the same release on LD_LIBRARY_PATH".into(),
        };
        Diagnosis {
            cause: format!(
                "{} opens parts at run time that are nowhere on its search path: {names}",
                self.show(&user.path)
            ),
            symptom: format!("it loads, and fails to open {first} when it is first used"),
            fix,
        }
    }

    /// The cause and the fix when `library` lacks a symbol or a version.
    fn lack(
        &self,
        problem: &Problem,
        what: &str,
        library: &Found,
        rival: Option<&Found>,
    ) -> (String, String) {
        let user = &problem.faults[0].user;
        let lacks = format!("lacks {what}, which {} needs", self.show(&user.path));
        let cause = format!("{} {lacks}", self.show(&library.path));
        if let Some(conflict) = self.owners.conflict(self.loader.root, library) {
            let commands: Vec<_> = conflict
                .overwritten
                .iter()
                .map(|claim| format!("`{}`", claim.reinstall_command()))
                .collect();
            return (
                format!("{cause}: {}", describe_conflict(&conflict)),
                format!("run {}", commands.join(" or ")),
            );
        }
        if has_in_other_abi(self.loader.root, library, user, what) {
            let (has, wants, flag, word) = if is_new_abi(what) {
                ("old", "new", 0, "FALSE")
            } else {
                ("new", "old", 1, "TRUE")
            };
            return (
                format!(
                    "{cause}: it has that function in the {has} C++ string ABI, and the other file was built for the {wants} one"
                ),
                format!(
                    "install the same release of {} as built with -D_GLIBCXX_USE_CXX11_ABI={flag}; such wheels are often marked cxx11abi{word}",
                    file_name(&user.path)
                ),
            );
        }
        if let Some(rival) = rival {
            let fix = match library.via {
                Via::LibraryPath | Via::Preload => self.removal(library),
                _ => format!(
                    "load the other copy first, as with LD_PRELOAD={}",
                    self.show(&rival.path)
                ),
            };
            return (
                format!("{}, and it {lacks}", self.shadowing(library, rival)),
                fix,
            );
        }
        let soname = library.object.name();
        let is_conda = self.owners.prefers_conda(self.loader.root, user);
        let owner = self
            .owners
            .of(self.loader.root, library)
            .first()
            .map(|claim| claim.name.clone());
        let package = owner.or_else(|| requirement(soname, problem.likely_cuda, is_conda));
        let package = package.as_deref().unwrap_or(if stem(soname) == "libcuda" {
            "the driver"
        } else {
            soname
        });
        let fix = match Addition::of_symbol(what) {
            Some(addition) => format!(
                "update {package} to that of CUDA {} or newer",
                addition.since
            ),
            None if what.starts_with("version GLIBC_") => {
                let tag = self.owners.broken_glibc_tag(self.loader.root, user);
                let tag = tag.map_or(String::new(), |(_, promised)| {
                    format!("; its wheel is wrongly tagged for glibc {promised}")
                });
                format!("use a system with a newer glibc, or a build for an older one{tag}")
            }
            None => format!(
                "install the release of {package} that {} was built for, or a build of it for this one",
                file_name(&user.path)
            ),
        };
        (cause, fix)
    }

    fn older_copy(&mut self, problem: &Problem) -> Option<Diagnosis> {
        let mut seen = BTreeSet::new();
        for fault in &problem.faults {
            let Kind::Shadowed { library, rival } = &fault.kind else {
                continue;
            };
            if !seen.insert(&library.object.path) {
                continue;
            }
            if let Some(symbol) = library
                .object
                .gained_by(&rival.object, &self.loader.root.read(&rival.object.path)?)
            {
                return Some(Diagnosis {
                    cause: format!(
                        "{}, and it is older: it lacks {symbol}",
                        self.shadowing(library, rival)
                    ),
                    symptom: "undefined symbols or wrong versions once a newer function is used"
                        .into(),
                    fix: self.removal(library),
                });
            }
            self.note(
                Topic::Shadowed,
                &self.show(&library.path),
                format!("through {}", library.via),
            );
        }
        None
    }

    fn shadowing(&self, winner: &Found, rival: &Found) -> String {
        let reason = match (winner.via, rival.via) {
            (via, Via::Environment) => format!("it is found through {via}"),
            (Via::Rpath, Via::Rpath)
            | (Via::LibraryPath, Via::LibraryPath)
            | (Via::Runpath, Via::Runpath) => format!("it comes first in {}", winner.via),
            (Via::Preload, _)
            | (Via::Rpath, _)
            | (Via::LibraryPath, Via::Runpath | Via::System)
            | (Via::Runpath, Via::System) => {
                format!("{} is searched before {}", winner.via, rival.via)
            }
            _ => "it is loaded first".into(),
        };
        format!(
            "{} shadows {}, because {reason}",
            self.show(&winner.path),
            self.show(&rival.path)
        )
    }

    fn removal(&self, library: &Found) -> String {
        let directory = directory_of(&library.path).display();
        match library.via {
            Via::LibraryPath => format!("remove {directory} from LD_LIBRARY_PATH"),
            Via::Preload => format!("remove {} from LD_PRELOAD", file_name(&library.path)),
            Via::Path | Via::Environment => "remove that copy".into(),
            via => format!("remove that copy, or take {directory} out of {via}"),
        }
    }
}
