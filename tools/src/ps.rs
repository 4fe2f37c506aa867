//! `farside ps`: the user's jobs on this machine, and what each PE is blocked in.

use crate::{Failure, print};
use farside_runtime::observe::status::{self, Process};
use std::fmt::Write;

/// The subcommand's definition.
pub fn command() -> clap::Command {
    clap::Command::new("ps").about("List your jobs on this machine, and what each PE waits for")
}

/// Prints the list.
pub fn run() -> Result<u8, Failure> {
    let mut all = status::processes()?;
    // Until init has ended a job has no number, and its PEs are known by their likeness.
    let job = |pe: &Process| (pe.job, pe.pes, (pe.job == 0).then(|| pe.command.clone()));
    all.sort_by_key(|pe| (job(pe), pe.pe));
    let jobs: Vec<_> = all.chunk_by(|a, b| job(a) == job(b)).map(describe).collect();
    print(if jobs.is_empty() { "No jobs of yours run here.\n".to_owned() } else { jobs.join("\n") })
}

fn describe(pes: &[Process]) -> String {
    let Process { job, pes: size, age, command, .. } = &pes[0];
    let name = if *job == 0 { "Starting job".to_owned() } else { format!("Job {job:08x}") };
    let (here, age, command) = (pes.len(), age.as_secs(), command.join(" "));
    let mut text = format!("{name}, {here} of {size} PEs here, up {age} s: {command}\n");
    for Process { pe, pid, stopped, waits, .. } in pes {
        let mut states: Vec<_> = waits.iter().map(ToString::to_string).collect();
        if *stopped {
            states.insert(0, "stopped".to_owned());
        }
        let state = if states.is_empty() { "running".to_owned() } else { states.join("; ") };
        let _ = writeln!(text, "  pid {pid:<7} PE {pe}: {state}");
    }
    text
}
