//! `farside ps` shows a job that was started without any setting, to its own user only.

use crate::program;
use farside_tests::{Run, have_root, tool};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

/// A job that is ended if the test fails.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// The lines of the job whose command has `mark` in it. Other tests' jobs are listed too.
fn listed(ps: &mut Command, mark: &Path) -> Option<String> {
    let listing = ps.arg("ps").run().succeeds().stdout;
    listing.split("\n\n").find(|job| job.contains(mark.to_str().unwrap())).map(str::to_owned)
}

/// The job's lines, once they have all of `words` in them.
pub fn await_listing(mark: &Path, words: &[&str]) -> String {
    let start = Instant::now();
    loop {
        let job = listed(&mut tool("farside"), mark).unwrap_or_default();
        if words.iter().all(|word| job.contains(word)) {
            return job;
        }
        assert!(start.elapsed().as_secs() < 30, "no {words:?} in\n{job}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn it_shows_what_each_pe_is_blocked_in() {
    let (faults, folder) = (program("faults", &[]), tempfile::tempdir().unwrap());
    let (mark, release) = (folder.path(), folder.path().join("go"));
    let mut job = faults.on(3);
    job.arg("held by PE 0").arg(&release).arg(mark).arg("\x1b[2J\n").env_remove("FARSIDE_CHECK");
    let mut job = Running(job.spawn().unwrap());

    let waits =
        ["PE 1: shmem_barrier_all, for ", "PE 2: shmem_long_wait_until(flag == 1), now 0, for "];
    let listing = await_listing(mark, &waits);
    assert!(listing.contains("3 of 3 PEs here") && listing.contains("PE 0: running"), "{listing}");
    assert!(listing.lines().count() == 4 && !listing.contains('\x1b'), "{listing}");

    if have_root() {
        let copy = faults.path().with_file_name("farside");
        Command::new("cp").arg(tool("farside").get_program()).arg(&copy).run().succeeds();
        assert_eq!(listed(Command::new(copy).uid(65534).gid(65534), mark), None);
    }

    std::fs::write(release, "").unwrap();
    assert!(job.0.wait().unwrap().success());
    assert_eq!(listed(&mut tool("farside"), mark), None);
}
