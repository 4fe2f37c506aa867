//! How mistakes and failures end a job.

use crate::program;
use farside_tests::{Outcome, Run, tool};

fn nothing_printed_is_lost(outcome: &Outcome) {
    assert_eq!(outcome.stdout.matches("was here").count(), 3, "{outcome}");
}

#[test]
fn a_mistake_ends_the_job_with_one_line_that_names_it() {
    let mistakes = program("mistakes", &[]);
    for (mistake, words) in [
        ("put before init", &["shmem_long_p:", "before init"][..]),
        ("query before init", &["shmem_my_pe:", "before init"]),
        ("quiet before init", &["shmem_quiet:", "before init"]),
        ("after finalize", &["shmem_long_g:", "after finalize"]),
        ("sizes differ", &["shmem_malloc:", "100 bytes", "200 bytes", "PE 2"]),
        ("size zero differs", &["allocates", "barrier"]),
        ("counts differ", &["shmem_long_sum_reduce:", "16 bytes", "24 bytes"]),
        ("splits differ", &["shmem_team_split_strided:", "[0, 1, 1]", "[0, 1, 2]"]),
        ("double free", &["shmem_free: address 0x", "double free"]),
        ("inner free", &["PE 2: shmem_free: address 0x", "middle"]),
        ("foreign free", &["PE 2: shmem_free: address 0x", "not in the symmetric heap"]),
        ("alignment", &["PE 2: shmem_align: alignment 24"]),
        ("pe too high", &["PE 2: shmem_long_p: PE 17 is out of range"]),
        ("pe negative", &["PE 2: shmem_getmem: PE -4 is out of range"]),
        ("pe outside team", &["PE 2: shmem_ctx_long_atomic_inc: PE 9 is out of range"]),
        ("invalid context", &["PE 2: shmem_ctx_long_g:", "SHMEM_CTX_INVALID"]),
        ("null address", &["PE 2: shmem_long_put: address 0x10 is not symmetric"]),
        ("stack address", &["PE 2: shmem_long_atomic_add:", "not symmetric"]),
        ("private address", &["PE 2: shmem_long_wait_until:", "not symmetric"]),
        ("constant address", &["PE 2: shmem_long_p:", "not symmetric"]),
        ("private lock", &["PE 2: shmem_set_lock:", "not symmetric"]),
        ("private collective", &["PE 2: shmem_long_sum_reduce:", "not symmetric"]),
        ("overrun", &["PE 2: shmem_putmem: 1073741824 bytes", "past the end"]),
        ("overflow", &["PE 2: shmem_long_get:", "past the end"]),
        ("strided overrun", &["PE 2: shmem_long_iput:", "not symmetric"]),
        ("misaligned", &["PE 2: shmem_int_atomic_fetch_add: address 0x", "2 is misaligned"]),
        ("comparison", &["PE 2: shmem_long_test: 42 is not"]),
        ("signal operation", &["PE 2: shmem_putmem_signal: 42 is not"]),
        ("no list", &["PE 2: shmem_pe_quiet: the list of 2 PEs is NULL"]),
        ("root", &["PE 2: shmem_broadcastmem: root PE 42"]),
        ("active set", &["PE 2: shmem_barrier:", "PE_size 42"]),
        ("destroy world", &["PE 2: shmem_team_destroy:", "not a team that the program created"]),
        ("leave early", &["shmem_barrier_all: PE 2 has finalized or exited"]),
    ] {
        let outcome = mistakes.on(3).arg(mistake).run_within(20).exits(1).fails_with(words);
        if !mistake.ends_with("before init") {
            nothing_printed_is_lost(&outcome);
        }
    }
}

#[test]
fn a_failed_pe_ends_the_job_with_its_status() {
    let mistakes = program("mistakes", &[]);
    for (failure, status, cause) in
        [("crash", 139, "SIGSEGV"), ("killed", 137, "SIGKILL"), ("exit", 3, "status 3")]
    {
        nothing_printed_is_lost(
            &mistakes.on(3).arg(failure).run_within(20).exits(status).fails_with(&["PE 2", cause]),
        );
    }
    let outcome = mistakes.on(3).arg("global exit").run_within(20).exits(42);
    nothing_printed_is_lost(&outcome);
    assert!(outcome.stdout.contains("no newline"), "{outcome}");
    let outcome = mistakes.on(3).arg("failure after finalize").run_within(20).exits(7);
    assert_eq!(outcome.stdout.matches("finished").count(), 2, "{outcome}");
    assert_eq!(mistakes.on(3).arg("no finalize").run_within(20).succeeds().stderr, "");
}

#[test]
fn settings_are_forgiving_in_form_and_strict_in_meaning() {
    let hello = program("hello", &[]);
    let with = |name: &str, value: &str| hello.on(2).env(name, value).run();
    for (name, good, bad) in [
        ("FARSIDE_TRANSPORT", " UCX\r", "verbs"),
        ("FARSIDE_ATOMICS", "Nic", "gpu"),
        ("FARSIDE_PES_PER_NODE", "2 ", "0"),
        ("FARSIDE_TIMEOUT", "0", "soon"),
        ("FARSIDE_LOG", "WARN, farside_runtime = error", "verbose"),
    ] {
        assert_eq!(with(name, good).succeeds().stderr, "");
        with(name, bad).fails_with(&["PE ", "shmem_init_thread", name, bad]);
    }
    for prefix in ["SHMEM", "SMA"] {
        assert_eq!(
            with(&format!("{prefix}_VERSION"), "")
                .succeeds()
                .stdout
                .matches("OpenSHMEM 1.6")
                .count(),
            1
        );
        assert!(
            with(&format!("{prefix}_INFO"), "1")
                .succeeds()
                .stdout
                .contains("SHMEM_SYMMETRIC_SIZE (not set)")
        );
        assert!(
            with(&format!("{prefix}_DEBUG"), "1").succeeds().stderr.contains("farside: PE 1: ")
        );
    }
}

#[test]
fn pes_with_different_executables_or_heap_sizes_are_told_so() {
    let (hello, other) = (program("hello", &[]), program("threads", &[]));
    let job = |script: &str| {
        tool("oshrun")
            .args(["-n", "2", "sh", "-c", script])
            .args([hello.path(), other.path()])
            .run()
    };
    job(r#"[ $PMI_RANK = 0 ] && exec "$0"; exec "$1""#)
        .fails_with(&["PE 1 runs a different executable"]);
    job(r#"SHMEM_SYMMETRIC_SIZE=1$PMI_RANK exec "$0""#)
        .fails_with(&["SHMEM_SYMMETRIC_SIZE differs between PE 0 and PE 1"]);
}
