//! Keeps UCX's messages out of the program's standard output, where it prints them by default.
//!
//! Its warnings go to standard error. Its errors come with a failure that Farside reports, so they are kept for
//! that report, and logged. A user who has set up UCX's own logging gets that instead.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::io::Write;
use std::sync::Mutex;

/// From `ucs/config/types.h` and `ucs/debug/log_def.h`.
pub(super) const LEVEL_ERROR: c_uint = 1;
pub(super) const LEVEL_WARN: c_uint = 2;
pub(super) const STOP: c_uint = 0;
pub(super) const CONTINUE: c_uint = 1;

/// On x86-64 and AArch64 alike, a `va_list` is passed as a pointer.
type Arguments = *mut c_void;
type Handler = unsafe extern "C" fn(
    *const c_char,
    c_uint,
    *const c_char,
    c_uint,
    *const c_void,
    *const c_char,
    Arguments,
) -> c_uint;

unsafe extern "C" {
    fn vsnprintf(
        text: *mut c_char,
        capacity: usize,
        format: *const c_char,
        arguments: Arguments,
    ) -> c_int;
}

static LAST_ERROR: Mutex<Option<String>> = Mutex::new(None);

/// What UCX has said of its latest failure, if anything.
pub(super) fn take_error() -> Option<String> {
    LAST_ERROR.lock().ok()?.take()
}

pub(super) fn redirect(library: &libloading::Library) {
    if ["UCX_LOG_LEVEL", "UCX_LOG_FILE"].iter().all(|name| std::env::var_os(name).is_none())
        // SAFETY: this is the signature in `ucs/debug/log_def.h`.
        && let Ok(push) = unsafe { library.get::<unsafe extern "C" fn(Handler)>(b"ucs_log_push_handler\0") }
    {
        // SAFETY: the handler is never unloaded.
        unsafe { push(handle) };
    }
}

unsafe extern "C" fn handle(
    _file: *const c_char,
    _line: c_uint,
    _function: *const c_char,
    level: c_uint,
    _component: *const c_void,
    format: *const c_char,
    arguments: Arguments,
) -> c_uint {
    if ![LEVEL_ERROR, LEVEL_WARN].contains(&level) {
        return CONTINUE;
    }
    let mut buffer = [0; 1024];
    // SAFETY: UCX passes a format with its arguments, and the text is cut to fit with its terminator.
    let text = unsafe {
        vsnprintf(buffer.as_mut_ptr(), buffer.len(), format, arguments);
        CStr::from_ptr(buffer.as_ptr()).to_string_lossy().replace('\n', " ")
    };
    if level == LEVEL_WARN {
        // A closed standard error is no reason to stop.
        _ = std::io::stderr().write_all(format!("farside: UCX warns: {text}\n").as_bytes());
    } else if let Ok(mut last) = LAST_ERROR.lock() {
        tracing::debug!("UCX reports: {text}");
        *last = Some(text);
    }
    STOP
}
