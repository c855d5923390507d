//! Choosing the fragments of a kernel.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::{Error, ErrorKind, Fragment, Index, KernelSpec, Parameters};

/// A kernel, a value for each of its parameters, and perhaps source code for some of its slots.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub(crate) kernel: String,
    pub(crate) parameters: Parameters,
    pub(crate) sources: BTreeMap<String, String>,
    pub(crate) compile_options: Vec<String>,
}

/// Slots by name, in the order of the link.
pub(crate) type Fillings<'a> = Vec<(&'a str, Filling<'a>)>;

/// What fills one slot.
pub(crate) enum Filling<'a> {
    Fragment(&'a Fragment),
    Source(&'a str),
}

impl Request {
    /// Asks for the kernel with this name in the manifest, which may differ from its symbol.
    pub fn new(kernel: impl Into<String>) -> Self {
        Self {
            kernel: kernel.into(),
            parameters: Parameters::new(),
            sources: BTreeMap::new(),
            compile_options: Vec::new(),
        }
    }

    /// A parameter that has only one value may be left out.
    #[must_use]
    pub fn with(mut self, parameter: impl Into<String>, value: impl Into<String>) -> Self {
        self.parameters.insert(parameter.into(), value.into());
        self
    }

    /// Fills a slot with CUDA C++, which NVRTC compiles. It must hold all the code that it needs,
    /// since the cache would not notice a change in an included file.
    #[must_use]
    pub fn with_source(mut self, slot: impl Into<String>, source: impl Into<String>) -> Self {
        self.sources.insert(slot.into(), source.into());
        self
    }

    /// Adds an option for NVRTC, such as `-DSCALE=2`.
    #[must_use]
    pub fn with_compile_option(mut self, option: impl Into<String>) -> Self {
        self.compile_options.push(option.into());
        self
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kernel)?;
        for (name, value) in &self.parameters {
            write!(f, " {name}={value}")?;
        }
        Ok(())
    }
}

fn refuse<'n>(problem: String, known: impl IntoIterator<Item = &'n String>) -> Error {
    let known: BTreeSet<_> = known.into_iter().map(String::as_str).collect();
    let known = if known.is_empty() {
        "none".into()
    } else {
        known.into_iter().collect::<Vec<_>>().join(", ")
    };
    ErrorKind::Request.because(format!("{problem}; the pack has {known}"))
}

pub(crate) fn agree(a: &Parameters, b: &Parameters) -> bool {
    a.iter()
        .all(|(name, value)| b.get(name).is_none_or(|other| other == value))
}

impl Index {
    pub(crate) fn fragments(&self, slot: &str) -> &[Fragment] {
        self.slots.get(slot).map_or(&[], |slot| &slot.fragments)
    }

    /// The kernel of a request, once every name in the request is known to be the kernel's.
    pub(crate) fn spec(&self, request: &Request) -> Result<&KernelSpec, Error> {
        let kernel = &request.kernel;
        let spec = self.kernels.get(kernel).ok_or_else(|| {
            refuse(
                format!("there is no kernel `{kernel}`"),
                self.kernels.keys(),
            )
        })?;
        if let Some(slot) = request
            .sources
            .keys()
            .find(|slot| !spec.slots.contains(slot))
        {
            return Err(refuse(
                format!("`{kernel}` has no slot `{slot}`"),
                &spec.slots,
            ));
        }
        let offered = || {
            spec.slots
                .iter()
                .flat_map(|slot| self.fragments(slot))
                .map(|fragment| &fragment.parameters)
        };
        for (name, value) in &request.parameters {
            if !offered().any(|parameters| parameters.contains_key(name)) {
                return Err(refuse(
                    format!("`{kernel}` has no parameter `{name}`"),
                    offered().flat_map(Parameters::keys),
                ));
            }
            if !offered().any(|parameters| parameters.get(name) == Some(value)) {
                return Err(refuse(
                    format!("`{name}` has no value `{value}`"),
                    offered().filter_map(|parameters| parameters.get(name)),
                ));
            }
        }
        Ok(spec)
    }

    /// The entry, and each slot with what fills it.
    pub(crate) fn resolve<'a>(
        &'a self,
        request: &'a Request,
    ) -> Result<(&'a str, Fillings<'a>), Error> {
        let spec = self.spec(request)?;
        let left_out = || ErrorKind::Request.because(format!("the pack leaves out {request}"));
        if spec.excludes(&request.parameters) {
            return Err(left_out());
        }
        let (mut fillings, mut chosen) = (Fillings::new(), request.parameters.clone());
        for slot in &spec.slots {
            if let Some(source) = request.sources.get(slot) {
                fillings.push((slot, Filling::Source(source)));
                continue;
            }
            let fragment = self.only_fragment(spec, slot, request)?;
            let fits = agree(&fragment.parameters, &chosen);
            chosen.extend(fragment.parameters.clone());
            if !fits || spec.excludes(&chosen) {
                return Err(left_out());
            }
            fillings.push((slot, Filling::Fragment(fragment)));
        }
        Ok((&spec.entry, fillings))
    }

    /// The fragment that a request chooses for a slot; an error unless exactly one fits.
    fn only_fragment(
        &self,
        spec: &KernelSpec,
        slot: &str,
        request: &Request,
    ) -> Result<&Fragment, Error> {
        let fragments = self.fragments(slot);
        let mut fitting = fragments
            .iter()
            .filter(|fragment| agree(&fragment.parameters, &request.parameters));
        let Some(first) = fitting.next() else {
            return Err(ErrorKind::Request
                .because(format!("no fragment fills the slot `{slot}` for {request}")));
        };
        let Some(second) = fitting.next() else {
            return Ok(first);
        };
        let undecided = first
            .parameters
            .iter()
            .find(|(name, value)| second.parameters.get(*name) != Some(value))
            .map_or(slot, |(name, _)| name);
        Err(refuse(
            format!("`{}` needs a value for `{undecided}`", spec.entry),
            fragments
                .iter()
                .filter_map(|fragment| fragment.parameters.get(undecided)),
        ))
    }
}
