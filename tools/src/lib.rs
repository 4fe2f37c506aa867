//! What Farside's commands have in common.

pub mod ps;
pub mod report;

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, ExitCode};

/// Farside's version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Why a command gives up: one line, and an exit status.
#[derive(Debug)]
pub struct Failure {
    message: String,
    status: u8,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, status: 2 }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self { message: error.to_string(), status: 1 }
    }
}

/// Runs `command` with the name that this program was called by, and reports its failure.
pub fn main(command: impl FnOnce(&str) -> Result<u8, Failure>) -> ExitCode {
    let called = std::env::args_os().next().unwrap_or_default();
    let name = Path::new(&called).file_name().unwrap_or_default().to_string_lossy();
    ExitCode::from(command(&name).unwrap_or_else(|Failure { message, status }| {
        let _ = io::stderr().write_all(format!("{name}: {message}\n").as_bytes());
        status
    }))
}

/// Prints `text` as a command's whole result. The reader may stop early.
pub fn print(text: impl AsRef<[u8]>) -> Result<u8, Failure> {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(0),
    }
}

/// Replaces this process with `command`, or fails as a shell would. `hint` ends the message.
pub fn execute(command: &mut Command, hint: &str) -> Failure {
    let error = std::os::unix::process::CommandExt::exec(command);
    let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
    Failure { message: format!("cannot run {:?}: {error}{hint}", command.get_program()), status }
}
