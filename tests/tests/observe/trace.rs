//! Traces hold every call, are whole however the job ends, and never harm it.

use crate::{page, program, report, table};
use farside_tests::{Program, Run, after, have_root, tool};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension().unwrap() == "json").collect();
    paths.sort();
    paths
}

/// Parses a file as strict JSON.
fn events(path: &Path) -> Vec<Value> {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn named<'a>(events: &'a [Value], name: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["name"] == name).collect()
}

#[test]
fn a_trace_and_its_report_agree_with_the_traffic() {
    let top = tempfile::tempdir().unwrap();
    let folder = top.path().join("not yet/there");
    assert_eq!(
        program("traffic", &[]).on(3).env("FARSIDE_TRACE", &folder).run().succeeds().stderr,
        ""
    );
    for (pe, file) in files(&folder).iter().enumerate() {
        let events = events(file);
        assert_eq!((&events[0]["args"]["version"], &events[0]["pid"]), (&1.into(), &pe.into()));
        let puts = named(&events, "shmem_putmem");
        assert_eq!(puts.len(), 10 * (pe + 1));
        assert!(puts.iter().all(|put| put["ph"] == "X" && put["args"]["pe"] == (pe + 1) % 3));
        assert!(puts.is_sorted_by_key(|put| put["ts"].as_f64().unwrap()));
    }

    let merged = top.path().join("all.json");
    assert_eq!(report(&folder, &["--merge", merged.to_str().unwrap()]).succeeds().stderr, "");
    assert_eq!(named(&events(&merged), "shmem_putmem").len(), 60);
    let page = page(&folder);
    // Gets flow against the ring. Along it go the blocks, 8 atomics and two more puts.
    let pairs = [
        ["2 → 0", "40", "30,104"],
        ["1 → 2", "30", "20,104"],
        ["0 → 1", "20", "10,104"],
        ["0 → 2", "5", "500"],
    ];
    assert_eq!(table(&page, "pairs")[..4], pairs);
    let sizes: Vec<_> = table(&page, "sizes").iter().map(|row| row[..2].join(": ")).collect();
    let expected = [
        "8 B to &lt; 16 B: 24",
        "16 B to &lt; 32 B: 6",
        "64 B to &lt; 128 B: 15",
        "512 B to &lt; 1 KiB: 60",
    ];
    assert_eq!(sizes, expected);
    assert!(
        table(&page, "routines").iter().any(|row| row[..3] == ["shmem_putmem", "60", "58.6 KiB"])
    );
    // PE 0 computes for 0.3 s while the others wait.
    let milliseconds = |cell: &str| match cell.split_once(' ').unwrap() {
        (value, "s") => value.parse::<f64>().unwrap() * 1e3,
        (value, "ms") => value.parse().unwrap(),
        _ => 0.0,
    };
    let pes = table(&page, "pes");
    assert!(milliseconds(&pes[0][2]) >= 300.0 && milliseconds(&pes[1][4]) >= 100.0, "{pes:?}");
}

#[test]
fn the_heat_map_shows_what_collectives_give_each_pe() {
    let pairs = [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)];
    for (name, bytes) in [
        ("traffic", [1111, 1111, 112, 1112, 10_113, 10_113]),
        ("mpi_collectives", [1002, 1003, 11, 13, 21, 22]),
    ] {
        let (program, folder) = (program(name, &[]), tempfile::tempdir().unwrap());
        let mut job = program.on(3);
        job.arg("collectives").env_remove("FARSIDE_PES_PER_NODE");
        job.env("FARSIDE_TRACE", folder.path()).run().succeeds();
        assert_eq!(report(folder.path(), &[]).succeeds().stderr, "");
        let cell = |((from, to), bytes)| format!("[{from},{to},0,0,{bytes}]");
        let cells: Vec<_> = pairs.into_iter().zip(bytes).map(cell).collect();
        let page = page(folder.path());
        let found = page.split_once("cells: [").unwrap().1.split_once("] }").unwrap().0;
        assert_eq!(found, cells.join(","));
    }
}

