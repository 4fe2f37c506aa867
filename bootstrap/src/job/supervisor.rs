//! The supervisor's event loop, and its judgement of how a job ended.
//!
//! The first failure sets the job's status and is the only one reported. A job is wound up when a
//! PE that others may depend on fails, when the caller goes away, or when the last PE exits:
//!
//! 1. For [`LINGER`], processes may end by themselves. When all PEs reject their arguments, this
//!    lets PE 0 print its usage message.
//! 2. For [`FLUSH`], every descendant is sent the signal on which Farside programs flush and exit.
//! 3. Whatever is left is killed.
//!
//! It is over as soon as no descendant is left, so a job that ends well waits for nothing.

use super::output::Output;
use super::signals::{self, Received, Signals};
use super::spawn::{self, Program, Spawner};
use super::{Bindings, Job, descendants};
use crate::pmi::{self, Event, Lines, Server, Stage};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::Errno;
use rustix::process::{Pid, WaitStatus};
use std::ffi::c_int;
use std::io;
use std::time::{Duration, Instant};

const LINGER: Duration = Duration::from_millis(100);
/// Replaces [`LINGER`] once the user has signalled the job, whose handlers may be saving state.
const LINGER_SIGNALLED: Duration = Duration::from_secs(1);
const FLUSH: Duration = Duration::from_millis(300);
/// How long to wait for a killed process that is not a PE. It may belong to another user.
const KILL: Duration = Duration::from_secs(2);
/// A signal that follows another this closely is a copy: `timeout` sends two.
const ECHO: Duration = Duration::from_millis(100);
/// How long an interrupted job waits for a reader that takes none of its remaining output.
const STALL: Duration = Duration::from_millis(500);
/// How often signals are repeated.
const REPEAT: Duration = Duration::from_millis(10);

struct Pe {
    /// Absent once it has ended.
    process: Option<Pid>,
    socket: Option<OwnedFd>,
    requests: Lines,
}

struct Supervisor<'a> {
    job: &'a Job<'a>,
    /// The socket to the caller, until the caller closes it.
    caller: Option<BorrowedFd<'a>>,
    pes: Vec<Pe>,
    server: Server,
    output: Output<'a>,
    status: Option<u8>,
    /// The last signal that asked the job to end, and when it came.
    interrupt: Option<(c_int, Instant)>,
    ending: Option<Ending>,
}

#[derive(Clone, Copy)]
struct Ending {
    flush_from: Instant,
    next_signal: Instant,
}

/// What a ready descriptor stands for.
enum Ready {
    Caller,
    Socket(usize),
    Pipe(usize),
    /// Children and sinks, which are looked at after every wait.
    Other,
}

/// Runs `job` in the freshly forked supervisor, and returns its status.
pub fn supervise<'a>(job: &'a Job, program: &Program, caller: BorrowedFd<'a>) -> u8 {
    // Signals to the process group are for the caller and the PEs.
    signals::mask(libc::SIG_BLOCK, &signals::set(1..=libc::SIGRTMAX()));
    let mut supervisor = Supervisor {
        job,
        caller: Some(caller),
        pes: Vec::new(),
        server: Server::new(0),
        output: Output::new(job),
        status: None,
        interrupt: None,
        ending: None,
    };
    if let Err(error) = supervisor.start(program, caller).and_then(|ended| supervisor.run(&ended)) {
        supervisor.fail(1, &format!("cannot run the job: {error}"));
        descendants::kill_all();
    }
    supervisor.finish()
}

