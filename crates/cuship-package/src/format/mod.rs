//! The formats of packages, each as its specification has it.

pub mod compression;
pub(crate) mod conda;
pub(crate) mod deb;
mod deflate;
pub(crate) mod rpm;
pub mod tar;
pub(crate) mod wheel;
pub(crate) mod zip;
