//! What another launcher starts on each node: `oshrun` again, which binds itself as it would a
//! local PE and then becomes the program.
//!
//! Its command line is [`OPTION`], `bind` or `free`, `report` or `quiet`, and the program's words,
//! each behind a `+` so that the launcher does not take `:` for the start of another program.

use crate::options::Options;
use farside_bootstrap::job::Bindings;
use farside_tools::{Failure, execute};
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

pub const OPTION: &str = "--become-pe";

/// Each launcher's variables for the rank in the job, the rank on the node, and the node's PEs.
const VARIABLES: [[&str; 3]; 2] = [
    ["PMI_RANK", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
    ["PMIX_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"],
];

/// The command that runs `program` through the stub.
pub fn wrap(options: &Options, program: &[OsString]) -> io::Result<Vec<OsString>> {
    let bind = if options.bind { "bind" } else { "free" };
    let report = if options.report_bindings { "report" } else { "quiet" };
    let mut words =
        vec![std::env::current_exe()?.into(), OPTION.into(), bind.into(), report.into()];
    words.extend(program.iter().map(|word| [OsStr::new("+"), word].into_iter().collect()));
    Ok(words)
}

pub fn run(arguments: &[OsString]) -> Result<u8, Failure> {
    let unwrap =
        |word: &OsString| Some(OsStr::from_bytes(word.as_bytes().strip_prefix(b"+")?).to_owned());
    let words: Vec<_> = arguments.iter().filter_map(unwrap).collect();
    let ([bind, report, ..], [program, rest @ ..]) = (arguments, &words[..]) else {
        return Err(format!("{OPTION} is for oshrun's own use").into());
    };
    let number = |name| std::env::var(name).ok()?.parse::<usize>().ok();
    let position = VARIABLES
        .into_iter()
        .find_map(|[rank, index, pes]| Some((number(rank)?, number(index)?, number(pes)?)));
    if let Some((rank, index, pes)) = position.filter(|(_, index, pes)| index < pes) {
        let bindings = Bindings::new(pes, bind == "bind")?;
        bindings.apply(index);
        if report == "report" {
            io::stderr()
                .write_all(format!("oshrun: {}\n", bindings.report(index, rank)).as_bytes())?;
        }
    }
    Err(execute(Command::new(program).args(rest), ""))
}
