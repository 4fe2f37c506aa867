//! Whole programs: what the compiler refuses, and how the examples start.

use farside_tests::{LOOPBACK, Outcome, Run, have, root, routes, tool};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const EXAMPLES: [&str; 5] = ["ring", "stencil", "histogram", "bucket_sort", "hash_table"];

/// The file that cargo has built whose path contains `part` and ends with `end`.
fn built(part: &str, end: &str) -> PathBuf {
    // These are the packages that `make test` selects, so nothing is built twice.
    static REPORT: LazyLock<String> = LazyLock::new(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--workspace", "--exclude", "farside-c-api", "--examples"]);
        cargo.arg("--message-format=json").current_dir(root()).run_within(900).succeeds().stdout
    });
    REPORT.split('"').find(|path| path.contains(part) && path.ends_with(end)).unwrap().into()
}

fn example(name: &str) -> PathBuf {
    built("/examples/", &format!("/{name}"))
}

/// Compiles `tests/programs/rust/NAME.rs` into `folder`.
fn compile(name: &str, folder: &Path) -> Outcome {
    let library = built("/libshmem", ".rlib");
    let mut rustc = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
    rustc.args(["--edition=2024", "--error-format=short", &format!("{name}.rs")]);
    rustc.arg(format!("--extern=shmem={}", library.display())).arg("--out-dir").arg(folder);
    rustc.arg("-L").arg(library.parent().unwrap());
    rustc.current_dir(root().join("tests/programs/rust")).run()
}

#[track_caller]
fn is_correct(command: &mut Command, pes: usize) {
    let output = command.envs(LOOPBACK).run().succeeds().stdout;
    let right = output.contains(&format!(" {pes} PEs")) && output.ends_with(": correct\n");
    assert!(right && output.lines().count() == 1, "{output}");
}

#[test]
fn the_compiler_refuses_each_misuse_for_its_own_reason() {
    let source = std::fs::read_to_string(root().join("tests/programs/rust/misuse.rs")).unwrap();
    let expected: BTreeSet<_> = (1..)
        .zip(source.lines())
        .filter_map(|(number, line)| Some((number, line.split_once("//~ ")?.1)))
        .collect();
    let errors = compile("misuse", tempfile::tempdir().unwrap().path()).exits(1).stderr;
    let found = errors.lines().filter_map(|line| {
        let (number, rest) = line.strip_prefix("misuse.rs:")?.split_once(':')?;
        let code = rest.split_once(": error")?.1.split_once(':')?.0.trim_matches(['[', ']']);
        Some((number.parse().ok()?, if code.is_empty() { "lifetime" } else { code }))
    });
    assert_eq!(found.collect::<BTreeSet<_>>(), expected, "{errors}");
}

#[test]
fn the_examples_start_their_own_pes_or_use_the_launchers() {
    for name in EXAMPLES {
        is_correct(Command::new(example(name)).env("PATH", ""), 4);
        for pes in [1, 3] {
            is_correct(tool("oshrun").args(["-n", &pes.to_string()]).arg(example(name)), pes);
        }
    }
    if have("mpiexec.hydra") {
        let options = ["-launcher", "fork", "-iface", "lo", "-n", "3"];
        is_correct(Command::new("mpiexec.hydra").args(options).arg(example("ring")), 3);
    }
}

#[test]
fn the_examples_run_across_nodes() {
    if let Some(&route) = routes("ucx").get(1) {
        EXAMPLES.iter().for_each(|name| is_correct(Command::new(example(name)).envs(route), 4));
    }
}

#[test]
fn a_program_runs_several_jobs_and_exits_with_the_status_of_one_that_fails() {
    let folder = tempfile::tempdir().unwrap();
    compile("jobs", folder.path()).succeeds();
    let program = folder.path().join("jobs");

    let alone = Command::new(&program).arg("a b").run().exits(7);
    assert_eq!(alone.stdout, "a b: 1 on 1 PEs\na b: 3 on 2 PEs\na b: 6 on 3 PEs\nno newline");
    let launched = tool("oshrun").args(["-n", "2"]).arg(&program).arg("c").run().exits(7);
    assert_eq!(launched.stdout, "c: 3 on 2 PEs\n".repeat(3) + "no newline");
}
