//! Kills a PE if its supervisor dies, even behind wrappers and with the launcher gone too.
//!
//! The supervisor holds the writing end of a pipe and never writes. A PE opens the reading end
//! through `/proc`, and has the kernel send it `SIGKILL` when the pipe closes.

use rustix::fd::{AsRawFd, IntoRawFd, OwnedFd};
use rustix::fs::{Mode, OFlags};
use std::io;

/// Holds the pipe's inode and its path, separated by a comma.
pub const VARIABLE: &str = "_FARSIDE_LIFELINE";
const F_SETSIG: libc::c_int = 10;

/// Makes the pipe, which lasts as long as this process. Returns the value of [`VARIABLE`].
pub fn create() -> io::Result<String> {
    let (_, end) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
    let inode = rustix::fs::fstat(&end)?.st_ino;
    Ok(format!("{inode},/proc/{}/fd/{}", std::process::id(), end.into_raw_fd()))
}

/// Ties this process to its supervisor, if it can reach the pipe.
pub fn hold() {
    let Some(end) = open() else { return };
    // SAFETY: these requests take integers.
    unsafe {
        libc::fcntl(end.as_raw_fd(), F_SETSIG, libc::SIGKILL);
        libc::fcntl(end.as_raw_fd(), libc::F_SETOWN, libc::getpid());
        libc::fcntl(end.into_raw_fd(), libc::F_SETFL, libc::O_ASYNC);
    }
}

fn open() -> Option<OwnedFd> {
    let value = std::env::var(VARIABLE).ok()?;
    let (inode, path) = value.split_once(',')?;
    // In another PID namespace, the path means something else.
    let same = rustix::fs::stat(path).ok()?.st_ino.to_string() == inode;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    same.then(|| rustix::fs::open(path, flags, Mode::empty()).ok())?
}
