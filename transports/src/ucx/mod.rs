//! The UCX backend: one UCP context, with a UCP worker for each [`Worker`].
//!
//! Messages are eager active messages. Endpoints ask UCX to report a lost peer, except in a job that needs native
//! atomics: UCX 1.22 has no software atomics for such endpoints.

mod callbacks;
#[cfg(test)]
mod layout;
mod log;
mod sys;
mod worker;

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::sync::OnceLock;
use std::{ptr, slice};

use crate::fabric::{Error, Fabric, Needs, Properties, Quality, Result, Rma, TCP_MESSAGE, Worker};
use crate::library::keeping_signals;
use sys::*;

const LIBRARY: &str = "libucp.so.0";

/// The segment that UCX's TCP transport is told to receive.
const TCP_SEGMENT: &CStr = c"128K";
/// One segment of its RDMA transports, less room for its headers.
const RDMA_MESSAGE: usize = 8 * 1024 - 128;

/// Loads UCX and opens it on all the devices that its own settings allow.
pub fn open(needs: Needs) -> Result<Box<dyn Fabric>> {
    keeping_signals(|| {
        let ucp = library()?;
        let mut context = Context::new(ucp, needs, false)?;
        let properties = describe(ucp, needs, &context.resources())?;
        // UCX warns of a setting for a transport that it does not use.
        if properties.quality == Quality::Tcp && std::env::var_os("UCX_TCP_RX_SEG_SIZE").is_none() {
            context = Context::new(ucp, needs, true)?;
        }
        Ok(Box::new(Ucx { context, properties }) as Box<dyn Fabric>)
    })
}

/// The library, which is never unloaded: it has threads, and hooks in libc.
fn library() -> Result<&'static Ucp> {
    static LOADED: OnceLock<Result<Ucp>> = OnceLock::new();
    let load = || {
        use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
        // Its hooks in libc are still called at exit, when valgrind has freed what lazy binding needs.
        // SAFETY: this runs UCX's initializers, and the signatures are those of its header.
        let loaded = unsafe {
            Library::open(Some(LIBRARY), RTLD_NOW | RTLD_LOCAL)
                .map(libloading::Library::from)
                .inspect(log::redirect)
                .and_then(|library| Ucp::from_library(library))
        };
        let ucp = loaded.map_err(|error| Error::Failed(format!("cannot load UCX: {error}")))?;
        let (major, minor) = ucp.version();
        if (major, minor) < (UCP_API_MAJOR, UCP_API_MINOR) {
            return Err(Error::Failed(format!(
                "UCX {major}.{minor} is older than {UCP_API_MAJOR}.{UCP_API_MINOR}"
            )));
        }
        Ok(ucp)
    };
    LOADED.get_or_init(load).as_ref().map_err(Error::clone)
}

impl Ucp {
    fn version(&self) -> (u32, u32) {
        let (mut major, mut minor, mut release) = (0, 0, 0);
        // SAFETY: three valid outputs.
        unsafe { self.ucp_get_version(&mut major, &mut minor, &mut release) };
        (major, minor)
    }

    fn explain(&self, call: &str, status: ucs_status_t) -> String {
        // SAFETY: UCX returns a static string for any status.
        let text = unsafe { CStr::from_ptr(self.ucs_status_string(status)) };
        let detail = log::take_error().map_or(String::new(), |detail| format!(" ({detail})"));
        format!("{call}: {}{detail}", text.to_string_lossy())
    }

    fn check(&self, call: &str, status: ucs_status_t) -> Result<()> {
        if status == UCS_OK { Ok(()) } else { Err(Error::Failed(self.explain(call, status))) }
    }
}

struct Context {
    ucp: &'static Ucp,
    handle: ucp_context_h,
    error_mode: ucp_err_handling_mode_t,
}

