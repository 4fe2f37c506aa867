//! Loading a network library into somebody else's program.

pub use farside_bootstrap::without_signals;

use std::mem::MaybeUninit;
use std::ptr;

/// Runs `load`, then puts back every signal handler that it changed.
///
/// UCX and libfabric's providers install handlers of their own when they are loaded or first opened. Signals are
/// blocked meanwhile, so that threads which the library starts never receive one that is meant for the program.
pub fn keeping_signals<T>(load: impl FnOnce() -> T) -> T {
    let handlers: Vec<_> = (1..libc::SIGRTMIN())
        .filter_map(|signal| {
            let mut action = MaybeUninit::<libc::sigaction>::zeroed();
            // SAFETY: this only reads the action, into a buffer of its type.
            (unsafe { libc::sigaction(signal, ptr::null(), action.as_mut_ptr()) } == 0)
                .then_some((signal, action))
        })
        .collect();
    without_signals(|| {
        let loaded = load();
        for (signal, action) in &handlers {
            // SAFETY: the action is the one that the kernel gave us. For SIGKILL and SIGSTOP the call just fails.
            unsafe { libc::sigaction(*signal, action.as_ptr(), ptr::null_mut()) };
        }
        loaded
    })
}
