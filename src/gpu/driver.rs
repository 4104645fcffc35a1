//! The few calls of the CUDA driver API that are needed, loaded at run time.
//!
//! Signatures and constants follow <https://docs.nvidia.com/cuda/cuda-driver-api/>. A `_v2` name is
//! the 64-bit entry point that `cuda.h` substitutes for the documented one.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use libloading::Library;

use super::{Card, GpuError};
use crate::launch::{Dim3, Shape};

type Handle = *mut c_void;
pub type DevicePointer = u64;

const LIBRARY: &str = "libcuda.so.1";

const ERROR_STUB_LIBRARY: c_int = 34;
const ERROR_NO_DEVICE: c_int = 100;
const ERROR_INVALID_IMAGE: c_int = 200;
const ERROR_NO_BINARY_FOR_GPU: c_int = 209;
const ERROR_UNSUPPORTED_PTX_VERSION: c_int = 222;
const ERROR_NOT_READY: c_int = 600;
const ERROR_LAUNCH_TIMEOUT: c_int = 702;
const ERROR_COOPERATIVE_LAUNCH_TOO_LARGE: c_int = 720;

const ATTRIBUTE_KERNEL_EXEC_TIMEOUT: c_int = 17;
const ATTRIBUTE_CAPABILITY_MAJOR: c_int = 75;
const ATTRIBUTE_CAPABILITY_MINOR: c_int = 76;
const ATTRIBUTE_PREEMPTION_SUPPORTED: c_int = 90;
const FUNCTION_MAX_DYNAMIC_SHARED_BYTES: c_int = 8;
const STREAM_NON_BLOCKING: c_uint = 1;
const FUNCTION_ALLOWS_LARGE_CLUSTERS: c_int = 14;
const LAUNCH_COOPERATIVE: c_uint = 2;
const LAUNCH_CLUSTER_DIMENSION: c_uint = 4;
/// A larger cluster is launched only for a kernel that asks.
const PORTABLE_CLUSTER_BLOCKS: u64 = 8;

/// `CUlaunchAttribute`, whose value is a union of 64 bytes.
#[repr(C, align(8))]
struct LaunchAttribute {
    id: c_uint,
    padding: c_uint,
    value: [c_uint; 16],
}

/// `CUlaunchConfig`.
#[repr(C)]
struct LaunchConfig {
    grid: [c_uint; 3],
    block: [c_uint; 3],
    shared_bytes: c_uint,
    stream: Handle,
    attributes: *const LaunchAttribute,
    attribute_count: c_uint,
}

type LaunchWithConfig = unsafe extern "C" fn(*const LaunchConfig, Handle, *mut Handle, *mut Handle) -> c_int;

