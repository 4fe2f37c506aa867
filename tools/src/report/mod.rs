//! `farside report`: one HTML page from the trace of a job.

mod page;
mod read;
mod summary;

use crate::{Failure, print};
use clap::{Arg, ArgMatches, Command, value_parser};
use farside_runtime::observe::status::printable;
use read::Trace;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use summary::Summary;

/// The subcommand's definition.
pub fn command() -> Command {
    let path = |name| Arg::new(name).value_parser(value_parser!(PathBuf));
    let file = |name| path(name).long(name).value_name("FILE");
    Command::new("report").about("Write an HTML page from a trace").args([
        path("folder").value_name("FOLDER").required(true).help("The job's FARSIDE_TRACE"),
        file("output").short('o').help("The page [default: FOLDER/report.html]"),
        file("merge").help("Also write the calls of all PEs as one file, for Perfetto"),
        Arg::new("job").long("job").value_name("ID").help("The job [default: the latest]"),
    ])
}

/// Writes the page, and prints its path.
pub fn run(arguments: &ArgMatches) -> Result<u8, Failure> {
    let folder: &PathBuf = arguments.get_one("folder").expect("it is required");
    let trace = Trace::find(folder, arguments.get_one::<String>("job").map(String::as_str))?;
    let output = arguments.get_one("output").cloned().unwrap_or_else(|| folder.join("report.html"));
    let merge = arguments.get_one::<PathBuf>("merge");
    for path in merge.into_iter().chain([&output]) {
        let identity = |path: &Path| path.metadata().ok().map(|about| (about.dev(), about.ino()));
        if trace.files.iter().any(|file| identity(&file.path) == identity(path)) {
            return Err(format!("{path:?} is part of the trace: choose another name").into());
        }
    }

    let summary = Summary::of(&trace);
    for note in &summary.notes {
        let _ = writeln!(io::stderr(), "farside: {}", printable(note));
    }
    if let Some(path) = merge {
        save(path, |out| merged(&trace, out))?;
    }
    save(&output, |out| out.write_all(page::render(&trace.header, &summary).as_bytes()))?;
    print(format!("{}\n", output.display()))
}

fn save(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let saved = File::create(path).map(BufWriter::new).and_then(|mut out| {
        fill(&mut out)?;
        out.flush()
    });
    saved.map_err(|cause| io::Error::other(format!("cannot write {path:?}: {cause}")))
}

/// All whole events as one array.
fn merged(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    let (mut lead, mut outcome) = ('[', Ok(()));
    for file in &trace.files {
        file.events(trace.header.pes, |_, text| {
            if outcome.is_ok() {
                outcome = writeln!(out, "{}{text}", std::mem::replace(&mut lead, ','));
            }
        });
    }
    outcome.and_then(|()| writeln!(out, "]"))
}
