//! Runs jobs from a process with many threads, with this executable as the PEs.

use farside_bootstrap::job::Job;
use farside_bootstrap::{Launcher, abort, rank_hint};
use std::io::{Read, Seek};
use std::os::fd::AsFd;

/// Runs the current test again on `size` PEs, and returns the job's status and standard error.
/// In those PEs, runs `pe` instead.
fn on_pes(test: &str, size: usize, pe: impl FnOnce(&'static Launcher)) -> (u8, String) {
    if std::env::var_os("JOB_TEST").is_some() {
        pe(Launcher::connect().unwrap());
        std::process::exit(0);
    }
    let executable = std::env::current_exe().unwrap().into();
    let command = vec![
        "timeout".into(),
        "100".into(),
        executable,
        "--exact".into(),
        test.into(),
        "--nocapture".into(),
    ];
    let [stdout, mut stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
    let job = Job {
        variables: vec![("JOB_TEST".into(), "1".into())],
        stdout: stdout.as_fd(),
        stderr: stderr.as_fd(),
        ..Job::new(command, size.try_into().unwrap())
    };
    let status = job.run().unwrap();
    let mut text = String::new();
    stderr.rewind().and_then(|()| stderr.read_to_string(&mut text)).unwrap();
    (status, text)
}

#[test]
fn several_jobs_exchange_values_at_once() {
    let exchange = |launcher: &Launcher| {
        let (rank, size) = (launcher.rank(), launcher.size());
        assert_eq!(rank_hint(), Some(rank));
        for generation in 0..2 {
            let value = |rank: usize| vec![(rank + size + generation) as u8; rank * 9000];
            let key = format!("key-{generation}");
            launcher.set_active(true);
            launcher.put(&key, &value(rank)).unwrap();
            launcher.barrier().unwrap();
            (0..size).for_each(|peer| assert_eq!(launcher.get(peer, &key).unwrap(), value(peer)));
            launcher.set_active(false);
        }
        eprintln!("one of {size}");
    };
    std::thread::scope(|scope| {
        for size in 1..=6 {
            scope.spawn(move || {
                let outcome = on_pes("several_jobs_exchange_values_at_once", size, exchange);
                assert_eq!(outcome, (0, format!("one of {size}\n").repeat(size)));
            });
            if std::env::var_os("JOB_TEST").is_some() {
                break;
            }
        }
    });
}

#[test]
fn many_aborts_print_one_line() {
    let outcome = on_pes("many_aborts_print_one_line", 8, |launcher| {
        launcher.barrier().unwrap();
        std::thread::spawn(|| abort(9, Some("a = b, 100% é")));
        abort(9, Some("a = b, 100% é"));
    });
    assert_eq!(outcome, (9, "a = b, 100% é\n".into()));
}

#[test]
fn a_status_of_256_is_no_success() {
    let outcome = on_pes("a_status_of_256_is_no_success", 2, |_| abort(256, None));
    assert_eq!(outcome, (1, String::new()));
}

#[test]
fn a_process_without_a_launcher_is_a_job_of_one() {
    let launcher = Launcher::connect().unwrap();
    assert_eq!((launcher.rank(), launcher.size(), rank_hint()), (0, 1, None));
    launcher.put("key", b"value").and_then(|()| launcher.barrier()).unwrap();
    assert_eq!(launcher.get(0, "key").unwrap(), b"value");
    assert_eq!(
        launcher.get(1, "key").unwrap_err().to_string(),
        "cannot read \"key\" of PE 1: no such key"
    );
}
