//! Harness for the tests that build and run whole jobs.
//!
//! They use the tree that `make` stages in `build/stage`, exactly as a user would.

mod confine;
mod program;
mod route;
mod run;

pub use confine::{AS_NOBODY, Cgroup, after, through};
pub use program::{Program, assert_in_c};
pub use route::{LOOPBACK, Route, routes, transports};
pub use run::{Outcome, Run};

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The top of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("tests/ has a parent")
}

/// The staged installation.
pub fn prefix() -> PathBuf {
    let prefix = root().join("build/stage");
    assert!(prefix.exists(), "{} is missing: run `make` first", prefix.display());
    prefix
}

/// One of the staged commands.
pub fn tool(name: &str) -> Command {
    Command::new(prefix().join("bin").join(name))
}

/// Whether `program` is on `PATH`. If not, the test is recorded as skipped and should return.
#[must_use]
pub fn have(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    require(std::env::split_paths(&path).any(|dir| dir.join(program).exists()), program)
}

/// Whether this is root. If not, the test is recorded as skipped and should return.
#[must_use]
pub fn have_root() -> bool {
    use std::os::unix::fs::MetadataExt;
    require(std::fs::metadata("/proc/self").is_ok_and(|me| me.uid() == 0), "root")
}

/// Passes `present` through. Where it is false, records the test as skipped for want of `what`,
/// or fails it under `CI=true`.
#[must_use]
pub fn require(present: bool, what: &str) -> bool {
    if !present {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "this test needs {what}");
        let list = root().join("build/skipped");
        let mut list = std::fs::File::options().create(true).append(true).open(list).unwrap();
        let line = format!("{}: needs {what}\n", std::thread::current().name().unwrap_or("?"));
        list.write_all(line.as_bytes()).unwrap();
    }
    present
}
