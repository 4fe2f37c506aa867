//! `FARSIDE_CHECK=1` names each mistake with its routine, PE and line, and nothing else.

use crate::{place, program};
use farside_tests::{Outcome, Program, Run, routes};

pub fn checked(program: &Program, pes: usize, case: &str) -> Outcome {
    program.on(pes).arg(case).env("FARSIDE_CHECK", "1").run_within(60)
}

#[test]
fn a_mistake_ends_the_job_with_its_routine_pe_and_line() {
    let faults = program("faults", &[]);
    for (case, routine, cause) in [
        ("one byte over", "shmem_putmem", "overrun their heap block, 1 byte past the end"),
        (
            "one index over",
            "shmem_long_atomic_inc",
            "overrun their heap block, 8 bytes past the end",
        ),
        ("large block", "shmem_getmem", "overrun their heap block, 8 bytes past the end"),
        ("local block", "shmem_getmem", "overrun their heap block, 100 bytes past the end"),
        ("strided", "shmem_long_iput", "overrun their heap block, 8 bytes past the end"),
        ("signal", "shmem_putmem_signal", "overrun their heap block, 8 bytes past the end"),
        ("collective", "shmem_long_fcollect", "overrun their heap block, 16 bytes past the end"),
        ("shrunk", "shmem_long_p", "freed"),
        ("freed start", "shmem_char_p", "freed"),
        ("freed middle", "shmem_char_g", "freed"),
        ("freed wait", "shmem_long_wait_until", "freed"),
        ("destroyed context", "shmem_ctx_long_p", "the context has been destroyed"),
        ("context of a destroyed team", "shmem_ctx_long_atomic_inc", "has been destroyed"),
        ("destroyed team", "shmem_team_sync", "not a team that the program created"),
        ("lock of another", "shmem_clear_lock", "does not hold the lock first_lock"),
        ("lock cleared twice", "shmem_clear_lock", "does not hold the lock first_lock"),
    ] {
        let line = format!("{}\n", place("faults", case));
        checked(&faults, 2, case).fails_with(&[&format!("PE 1: {routine}: "), cause, &line]);
    }
    for (case, cause) in [
        ("counts differ", "24 bytes"),
        ("roots differ", "root 1"),
        ("kinds differ", "a barrier"),
        ("operations differ", "reduces with"),
    ] {
        checked(&faults, 2, case).fails_with(&["PEs disagree", cause, &place("faults", case)]);
    }
    assert_eq!(checked(&faults, 3, "none").succeeds().stderr, "");
}

#[test]
fn lines_are_found_in_static_programs_and_across_nodes() {
    let words = ["overrun", &place("faults", "one byte over")];
    let faults = program("faults", &["-static"]);
    checked(&faults, 2, "one byte over").fails_with(&words);
    let stuck = checked(&faults, 1, "lost flag").exits(1);
    assert!(stuck.stderr.contains("PE 0: shmem_long_wait_until(flag == 1), now 0, at "), "{stuck}");
    if let Some(&route) = routes("ucx").first() {
        let faults = program("faults", &[]);
        faults
            .on(2)
            .arg("one byte over")
            .envs(route)
            .env("FARSIDE_CHECK", "1")
            .run()
            .fails_with(&words);
    }
    // Without debugging information there is no line, and no wrong one.
    let bare = checked(&program("faults", &["-g0"]), 2, "one byte over");
    bare.fails_with(&["1 byte past the end\n"]);
}

#[test]
fn a_deadlock_is_reported_with_what_each_pe_waits_for() {
    let (faults, at) = (&program("faults", &[]), |label| place("faults", label));
    let [last, lost, joined] = ["the last barrier", "lost flag", "in a thread"].map(at);
    let barrier = ["PEs 0 to 1: shmem_barrier_all, at ", &last];
    let cases = [
        (
            "lost flag",
            3,
            vec![barrier, ["PE 2: shmem_long_wait_until(flag == 1), now 0, at ", &lost]],
        ),
        (
            "heap words",
            1,
            vec![["PE 0: shmem_long_wait_until_any(heap+0x", "!= 0), now 0, word 0 of 8"]],
        ),
        ("joined thread", 3, vec![barrier, ["PE 2: shmem_long_wait_until(flag > 0)", &joined]]),
        (
            "peer has left",
            2,
            vec![["PE 0: has finalized", "exited"], ["PE 1: ", "(words+16 < -5), now 0"]],
        ),
        (
            "crossed locks",
            2,
            vec![
                ["PE 0: shmem_set_lock(first_lock)", "behind 1"],
                ["PE 1: shmem_set_lock", "(second_lock)"],
            ],
        ),
    ];
    std::thread::scope(|scope| {
        for (case, pes, lines) in &cases {
            scope.spawn(move || {
                let outcome = checked(faults, *pes, case).exits(1);
                let found: Vec<_> = outcome.stderr.lines().collect();
                assert!(
                    found[0].contains("deadlock") && found.len() == 1 + lines.len(),
                    "{outcome}"
                );
                for (line, words) in found[1..].iter().zip(lines) {
                    assert!(words.iter().all(|word| line.contains(word)), "{words:?}\n{outcome}");
                }
                assert!(outcome.elapsed.as_secs() < 10, "{outcome}");
            });
        }
    });
}

#[test]
fn many_pes_do_not_delay_the_report_of_a_deadlock() {
    let outcome = checked(&program("faults", &[]), 64, "lost flag").exits(1);
    assert!(outcome.stderr.contains("PEs 0 to 62: shmem_barrier_all, at "), "{outcome}");
    assert!(outcome.elapsed.as_secs() < 10, "{outcome}");
}

#[test]
fn a_long_wait_that_will_end_is_no_deadlock() {
    let faults = &program("faults", &[]);
    std::thread::scope(|scope| {
        for case in ["slow peer", "late thread"] {
            scope.spawn(move || assert_eq!(checked(faults, 2, case).succeeds().stderr, ""));
        }
    });
}

#[test]
fn leaked_handles_are_listed_once_for_the_job() {
    let faults = program("faults", &[]);
    let outcome = checked(&faults, 3, "leaks").succeeds();
    let lines: Vec<_> = outcome.stderr.lines().collect();
    assert_eq!(lines.len(), 2, "{outcome}");
    for (line, kind) in lines.iter().zip(["contexts", "teams"]) {
        assert!(line.contains(&format!("{kind} never freed: 2, made at ")), "{outcome}");
        assert!(
            line.ends_with(&format!("{} (on PE 0 and 2 more)", place("faults", "leaked"))),
            "{outcome}"
        );
    }
    assert_eq!(faults.on(3).arg("leaks").env("FARSIDE_CHECK", "0").run().succeeds().stderr, "");
}

#[test]
fn correct_programs_raise_no_alarm() {
    for name in ["typed_routines", "collectives", "threads", "lock_order"] {
        let source = format!("tests/programs/shmem/{name}.c");
        let program =
            Program::build_with(&mut farside_tests::tool("oshcc"), &source, &["-O0", "-g0"]);
        program.on(3).envs([("FARSIDE_CHECK", "1"), ("FARSIDE_STATS", "1")]).run().succeeds();
    }
}
