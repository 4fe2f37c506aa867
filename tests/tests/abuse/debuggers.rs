//! Programs run under debugging tools with no report that is Farside's.

use crate::{alone, program};
use farside_tests::{Program, Run, have, tool};

#[test]
fn address_sanitizer_reports_nothing() {
    let flags = ["-fsanitize=address"];
    let globals =
        Program::build_with(&mut tool("oshcc"), "tests/programs/shmem/plain_routines.c", &flags);
    let random = program("random", &[flags[0], "-DWINDOWS", "-lmpi"]);
    let _alone = alone();
    assert_eq!(globals.on(2).run().succeeds().stderr, "");
    assert_eq!(random.on(2).args(["1", "0"]).run().succeeds().stderr, "");
}

#[test]
fn valgrind_reports_nothing() {
    if have("valgrind") {
        let random = program("random", &["-DWINDOWS", "-lmpi"]);
        let _alone = alone();
        let mut job = tool("oshrun");
        job.args([
            "-n",
            "2",
            "valgrind",
            "-q",
            "--error-exitcode=9",
            "--leak-check=full",
            "--fair-sched=yes",
        ]);
        assert_eq!(job.arg(random.path()).args(["1", "0"]).run().succeeds().stderr, "");
    }
}

#[test]
fn gdb_stops_at_a_routine_and_reads_a_global() {
    if have("gdb") {
        let stencil = Program::build("examples/stencil.c");
        let commands = [
            "set breakpoint pending on",
            "break shmem_finalize",
            "run",
            "print from_above",
            "delete",
            "continue",
        ];
        let mut job = tool("oshrun");
        job.args(["-n", "2", "gdb", "-nx", "-batch"])
            .args(commands.iter().flat_map(|command| ["-ex", command]));
        let outcome = job.arg(stencil.path()).run().succeeds();
        for expected in ["$1 = 200", "exited normally"] {
            assert_eq!(outcome.stdout.matches(expected).count(), 2, "{outcome}");
        }
    }
}