/// Declares `Api` with one function pointer a call, each returning a `CUresult`.
macro_rules! api {
    ($($name:ident($($parameter:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Api {
            $($name: unsafe extern "C" fn($($parameter),*) -> c_int,)*
            /// Drivers have it from CUDA 11.8, as they do clusters.
            cuLaunchKernelEx: Option<LaunchWithConfig>,
            _library: Library,
        }

        impl Api {
            fn load() -> Result<Api, libloading::Error> {
                // SAFETY: the types are those of `cuda.h`, and the library lives as long as they do.
                unsafe {
                    let library = Library::new(LIBRARY)?;
                    let extended = library.get("cuLaunchKernelEx").ok().map(|symbol| *symbol);
                    Ok(Api { $($name: *library.get(stringify!($name))?,)* cuLaunchKernelEx: extended, _library: library })
                }
            }
        }
    };
}

api! {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuGetErrorName(c_int, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuCtxSetCurrent(Handle);
    cuCtxSynchronize();
    cuModuleLoadData(*mut Handle, *const c_void);
    cuModuleUnload(Handle);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuModuleGetGlobal_v2(*mut DevicePointer, *mut usize, Handle, *const c_char);
    cuFuncSetAttribute(Handle, c_int, c_int);
    cuMemAlloc_v2(*mut DevicePointer, usize);
    cuMemFree_v2(DevicePointer);
    cuMemAllocHost_v2(*mut *mut c_void, usize);
    cuMemcpyHtoD_v2(DevicePointer, *const c_void, usize);
    cuMemcpyDtoH_v2(*mut c_void, DevicePointer, usize);
    cuMemcpyDtoHAsync_v2(*mut c_void, DevicePointer, usize, Handle);
    cuStreamCreate(*mut Handle, c_uint);
    cuStreamQuery(Handle);
    cuLaunchKernel(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut Handle, *mut Handle);
    cuLaunchCooperativeKernel(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut Handle);
}

/// Makes a call and names it in the error.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: each caller passes handles that the driver gave out, and pointers to live values
        // of at least the size that it states.
        $driver.check(stringify!($name), unsafe { ($driver.api.$name)($($argument),*) })
    };
}

pub struct Driver {
    api: Api,
    device: c_int,
}

/// The card's primary context, current on this thread. Only leaving the process releases it.
pub struct Context<'a> {
    driver: &'a Driver,
    kernel_stream: Handle,
    /// Copies on this stream do not wait for the kernel.
    watch_stream: Handle,
    /// Page-locked, or a copy into it would block.
    watched: *mut u32,
}

#[derive(Clone, Copy)]
pub struct LoadedModule(Handle);

pub enum Progress {
    Running,
    Done,
    /// The display's watchdog ended the kernel.
    TimedOut,
    Faulted(String),
}

impl Driver {
    pub fn open(number: u16) -> Result<Driver, GpuError> {
        let api = Api::load().map_err(|error| {
            let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
            GpuError::Absent(format!("the CUDA driver cannot be loaded ({cause})"))
        })?;
        let mut driver = Driver { api, device: 0 };
        let (mut count, mut device) = (0, 0);
        call!(driver, cuInit(0))?;
        call!(driver, cuDeviceGetCount(&mut count))?;
        if c_int::from(number) >= count {
            return Err(GpuError::Failed(format!(
                "there is no device {number}: {count} visible, counted from 0"
            )));
        }
        call!(driver, cuDeviceGet(&mut device, number.into()))?;
        driver.device = device;
        Ok(driver)
    }

    pub fn card(&self) -> Result<Card, GpuError> {
        let attribute = |attribute| {
            let mut value = 0;
            call!(self, cuDeviceGetAttribute(&mut value, attribute, self.device)).map(|()| value)
        };
        let mut name = [0u8; 256];
        call!(self, cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int - 1, self.device))?;
        Ok(Card {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            capability: (10 * attribute(ATTRIBUTE_CAPABILITY_MAJOR)? + attribute(ATTRIBUTE_CAPABILITY_MINOR)?)
                as u16,
            drives_display: attribute(ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
            can_preempt: attribute(ATTRIBUTE_PREEMPTION_SUPPORTED)? != 0,
        })
    }

    pub fn context(&self) -> Result<Context<'_>, GpuError> {
        let [mut context, mut kernel_stream, mut watch_stream, mut watched] = [null_mut(); 4];
        call!(self, cuDevicePrimaryCtxRetain(&mut context, self.device))?;
        call!(self, cuCtxSetCurrent(context))?;
        call!(self, cuStreamCreate(&mut kernel_stream, STREAM_NON_BLOCKING))?;
        call!(self, cuStreamCreate(&mut watch_stream, STREAM_NON_BLOCKING))?;
        call!(self, cuMemAllocHost_v2(&mut watched, size_of::<u32>()))?;
        Ok(Context { driver: self, kernel_stream, watch_stream, watched: watched.cast() })
    }

    fn check(&self, call: &str, status: c_int) -> Result<(), GpuError> {
        let failure = || format!("{} gave {}", call.trim_end_matches("_v2"), self.error_name(status));
        let cause = match status {
            0 => return Ok(()),
            ERROR_NO_DEVICE => {
                return Err(GpuError::Absent(format!("the driver sees no card ({})", failure())));
            }
            ERROR_STUB_LIBRARY => {
                return Err(GpuError::Absent(format!("{LIBRARY} is the toolkit's stub ({})", failure())));
            }
            ERROR_NO_BINARY_FOR_GPU => "the code holds no image for this card".to_owned(),
            ERROR_COOPERATIVE_LAUNCH_TOO_LARGE => {
                "a cooperative grid must fit on the card at once".to_owned()
            }
            ERROR_UNSUPPORTED_PTX_VERSION => format!("{} is older than the toolkit", self.version()),
            ERROR_INVALID_IMAGE => {
                format!("{} cannot load this code, and may be older than the toolkit", self.version())
            }
            _ => return Err(GpuError::Failed(failure())),
        };
        Err(GpuError::Failed(format!("{cause} ({})", failure())))
    }

    fn version(&self) -> String {
        let mut version = 0;
        // SAFETY: the pointer is to a live `int`.
        unsafe { (self.api.cuDriverGetVersion)(&mut version) };
        format!("the driver, for CUDA {}.{},", version / 1000, version % 1000 / 10)
    }

    fn error_name(&self, status: c_int) -> String {
        let mut name = null();
        // SAFETY: the driver leaves null or a static C string in `name`.
        unsafe {
            (self.api.cuGetErrorName)(status, &mut name);
            if name.is_null() {
                format!("error {status}")
            } else {
                CStr::from_ptr(name).to_string_lossy().into()
            }
        }
    }
}

