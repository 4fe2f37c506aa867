//! Starts PEs from the supervisor.
//!
//! `std::process::Command` would take the environment's lock, which another thread may have held
//! when the supervisor was forked, and would wait for each `exec` before the next PE could start.

use super::{Bindings, Job, fork, lifeline, signals};
use crate::environment::{OWNER, SERVER};
use crate::pmi;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::io::FdFlags;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::pipe::PipeFlags;
use rustix::process::{Pid, Resource, Rlimit, Signal};
use std::convert::Infallible;
use std::ffi::{CString, OsString, c_char};
use std::io;
use std::os::unix::ffi::OsStrExt;

const MAX_PES: usize = 8192;

/// The command and the environment that all PEs have in common.
pub struct Program {
    arguments: Vec<CString>,
    environment: Vec<CString>,
}

impl Program {
    pub fn new(job: &Job) -> io::Result<Self> {
        if job.command.is_empty() {
            return Err(io::Error::other("no program to run"));
        }
        if job.size.get() > MAX_PES {
            return Err(io::Error::other(format!(
                "a node runs at most {MAX_PES} PEs, not {}",
                job.size
            )));
        }
        let mut variables: Vec<(OsString, OsString)> = std::env::vars_os().collect();
        for variable in &job.variables {
            variables.retain(|(name, _)| *name != variable.0);
            variables.push(variable.clone());
        }
        let replaced = ["PMI_FD", "PMI_RANK", "PMI_SIZE", SERVER, OWNER, lifeline::VARIABLE];
        variables.retain(|(name, _)| replaced.iter().all(|ours| name != ours));
        let assignment = |(name, value): &(OsString, OsString)| {
            CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())
        };
        let arguments = job.command.iter().map(|word| CString::new(word.as_bytes()));
        Ok(Self {
            arguments: arguments.collect::<Result<_, _>>()?,
            environment: variables.iter().map(assignment).collect::<Result<_, _>>()?,
        })
    }
}

/// The supervisor's ends of a running PE. All are nonblocking.
pub struct Started {
    pub process: Pid,
    pub socket: OwnedFd,
    /// Standard output and standard error.
    pub pipes: [OwnedFd; 2],
}

pub struct Spawner<'a> {
    job: &'a Job<'a>,
    program: &'a Program,
    /// `/dev/null`. In a PE, its number is then given to the PMI socket.
    null: OwnedFd,
    descriptor_limit: Rlimit,
    lifeline: String,
}

impl<'a> Spawner<'a> {
    /// Raises this process's limit on descriptors, of which each PE takes three.
    pub fn new(job: &'a Job, program: &'a Program) -> io::Result<Self> {
        let limit = rustix::process::getrlimit(Resource::Nofile);
        let needed = 3 * job.size.get() as u64 + 16;
        if let Some(most) = limit.maximum.filter(|&most| most < needed) {
            return Err(io::Error::other(format!(
                "{} PEs need {needed} descriptors, and the limit is {most} (ulimit -Hn)",
                job.size
            )));
        }
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
        // Shell scripts feel free to use the descriptors up to 9.
        let null = rustix::io::fcntl_dupfd_cloexec(std::fs::File::open("/dev/null")?, 10)?;
        Ok(Self { job, program, null, descriptor_limit: limit, lifeline: lifeline::create()? })
    }

