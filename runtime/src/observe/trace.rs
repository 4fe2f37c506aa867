//! Writes a PE's calls to a file in the JSON form of the Trace Event Format, which Perfetto opens.
//!
//! The file is an array with one event on each line. Every write ends with the closing bracket and
//! starts over the last one, so the file is whole however the job ends. Version 1 has these events,
//! in which `pid` is the PE and times are microseconds from the job's start:
//!
//! | `ph` | `name` | `args` |
//! |---|---|---|
//! | `M` | `farside_trace`, first | `version`, `job`, `pes`, `started` (Unix ns), `host`, `command` |
//! | `M` | `process_name`, `process_sort_index` | for viewers |
//! | `M` | `farside_collectives` | `from`: `[pe, bytes]` pairs, received since the last such event |
//! | `X` | the routine | `wait` (ns); for a transfer `op`, `pe`, `bytes` |
//! | `i` | the routine | sums: `calls`, `ns`, `wait`; and `op`, `pe`, `bytes`, `transfers` |
//! | `i` | `farside_begin`, `farside_end` | none: init has ended, finalize has ended |
//! | `i` | `farside_waiting` | `for`: what a long wait is for |
//!
//! A sum stands for a call's second and later transfers, and for all calls once there have been
//! `SINGLE_CALLS`. Its transfers are of one size class, that is, their sizes have one `ilog2`.

use super::{Flow, board, lock, now, thread_id};
use farside_transports::shm::MemoryFile;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The version of the stored format.
pub const VERSION: u64 = 1;
/// How many of a PE's calls get an event of their own.
const SINGLE_CALLS: u64 = 500_000;

const BUFFER: usize = 64 << 10;
/// Room that is kept for the next event, so that the buffer seldom has to grow.
const USUAL_LINE: usize = 1024;
/// How long an event stays in the buffer while calls go on, and how long a sum grows.
const EVENT_AGE: u64 = 1_000_000;
const SUM_AGE: u64 = 1_000_000_000;
const MOST_SUMS: usize = 16 << 10;
const TAIL: &[u8] = b"]\n";

/// One call, one further transfer of a call, or a sum of them.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub(super) name: &'static str,
    pub(super) start: u64,
    pub(super) calls: u64,
    pub(super) nanoseconds: u64,
    pub(super) waited: u64,
    pub(super) route: Option<(Flow, usize)>,
    pub(super) transfers: u64,
    pub(super) bytes: u64,
}

impl Record {
    pub(super) fn call(name: &'static str, start: u64) -> Self {
        let (nanoseconds, waited, transfers, bytes) = Default::default();
        Self { name, start, calls: 1, nanoseconds, waited, route: None, transfers, bytes }
    }
}

