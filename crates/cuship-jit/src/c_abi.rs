//! The functions of `include/cuship/jit.h`, which states what callers must uphold.

#![allow(unsafe_code, reason = "C hands over raw pointers")]

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Arg, Cache, Error, ErrorKind, Kernel, Launch, Library, Pack, Request, Sm, Variable};

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

/// Turns an error, or a panic, into a status and this thread's last message.
fn status(work: impl FnOnce() -> Result<(), Error>) -> c_int {
    let result = catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(ErrorKind::Internal.because("an internal error in cuship-jit")));
    let Err(error) = result else { return 0 };
    let _ = LAST_ERROR.try_with(|last| {
        last.replace(CString::new(error.message.replace('\0', " ")).unwrap_or_default())
    });
    error.kind as c_int
}

fn null(what: &str) -> Error {
    ErrorKind::Request.because(format!("{what} is null"))
}

unsafe fn text<'a>(pointer: *const c_char, what: &str) -> Result<&'a str, Error> {
    if pointer.is_null() {
        return Err(null(what));
    }
    // SAFETY: a string that is not null ends in a NUL.
    let text = unsafe { CStr::from_ptr(pointer) };
    text.to_str()
        .map_err(|_| ErrorKind::Request.because(format!("{what} is not UTF-8")))
}

unsafe fn items<'a, T>(pointer: *const T, count: usize, what: &str) -> Result<&'a [T], Error> {
    match count {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(null(what)),
        // SAFETY: an array that is not null has `count` items.
        _ => Ok(unsafe { std::slice::from_raw_parts(pointer, count) }),
    }
}

/// Stores a new handle in `out`, or null if making it fails.
fn create<T>(out: Option<&mut *mut T>, make: impl FnOnce() -> Result<T, Error>) -> c_int {
    status(|| {
        let out = out.ok_or_else(|| null("the place for the result"))?;
        *out = std::ptr::null_mut();
        *out = Box::into_raw(Box::new(make()?));
        Ok(())
    })
}

unsafe fn library(pack: Pack, cache_directory: *const c_char) -> Result<Library, Error> {
    if cache_directory.is_null() {
        return Ok(Library::new(pack));
    }
    // SAFETY: the caller passes a C string.
    let directory = unsafe { text(cache_directory, "the cache directory") }?;
    Ok(Library::with_cache(
        pack,
        (!directory.is_empty()).then(|| Cache::at(directory)),
    ))
}

// The kinds of choice, numbered as in `jit.h`.
const PARAMETER: c_int = 0;
const SOURCE: c_int = 1;
const COMPILE_OPTION: c_int = 2;

#[repr(C)]
struct Choice {
    kind: c_int,
    name: *const c_char,
    value: *const c_char,
}

unsafe fn request(
    kernel: *const c_char,
    choices: *const Choice,
    count: usize,
) -> Result<Request, Error> {
    // SAFETY: the caller passes C strings, and an array of `count` choices.
    unsafe {
        let choices = items(choices, count, "the array of choices")?;
        let mut request = Request::new(text(kernel, "the kernel's name")?);
        for choice in choices {
            let value = text(choice.value, "a choice's value")?;
            // An option has no name, so that pointer may be null.
            let name = || text(choice.name, "a choice's name");
            request = match choice.kind {
                PARAMETER => request.with(name()?, value),
                SOURCE => request.with_source(name()?, value),
                COMPILE_OPTION => request.with_compile_option(value),
                kind => {
                    let problem = format!("{kind} is not a kind of choice");
                    return Err(ErrorKind::Request.because(problem));
                }
            };
        }
        Ok(request)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuship_jit_last_error() -> *const c_char {
    LAST_ERROR
        .try_with(|last| last.borrow().as_ptr())
        .unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuship_jit_open_file(
    path: *const c_char,
    cache_directory: *const c_char,
    out: Option<&mut *mut Library>,
) -> c_int {
    // SAFETY: the caller passes C strings.
    create(out, || unsafe {
        library(Pack::open(text(path, "the path")?)?, cache_directory)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuship_jit_open_bytes(
    bytes: *const u8,
    size: usize,
    cache_directory: *const c_char,
    out: Option<&mut *mut Library>,
) -> c_int {
    // SAFETY: the caller keeps `size` bytes valid until it closes the library.
    create(out, || unsafe {
        library(
            Pack::from_bytes(items(bytes, size, "the pack")?)?,
            cache_directory,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuship_jit_close(_library: Option<Box<Library>>) {}

#[unsafe(no_mangle)]
extern "C" fn cuship_jit_link_count(library: Option<&Library>) -> u64 {
    library.map_or(0, Library::links)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuship_jit_get_kernel(
    library: Option<&Library>,
    name: *const c_char,
    choices: *const Choice,
    count: usize,
    out: Option<&mut *mut Kernel>,
) -> c_int {
    create(out, || {
        let library = library.ok_or_else(|| null("the library"))?;
        // SAFETY: the caller passes C strings, and an array of `count` choices.
        let request = unsafe { request(name, choices, count) }?;
        library.kernel(&request)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuship_jit_prelink(
    library: Option<&Library>,
    name: *const c_char,
    choices: *const Choice,
    count: usize,
    sm: u32,
) -> c_int {
    status(|| {
        // SAFETY: the caller passes C strings, and an array of `count` choices.
        let request = unsafe { request(name, choices, count) }?;
        library
            .ok_or_else(|| null("the library"))?
            .prelink(&request, Sm(sm))
            .map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuship_jit_release_kernel(_kernel: Option<Box<Kernel>>) {}

#[unsafe(no_mangle)]
extern "C" fn cuship_jit_kernel_handle(kernel: Option<&Kernel>) -> *mut c_void {
    kernel.map_or(std::ptr::null_mut(), Kernel::as_raw)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuship_jit_launch_kernel(
    kernel: Option<&Kernel>,
    launch: Option<&Launch>,
    arguments: *const Arg,
    count: usize,
) -> c_int {
    // SAFETY: the caller passes `count` arguments that suit the kernel, and a valid stream.
    status(|| unsafe {
        kernel.ok_or_else(|| null("the kernel"))?.launch(
            launch.ok_or_else(|| null("the launch"))?,
            items(arguments, count, "the array of arguments")?,
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuship_jit_link_in_background(
    library: Option<&Library>,
    name: *const c_char,
    choices: *const Choice,
    count: usize,
    sm: u32,
) -> c_int {
    status(|| {
        // SAFETY: the caller passes C strings, and an array of `count` choices.
        let request = unsafe { request(name, choices, count) }?;
        library
            .ok_or_else(|| null("the library"))?
            .link_in_background(&request, (sm != 0).then_some(Sm(sm)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuship_jit_wait_for_links(library: Option<&Library>) -> c_int {
    status(|| library.ok_or_else(|| null("the library"))?.wait_for_links())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuship_jit_get_variable(
    kernel: Option<&Kernel>,
    name: *const c_char,
    out: Option<&mut Variable>,
) -> c_int {
    status(|| {
        // SAFETY: the caller passes a C string.
        let name = unsafe { text(name, "the variable's name") }?;
        *out.ok_or_else(|| null("the place for the result"))? =
            kernel.ok_or_else(|| null("the kernel"))?.variable(name)?;
        Ok(())
    })
}
