//! Reads the files that `farside_runtime::observe::trace` writes, line by line, so that damage
//! costs only the lines that it touches.

use farside_runtime::observe::trace::VERSION;
use serde::Deserialize;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

/// Longer than any command line with all its characters escaped.
const LONGEST_LINE: u64 = 64 << 20;
const MOST_PES: usize = 1 << 24;

/// What the first event says of the job.
#[derive(Clone, Deserialize)]
pub(super) struct Header {
    pub job: String,
    pub pes: usize,
    pub started: u64,
    pub host: String,
    pub command: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Event<'a> {
    pub name: &'a str,
    pub ph: char,
    #[serde(default)]
    pub ts: f64,
    #[serde(default)]
    pub dur: f64,
    pub args: Arguments,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Arguments {
    pub op: Option<Operation>,
    pub pe: usize,
    pub bytes: u64,
    pub wait: u64,
    pub calls: u64,
    pub ns: u64,
    pub transfers: u64,
    #[serde(rename = "for")]
    pub waiting_for: Option<String>,
    /// The PEs that collectives have brought data from, and the bytes.
    pub from: Vec<(usize, u64)>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Operation {
    Put,
    Get,
    Atomic,
    Send,
    Receive,
}

/// The file of one PE.
pub(super) struct PeFile {
    pub path: PathBuf,
    pub pe: usize,
}

/// The files of one job, by PE.
pub(super) struct Trace {
    pub header: Header,
    pub files: Vec<PeFile>,
    /// What was left out, and why.
    pub notes: Vec<String>,
}

impl Event<'_> {
    /// Whether a job of `pes` PEs could have written it.
    fn is_possible(&self, pes: usize) -> bool {
        let mut named = self.args.from.iter().map(|&(pe, _)| pe).chain([self.args.pe]);
        named.all(|pe| pe < pes) && self.ts.min(self.dur) >= 0.0
    }
}

/// A line without the array's punctuation, or the byte order mark that an editor may have added.
fn event_text(line: &[u8]) -> Option<&str> {
    Some(std::str::from_utf8(line).ok()?.trim().trim_start_matches(['\u{feff}', '[', ',']))
}

fn header(path: &Path) -> Result<(usize, Header), String> {
    let mut line = Vec::new();
    File::open(path)
        .and_then(|file| BufReader::new(file).take(LONGEST_LINE).read_until(b'\n', &mut line))
        .map_err(|cause| format!("cannot be read: {cause}"))?;
    let damaged = || "does not start as a Farside trace does, with one event a line".to_owned();
    let first = event_text(&line).and_then(|text| serde_json::from_str(text).ok());
    let first: serde_json::Value = first.ok_or_else(damaged)?;
    let version = first["args"]["version"].as_u64().filter(|_| first["name"] == "farside_trace");
    let version = version.ok_or_else(damaged)?;
    if !(1..=VERSION).contains(&version) {
        return Err(format!("has format version {version}, and this Farside reads 1 to {VERSION}"));
    }
    let header = Header::deserialize(&first["args"]).map_err(|_| damaged())?;
    let pe = first["pid"].as_u64().map(|pe| pe as usize);
    Ok((pe.filter(|&pe| pe < header.pes && header.pes <= MOST_PES).ok_or_else(damaged)?, header))
}

impl Trace {
    /// The job named `wanted`, or else the one that started last.
    pub fn find(folder: &Path, wanted: Option<&str>) -> Result<Self, String> {
        let entries = std::fs::read_dir(folder)
            .map_err(|cause| format!("cannot read the trace folder {folder:?}: {cause}"))?;
        let is_trace = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with("job-") && name.ends_with(".json") && path.is_file()
        };
        let paths: BTreeSet<_> =
            entries.flatten().map(|entry| entry.path()).filter(is_trace).collect();
        let (mut found, mut notes) = (Vec::new(), Vec::new());
        for path in paths {
            match header(&path) {
                Ok((pe, header)) => found.push((header, PeFile { path, pe })),
                Err(why) => notes.push(format!("{:?} {why}", path.file_name().unwrap_or_default())),
            }
        }
        let jobs: BTreeSet<_> = found.iter().map(|(header, _)| &*header.job).collect();
        let (count, jobs) = (jobs.len(), Vec::from_iter(jobs).join(", "));
        let chosen = found
            .iter()
            .filter(|(header, _)| {
                wanted.is_none_or(|id| id.trim().eq_ignore_ascii_case(&header.job))
            })
            .max_by_key(|(header, file)| (header.started, std::cmp::Reverse(file.pe)));
        let Some(header) = chosen.map(|(header, _)| header.clone()) else {
            return Err(match (wanted.filter(|_| count > 0), notes.first()) {
                (Some(id), _) => format!("{folder:?} has no job {id:?}, only {jobs:?}"),
                (None, Some(note)) => format!("{folder:?} has no trace to read: {note}"),
                (None, None) => {
                    format!("{folder:?} has no trace: run a job with FARSIDE_TRACE set to it")
                }
            });
        };
        if count > 1 && wanted.is_none() {
            notes.push(format!(
                "This is the latest of the folder's jobs; --job picks one of {jobs}"
            ));
        }
        found.retain(|(other, _)| (&other.job, other.pes) == (&header.job, header.pes));
        let mut files: Vec<_> = found.into_iter().map(|(_, file)| file).collect();
        // A copy, or the output of `--merge`, starts as a PE's own file does.
        let own_name = |pe| format!("job-{}-pe-{pe}.json", header.job);
        files.sort_by_key(|file| (file.pe, !file.path.ends_with(own_name(file.pe))));
        files.dedup_by_key(|file| file.pe);
        Ok(Self { header, files, notes })
    }
}

impl PeFile {
    /// Gives `visit` each whole event and its text, and returns the number of damaged lines.
    pub fn events(&self, pes: usize, mut visit: impl FnMut(&Event<'_>, &str)) -> usize {
        let Ok(mut file) = File::open(&self.path).map(BufReader::new) else { return 1 };
        let (mut line, mut damaged) = (Vec::new(), 0);
        loop {
            line.clear();
            match file.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line) {
                Ok(0) => return damaged,
                Ok(_) if matches!(line.trim_ascii(), b"]" | b"") => continue,
                Ok(_) => {}
                Err(_) => return damaged + 1,
            }
            let event =
                event_text(&line).and_then(|text| Some((serde_json::from_str(text).ok()?, text)));
            match event.filter(|(event, _): &(Event<'_>, _)| event.is_possible(pes)) {
                Some((event, text)) => visit(&event, text),
                None => damaged += 1,
            }
        }
    }
}
