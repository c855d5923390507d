//! This machine's GPUs, driver and compiler.

#![allow(unsafe_code, reason = "the driver is a C library that is loaded at run time")]

use std::ffi::{c_int, c_uint};
use std::path::PathBuf;
use std::process::Command;

use cuship_arch::{Driver, Sm, Version};
use libloading::Library;

fn driver_library() -> Result<&'static Library, String> {
    // SAFETY: NVIDIA's driver library has no initialiser with preconditions.
    let library = unsafe { Library::new("libcuda.so.1") };
    // The driver starts threads, so it is never unloaded.
    library
        .map(|library| &*Box::leak(Box::new(library)))
        .map_err(|_| "no NVIDIA driver was found (libcuda.so.1 could not be loaded)".into())
}

fn checked(call: &str, status: Result<c_int, libloading::Error>) -> Result<(), String> {
    match status {
        Ok(0) => Ok(()),
        Ok(100) => Err("the NVIDIA driver sees no GPU".into()),
        Ok(code) => Err(format!("the NVIDIA driver answered {call} with error {code}")),
        Err(error) => Err(error.to_string()),
    }
}

pub(crate) fn gpus() -> Result<Vec<Sm>, String> {
    const CAPABILITY_MAJOR_AND_MINOR: [c_int; 2] = [75, 76];
    let library = driver_library()?;
    // SAFETY: the signatures are those of cuda.h, and each pointer is to a live integer.
    unsafe {
        checked("cuInit", library.get::<unsafe extern "C" fn(c_uint) -> c_int>("cuInit").map(|init| init(0)))?;
        let mut count = 0;
        checked(
            "cuDeviceGetCount",
            library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>("cuDeviceGetCount").map(|get| get(&mut count)),
        )?;
        let mut found = Vec::new();
        for device in 0..count {
            let mut sm = 0;
            for attribute in CAPABILITY_MAJOR_AND_MINOR {
                let mut value = 0;
                let get =
                    library.get::<unsafe extern "C" fn(*mut c_int, c_int, c_int) -> c_int>("cuDeviceGetAttribute");
                checked("cuDeviceGetAttribute", get.map(|get| get(&mut value, attribute, device)))?;
                sm = sm * 10 + value as u32;
            }
            found.push(Sm(sm));
        }
        Ok(found)
    }
}

pub(crate) fn driver() -> Result<Driver, String> {
    let mut version = 0;
    // SAFETY: the signature is that of cuda.h, and the pointer is to a live integer.
    let status = unsafe {
        driver_library()?
            .get::<unsafe extern "C" fn(*mut c_int) -> c_int>("cuDriverGetVersion")
            .map(|get| get(&mut version))
    };
    checked("cuDriverGetVersion", status)?;
    Ok(Driver::with_cuda(Version((version / 1000) as u16, (version % 1000 / 10) as u16)))
}

/// The nvcc that a build would use, and its release.
pub(crate) fn nvcc() -> Option<(PathBuf, Version)> {
    let homes = ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(std::env::var_os)
        .map(|home| PathBuf::from(home).join("bin/nvcc"));
    let named = std::env::var_os("CUDACXX").map(PathBuf::from);
    named.into_iter().chain(["nvcc".into()]).chain(homes).chain(["/usr/local/cuda/bin/nvcc".into()]).find_map(|nvcc| {
        let output = Command::new(&nvcc).arg("--version").output().ok()?;
        let version =
            String::from_utf8_lossy(&output.stdout).split_once("release ")?.1.split(',').next()?.parse().ok()?;
        Some((nvcc, version))
    })
}
