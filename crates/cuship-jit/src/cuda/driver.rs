//! The driver API.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};
use std::sync::{Mutex, OnceLock};

use cuship_arch::{Sm, Version};

use super::{Handle, Strings, functions};
use crate::{Error, ErrorKind, Launch, Variable};

// What any driver has, which is enough to describe a machine.
functions!(Queries {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuGetErrorString(c_int, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGetAttribute(*mut c_int, c_int, c_int);
});

functions!(Kernels {
    cuCtxGetDevice(*mut c_int);
    cuCtxSetCurrent(Handle);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuLibraryLoadData(*mut Handle, *const u8, *const c_int, *const Handle, c_uint, *const c_int, *const Handle, c_uint);
    cuLibraryUnload(Handle);
    cuLibraryGetKernel(*mut Handle, Handle, *const c_char);
    cuLibraryGetGlobal(*mut u64, *mut usize, Handle, *const c_char);
    cuKernelGetFunction(*mut Handle, Handle);
    cuKernelSetAttribute(c_int, c_int, Handle, c_int);
    cuLaunchKernelEx(*const LaunchConfig, Handle, *const *const c_void, *const Handle);
});

const INVALID_VALUE: c_int = 1;
const INVALID_CONTEXT: c_int = 201;
const NOT_FOUND: c_int = 500;
const LAUNCH_OUT_OF_RESOURCES: c_int = 701;
const COOPERATIVE_LAUNCH_TOO_LARGE: c_int = 720;
const INVALID_CLUSTER_SIZE: c_int = 912;

/// `CUlaunchConfig`.
#[repr(C)]
struct LaunchConfig {
    grid: [c_uint; 3],
    block: [c_uint; 3],
    shared_memory: c_uint,
    stream: Handle,
    attributes: *const LaunchAttribute,
    attribute_count: c_uint,
}

/// `CUlaunchAttribute`: a kind, and a union of 64 bytes.
#[repr(C, align(8))]
struct LaunchAttribute {
    kind: c_int,
    padding: c_int,
    value: [c_uint; 3],
    rest: [c_uint; 13],
}

fn queries() -> Result<&'static (Queries, &'static libloading::Library), Error> {
    static QUERIES: OnceLock<Option<(Queries, &libloading::Library)>> = OnceLock::new();
    let load = || {
        super::open("libcuda.so.1".as_ref())
            .and_then(|library| Some((Queries::resolve(library).ok()?, library)))
    };
    let missing = || {
        ErrorKind::MissingLibrary.because("no NVIDIA driver was found (libcuda.so.1 could not be loaded); install one, or in a container pass the GPU in")
    };
    QUERIES.get_or_init(load).as_ref().ok_or_else(missing)
}

impl Queries {
    fn check(&self, call: &str, status: c_int) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        let mut text = null();
        // SAFETY: the driver stores null, or a string that lives as long as it does.
        let text = unsafe {
            (self.cuGetErrorString)(status, &mut text);
            if text.is_null() {
                c"unknown error"
            } else {
                CStr::from_ptr(text)
            }
        };
        let error = ErrorKind::Driver.because(format!(
            "{call} failed: {} ({status})",
            text.to_string_lossy()
        ));
        Err(Error { status, ..error })
    }

    fn initialize(&self) -> Result<(), Error> {
        // SAFETY: it takes no pointers, and may be called again.
        self.check("cuInit", unsafe { (self.cuInit)(0) })
    }

    fn capability(&self, device: c_int) -> Result<Sm, Error> {
        const MAJOR_AND_MINOR: [c_int; 2] = [75, 76];
        let digit = |sm: u32, attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a live integer.
            self.check("cuDeviceGetAttribute", unsafe {
                (self.cuDeviceGetAttribute)(&mut value, attribute, device)
            })
            .map(|()| sm * 10 + value as u32)
        };
        MAJOR_AND_MINOR.into_iter().try_fold(0, digit).map(Sm)
    }
}

/// The compute capability of each GPU that the driver shows.
pub fn installed_gpus() -> Result<Vec<Sm>, Error> {
    let ((call, _), mut count) = (queries()?, 0);
    call.initialize()?;
    // SAFETY: the pointer is to a live integer.
    call.check("cuDeviceGetCount", unsafe {
        (call.cuDeviceGetCount)(&mut count)
    })?;
    (0..count).map(|device| call.capability(device)).collect()
}

/// The newest CUDA release that the driver supports.
pub fn driver_version() -> Result<Version, Error> {
    let ((call, _), mut version) = (queries()?, 0);
    // SAFETY: the pointer is to a live integer.
    call.check("cuDriverGetVersion", unsafe {
        (call.cuDriverGetVersion)(&mut version)
    })?;
    Ok(Version(
        (version / 1000) as u16,
        (version % 1000 / 10) as u16,
    ))
}

pub(crate) struct Driver {
    queries: &'static Queries,
    call: Kernels,
}

/// A cubin with one kernel, loaded for every context.
pub(crate) struct Module {
    driver: &'static Driver,
    library: Handle,
    pub kernel: Handle,
    /// The most dynamic shared memory that has been asked for.
    shared_memory: Mutex<u32>,
}