/// What is summed together: a routine, a route and a size class.
type Class = (&'static str, Option<(Flow, usize)>, Option<u32>);

struct Writer {
    path: PathBuf,
    file: File,
    pe: usize,
    /// The job's start on this machine's clock.
    origin: u64,
    /// Where the closing bracket is.
    end: u64,
    buffer: Vec<u8>,
    written_at: u64,
    singles: u64,
    sums: BTreeMap<Class, Record>,
    /// By PE, the bytes that collectives have brought from it and that are not written yet.
    received: Vec<u64>,
    received_written_at: u64,
}

static WRITER: Mutex<Option<Writer>> = Mutex::new(None);
static OPEN: AtomicBool = AtomicBool::new(false);

/// The event that a file starts with.
pub(super) struct Header {
    pub(super) job: u32,
    pub(super) pe: usize,
    pub(super) pes: usize,
    pub(super) started: u64,
}

/// Starts this process's file, unless an earlier init has. It never replaces another file.
pub(super) fn open(folder: &Path, header: &Header) -> io::Result<()> {
    let mut slot = lock(&WRITER);
    if slot.is_some() {
        return Ok(());
    }
    let &Header { job, pe, pes, started } = header;
    std::fs::create_dir_all(folder)?;
    let path = folder.join(format!("job-{job:08x}-pe-{pe}.json"));
    // The copy's number is above those of the standard streams, which the program may have closed.
    let file = File::create_new(&path)?.try_clone()?;
    let command: Vec<_> = std::env::args_os().map(|word| quoted(&word.to_string_lossy())).collect();
    let (command, host) =
        (command.join(","), quoted(&rustix::system::uname().nodename().to_string_lossy()));
    let about = format!(
        r#""version":{VERSION},"job":"{job:08x}","pes":{pes},"started":{started},"host":{host},"command":[{command}]"#
    );
    let mut buffer = Vec::with_capacity(BUFFER);
    for (lead, name, args) in [
        ('[', "farside_trace", about),
        (',', "process_name", format!(r#""name":"PE {pe}""#)),
        (',', "process_sort_index", format!(r#""sort_index":{pe}"#)),
    ] {
        writeln!(buffer, r#"{lead}{{"name":"{name}","ph":"M","pid":{pe},"args":{{{args}}}}}"#)?;
    }
    let mut writer = Writer {
        path,
        file,
        pe,
        origin: now().saturating_sub(unix_time().saturating_sub(started)),
        end: 0,
        buffer,
        written_at: 0,
        singles: 0,
        sums: BTreeMap::new(),
        received: vec![0; pes],
        received_written_at: now(),
    };
    writer.write().inspect_err(|_| _ = std::fs::remove_file(&writer.path))?;
    *slot = Some(writer);
    OPEN.store(true, Relaxed);
    Ok(())
}

/// A JSON string. Linking `serde_json` would change type inference in the programs that use Farside.
fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' | ..' ' => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// Nanoseconds on the clock that machines share.
pub(super) fn unix_time() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

/// A failure ends the trace and not the job. A node's PEs share a disk, so one of them says so.
fn with_writer(work: impl FnOnce(&mut Writer) -> io::Result<()>) {
    if !OPEN.load(Relaxed) {
        return;
    }
    let mut slot = lock(&WRITER);
    let Some(Err(cause)) = slot.as_mut().filter(|_| OPEN.load(Relaxed)).map(work) else { return };
    OPEN.store(false, Relaxed);
    if let Some(Writer { path, .. }) = slot.as_ref().filter(|_| board::first_trace_failure()) {
        let cause = format_args!("cannot write {path:?}: {cause}; the trace ends here");
        crate::warn("FARSIDE_TRACE", cause);
    }
}

pub(super) fn record(record: &Record) {
    with_writer(|writer| writer.record(record));
}

/// See [`observe::collective`](super::collective).
#[cold]
#[inline(never)]
pub(super) fn collective<I: IntoIterator<Item = (usize, usize)>>(shares: impl FnOnce() -> I) {
    with_writer(|writer| {
        shares().into_iter().for_each(|(pe, bytes)| writer.received[pe] += bytes as u64);
        // The event is as long as the job is large, so it is written seldom.
        let due = writer.written_at.saturating_sub(writer.received_written_at) >= SUM_AGE;
        if due { writer.received() } else { Ok(()) }
    });
}

/// Adds an event without a length, and writes all so far.
pub(super) fn mark(name: &str, waiting_for: Option<&str>) {
    with_writer(|writer| {
        writer.received()?;
        writer.sums()?;
        writer.event(name, 'i', now())?;
        let args =
            waiting_for.map_or_else(String::new, |text| format!(r#""for":{}"#, quoted(text)));
        writeln!(writer.buffer, r#""args":{{{args}}}}}"#)?;
        writer.write()
    });
}

/// Writes all so far, because the process may soon end.
pub(crate) fn flush() {
    // The writer itself may be what has panicked, with its lock held.
    if !std::thread::panicking() || WRITER.try_lock().is_ok() {
        with_writer(Writer::received);
        flush_calls();
    }
}

/// Writes the calls so far, because this PE is about to sleep and may be ended meanwhile.
pub(super) fn flush_calls() {
    with_writer(|writer| writer.sums().and_then(|()| writer.write()));
}

struct Microseconds(u64);

impl std::fmt::Display for Microseconds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

thread_local! {
    static THREAD: i32 = thread_id();
}

impl Writer {
    fn record(&mut self, record: &Record) -> io::Result<()> {
        let age = (record.start + record.nanoseconds).saturating_sub(self.written_at);
        if self.singles < SINGLE_CALLS {
            self.singles += 1;
            self.line(record, record.calls == 1)?;
            return if age < EVENT_AGE { Ok(()) } else { self.write() };
        }
        let class = (record.name, record.route, record.bytes.checked_ilog2());
        let add = |sum: &mut Record| {
            sum.calls += record.calls;
            sum.nanoseconds += record.nanoseconds;
            sum.waited += record.waited;
            sum.transfers += record.transfers;
            sum.bytes += record.bytes;
        };
        self.sums.entry(class).and_modify(add).or_insert(*record);
        if age < SUM_AGE && self.sums.len() < MOST_SUMS {
            return Ok(());
        }
        self.sums()?;
        self.write()
    }

    /// Moves the sums to the buffer.
    fn sums(&mut self) -> io::Result<()> {
        let (sums, start) = (std::mem::take(&mut self.sums), now());
        sums.into_values().try_for_each(|sum| self.line(&Record { start, ..sum }, false))
    }

    /// Moves what collectives have brought from other PEs to the buffer.
    fn received(&mut self) -> io::Result<()> {
        self.received_written_at = self.written_at;
        let shares = self.received.iter_mut().map(std::mem::take).enumerate();
        let shares = shares.filter(|&(pe, bytes)| pe != self.pe && bytes > 0);
        let shares: Vec<_> = shares.map(|(pe, bytes)| format!("[{pe},{bytes}]")).collect();
        if shares.is_empty() {
            return Ok(());
        }
        self.event("farside_collectives", 'M', now())?;
        writeln!(self.buffer, r#""args":{{"from":[{}]}}}}"#, shares.join(","))
    }

    /// Starts a line. Routines' names need no escapes.
    fn event(&mut self, name: &str, phase: char, at: u64) -> io::Result<()> {
        if self.buffer.len() >= BUFFER - USUAL_LINE {
            self.write()?;
        }
        let (pe, at) = (self.pe, Microseconds(at.saturating_sub(self.origin)));
        let thread = THREAD.with(|&thread| thread);
        write!(
            self.buffer,
            r#",{{"name":"{name}","ph":"{phase}","pid":{pe},"tid":{thread},"ts":{at},"#
        )
    }

    fn line(&mut self, record: &Record, single: bool) -> io::Result<()> {
        let &Record { name, start, calls, nanoseconds, waited, route, transfers, bytes } = record;
        self.event(name, if single { 'X' } else { 'i' }, start)?;
        let out = &mut self.buffer;
        if single {
            write!(out, r#""dur":{},"args":{{"#, Microseconds(nanoseconds))?;
        } else {
            write!(out, r#""args":{{"calls":{calls},"ns":{nanoseconds},"transfers":{transfers},"#)?;
        }
        if let Some((flow, pe)) = route {
            write!(out, r#""op":"{}","pe":{pe},"bytes":{bytes},"#, flow.row().0)?;
        }
        writeln!(out, r#""wait":{waited}}}}}"#)
    }

    fn write(&mut self) -> io::Result<()> {
        let len = self.buffer.len() as u64;
        self.written_at = now();
        if len == 0 {
            return Ok(());
        }
        self.buffer.extend(TAIL);
        // Past the process's limit, a write raises SIGXFSZ.
        let outcome = if self.end + self.buffer.len() as u64 > MemoryFile::max_len() as u64 {
            Err(rustix::io::Errno::FBIG.into())
        } else {
            self.file.write_all_at(&self.buffer, self.end)
        };
        self.buffer.clear();
        match outcome {
            Ok(()) => self.end += len,
            // If the file cannot be made whole again, a reader still takes its whole lines.
            Err(_) => {
                _ = self
                    .file
                    .set_len(self.end)
                    .and_then(|()| self.file.write_all_at(TAIL, self.end))
            }
        }
        outcome
    }
}
