//! The launcher and the compiler wrappers, as users meet them.

mod clusters;
mod failures;
mod info;
mod options;
mod streams;
mod wrappers;

use farside_tests::{Outcome, Program, Run, prefix, tool};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

fn program() -> Program {
    Program::build("tests/programs/launch.c")
}

fn exit_handlers() -> Program {
    Program::build_with(&mut tool("oshc++"), "tests/programs/exit_handlers.cc", &[])
}

/// What that program prints if its handlers run to their end.
const FAREWELLS: &str = "buffered\nhandler\ndestructor\n";

fn oshrun(arguments: &[&str]) -> Command {
    let mut command = tool("oshrun");
    command.args(arguments);
    command
}

/// Puts the staged commands first on the command's `PATH`.
fn staged_first(command: &mut Command) -> &mut Command {
    let path = std::env::var_os("PATH").unwrap();
    let folders = [prefix().join("bin")].into_iter().chain(std::env::split_paths(&path));
    command.env("PATH", std::env::join_paths(folders).unwrap())
}

/// Runs a bash script in an empty folder, with `program` as `$PROGRAM`.
#[track_caller]
fn script(text: &str, program: Option<&Program>) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-o", "pipefail", "-c", text]).current_dir(&folder).stdin(Stdio::null());
    staged_first(&mut bash).envs(program.map(|program| ("PROGRAM", program.path()))).run()
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// What `launch.c` prints as it starts.
fn greetings(pes: usize) -> String {
    (0..pes).map(|pe| format!("PE {pe} of {pes}\n")).collect()
}

#[track_caller]
fn assert_lines(outcome: &Outcome, expected: &str) {
    assert_eq!(sorted(&outcome.stdout), sorted(expected), "{outcome}");
}

/// A job that runs while the test acts on it. A variable marks its processes.
struct Running {
    launcher: Child,
    mark: tempfile::TempDir,
}

impl Running {
    /// Returns once the job has printed `lines` lines.
    fn start(command: &mut Command, lines: usize) -> Self {
        let mark = tempfile::tempdir().unwrap();
        command.env("LAUNCH_TEST", mark.path()).stdin(Stdio::null());
        let launcher = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut job = Self { launcher, mark };
        let stdout = job.launcher.stdout.take().unwrap();
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(stdout).lines().try_for_each(|line| sender.send(line))
        });
        for _ in 0..lines {
            receiver.recv_timeout(Duration::from_secs(60)).expect("too little output").unwrap();
        }
        job
    }

    /// The ID and name of each of the job's processes.
    fn processes(&self) -> Vec<(String, String)> {
        let mark = format!("LAUNCH_TEST={}\0", self.mark.path().display());
        let marked = |folder: PathBuf| {
            let read = |name| {
                Some(String::from_utf8_lossy(&std::fs::read(folder.join(name)).ok()?).into_owned())
            };
            read("environ").filter(|environment| environment.contains(&mark))?;
            Some((folder.file_name()?.to_str()?.into(), read("comm")?.trim().into()))
        };
        std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| marked(entry.path()))
            .collect()
    }

    /// Signals the job's processes that have one of `names`, in that order.
    fn signal(&self, signal: &str, names: &[&str]) {
        let processes = self.processes();
        let named = |name| {
            processes.iter().filter(move |process| process.1 == name).map(|process| &process.0)
        };
        let ids: Vec<_> = names.iter().copied().flat_map(named).collect();
        assert!(!ids.is_empty(), "no {names:?} among {processes:?}");
        Command::new("kill").args(["-s", signal]).args(ids).run();
    }

    /// Waits until none of the job's processes is left. Returns the status and standard error.
    #[track_caller]
    fn ends(mut self) -> (Option<i32>, String) {
        let start = Instant::now();
        while !self.processes().is_empty() {
            assert!(start.elapsed().as_secs() < 20, "still running: {:?}", self.processes());
            std::thread::sleep(Duration::from_millis(10));
        }
        let stderr = std::io::read_to_string(self.launcher.stderr.take().unwrap()).unwrap();
        (self.launcher.wait().unwrap().code(), stderr)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        for (id, _) in self.processes() {
            let _ = Command::new("kill").args(["-s", "KILL", &id]).status();
        }
    }
}
