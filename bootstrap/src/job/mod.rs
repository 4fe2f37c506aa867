//! Starts the PEs of one node and supervises them to the end.
//!
//! [`Job::run`] forks a supervisor, which is the parent of the PEs. It serves PMI-1, relays their
//! output and inherits their orphans. Being a process of its own, it has its own descriptors and
//! signals, so that any thread may run a job, and it outlives a caller that is killed for long
//! enough to clear the job away.
//!
//! Caller and supervisor share a socket. The caller sends signals on it, one byte each, and
//! closing it ends the job. The supervisor sends one byte, the job's status, when all is over.

mod binding;
mod descendants;
pub(crate) mod lifeline;
mod output;
pub(crate) mod signals;
mod spawn;
mod supervisor;

pub use binding::Bindings;

use rustix::event::{PollFd, PollFlags};
use rustix::fd::{AsFd, BorrowedFd};
use rustix::net::SendFlags;
use rustix::process::{Pid, WaitOptions};
use signals::Signals;
use std::ffi::OsString;
use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::os::unix::net::UnixStream;

/// A job to run on this node.
#[derive(Debug)]
pub struct Job<'a> {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The number of PEs.
    pub size: NonZeroUsize,
    /// Variables to set in the PEs, on top of this process's environment.
    pub variables: Vec<(OsString, OsString)>,
    /// Whether to share the allowed cores among the PEs. On by default.
    pub bind: bool,
    /// Whether to list each PE's CPUs on standard error.
    pub report_bindings: bool,
    /// Whether to start each line of output with its PE's number.
    pub tag_output: bool,
    /// Whether this process exists only to run the job. It then passes the signals that it gets on
    /// to the PEs, and cleans up if the supervisor is killed. For programs without other threads
    /// or children.
    pub own_process: bool,
    /// What starts the supervisor's messages.
    pub name: &'a str,
    /// PE 0's input. The other PEs read `/dev/null`.
    pub stdin: BorrowedFd<'a>,
    /// Where the PEs' output goes.
    pub stdout: BorrowedFd<'a>,
    /// Where the PEs' errors and the supervisor's messages go.
    pub stderr: BorrowedFd<'a>,
}

impl Job<'_> {
    /// A job of `size` PEs on this process's standard streams.
    pub fn new(command: Vec<OsString>, size: NonZeroUsize) -> Self {
        Self {
            command,
            size,
            variables: Vec::new(),
            bind: true,
            report_bindings: false,
            tag_output: false,
            own_process: false,
            name: "farside",
            stdin: rustix::stdio::stdin(),
            stdout: rustix::stdio::stdout(),
            stderr: rustix::stdio::stderr(),
        }
    }

    /// Runs the job and returns its exit status, once none of its processes is left. If the job
    /// failed, the cause has been printed. An error means that it could not be supervised.
    ///
    /// The global allocator must work after `fork`, as the system's does.
    pub fn run(&self) -> io::Result<u8> {
        let program = spawn::Program::new(self)?;
        let (mut link, far_end) = UnixStream::pair()?;
        let forwarded = self.own_process.then(|| Signals::catch(&signals::forwarded()));
        let forwarded = forwarded.transpose()?;
        if self.own_process {
            descendants::adopt_orphans()?;
        }

        // SAFETY: the child takes no lock that another thread could have held at the fork, other
        // than the allocator's, and leaves through `_exit`.
        let Some(supervisor) = (unsafe { fork() })? else {
            let supervise = std::panic::AssertUnwindSafe(|| {
                let status = supervisor::supervise(self, &program, far_end.as_fd());
                rustix::net::send(&far_end, &[status], SendFlags::NOSIGNAL)
            });
            let _ = std::panic::catch_unwind(supervise);
            // SAFETY: always safe to call.
            unsafe { libc::_exit(0) }
        };
        drop(far_end);

        if let Some(signals) = &forwarded {
            forward(signals, &link)?;
        }
        let mut status = [0];
        let reported = link.read_exact(&mut status);
        // This fails, harmlessly, in a process that ignores SIGCHLD.
        let wait = || rustix::process::waitpid(Some(supervisor), WaitOptions::empty());
        let _ = rustix::io::retry_on_intr(wait);
        if reported.is_err() {
            if self.own_process {
                descendants::kill_all();
            }
            return Err(io::Error::other("the job's supervisor was killed"));
        }
        Ok(status[0])
    }
}

/// Passes signals to the supervisor until it has something to say.
fn forward(signals: &Signals, link: &UnixStream) -> io::Result<()> {
    loop {
        let mut ready = [PollFd::new(link, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
        if !ready[0].revents().is_empty() {
            return Ok(());
        }
        while let Some(signal) = signals.take() {
            let _ = rustix::net::send(link, &[signal.to_byte()], SendFlags::NOSIGNAL);
        }
    }
}

/// Returns the child's ID in the parent, and `None` in the child.
///
/// # Safety
/// The child must not use state that another thread may have been changing, nor return from the
/// caller.
unsafe fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: passed on to the caller.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        child => Ok(Pid::from_raw(child)),
    }
}
