//! How jobs end.

use crate::{
    FAREWELLS, Running, assert_lines, exit_handlers, greetings, oshrun, program, script, sorted,
};
use farside_tests::{Program, Run, have, tool, transports};
use std::time::Duration;

#[test]
fn a_crash_is_named_and_loses_no_output() {
    let (program, file) = (program(), tempfile::NamedTempFile::new().unwrap());
    let outcome = program.on(3).arg("crash").arg(file.path()).run();
    let outcome = outcome.exits(139).fails_with(&["oshrun: PE 2", "SIGSEGV"]);
    assert_lines(&outcome, &(greetings(3) + "unfinished line of PE 0\nunfinished line of PE 1"));
    assert_eq!(sorted(&std::fs::read_to_string(file).unwrap()), ["file of PE 0", "file of PE 1"]);
}

#[test]
fn the_last_flush_repeats_nothing() {
    let program = program();
    for _ in 0..3 {
        let outcome = program.on(3).arg("crash-while-counting").run().exits(139);
        for prefix in ["0 ", "1 "] {
            let mut counts: Vec<_> =
                outcome.stdout.lines().filter_map(|line| line.strip_prefix(prefix)).collect();
            // The last line may be cut short.
            let last = counts.pop().unwrap_or_default();
            assert!(counts.iter().enumerate().all(|(count, text)| *text == count.to_string()));
            assert!(counts.len().to_string().starts_with(last), "{last} after {}", counts.len());
        }
    }
}

#[test]
fn a_failure_ends_even_deaf_pes_within_a_second() {
    let pe = "trap '' RTMAX-3 TERM; [ $PMI_RANK = 1 ] && exit 3; sleep 100";
    let time = |_| {
        let outcome = oshrun(&["-n", "4", "bash", "-c", pe]).run().exits(3);
        outcome.fails_with(&["PE 1 exited with status 3"]).elapsed
    };
    // A loaded machine gets more tries.
    assert!((0..5).map(time).any(|time| time < Duration::from_secs(1)));
}

#[test]
fn an_exit_before_finalize_ends_the_job() {
    let program = program();
    let outcome = program.on(2).args(["exit", "7"]).run().exits(7);
    assert_lines(
        &outcome.fails_with(&["PE 1 exited with status 7"]),
        &(greetings(2) + "last words"),
    );
    program.on(2).arg("_exit").run().exits(1).fails_with(&["PE 1", "without finalizing"]);
    let early = "oshrun -n 3 sh -c '[ $PMI_RANK = 1 ] || exec $PROGRAM hello'";
    script(early, Some(&program)).exits(1).fails_with(&["PE 1", "without initializing"]);
}

#[test]
fn pe_0_gets_to_explain_why_all_exit() {
    let program = program();
    let explains = |_| program.on(2).arg("usage").run().exits(2).stdout.contains("usage: ...");
    assert!((0..5).any(explains));
}

#[test]
fn a_failure_after_finalize_lets_the_others_finish() {
    let outcome = program().on(2).args(["fail-late", "5"]).run().exits(5);
    assert_lines(&outcome.fails_with(&["PE 1", "status 5"]), &(greetings(2) + "PE 0 finished"));
}

#[test]
fn global_exit_flushes_and_sets_the_status() {
    let program = program();
    for status in [0, 42] {
        let outcome = program.on(3).args(["global-exit", &status.to_string()]).run().exits(status);
        assert_lines(&outcome, &(greetings(3) + "last words"));
        assert_eq!(outcome.stderr, "");
    }
    let reading = "mkfifo input; $PROGRAM global-exit-while-reading 4 0<>input";
    assert_lines(&script(reading, Some(&program)).exits(4), "PE 0 of 1\nlast words");
}

#[test]
fn global_exit_runs_the_callers_exit_handlers() {
    let program = exit_handlers();
    let mut cases = vec![(None, "finalize", 0)];
    for route in transports() {
        cases.extend([(Some(route), "finalize", 0), (Some(route), "threads", 9)]);
    }
    for (route, action, status) in cases {
        let mut job = program.on(3);
        job.envs(route.into_iter().flatten()).args([action, &status.to_string()]);
        let outcome = job.run().exits(status);
        assert_eq!((&*outcome.stdout, &*outcome.stderr), (FAREWELLS, ""));
    }
    let outcome = program.on(3).args(["barrier", "7"]).run().exits(7);
    assert_eq!(outcome.fails_with(&["shmem_barrier_all", "after a global exit"]).stdout, "");
    program.on(3).args(["hang", "7"]).run().exits(7).fails_with(&["PE 2", "cut short after 5 s"]);
}

#[test]
fn a_static_program_under_pmix_is_told_why_it_cannot_start() {
    let program = Program::build_with(&mut tool("oshcc"), "tests/programs/launch.c", &["-static"]);
    let outcome = script("PMIX_NAMESPACE=job PMIX_RANK=0 $PROGRAM hello", Some(&program));
    outcome.exits(1).fails_with(&["PMIx", "-static"]);
}

#[test]
fn a_mistake_of_all_pes_is_reported_once() {
    let outcome = program().on(8).arg("mistake").run().fails_with(&["shmem_long_p", "99"]);
    assert_lines(&outcome, &greetings(8));
}