    /// Starts PE `rank`. A failure to execute arrives on its socket.
    pub fn start(&mut self, rank: usize, bindings: &Bindings) -> io::Result<Started> {
        let (unix, stream) = (AddressFamily::UNIX, SocketType::STREAM);
        let (socket, its_socket) =
            rustix::net::socketpair(unix, stream, SocketFlags::CLOEXEC, None)?;
        let (stdout, its_stdout) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        let (stderr, its_stderr) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        for ours in [&socket, &stdout, &stderr] {
            rustix::io::ioctl_fionbio(ours, true)?;
        }
        let supervisor = rustix::process::getpid();
        // SAFETY: the supervisor has one thread, and the child executes or exits.
        let Some(process) = (unsafe { fork() })? else {
            let ends = [its_socket.as_fd(), its_stdout.as_fd(), its_stderr.as_fd()];
            let Err(error) = self.execute(rank, bindings, supervisor, ends);
            let errno = error.raw_os_error().unwrap_or(libc::EINVAL);
            let _ = pmi::send(&its_socket, &format!("cmd=exec_failed errno={errno}"));
            // SAFETY: always safe to call.
            unsafe { libc::_exit(127) }
        };
        Ok(Started { process, socket, pipes: [stdout, stderr] })
    }

    /// Turns the forked child into the PE.
    fn execute(
        &mut self,
        rank: usize,
        bindings: &Bindings,
        supervisor: Pid,
        [socket, stdout, stderr]: [BorrowedFd; 3],
    ) -> io::Result<Infallible> {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if rustix::process::getppid() != Some(supervisor) {
            return Err(rustix::io::Errno::SRCH.into());
        }
        bindings.apply(rank);
        rustix::stdio::dup2_stdin(if rank == 0 { self.job.stdin } else { self.null.as_fd() })?;
        rustix::stdio::dup2_stdout(stdout)?;
        rustix::stdio::dup2_stderr(stderr)?;
        rustix::io::dup2(socket, &mut self.null)?;
        rustix::io::fcntl_setfd(&self.null, FdFlags::empty())?;
        rustix::process::setrlimit(Resource::Nofile, self.descriptor_limit)?;
        // Rust programs ignore SIGPIPE, which would be inherited.
        signals::reset(libc::SIGPIPE);
        signals::mask(libc::SIG_SETMASK, &signals::set([]));

        let own = [
            CString::new(format!("PMI_FD={}", self.null.as_raw_fd()))?,
            CString::new(format!("{}={}", lifeline::VARIABLE, self.lifeline))?,
            CString::new(format!("PMI_RANK={rank}"))?,
            CString::new(format!("PMI_SIZE={}", self.job.size))?,
            CString::new(format!("{SERVER}={}", rustix::fs::fstat(socket)?.st_ino))?,
        ];
        let mut environment = pointers(self.program.environment.iter().chain(&own));
        let arguments = pointers(self.program.arguments.iter());
        let name = &self.program.arguments[0];
        let here = CString::new([b"./", name.as_bytes()].concat())?;
        unsafe extern "C" {
            static mut environ: *mut *const c_char;
        }
        // SAFETY: there is one thread, and both arrays are terminated and outlive the calls.
        unsafe {
            environ = environment.as_mut_ptr();
            libc::execvp(name.as_ptr(), arguments.as_ptr());
            let error = io::Error::last_os_error();
            // As with other launchers, a name that is not on the PATH may be in this directory.
            if name.as_bytes().contains(&b'/') || libc::access(here.as_ptr(), libc::F_OK) != 0 {
                return Err(error);
            }
            libc::execvp(here.as_ptr(), arguments.as_ptr());
        }
        Err(io::Error::last_os_error())
    }
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CString>) -> Vec<*const c_char> {
    strings.map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}

/// Closes what an `exec` would, apart from `keep`. Else the supervisor would hold open the pipes
/// and sockets of the caller's other threads.
///
/// # Safety
/// Nothing may use those descriptors afterwards.
pub unsafe fn close_private_descriptors(keep: &[BorrowedFd]) -> io::Result<()> {
    let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open {
        // SAFETY: asking about any number is harmless, and the caller gives up what we close.
        unsafe {
            let private = libc::fcntl(descriptor, libc::F_GETFD) == libc::FD_CLOEXEC;
            if private && keep.iter().all(|kept| kept.as_raw_fd() != descriptor) {
                libc::close(descriptor);
            }
        }
    }
    Ok(())
}
