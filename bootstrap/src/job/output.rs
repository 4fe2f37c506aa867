//! Relays the PEs' output in whole lines.
//!
//! Each pipe's unfinished line is held until it ends or the pipe closes. Finished lines queue at a
//! sink, which is written only as far as it will go without blocking, so that a stalled reader
//! never keeps the supervisor from ending a job. If standard output and error are one file, they
//! share a queue.
//!
//! A prompt has no newline. So a terminal is also shown a line that has been unfinished for a
//! moment, and the only PE of a job has nothing held back.

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::FileType;
use rustix::io::Errno;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// With this many bytes queued, the PEs have to wait.
const BACKLOG: usize = 1 << 20;
/// How long an unfinished line is kept from a terminal.
const PROMPT_DELAY: Duration = Duration::from_millis(200);
/// Stands for the supervisor where a source's index is expected.
const SUPERVISOR: usize = usize::MAX;

pub struct Output<'a> {
    sinks: Vec<Sink<'a>>,
    /// PE `n` has sources `2n` and `2n + 1`.
    sources: Vec<Source>,
    tagged: bool,
    single: bool,
    scratch: Vec<u8>,
}

struct Sink<'a> {
    file: BorrowedFd<'a>,
    /// The most that one write takes without blocking, once the file is writable.
    step: usize,
    terminal: bool,
    queue: VecDeque<u8>,
    /// The source whose unfinished line ends what has been queued.
    unfinished: Option<usize>,
    failure: Option<Errno>,
}

struct Source {
    pipe: Option<OwnedFd>,
    sink: usize,
    held: Vec<u8>,
    /// When `held` is to be shown, finished or not.
    due: Option<Instant>,
}

impl<'a> Output<'a> {
    pub fn new(job: &super::Job<'a>) -> Self {
        let identity = |file| rustix::fs::fstat(file).map(|stat| (stat.st_dev, stat.st_ino));
        let mut sinks = vec![Sink::new(job.stdout)];
        if identity(job.stdout) != identity(job.stderr) {
            sinks.push(Sink::new(job.stderr));
        }
        let (tagged, single) = (job.tag_output, job.size.get() == 1);
        Self { sinks, sources: Vec::new(), tagged, single, scratch: vec![0; 64 << 10] }
    }

    /// Takes on the next PE's standard output and error.
    pub fn add(&mut self, pipes: [OwnedFd; 2]) {
        for (pipe, sink) in pipes.into_iter().zip([0, self.sinks.len() - 1]) {
            self.sources.push(Source { pipe: Some(pipe), sink, held: Vec::new(), due: None });
        }
    }