// SAFETY: the driver's handles belong to no thread, and its functions are thread-safe.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Driver {
    pub(crate) fn get() -> Result<&'static Self, Error> {
        static DRIVER: OnceLock<Result<Driver, Error>> = OnceLock::new();
        let load = || {
            let (queries, library) = queries()?;
            let call = Kernels::resolve(library).map_err(|name| {
                ErrorKind::MissingLibrary.because(format!(
                    "the NVIDIA driver is too old to have {name}; install driver 525 or newer"
                ))
            })?;
            queries.initialize().map(|()| Self { queries, call })
        };
        DRIVER.get_or_init(load).as_ref().map_err(Error::clone)
    }

    fn current_device(&self) -> Result<c_int, Error> {
        let (mut device, mut context) = (0, null_mut());
        // SAFETY: the pointers are to live values. The primary context is retained for good, as the runtime does.
        unsafe {
            match (self.call.cuCtxGetDevice)(&mut device) {
                INVALID_CONTEXT => {
                    self.queries.check(
                        "cuDevicePrimaryCtxRetain",
                        (self.call.cuDevicePrimaryCtxRetain)(&mut context, 0),
                    )?;
                    self.queries
                        .check("cuCtxSetCurrent", (self.call.cuCtxSetCurrent)(context))
                        .map(|()| 0)
                }
                status => self
                    .queries
                    .check("cuCtxGetDevice", status)
                    .map(|()| device),
            }
        }
    }

    pub(crate) fn current_gpu(&self) -> Result<Sm, Error> {
        self.queries.capability(self.current_device()?)
    }

    pub(crate) fn load(&'static self, cubin: &[u8], entry: &str) -> Result<Module, Error> {
        let name = Strings::new([entry]).map_err(|error| ErrorKind::Pack.because(error))?;
        let (mut library, mut function) = (null_mut(), null_mut());
        // SAFETY: the cubin is whole and the driver copies it. The other pointers are to live values.
        unsafe {
            self.queries.check(
                "cuLibraryLoadData",
                (self.call.cuLibraryLoadData)(
                    &mut library,
                    cubin.as_ptr(),
                    null(),
                    null(),
                    0,
                    null(),
                    null(),
                    0,
                ),
            )?;
            let mut module = Module {
                driver: self,
                library,
                kernel: null_mut(),
                shared_memory: Mutex::new(0),
            };
            self.queries.check(
                "cuLibraryGetKernel",
                (self.call.cuLibraryGetKernel)(&mut module.kernel, library, name.pointers[0]),
            )?;
            // Loads it now, so that a fault shows here and the first launch is as quick as the rest.
            self.queries.check(
                "cuKernelGetFunction",
                (self.call.cuKernelGetFunction)(&mut function, module.kernel),
            )?;
            Ok(module)
        }
    }
}

impl Module {
    /// The variable with this symbol, on the GPU of this thread's context.
    pub(crate) fn variable(&self, symbol: &str) -> Result<Option<Variable>, Error> {
        let name = Strings::new([symbol]).map_err(|error| ErrorKind::Request.because(error))?;
        let Driver { queries, call } = self.driver;
        self.driver.current_device()?;
        let (mut address, mut size) = (0, 0);
        // SAFETY: the library is loaded, and the pointers are to live values.
        match unsafe {
            (call.cuLibraryGetGlobal)(&mut address, &mut size, self.library, name.pointers[0])
        } {
            NOT_FOUND => Ok(None),
            status => queries
                .check("cuLibraryGetGlobal", status)
                .map(|()| Some(Variable { address, size })),
        }
    }

    /// # Safety
    ///
    /// As for [`crate::Kernel::launch`], with a pointer in `values` for each parameter.
    pub(crate) unsafe fn launch(
        &self,
        launch: &Launch,
        values: &[*const c_void],
    ) -> Result<(), Error> {
        const COOPERATIVE: c_int = 2;
        const CLUSTER_DIMENSION: c_int = 4;
        const MAX_DYNAMIC_SHARED_MEMORY: c_int = 8;
        let attribute = |kind, value| LaunchAttribute {
            kind,
            padding: 0,
            value,
            rest: [0; 13],
        };
        let attributes = [
            attribute(COOPERATIVE, [1, 0, 0]),
            attribute(
                CLUSTER_DIMENSION,
                launch.cluster.map(|blocks| blocks.max(1)),
            ),
        ];
        let attributes = &attributes
            [usize::from(!launch.cooperative)..1 + usize::from(launch.cluster != [0; 3])];
        let Launch {
            grid,
            block,
            shared_memory,
            stream,
            ..
        } = *launch;
        let config = LaunchConfig {
            grid,
            block,
            shared_memory,
            stream,
            attributes: attributes.as_ptr(),
            attribute_count: attributes.len() as c_uint,
        };
        let Driver { queries, call } = self.driver;
        // SAFETY: the configuration outlives the calls, and the caller vouches for the rest.
        unsafe {
            let attempt = || (call.cuLaunchKernelEx)(&config, self.kernel, values.as_ptr(), null());
            let mut status = attempt();
            if status == INVALID_CONTEXT {
                self.driver.current_device()?;
                status = attempt();
            }
            // Over 48 KiB of shared memory must be asked for. The grant only grows, since other threads rely on it.
            if matches!(
                status,
                INVALID_VALUE
                    | LAUNCH_OUT_OF_RESOURCES
                    | COOPERATIVE_LAUNCH_TOO_LARGE
                    | INVALID_CLUSTER_SIZE
            ) && shared_memory > 0
            {
                let (device, mut granted) = (
                    self.driver.current_device()?,
                    crate::locked(&self.shared_memory),
                );
                let wanted = shared_memory.max(*granted);
                if (call.cuKernelSetAttribute)(
                    MAX_DYNAMIC_SHARED_MEMORY,
                    wanted as c_int,
                    self.kernel,
                    device,
                ) == 0
                {
                    (*granted, status) = (wanted, attempt());
                }
            }
            queries.check("cuLaunchKernelEx", status)
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the library any more. At exit the driver may be gone, and only says so.
        unsafe { (self.driver.call.cuLibraryUnload)(self.library) };
    }
}
