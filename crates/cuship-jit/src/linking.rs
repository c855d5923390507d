//! From a request to a cubin: from the cache on disk, or else from the linker.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering};

use cuship_arch::{Code, Kind, Sm, Target, Toolkit, Version, select};

use crate::cache::Linked;
use crate::cuda::{nvjitlink, nvrtc};
use crate::request::{Filling, Fillings};
use crate::{Cache, Digest, Error, ErrorKind, Pack, Request, digest};

pub(crate) struct Linking {
    pub pack: Pack,
    pub cache: Option<Cache>,
    pub links: AtomicU64,
}

/// One link, and its name in the cache.
pub(crate) struct Job<'j> {
    request: &'j Request,
    pub entry: &'j str,
    slots: Fillings<'j>,
    options: Vec<String>,
    /// The oldest nvJitLink that reads the fragments and knows the GPU.
    oldest_linker: Version,
    pub key: Digest,
}

impl Linking {
    pub(crate) fn job<'j>(&'j self, request: &'j Request, gpu: Sm) -> Result<Job<'j>, Error> {
        let index = self.pack.index();
        let (entry, slots) = index.resolve(request)?;
        let code = Code {
            target: index.target,
            kind: Kind::LtoIr,
        };
        if !select::usable(code, gpu) {
            return Err(ErrorKind::Request.because(format!(
                "the pack was built for {}, which {gpu} cannot run",
                index.target
            )));
        }
        let target = Target {
            sm: gpu,
            ..index.target
        };
        let mut options = vec!["-lto".to_owned(), format!("-arch={target}")];
        options.extend_from_slice(&index.link_options);

        let mut key_parts = vec![digest([entry]), digest(&options)];
        for (_, filling) in &slots {
            key_parts.push(match filling {
                Filling::Fragment(fragment) => digest([self.fatbin(fragment)]),
                Filling::Source(source) => {
                    let compile_options = request.compile_options.iter().map(String::as_str);
                    digest(std::iter::once(*source).chain(compile_options))
                }
            });
        }
        let key = digest(key_parts);
        let knowing = Toolkit::all()
            .iter()
            .find(|toolkit| toolkit.version >= index.toolkit && toolkit.builds(target));
        let oldest_linker = knowing.map_or(index.toolkit, |toolkit| toolkit.version);
        Ok(Job {
            request,
            entry,
            slots,
            options,
            oldest_linker,
            key,
        })
    }

    fn fatbin(&self, fragment: &crate::Fragment) -> &[u8] {
        &self.pack.as_bytes()[self.pack.range_of(fragment)]
    }

    /// What `accept` makes of the cubin and, if it had to be linked, how storing it went. A cached
    /// cubin that the driver is too old for, or that `accept` finds fault with, is a miss.
    pub(crate) fn cached_or_linked<T>(
        &self,
        job: &Job,
        driver_major: Option<u16>,
        accept: impl Fn(&Linked) -> Result<T, Error>,
    ) -> Result<(T, Option<std::io::Result<()>>), Error> {
        let usable = |linked: &Linked| match driver_major {
            Some(major) => linked.linker.0 <= major,
            // A prelink redoes what fewer drivers would load than need be.
            None => {
                linked.linker.0 <= job.oldest_linker.0
                    || nvjitlink::Linker::get(job.oldest_linker, Some(linked.linker.0 - 1)).is_err()
            }
        };
        let cached = || {
            let result = accept(&self.cache.as_ref()?.read(&job.key).filter(usable)?);
            // A new link cannot mend a fault of the machine, such as a lack of memory.
            (!result.as_ref().is_err_and(Error::blames_the_cubin)).then_some(result)
        };
        if let Some(found) = cached() {
            return Ok((found?, None));
        }
        let claim = self.cache.as_ref().and_then(|cache| cache.claim(&job.key));
        if let Some(found) = cached() {
            return Ok((found?, None));
        }
        let linked = self.link(job, driver_major)?;
        let accepted = accept(&linked)?;
        let stored = self
            .cache
            .as_ref()
            .map(|cache| cache.write(&job.key, &linked));
        drop(claim);
        // Only a prelink has no driver, and it must keep all that it links.
        if driver_major.is_some()
            && let Some(cache) = &self.cache
        {
            cache.trim();
        }
        Ok((accepted, stored))
    }

    fn link(&self, job: &Job, driver_major: Option<u16>) -> Result<Linked, Error> {
        let index = self.pack.index();
        if let Some(major) = driver_major
            && major < index.toolkit.0
        {
            let driver = cuship_arch::Driver::for_cuda_major(index.toolkit.0);
            return Err(ErrorKind::MissingLibrary.because(format!(
                "the pack was built with CUDA {}, but the driver is for CUDA {major}; install driver {driver} or newer",
                index.toolkit
            )));
        }
        let linker = nvjitlink::Linker::get(job.oldest_linker, driver_major)?;
        let mut inputs = Vec::new();
        for (slot, filling) in &job.slots {
            inputs.push(match filling {
                Filling::Fragment(fragment) => (
                    nvjitlink::Input::Fatbin,
                    fragment.label(slot),
                    Cow::from(self.fatbin(fragment)),
                ),
                Filling::Source(source) => {
                    let compiler =
                        nvrtc::Compiler::get(Version(linker.version.0, 0)..=linker.version)?;
                    let options = &job.request.compile_options;
                    let lto_ir = compiler.compile(slot, source, index.target, options)?;
                    (nvjitlink::Input::LtoIr, (*slot).to_owned(), lto_ir.into())
                }
            });
        }
        self.links.fetch_add(1, Ordering::Relaxed);
        let cubin = linker.link(&inputs, &job.options).map_err(|log| {
            ErrorKind::Link.because(format!(
                "nvJitLink {} could not link {}:\n{log}",
                linker.version, job.request
            ))
        })?;
        Ok(Linked {
            linker: linker.version,
            cubin,
        })
    }
}
