//! What each PE tells `farside ps`.
//!
//! A PE keeps a few lines of text in a memfd of its own, which holds nothing else and goes with the
//! process. A reader finds it among `/proc/PID/fd`, which the kernel opens only to the same user.
//! The first line names the PE, each further one is a wait, and tabs part the fields.

use super::board::{Pages, Text};
use super::{lock, now};
use crate::Result;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

/// The number is the version of the text.
const LABEL: &std::ffi::CStr = c"farside-status-1";

/// The memory, and its first line.
static OWN: Mutex<Option<(Pages, String)>> = Mutex::new(None);

/// Starts to show this PE, or shows it under a new name.
pub(super) fn open(job: u32, pe: usize, pes: usize) -> Result {
    let mut own = lock(&OWN);
    let pages = own.take().map_or_else(|| Pages::new(LABEL, size_of::<Text>()), |own| Ok(own.0))?;
    *own = Some((pages, format!("{job}\t{pe}\t{pes}\t{}\t{}\n", std::process::id(), now())));
    drop(own);
    show("");
    Ok(())
}

pub(super) fn close() {
    *lock(&OWN) = None;
}

/// Replaces the waits, which are made by [`Blocked::line`].
pub(super) fn show(waits: &str) {
    if let Some((pages, name)) = &*lock(&OWN) {
        // SAFETY: the pages are as long as a text, which is all atomics.
        unsafe { &*pages.start().cast::<Text>() }.write(&(name.clone() + waits));
    }
}

/// A thread that has been waiting for a while.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocked {
    /// The routine, and what it waits for.
    pub what: String,
    /// The line of the program that made the call, or nothing.
    pub place: String,
    /// When the wait began.
    pub(super) since: u64,
}

impl Blocked {
    pub(super) fn line(&self) -> String {
        let [what, place] = [&self.what, &self.place].map(|text| printable(text));
        format!("{}\t{what}\t{place}\n", self.since)
    }

    pub(super) fn parse(line: &str) -> Option<Self> {
        let [since, what, place] = line.split('\t').collect::<Vec<_>>().try_into().ok()?;
        Some(Self { what: printable(what), place: printable(place), since: since.parse().ok()? })
    }
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, for {} s", self.what, age(self.since).as_secs())?;
        if self.place.is_empty() { Ok(()) } else { write!(f, ", at {}", self.place) }
    }
}

fn age(since: u64) -> Duration {
    Duration::from_nanos(now().saturating_sub(since))
}

/// `text` with nothing in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    text.chars().fold(String::new(), |mut shown, c| {
        if c.is_control() {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
        shown
    })
}

/// A PE that runs on this machine.
#[derive(Debug)]
pub struct Process {
    /// A number that all PEs of its job have, or 0 during init.
    pub job: u32,
    /// Its number in the job.
    pub pe: usize,
    /// The size of the job.
    pub pes: usize,
    /// Its process id.
    pub pid: u32,
    /// The time since its init.
    pub age: Duration,
    /// Whether a signal or a debugger has stopped it.
    pub stopped: bool,
    /// Its command line.
    pub command: Vec<String>,
    /// Its threads that are in a long wait.
    pub waits: Vec<Blocked>,
}

/// This user's PEs on this machine.
pub fn processes() -> std::io::Result<Vec<Process>> {
    let user = rustix::process::geteuid().as_raw();
    let own = std::fs::read_dir("/proc")?
        .flatten()
        .filter(|entry| entry.metadata().is_ok_and(|about| about.uid() == user));
    Ok(own
        .filter_map(|entry| read(&entry.path(), entry.file_name().to_str()?.parse().ok()?))
        .collect())
}

/// Any step fails if the process has just ended.
fn read(folder: &Path, pid: u32) -> Option<Process> {
    let label = format!("/memfd:{} (deleted)", LABEL.to_str().ok()?);
    let mut files = std::fs::read_dir(folder.join("fd")).ok()?.flatten().map(|entry| entry.path());
    let file = files.find(|file| file.read_link().is_ok_and(|link| link.as_os_str() == &*label))?;
    // The PE may be writing, so the text counts once it has been the same twice.
    let readings = || std::fs::read(&file).ok().zip(std::fs::read(&file).ok());
    let (bytes, _) = (0..10).filter_map(|_| readings()).find(|(first, second)| first == second)?;
    let text = String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?);
    let mut lines = text.lines();
    let name = lines.next()?.split('\t').map(|field| field.parse().ok());
    let [job, pe, pes, own_pid, since]: [u64; 5] =
        name.collect::<Option<Vec<_>>>()?.try_into().ok()?;

    let about = std::fs::read(folder.join("status")).ok()?;
    let about = String::from_utf8_lossy(&about);
    let field = |name| about.lines().find_map(|line| line.strip_prefix(name));
    // A forked child has the file too. In a container, a process knows itself by the last id.
    if field("NSpid:").or(field("Pid:"))?.split_whitespace().last()?.parse() != Ok(own_pid) {
        return None;
    }
    let command = std::fs::read(folder.join("cmdline")).ok()?;
    Some(Process {
        job: job as u32,
        pe: pe as usize,
        pes: pes as usize,
        pid,
        age: age(since),
        stopped: field("State:")?.trim_start().starts_with(['T', 't']),
        command: String::from_utf8_lossy(&command).split_terminator('\0').map(printable).collect(),
        waits: lines.filter_map(Blocked::parse).collect(),
    })
}
