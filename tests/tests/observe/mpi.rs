//! MPI programs read the counters through MPI_T, and are traced and checked as the others are.

use crate::checks::checked;
use crate::counters::row;
use crate::{page, place, program, report, table};
use farside_tests::{Run, routes};

#[test]
fn tools_read_known_traffic_and_change_settings() {
    let (tool, folder) = (program("mpi_tool", &[]), tempfile::tempdir().unwrap());
    assert_eq!(tool.on(2).arg("0").env("FARSIDE_STATS", "1").run().succeeds().stderr, "");
    for route in [None].into_iter().chain(routes("ucx").first().copied().map(Some)) {
        let mut job = tool.on(2);
        job.arg("yes").envs(route.into_iter().flatten()).env("FARSIDE_TRACE", folder.path());
        let stats = job.run().succeeds().stderr;
        assert_eq!([row(&stats, "sends")[0], row(&stats, "receives")[0]], [21, 21]);
        assert_eq!(row(&stats, "bytes_sent"), [1_501_500, 0, 750_750, 1_501_500, 0]);
        assert_eq!(row(&stats, "bytes_received"), [1_501_500, 0, 750_750, 1_501_500, 1]);
        assert!(row(&stats, "unexpected_messages")[0] >= 15, "{stats}");
        report(folder.path(), &[]).succeeds();
        let pairs = [["0 → 1", "18", "1,501,500"], ["1 → 0", "3", "0"]];
        assert_eq!(table(&page(folder.path()), "pairs"), pairs);
    }
}

#[test]
fn mistakes_deadlocks_and_leaks_are_named_with_their_lines() {
    let (faults, at) = (program("mpi_faults", &[]), |label| place("mpi_faults", label));
    for case in ["roots differ", "counts differ", "kinds differ"] {
        checked(&faults, 2, case).fails_with(&["MPI_", "disagree", &at(case)]);
    }
    let stuck = checked(&faults, 2, "both receive").exits(1);
    for words in
        ["deadlock", "PE 0: MPI_Recv(source 1, tag 7)", "PE 1: MPI_Recv(", &at("both receive")]
    {
        assert!(stuck.stderr.contains(words), "no {words:?}\n{stuck}");
    }
    let leaks = checked(&faults, 2, "leaks").succeeds();
    assert_eq!(leaks.stderr.lines().count(), 2, "{leaks}");
    for words in ["communicators never freed: 1", &at("the communicator"), &at("the datatype")] {
        assert!(leaks.stderr.contains(words), "no {words:?}\n{leaks}");
    }
    assert_eq!(checked(&faults, 2, "none").succeeds().stderr, "");
}

#[test]
fn windows_are_counted_and_checked() {
    let windows = program("mpi_windows", &[]);
    for route in [None].into_iter().chain(routes("ucx").first().copied().map(Some)) {
        let mut job = windows.on(2);
        job.envs(route.into_iter().flatten())
            .envs([("FARSIDE_STATS", "1"), ("FARSIDE_CHECK", "1")]);
        let stats = job.run().succeeds().stderr;
        let names = [
            "puts",
            "bytes_put",
            "gets",
            "bytes_got",
            "atomics",
            "bytes_atomic",
            "locks",
            "flushes",
        ];
        assert_eq!(
            names.map(|name| row(&stats, name)[0]),
            [2, 800, 2, 320, 4, 80, 2, 2],
            "{stats}"
        );
        assert!(!stats.contains("\nsends") && !stats.contains("never freed"), "{stats}");
    }
    for (case, routine) in [("overrun", "PE 0: MPI_Put: "), ("no lock", "PE 0: MPI_Win_unlock: ")] {
        checked(&windows, 2, case).fails_with(&[routine, &place("mpi_windows", case)]);
    }
    let stuck = checked(&windows, 2, "lock kept").exits(1);
    assert!(
        stuck.stderr.contains("PE 0: MPI_Barrier")
            && stuck.stderr.contains("PE 1: MPI_Win_lock(rank 1)"),
        "{stuck}"
    );
}