#[test]
fn a_program_that_cannot_start_is_named() {
    oshrun(&["-n", "4", "no-such-program"]).run().exits(127).fails_with(&["no-such-program"]);
    script("touch plain; oshrun -n 4 ./plain", None).exits(126).fails_with(&["./plain", "denied"]);
    script("ulimit -n 64; oshrun -n 100 true", None).fails_with(&["100 PEs", "ulimit"]);
    oshrun(&["-n", "2000000000", "true"]).run().fails_with(&["at most", "2000000000"]);
}

#[test]
fn a_broken_launcher_connection_is_explained() {
    let program = program();
    let run = |text| script(text, Some(&program));
    run("SLURM_STEP_NUM_TASKS=4 $PROGRAM hello")
        .fails_with(&["SLURM_STEP_NUM_TASKS=4", "--mpi=pmi2"]);
    run(r#"oshrun -n 1 bash -c 'eval "exec $PMI_FD>&-"; $PROGRAM hello 2>&1; true' >&2; false"#)
        .fails_with(&["PMI_FD", "wrapper"]);
    run("oshrun -n 1 bash -c 'echo what >&$PMI_FD; sleep 100'").fails_with(&["PE 0", "\"what\""]);
}

#[test]
fn children_of_a_pe_leave_its_connection_alone() {
    let outcome = program().on(2).arg("children").run().succeeds();
    assert_lines(&outcome, &(greetings(2) + &greetings(1).repeat(4)));
}

#[test]
fn a_script_runs_programs_in_turn_and_jobs_nest() {
    let program = program();
    let twice = script("oshrun -n 3 sh -c '$PROGRAM hello && $PROGRAM hello'", Some(&program));
    assert_lines(&twice.succeeds(), &greetings(3).repeat(2));
    let nested = script("oshrun -n 2 oshrun -n 3 $PROGRAM hello", Some(&program));
    assert_lines(&nested.succeeds(), &greetings(3).repeat(2));
}

#[test]
fn nothing_is_left_whoever_is_killed() {
    let program = program();
    let wrapped = |before: &str| {
        let pe = format!("{before} \"$0\" hang; exit $?");
        Running::start(oshrun(&["-n", "2", "sh", "-c", &pe]).arg(program.path()), 2)
    };
    for (victim, status) in [("oshrun", None), ("farside-job", Some(1)), ("program", Some(137))] {
        let job = wrapped("setsid sleep 100 &");
        job.signal("KILL", &[victim]);
        assert_eq!(job.ends().0, status, "{victim}");
    }
    let job = wrapped("");
    job.signal("STOP", &["oshrun", "farside-job"]);
    job.signal("KILL", &["oshrun", "farside-job"]);
    job.ends();

    let job = Running::start(&mut oshrun(&["-n", "2", "sh", "-c", "setsid sleep 100 & echo"]), 2);
    assert_eq!(job.ends(), (Some(0), String::new()));
}

#[test]
fn pes_run_and_die_under_debuggers() {
    if !(have("gdb") && have("valgrind")) {
        return;
    }
    let program = program();
    for debugger in ["gdb -batch -ex run --args", "valgrind -q"] {
        let text = format!("oshrun -n 2 {debugger} $PROGRAM hello | grep ^PE");
        assert_lines(&script(&text, Some(&program)).succeeds(), &greetings(2));
    }
    let pe = "gdb -batch -ex run --args \"$0\" hang | grep --line-buffered ^PE";
    let job = Running::start(oshrun(&["-n", "2", "sh", "-c", pe]).arg(program.path()), 2);
    job.signal("KILL", &["oshrun"]);
    job.ends();
}

#[test]
fn signals_reach_the_pes() {
    let job = Running::start(program().on(2).arg("hang"), 2);
    job.signal("TERM", &["oshrun"]);
    let expected = "oshrun: the job was ended by signal 15 (SIGTERM, terminated)\n";
    assert_eq!(job.ends(), (Some(143), expected.into()));

    for signal in ["USR1", "TERM"] {
        let pe = format!("trap 'echo saved >&2; exit 0' {signal}; sleep 100 & echo; wait");
        let job = Running::start(&mut oshrun(&["-n", "2", "sh", "-c", &pe]), 2);
        job.signal(signal, &["oshrun"]);
        assert_eq!(job.ends(), (Some(0), "saved\nsaved\n".into()));
    }
}

#[test]
fn a_repeated_signal_ends_pes_that_ignore_it() {
    let job =
        Running::start(&mut oshrun(&["-n", "2", "sh", "-c", "trap '' TERM; echo; sleep 100"]), 2);
    for _ in 0..2 {
        job.signal("TERM", &["oshrun"]);
        std::thread::sleep(Duration::from_millis(700));
    }
    assert_eq!(job.ends().0, Some(143));
}

#[test]
fn many_pes_fit_in_few_descriptors() {
    let program = program();
    let outcome = script("ulimit -n 1024; oshrun -n 256 $PROGRAM hello", Some(&program));
    assert_lines(&outcome.succeeds(), &greetings(256));
    let starved = "oshrun -n 40 sh -c 'ulimit -n 24; exec $PROGRAM hello'";
    script(starved, Some(&program)).fails_with(&["40 PEs", "Too many open files"]);
    let raised = script("ulimit -Sn 64; oshrun -n 40 sh -c 'ulimit -n' | uniq", None);
    assert_eq!(raised.succeeds().stdout, "64\n");
}