#[test]
fn a_flood_of_calls_is_summed_in_bounded_memory_and_none_is_lost() {
    let folder = tempfile::tempdir().unwrap();
    program("traffic", &[]).on(1).arg("flood").env("FARSIDE_TRACE", folder.path()).run().succeeds();
    let text = std::fs::read_to_string(&files(folder.path())[0]).unwrap();
    assert!((500_000..500_200).contains(&text.lines().count()));
    report(folder.path(), &[]).succeeds();
    assert_eq!(table(&page(folder.path()), "pairs"), [["0 → 0", "600,000", "4,800,000"]]);
}

#[test]
fn a_program_without_standard_output_does_not_print_into_its_trace() {
    let hello = Program::build("tests/programs/shmem/hello.c");
    let folder = tempfile::tempdir().unwrap();
    let mut job = after("exec >&-", &Command::new(hello.path()));
    job.env("FARSIDE_TRACE", folder.path()).run().succeeds();
    assert_eq!(named(&events(&files(folder.path())[0]), "farside_trace").len(), 1);
}

#[test]
fn a_job_that_crashes_keeps_its_trace() {
    let folder = tempfile::tempdir().unwrap();
    program("traffic", &[]).on(2).arg("crash").env("FARSIDE_TRACE", folder.path()).run().exits(137);
    for file in files(folder.path()) {
        assert_eq!(named(&events(&file), "shmem_long_sum_reduce").len(), 1);
    }
    let outcome = report(folder.path(), &[]).succeeds();
    assert!(outcome.stderr.contains("ends before finalize for PE 0"), "{outcome}");
    assert_eq!(table(&page(folder.path()), "pairs")[0], ["1 → 0", "35", "20,604"]);
}

#[test]
fn jobs_share_a_folder_and_a_second_init_continues_its_trace() {
    let (traffic, folder) = (program("traffic", &[]), tempfile::tempdir().unwrap());
    traffic.on(3).arg("steps").env("FARSIDE_TRACE", folder.path()).run().succeeds();
    let first = events(&files(folder.path())[0])[0]["args"]["job"].as_str().unwrap().to_owned();
    traffic.on(2).arg("again").env("FARSIDE_TRACE", folder.path()).run().succeeds();
    assert_eq!(files(folder.path()).len(), 5);
    assert!(
        report(folder.path(), &[]).succeeds().stderr.contains("the latest of the folder's jobs")
    );
    assert_eq!(table(&page(folder.path()), "pairs"), [["1 → 0", "2", "4"], ["0 → 1", "2", "2"]]);
    report(folder.path(), &["--job", &first]).succeeds();
    assert_eq!(table(&page(folder.path()), "pairs").len(), 3);
    report(folder.path(), &["--job", "other"]).fails_with(&["no job \"other\"", &first]);
}

#[test]
fn an_unwritable_folder_or_a_full_disk_gives_one_warning() {
    let (traffic, folder) = (program("traffic", &[]), tempfile::tempdir().unwrap());
    let warns = |job: &mut Command, cause: &str| {
        let outcome = job.run().succeeds();
        assert_eq!(outcome.stdout, "done\n".repeat(3));
        assert!(outcome.stderr.lines().count() == 1 && outcome.stderr.contains(cause), "{outcome}");
    };
    warns(
        traffic.on(3).arg("flood").env("FARSIDE_TRACE", traffic.path().join("below")),
        "Not a directory",
    );
    if have_root() {
        // The files are copied out, because the small disk goes with its namespace.
        let script = r#"mkdir "$1/disk" && mount -t tmpfs -o size=1m none "$1/disk" &&
            FARSIDE_TRACE="$1/disk" "$2" -n 3 "$3" flood && cp "$1"/disk/* "$1""#;
        let mut job = Command::new("unshare");
        job.args(["-m", "sh", "-c", script, "sh"]).arg(folder.path());
        warns(job.arg(tool("oshrun").get_program()).arg(traffic.path()), "No space left");
        std::fs::remove_dir(folder.path().join("disk")).unwrap();
        let kept = files(folder.path())
            .into_iter()
            .map(|file| named(&events(&file), "shmem_long_p").len());
        assert!(kept.sum::<usize>() > 1000);
    }
}