impl Supervisor<'_> {
    /// Starts the PEs, and returns the descriptor that tells when a child has ended.
    fn start(&mut self, program: &Program, caller: BorrowedFd) -> io::Result<Signals> {
        let (job, size) = (self.job, self.job.size.get());
        // SAFETY: this process never returns to the code that owns the other descriptors.
        unsafe { spawn::close_private_descriptors(&[caller, job.stdin, job.stdout, job.stderr]) }?;
        // With a name of its own, it survives whoever kills the launcher by name.
        rustix::thread::set_name(c"farside-job")?;
        descendants::adopt_orphans()?;
        signals::reset(libc::SIGCHLD);
        let ended = Signals::catch(&[libc::SIGCHLD])?;
        let mut spawner = Spawner::new(job, program)?;
        self.server = Server::new(size);

        let bindings = Bindings::new(size, job.bind)?;
        for rank in 0..size {
            if job.report_bindings {
                self.output.say(&format!("{}: {}", job.name, bindings.report(rank, rank)));
            }
            let pe = spawner.start(rank, &bindings)?;
            self.output.add(pe.pipes);
            let (process, socket) = (Some(pe.process), Some(pe.socket));
            self.pes.push(Pe { process, socket, requests: Lines::default() });
        }
        // The PEs stay in the caller's process group, and so keep its terminal. Leaving it lets
        // us clean up when the whole group is killed.
        rustix::process::setpgid(None, None)?;
        Ok(ended)
    }

    fn run(&mut self, ended: &Signals) -> io::Result<()> {
        loop {
            self.wait(Some(ended), self.ending.map(|ending| ending.next_signal))?;
            if ended.take().is_some() && !descendants::reap(|child, how| self.judge(child, how)) {
                return Ok(());
            }
            self.check_barrier();
            let all_ended = self.pes.iter().all(|pe| pe.process.is_none());
            if all_ended {
                self.wind_up();
            }
            let now = Instant::now();
            if let Some(ending) = self.ending.as_mut().filter(|ending| ending.next_signal <= now) {
                let late = now - ending.flush_from;
                if all_ended && late > FLUSH + KILL {
                    return Ok(());
                }
                let signal =
                    if late < FLUSH { crate::ending::flush_signal() } else { libc::SIGKILL };
                let mut processes = descendants::list();
                if processes.is_empty() {
                    processes.extend(self.pes.iter().filter_map(|pe| pe.process));
                }
                processes.into_iter().for_each(|process| descendants::signal(process, signal));
                ending.next_signal = Instant::now() + REPEAT;
            }
        }
    }

    /// Delivers the rest of the output, unless the job was interrupted and its reader is stuck.
    fn finish(mut self) -> u8 {
        self.pes.clear();
        self.output.close();
        loop {
            self.output.write();
            match self.output.failure() {
                None | Some(Errno::PIPE) => {}
                Some(error) => self.fail(1, &format!("cannot write the job's output: {error}")),
            }
            if self.output.backlogged().next().is_none() {
                return self.status.unwrap_or(0);
            }
            let impatient = self.caller.is_none() || self.interrupt.is_some();
            if !matches!(self.wait(None, impatient.then(|| Instant::now() + STALL)), Ok(true)) {
                return self.status.unwrap_or(1);
            }
        }
    }

    /// Sleeps until `deadline` or until descriptors are ready, and serves those.
    /// Returns whether there were any.
    fn wait(&mut self, ended: Option<&Signals>, deadline: Option<Instant>) -> io::Result<bool> {
        let sockets = self.pes.iter().enumerate();
        let sockets = sockets.filter_map(|(rank, pe)| Some((rank, pe.socket.as_ref()?.as_fd())));
        let pipes = self.output.pipes(self.ending.is_some());
        let inputs = (self.caller.map(|caller| (Ready::Caller, caller)).into_iter())
            .chain(ended.map(|ended| (Ready::Other, ended.as_fd())))
            .chain(pipes.map(|(index, pipe)| (Ready::Pipe(index), pipe)))
            .chain(sockets.map(|(rank, socket)| (Ready::Socket(rank), socket)))
            .map(|(meaning, file)| (meaning, PollFd::from_borrowed_fd(file, PollFlags::IN)));
        let sinks = self.output.backlogged();
        let sinks =
            sinks.map(|file| (Ready::Other, PollFd::from_borrowed_fd(file, PollFlags::OUT)));
        let (meanings, mut files): (Vec<_>, Vec<_>) = inputs.chain(sinks).unzip();

        let deadlines = [deadline, self.output.deadline()];
        let timeout = deadlines.into_iter().flatten().min().and_then(|deadline| {
            Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok()
        });
        let count =
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut files, timeout.as_ref()))?;

        let ready: Vec<_> = files.iter().map(|file| !file.revents().is_empty()).collect();
        for (meaning, _) in meanings.into_iter().zip(ready).filter(|(_, ready)| *ready) {
            match meaning {
                Ready::Caller => self.hear_caller(),
                Ready::Socket(rank) => _ = self.serve(rank),
                Ready::Pipe(index) => _ = self.output.read(index),
                Ready::Other => {}
            }
        }
        self.output.write();
        Ok(count > 0)
    }

    fn hear_caller(&mut self) {
        let mut byte = [0];
        if self.caller.is_none_or(|caller| rustix::io::read(caller, &mut byte) != Ok(1)) {
            self.caller = None;
            self.status.get_or_insert(1);
            return self.wind_up();
        }
        let Received { number, from_keyboard } = Received::from_byte(byte[0]);
        if matches!(number, libc::SIGHUP | libc::SIGINT | libc::SIGQUIT | libc::SIGTERM) {
            match self.interrupt.replace((number, Instant::now())) {
                Some((last, at)) if last == number && at.elapsed() < ECHO => return,
                // A debugger that runs as the only PE takes Ctrl-C as often as it is pressed.
                Some(_) if !from_keyboard || self.job.size.get() > 1 => {
                    self.interrupted(number);
                    self.wind_up();
                }
                _ => {}
            }
        }
        if !from_keyboard {
            let processes = self.pes.iter().filter_map(|pe| pe.process);
            processes.for_each(|process| descendants::signal(process, number));
        }
    }

    fn interrupted(&mut self, signal: c_int) {
        self.fail(128 + signal, &format!("the job was ended by {}", signals::describe(signal)));
    }

    /// Reads once from a PE's socket and answers it. Returns whether there may be more.
    fn serve(&mut self, rank: usize) -> bool {
        let pe = &mut self.pes[rank];
        let Some(socket) = &pe.socket else { return false };
        match pe.requests.fill(socket) {
            Ok(1..) => {}
            Err(Errno::AGAIN) => return false,
            Err(Errno::MSGSIZE) => self.reject(rank, "a line without end"),
            Ok(0) | Err(_) => pe.socket = None,
        }
        while let Some(line) = self.pes[rank].requests.take() {
            match self.server.handle(rank, &line) {
                Event::Nothing => {}
                Event::Reply(reply) => self.reply(rank, &reply),
                Event::Broadcast(reply) => (0..self.pes.len()).for_each(|to| self.reply(to, reply)),
                Event::Abort { status, message } => {
                    self.output.drain(rank);
                    self.conclude(status, message.as_deref());
                    self.wind_up();
                }
                Event::ExecFailed { errno } => {
                    let error = io::Error::from_raw_os_error(errno);
                    let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
                    self.fail(status, &format!("cannot run {:?}: {error}", self.job.command[0]));
                    self.wind_up();
                }
                Event::Malformed => self.reject(rank, &format!("{:?}", format!("{line:.80}"))),
            }
        }
        true
    }

    fn reply(&self, rank: usize, line: &str) {
        if let Some(socket) = &self.pes[rank].socket {
            // A PE that waits for its replies has room for them. A dead one is judged elsewhere.
            let _ = pmi::send(socket, line);
        }
    }

    fn reject(&mut self, rank: usize, what: &str) {
        self.pes[rank].socket = None;
        self.fail(
            1,
            &format!("PE {rank} sent {what} on PMI_FD, which is no PMI-1 request we serve"),
        );
        self.wind_up();
    }

    /// Decides what the end of a child means for the job.
    fn judge(&mut self, child: Pid, how: WaitStatus) {
        let Some(rank) = self.pes.iter().position(|pe| pe.process == Some(child)) else { return };
        self.pes[rank].process = None;
        while self.serve(rank) {}
        self.output.drain(rank);

        let stage = self.server.stage(rank);
        match (how.terminating_signal(), how.exit_status().unwrap_or(0)) {
            (Some(libc::SIGPIPE), _) if self.output.failure() == Some(Errno::PIPE) => {
                self.conclude(128 + libc::SIGPIPE, None);
            }
            (Some(signal), _) if self.interrupt.is_some_and(|(sent, _)| sent == signal) => {
                self.interrupted(signal);
            }
            (Some(signal), _) => {
                let cause = format!("PE {rank} was killed by {}", signals::describe(signal));
                self.fail(128 + signal, &cause);
            }
            (None, 0) if stage == Stage::Active => {
                self.fail(1, &format!("PE {rank} exited with status 0 without finalizing"));
            }
            (None, 0) => return,
            (None, status) => {
                self.fail(status, &format!("PE {rank} exited with status {status}"));
                if stage == Stage::Finalized {
                    return;
                }
            }
        }
        self.wind_up();
    }

    /// Ends the job if its PEs wait for one that has exited.
    fn check_barrier(&mut self) {
        let missed = |&rank: &usize| self.pes[rank].process.is_none() && self.server.awaits(rank);
        if let Some(rank) = (0..self.pes.len()).find(missed) {
            let when = match self.server.stage(rank) {
                Stage::Unknown => "without initializing",
                Stage::Active | Stage::Finalized => "early",
            };
            self.fail(1, &format!("PE {rank} exited {when}, and other PEs are waiting for it"));
            self.wind_up();
        }
    }

    fn fail(&mut self, status: i32, cause: &str) {
        self.conclude(status, Some(&format!("{}: {cause}", self.job.name)));
    }

    /// Sets the job's status and prints `line`, unless that has been done.
    fn conclude(&mut self, status: i32, line: Option<&str>) {
        if self.status.is_none() {
            // As `exit` does, but a failure must not turn into success.
            self.status = Some((status as u8).max(u8::from(status != 0)));
            line.inspect(|line| self.output.say(line));
        }
    }

    fn wind_up(&mut self) {
        let linger = if self.interrupt.is_some() { LINGER_SIGNALLED } else { LINGER };
        let flush_from = Instant::now() + linger;
        self.ending.get_or_insert(Ending { flush_from, next_signal: flush_from });
    }
}
