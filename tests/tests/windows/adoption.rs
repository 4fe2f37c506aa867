//! Private window memory moves to shared pages, and back, without the program noticing.

use crate::{networks, program, turn};
use farside_tests::{AS_NOBODY, Program, Run, have, have_root, prefix, through, tool};
use std::process::Command;

#[test]
fn pages_move_where_that_is_safe_and_nowhere_else() {
    let (adoption, _turn) = (program("adoption"), turn());
    adoption.on(2).run().succeeds();
    let logged =
        adoption.on(2).arg("unsuitable_memory").env("FARSIDE_LOG", "info").run().succeeds();
    assert!(logged.stderr.contains("by messages, because it is on a stack"), "{logged}");
    // Ranks 0 and 1 share a node, and the network library has threads of its own.
    for route in networks().into_iter().skip(1).step_by(2) {
        adoption
            .on(3)
            .envs(route)
            .args(["freed_too_early", "forked", "left_at_finalize"])
            .run()
            .succeeds();
    }
}

/// Such a user cannot have the kernel stop other threads.
#[test]
fn an_ordinary_user_gets_adoption_only_with_one_thread() {
    if have_root() && have("setpriv") {
        // The checkout may be closed to other users.
        let (adoption, _turn) = (program("adoption"), turn());
        let copy = adoption.path().with_file_name("stage");
        Command::new("cp").arg("-R").arg(prefix()).arg(&copy).run().succeeds();
        let mut job = Command::new(copy.join("bin/mpiexec"));
        job.args(["-n", "2"]).arg(adoption.path()).env("LD_LIBRARY_PATH", copy.join("lib"));
        through(&AS_NOBODY, &job).current_dir("/").run().succeeds();
    }
}

/// Other fork handlers may then run before ours, so no data beside a window may move.
#[test]
fn a_library_that_is_loaded_late_moves_only_whole_pages() {
    let folder = "tests/programs/windows";
    let (source, flags) =
        (format!("{folder}/adoption.c"), ["-shared", "-fPIC", "-pthread", "-lshmem"]);
    let library = Program::build_with(&mut tool("mpicc"), &source, &flags);
    let loader =
        Program::build_with(&mut Command::new("cc"), &format!("{folder}/loader.c"), &["-ldl"]);
    let _turn = turn();
    loader
        .on(2)
        .arg(library.path())
        .args(["only_whole_pages", "forked"])
        .env("LATE", "1")
        .run()
        .succeeds();
}
