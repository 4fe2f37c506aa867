//! Finds that no PE of a job on one node can ever go on.
//!
//! A PE is *stuck* while each of its threads is in a long wait of the library, or sleeps until
//! another thread wakes it. Its board then holds an *epoch*, which changes whenever anything
//! happens in the PE, and the number of *looks* that every waiting thread has taken in that epoch.
//! Otherwise the word is 0. There is a deadlock once all PEs have been seen stuck, and each has
//! then taken [`LOOKS`] more looks in the same epoch: all have tested their conditions again after
//! the last thing happened. A PE that is stopped or starved takes no looks, and raises no alarm.

use super::board::Board;
use super::lock;
use super::status::Blocked;
use super::waits::Published;
use crate::Job;
use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

/// Two seconds' worth.
const LOOKS: u64 = 10;

struct Detector {
    epoch: u32,
    /// What the threads that are not in the library were last seen to have done.
    others: Option<String>,
    /// The threads that init started, in this library and in those that it uses.
    helpers: BTreeSet<i32>,
    /// Each PE's word when all were first seen stuck, or `None` if it had finalized.
    seen: Vec<Option<u64>>,
}

static DETECTOR: Mutex<Detector> =
    Mutex::new(Detector { epoch: 0, others: None, helpers: BTreeSet::new(), seen: Vec::new() });

pub(super) fn threads() -> BTreeSet<i32> {
    crate::memory::threads::tasks().into_iter().flatten().collect()
}

/// Takes the threads that have started since `before` as not the program's.
pub(super) fn ignore_new_threads(before: &BTreeSet<i32>) {
    lock(&DETECTOR).helpers.extend(threads().difference(before));
}

/// Text that stays the same while the program's other threads do nothing, or `None` if one of them
/// may go on by itself.
fn idle_threads(waiting: &Published, helpers: &BTreeSet<i32>) -> Option<String> {
    let (mut history, all) = (String::new(), threads());
    for thread in all.iter().filter(|id| !waiting.contains_key(id) && !helpers.contains(id)) {
        let read = |file| std::fs::read_to_string(format!("/proc/self/task/{thread}/{file}")).ok();
        if *thread as u32 != std::process::id() && read("comm")? == "farside\n" {
            continue;
        }
        // The call's number and arguments, of which a futex's fourth is its time limit.
        let call = read("syscall")?;
        let call: Vec<_> = call.split(' ').collect();
        if call[0].parse() != Ok(libc::SYS_futex) || call.get(4) != Some(&"0x0") {
            return None;
        }
        history.extend(read("status")?.lines().filter(|line| line.contains("ctxt_switches")));
    }
    (!all.is_empty()).then_some(history)
}

/// Publishes this PE's waits, of which one has `changed` or has taken a look, and ends the job if it
/// is in a deadlock.
pub(super) fn update(waiting: &Published, lines: &str, changed: bool) {
    // Another node may always end a wait.
    let Some(job) = Job::current().ok().filter(|job| !job.plan().spans_nodes()) else { return };
    let (board, mut detector) = (Board::of(job, job.rank()), lock(&DETECTOR));
    let looks = waiting.values().map(|&(_, looks)| looks).min();
    let others = looks.and_then(|_| idle_threads(waiting, &detector.helpers));
    if changed || others != detector.others {
        detector.epoch = detector.epoch.checked_add(1).unwrap_or(1);
    }
    let stuck = looks.filter(|_| others.is_some());
    detector.others = others;
    board.waits.write(lines);
    let word = stuck.map_or(0, |looks| u64::from(detector.epoch) << 32 | u64::from(looks));
    board.stuck.store(word, SeqCst);

    let word_of = |pe| (!job.is_leaving(pe)).then(|| Board::of(job, pe).stuck.load(SeqCst));
    let words: Vec<_> = (0..job.size()).map(word_of).collect();
    let epochs = |words: &[Option<u64>]| -> Vec<_> {
        words.iter().map(|word| word.map(|word| word >> 32)).collect()
    };
    if words.contains(&Some(0)) || epochs(&words) != epochs(&detector.seen) {
        detector.seen = words;
        return;
    }
    let mut live = words.iter().flatten().zip(detector.seen.iter().flatten()).peekable();
    if live.peek().is_some()
        && live.all(|(now, then)| *now >= then + LOOKS)
        && !Board::of(job, 0).deadlock_reported.swap(true, SeqCst)
    {
        crate::error::end_job("FARSIDE_CHECK", &report(job));
    }
}

/// One line for each run of PEs that wait alike.
fn report(job: &Job) -> String {
    let state = |pe| {
        let waits = Board::of(job, pe).waits.read();
        let waits = waits.lines().filter_map(Blocked::parse).map(|wait| match &*wait.place {
            "" => wait.what,
            place => format!("{}, at {place}", wait.what),
        });
        let waits = waits.collect::<Vec<_>>().join("; ");
        (pe, if job.is_leaving(pe) { "has finalized or exited".to_owned() } else { waits })
    };
    let states: Vec<_> = (0..job.size()).map(state).collect();
    let mut text = "deadlock: every PE waits, and none can go on".to_owned();
    for run in states.chunk_by(|a, b| a.1 == b.1) {
        let _ = match run {
            [(first, state), .., (last, _)] => write!(text, "\n  PEs {first} to {last}: {state}"),
            _ => write!(text, "\n  PE {}: {}", run[0].0, run[0].1),
        };
    }
    text
}
