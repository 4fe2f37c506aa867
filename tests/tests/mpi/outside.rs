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
        tar -xzf mpi4py-$0.tar.gz --strip-components=1 mpi4py-$0/test && touch complete";
    if !folder.join("complete").exists() {
        fs::create_dir_all(&folder).unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", script, MPI4PY]).current_dir(&folder).run_within(300).succeeds();
    }
    folder
});

/// Starts mpi4py's own runner. Two modules end by trying a session or a file, and expect a library
/// without those to lack the symbols. They are loaded first, so that the error does not lose the
/// tests that they have defined by then.
const RUNNER: &str = "
import importlib.util, sys, main
from mpi4py import MPI
for name in 'test_exceptions', 'test_subclass':
    spec = importlib.util.find_spec(name)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except MPI.Exception as error:
        assert error.error_class == MPI.ERR_UNSUPPORTED_OPERATION
main.main(module=None)
";

/// The modules on files, spawning and connecting, sessions and partitioned communication.
const UNSUPPORTED_MODULES: &str = "file|io|spawn|dynproc|session|p2p_buf_part";

/// The tests in other modules that open a file or a session.
const UNSUPPORTED_TESTS: [&str; 8] = [
    "test_errhandler.TestErrhandlerFile.*",
    "test_errhandler.TestErrhandlerSession.*",
    "test_exceptions.TestExcSession.*",
    "test_exceptions.TestExcSessionNull.*",
    "test_handle.TestHandleFile.*",
    "test_handle.TestHandleSession.*",
    "test_objmodel.TestObjModel.testSafeFreeCreated",
    "test_subclass.TestMyFile.*",
];

/// Runs the modules that match `only` and not `except`, which have `at_least` so many tests.
fn mpi4py_passes(ranks: usize, only: &str, except: &[&str], at_least: usize) {
    if !have("python3") {
        return;
    }
    let mut job = on(ranks, PYTHON.join("bin/python"));
    job.current_dir(PYTHON.join("test")).args(["-B", "-c", RUNNER, "-q", "--no-builddir"]);
    job.args(["-i", &format!("^test_({only})\\.py")]);
    for modules in except.iter().chain([&UNSUPPORTED_MODULES]) {
        job.args(["-e", &format!("^test_({modules})\\.py")]);
    }
    job.args(UNSUPPORTED_TESTS.iter().flat_map(|tests| ["-x", tests]));
    if only == COMMUNICATION {
        // Each of these runs on every kind of array that it may use, and one at a time is enough.
        job.arg(if ranks < 3 { "--no-array" } else { "--no-numpy" });
    }
    let done = job.run_within(400).succeeds();
    let counts = done
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("Ran ")?.split(' ').next()?.parse().ok());
    assert_eq!(counts.filter(|&count: &usize| count >= at_least).count(), ranks, "{done}");
}

const COMMUNICATION: &str = "cco_.*|comm.*|group|msgzero|p2p_.*|request|util_pkl5";
const WINDOWS: &str = "rma|rma_nb|win|util_sync";

#[test]
fn mpi4py_communicates_on_two_ranks() {
    mpi4py_passes(2, COMMUNICATION, &[], 1000);
}

#[test]
fn mpi4py_communicates_on_three_ranks() {
    mpi4py_passes(3, COMMUNICATION, &[], 1000);
}

#[test]
fn mpi4py_uses_windows() {
    mpi4py_passes(2, WINDOWS, &[], 220);
    mpi4py_passes(3, WINDOWS, &[], 220);
}

#[test]
fn mpi4py_passes_all_else_on_two_ranks() {
    mpi4py_passes(2, ".*", &[COMMUNICATION, WINDOWS], 600);
}

#[test]
fn mpi4py_passes_all_else_on_three_ranks() {
    mpi4py_passes(3, ".*", &[COMMUNICATION, WINDOWS], 600);
}
