//! Defaults for settings that libfabric takes only from the environment, when it starts its providers.
//!
//! `setenv` would race with the program's other threads, and its children would inherit the result. So for the
//! moment `environ` points to a longer copy, which stays valid for ever. The defaults come last in it, where the
//! user's own settings hide them.

use std::ffi::{CStr, c_char};
use std::ptr::null;
use std::sync::Mutex;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

unsafe extern "C" {
    static environ: AtomicPtr<*const c_char>;
}

/// rxm takes three turns to connect, by default 10 ms apart.
const QUICK_CONNECTIONS: &CStr = c"FI_OFI_RXM_CM_PROGRESS_INTERVAL=1000";
/// Over TCP, rxm gives each endpoint 4,096 receive buffers, 70 to 130 MB. 128 is what it takes on verbs.
const FEWER_BUFFERS: &CStr = c"FI_OFI_RXM_MSG_RX_SIZE=128";

pub fn with_defaults<T>(start: impl FnOnce() -> T) -> T {
    /// The addresses of all copies, so that leak checkers find them. One call at a time holds it.
    static COPIES: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    let mut copies = COPIES.lock().unwrap();
    // SAFETY: libc's `environ` is an aligned pointer.
    let current = unsafe { &environ };
    let original = current.load(Acquire); // [environment]
    let mut copy = Vec::new();
    if !original.is_null() {
        // SAFETY: the array ends in null. No thread may change it while others run.
        copy.extend(
            (0..).map(|index| unsafe { *original.add(index) }).take_while(|entry| !entry.is_null()),
        );
    }
    copy.push(QUICK_CONNECTIONS.as_ptr());
    // With this setting, all of a verbs endpoint's connections share the buffers, and need them.
    if std::env::var_os("FI_OFI_RXM_USE_SRX").is_none() {
        copy.push(FEWER_BUFFERS.as_ptr());
    }
    copy.push(null());
    let copy = copy.leak().as_mut_ptr();
    copies.push(copy.addr());
    current.store(copy, Release); // [environment]
    let result = start();
    // If a provider has called `setenv`, the original may be gone, and libc's new array stays.
    let _ = current.compare_exchange(copy, original, AcqRel, Acquire); // [environment]
    result
}