    /// The open pipes whose sink has room, or all open pipes if the job is `ending`.
    pub fn pipes(&self, ending: bool) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        // PEs that are being ended need room to flush, but must not fill the memory.
        let limit = if ending { 8 * BACKLOG } else { BACKLOG };
        self.sources.iter().enumerate().filter_map(move |(index, source)| {
            let room = self.sinks[source.sink].queue.len() < limit;
            Some((index, source.pipe.as_ref().filter(|_| room)?.as_fd()))
        })
    }

    /// The files for which output is queued.
    pub fn backlogged(&self) -> impl Iterator<Item = BorrowedFd<'a>> {
        self.sinks.iter().filter(|sink| !sink.queue.is_empty()).map(|sink| sink.file)
    }

    /// When [`write`](Self::write) has an unfinished line to show.
    pub fn deadline(&self) -> Option<Instant> {
        self.sources.iter().filter_map(|source| source.due).min()
    }

    /// The first error in writing. A reader that has gone away shows as `EPIPE`.
    pub fn failure(&self) -> Option<Errno> {
        self.sinks.iter().find_map(|sink| sink.failure)
    }

    /// Reads once from a source, and returns how many bytes came.
    pub fn read(&mut self, index: usize) -> usize {
        let source = &mut self.sources[index];
        let Some(pipe) = &source.pipe else { return 0 };
        let count = match rustix::io::read(pipe, &mut self.scratch) {
            Err(Errno::AGAIN | Errno::INTR) => return 0,
            result => result.unwrap_or(0),
        };
        let (bytes, before) = (&self.scratch[..count], source.held.len());
        source.held.extend_from_slice(bytes);
        if count == 0 {
            source.pipe = None;
        }
        if count == 0 || self.single {
            self.release(index, before + count);
        } else if let Some(newline) = bytes.iter().rposition(|&byte| byte == b'\n') {
            self.release(index, before + newline + 1);
        }
        let source = &mut self.sources[index];
        if self.sinks[source.sink].terminal && !source.held.is_empty() {
            source.due.get_or_insert_with(|| Instant::now() + PROMPT_DELAY);
        }
        count
    }

    /// Reads what is in the pipes of PE `rank` now.
    pub fn drain(&mut self, rank: usize) {
        for index in [2 * rank, 2 * rank + 1] {
            let pipe = self.sources[index].pipe.as_ref();
            let waiting = pipe.and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok()).unwrap_or(0);
            // One more read finds the end of a closed pipe.
            for _ in 0..=waiting.div_ceil(self.scratch.len() as u64) {
                self.read(index);
            }
        }
    }

    /// Queues all that the PEs have left, and closes their pipes.
    pub fn close(&mut self) {
        (0..self.sources.len() / 2).for_each(|rank| self.drain(rank));
        for index in 0..self.sources.len() {
            self.release(index, self.sources[index].held.len());
        }
        self.sources.clear();
    }

    /// Queues a line of the supervisor's for standard error.
    pub fn say(&mut self, line: &str) {
        let sink = self.sinks.last_mut().expect("there is a sink");
        sink.push(SUPERVISOR, "", format!("{line}\n").as_bytes());
    }

    /// Writes as much as the sinks take without blocking.
    pub fn write(&mut self) {
        for index in 0..self.sources.len() {
            if self.sources[index].due.is_some_and(|due| due <= Instant::now()) {
                self.release(index, self.sources[index].held.len());
            }
        }
        for (index, sink) in self.sinks.iter_mut().enumerate() {
            sink.write();
            if sink.failure == Some(Errno::PIPE) {
                // Let the PEs find out as they would in a pipeline of their own.
                let sources = self.sources.iter_mut().filter(|source| source.sink == index);
                sources.for_each(|source| source.pipe = None);
            }
        }
    }

    /// Moves the first `count` bytes that a source holds to its sink.
    fn release(&mut self, index: usize, count: usize) {
        let source = &mut self.sources[index];
        let tag = if self.tagged { format!("[{}] ", index / 2) } else { String::new() };
        self.sinks[source.sink].push(index, &tag, &source.held[..count]);
        source.held.drain(..count);
        source.due = None;
    }
}

impl<'a> Sink<'a> {
    fn new(file: BorrowedFd<'a>) -> Self {
        let kind = rustix::fs::fstat(file).map(|stat| FileType::from_raw_mode(stat.st_mode));
        let step = if kind == Ok(FileType::RegularFile) { BACKLOG } else { libc::PIPE_BUF };
        let terminal = rustix::termios::isatty(file);
        Self { file, step, terminal, queue: VecDeque::new(), unfinished: None, failure: None }
    }

    fn push(&mut self, source: usize, tag: &str, bytes: &[u8]) {
        if self.failure.is_some() {
            return;
        }
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.unfinished != Some(source) {
                self.queue.extend(self.unfinished.map(|_| b'\n'));
                self.queue.extend(tag.as_bytes());
            }
            self.queue.extend(line);
            self.unfinished = (!line.ends_with(b"\n")).then_some(source);
        }
    }

    fn write(&mut self) {
        // The file is shared with other processes, so it cannot be made nonblocking.
        let writable = |file| {
            let mut ready = [PollFd::from_borrowed_fd(file, PollFlags::OUT)];
            rustix::event::poll(&mut ready, Some(&Timespec::default())) == Ok(1)
        };
        while !self.queue.is_empty() && writable(self.file) {
            let (front, _) = self.queue.as_slices();
            match rustix::io::write(self.file, &front[..front.len().min(self.step)]) {
                Ok(count) => drop(self.queue.drain(..count)),
                Err(Errno::AGAIN | Errno::INTR) => return,
                Err(error) => {
                    self.failure = Some(error);
                    self.queue.clear();
                }
            }
        }
    }
}
