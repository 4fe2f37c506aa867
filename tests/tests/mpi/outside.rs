//! Other projects' binaries and tests, on Farside.

use farside_tests::{Run, have, prefix, root, tool};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

fn on(ranks: usize, program: impl AsRef<Path>) -> Command {
    let mut job = tool("mpiexec");
    job.env("LD_LIBRARY_PATH", prefix().join("lib"))
        .args(["-n", &ranks.to_string()])
        .arg(program.as_ref());
    job
}

#[test]
fn debians_netpipe_checks_every_length() {
    if have("NPmpich2") {
        let folder = tempfile::tempdir().unwrap();
        let done = on(2, "NPmpich2")
            .args(["-i", "-n", "3", "-u", "1048576"])
            .current_dir(&folder)
            .run()
            .succeeds();
        assert!(
            done.stderr.matches("Integrity check passed").count() > 30
                && !done.stderr.contains("failed"),
            "{done}"
        );
    }
}

const MPI4PY: &str = "4.1.2";

/// A Python with the mpi4py wheel, and that release's tests in `test`. It is kept for the next run.
static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = root().join(format!("build/mpi4py-{MPI4PY}"));
    let script =
        "python3 -m venv . && bin/pip install --quiet --only-binary :all: numpy mpi4py==$0 &&
        bin/pip download --quiet --no-deps --no-binary mpi4py mpi4py==$0 &&
        tar -xzf mpi4py-$0.tar.gz --strip-components=1 mpi4py-$0/test";
    let exceptions = folder.join("test/test_exceptions.py");
    if !exceptions.exists() {
        fs::create_dir_all(&folder).unwrap();
        Command::new("sh")
            .args(["-c", script, MPI4PY])
            .current_dir(&folder)
            .run_within(300)
            .succeeds();
        // It skips sessions where their symbols are missing, and here they raise an error instead.
        let text = fs::read_to_string(&exceptions).unwrap();
        fs::write(
            &exceptions,
            text.replace("\nexcept NotImplementedError:", "\nexcept Exception:"),
        )
        .unwrap();
    }
    folder
});

/// Runs the test modules whose names match `modules`, except the tests of what is not supported.
pub fn mpi4py_passes(ranks: usize, modules: &str, at_least: usize) {
    if !have("python3") {
        return;
    }
    let mut job = on(ranks, PYTHON.join("bin/python"));
    job.arg(PYTHON.join("test/main.py")).args(["-q", "-i", &format!("test_({modules})\\.py")]);
    // Each test runs on every kind of array that it may use, and one kind at a time is enough.
    job.arg(if ranks < 3 { "--no-array" } else { "--no-numpy" });
    for unsupported in ["File", "Session", "testSafeFreeCreated"] {
        job.args(["-x", unsupported]);
    }
    let done = job.run_within(300).succeeds();
    let counts = done
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("Ran ")?.split(' ').next()?.parse().ok());
    assert_eq!(counts.filter(|&count: &usize| count >= at_least).count(), ranks, "{done}");
}

const COMMUNICATION: &str =
    "cco_.*|comm.*|group|msgzero|p2p_(buf|obj)(_matched)?|request|util_pkl5";

#[test]
fn mpi4py_communicates_on_two_ranks() {
    mpi4py_passes(2, COMMUNICATION, 1000);
}

#[test]
fn mpi4py_communicates_on_three_ranks() {
    mpi4py_passes(3, COMMUNICATION, 1000);
}

#[test]
fn mpi4py_passes_its_local_tests() {
    let modules = "address|attributes|datatype|environ|errhandler|errorcode|exceptions|grequest|handle|info|\
                   mpimem|msgspec|objmodel|op|pack|status|threads";
    mpi4py_passes(1, modules, 300);
}

#[test]
fn mpi4py_uses_windows() {
    mpi4py_passes(2, "rma|rma_nb|win", 150);
    mpi4py_passes(3, "rma|rma_nb|win|util_sync", 220);
}
