//! Starts PEs for a program or a test that no launcher started.
//!
//! A process with threads cannot be copied, so the PEs execute the program afresh. A [`Ticket`] in
//! their environment says which call of `run` they are for. The test harness names each test's
//! thread after the test, which is how the PEs are told to run that one alone.

use crate::Shmem;
use farside_bootstrap::job::Job;
use rustix::fs::{MemfdFlags, memfd_create};
use std::cell::Cell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, AsRawFd, RawFd};

/// What the body of a job returns. An error on any PE ends the job with its message.
pub type Outcome = Result<(), Box<dyn std::error::Error>>;

/// [`Shmem::run`] with options. They count only when it starts the PEs itself.
///
/// ```
/// shmem::Launch::new(2).env("SHMEM_SYMMETRIC_SIZE", "8G").run(|shmem| {
///     assert_eq!(std::env::var("SHMEM_SYMMETRIC_SIZE")?, "8G");
///     assert_eq!(shmem.n_pes(), 2);
///     Ok(())
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Launch {
    pes: usize,
    variables: Vec<(OsString, OsString)>,
}

thread_local! {
    /// How often this thread has called `run`.
    static CALLS: Cell<usize> = const { Cell::new(0) };
}

impl Launch {
    /// A job of `pes` PEs.
    pub fn new(pes: usize) -> Self {
        Self { pes, variables: Vec::new() }
    }

    /// Sets a variable in the environment of the PEs.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// See [`Shmem::run`].
    #[track_caller]
    pub fn run(self, body: impl FnOnce(&Shmem) -> Outcome) {
        let call = CALLS.replace(CALLS.get() + 1);
        if farside_bootstrap::rank_hint().is_none() {
            if let Err(cause) = self.start(call) {
                panic!("cannot start the PEs: {cause}");
            }
            return;
        }
        let Some(ticket) = Ticket::received() else { return Shmem::take_part(body) };
        if call >= ticket.call {
            ticket.sign().expect("the process that started the PEs is there");
            Shmem::take_part(body);
            std::process::exit(0);
        }
    }

    #[track_caller]
    fn start(self, call: usize) -> io::Result<()> {
        let size = NonZeroUsize::new(self.pes).ok_or(io::Error::other("a job needs at least 1"))?;
        let register = File::from(memfd_create(c"farside-run", MemfdFlags::CLOEXEC)?);
        let ticket = Ticket { call, starter: std::process::id(), register: register.as_raw_fd() };
        let mut job = Job::new(vec![std::env::current_exe()?.into()], size);
        job.variables = self.variables;
        job.variables.push(ticket.variable());
        if rustix::thread::gettid() == rustix::process::getpid() {
            job.command.extend(std::env::args_os().skip(1));
            let status = job.run()?;
            if status != 0 {
                std::process::exit(status.into());
            }
        } else {
            let (status, errors) = run_test(job)?;
            assert!(status == 0, "the job ended with status {status}\n{errors}");
            eprint!("{errors}");
        }
        if register.metadata()?.len() == 0 {
            return Err(io::Error::other(
                "they ended without reaching this call. Call Shmem::run from the main thread or a \
                 test's own, by a path that the program takes every time",
            ));
        }
        Ok(())
    }
}

/// Runs the current test in the PEs. Returns the job's status and standard error.
fn run_test(mut job: Job<'_>) -> io::Result<(u8, String)> {
    let thread = std::thread::current();
    let test = thread.name().ok_or(io::Error::other(
        "Shmem::run must be called from the main thread or a test's own",
    ))?;
    let options = [test, "--exact", "--include-ignored", "--nocapture", "--quiet"];
    job.command.extend(options.map(OsString::from));
    let ((output, stdout), (errors, stderr)) = (io::pipe()?, io::pipe()?);
    let pes = job.size.get();
    std::thread::scope(|threads| {
        // `println!` on a thread of the test is what the harness captures.
        threads.spawn(move || {
            let mut banners = [("", pes), ("running 1 test", pes)];
            for line in lines(output) {
                match banners.iter_mut().find(|(banner, left)| *banner == line && *left > 0) {
                    Some((_, left)) => *left -= 1,
                    None => println!("{line}"),
                }
            }
        });
        let errors = threads.spawn(|| lines(errors).map(|line| line + "\n").collect());
        // Several tests run at once, so none can have cores to itself.
        let status =
            Job { bind: false, stdout: stdout.as_fd(), stderr: stderr.as_fd(), ..job }.run();
        drop((stdout, stderr));
        Ok((status?, errors.join().expect("reading does not panic")))
    })
}

fn lines(pipe: PipeReader) -> impl Iterator<Item = String> {
    let lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
    lines.map(|line| String::from_utf8_lossy(&line).into_owned())
}

/// What a process tells the PEs that it starts.
struct Ticket {
    /// How many calls of `run` come before theirs.
    call: usize,
    starter: u32,
    /// The starter's file that they write to on reaching that call. Without it, PEs that never did
    /// would look like a job that succeeded.
    register: RawFd,
}

impl Ticket {
    const NAME: &str = "_FARSIDE_RUN";

    fn variable(&self) -> (OsString, OsString) {
        (Self::NAME.into(), format!("{},{},{}", self.call, self.starter, self.register).into())
    }

    /// Other programs that a PE launches inherit the variable, and it is not meant for them.
    fn received() -> Option<Self> {
        let text = std::env::var(Self::NAME).ok()?;
        let [call, starter, register] = text.split(',').collect::<Vec<_>>().try_into().ok()?;
        let program = |process| std::fs::read_link(format!("/proc/{process}/exe")).ok();
        (program(starter)? == program("self")?).then_some(Self {
            call: call.parse().ok()?,
            starter: starter.parse().ok()?,
            register: register.parse().ok()?,
        })
    }

    fn sign(&self) -> io::Result<()> {
        let path = format!("/proc/{}/fd/{}", self.starter, self.register);
        File::options().append(true).open(path)?.write_all(b".")
    }
}
