//! Loading NVIDIA's driver, and the state that it keeps for each process and thread.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::{CudaContext, CudaStream, DriverError, result, sys};
use mds_store::fork::PerProcess;

use crate::{Error, Result};

/// The GPU with this number, in the context that torch and other libraries share.
///
/// Where there is no driver this is an error, unlike cudarc's own, which panics.
pub fn open(ordinal: usize) -> Result<Arc<CudaContext>> {
    // Kept for good: dropping a context makes it the thread's current one, which to torch is a
    // change of device.
    static OPENED: PerProcess<Mutex<HashMap<usize, Arc<CudaContext>>>> = PerProcess::new();
    let mut opened = OPENED.get_or_default().lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(gpu) = opened.get(&ordinal) {
        return Ok(gpu.clone());
    }
    #[cfg(target_os = "linux")]
    if let Err(cause) = prefer_real_driver() {
        log::debug!("libcuda.so.1 can't be loaded, so other names are tried: {cause}");
    }
    // SAFETY: this only loads the driver's library, as any use of CUDA does.
    #[allow(unsafe_code)]
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Gpu(
            "a GPU was asked for, but NVIDIA's driver (libcuda.so) is not installed".into(),
        ));
    }
    let _context = result::init().map(|()| KeepContext::new());
    let gpu = CudaContext::new(ordinal)
        .map_err(|cause| Error::Gpu(format!("GPU {ordinal} can't be used: {}", failed(cause))))?;
    opened.insert(ordinal, gpu.clone());
    Ok(gpu)
}

/// The stream on which this process uploads into an [`Allocator`](super::Allocator)'s memory.
///
/// It is kept for good, since such an allocator caches memory for each stream. It is not one of
/// torch's, which come from a small pool, so that the trainer might capture a graph on the same one.
pub fn upload_stream(gpu: &Arc<CudaContext>) -> Result<Arc<CudaStream>> {
    static STREAMS: PerProcess<Mutex<HashMap<usize, Arc<CudaStream>>>> = PerProcess::new();
    let mut streams = STREAMS.get_or_default().lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(stream) = streams.get(&gpu.ordinal()) {
        return Ok(stream.clone());
    }
    let _context = KeepContext::new();
    let stream = gpu.new_stream().map_err(failed)?;
    streams.insert(gpu.ordinal(), stream.clone());
    Ok(stream)
}

/// The real driver is `libcuda.so.1`. cudarc asks for `libcuda.so` first, which may be a toolkit's
/// stub on the library path, and has no way to be told otherwise. So this loads an empty library
/// that is called `libcuda.so` and depends on `libcuda.so.1`. The loader then gives cudarc that
/// one without a search, and finds each function in the real driver.
#[cfg(target_os = "linux")]
fn prefer_real_driver() -> std::io::Result<()> {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    use nix::libc;
    use nix::sys::memfd::{MFdFlags, memfd_create};

    let mut file = std::fs::File::from(memfd_create("libcuda.so", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(include_bytes!(concat!(env!("OUT_DIR"), "/libcuda.so")))?;
    let path = std::ffi::CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    // SAFETY: the library has no code, and the driver is loaded as any use of CUDA loads it.
    #[allow(unsafe_code)]
    if unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) }.is_null() {
        return Err(std::io::ErrorKind::NotFound.into());
    }
    // The loader knows the library by this path, so the number must never mean another file.
    std::mem::forget(file);
    Ok(())
}

pub(super) fn failed(cause: DriverError) -> Error {
    Error::Gpu(format!("the CUDA driver answered {:?}", cause.0))
}

/// Lets a thread of ours wait and allocate while the trainer's thread captures a CUDA graph. In
/// the default mode, such a call from any thread would ruin the capture.
pub(super) fn relax_capture_mode() -> Result<(), DriverError> {
    let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the call reads and writes this one value.
    #[allow(unsafe_code)]
    unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.result()
}

/// Puts the thread's context back when it is dropped. To torch, that is the current device.
pub struct KeepContext(Result<Option<sys::CUcontext>, DriverError>);

impl KeepContext {
    /// Notes the current context. A GPU must have been opened.
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        Self(result::ctx::get_current())
    }
}

impl Drop for KeepContext {
    fn drop(&mut self) {
        if let Ok(context) = self.0 {
            // SAFETY: it is the context that this thread had a moment ago, or none.
            #[allow(unsafe_code)]
            let _ = unsafe { result::ctx::set_current(context.unwrap_or(std::ptr::null_mut())) };
        }
    }
}
