//! A loaded kernel, and launching it.

#![allow(
    unsafe_code,
    reason = "a launch hands the GPU pointers that nothing can check"
)]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::Arc;

use cuship_fatbin::cubin::{kernel_symbol, parameter_sizes};

use crate::cuda::driver::{Driver, Module};
use crate::{Error, ErrorKind};

/// A kernel that any context on its kind of GPU can launch. Clones share it.
///
/// Keep one for as long as a CUDA graph refers to it.
#[derive(Clone)]
pub struct Kernel(Arc<Loaded>);

struct Loaded {
    module: Module,
    entry: String,
    parameter_sizes: Vec<usize>,
}

/// The shape of a launch. It has the layout of the C ABI's `cuship_jit_launch`.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
#[non_exhaustive]
pub struct Launch {
    /// How many blocks there are along x, y and z.
    pub grid: [u32; 3],
    /// How many threads each block has along x, y and z.
    pub block: [u32; 3],
    /// Blocks in each cluster; zeros for no clusters.
    pub cluster: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub shared_memory: u32,
    /// Whether all blocks must run at once, so that they can synchronise with each other.
    pub cooperative: bool,
    /// A `CUstream` or `cudaStream_t`; null for the default stream.
    pub stream: *mut c_void,
}

impl Launch {
    /// An ordinary launch on the default stream, without clusters or dynamic shared memory.
    pub fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self {
            grid,
            block,
            cluster: [0; 3],
            shared_memory: 0,
            cooperative: false,
            stream: std::ptr::null_mut(),
        }
    }
}

/// A `__device__` or `__constant__` variable. It has the layout of the C ABI's `cuship_jit_variable`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
#[non_exhaustive]
pub struct Variable {
    /// A device pointer, which is valid while its kernel lives.
    pub address: u64,
    /// In bytes.
    pub size: usize,
}

/// One argument of a launch. It has the layout of the C ABI's `cuship_jit_arg`.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Arg<'a> {
    value: *const c_void,
    size: usize,
    borrow: PhantomData<&'a ()>,
}

impl<'a> Arg<'a> {
    /// Refers to a value that the launch copies. For a pointer parameter, the value is the device
    /// address itself, such as a `u64`.
    pub fn new<T: Copy>(value: &'a T) -> Self {
        Self {
            value: std::ptr::from_ref(value).cast(),
            size: size_of::<T>(),
            borrow: PhantomData,
        }
    }
}

impl Kernel {
    /// The entry's symbol, and the sizes of its parameters.
    pub(crate) fn find_in(cubin: &[u8], entry: &str) -> Result<(String, Vec<usize>), Error> {
        let found = kernel_symbol(cubin, entry)
            .and_then(|symbol| Some((parameter_sizes(cubin, &symbol)?, symbol)));
        let (sizes, symbol) = found.ok_or_else(|| {
            ErrorKind::Link.because(format!(
                "the fragments define no kernel `{entry}`, or several"
            ))
        })?;
        Ok((symbol, sizes))
    }

    pub(crate) fn load(driver: &'static Driver, cubin: &[u8], entry: &str) -> Result<Self, Error> {
        let (symbol, parameter_sizes) = Self::find_in(cubin, entry)?;
        Ok(Self(Arc::new(Loaded {
            module: driver.load(cubin, &symbol)?,
            entry: entry.to_owned(),
            parameter_sizes,
        })))
    }

    /// The size in bytes of each parameter.
    pub fn parameter_sizes(&self) -> &[usize] {
        &self.0.parameter_sizes
    }

    /// The `CUkernel`, for the driver's own functions. It is valid while this kernel lives.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.module.kernel
    }

    /// A variable of this kernel's fragments, such as `ns::table`, on the GPU of this thread's context.
    /// Each linked kernel has a copy of its own.
    pub fn variable(&self, name: &str) -> Result<Variable, Error> {
        let symbol = if name.contains("::") {
            let path: String = name
                .split("::")
                .map(|part| format!("{}{part}", part.len()))
                .collect();
            format!("_ZN{path}E")
        } else {
            name.to_owned()
        };
        self.0.module.variable(&symbol)?.ok_or_else(|| ErrorKind::Request.because(format!(
        "`{}` has no variable `{name}`; it must not be `static`, and the link drops one that the kernel never uses", self.0.entry
    )))
    }

    /// Queues the kernel on the stream, after checking the number and the sizes of the arguments.
    ///
    /// # Safety
    ///
    /// The stream must be valid, and the arguments must be what the kernel expects, with memory that
    /// stays valid until it has run.
    pub unsafe fn launch(&self, launch: &Launch, arguments: &[Arg]) -> Result<(), Error> {
        const ON_STACK: usize = 32;
        let sizes = arguments.iter().map(|argument| argument.size);
        let sizes_match = sizes.eq(self.parameter_sizes().iter().copied());
        if !sizes_match || arguments.iter().any(|argument| argument.value.is_null()) {
            return Err(self.mismatch(arguments));
        }
        let (mut few, mut many) = ([std::ptr::null(); ON_STACK], Vec::new());
        let values = if arguments.len() <= ON_STACK {
            &mut few[..]
        } else {
            many.resize(arguments.len(), std::ptr::null());
            &mut many[..]
        };
        for (value, argument) in values.iter_mut().zip(arguments) {
            *value = argument.value;
        }
        // SAFETY: there is a value of the right size for each parameter, and the caller vouches for the rest.
        unsafe { self.0.module.launch(launch, values) }
    }

    #[cold]
    fn mismatch(&self, arguments: &[Arg]) -> Error {
        let (entry, sizes) = (&self.0.entry, self.parameter_sizes());
        let refuse = |problem: String| ErrorKind::Request.because(problem);
        if arguments.len() != sizes.len() {
            return refuse(format!(
                "`{entry}` takes {} arguments, not {}",
                sizes.len(),
                arguments.len()
            ));
        }
        for (index, (argument, &size)) in arguments.iter().zip(sizes).enumerate() {
            if argument.size != size {
                return refuse(format!(
                    "argument {} of `{entry}` takes {size} bytes, not {}",
                    index + 1,
                    argument.size
                ));
            }
        }
        refuse(format!(
            "an argument of `{entry}` is null; pass the address of each value"
        ))
    }
}