impl Context<'_> {
    pub fn load(&self, image: &[u8]) -> Result<LoadedModule, GpuError> {
        // PTX must end in a NUL, and an ELF image does not mind one.
        let image = [image, &[0]].concat();
        let mut module = null_mut();
        call!(self.driver, cuModuleLoadData(&mut module, image.as_ptr().cast()))?;
        Ok(LoadedModule(module))
    }

    pub fn release(&self, module: LoadedModule, buffers: &[DevicePointer]) -> Result<(), GpuError> {
        buffers.iter().try_for_each(|&buffer| call!(self.driver, cuMemFree_v2(buffer)))?;
        call!(self.driver, cuModuleUnload(module.0))
    }

    pub fn variable(&self, module: LoadedModule, symbol: &str) -> Result<DevicePointer, GpuError> {
        let (mut address, mut size, name) = (0, 0, c_name(symbol)?);
        call!(self.driver, cuModuleGetGlobal_v2(&mut address, &mut size, module.0, name.as_ptr()))?;
        Ok(address)
    }

    pub fn allocate(&self, bytes: u64) -> Result<DevicePointer, GpuError> {
        let mut address = 0;
        call!(self.driver, cuMemAlloc_v2(&mut address, bytes.max(1) as usize))?;
        Ok(address)
    }

    pub fn write(&self, address: DevicePointer, bytes: &[u8]) -> Result<(), GpuError> {
        call!(self.driver, cuMemcpyHtoD_v2(address, bytes.as_ptr().cast(), bytes.len()))
    }

    pub fn read(&self, address: DevicePointer, size: u64) -> Result<Vec<u8>, GpuError> {
        let mut bytes = vec![0u8; size as usize];
        call!(self.driver, cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), address, bytes.len()))?;
        Ok(bytes)
    }

    /// Waits for all work, and flushes what kernels printed.
    pub fn synchronize(&self) -> Result<(), GpuError> {
        call!(self.driver, cuCtxSynchronize())
    }

    /// Each argument begins at one of the `offsets` in `parameters`.
    pub fn launch(
        &self,
        module: LoadedModule,
        kernel: &str,
        shape: Shape,
        parameters: &[u8],
        offsets: &[u64],
    ) -> Result<(), GpuError> {
        let (mut function, name) = (null_mut(), c_name(kernel)?);
        call!(self.driver, cuModuleGetFunction(&mut function, module.0, name.as_ptr()))?;
        let shared = shape.shared_bytes;
        if shared > 0 {
            // A kernel gets more than 48 KiB only if it asks.
            call!(
                self.driver,
                cuFuncSetAttribute(function, FUNCTION_MAX_DYNAMIC_SHARED_BYTES, shared as c_int)
            )
            .map_err(|error| {
                GpuError::Failed(format!("{shared} bytes of shared memory are refused ({error})"))
            })?;
        }
        // A copy from pageable memory may return before it lands, and the stream would not wait.
        self.synchronize()?;
        // One buffer for all arguments would be limited to 4 KiB.
        let mut arguments: Vec<Handle> =
            offsets.iter().map(|&offset| parameters[offset as usize..].as_ptr().cast_mut().cast()).collect();
        let arguments = if arguments.is_empty() { null_mut() } else { arguments.as_mut_ptr() };
        let ([gx, gy, gz], [bx, by, bz], stream) = (shape.grid.0, shape.block.0, self.kernel_stream);
        match shape.cluster {
            Some(cluster) => self.launch_clusters(function, shape, cluster, arguments),
            None if shape.is_cooperative => {
                call!(
                    self.driver,
                    cuLaunchCooperativeKernel(function, gx, gy, gz, bx, by, bz, shared, stream, arguments)
                )
            }
            None => call!(
                self.driver,
                cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream, arguments, null_mut())
            ),
        }
    }

    fn launch_clusters(
        &self,
        function: Handle,
        shape: Shape,
        cluster: Dim3,
        arguments: *mut Handle,
    ) -> Result<(), GpuError> {
        let too_old = || GpuError::Failed(format!("{} cannot launch clusters", self.driver.version()));
        let launch = self.driver.api.cuLaunchKernelEx.ok_or_else(too_old)?;
        if cluster.count() > PORTABLE_CLUSTER_BLOCKS {
            call!(self.driver, cuFuncSetAttribute(function, FUNCTION_ALLOWS_LARGE_CLUSTERS, 1))?;
        }
        let attribute = |id, words: &[c_uint]| LaunchAttribute {
            id,
            padding: 0,
            value: std::array::from_fn(|index| words.get(index).copied().unwrap_or(0)),
        };
        let attributes =
            [attribute(LAUNCH_CLUSTER_DIMENSION, &cluster.0), attribute(LAUNCH_COOPERATIVE, &[1])];
        let config = LaunchConfig {
            grid: shape.grid.0,
            block: shape.block.0,
            shared_bytes: shape.shared_bytes,
            stream: self.kernel_stream,
            attributes: attributes.as_ptr(),
            attribute_count: 1 + c_uint::from(shape.is_cooperative),
        };
        // SAFETY: the configuration, its attributes and the arguments outlive the call.
        self.driver.check("cuLaunchKernelEx", unsafe { launch(&config, function, arguments, null_mut()) })
    }

    pub fn kernel_progress(&self) -> Progress {
        self.progress(self.kernel_stream)
    }

    /// Starts to copy a word past the running kernel.
    pub fn start_watch(&self, address: DevicePointer) -> Result<(), GpuError> {
        call!(
            self.driver,
            cuMemcpyDtoHAsync_v2(self.watched.cast(), address, size_of::<u32>(), self.watch_stream)
        )
    }

    /// The word, once it has come.
    pub fn watched(&self) -> Option<u32> {
        // SAFETY: the driver allocated the word, and no copy into it is under way.
        matches!(self.progress(self.watch_stream), Progress::Done)
            .then(|| unsafe { self.watched.read_volatile() })
    }

    fn progress(&self, stream: Handle) -> Progress {
        // SAFETY: the stream belongs to this context.
        match unsafe { (self.driver.api.cuStreamQuery)(stream) } {
            0 => Progress::Done,
            ERROR_NOT_READY => Progress::Running,
            ERROR_LAUNCH_TIMEOUT => Progress::TimedOut,
            status => Progress::Faulted(self.driver.error_name(status)),
        }
    }
}

fn c_name(name: &str) -> Result<CString, GpuError> {
    CString::new(name).map_err(|_| GpuError::Failed(format!("{name:?} is not a symbol")))
}
