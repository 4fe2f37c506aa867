//! Every routine does what the standard says.

use crate::{program, source};
use farside_tests::{Program, Run, have, prefix, tool};
use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

const SIZES: [usize; 4] = [1, 2, 3, 7];

fn passes(program: &Program) {
    for pes in SIZES {
        program.on(pes).run().succeeds();
    }
}

/// The dynamic symbols of `file` whose kind, as `nm` prints it, is in `kinds`.
fn symbols(file: &Path, kinds: &str) -> BTreeSet<String> {
    let listing = Command::new("nm").args(["-D", "-P"]).arg(file).run().succeeds().stdout;
    let fields = listing.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    fields.filter(|fields| kinds.contains(fields[1])).map(|fields| fields[0].to_owned()).collect()
}

/// The functions that a header declares.
fn declared(header: &str) -> BTreeSet<String> {
    let text = std::fs::read_to_string(prefix().join("include").join(header)).unwrap();
    let prototypes =
        text.lines().filter(|line| line.contains("FARSIDE_API ") && line.ends_with(");"));
    prototypes
        .map(|line| line.split('(').next().unwrap().rsplit([' ', '*']).next().unwrap().to_owned())
        .collect()
}

#[test]
fn every_routine_is_called_and_gives_the_right_result() {
    let (typed, plain) =
        (program("typed_routines", &["-O0", "-g0"]), program("plain_routines", &[]));
    let called = &symbols(&typed.path(), "U") | &symbols(&plain.path(), "U");
    assert_eq!(&declared("shmem.h") - &called, BTreeSet::new());
    passes(&typed);
    for pes in SIZES {
        assert_eq!(plain.on(pes).run().succeeds().stdout, "all routines work");
    }
}

#[test]
fn the_library_exports_exactly_the_headers_routines_as_weak_names_and_strong_twins() {
    let library = prefix().join("lib/libshmem.so");
    let routines = &declared("shmem.h") | &declared("shmemx.h");
    assert!(routines.len() > 1500);
    assert_eq!(symbols(&library, "W"), routines);
    assert_eq!(symbols(&library, "TDBR"), declared("pshmem.h"));
    assert_eq!(declared("pshmem.h"), routines.iter().map(|name| format!("p{name}")).collect());
    assert!(
        symbols(&prefix().join("lib/libfarside.so"), "TWDBR")
            .iter()
            .all(|name| name.starts_with("farside_"))
    );
}

#[test]
fn c11_generics_pick_the_right_routines() {
    program("typed_routines", &["-O0", "-g0", "-DGENERIC", "-std=gnu11"]).on(3).run().succeeds();
}

#[test]
fn cxx_overloads_pick_the_right_routines() {
    if have("c++") {
        let flags = ["-O0", "-g0", "-DGENERIC", "-std=gnu++17"];
        Program::build_with(&mut tool("oshc++"), &source("typed_routines"), &flags)
            .on(3)
            .run()
            .succeeds();
    }
}

#[test]
fn collectives_work_at_every_length_in_place_and_on_overlapping_teams() {
    passes(&program("collectives", &[]));
}

#[test]
fn threads_communicate_at_once() {
    passes(&program("threads", &[]));
}

#[test]
fn teams_contexts_and_inits_have_no_small_limit_and_leak_nothing() {
    program("many", &[]).on(3).run().succeeds();
}

#[test]
fn locks_are_first_come_first_served() {
    program("lock_order", &[]).on(4).run().succeeds();
}

#[test]
fn a_profiler_replaces_routines_and_sees_only_the_programs_calls() {
    for flags in [&[][..], &["-static"]] {
        program("profiler", flags).on(2).env_remove("FARSIDE_PES_PER_NODE").run().succeeds();
    }
}

#[test]
fn the_examples_check_their_own_answers() {
    for name in ["stencil", "histogram", "bucket_sort", "hash_table"] {
        let example = Program::build(&format!("examples/{name}.c"));
        for pes in SIZES {
            assert!(example.on(pes).run().succeeds().stdout.ends_with(": correct\n"));
        }
    }
}
