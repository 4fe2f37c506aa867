//! Runs a command under a time limit.

use std::io::{Read, Seek};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::{Duration, Instant};

/// What a finished command did.
#[derive(Debug)]
pub struct Outcome {
    /// The command line and its settings, for messages.
    pub command: String,
    /// The exit status, or 128 plus the fatal signal.
    pub status: i32,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
    /// Time from start to exit.
    pub elapsed: Duration,
}

impl Outcome {
    /// Asserts status 0.
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// Asserts the exit status.
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert!(self.status == status, "expected status {status}\n{self}");
        self
    }

    /// Asserts a failure whose standard error is one line with all of `words` in it.
    #[track_caller]
    pub fn fails_with(self, words: &[&str]) -> Self {
        let named = words.iter().all(|word| self.stderr.contains(word));
        let one_line = self.stderr.lines().count() == 1;
        assert!(self.status != 0 && named && one_line, "expected one line with {words:?}\n{self}");
        self
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { command, status, stdout, stderr, .. } = self;
        write!(f, "{command}\nstatus {status}\n-- stdout\n{stdout}-- stderr\n{stderr}")
    }
}

/// Running a [`Command`] to its end. The test fails if the limit passes first.
pub trait Run {
    /// Runs with a limit of `seconds`.
    fn run_within(&mut self, seconds: u64) -> Outcome;

    /// Runs with a limit of two minutes.
    #[track_caller]
    fn run(&mut self) -> Outcome {
        self.run_within(120)
    }
}

impl Run for Command {
    #[track_caller]
    fn run_within(&mut self, seconds: u64) -> Outcome {
        let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
        self.stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap());
        let start = Instant::now();
        let mut child = self.spawn().unwrap_or_else(|error| panic!("{self:?}: {error}"));
        let mut late = false;
        let status = loop {
            if let Some(status) = child.try_wait().unwrap() {
                break status;
            }
            if start.elapsed().as_secs() >= seconds {
                late = true;
                child.kill().unwrap();
            }
            std::thread::sleep(Duration::from_millis(2));
        };
        let elapsed = start.elapsed();
        let [stdout, stderr] = files.map(|mut file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let status = status.code().unwrap_or_else(|| 128 + status.signal().unwrap());
        let outcome = Outcome { command: format!("{self:?}"), status, stdout, stderr, elapsed };
        assert!(!late, "no end after {seconds} s\n{outcome}");
        outcome
    }
}