// SAFETY: the context is made with `mt_workers_shared`, so UCX locks it.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    fn new(ucp: &'static Ucp, needs: Needs, tune_tcp: bool) -> Result<Self> {
        // Atomics are asked for only if needed, since that can rule out a device.
        let atomics = if needs.native_atomics { UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 } else { 0 };
        let params = ucp_params_t {
            field_mask: (UCP_PARAM_FIELD_FEATURES
                | UCP_PARAM_FIELD_MT_WORKERS_SHARED
                | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS)
                .into(),
            features: (UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP | atomics).into(),
            mt_workers_shared: 1,
            estimated_num_eps: needs.processes.max(1),
            ..Default::default()
        };
        let (mut config, mut handle) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: every pointer is valid for its call, and the configuration is released once, after its last use.
        unsafe {
            ucp.check(
                "ucp_config_read",
                ucp.ucp_config_read(ptr::null(), ptr::null(), &mut config),
            )?;
            // Without a device, UCX then emulates atomics with messages, and not with its shared-memory transports. Some
            // builds of those compute the wrong result for and, or and xor: Debian 12's does.
            if needs.native_atomics && std::env::var_os("UCX_ATOMIC_MODE").is_none() {
                ucp.ucp_config_modify(config, c"ATOMIC_MODE".as_ptr(), c"device".as_ptr());
            }
            if tune_tcp {
                let name =
                    if ucp.version() < (1, 17) { c"RX_SEG_SIZE" } else { c"TCP_RX_SEG_SIZE" };
                // If this fails, UCX cuts messages in two.
                ucp.ucp_config_modify(config, name.as_ptr(), TCP_SEGMENT.as_ptr());
            }
            let status =
                ucp.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, config, &mut handle);
            ucp.ucp_config_release(config);
            ucp.check("ucp_init", status)?;
        }
        let error_mode = if needs.native_atomics {
            UCP_ERR_HANDLING_MODE_NONE
        } else {
            UCP_ERR_HANDLING_MODE_PEER
        };
        Ok(Self { ucp, handle, error_mode })
    }

    /// Each `transport/device` that the context may use. UCP tells this only in its printed description.
    fn resources(&self) -> Vec<String> {
        let (mut buffer, mut len) = (ptr::null_mut(), 0);
        // SAFETY: closing the stream leaves `len` bytes at `buffer`, which are ours to free.
        let text = unsafe {
            let stream = libc::open_memstream(&mut buffer, &mut len);
            assert!(!stream.is_null(), "out of memory");
            self.ucp.ucp_context_print_info(self.handle, stream);
            libc::fclose(stream);
            let text =
                String::from_utf8_lossy(slice::from_raw_parts(buffer.cast(), len)).into_owned();
            libc::free(buffer.cast());
            text
        };
        let lines =
            text.lines().filter(|line| line.contains(" resource ") && !line.contains("flags a"));
        lines.filter_map(|line| line.split_whitespace().last().map(String::from)).collect()
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the workers have been dropped first, as `Fabric::worker` demands.
        unsafe { self.ucp.ucp_cleanup(self.handle) }
    }
}

/// The quality of one of UCX's transports, or `None` if it cannot leave the node.
fn quality(transport: &str) -> Option<Quality> {
    match transport.split('_').next()? {
        "rc" | "dc" => Some(Quality::Rdma),
        "ud" | "srd" | "ugni" => Some(Quality::LayeredRdma),
        "tcp" => Some(Quality::Tcp),
        _ => None,
    }
}

fn describe(ucp: &Ucp, needs: Needs, resources: &[String]) -> Result<Properties> {
    let transports: BTreeSet<&str> =
        resources.iter().filter_map(|resource| resource.split('/').next()).collect();
    let found = resources.join(", ");
    let best = transports.iter().filter_map(|transport| quality(transport)).max();
    let best = best.ok_or_else(|| {
        Error::Failed(format!("UCX has no transport between nodes, only {found}"))
    })?;
    let provider: Vec<&str> =
        transports.into_iter().filter(|transport| quality(transport) == Some(best)).collect();
    // SAFETY: UCX returns a static string.
    let version = unsafe { CStr::from_ptr(ucp.ucp_get_version_string()) }.to_string_lossy();
    Ok(Properties {
        library: format!("UCX {version}"),
        provider: provider.join(","),
        remarks: vec![format!("devices: {found}")],
        quality: best,
        max_message: if best == Quality::Tcp { TCP_MESSAGE } else { RDMA_MESSAGE },
        rma: Some(Rma {
            max_transfer: 1 << 30,
            // On the other transports UCX builds RMA out of messages itself.
            faster_from: if best == Quality::Rdma { 0 } else { usize::MAX },
            registers_local: false,
            atomics: needs.native_atomics,
        }),
    })
}

struct Ucx {
    context: Context,
    properties: Properties,
}

impl Fabric for Ucx {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn worker(&self) -> Result<Box<dyn Worker>> {
        Ok(Box::new(crate::library::without_signals(|| worker::UcxWorker::new(&self.context))?))
    }
}
