//! Starts and ends what the settings ask for. The PEs talk through the launcher, so that none of it
//! shows in the counters.

use super::blocks::Tables;
use super::trace::{self, Header};
use super::{Counting, Wait, calls, deadlock, handles, stats, status, waits};
use crate::settings::Settings;
use crate::{Job, Result, error, warn};
use farside_bootstrap::Launcher;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::OnceLock;

/// The settings that all PEs must have or not have.
const SHARED: [&str; 3] = ["FARSIDE_CHECK", "FARSIDE_STATS", "FARSIDE_TRACE"];

fn switches(settings: &Settings) -> [u64; 3] {
    [settings.check, settings.stats, settings.trace.is_some()].map(u64::from)
}

/// What is observed of one job.
pub(crate) struct Session {
    threads_before: BTreeSet<i32>,
    running: OnceLock<(Option<Tables>, Option<Counting>)>,
}

impl Session {
    /// The part of init that comes before the launcher's first barrier.
    pub(crate) fn new(settings: &Settings, generation: u64) -> Result<Self> {
        let threads_before = if settings.check { deadlock::threads() } else { BTreeSet::new() };
        let launcher = Launcher::connect()?;
        let session = Self { threads_before, running: OnceLock::new() };
        status::open(0, launcher.rank(), launcher.size())?;
        waits::show_phase("init, until all PEs have come");
        if launcher.rank() == 0 {
            let [check, stats, trace] = switches(settings);
            let offer = [check, stats, trace, trace::unix_time()];
            launcher.put(&format!("observe-{generation}"), bytemuck::bytes_of(&offer))?;
        }
        Ok(session)
    }

    /// Collective. The last part of init.
    pub(crate) fn start(&self, job: &Job) -> Result {
        let (settings, pe, pes) = (job.settings(), job.rank(), job.size());
        let offer = job.launcher().get(0, &format!("observe-{}", job.generation()))?;
        let [theirs @ .., started]: [u64; 4] = bytemuck::pod_read_unaligned(&offer);
        if let Some(odd) = (0..SHARED.len()).find(|&at| switches(settings)[at] != theirs[at]) {
            let name = SHARED[odd];
            return Err(error!(Setting, "{name} must be on for all PEs or none, but PE 0 differs"));
        }
        let id = (job.plan().name() as u32).max(1);
        if let Some(folder) = &settings.trace {
            let failure = trace::open(folder, &Header { job: id, pe, pes, started }).err();
            let failure = failure.map_or_else(String::new, |cause| {
                format!("cannot write a trace in {folder:?}: {cause}; the job goes on without\n")
            });
            // One line is enough, and an earlier init has printed it.
            let failures = gather(job, "trace", &failure)?;
            if let Some((line, pes)) = by_line(&failures).first().filter(|_| job.generation() == 0)
            {
                warn("FARSIDE_TRACE", format_args!("{line} ({pes})"));
            }
            trace::mark("farside_begin", None);
        }
        if settings.check {
            deadlock::ignore_new_threads(&self.threads_before);
        }
        let tables = settings.check.then(|| Tables::new(job)).transpose()?;
        let counting = (settings.stats || settings.trace.is_some()).then(Counting::start);
        self.running.get_or_init(|| (tables, counting));
        status::open(id, pe, pes)
    }

    /// Collective. Wraps the part of finalize that waits for all PEs.
    pub(crate) fn finish(&self, job: &Job, wait_for_all: impl FnOnce() -> Result) -> Result {
        waits::show_phase("finalize or exit, until all PEs have come");
        trace::flush();
        let mut wait = Wait::default();
        wait.turn();
        wait_for_all()?;
        drop(wait);
        calls::end_call();
        trace::mark("farside_end", None);
        if job.settings().check {
            for (line, pes) in by_line(&gather(job, "leaks", &handles::leaks())?) {
                warn("FARSIDE_CHECK", format_args!("{line} ({pes})"));
            }
        }
        if job.settings().stats {
            let all = gather(job, "stats", &stats::own())?;
            if job.rank() == 0 {
                // A closed standard error is no reason to stop.
                let _ = std::io::stderr().write_all(stats::table(&all).as_bytes());
            }
        }
        status::close();
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        status::close();
    }
}

/// Collective. PE 0 gets the text of each PE, and the others nothing.
fn gather(job: &Job, topic: &str, text: &str) -> Result<Vec<String>> {
    let (launcher, key) = (job.launcher(), format!("{topic}-{}", job.generation()));
    launcher.put(&key, text.as_bytes())?;
    launcher.barrier()?;
    let get = |pe| Ok(String::from_utf8_lossy(&launcher.get(pe, &key)?).into_owned());
    let all = (0..if job.rank() == 0 { job.size() } else { 0 }).map(get).collect();
    launcher.barrier()?;
    all
}

/// Each distinct line of the PEs' texts, and who has it.
fn by_line(texts: &[String]) -> Vec<(&str, String)> {
    let mut lines = BTreeMap::<&str, (usize, usize)>::new();
    for (pe, text) in texts.iter().enumerate() {
        text.lines().for_each(|line| lines.entry(line).or_insert((pe, 0)).1 += 1);
    }
    let who = |(first, pes)| match pes {
        1 => format!("on PE {first}"),
        _ => format!("on PE {first} and {} more", pes - 1),
    };
    lines.into_iter().map(|(line, pes)| (line, who(pes))).collect()
}
