//! Programs run under debugging tools with no report that is Farside's.

use crate::{ONE_ROUND, alone, each_transport, random_program};
use farside_tests::{Program, Run, have, tool};

/// A file that holds `text`.
fn file(text: &str) -> (tempfile::NamedTempFile, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let path = file.path().display().to_string();
    (file, path)
}

// libfabric 1.17 loses a few blocks of its own for each endpoint and connection.
const SANITIZER_SUPPRESSION: &str = "leak:libfabric.so\n";
const VALGRIND_SUPPRESSION: &str =
    "{\nlibfabric\nMemcheck:Leak\nfun:*alloc\nobj:*/libfabric.so*\n}\n";

#[test]
fn address_sanitizer_reports_nothing() {
    let flag = "-fsanitize=address";
    let globals =
        Program::build_with(&mut tool("oshcc"), "tests/programs/shmem/plain_routines.c", &[flag]);
    let (random, (_file, path)) = (random_program(flag), file(SANITIZER_SUPPRESSION));
    let _alone = alone();
    assert_eq!(globals.on(2).run().succeeds().stderr, "");
    for route in each_transport() {
        let mut job = random.on(2);
        job.envs(route).env("LSAN_OPTIONS", format!("suppressions={path}:print_suppressions=0"));
        assert_eq!(job.args(ONE_ROUND).run().succeeds().stderr, "");
    }
}

#[test]
fn valgrind_reports_nothing() {
    if !have("valgrind") {
        return;
    }
    let (random, (_file, path)) = (random_program("-O1"), file(VALGRIND_SUPPRESSION));
    let line = "valgrind -q --error-exitcode=9 --leak-check=full --fair-sched=yes";
    let suppressions = format!("--suppressions={path}");
    let valgrind: Vec<_> = line.split(' ').chain([&*suppressions]).collect();
    let _alone = alone();
    for route in each_transport() {
        let outcome = random.under(&valgrind, 2).envs(route).args(ONE_ROUND).run().succeeds();
        // UCX asks for huge pages, and valgrind remarks on that.
        assert!(outcome.stderr.lines().all(|line| line.contains("SHM_HUGETLB")), "{outcome}");
    }
}

#[test]
fn gdb_stops_at_a_routine_and_reads_a_global() {
    if !have("gdb") {
        return;
    }
    let random = random_program("-O0");
    let (_file, path) = file(
        "set breakpoint pending on\n\
         break MPI_Win_free\nrun\nprint seed\ndelete\n\
         break shmem_finalize\ncontinue\nprint npes\ndelete\ncontinue\n",
    );
    let gdb = ["gdb", "-nx", "-batch", "-x", &path, "--args"];
    let _alone = alone();
    for route in each_transport() {
        let mut job = random.under(&gdb, 2);
        let outcome =
            job.envs(route).env_remove("DEBUGINFOD_URLS").args(ONE_ROUND).run().succeeds();
        for expected in ["$1 = 1\n", "$2 = 2\n", "exited normally"] {
            assert_eq!(outcome.stdout.matches(expected).count(), 2, "{outcome}");
        }
    }
}
